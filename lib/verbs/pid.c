/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/pid.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/* The kernel zeroes it in a child, even one that was made without fork(). NULL if it cannot. */
static _Atomic pid_t *known;

/* An emulator may accept MADV_WIPEONFORK, and ignore it. */
static void
forget(void)
{
	*known = 0;
}

__attribute__((constructor)) static void
map_page(void)
{
	void *page = mmap(NULL, sizeof(*known), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	if (page != MAP_FAILED && madvise(page, sizeof(*known), MADV_WIPEONFORK) == 0) {
		known = page;
		pthread_atfork(NULL, NULL, forget);
	}
}

pid_t
uroce_getpid(void)
{
	if (known == NULL)
		return getpid();
	if (*known == 0)
		*known = getpid();
	return *known;
}
