/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An RNIC pins a region's pages. They count against RLIMIT_MEMLOCK, and they stay the region's even
 * if the program unmaps them and maps others at their addresses. Our regions follow the addresses,
 * so such a program would work here and not there.
 *
 * To notice that, the range is marked by locking it, though none of its pages is faulted in. A new
 * mapping has no lock, and msync() tells whether a page has one.
 */
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "verbs/cancel.h"
#include "verbs/strict.h"

#define LOOK_AT_ALL_EVERY_S 1

struct uroce_pin {
	LIST_ENTRY(uroce_pin) link;
	uintptr_t start, end; /* whole pages */
	const struct ibv_context *context;
	uint32_t lkey;
	uint64_t iova_to_addr; /* what to add to a request's address */
	bool is_marked;
	bool was_locked; /* by the program itself, which then keeps the lock */
	bool is_stale;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, uroce_pin) pins;
static uint64_t pinned_bytes;

static void
take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void
release_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A child inherits neither locks on memory nor pinned pages. */
static void
forget_in_child(void)
{
	struct uroce_pin *pin;

	LIST_FOREACH(pin, &pins, link)
		*pin = (struct uroce_pin){pin->link};
	pinned_bytes = 0;
	release_lock();
}

static void
watch_forks(void)
{
	pthread_atfork(take_lock, release_lock, forget_in_child);
}

static uintptr_t
page_size(void)
{
	return sysconf(_SC_PAGESIZE);
}

/* These are raw system calls, which sanitizers do not replace and which cannot be cancelled. */
static bool
is_locked(uintptr_t addr)
{
	return syscall(SYS_msync, addr & -page_size(), 1, MS_ASYNC | MS_INVALIDATE) != 0 &&
	       errno == EBUSY;
}

static bool
may_pin(uint64_t bytes, struct rlimit *limit)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};

	syscall(SYS_capget, &header, rights);
	return (rights[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) ||
	       getrlimit(RLIMIT_MEMLOCK, limit) != 0 || pinned_bytes + bytes <= limit->rlim_cur;
}

/* With the lock, like the next few. It looks at the first and the last byte. */
static void
look_at(struct uroce_pin *pin, uintptr_t first, uintptr_t last)
{
	static bool has_printed;
	UROCE_NO_CANCEL;
	int error = errno;

	if (pin->is_marked && !pin->is_stale && (!is_locked(first) || !is_locked(last))) {
		pin->is_stale = true;
		if (!has_printed)
			fprintf(stderr,
				"uroce --strict: the region with lkey %#x, at %#" PRIxPTR
				", has been "
				"unmapped while it is registered. An RNIC keeps the old pages, so "
				"its keys must not be used again\n",
				pin->lkey, pin->start);
		has_printed = true;
	}
	errno = error;
}

static bool
overlap(const struct uroce_pin *one, const struct uroce_pin *other)
{
	return one != other && one->start < other->end && other->start < one->end;
}

static void
mark(struct uroce_pin *pin)
{
	struct uroce_pin *other;
	bool is_ours = false;

	/* The new mark would hide that an older region has lost its own. */
	LIST_FOREACH(other, &pins, link) {
		if (overlap(pin, other)) {
			look_at(other, UROCE_MAX(pin->start, other->start),
				UROCE_MIN(pin->end, other->end) - 1);
			is_ours |= !other->was_locked;
		}
	}
	pin->was_locked = !is_ours && is_locked(pin->start) && is_locked(pin->end - 1);
	if (!pin->was_locked)
		syscall(SYS_mlock2, pin->start, pin->end - pin->start, MLOCK_ONFAULT);
	/* The program may give its own lock up at any time. */
	pin->is_marked = !pin->was_locked && is_locked(pin->start) && is_locked(pin->end - 1);
}

/* Unlocks each part of the range that no other region covers. */
static void
unmark(const struct uroce_pin *pin)
{
	const struct uroce_pin *other;

	for (uintptr_t at = pin->start; at < pin->end;) {
		uintptr_t covered_to = at, free_to = pin->end;

		LIST_FOREACH(other, &pins, link) {
			if (other->start <= at)
				covered_to = UROCE_MAX(covered_to, other->end);
			else
				free_to = UROCE_MIN(free_to, other->start);
		}
		if (covered_to == at)
			syscall(SYS_munlock, at, free_to - at);
		at = covered_to != at ? covered_to : free_to;
	}
}

