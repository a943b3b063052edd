/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine's side of a receive queue: a QP's own, or a shared one (SRQ). */

#ifndef UROCE_CORE_RQ_H
#define UROCE_CORE_RQ_H

#include "core/lane.h"
#include "queue/entry.h"

struct uroce_rq {
	struct uroce_ring ring;
	struct uroce_cq *cq; /* of an XRC SRQ; other receives complete in their QP's CQ */
	uint32_t pd;
	uint32_t max_sge;
	uint32_t limit;	 /* of an SRQ: an event is raised when fewer receives remain; 0 for none */
	uint32_t cookie; /* of an SRQ: the program's number for it, by which that event names it */
};

struct uroce_srq {
	struct uroce_object object;
	uint32_t xrcd; /* the number of its XRC domain; or 0 */
	struct uroce_rq rq;
};

/* A receive work request, copied out of the ring so that the program cannot change it. */
struct uroce_recv {
	struct uroce_rq *rq; /* the queue that it was taken from; NULL if none is taken */
	uint64_t wr_id;
	uint32_t count; /* of SGEs, as posted; it may be above the queue's `max_sge` */
	struct ibv_sge *sges;
};

/* Copies the oldest receive, with at most `max_sge` of its SGEs. False if none is posted. */
static uroce_always_inline bool
uroce_rq_peek(struct uroce_rq *rq, struct uroce_recv *recv, uint32_t max_sge)
{
	const struct uroce_recv_wqe *entry;
	struct uroce_recv_wqe wqe;

	if (uroce_unlikely(!uroce_ring_has_entry(&rq->ring)))
		return false;
	entry = uroce_ring_entry(&rq->ring, rq->ring.index);
	uroce_ring_copy_out(&wqe, entry, sizeof(wqe));
	recv->wr_id = wqe.wr_id;
	recv->count = wqe.count;
	/* Every entry has room for one SGE. */
	for (uint32_t i = 0; i == 0 || i < UROCE_MIN(wqe.count, max_sge); i++)
		uroce_ring_copy_out(&recv->sges[i], (const struct ibv_sge *)(entry + 1) + i,
				    sizeof(struct ibv_sge));
	return true;
}

/* Moves the oldest receive into `recv`, and checks the SRQ's limit. False if none is posted. */
bool uroce_rq_take(struct uroce_core_context *context, struct uroce_rq *rq,
		   struct uroce_recv *recv);

#endif
