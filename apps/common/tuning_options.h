/* SPDX-License-Identifier: BSD-3-Clause */

/* --cc, and a flag for each setting of congestion control and loss recovery. */

#ifndef UROCE_TUNING_OPTIONS_H
#define UROCE_TUNING_OPTIONS_H

#include <getopt.h>

#include "cc/tuning.h"

#define OPT_TUNING 512

/* clang-format off */
#define TUNING_OPTION(name, ...) {#name, required_argument, NULL, OPT_TUNING},
#define TUNING_OPTIONS UROCE_SETTINGS(TUNING_OPTION) {"cc", required_argument, NULL, OPT_TUNING}

#define TUNING_HELP \
	"  --cc NAME           congestion control: dcqcn (the default), connectx or none\n" \
	"  --SETTING N         any that 'uroce sim settings' lists, such as --rpg_ai_rate 10\n"
/* clang-format on */

struct tuning_text {
	char text[900];
};

/* Adds the option just returned, and exits if its value is bad. Returns the text so far. */
const char *tuning_take(struct tuning_text *tuning);

#endif
