/* SPDX-License-Identifier: BSD-3-Clause */

/* Which paths lead into the daemon's view of sysfs and /dev. See lib/daemon/sysfs.c. */

#ifndef UROCE_APPS_PRELOAD_REDIRECT_H
#define UROCE_APPS_PRELOAD_REDIRECT_H

#include <limits.h>

/* Holds the view open for the length of one call. */
struct preload_view {
	int root; /* -1 unless a path has been redirected */
	char path[PATH_MAX];
};

/* Returns the path to use in place of `path`, which may be NULL. It keeps errno. */
const char *preload_redirect(struct preload_view *view, const char *path);
/* Turns the result of realpath() on a redirected path into the name that the program knows. */
void preload_undo_redirect(const struct preload_view *view, char *resolved);
/* It keeps errno too. */
void preload_close_view(struct preload_view *view);

/* Declares `view`, until the end of the block. */
#define PRELOAD_VIEW \
	struct preload_view view __attribute__((cleanup(preload_close_view))); \
	view.root = -1

#endif
