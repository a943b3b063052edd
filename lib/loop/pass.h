/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The pass: one round of a loop's work, which moves frames between its lane and its wire.
 *
 * It is all inline, and takes the wire's operations as the argument `ops`, which must do what
 * `loop->ops` does. Each kind of wire calls it from one function, with a constant table. The
 * compiler then inlines the operations too, so the table costs a frame nothing.
 */

#ifndef UROCE_LOOP_PASS_H
#define UROCE_LOOP_PASS_H

#include "loop/call.h"
#include "loop/pass_rx.h"
#include "loop/pass_tx.h"

/* Timers run at least once in this many passes, however much is being received. */
#define UROCE_PASSES_FOR_TIMERS 16

/* `now_ns` is not 0, and never falls. Returns 0 if there was nothing to do. */
static uroce_always_inline unsigned int
uroce_loop_pass(struct uroce_loop *loop, const struct uroce_wire_ops *ops, uint64_t now_ns)
{
	unsigned int work, received;

	/*
	 * Sending comes first. A program then sees a request, and can post its reply, before any
	 * time is spent on the request's ACK.
	 */
	work = uroce_pass_send(loop, ops, now_ns);
	if (uroce_unlikely(atomic_load_explicit(&loop->call, memory_order_relaxed) != NULL)) {
		uroce_loop_serve_call(loop);
		work++;
	}
	received = uroce_pass_receive(loop, ops);
	work += received;
	/* After a full burst, the ACK that would stop a timer may still be in the receive queue. */
	if (received < UROCE_BURST || ++loop->full_bursts == UROCE_PASSES_FOR_TIMERS) {
		loop->full_bursts = 0;
		work += uroce_lane_expire(loop->lane);
	}
	return work;
}

#endif
