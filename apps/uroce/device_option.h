/* SPDX-License-Identifier: BSD-3-Clause */

/* The value of --device, for the commands that act on one of a daemon's devices. */

#ifndef UROCE_DEVICE_OPTION_H
#define UROCE_DEVICE_OPTION_H

#include "common/options.h"
#include "verbs/ipc.h"

/* Stores the number of a name such as uroce1, as a uint32_t. */
static inline void
take_device(struct cli_value value, void *target)
{
	if (uroce_device_number(value.text, target) != 0)
		cli_usage_error("%s", uroce_last_error());
}

#endif
