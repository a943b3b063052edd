/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Calls from other threads. Only a loop's own thread may touch its lane, so another thread leaves
 * a function in the loop's mailbox, and waits until a pass has run it. The mailbox holds one call.
 */

#ifndef UROCE_LOOP_CALL_H
#define UROCE_LOOP_CALL_H

#include "loop/loop.h"

typedef void uroce_call_fn(struct uroce_loop *loop, void *arg);

/* It lives on the stack of the thread that waits for it. */
struct uroce_call {
	uroce_call_fn *run;
	void *arg;
	atomic_bool done;
};

/*
 * Has the loop's thread call `run` between two bursts, and waits for that. While it waits, it calls
 * `idle` over and over. Returns false if the loop has not taken the call in `timeout_ns`, or is
 * stopping; `run` is then never called.
 */
bool uroce_loop_call_with(struct uroce_loop *loop, uroce_call_fn *run, void *arg,
			  uint64_t timeout_ns, void (*idle)(void *idle_arg), void *idle_arg);

/* The same for a thread that has nothing else to do. It naps, for up to a second in all. */
bool uroce_loop_call(struct uroce_loop *loop, uroce_call_fn *run, void *arg);

/* For the pass: runs the call that is in the mailbox. */
void uroce_loop_serve_call(struct uroce_loop *loop);

#endif
