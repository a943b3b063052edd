/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Checks a range at registration. The embedded engine copies with plain loads and stores, so a peer
 * could crash the program through a range that is not mapped, or not writable.
 *
 * There are three ways. Populating the range costs time and memory for each page. Reading the
 * process's map costs time for each mapping. Linux 6.11 can be queried for one mapping, which costs
 * neither.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/memcheck.h"
#include "verbs/objects.h"

/*
 * Populating is the quickest way up to the first size, and beats reading the map up to the second.
 */
#define ALWAYS_POPULATE ((size_t)64 << 10)
#define RATHER_POPULATE ((size_t)64 << 20)

/* Linux's struct procmap_query. Older headers lack it. */
struct map_query {
	uint64_t size, flags, addr;
	uint64_t start, end, rights;
	uint64_t others[7];
};
#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define READABLE 1
#define WRITABLE 2

/* The part of a range that is still to be checked. */
struct range {
	uintptr_t at, end;
	bool writable;
};

/* A failure proves nothing, since the kernel may be too old. */
bool
uroce_populate(uintptr_t addr, size_t length, bool writable)
{
#ifdef MADV_POPULATE_WRITE
	size_t skew = addr % (size_t)sysconf(_SC_PAGESIZE);

	return madvise((void *)(addr - skew), length + skew,
		       writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
#else
	return false;
#endif
}

/* Emulators such as qemu-user report success for any madvise(), even at address 0. */
static bool
can_trust_populate(void)
{
	static _Atomic int trust;

	if (trust == 0)
		trust = uroce_populate(0, 1, false) ? -1 : 1;
	return trust > 0;
}

/*
 * Has the kernel read the word at `addr`. It returns EFAULT where our own load would get a signal.
 */
static bool
faults(uintptr_t addr)
{
	long result;

	uroce_memcheck_mute();
	result = syscall(SYS_futex, addr & -sizeof(uint32_t), FUTEX_WAIT_PRIVATE,
			 UINT32_C(0x5a5a5a5a), &(struct timespec){0});
	uroce_memcheck_unmute();
	return result != 0 && errno == EFAULT;
}

/* Advances `at` over the next mapping. False if some of the range is unusable there. */
static bool
pass_mapping(struct range *range, uintptr_t start, uintptr_t end, uint64_t rights)
{
	uintptr_t last = UROCE_MIN(end, range->end) - 1;

	if (start > range->at || !(rights & READABLE) || (range->writable && !(rights & WRITABLE)))
		return false;
	/* A file can be mapped beyond its end. */
	range->at = faults(last) ? last : last + 1;
	return range->at != last;
}

/* False if the kernel cannot be asked. */
static bool
check_by_queries(FILE *maps, struct range *range)
{
	struct map_query query = {sizeof(query)};

	do {
		query.addr = range->at;
		if (ioctl(fileno(maps), MAP_QUERY, &query) != 0)
			return errno == ENOENT;
	} while (pass_mapping(range, query.start, query.end, query.rights) &&
		 range->at < range->end);
	return true;
}

static void
check_by_text(FILE *maps, struct range *range)
{
	char *line = NULL;
	size_t size = 0;

	/* Each line starts "low-high rwxp", in rising order. */
	while (range->at < range->end && getline(&line, &size, maps) > 0) {
		char *rest;
		uintptr_t start = strtoumax(line, &rest, 16);
		uintptr_t end = strtoumax(rest + 1, &rest, 16);

		if (end > range->at && !pass_mapping(range, start, end,
						     (rest[1] == 'r' ? READABLE : 0) |
							     (rest[2] == 'w' ? WRITABLE : 0)))
			break;
	}
	free(line);
}

static bool
check_by_populating(struct range *range, size_t most)
{
	size_t length = range->end - range->at;

	if (length > most || !can_trust_populate() ||
	    !uroce_populate(range->at, length, range->writable))
		return false;
	range->at = range->end;
	return true;
}

/*
 * For a process with no /proc, as after chroot(). Before Linux 5.14 this can check only that the
 * pages are mapped, and not their rights.
 */
static void
check_without_proc(struct range *range)
{
	uintptr_t start = range->at & -(uintptr_t)sysconf(_SC_PAGESIZE);

	if (!check_by_populating(range, SIZE_MAX) &&
	    (uroce_populate(0, 1, false) || errno != ENOMEM) &&
	    msync((void *)start, range->end - start, MS_ASYNC) == 0)
		pass_mapping(range, start, range->end, READABLE | WRITABLE);
}

int
uroce_check_mapping(void *addr, size_t length, bool writable)
{
	UROCE_NO_CANCEL;
	struct range range = {(uintptr_t)addr, (uintptr_t)addr + length, writable};
	FILE *maps;

	if (range.end < range.at)
		return uroce_fail(EINVAL, "%zu bytes from %p wrap around the address space", length,
				  addr);
	if (length == 0 || check_by_populating(&range, ALWAYS_POPULATE))
		return 0;
	maps = fopen("/proc/thread-self/maps", "re");
	if (maps == NULL) {
		check_without_proc(&range);
	} else {
		if (!check_by_queries(maps, &range) &&
		    !check_by_populating(&range, RATHER_POPULATE))
			check_by_text(maps, &range);
		fclose(maps);
	}
	if (range.at < range.end)
		return uroce_fail(EFAULT,
				  "%zu bytes from %p: the memory at %#" PRIxPTR
				  " is not mapped, beyond its file, or not %s",
				  length, addr, range.at, writable ? "writable" : "readable");
	return 0;
}
