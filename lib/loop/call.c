/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/call.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "loop/clock.h"

#define NAP_US 20

void
uroce_loop_serve_call(struct uroce_loop *loop)
{
	/* NULL if the caller has given up since the pass looked. */
	struct uroce_call *call = atomic_exchange_explicit(&loop->call, NULL, memory_order_acquire);

	if (call != NULL) {
		call->run(loop, call->arg);
		/* Pairs with the acquire below: the caller sees all that `run` has written. */
		atomic_store_explicit(&call->done, true, memory_order_release);
	}
}

static bool
replace_call(struct uroce_loop *loop, struct uroce_call *expected, struct uroce_call *call)
{
	return atomic_compare_exchange_strong(&loop->call, &expected, call);
}

bool
uroce_loop_call_with(struct uroce_loop *loop, uroce_call_fn *run, void *arg, uint64_t timeout_ns,
		     void (*idle)(void *idle_arg), void *idle_arg)
{
	uint64_t give_up_ns = uroce_system_ns(CLOCK_MONOTONIC) + timeout_ns;
	struct uroce_call call = {run, arg};
	bool posted = false;

	while (!atomic_load_explicit(&call.done, memory_order_acquire)) {
		if (!posted && (posted = replace_call(loop, NULL, &call)) && loop->wake_fd >= 0)
			eventfd_write(loop->wake_fd, 1);
		/* Once the loop has taken the call, it cannot be withdrawn. */
		if ((uroce_system_ns(CLOCK_MONOTONIC) > give_up_ns || loop->stopping) &&
		    (!posted || replace_call(loop, &call, NULL)))
			return false;
		idle(idle_arg);
	}
	return true;
}

/* It does not spin, because it may share a CPU with the loop's thread. */
static void
nap(void *unused)
{
	usleep(NAP_US);
}

bool
uroce_loop_call(struct uroce_loop *loop, uroce_call_fn *run, void *arg)
{
	return uroce_loop_call_with(loop, run, arg, UROCE_SECOND, nap, NULL);
}
