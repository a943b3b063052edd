/* SPDX-License-Identifier: BSD-3-Clause */

/* The options of a switch, simulated or live. */

#ifndef UROCE_SWITCH_OPTIONS_H
#define UROCE_SWITCH_OPTIONS_H

#include "common/options.h"
#include "sim/switch.h"

/* The marking thresholds are those of the DCQCN paper. */
#define SWITCH_DEFAULTS .buffer = 1 << 20, .kmin = 5000, .kmax = 200000, .pmax = 0.01

/* The mask of priorities that --pfc makes lossless. */
#define SWITCH_LOSSLESS (1 << 3)

/* Each fills a struct uroce_switch_conf. The first is the second, and --pfc. */
extern const struct cli_option switch_options[], switch_queue_options[];

/* Exits if the values do not fit together. */
void switch_check(const struct uroce_switch_conf *conf);

#endif
