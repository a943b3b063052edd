/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/switch_options.h"

#include <inttypes.h>

#include "common/cli.h"
#include "wire/headers.h"

#define MAX_BUFFER (64 << 20)

static void
take_pfc(struct cli_value value, void *target)
{
	struct uroce_switch_conf *conf = target;

	conf->pfc = cli_on_off(value) ? SWITCH_LOSSLESS : 0;
}

#define CLI_STRUCT struct uroce_switch_conf
/* clang-format off */
const struct cli_option switch_queue_options[] = {
	{"buffer", "SIZE", "the switch's buffer (1m)",
	 CLI_SIZE(buffer, MAX_BUFFER)},
	{"kmin", "SIZE", "the queue depth at which ECN marking starts (5000)",
	 CLI_SIZE(kmin, MAX_BUFFER)},
	{"kmax", "SIZE", "the depth above which every packet is marked (200000)",
	 CLI_SIZE(kmax, MAX_BUFFER)},
	{"pmax", "P", "the chance of a mark just below that depth (1%)", CLI_PROBABILITY(pmax)},
	{0},
};

const struct cli_option switch_options[] = {
	{CLI_INCLUDE_ROWS(switch_queue_options)},
	{"pfc", "on|off", "priority 3, which is DSCP 24 to 31, pauses instead of dropping",
	 CLI_CALL(take_pfc)},
	{0},
};
/* clang-format on */

void
switch_check(const struct uroce_switch_conf *conf)
{
	if (conf->buffer < UROCE_MAX_FRAME)
		cli_usage_error("--buffer is from %d bytes to 64m", UROCE_MAX_FRAME);
	if (conf->kmin >= conf->kmax)
		cli_usage_error("--kmin, %" PRIu64 ", must be below --kmax, %" PRIu64, conf->kmin,
				conf->kmax);
}
