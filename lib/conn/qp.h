/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * QPs whose work requests (WRs) are posted in chains.
 *
 * A caller queues WRs on a QP at any time. A flush then posts all of a QP's queued WRs with one
 * doorbell, and asks for a completion only of the last. WRs that do not fit the send queue wait for
 * a later flush, so queuing never fails.
 *
 * QPs belong to a group, which has their send CQ and is flushed and polled as a whole. A group and
 * its QPs are used by one thread at a time, as their fabric is. Receiving is left to the caller.
 */

#ifndef UROCE_CONN_QP_H
#define UROCE_CONN_QP_H

#include <sys/queue.h>

#include "fabric/fabric.h"

/* How often uroce_conn_group_tick() is called. */
#define CONN_TICK_MS 100
/* An RC send queue has this many slots beyond its depth, for tail-loss probes. */
#define CONN_MAX_PROBES 8
/* Send buffers are registered on demand, a slab at a time. */
#define CONN_SLAB_BUFFERS 64
#define CONN_MAX_SLABS 128
#define CONN_MAX_SEND_BUFFERS (CONN_MAX_SLABS * CONN_SLAB_BUFFERS)

/*
 * A send WR with at most one SGE. The caller sets `done`, `sge` and the operation in `wr`, and
 * leaves the structure alone until `done` is called. That happens once, in a poll or a flush.
 */
struct conn_wr {
	STAILQ_ENTRY(conn_wr) link;
	struct conn_qp *qp;
	void (*done)(struct conn_wr *wr, enum ibv_wc_status status);
	bool is_signalled; /* it gets a completion even in the middle of a chain */
	struct ibv_sge sge;
	union {
		struct ibv_send_wr wr;
		struct uroce_masked_wr masked;
	};
};

STAILQ_HEAD(conn_wrs, conn_wr);

struct conn_qp {
	struct conn_group *group;
	struct ibv_qp *ibv;
	struct conn_wrs posted, queued;
	uint32_t depth, posted_count;
	uint64_t queued_total, completed_total; /* of WRs, since the QP was made */
	uint32_t sq_psn;
	uint8_t timeout; /* the attribute of a connected RC QP; otherwise 0 */
	/* The first error. Once it is set, queued WRs complete as flushed. */
	enum ibv_wc_status failure;
	bool needs_flush;	    /* it is in the group's `to_flush` */
	uint32_t closing_ticks;	    /* since uroce_conn_qp_close() */
	uint32_t stalled_ticks;	    /* in a row, with WRs posted and none completing */
	uint64_t completed_at_tick; /* `completed_total` at the latest tick */
	STAILQ_ENTRY(conn_qp) flush_link;
	LIST_ENTRY(conn_qp) link;
};

struct conn_slab {
	struct uroce_pages pages;
	struct conn_wr wrs[CONN_SLAB_BUFFERS];
};

struct conn_group {
	struct uroce_fabric *fabric;
	struct ibv_cq *send_cq;
	STAILQ_HEAD(, conn_qp) to_flush;
	LIST_HEAD(conn_qps, conn_qp) open;
	struct conn_qps closing;
	uint32_t in_flight; /* WRs that are posted, on all QPs */
	uint64_t doorbells;

	uint32_t send_buffer_size;
	struct conn_wrs free_send_buffers;
	uint32_t slab_count;
	struct conn_slab *slabs[CONN_MAX_SLABS];
};

struct conn_group_conf {
	/* The size of the send CQ: at least all the WRs and probes that can be posted at once. */
	uint32_t completions;
	uint32_t send_buffer_size;	  /* may be 0 */
	struct ibv_comp_channel *channel; /* of the send CQ; may be NULL */
};

struct conn_qp_conf {
	enum ibv_qp_type type; /* RC or UD */
	uint32_t depth;	       /* of the send queue */
	/* A QP that receives has `recv_cq`, and either `srq` or `recv_depth`. */
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	uint32_t recv_depth;
};

