/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/nvme_options.h"

#include <string.h>

#include "nvme/spec.h"

/* Hosts take any text as a name, so one that lacks the usual form is allowed. */
void
nvme_take_nqn(struct cli_value value, void *target)
{
	if (*value.text == '\0' || strlen(value.text) > NVME_NQN_MAX_LEN)
		cli_usage_error("an NQN has 1 to %d bytes", NVME_NQN_MAX_LEN);
	if (strpbrk(value.text, ", ") != NULL || strstr(value.text, "\u00a0") != NULL ||
	    strcmp(cli_escape(value.text).text, value.text) != 0)
		cli_usage_error(
			"'%s' is not one NQN: it has a comma, a space or a byte that is not text",
			cli_escape(value.text).text);
	if (strcmp(value.text, NVME_DISCOVERY_NQN) == 0)
		cli_usage_error("%s is the name of the discovery service", value.text);
	*(const char **)target = value.text;
}
