/* SPDX-License-Identifier: BSD-3-Clause */

/* A queue pair as the engine holds it. PSNs here have 32 bits: see wire/psn.h. */

#ifndef UROCE_TRANSPORT_QP_H
#define UROCE_TRANSPORT_QP_H

#include "transport/cq.h"
#include "transport/failure.h"
#include "transport/keys.h"
#include "transport/transport.h"

/* What the engine alone keeps of a send work request, from its first packet to its completion. */
struct uroce_request {
	uint64_t wr_id;
	uint64_t original; /* an atomic's result, until it is copied out */
	uint32_t first_psn;
	uint32_t end_psn; /* one past its last; equal to `first_psn` if it sends nothing */
	uint32_t length;
	uint8_t opcode;
	uint8_t count; /* of SGEs */
	bool signaled;
	uint8_t status; /* anything but success stops the queue here */
};

#define UROCE_MAX_WINDOW 1024

/* How a gap is being filled. */
enum uroce_repair {
	UROCE_GO_BACK,	      /* by sending all again; also when there is none */
	UROCE_REPAIR_REQUEST, /* with the one packet that a NAK has named */
	UROCE_REPAIR_GUESS,   /* with the oldest packet, since nothing has been heard */
	UROCE_REPAIR_ANSWER,  /* by asking again for the responses before those that are held */
};

/*
 * Requests pass three indexes of the send ring, in the order sq.index <= sending <= admitted:
 * the oldest not completed, the one that holds `next_psn`, and the first not yet looked at.
 */
struct uroce_requester {
	struct uroce_ring sq;
	struct uroce_request *requests; /* parallel to the ring */
	uint32_t sending;
	uint32_t admitted;
	uint32_t unacked_psn; /* the oldest outstanding; a retry rewinds to here, never further */
	uint32_t next_psn;
	uint32_t high_psn;	   /* one past the newest ever sent */
	uint32_t end_psn;	   /* one past the admitted requests */
	uint32_t oldest_rd_atomic; /* index of the oldest READ or atomic whose response is owed */
	uint32_t messages;	   /* admitted to the wire: what the peer's MSN counts up to */
	struct uroce_stream stream;
	struct uroce_sched_entry sched_entry;

	struct uroce_timer timer; /* for a retry, or the end of an RNR wait */
	uint64_t timeout_at_ns;	  /* when the next retry is spent */
	uint64_t lossy_until_ns;  /* early retries come sooner until then */
	uint64_t timed_at_ns;	  /* when `timed_psn` left; 0 if no round trip is being measured */
	uint32_t timed_psn;
	uint32_t srtt_ns; /* smoothed; 0 until measured */
	uint32_t min_rtt_ns;
	uint32_t sent_before_psn; /* `next_psn` when the repair began */
	int32_t credits;	  /* receives that the peer has for us, if `credit_limited` */
	uint16_t window;	  /* PSNs in flight beyond which only READs and atomics start */
	uint8_t repair;
	uint8_t vain_repairs;
	uint8_t rd_atomic_pending;
	uint8_t retries_left;
	uint8_t rnr_retries_left;
	uint8_t backoff : 5;	/* timer expiries since the last progress */
	uint8_t extensions : 3; /* of the present timeout, for pauses */
	bool rewound;		/* for the present gap, so further signs of it are ignored */
	bool repair_due;
	bool rnr_waiting;
	bool credit_limited : 1;
	bool draining : 1;	     /* in SQD, with requests outstanding */
	uint8_t rnr_echoes : 5;	     /* RNR NAKs that early retries have yet to bring, which are not
					counted */
	struct uroce_ooo_buffer ooo; /* responses */
};

/* A receive queue: a QP's own, or a shared one. */
struct uroce_rq {
	struct uroce_object object;
	struct uroce_ring ring;
	struct uroce_cq *cq; /* XRC */
	uint32_t xrcd;
	uint32_t pd;
	uint32_t max_sge;
	uint32_t limit; /* an event is sent when fewer receives remain; 0 for none */
	uint32_t cookie;
};

/* A READ or atomic that was accepted. It is kept after its response, for duplicates. */
struct uroce_resp_res {
	uint64_t value; /* a READ's address at `from_psn`; an atomic's result */
	uint32_t first_psn;
	uint32_t end_psn;
	uint32_t from_psn; /* where the latest request for it began */
	uint32_t next_psn;
	uint32_t high_psn; /* one past the newest response ever sent */
	uint32_t length;   /* from `from_psn` */
	uint32_t rkey;
	uint32_t pd;
	uint32_t msn;
	uint8_t op;
	bool pending;
};

/* What a responder sends once its answers are out. */
enum uroce_reply_due {
	UROCE_DUE_NOTHING,
	UROCE_DUE_ACK,
	UROCE_DUE_SEQUENCE_NAK,
	UROCE_DUE_RNR_NAK,
};