/* What one end of an RC connection must be told about the other. */
struct conn_params {
	uint32_t qp_num, psn;
	enum ibv_mtu mtu;
	uint8_t rd_atomic;
};

/* Returns 0, or an errno with a reason. */
int uroce_conn_group_open(struct conn_group *group, struct uroce_fabric *fabric,
			  const struct conn_group_conf *conf);
/*
 * Destroys the group's QPs, without completing their WRs. The group may be all zeros, or one that
 * failed to open.
 */
void uroce_conn_group_close(struct conn_group *group);
/* Posts the queued WRs, with one doorbell for each QP. */
void uroce_conn_group_flush(struct conn_group *group);
/* Polls the send CQ, and completes WRs. Returns the number of completions. */
unsigned int uroce_conn_group_poll(struct conn_group *group);
/* Flushes, and blocks until every WR has completed or 200 ms have passed. */
void uroce_conn_group_drain(struct conn_group *group);
/*
 * Probes QPs that have stalled, and destroys those that have been closed. Call it every
 * CONN_TICK_MS, when the receive CQs are empty: destroying a QP drops its completions.
 */
void uroce_conn_group_tick(struct conn_group *group);

/*
 * Returns a WR whose SGE is a registered send buffer, with a length of 0; or NULL if none is free.
 * The caller must queue it. The buffer is freed when the WR completes.
 */
struct conn_wr *uroce_conn_send_buffer_get(struct conn_group *group);

/* The QP starts in INIT. An RC QP takes masked atomics if the fabric has them. NULL on failure. */
struct conn_qp *uroce_conn_qp_create(struct conn_group *group, const struct conn_qp_conf *conf);
/* Takes a UD QP to RTS. Returns 0, or an errno with a reason. */
int uroce_conn_qp_start_ud(struct conn_qp *qp);
/*
 * Takes an RC QP to RTS. It will go on retrying while its peer is silent for `silence_ms`. On iWARP
 * it must be there already.
 */
int uroce_conn_qp_connect(struct conn_qp *qp, const struct ibv_ah_attr *ah_attr,
			  const struct conn_params *peer, uint32_t silence_ms);
/* The least timeout attribute with which a QP still retries after that much silence. */
uint8_t uroce_conn_timeout_for(uint32_t silence_ms);
/* Posts an empty WRITE ahead of the queued WRs, to get an ACK or a NAK from the peer. */
void uroce_conn_qp_probe(struct conn_qp *qp);
/*
 * Moves the QP to the error state, so its memory may be deregistered at once. Its WRs complete with
 * errors, and a later tick frees it.
 */
void uroce_conn_qp_close(struct conn_qp *qp);

static inline struct conn_params
conn_qp_params(const struct conn_qp *qp)
{
	const struct uroce_fabric *fabric = qp->group->fabric;

	return (struct conn_params){qp->ibv->qp_num, qp->sq_psn, fabric->mtu, fabric->rd_atomic};
}

static inline void
conn_qp_schedule_flush(struct conn_qp *qp)
{
	if (!qp->needs_flush)
		STAILQ_INSERT_TAIL(&qp->group->to_flush, qp, flush_link);
	qp->needs_flush = true;
}

static inline void
conn_qp_enqueue(struct conn_qp *qp, struct conn_wr *wr)
{
	wr->qp = qp;
	qp->queued_total++;
	STAILQ_INSERT_TAIL(&qp->queued, wr, link);
	conn_qp_schedule_flush(qp);
}

/* The number of WRs that are queued or posted. */
static inline uint32_t
conn_qp_outstanding(const struct conn_qp *qp)
{
	return qp->queued_total - qp->completed_total;
}

static inline void
conn_wr_set_rdma(struct conn_wr *wr, enum ibv_wr_opcode opcode, uint64_t addr, uint32_t rkey)
{
	wr->wr.opcode = opcode;
	wr->wr.wr.rdma.remote_addr = addr;
	wr->wr.wr.rdma.rkey = rkey;
}

#endif
