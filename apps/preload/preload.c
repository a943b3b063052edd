/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Some programs, such as UCX, skip a device that has no files under /dev/infiniband and
 * /sys/class/infiniband. This library is preloaded, and redirects the few paths that they look for
 * to files in its own directory.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/uroce0/"

/* Returns the path to use in place of `path`. It may be written in `buffer`. */
static const char *
redirect(const char *path, char buffer[PATH_MAX])
{
	static const char *const files[][2] = {
		{DEVICE "ports/1/gid_attrs/types/", "gid_type"},
		{DEVICE "ports/1/gid_attrs/ndevs/", "net/lo"},
		{DEVICE "ports/1/pkeys/0", "pkey"},
		{DEVICE "device/net", "net"},
	};
	/*
	 * libc declares the path non-null, which would remove the check below. Programs do pass
	 * NULL.
	 */
	const char *volatile given = path;
	Dl_info self;

	if (given == NULL)
		return path;
	if (strcmp(path, "/dev/infiniband/uverbs0") == 0)
		return "/dev/null";
	for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++) {
		if (strncmp(path, files[i][0], strlen(files[i][0])) == 0 &&
		    dladdr(files, &self) != 0) {
			snprintf(buffer, PATH_MAX, "%.*s/%s",
				 (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
				 self.dli_fname, files[i][1]);
			return buffer;
		}
	}
	return path;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define CALL_NEXT(name, arguments) \
	static __typeof__(name) *_Atomic next; \
	char buffer[PATH_MAX]; \
	if (next == NULL) \
		next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
	path = redirect(path, buffer); \
	return next arguments;

#define WRAP(type, name, parameters, arguments) \
	type name parameters \
	{ \
		CALL_NEXT(name, arguments) \
	}

#define WRAP_OPEN(name) \
	int name(const char *path, int flags, ...) \
	{ \
		mode_t mode = 0; \
		va_list args; \
		va_start(args, flags); \
		if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(args, mode_t); \
		va_end(args); \
		CALL_NEXT(name, (path, flags, mode)) \
	}

/* clang-format off */
WRAP_OPEN(open)
WRAP_OPEN(open64)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode))
WRAP(FILE *, fopen64, (const char *path, const char *mode), (path, mode))
WRAP(DIR *, opendir, (const char *path), (path))
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP(int, stat, (const char *path, struct stat *status), (path, status))
WRAP(int, stat64, (const char *path, struct stat64 *status), (path, status))
WRAP(int, statx, (int dir, const char *path, int flags, unsigned int mask, struct statx *status),
     (dir, path, flags, mask, status))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
