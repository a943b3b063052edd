/* SPDX-License-Identifier: BSD-3-Clause */

/* The part of a QP that the device creates and any transport has: its identity and its queues. */

#ifndef UROCE_CORE_QP_H
#define UROCE_CORE_QP_H

#include "core/cq.h"
#include "core/keys.h"
#include "core/rq.h"

/* The room for the reason why a QP has failed. */
#define UROCE_FAILURE_TEXT 200

/* The first member of a transport's own QP. */
struct uroce_core_qp {
	struct uroce_object object; /* its users are the multicast groups that it has joined */
	uint32_t qpn;
	uint32_t pd;
	struct uroce_core_context *context;
	struct uroce_core_lane *lane;
	SLIST_ENTRY(uroce_core_qp) dirty_link;
	uint8_t state; /* enum ibv_qp_state; only the transport changes it */
	uint8_t type;  /* enum ibv_qp_type */
	bool dirty;
	bool signal_all : 1;
	bool masked_atomics : 1;
	bool has_holders : 1; /* it receives XRC, and its events are for all who have opened it */
	bool is_shared : 1;   /* it is in an XRC domain that other contexts can open */
	uint8_t tc : 4;	      /* its traffic class */
	uint32_t xrcd;	      /* the number of its domain, which is the same in each of them */
	struct uroce_ring sq; /* its index is the oldest request that has not completed */
	struct uroce_cq *send_cq;
	struct uroce_cq *recv_cq;
	struct uroce_rq *rq;	/* `own_rq` or an SRQ; NULL with XRC */
	struct uroce_recv recv; /* the receive that the message in progress is placed in */
	struct uroce_rq own_rq;

	struct ibv_qp_cap cap;
	uint32_t cookie; /* the program's number for the QP, by which events name it */
};

static inline bool
uroce_qp_has_own_rq(const struct uroce_core_qp *qp)
{
	return qp->rq == &qp->own_rq;
}

/* Has the QP committed at the end of the running batch. */
static inline void
uroce_qp_mark_dirty(struct uroce_core_qp *qp)
{
	if (!qp->dirty) {
		qp->dirty = true;
		SLIST_INSERT_HEAD(&qp->lane->dirty, qp, dirty_link);
	}
}

static uroce_always_inline void
uroce_qp_schedule(struct uroce_core_qp *qp, struct uroce_sched_entry *entry,
		  enum uroce_sched_class class)
{
	uroce_sched_add(&qp->context->sched_groups[qp->tc], entry, class);
}

static uroce_always_inline void
uroce_qp_unschedule(struct uroce_core_qp *qp, struct uroce_sched_entry *entry)
{
	uroce_sched_remove(&qp->context->sched_groups[qp->tc], entry);
}

/* Whether the running batch must be committed before it can work for `context`, or NULL. */
static inline bool
uroce_batch_excludes(const struct uroce_core_lane *lane, const struct uroce_core_context *context)
{
	const struct uroce_core_qp *dirty = SLIST_FIRST(&lane->dirty);

	return lane->isolates_contexts && dirty != NULL && dirty->context != context;
}

/* For checking keys on behalf of the QP. `pd` is the QP's, or that of an SRQ which it uses. */
static inline struct uroce_accessor
uroce_qp_accessor(const struct uroce_core_qp *qp, uint32_t pd, uint32_t access)
{
	return (struct uroce_accessor){&qp->context->keys, pd, qp->qpn, access};
}

/* What one receive completion gives back of the room that the program reserved in its CQ. */
static inline struct uroce_wr_counts
uroce_qp_receive_counts(const struct uroce_core_qp *qp)
{
	return (struct uroce_wr_counts){.receives = qp->own_rq.ring.capacity != 0};
}

/* The work requests in both of the QP's own queues, as of its last doorbell. */
static inline uint32_t
uroce_qp_posted(const struct uroce_core_qp *qp)
{
	return qp->sq.limit - qp->sq.index + qp->own_rq.ring.limit - qp->own_rq.ring.index;
}

/* The completions that the program still expects, and that a reset would discard. */
struct uroce_wr_counts uroce_qp_outstanding(const struct uroce_core_qp *qp);

/* Empties the QP's own queues without completing anything, as a reset does. */
void uroce_qp_discard_posted(struct uroce_core_qp *qp);

/* Raises an asynchronous event about the QP. */
void uroce_qp_raise(struct uroce_core_qp *qp, enum ibv_event_type type);

#endif
