/* SPDX-License-Identifier: BSD-3-Clause */

/* The options of a switch, simulated or live. */

#ifndef UROCE_SWITCH_OPTIONS_H
#define UROCE_SWITCH_OPTIONS_H

#include <getopt.h>

#include "sim/switch.h"

enum {
	OPT_BUFFER = 768,
	OPT_KMIN,
	OPT_KMAX,
	OPT_PMAX,
	OPT_SWITCH_PFC,
};

/* The marking of DCQCN's paper. */
#define SWITCH_DEFAULTS .buffer = 1 << 20, .kmin = 5000, .kmax = 200000, .pmax = 0.01

/* clang-format off */
#define SWITCH_OPTIONS \
	{"buffer", required_argument, NULL, OPT_BUFFER}, \
	{"kmin", required_argument, NULL, OPT_KMIN}, \
	{"kmax", required_argument, NULL, OPT_KMAX}, \
	{"pmax", required_argument, NULL, OPT_PMAX}, \
	{"pfc", required_argument, NULL, OPT_SWITCH_PFC}

#define SWITCH_HELP \
	"  --buffer SIZE       shared by all ports (1m)\n" \
	"  --kmin SIZE, --kmax SIZE, --pmax P\n" \
	"                      marking rises from 0 to P between these depths, and is then total\n" \
	"                      (5000, 200000 and 1%)\n" \
	"  --pfc on|off        priority 3, which is DSCP 24 to 31, pauses instead of dropping\n"
/* clang-format on */

#define SWITCH_LOSSLESS (1 << 3)

/* Both exit if a value is bad. */
void switch_take(struct uroce_switch_conf *conf, int option);
void switch_check(const struct uroce_switch_conf *conf);

#endif
