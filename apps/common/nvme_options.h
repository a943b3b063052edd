/* SPDX-License-Identifier: BSD-3-Clause */

/* The values that both of 'uroce nvme' take. */

#ifndef UROCE_COMMON_NVME_OPTIONS_H
#define UROCE_COMMON_NVME_OPTIONS_H

#include "common/options.h"

/* An NVMe qualified name, into a `const char *`. */
cli_take_fn nvme_take_nqn;

#endif
