/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/fault_options.h"

#define CLI_STRUCT struct uroce_faults
/* clang-format off */
const struct cli_option fault_options[] = {
	{"loss", "P", "the chance, as 0.01 or 1%, that a frame is lost (0)", CLI_PROBABILITY(loss)},
	{"reorder", "P", "the chance that it is reordered (0)", CLI_PROBABILITY(reorder)},
	{"duplicate", "P", "the chance that it is duplicated (0)", CLI_PROBABILITY(duplicate)},
	{"corrupt", "P", "the chance that one of its bits is flipped (0)",
	 CLI_PROBABILITY(corrupt)},
	{0},
};
/* clang-format on */
