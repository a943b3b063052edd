/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finds the other parts of uroce from the running program's own path. Each search tries the build
 * tree, then an installed tree that may have been moved, and then the configured prefix.
 */

#ifndef UROCE_COMMON_PATHS_H
#define UROCE_COMMON_PATHS_H

#include <limits.h>
#include <stdbool.h>

/* The 'uroce' program sets this, so that it finds itself even under another name. */
extern bool paths_is_uroce;

/*
 * Finds the private directory, which holds the drop-in libraries and the programs that 'uroce'
 * runs. It must contain `file`. Returns 0, or an errno with a reason.
 */
int paths_find_private_directory(const char *file, char directory[PATH_MAX]);

/* Finds the 'uroce' program itself. Returns 0, or an errno with a reason. */
int paths_find_uroce(char path[PATH_MAX]);

#endif