int
uroce_strict_pin(struct ibv_context *context, void *addr, size_t length, int access,
		 struct uroce_pin **pin)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct uroce_pin wanted;
	struct rlimit limit;
	int error = 0;

	*pin = NULL;
	if (!uroce_context_conf(context)->is_strict || (access & IBV_ACCESS_ON_DEMAND) ||
	    length == 0)
		return 0;
	wanted = (struct uroce_pin){.start = (uintptr_t)addr & -page_size(),
				    .end = uroce_align_up((uintptr_t)addr + length, page_size())};
	pthread_once(&once, watch_forks);
	take_lock();
	if (!may_pin(wanted.end - wanted.start, &limit)) {
		error = UROCE_STRICT_REFUSE("ibv_reg_mr", ENOMEM,
					    "an RNIC would pin %" PRIu64
					    " KiB in all, and 'ulimit -l' "
					    "allows %" PRIu64,
					    (pinned_bytes + wanted.end - wanted.start) >> 10,
					    (uint64_t)limit.rlim_cur >> 10);
	} else if ((*pin = malloc(sizeof(**pin))) == NULL) {
		error = uroce_fail(ENOMEM, "no memory for another region");
	} else {
		**pin = wanted;
		mark(*pin);
		LIST_INSERT_HEAD(&pins, *pin, link);
		pinned_bytes += wanted.end - wanted.start;
	}
	release_lock();
	return error;
}

void
uroce_strict_unpin(struct uroce_pin *pin)
{
	int error = errno;

	if (pin == NULL)
		return;
	take_lock();
	LIST_REMOVE(pin, link);
	pinned_bytes -= pin->end - pin->start;
	if (pin->is_marked)
		unmark(pin);
	release_lock();
	free(pin);
	errno = error;
}

void
uroce_strict_set_pin(struct uroce_user_mr *mr, struct uroce_pin *pin, uint64_t iova)
{
	uroce_strict_unpin(mr->base.pin);
	mr->base.pin = pin;
	if (pin == NULL)
		return;
	take_lock();
	pin->context = mr->ibv.context;
	pin->lkey = mr->ibv.lkey;
	pin->iova_to_addr =
		(uintptr_t)mr->ibv.addr - (mr->access & IBV_ACCESS_ZERO_BASED ? 0 : iova);
	release_lock();
}

void
uroce_strict_look_at(struct uroce_pin *pin)
{
	take_lock();
	look_at(pin, pin->start, pin->end - 1);
	release_lock();
}

/* This finds the regions that only a peer uses. */
void
uroce_strict_look_at_all(void)
{
	static _Atomic time_t looked;
	time_t now = time(NULL);
	struct uroce_pin *pin;

	if (now - looked < LOOK_AT_ALL_EVERY_S)
		return;
	looked = now;
	take_lock();
	LIST_FOREACH(pin, &pins, link)
		look_at(pin, pin->start, pin->end - 1);
	release_lock();
}

static bool
is_stale(const struct ibv_context *context, const struct ibv_sge *sge)
{
	struct uroce_pin *pin;
	uintptr_t addr;

	LIST_FOREACH(pin, &pins, link)
		if (pin->lkey == sge->lkey && pin->context == context)
			break;
	if (pin == NULL || sge->length == 0)
		return false;
	/* The device refuses a range that is not within the region. */
	addr = sge->addr + pin->iova_to_addr;
	if (addr >= pin->start && addr < pin->end && sge->length <= pin->end - addr)
		look_at(pin, addr, addr + sge->length - 1);
	return pin->is_stale;
}

int
uroce_strict_check_buffers(struct ibv_context *context, const char *call,
			   const struct ibv_sge *sges, int count)
{
	int index = 0;

	take_lock();
	while (index < count && !is_stale(context, &sges[index]))
		index++;
	release_lock();
	if (index >= count)
		return 0;
	return UROCE_STRICT_REFUSE(
		call, EFAULT, "the region with lkey %#x has been unmapped since it was registered",
		sges[index].lkey);
}
