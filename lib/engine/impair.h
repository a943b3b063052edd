/* SPDX-License-Identifier: BSD-3-Clause */

/* A bad link, for tests: what it does to the frames that one worker sends. */

#ifndef UROCE_ENGINE_IMPAIR_H
#define UROCE_ENGINE_IMPAIR_H

#include <rte_mbuf.h>

#include "sim/faults.h"
#include "transport/transport.h"

/* Every frame duplicated, and one that was held back. */
#define UROCE_IMPAIRED_BURST (2 * UROCE_BURST + 1)

struct uroce_impairment {
	struct uroce_faults faults;
	struct uroce_rng rng;
	struct rte_mbuf *late; /* waits for another frame to overtake it */
	uint64_t late_until_ns;
};

/* Rewrites a burst, which may be empty, in place. Returns its new length. */
unsigned int uroce_impair(struct uroce_impairment *link,
			  struct rte_mbuf *mbufs[UROCE_IMPAIRED_BURST], unsigned int count,
			  uint64_t now_ns);

#endif
