/* SPDX-License-Identifier: BSD-3-Clause */

/* The options that make a link faulty. */

#ifndef UROCE_FAULT_OPTIONS_H
#define UROCE_FAULT_OPTIONS_H

#include "common/cli.h"
#include "loop/faults.h"

#define OPT_FAULT 1024

/* clang-format off */
#define FAULT_OPTIONS \
	{"loss", required_argument, NULL, OPT_FAULT}, \
	{"reorder", required_argument, NULL, OPT_FAULT}, \
	{"duplicate", required_argument, NULL, OPT_FAULT}, \
	{"corrupt", required_argument, NULL, OPT_FAULT}
/* clang-format on */

/* Takes the option just returned, and exits if its value is bad. */
static inline void
fault_take(struct uroce_faults *faults)
{
	static const char *const names[] = {"loss", "reorder", "duplicate", "corrupt", NULL};
	double *chances[] = {&faults->loss, &faults->reorder, &faults->duplicate, &faults->corrupt};

	*chances[cli_choice("a fault", cli_option_name, names)] = cli_probability();
}

#endif
