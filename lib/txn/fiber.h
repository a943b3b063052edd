/* SPDX-License-Identifier: BSD-3-Clause */

/* A function on a stack of its own, which can pause and be resumed, with no system call. */

#ifndef UROCE_TXN_FIBER_H
#define UROCE_TXN_FIBER_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>

struct fiber {
	void (*body)(void *arg); /* NULL once it has returned */
	void *arg;
	const unsigned int *awaited; /* it is not resumed while this is above 0 */
	void *stack;
	bool has_started;
	jmp_buf inside, outside;
	/* For AddressSanitizer. */
	const void *outer_stack;
	size_t outer_size;
	void *inner_frames, *outer_frames; /* and where it keeps each side's locals */
};

/* The fiber is zeroed, or its last body has returned. Returns 0 or ENOMEM. */
int uroce_fiber_start(struct fiber *fiber, void (*body)(void *arg), void *arg);
/* Runs it, if it has a body and awaits nothing, until it pauses or returns. */
void uroce_fiber_resume(struct fiber *fiber);
/* From inside. `awaited` may be NULL. */
void uroce_fiber_pause(struct fiber *fiber, const unsigned int *awaited);
void uroce_fiber_free(struct fiber *fiber);

#endif
