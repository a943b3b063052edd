/* SPDX-License-Identifier: BSD-3-Clause */

/* Why a QP is in the error state: noted when it happens, and put in words when someone asks. */

#ifndef UROCE_TRANSPORT_FAILURE_H
#define UROCE_TRANSPORT_FAILURE_H

#include <stdint.h>

#include "transport/counters.h"
#include "wire/packet.h"

#define UROCE_FAILURE_TEXT 200

struct uroce_qp;

/* What a responder makes of a request. */
enum uroce_verdict {
	UROCE_EXECUTED,
	UROCE_NO_RECEIVE,
	UROCE_INVALID_REQUEST,
	UROCE_RECEIVE_TOO_SMALL,
	UROCE_RECEIVE_BAD_BUFFER,
	UROCE_ACCESS_DENIED,
	UROCE_ACCESS_DENIED_IMM,
	UROCE_CANNOT_INVALIDATE,
	UROCE_MEMORY_FAULT,
	UROCE_CQ_FULL,
};

enum uroce_failure_cause {
	UROCE_NOT_FAILED,
	UROCE_FAILED_ON_PURPOSE,
	UROCE_FAILED_TO_SEND,
	UROCE_FAILED_TO_SERVE,
	UROCE_FAILED_CQ_FULL,
	UROCE_FAILED_SRQ_GONE,
};

struct uroce_qp_failure {
	uint8_t cause;
	uint8_t code;	/* to send: the completion's status; to serve: the verdict */
	uint8_t opcode; /* to send: the work request's; to serve: the packet's */
	uint32_t psn;
	uint32_t length;
	uint32_t rkey;
	uint64_t va;
	const char *detail; /* static; NULL if the packet is not known */
};

#define UROCE_SHORT_COUNTER_FIELD(name, help) uint32_t name;

/* What is kept of a QP only to be told. The protocol never reads it. */
struct uroce_qp_stats {
	UROCE_TRAFFIC_COUNTERS(UROCE_COUNTER_FIELD)
	UROCE_ERROR_COUNTERS(UROCE_SHORT_COUNTER_FIELD)
	struct uroce_qp_failure failure;
};

/* For a refusal of `pkt`, which may be NULL. It looks at the QP as the packet found it. */
struct uroce_qp_failure uroce_qp_refusal(const struct uroce_qp *qp, const struct uroce_packet *pkt,
					 uint32_t psn, enum uroce_verdict verdict);
/* Keeps and counts the QP's first failure, and tells the transport's owner. */
void uroce_qp_note_failure(struct uroce_qp *qp, const struct uroce_qp_failure *failure);
/* One line; empty if the QP has not failed. */
void uroce_qp_explain(const struct uroce_qp *qp, char text[UROCE_FAILURE_TEXT]);

#endif
