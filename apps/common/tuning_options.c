/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/tuning_options.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "common/cli.h"

const char *
tuning_take(struct tuning_text *tuning)
{
	size_t len = strlen(tuning->text), room = sizeof(tuning->text) - len;

	if (strpbrk(optarg, " ,") != NULL)
		cli_usage_error("%s takes one word, with no comma, not '%s'", cli_option_name,
				optarg);
	if ((size_t)snprintf(tuning->text + len, room, "%s=%s ", cli_option_name, optarg) >= room)
		cli_usage_error("the settings come to more than %zu bytes", sizeof(tuning->text));
	if (uroce_tuning_parse(tuning->text, &(struct uroce_tuning){0}) != 0)
		cli_usage_error("%s", uroce_last_error());
	return tuning->text;
}
