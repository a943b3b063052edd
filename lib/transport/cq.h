/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine's side of a completion queue. */

#ifndef UROCE_TRANSPORT_CQ_H
#define UROCE_TRANSPORT_CQ_H

#include "queue/entry.h"
#include "transport/transport.h"

struct uroce_cq {
	struct uroce_object object;
	struct uroce_ring ring;
	struct uroce_core_context *context;
	struct uroce_event_handler *channel; /* or NULL */
	STAILQ_ENTRY(uroce_cq) filled_link;
	uint32_t cookie;
	bool filled;	/* has entries that are not yet published */
	bool solicited; /* one of those is solicited, or an error */
	bool overrun;	/* for good */
};

void uroce_cq_overrun(struct uroce_cq *cq);

/* Shows programs their new completions, and sends the events that they asked for. */
void uroce_cq_publish_all(struct uroce_transport *transport);

/* Moves the unread completions into `ring`, which is empty. False if they do not fit. */
bool uroce_cq_move(struct uroce_cq *cq, struct uroce_ring ring);

/* The queue has room, and uroce_cq_mark_filled() follows. Returns the copy. */
static inline struct ibv_wc *
uroce_cq_put(struct uroce_cq *cq, const struct ibv_wc *wc, struct uroce_wr_counts counts)
{
	struct uroce_cqe *cqe = uroce_ring_entry(&cq->ring, cq->ring.index++);

	cqe->wc = *wc;
	cqe->time_ns = cq->context->transport->now_ns;
	cqe->counts = counts;
	return &cqe->wc;
}

static inline void
uroce_cq_mark_filled(struct uroce_cq *cq, bool solicited)
{
	cq->solicited |= solicited;
	if (!cq->filled) {
		cq->filled = true;
		STAILQ_INSERT_TAIL(&cq->context->transport->filled, cq, filled_link);
	}
}

/* False when the queue has overrun. */
static inline bool
uroce_cq_add(struct uroce_cq *cq, const struct ibv_wc *wc, bool solicited,
	     struct uroce_wr_counts counts)
{
	if (uroce_unlikely(cq->overrun || !uroce_ring_has_room(&cq->ring))) {
		uroce_cq_overrun(cq);
		return false;
	}
	uroce_cq_put(cq, wc, counts);
	uroce_cq_mark_filled(cq, solicited || wc->status != IBV_WC_SUCCESS);
	return true;
}

#endif
