/* SPDX-License-Identifier: BSD-3-Clause */

/* A fiber: a function that runs on a stack of its own, and can yield until it is resumed. */

#ifndef UROCE_TXN_FIBER_H
#define UROCE_TXN_FIBER_H

#include <stddef.h>

/* It starts as all zeros, and must not move once it has a stack. */
struct fiber {
	void (*body)(void *arg); /* NULL once it has returned */
	void *arg;
	const unsigned int *awaited; /* the fiber is not resumed while this counter is above 0 */
	void *stack;
	/* The saved registers of the side that is not running: the fiber, or its resumer. */
	void *suspended;
	/* For AddressSanitizer: the resumer's stack, and each side's fake stack. */
	const void *resumer_stack;
	size_t resumer_stack_size;
	void *fake_stack, *resumer_fake_stack;
};

/* Gives a body to a fiber that has none, and a stack if it needs one. Returns 0 or ENOMEM. */
int uroce_fiber_start(struct fiber *fiber, void (*body)(void *arg), void *arg);
/* Only for uroce_fiber_resume(). */
void uroce_fiber_switch_to(struct fiber *fiber);
/*
 * Called by the fiber. It is not run again until `*awaited` is 0; with NULL, until the next resume.
 */
void uroce_fiber_yield(struct fiber *fiber, const unsigned int *awaited);
/* Frees the stack. A body that has yielded is dropped where it is. */
void uroce_fiber_free(struct fiber *fiber);

/*
 * Runs the fiber until it yields or returns. Does nothing if it has no body, or is still waiting.
 * That is the usual case, and so takes no call.
 */
static inline void
uroce_fiber_resume(struct fiber *fiber)
{
	if (fiber->body != NULL && (fiber->awaited == NULL || *fiber->awaited == 0))
		uroce_fiber_switch_to(fiber);
}

#endif