struct uroce_responder {
	uint32_t expected_psn;
	uint32_t ack_psn; /* the newest SEND or WRITE packet executed: all that an ACK may name */
	uint32_t msn;
	uint8_t message; /* the enum uroce_op of a message that has begun and not ended */
	uint8_t due;
	bool sent_psn_nak; /* one NAK a gap: more would only rewind the requester again */
	bool sent_rnr_nak; /* after an RNR NAK the requester sends all again, so nothing is held */
	bool partial_replay;  /* the last of `resources` is pending */
	uint8_t fatal_nak;    /* the syndrome of a fatal NAK still to be sent, or 0 */
	uint8_t res_capacity; /* a power of two */
	uint8_t res_depth;    /* how many READs and atomics are admitted and remembered */
	uint32_t fatal_nak_psn;

	/* The message in progress. */
	uint32_t first_psn;
	uint32_t offset;
	uint32_t rkey;
	uint32_t length;
	uint64_t va;
	uint32_t srqn;
	uint16_t res_count;

	/* The receive taken for it. UC keeps one across a broken message. */
	uint16_t recv_count;
	struct uroce_rq *recv_from; /* NULL if there is none */
	uint64_t recv_wr_id;
	struct ibv_sge *recv_sges;

	struct uroce_resp_res
		*resources; /* and one more: a part of a READ that was asked for again */
	uint32_t res_head;  /* no answer before this index is pending */
	uint32_t res_tail;
	struct uroce_ooo_buffer ooo; /* requests */
	struct uroce_stream stream;
	struct uroce_sched_entry sched_entry;
};

struct uroce_qp {
	struct uroce_object object;
	uint32_t qpn;
	uint32_t dest_qpn;
	struct uroce_core_context *context;
	struct uroce_transport *transport;
	SLIST_ENTRY(uroce_qp) dirty_link;
	uint32_t pd;
	uint32_t access;
	uint8_t state;
	uint8_t type;
	uint8_t service;
	uint8_t mtu_shift;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	bool dirty;
	bool marked; /* since the last CNP */
	bool cnp_due;
	bool signal_all;
	bool masked_atomics;
	uint8_t refused_role : 2; /* the one that the pacer turned away first, and that goes next */
	bool established : 1;	  /* a packet has arrived since RTR */
	bool last_wqe_due : 1;	  /* that event is to follow the flush */
	bool drain_event : 1;	  /* wanted at the end of SQD */

	struct uroce_path path;
	struct uroce_qp_stats *stats;
	struct uroce_cq *send_cq;
	struct uroce_cq *recv_cq;
	struct uroce_rq *rq; /* `own_rq` or an SRQ; NULL with XRC */
	struct uroce_requester req;
	struct uroce_responder resp;
	struct uroce_flow flow;
	struct uroce_timer pace_timer;
	uint64_t next_cnp_ns;

	uint32_t qkey;
	uint32_t xrcd;
	uint32_t cookie;
	struct ibv_qp_cap cap;
	struct ibv_ah_attr ah_attr;
	struct uroce_rq own_rq;
};

/*
 * The caller has set the QP's identity, queues and capacities, and zeroed the rest. It calls
 * uroce_qp_fini() in the end, whether or not this was reached or succeeded.
 */
int uroce_qp_init(struct uroce_qp *qp);
void uroce_qp_fini(struct uroce_qp *qp);

/* Each returns 0 or an errno, and on failure changes nothing. `path` goes with IBV_QP_AV. */
int uroce_qp_check_modify(const struct uroce_qp *qp, const struct ibv_qp_attr *attr,
			  unsigned int mask);
int uroce_qp_modify(struct uroce_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		    const struct uroce_path *path);
void uroce_qp_query(const struct uroce_qp *qp, struct ibv_qp_attr *attr);

/* `pkt` has a good ICRC and P_Key; for UD, also one of the port's addresses. Returns whether it was
 * for one of the QP's roles, from its peer. */
bool uroce_qp_input(struct uroce_qp *qp, const struct uroce_packet *pkt);

/* After that has returned true: takes frames that are like `pkt`, up to a bad ICRC. Returns how
 * many. */
unsigned int uroce_qp_input_run(struct uroce_qp *qp, struct uroce_packet *pkt,
				const struct uroce_frame *frames, unsigned int count);

/* The requests that are posted and not completed: those that a reset would discard. */
struct uroce_wr_counts uroce_qp_outstanding(const struct uroce_qp *qp);

/* The program has posted to one of the QP's queues. */
void uroce_qp_doorbell(struct uroce_qp *qp, bool receive_queue);

/* Moves the QP to the error state for a cause that no completion tells. */
void uroce_qp_fatal(struct uroce_qp *qp, enum uroce_failure_cause cause);

#endif
