/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Why a QP is in the error state. The facts are noted when it fails, and put in words on request.
 */

#ifndef UROCE_TRANSPORT_FAILURE_H
#define UROCE_TRANSPORT_FAILURE_H

#include <infiniband/verbs.h>

#include "base/counters.h"
#include "core/keys.h"
#include "wire/packet.h"

struct uroce_qp;

/* The result of a responder's checks on a request. All but OK and RNR are fatal to an RC QP. */
enum uroce_verdict {
	UROCE_RESP_OK = UROCE_KEY_OK,
	/* A check of an R_Key gives one of these five. */
	UROCE_RESP_RKEY_UNKNOWN = UROCE_KEY_UNKNOWN,
	UROCE_RESP_RKEY_WRONG_PD = UROCE_KEY_WRONG_PD,
	UROCE_RESP_RKEY_LACKS_ACCESS = UROCE_KEY_LACKS_ACCESS,
	UROCE_RESP_RKEY_WRONG_QP = UROCE_KEY_WRONG_QP,
	UROCE_RESP_RKEY_OUT_OF_RANGE = UROCE_KEY_OUT_OF_RANGE,
	UROCE_RESP_RKEY_REVOKED,
	UROCE_RESP_CANNOT_INVALIDATE,
	UROCE_RESP_RNR, /* no receive is posted */
	UROCE_RESP_UNSUPPORTED_OPCODE,
	UROCE_RESP_OPCODE_SEQUENCE,
	UROCE_RESP_WRONG_MTU,
	UROCE_RESP_QP_LACKS_ACCESS,
	UROCE_RESP_TOO_MANY_RD_ATOMIC,
	UROCE_RESP_MISALIGNED_ATOMIC,
	UROCE_RESP_WRONG_SRQ,
	UROCE_RESP_WRONG_LENGTH,
	UROCE_RESP_RECV_TOO_SMALL,
	UROCE_RESP_RECV_BAD_BUFFER,
	UROCE_RESP_MEMORY_FAULT,
	UROCE_RESP_CQ_FULL,
	UROCE_VERDICTS
};

static inline bool
uroce_verdict_is_bad_rkey(enum uroce_verdict verdict)
{
	return verdict >= UROCE_RESP_RKEY_UNKNOWN && verdict <= UROCE_RESP_RKEY_OUT_OF_RANGE;
}

/* How a fatal verdict is reported. */
struct uroce_verdict_report {
	uint8_t syndrome;	   /* of the NAK to the peer */
	enum ibv_wc_status status; /* of the receive that the request has taken, if any */
	enum ibv_event_type event; /* raised if there is no such receive, or it is only flushed */
	const char *reason;
};

extern const struct uroce_verdict_report uroce_verdict_reports[UROCE_VERDICTS];

enum uroce_failure_cause {
	UROCE_NOT_FAILED,
	UROCE_FAILED_ON_PURPOSE,
	UROCE_FAILED_AS_REQUESTER,
	UROCE_FAILED_AS_RESPONDER,
	UROCE_FAILED_CQ_FULL,
	UROCE_FAILED_SRQ_GONE,
};

struct uroce_qp_failure {
	uint8_t cause;
	uint8_t code;	   /* a requester's completion status, or a responder's verdict */
	uint8_t opcode;	   /* of a requester's work request, or of a responder's packet */
	bool names_packet; /* a responder's `opcode` is to be shown */
	uint32_t psn;
	uint32_t length;
	uint32_t rkey;
	uint64_t va;
};

#define UROCE_SHORT_COUNTER_FIELD(name, help) uint32_t name;

/* What is kept of a QP only to be reported. The protocol never reads it. */
struct uroce_qp_stats {
	UROCE_TRAFFIC_COUNTERS(UROCE_COUNTER_FIELD)
	UROCE_ERROR_COUNTERS(UROCE_SHORT_COUNTER_FIELD)
	struct uroce_qp_failure failure;
	struct ibv_ah_attr ah_attr;
};

/* Describes a request that the responder refuses. `pkt` is NULL if it is no longer at hand. */
struct uroce_qp_failure uroce_responder_failure(const struct uroce_qp *qp,
						const struct uroce_packet *pkt, uint32_t psn,
						enum uroce_verdict verdict);
/* Keeps and counts the failure of a QP that is not yet in the error state, and tells the owner. */
void uroce_qp_note_failure(struct uroce_qp *qp, const struct uroce_qp_failure *failure);

#endif
