/* SPDX-License-Identifier: BSD-3-Clause */

/* What the loader has, of our libraries and of rdma-core's. */

#ifndef UROCE_APPS_PRELOAD_LOADER_H
#define UROCE_APPS_PRELOAD_LOADER_H

#include <stdbool.h>

/* The path of our library for a file with the name of one of rdma-core's two; otherwise NULL. */
const char *preload_drop_in_for(const char *path);
/* Whether that file is our library itself. */
bool preload_is_drop_in(const char *path);
/* Whether the address is in this library. */
bool preload_is_own(const void *address);
/* libc's dlopen(), which ours hides. */
void *preload_real_dlopen(const char *path, int flags);

#endif
