/* SPDX-License-Identifier: BSD-3-Clause */

/* For a program that needs a symbol of rdma-core which neither we nor the system's library have. */

#ifndef UROCE_VERBS_MISSING_SYMBOL_H
#define UROCE_VERBS_MISSING_SYMBOL_H

#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

#define UROCE_MISSING_SYMBOL_REMEDY \
	"It needs a later rdma-core than the system's. Let it load its own: uroce run -- env " \
	"LD_LIBRARY_PATH=DIRECTORY-OF-THAT-LIBIBVERBS PROGRAM"

/* Whether a message of the loader says so. */
static inline bool
uroce_names_missing_symbol(const char *message)
{
	return strstr(message, "undefined symbol") != NULL &&
	       (strstr(message, "version IBVERBS_") != NULL ||
		strstr(message, "version RDMACM_") != NULL);
}

#endif
