/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Boost.Context switches the stacks. A transaction switches twice for each round trip, which rules
 * out swapcontext(): its system call for the signal mask would cost more than the transaction.
 */
#include "txn/fiber.h"

#include <sys/mman.h>

#include "fabric/fabric.h"

/*
 * The library's two assembly routines have C linkage, but its header, detail/fcontext.hpp, is C++.
 * Later releases hide them in the shared library, so the build links the static one.
 */
struct fcontext_transfer {
	void *from; /* the side that has jumped */
	void *data;
};
void *make_fcontext(void *stack_top, size_t size, void (*entry)(struct fcontext_transfer));
struct fcontext_transfer jump_fcontext(void *to, void *data);

#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(bugprone-reserved-identifier): clang's own name */
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define START_SWITCH __sanitizer_start_switch_fiber
#define FINISH_SWITCH __sanitizer_finish_switch_fiber
#else
#define START_SWITCH(fake_stack, stack, size)
#define FINISH_SWITCH(fake_stack, stack, size)
#define ASAN_UNPOISON_MEMORY_REGION(stack, size)
#endif

#define STACK_SIZE ((size_t)256 * 1024)
#define GUARD_SIZE ((size_t)64 * 1024) /* whole pages, for any page size */

void
uroce_fiber_yield(struct fiber *fiber, const unsigned int *awaited)
{
	fiber->awaited = awaited;
	START_SWITCH(&fiber->fake_stack, fiber->resumer_stack, fiber->resumer_stack_size);
	fiber->suspended = jump_fcontext(fiber->suspended, fiber).from;
	FINISH_SWITCH(fiber->fake_stack, &fiber->resumer_stack, &fiber->resumer_stack_size);
}

/*
 * The bottom of a fiber's stack. It never returns, so that the stack serves one body after another.
 */
static void
run_bodies(struct fcontext_transfer transfer)
{
	struct fiber *fiber = transfer.data;

	fiber->suspended = transfer.from;
	FINISH_SWITCH(NULL, &fiber->resumer_stack, &fiber->resumer_stack_size);
	for (;;) {
		fiber->body(fiber->arg);
		fiber->body = NULL;
		uroce_fiber_yield(fiber, NULL);
	}
}

void
uroce_fiber_switch_to(struct fiber *fiber)
{
	START_SWITCH(&fiber->resumer_fake_stack, fiber->stack, STACK_SIZE);
	fiber->suspended = jump_fcontext(fiber->suspended, fiber).from;
	FINISH_SWITCH(fiber->resumer_fake_stack, NULL, NULL);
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
		fiber->suspended =
			make_fcontext(guard + GUARD_SIZE + STACK_SIZE, STACK_SIZE, run_bodies);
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
