/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/tuning_options.h"

#include <string.h>

#include "base/error.h"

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

/* clang-format off */
#define SETTING_OPTION(name, ...) \
	{#name, "N", CLI_CALL(take_setting), .flags = CLI_HIDDEN | CLI_FIRST_MATCH},

const struct cli_option tuning_options[] = {
	UROCE_SETTINGS(SETTING_OPTION)
	{"cc", "NAME", "congestion control: dcqcn, connectx or none (dcqcn). Each setting that "
	 "'uroce sim settings' lists is an option too, such as --rpg_ai_rate 10",
	 CLI_CALL(take_setting), .flags = CLI_FIRST_MATCH},
	{0},
};
/* clang-format on */
