/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A program's own memory, as the engine in that program reaches it. An RNIC pins what is
 * registered, and we cannot, so a registered range may since have been unmapped, protected or
 * truncated. A copy then faults. A signal handler ends that copy, and it fails as a copy by the
 * daemon would. Every other fault goes to the handler that the program has installed.
 */
#ifndef UROCE_PROGRAM_GUARD_H
#define UROCE_PROGRAM_GUARD_H

#include <pthread.h>
#include <setjmp.h>

#include "core/memory.h"

struct uroce_guard {
	struct uroce_mem mem;
	/* The copy in progress, if `len` is not 0. Only its thread's signal handler looks. */
	_Atomic pthread_t thread;
	_Atomic uint64_t addr;
	_Atomic uint32_t len;
	sigjmp_buf escape;
	atomic_bool in_use;
};

/* One thread at a time may copy through a guard. Returns NULL, with a reason, if it fails. */
struct uroce_guard *uroce_guard_open(void);
void uroce_guard_close(struct uroce_guard *guard);

/*
 * Puts our handlers back in front, if the program has installed its own since. Under 'uroce run'
 * the preloaded library does so at once. Elsewhere, this is called now and then.
 */
void uroce_guard_renew(void);

/*
 * Each thread must call this before its first copy. The kernel ends a process that faults with the
 * signal blocked, so this unblocks SIGSEGV and SIGBUS.
 */
void uroce_guard_admit_thread(void);

__attribute__((weak)) void AnnotateIgnoreWritesBegin(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreWritesEnd(const char *file, int line);

/*
 * In a program that has ThreadSanitizer, that sees our calls of memcpy(), but not the rings that
 * order them. So a thread hides its copies for as long as it runs the lane.
 */
static inline void
uroce_guard_hide_copies(void)
{
	if (uroce_unlikely(AnnotateIgnoreWritesBegin != NULL))
		AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

static inline void
uroce_guard_show_copies(void)
{
	if (uroce_unlikely(AnnotateIgnoreWritesEnd != NULL))
		AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

#endif
