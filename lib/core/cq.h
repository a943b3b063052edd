/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine's side of a completion queue. New entries are shown to the program batch by batch. */

#ifndef UROCE_CORE_CQ_H
#define UROCE_CORE_CQ_H

#include "core/lane.h"
#include "queue/entry.h"

struct uroce_cq {
	struct uroce_object object;
	struct uroce_ring ring;
	struct uroce_core_context *context;
	struct uroce_event_handler *channel; /* NULL if it has no completion channel */
	STAILQ_ENTRY(uroce_cq) unpublished_link;
	uint32_t cookie;
	bool unpublished; /* it has entries that the program cannot see yet */
	bool solicited;	  /* one of those is solicited, or is an error */
	bool overrun;	  /* a completion was lost, and the CQ takes no more */

	/* Moderation: an event waits for `count` completions, but no longer than the period. */
	struct {
		uint32_t count; /* 0 if it is off */
		uint32_t first; /* the ring's index at the oldest completion that is waiting */
		uint64_t period_ns;
		uint64_t due_ns; /* 0 unless the CQ is in the lane's list */
		LIST_ENTRY(uroce_cq) link;
	} moderation;
};

/* Counts a completion that found no room. The first one raises IBV_EVENT_CQ_ERR. */
void uroce_cq_overrun(struct uroce_cq *cq);

/* Shows programs their new completions, and sends the completion events that they asked for. */
void uroce_cq_publish_all(struct uroce_core_lane *lane);

/* An event that is being held back is sent now. */
void uroce_cq_set_moderation(struct uroce_cq *cq, uint32_t count, uint64_t period_ns);
/* Sends the events whose periods have ended, and returns how many CQs that was. */
unsigned int uroce_cq_expire_moderation(struct uroce_core_lane *lane);
uint64_t uroce_cq_moderation_deadline(const struct uroce_core_lane *lane);

/* Moves the unread completions into `ring`, which is empty. False if they do not fit. */
bool uroce_cq_move(struct uroce_cq *cq, struct uroce_ring ring);

/*
 * Takes the next entry, and returns its work completion for the caller to fill in. The caller has
 * checked for room, and calls uroce_cq_mark_unpublished() afterwards.
 */
static inline struct ibv_wc *
uroce_cq_put(struct uroce_cq *cq, struct uroce_wr_counts counts)
{
	struct uroce_cqe *cqe = uroce_ring_entry(&cq->ring, cq->ring.index++);

	cqe->time_ns = cq->context->lane->now_ns;
	cqe->counts = counts;
	return &cqe->wc;
}

static inline void
uroce_cq_mark_unpublished(struct uroce_cq *cq, bool solicited)
{
	cq->solicited |= solicited;
	if (!cq->unpublished) {
		cq->unpublished = true;
		STAILQ_INSERT_TAIL(&cq->context->lane->unpublished, cq, unpublished_link);
	}
}

/* Adds a completion. False if the CQ has overrun. */
static inline bool
uroce_cq_add(struct uroce_cq *cq, const struct ibv_wc *wc, bool solicited,
	     struct uroce_wr_counts counts)
{
	if (uroce_unlikely(cq->overrun || !uroce_ring_has_room(&cq->ring))) {
		uroce_cq_overrun(cq);
		return false;
	}
	*uroce_cq_put(cq, counts) = *wc;
	uroce_cq_mark_unpublished(cq, solicited || wc->status != IBV_WC_SUCCESS);
	return true;
}

#endif
