/* SPDX-License-Identifier: BSD-3-Clause */

/* A QP's transport state. Its PSNs have 32 bits, for the reason that wire/psn.h gives. */

#ifndef UROCE_TRANSPORT_QP_PVT_H
#define UROCE_TRANSPORT_QP_PVT_H

#include "transport/failure.h"
#include "transport/qp.h"
#include "transport/recovery.h"

/*
 * A send work request that has been admitted: checked, and given its PSNs. This is kept in the
 * engine's own memory until the request completes, because the program can write to the send ring.
 */
struct uroce_request {
	uint64_t wr_id;
	uint64_t original; /* an atomic's result, until it is copied to the program */
	uint32_t first_psn;
	uint32_t end_psn; /* one past its last; equal to `first_psn` if it sends nothing */
	uint32_t length;
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint8_t count;	/* of SGEs */
	bool signaled;
	uint8_t status; /* enum ibv_wc_status; an error stops the send queue at this request */
};

/*
 * Indexes of the send ring, and PSNs, always stand in this order:
 *
 *   core.sq.index <= sending <= admitted <= core.sq.limit
 *   unacked_psn <= next_psn <= high_psn <= end_psn
 */
struct uroce_requester {
	struct uroce_request *requests; /* one for each entry of the send ring */
	uint32_t sending;		/* the request that holds `next_psn` */
	uint32_t admitted;		/* the first request that has no PSNs yet */
	uint32_t unacked_psn; /* the oldest outstanding; a retry rewinds to here, never further */
	uint32_t next_psn;    /* the next to send */
	uint32_t high_psn;    /* one past the newest ever sent */
	uint32_t end_psn;     /* one past the admitted requests */
	uint32_t oldest_rd_atomic; /* the oldest READ or atomic that awaits a response */
	uint32_t messages;	   /* admitted so far; the peer's MSN counts up to this */
	int32_t credits;	   /* receives that the peer has posted, if `credit_limited` */
	uint16_t read_part; /* a longer READ is asked for in parts of so many packets; or 0 */
	uint8_t rd_atomic_pending; /* READs and atomics that await a response */
	bool has_parts;		   /* some of those may have been asked for in parts */
	bool reports_all_acks;	   /* to the QP's algorithm */
	bool credit_limited;	   /* the peer uses end-to-end flow control */
	struct uroce_recovery recovery;
	struct uroce_stream stream;
	struct uroce_sched_entry sched_entry;
	struct uroce_ack_timer ack_timer;
	struct uroce_ooo_buffer ooo; /* responses that came after a gap */
};

/*
 * A responder resource: a READ or atomic request that was accepted. It is kept after its response
 * has been sent, so that a duplicate request can be answered.
 */
struct uroce_resp_res {
	uint64_t value; /* a READ's address at `from_psn`, or an atomic's result */
	uint32_t first_psn;
	uint32_t end_psn;
	uint32_t from_psn; /* where the latest request for it, perhaps a duplicate, began */
	uint32_t next_psn;
	uint32_t high_psn; /* one past the newest response ever sent */
	uint32_t length;   /* of the response from `from_psn` */
	uint32_t rkey;
	uint32_t pd;
	uint32_t msn;
	uint8_t op;   /* enum uroce_op */
	bool pending; /* it has responses to send */
};

/* What a responder sends after its READ and atomic responses. Each replaces those before it. */
enum uroce_ack_due {
	UROCE_DUE_NOTHING,
	UROCE_DUE_ACK,
	UROCE_DUE_SEQUENCE_NAK,
	UROCE_DUE_RNR_NAK,
};

struct uroce_responder {
	uint32_t expected_psn;
	uint32_t ack_psn; /* the newest SEND or WRITE packet executed; an ACK names this PSN */
	uint32_t msn;
	uint8_t message;      /* the enum uroce_op of a message that has begun and not ended */
	uint8_t due;	      /* enum uroce_ack_due */
	bool sent_psn_nak;    /* one NAK for each gap: more would only rewind the requester again */
	bool sent_rnr_nak;    /* the requester will send everything again, so nothing is buffered */
	bool partial_replay;  /* the extra entry of `resources` is pending */
	uint8_t fatal_nak;    /* the syndrome of a fatal NAK that is still to be sent, or 0 */
	uint8_t res_capacity; /* a power of two */
	uint8_t res_depth;    /* how many READs and atomics may be in flight, and are remembered */
	uint32_t res_count;   /* how many of them are remembered now */
	uint32_t fatal_nak_psn;

	/* The message in progress. Only a WRITE has a key, a length and an address. */
	uint32_t first_psn;
	uint32_t offset;
	uint32_t srqn;
	uint32_t rkey;
	uint32_t length;
	uint64_t va;

	/* A ring of `res_capacity`, and one extra entry for replaying only a part of a READ. */
	struct uroce_resp_res *resources;
	uint32_t res_head; /* no resource before this index is pending */
	uint32_t res_tail;
	struct uroce_ooo_buffer ooo; /* requests that came after a gap */
	struct uroce_stream stream;
	struct uroce_sched_entry sched_entry;
};

enum uroce_role {
	UROCE_ROLE_NONE,
	UROCE_ROLE_REQUESTER,
	UROCE_ROLE_RESPONDER,
};

