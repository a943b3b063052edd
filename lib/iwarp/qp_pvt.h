/* SPDX-License-Identifier: BSD-3-Clause */

/* The state of an iWARP QP. */

#ifndef UROCE_IWARP_QP_PVT_H
#define UROCE_IWARP_QP_PVT_H

#include "iwarp/qp.h"

/*
 * RFC 7306 gives a peer no way to say that it has immediates and atomics. So an initiator of ours
 * starts with an empty Write to this STag and offset, which read "uroce 7306 1" as text. A
 * responder of ours answers with the same. Any other peer ignores it, as RFC 5041 demands of an
 * empty segment.
 */
#define IWARP_GREETING_STAG UINT32_C(0x75726f63)
#define IWARP_GREETING_OFFSET UINT64_C(0x6520373330362031)

/* Responses come in order, so one STag serves all READs. Some adapters refuse STag 0. */
#define IWARP_SINK_STAG 1

#define IWARP_COUNT(qp, name, amount) \
	((qp)->counters.name += (amount), (qp)->core.lane->counters.name += (amount))

enum iwarp_cause {
	IWARP_NOT_FAILED,
	IWARP_ON_PURPOSE,
	IWARP_PEER_CLOSED,
	IWARP_STREAM_LOST,	 /* `code` is an errno */
	IWARP_TERMINATED,	 /* `code` is the peer's enum uroce_terminate */
	IWARP_REFUSED,		 /* `code` is ours, for a segment with `opcode` */
	IWARP_REQUEST_FAILED,	 /* `code` is the completion status of a request with `opcode` */
	IWARP_PEER_LACKS_OPCODE, /* likewise */
	IWARP_CQ_FULL,
};

struct iwarp_failure {
	uint8_t cause;
	uint8_t opcode;
	uint16_t code;
	uint8_t receive_status; /* of the receive that has been taken; or 0 to flush it */
};

/* What is kept of a send request from its start to its completion. */
struct iwarp_request {
	uint64_t wr_id;
	uint32_t length;
	uint8_t opcode;
	bool is_signaled;
	bool awaits_response;
};

/* A Read Request or an executed Atomic Request, until its response has been built. */
struct iwarp_response {
	uint8_t opcode;
	uint32_t sink_stag; /* or the atomic's request ID */
	uint32_t source_stag, len;
	uint64_t sink_offset; /* or the word before the atomic */
	uint64_t source_offset;
};

/* From the SQ's index up: requests that the LLP has, those that are built, and the rest. */
struct iwarp_requester {
	struct iwarp_request *requests; /* one for each entry of the SQ */
	uint32_t sent, sending;
	uint32_t offset;     /* in the request `sending` */
	bool owes_immediate; /* that one's Write has been built */
	uint32_t reading;    /* no request before this awaits a response */
	uint32_t read_offset;
	uint32_t rd_atomic_pending;
	uint32_t msns[UROCE_DDP_QUEUES]; /* of the latest message that has been built */
	/* An empty READ of our own is the oldest that is pending. */
	bool is_probing;
	bool has_probed;
	bool owes_probe, owes_greeting;
};

struct iwarp_responder {
	struct iwarp_response *responses;
	uint32_t capacity, head, tail;
	uint32_t offset;		 /* in the response at `head` */
	uint32_t msns[UROCE_DDP_QUEUES]; /* of the latest message that has ended */
	uint32_t send_offset;
	uint32_t write_len; /* of the latest Write, so far */
	bool is_in_write;
	/* The length of the next FPDU, if it has been checked and awaits a receive; else 0. */
	uint32_t held_len;
};

struct iwarp_qp {
	struct uroce_core_qp core;
	struct uroce_llp *llp; /* NULL unless it is in RTS */
	struct uroce_mpa_terms terms;
	struct uroce_mpa_half tx, rx;
	uint32_t max_segment;
	uint32_t access;
	bool awaits_initiator;
	bool peer_has_extensions;
	bool has_greeted, was_greeted;
	bool responded_last;
	struct iwarp_requester req;
	struct iwarp_responder resp;
	/* Found while building FPDUs. It takes effect once those before it have been sent. */
	struct iwarp_failure pending_failure;
	struct iwarp_failure failure;
	union ibv_gid peer;
	struct uroce_qp_counters counters;
};

static inline struct iwarp_qp *
iwarp_qp_of(const struct uroce_core_qp *core)
{
	return (struct iwarp_qp *)core;
}

static inline struct iwarp_request *
iwarp_request_at(const struct iwarp_qp *qp, uint32_t index)
{
	return &qp->req.requests[index & (qp->core.sq.capacity - 1)];
}

static inline struct uroce_stream
iwarp_stream(const struct iwarp_qp *qp)
{
	return (struct uroce_stream){qp->core.context->mem};
}

/* Copies a request out of the SQ, and checks the keys of its buffers. */
enum ibv_wc_status uroce_iwarp_load_request(const struct iwarp_qp *qp, uint32_t index,
					    struct uroce_send_wqe *wqe, struct uroce_spans *spans);

/* Checks the peer's access to a range, and turns `*addr` into the program's address. */
enum uroce_terminate uroce_iwarp_translate(const struct iwarp_qp *qp, uint32_t access,
					   uint32_t stag, uint64_t *addr, uint32_t len);

/* Completes the requests that have been sent and answered. */
void uroce_iwarp_retire(struct iwarp_qp *qp);
/* In the error state: completes all that is posted. The oldest request gets `status`. */
void uroce_iwarp_flush(struct iwarp_qp *qp, enum ibv_wc_status status);
/* Completes the receive that has been taken. False if the CQ is full. */
bool uroce_iwarp_complete_receive(struct iwarp_qp *qp, struct ibv_wc wc, bool is_solicited);

/* Moves the QP to the error state, and ends its stream. `fpdu` is the one at fault, or NULL. */
void uroce_iwarp_fail(struct iwarp_qp *qp, struct iwarp_failure failure, const uint8_t *fpdu);
/* Lets go of the stream, if there is one. */
void uroce_iwarp_detach(struct iwarp_qp *qp, const uint8_t *last_bytes, uint32_t len);

#endif
