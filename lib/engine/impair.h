/* SPDX-License-Identifier: BSD-3-Clause */

/* A bad link, for tests: what it does to the frames that one worker sends. */

#ifndef UROCE_ENGINE_IMPAIR_H
#define UROCE_ENGINE_IMPAIR_H

#include <rte_mbuf.h>

#include "sim/faults.h"
#include "transport/transport.h"

/* Every frame duplicated, and one that was held back. */
#define UROCE_IMPAIRED_BURST (2 * UROCE_BURST + 1)

/* With this many on their way over a link with a delay, the sender waits. */
#define UROCE_DELAYED_FRAMES 1024

struct uroce_impairment {
	struct uroce_faults faults;
	struct uroce_rng rng;
	struct rte_mbuf *late; /* waits for another frame to overtake it */
	uint64_t late_until_ns;

	uint64_t delay_ns;
	uint32_t head, tail;
	struct {
		struct rte_mbuf *mbuf;
		uint64_t due_ns;
	} on_the_way[UROCE_DELAYED_FRAMES];
};

static inline bool
uroce_impairment_is_full(const struct uroce_impairment *link)
{
	return link->tail - link->head > UROCE_DELAYED_FRAMES - UROCE_IMPAIRED_BURST;
}

/* Frees the frames that it holds. */
void uroce_impairment_clear(struct uroce_impairment *link);

/* Rewrites a burst, which may be empty, in place. Returns its new length. */
unsigned int uroce_impair(struct uroce_impairment *link,
			  struct rte_mbuf *mbufs[UROCE_IMPAIRED_BURST], unsigned int count,
			  struct uroce_transport *transport);

#endif
