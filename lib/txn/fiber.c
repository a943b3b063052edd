/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * swapcontext() makes a system call each time, for the signal mask. So a context only starts a
 * stack, and _longjmp() does the switching; its fortified form would take that for an error.
 *
 * This order of calls also suits x86's shadow stacks. makecontext() gives the fiber its own, and
 * setcontext() leaves a restore token on the thread's. Each _longjmp() then finds the token on the
 * shadow stack that it goes to, and leaves one on the other. That is by the source of glibc 2.41,
 * and has not been run.
 */
#undef _FORTIFY_SOURCE
#include "txn/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "fabric/fabric.h"

#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(bugprone-reserved-identifier): clang's own name */
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define LEAVE_FOR __sanitizer_start_switch_fiber
#define ARRIVE_FROM __sanitizer_finish_switch_fiber
#else
#define LEAVE_FOR(frames, stack, size)
#define ARRIVE_FROM(frames, stack, size)
#define ASAN_UNPOISON_MEMORY_REGION(stack, size)
#endif

#define STACK_SIZE ((size_t)256 * 1024)
#define GUARD_SIZE ((size_t)64 * 1024) /* a whole page of any size */

/* makecontext() passes only integers. */
static _Thread_local struct fiber *starting;

void
uroce_fiber_pause(struct fiber *fiber, const unsigned int *awaited)
{
	fiber->awaited = awaited;
	if (_setjmp(fiber->inside) == 0) {
		LEAVE_FOR(&fiber->inner_frames, fiber->outer_stack, fiber->outer_size);
		_longjmp(fiber->outside, 1);
	}
	ARRIVE_FROM(fiber->inner_frames, &fiber->outer_stack, &fiber->outer_size);
}

static void
run_bodies(void)
{
	struct fiber *fiber = starting;

	ARRIVE_FROM(NULL, &fiber->outer_stack, &fiber->outer_size);
	for (;;) {
		fiber->body(fiber->arg);
		fiber->body = NULL;
		uroce_fiber_pause(fiber, NULL);
	}
}

/* It never returns, so a sanitizer would leave its frame marked. */
static __attribute__((noinline, no_sanitize_address)) void
enter(struct fiber *fiber)
{
	ucontext_t context;

	getcontext(&context);
	context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = STACK_SIZE};
	context.uc_link = NULL;
	makecontext(&context, run_bodies, 0);
	fiber->has_started = true;
	starting = fiber;
	setcontext(&context);
}

void
uroce_fiber_resume(struct fiber *fiber)
{
	if (fiber->body == NULL || (fiber->awaited != NULL && *fiber->awaited != 0))
		return;
	if (_setjmp(fiber->outside) == 0) {
		LEAVE_FOR(&fiber->outer_frames, fiber->stack, STACK_SIZE);
		if (fiber->has_started)
			_longjmp(fiber->inside, 1);
		enter(fiber);
	}
	ARRIVE_FROM(fiber->outer_frames, NULL, NULL);
}

int
uroce_fiber_start(struct fiber *fiber, void (*body)(void *arg), void *arg)
{
	if (fiber->stack == NULL) {
		char *guard = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

		if (guard == MAP_FAILED)
			return uroce_fail(ENOMEM, "no memory for a fiber's stack");
		mprotect(guard, GUARD_SIZE, PROT_NONE);
		fiber->stack = guard + GUARD_SIZE;
	}
	fiber->body = body;
	fiber->arg = arg;
	return 0;
}

void
uroce_fiber_free(struct fiber *fiber)
{
	if (fiber->stack == NULL)
		return;
	ASAN_UNPOISON_MEMORY_REGION(fiber->stack, STACK_SIZE);
	munmap((char *)fiber->stack - GUARD_SIZE, GUARD_SIZE + STACK_SIZE);
}
