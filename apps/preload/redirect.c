/* SPDX-License-Identifier: BSD-3-Clause */

#include "redirect.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/ipc_client.h"

/* If the path starts with these directories, returns what follows them. Slashes may be doubled. */
static const char *
skip(const char *path, const char *directories)
{
	for (; *directories != '\0'; directories++, path++) {
		if (*path != *directories)
			return NULL;
		while (path[0] == '/' && path[1] == '/')
			path++;
	}
	return *path == '/' || *path == '\0' ? path + strspn(path, "/") : NULL;
}

/* Whether the kernel has the directory's entry that `entry`, which points into `path`, names. */
static bool
is_kernels(const char *path, const char *entry, char buffer[PATH_MAX])
{
	snprintf(buffer, PATH_MAX, "%.*s", (int)(entry - path + strcspn(entry, "/")), path);
	return *entry != '\0' && *entry != '.' &&
	       syscall(SYS_faccessat, AT_FDCWD, buffer, F_OK) == 0;
}

static bool
is_in_view(const char *path, char buffer[PATH_MAX])
{
	static const char *const shared[] = {UROCE_SYSFS_CLASS, UROCE_SYSFS_VERBS, UROCE_SYSFS_MAD,
					     UROCE_DEV_NODES};

	for (size_t i = 0; i < UROCE_DIM(shared); i++) {
		const char *entry = skip(path, shared[i]);

		if (entry != NULL)
			return !is_kernels(path, entry, buffer);
	}
	return skip(path, UROCE_SYSFS_DEVICE) != NULL;
}

const char *
preload_redirect(struct preload_view *view, const char *path)
{
	int error = errno;

	if (path != NULL && *path == '/' && is_in_view(path, view->path)) {
		UROCE_NO_CANCEL;

		view->root = uroce_ipc_open_sysfs(strstr(path, "counters") != NULL);
	}
	/*
	 * The daemon may have other mounts than we have, so its directory is named by descriptor.
	 */
	if (view->root >= 0 && snprintf(view->path, PATH_MAX, "/proc/thread-self/fd/%d%s",
					view->root, path) < PATH_MAX)
		path = view->path;
	errno = error;
	return path;
}

void
preload_undo_redirect(const struct preload_view *view, char *resolved)
{
	char *mark = view->root >= 0 ? strstr(resolved, UROCE_SYSFS_SUFFIX "/") : NULL;
	const char *known = mark != NULL ? mark + strlen(UROCE_SYSFS_SUFFIX) : resolved;

	memmove(resolved, known, strlen(known) + 1);
}

void
preload_close_view(struct preload_view *view)
{
	int error = errno;

	if (view->root >= 0)
		syscall(SYS_close, view->root);
	errno = error;
}
