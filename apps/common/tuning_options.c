/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/tuning_options.h"

#include <string.h>

#include "base/error.h"
#include "cc/cc.h"

static void
take_setting(struct cli_value value, void *target)
{
	struct tuning_text *tuning = target;
	size_t len = strlen(tuning->text), room = sizeof(tuning->text) - len;

	if (strpbrk(value.text, " ,") != NULL)
		cli_usage_error("%s takes one word, with no comma, not '%s'", value.name,
				value.text);
	if ((size_t)snprintf(tuning->text + len, room, "%s=%s ", value.name, value.text) >= room)
		cli_usage_error("the settings come to more than %zu bytes", sizeof(tuning->text));
	if (uroce_tuning_parse(tuning->text, &(struct uroce_tuning){0}) != 0)
		cli_usage_error("%s", uroce_last_error());
}

#define SETTING_OPTION(name, ...) \
	{#name, "N", CLI_CALL(take_setting), .flags = CLI_HIDDEN | CLI_FIRST_MATCH},

/* The rows for each algorithm's own settings, which only the algorithm knows. */
static struct cli_option own_options[UROCE_CC_COUNT * UROCE_CC_SETTINGS + 1];

static __attribute__((constructor)) void
list_own_options(void)
{
	struct cli_option *row = own_options;

	for (int i = 0; i < UROCE_CC_COUNT; i++) {
		const struct uroce_cc_setting *own = uroce_cc_algorithms[i]->settings;

		for (int at = 0; at < UROCE_CC_SETTINGS && own[at].name != NULL; at++)
			*row++ = (struct cli_option){own[at].name, "N", CLI_CALL(take_setting),
						     .flags = CLI_HIDDEN | CLI_FIRST_MATCH};
	}
}

/* clang-format off */
const struct cli_option tuning_options[] = {
	UROCE_SETTINGS(SETTING_OPTION)
	SETTING_OPTION(cc_class0) SETTING_OPTION(cc_class1) SETTING_OPTION(cc_class2)
	SETTING_OPTION(cc_class3) SETTING_OPTION(cc_class4) SETTING_OPTION(cc_class5)
	SETTING_OPTION(cc_class6) SETTING_OPTION(cc_class7)
	{"cc", "NAME", "congestion control: dcqcn, connectx, timely, swift or none (dcqcn). "
	 "--cc_class0 to --cc_class7 choose another for one traffic class. Each setting that "
	 "'uroce sim settings' lists is an option too, such as --rpg_ai_rate 10",
	 CLI_CALL(take_setting), .flags = CLI_FIRST_MATCH},
	{CLI_INCLUDE_ROWS(own_options), .flags = CLI_HIDDEN},
	{0},
};
/* clang-format on */
