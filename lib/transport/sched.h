/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The transmit scheduler: which QP fills the next part of a burst. Three classes take turns, each
 * for up to one burst, so none can starve another.
 *
 *   - A responder that has just had a request. It mostly has one ACK to send.
 *   - Responders with more READ responses to send, round robin over the whole lcore. Their peers'
 *     timers are running, so the more of them wait, the shorter each one's turn is.
 *   - Requesters, round robin over contexts and then over a context's QPs. No timer runs for a
 *     packet that has not been sent, so they can wait, and a busy context delays only itself.
 *
 * Each QP's own window is small, but thousands of them overflow any buffer, and their retries
 * overflow it again until some run out. So once packets are lost while very many QPs are busy, the
 * requesters also share one window.
 */

#ifndef UROCE_TRANSPORT_SCHED_H
#define UROCE_TRANSPORT_SCHED_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum uroce_sched_class {
	UROCE_SCHED_NONE,
	UROCE_SCHED_ACK,
	UROCE_SCHED_RESPONSE,
	UROCE_SCHED_REQUEST,
	UROCE_SCHED_BLOCKED, /* its context is suspended, or its wire has stalled */
};

/* A requester's or a responder's place in a queue for the port. */
struct uroce_sched_entry {
	TAILQ_ENTRY(uroce_sched_entry) link;
	uint8_t queue; /* enum uroce_sched_class */
	bool responder;
};
TAILQ_HEAD(uroce_sched_queue, uroce_sched_entry);

/* Nothing says which packets were lost, so their room comes back only when it lapses. */
struct uroce_shared_window {
	uint64_t lapse_ns; /* when a full window is opened without an answer; 0 if not full */
	uint64_t until_ns; /* when it goes out of force, unless it has been full again */
	int32_t room;	   /* in PSNs; a long READ takes it below zero */
	bool in_force;
	bool was_answered; /* since the last lapse */
};

struct uroce_sched {
	struct uroce_shared_window window;
	struct uroce_sched_queue acks, responses, blocked;
	TAILQ_HEAD(, uroce_core_context) requesting; /* those whose `requesters` are not empty */
	uint32_t waiting;			     /* turns in the three classes */
	uint32_t responders;			     /* those of them in the first two */
	uint8_t serving;			     /* the class whose turn it is */
	uint8_t served;				     /* frames and empty turns that it has had */
};

/* How many turns could be taken now. */
static inline uint32_t
uroce_sched_runnable(const struct uroce_sched *sched)
{
	return sched->window.lapse_ns != 0 ? sched->responders : sched->waiting;
}

#endif
