/* SPDX-License-Identifier: BSD-3-Clause */

/* libc's functions that take a path, each with the path redirected. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "redirect.h"

/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-*) */
#define FIND_NEXT(name) \
	static __typeof__(name) *_Atomic next; \
	if (next == NULL) \
	next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

/* libc declares most paths non-null, and programs do pass NULL. The copy keeps the check for it. */
#define REDIRECT(name) \
	const char *volatile given = path; \
	PRELOAD_VIEW; \
	FIND_NEXT(name); \
	path = preload_redirect(&view, given)

#define WRAP(type, name, parameters, arguments) \
	type name parameters; \
	type name parameters \
	{ \
		REDIRECT(name); \
		return next arguments; \
	}

#define WRAP_OPEN(name, parameters, arguments) \
	int name parameters \
	{ \
		mode_t mode = 0; \
		va_list args; \
		va_start(args, flags); \
		if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(args, mode_t); \
		va_end(args); \
		REDIRECT(name); \
		return next arguments; \
	}

#define WRAP_REALPATH(name, parameters, arguments) \
	char *name parameters; \
	char *name parameters \
	{ \
		char *found; \
		REDIRECT(name); \
		found = next arguments; \
		if (found != NULL) \
			preload_undo_redirect(&view, found); \
		return found; \
	}

/* glob() lists directories inside libc, unless it is given the functions to use. */
#define WRAP_GLOB(size) \
	static void *open_for_glob##size(const char *path) \
	{ \
		return opendir(path); \
	} \
	static struct dirent##size *read_for_glob##size(void *directory) \
	{ \
		return readdir##size(directory); \
	} \
	int glob##size(const char *pattern, int flags, int (*on_error)(const char *, int), \
		       glob##size##_t *found) \
	{ \
		FIND_NEXT(glob##size); \
		if (pattern != NULL && found != NULL && !(flags & GLOB_ALTDIRFUNC) && \
		    (strstr(pattern, "/infiniband") != NULL)) { \
			found->gl_opendir = open_for_glob##size; \
			found->gl_readdir = read_for_glob##size; \
			found->gl_closedir = close_for_glob; \
			found->gl_stat = stat##size; \
			found->gl_lstat = lstat##size; \
			flags |= GLOB_ALTDIRFUNC; \
		} \
		return next(pattern, flags, on_error, found); \
	}

static void
close_for_glob(void *directory)
{
	closedir(directory);
}

/*
 * Those that have a twin for large files. The names with "x" are what programs call that were built
 * on glibc before 2.33, and those with "_2" are _FORTIFY_SOURCE's.
 */
/* clang-format off */
#define WRAP_SIZED(size) \
	WRAP_OPEN(open##size, (const char *path, int flags, ...), (path, flags, mode)) \
	WRAP_OPEN(openat##size, (int at, const char *path, int flags, ...), (at, path, flags, mode)) \
	WRAP(int, __open##size##_2, (const char *path, int flags), (path, flags)) \
	WRAP(int, __openat##size##_2, (int at, const char *path, int flags), (at, path, flags)) \
	WRAP(FILE *, fopen##size, (const char *path, const char *mode), (path, mode)) \
	WRAP(int, stat##size, (const char *path, struct stat##size *status), (path, status)) \
	WRAP(int, lstat##size, (const char *path, struct stat##size *status), (path, status)) \
	WRAP(int, fstatat##size, (int at, const char *path, struct stat##size *status, int flags), \
	     (at, path, status, flags)) \
	WRAP(int, __xstat##size, (int abi, const char *path, struct stat##size *status), \
	     (abi, path, status)) \
	WRAP(int, __lxstat##size, (int abi, const char *path, struct stat##size *status), \
	     (abi, path, status)) \
	WRAP(int, __fxstatat##size, \
	     (int abi, int at, const char *path, struct stat##size *status, int flags), \
	     (abi, at, path, status, flags)) \
	WRAP(int, scandir##size, \
	     (const char *path, struct dirent##size ***list, \
	      int (*keeps)(const struct dirent##size *), \
	      int (*orders)(const struct dirent##size **, const struct dirent##size **)), \
	     (path, list, keeps, orders)) \
	WRAP_GLOB(size)

WRAP_SIZED()
WRAP_SIZED(64)
WRAP(int, statx, (int at, const char *path, int flags, unsigned int mask, struct statx *status),
     (at, path, flags, mask, status))
WRAP(DIR *, opendir, (const char *path), (path))
WRAP(int, chdir, (const char *path), (path))
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP(int, eaccess, (const char *path, int mode), (path, mode))
WRAP(int, euidaccess, (const char *path, int mode), (path, mode))
WRAP(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
WRAP(ssize_t, readlink, (const char *path, char *to, size_t len), (path, to, len))
WRAP(ssize_t, readlinkat, (int at, const char *path, char *to, size_t len), (at, path, to, len))
WRAP(ssize_t, __readlink_chk, (const char *path, char *to, size_t len, size_t room),
     (path, to, len, room))
WRAP(ssize_t, __readlinkat_chk, (int at, const char *path, char *to, size_t len, size_t room),
     (at, path, to, len, room))
WRAP_REALPATH(realpath, (const char *path, char *to), (path, to))
WRAP_REALPATH(__realpath_chk, (const char *path, char *to, size_t room), (path, to, room))
WRAP_REALPATH(canonicalize_file_name, (const char *path), (path))
/* 'ls -l' asks for these, and complains if the file is not there. */
WRAP(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t len),
     (path, name, to, len))
WRAP(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t len),
     (path, name, to, len))
WRAP(ssize_t, listxattr, (const char *path, char *to, size_t len), (path, to, len))
WRAP(ssize_t, llistxattr, (const char *path, char *to, size_t len), (path, to, len))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-*) */