struct uroce_qp {
	struct uroce_core_qp core;
	struct uroce_qp_stats *stats;
	uint32_t dest_qpn; /* for UD, that of the latest datagram */
	uint32_t access;
	uint32_t qkey;
	uint8_t service; /* enum uroce_service */
	uint8_t mtu_shift;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t pkey_index;
	bool marked; /* a packet has been marked as congested since the last CNP */
	bool cnp_due;
	uint8_t waiting_role : 2; /* enum uroce_role: it has waited for the pacer, and sends next */
	bool established : 1;	  /* a packet has arrived since RTR */
	bool last_wqe_due : 1;	  /* IBV_EVENT_QP_LAST_WQE_REACHED is to follow the flush */
	bool draining : 1;	  /* in SQD, with requests still outstanding */
	bool drain_event : 1;	  /* the program wants IBV_EVENT_SQ_DRAINED */

	struct uroce_path path;
	struct uroce_requester req;
	struct uroce_responder resp;
	struct uroce_cc_flow flow;
	struct uroce_timer pace_timer;
	union {
		uint64_t next_cnp_ns; /* no CNP is sent before this time */
		uint32_t cnp_qpn;     /* for UD: where the CNP that is due goes, by `path` */
	};
};

#define uroce_qp_of(core_qp) UROCE_CONTAINER_OF(core_qp, struct uroce_qp, core)

#define UROCE_COUNT_FOR_TENANT(qp, counter, by) \
	(uroce_unlikely((qp)->core.lane->has_qos) \
		 ? (void)((qp)->core.context->share->counters.counter += (by)) \
		 : (void)0)
/* For the counters that a QP lacks. */
#define UROCE_COUNT_FOR_LANE(qp, counter, by) \
	((qp)->core.lane->counters.counter += (by), UROCE_COUNT_FOR_TENANT(qp, counter, by))
/* Counts for the QP, its lane and its tenant. */
#define UROCE_COUNT_BY(qp, counter, by) \
	((qp)->stats->counter += (by), UROCE_COUNT_FOR_LANE(qp, counter, by))
#define UROCE_COUNT(qp, counter) UROCE_COUNT_BY(qp, counter, 1)

static inline struct uroce_transport *
uroce_qp_transport(const struct uroce_qp *qp)
{
	return UROCE_CONTAINER_OF(qp->core.lane, struct uroce_transport, core);
}

static inline uint64_t
uroce_qp_now(const struct uroce_qp *qp)
{
	return qp->core.lane->now_ns;
}

static inline uint32_t
uroce_qp_mtu(const struct uroce_qp *qp)
{
	return UINT32_C(1) << qp->mtu_shift;
}

static inline bool
uroce_qp_is_reliable(const struct uroce_qp *qp)
{
	return qp->service == UROCE_RC || qp->service == UROCE_XRC;
}

/* Whether the QP can make no progress for now, through no fault of its own or of the network. */
static inline bool
uroce_qp_is_blocked(const struct uroce_qp *qp)
{
	const struct uroce_transport *transport = uroce_qp_transport(qp);

	return qp->core.context->suspended ||
	       (transport->wire_stalled && qp->path.route == UROCE_ROUTE_WIRE) ||
	       (transport->holds_peers &&
		transport->peers->is_held(transport->peers, qp->dest_qpn, qp->service == UROCE_UD));
}

/* The route to `dest_qpn` on a path. The device's own addresses may lead to another process. */
static inline uint8_t
uroce_qp_route(const struct uroce_qp *qp, const struct uroce_path *path)
{
	const struct uroce_peers *peers = uroce_qp_transport(qp)->peers;

	return peers != NULL && path->route == UROCE_ROUTE_LOCAL &&
			       !peers->is_own(peers, qp->dest_qpn)
		       ? UROCE_ROUTE_WIRE
		       : path->route;
}

/* Moves the QP to the traffic class of a path. Returns whether that is a change. */
bool uroce_qp_classify(struct uroce_qp *qp, const struct uroce_path *path, uint8_t service_level);

static inline struct uroce_request *
uroce_request_at(const struct uroce_qp *qp, uint32_t index)
{
	return &qp->req.requests[index & (qp->core.sq.capacity - 1)];
}

static inline uint8_t
uroce_request_traits(const struct uroce_request *request)
{
	return uroce_wr_kinds[request->opcode].traits;
}

/* How many messages the peer sees in that request, up to the one that has `psn`. */
static inline uint32_t
uroce_request_parts(const struct uroce_qp *qp, const struct uroce_request *request, uint32_t psn)
{
	return uroce_unlikely(qp->req.read_part != 0) && request->opcode == IBV_WR_RDMA_READ
		       ? (psn - request->first_psn) / qp->req.read_part + 1
		       : 1;
}

/* These are in the send ring, so they must be copied before they are checked. */
static inline const struct ibv_sge *
uroce_request_sges(const struct uroce_qp *qp, uint32_t index)
{
	const struct uroce_send_wqe *wqe = uroce_ring_entry(&qp->core.sq, index);

	return (const void *)(wqe + 1);
}

static inline struct uroce_resp_res *
uroce_resp_res_at(const struct uroce_responder *resp, uint32_t index)
{
	return &resp->resources[index & (resp->res_capacity - 1)];
}

/* Whether there may be READ or atomic responses to send. */
static inline bool
uroce_resp_res_pending(const struct uroce_responder *resp)
{
	return resp->res_head != resp->res_tail || resp->partial_replay;
}

/* Whether there is an ACK or NAK to send. */
static inline bool
uroce_ack_is_due(const struct uroce_responder *resp)
{
	return resp->due != UROCE_DUE_NOTHING || resp->fatal_nak != 0;
}

#endif
