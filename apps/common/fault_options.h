/* SPDX-License-Identifier: BSD-3-Clause */

/* The options that make a link lose, reorder, duplicate or corrupt frames. */

#ifndef UROCE_COMMON_FAULT_OPTIONS_H
#define UROCE_COMMON_FAULT_OPTIONS_H

#include "common/options.h"
#include "loop/faults.h"

/* Fills a struct uroce_faults. */
extern const struct cli_option fault_options[];

#endif
