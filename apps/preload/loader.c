/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A program that is linked against rdma-core gets our symbols, since this library is preloaded. But
 * dlsym() on a handle looks only in that library. So dlopen() of rdma-core's libraries, by whatever
 * path, loads ours instead.
 */
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "verbs/missing_symbol.h"

/*
 * The loader searches the RUNPATH of whoever has called it, which must stay the program. So our
 * dlopen() ends in a jump, however it is compiled.
 */
#ifdef __clang__
#define ENDS_IN_A_JUMP __attribute__((no_sanitize("address", "thread", "undefined")))
#define JUMP __attribute__((musttail)) return
#else
#define ENDS_IN_A_JUMP \
	__attribute__((optimize("O2"), no_sanitize("address", "thread", "undefined")))
#define JUMP return
#endif

static struct drop_in {
	const char *name;
	/* A wheel's copy has a hash before the ".so". */
	const char *patterns[2];
	char path[PATH_MAX];
} drop_ins[] = {
	{"libibverbs.so.1", {"libibverbs.so*", "libibverbs-*.so*"}},
	{"librdmacm.so.1", {"librdmacm.so*", "librdmacm-*.so*"}},
};

static __typeof__(dlopen) *next_dlopen;
static __typeof__(dlerror) *next_dlerror;
static const void *own_base;

/* dlsym() clears the pending error, so these must be found before the program can have one. */
static void
find_once(void)
{
	Dl_info self;

	next_dlopen = (__typeof__(dlopen) *)dlsym(RTLD_NEXT, "dlopen");
	next_dlerror = (__typeof__(dlerror) *)dlsym(RTLD_NEXT, "dlerror");
	/* If this library was not preloaded, libc's come before it. */
	if (next_dlopen == NULL)
		next_dlopen = (__typeof__(dlopen) *)dlsym(RTLD_DEFAULT, "dlopen");
	dladdr(drop_ins, &self);
	own_base = self.dli_fbase;
	for (size_t i = 0; i < UROCE_DIM(drop_ins); i++)
		snprintf(drop_ins[i].path, PATH_MAX, "%.*s../%s",
			 (int)(basename(self.dli_fname) - self.dli_fname), self.dli_fname,
			 drop_ins[i].name);
}

/* Another library's constructor may call us before this one has run. */
__attribute__((constructor)) static void
prepare(void)
{
	if (own_base == NULL)
		find_once();
}

/*
 * The linker looks in LD_LIBRARY_PATH for the libibverbs that a vendor's library needs, and would
 * find no symbols in ours. 'uroce run' has put that directory first.
 */
__attribute__((constructor)) static void
hide_from_linker(void)
{
	const char *list = getenv("LD_LIBRARY_PATH");
	char first[PATH_MAX];
	size_t len;

	if (list == NULL ||
	    fnmatch("?(*-)ld?(.*)", program_invocation_short_name, FNM_EXTMATCH) != 0)
		return;
	len = strcspn(list, ":");
	snprintf(first, sizeof(first), "%.*s/%s", (int)len, list, drop_ins[0].name);
	if (preload_is_drop_in(first))
		setenv("LD_LIBRARY_PATH", list + len + (list[len] == ':'), true);
}

const char *
preload_drop_in_for(const char *path)
{
	prepare();
	for (size_t i = 0; path != NULL && i < UROCE_DIM(drop_ins); i++)
		if (fnmatch(drop_ins[i].patterns[0], basename(path), 0) == 0 ||
		    fnmatch(drop_ins[i].patterns[1], basename(path), 0) == 0)
			return drop_ins[i].path;
	return NULL;
}

bool
preload_is_drop_in(const char *path)
{
	const char *drop_in = preload_drop_in_for(path);
	struct stat ours, theirs;

	return drop_in != NULL && stat(drop_in, &ours) == 0 && stat(path, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

bool
preload_is_own(const void *address)
{
	Dl_info found;

	return dladdr(address, &found) != 0 && found.dli_fbase == own_base;
}

void *
preload_real_dlopen(const char *path, int flags)
{
	return next_dlopen(path, flags);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ENDS_IN_A_JUMP void *
dlopen(const char *path, int flags)
{
	const char *drop_in = preload_drop_in_for(path);

	JUMP next_dlopen(drop_in != NULL ? drop_in : path, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Programs often go on in silence without a plug-in that has failed to load, and then use TCP. */
char *
dlerror(void)
{
	static atomic_flag has_told = ATOMIC_FLAG_INIT;
	char *text;

	prepare();
	text = next_dlerror();
	if (text != NULL && uroce_names_missing_symbol(text) &&
	    !atomic_flag_test_and_set(&has_told))
		fprintf(stderr, "uroce: %s. " UROCE_MISSING_SYMBOL_REMEDY "\n", text);
	return text;
}
