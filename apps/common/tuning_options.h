/* SPDX-License-Identifier: BSD-3-Clause */

/* --cc, and an option for each setting of congestion control and loss recovery. */

#ifndef UROCE_COMMON_TUNING_OPTIONS_H
#define UROCE_COMMON_TUNING_OPTIONS_H

#include "cc/tuning.h"
#include "common/options.h"

/* The settings that were given, as NAME=VALUE words for uroce_tuning_parse(). */
struct tuning_text {
	char text[900];
};

/* Fills a struct tuning_text. */
extern const struct cli_option tuning_options[];

#endif
