/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/switch_options.h"

#include <inttypes.h>

#include "common/cli.h"
#include "wire/headers.h"

#define MAX_BUFFER (64 << 20)

void
switch_take(struct uroce_switch_conf *conf, int option)
{
	if (option == OPT_PMAX)
		conf->pmax = cli_probability();
	else if (option == OPT_SWITCH_PFC)
		conf->pfc = cli_switch() ? SWITCH_LOSSLESS : 0;
	else
		*(option == OPT_BUFFER ? &conf->buffer
		  : option == OPT_KMIN ? &conf->kmin
				       : &conf->kmax) = cli_size(MAX_BUFFER);
}

void
switch_check(const struct uroce_switch_conf *conf)
{
	if (conf->buffer < UROCE_MAX_FRAME)
		cli_usage_error("--buffer is from %d bytes to 64m", UROCE_MAX_FRAME);
	if (conf->kmin >= conf->kmax)
		cli_usage_error("--kmin, %" PRIu64 ", must be below --kmax, %" PRIu64, conf->kmin,
				conf->kmax);
}
