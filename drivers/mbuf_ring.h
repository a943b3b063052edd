/* SPDX-License-Identifier: BSD-3-Clause */

/* A ring of mbufs with one producer and one consumer, outside DPDK's list of named rings. */

#ifndef UROCE_DRIVERS_MBUF_RING_H
#define UROCE_DRIVERS_MBUF_RING_H

#include <rte_mbuf.h>
#include <rte_ring.h>
#include <stdlib.h>

#include "base/error.h"

/* `size` is a power of two. Returns NULL, with a reason, if it fails. */
static inline struct rte_ring *
uroce_mbuf_ring_create(unsigned int size)
{
	struct rte_ring *ring = aligned_alloc(RTE_CACHE_LINE_SIZE, rte_ring_get_memsize(size));

	if (ring == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a ring of frames");
	rte_ring_init(ring, "uroce", size, RING_F_SP_ENQ | RING_F_SC_DEQ);
	return ring;
}

/* Also frees the mbufs that are left in it. `ring` may be NULL. */
static inline void
uroce_mbuf_ring_free(struct rte_ring *ring)
{
	void *mbuf;

	while (ring != NULL && rte_ring_sc_dequeue(ring, &mbuf) == 0)
		rte_pktmbuf_free(mbuf);
	free(ring);
}

#endif
