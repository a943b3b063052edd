/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Checks a range at registration. The embedded engine copies with plain loads and stores, so a
 * range that is not there, or not writable, would otherwise let a peer crash the program.
 */
#include <inttypes.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/objects.h"

/* Up to this size it is quicker to fault the pages in than to read the process's map. */
#define PROBE_LIMIT ((size_t)64 * 1024)

/* Whether the pages could all be faulted in. A failure proves nothing. */
static bool
populate(uintptr_t addr, size_t length, bool writable)
{
#ifdef MADV_POPULATE_WRITE
	size_t skew = addr % (size_t)sysconf(_SC_PAGESIZE);

	return madvise((void *)(addr - skew), length + skew,
		       writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
#else
	return false;
#endif
}

/* Emulators such as qemu-user agree to any advice, even about address 0. */
static bool
can_trust_populate(void)
{
	static _Atomic int trust;

	if (trust == 0)
		trust = populate(0, 1, false) ? -1 : 1;
	return trust > 0;
}

/* Has the kernel read the word there, which reports a fault where we would get a signal. */
static bool
faults(uintptr_t addr)
{
	return syscall(SYS_futex, addr & -sizeof(uint32_t), FUTEX_WAIT_PRIVATE,
		       UINT32_C(0x5a5a5a5a), &(struct timespec){0}) != 0 &&
	       errno == EFAULT;
}

/* The first address from `at` on, and below `end`, that lacks the rights; else `end` or more. */
static uintptr_t
first_unusable(FILE *maps, uintptr_t at, uintptr_t end, bool writable)
{
	char *line = NULL;
	size_t size = 0;

	/* Each line starts "low-high rwxp", in rising order. */
	while (at < end && getline(&line, &size, maps) > 0) {
		char *rest;
		uintptr_t low = strtoumax(line, &rest, 16);
		uintptr_t high = strtoumax(rest + 1, &rest, 16);

		if (high <= at)
			continue;
		if (low > at || rest[1] != 'r' || (writable && rest[2] != 'w'))
			break;
		/* A file can be mapped beyond its end. */
		if (faults(UROCE_MIN(high, end) - 1)) {
			at = UROCE_MIN(high, end) - 1;
			break;
		}
		at = high;
	}
	free(line);
	return at;
}

int
uroce_check_mapping(void *addr, size_t length, bool writable)
{
	uintptr_t end = (uintptr_t)addr + length;
	uintptr_t at;
	FILE *maps;

	if (end < (uintptr_t)addr)
		return uroce_fail(EINVAL, "%zu bytes from %p wrap around the address space", length,
				  addr);
	if (length == 0 || (length <= PROBE_LIMIT && can_trust_populate() &&
			    populate((uintptr_t)addr, length, writable)))
		return 0;
	maps = fopen("/proc/thread-self/maps", "re");
	if (maps == NULL)
		return uroce_fail(errno, "cannot check the range: /proc/thread-self/maps: %s",
				  strerror(errno));
	at = first_unusable(maps, (uintptr_t)addr, end, writable);
	fclose(maps);
	if (at < end)
		return uroce_fail(EFAULT,
				  "%zu bytes from %p: the memory at %#" PRIxPTR
				  " is not mapped, beyond its file, or not %s",
				  length, addr, at, writable ? "writable" : "readable");
	return 0;
}
