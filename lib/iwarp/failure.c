/* SPDX-License-Identifier: BSD-3-Clause */

/* How a QP fails: the Terminate that its peer gets, what its program gets, and the reason in words.
 */
#include <errno.h>
#include <stdio.h>

#include "base/names.h"
#include "iwarp/qp_pvt.h"

#define TYPE_MASK 0xff00
#define MPA_LOCAL_FAILURE 5

static const char *
reason_of(uint16_t error)
{
	static const struct {
		uint16_t error;
		const char *reason;
	} reasons[] = {
		{UROCE_TERM_LOCAL, "a local failure"},
		{UROCE_TERM_BAD_STAG, "an unknown STag"},
		{UROCE_TERM_BOUNDS, "a range outside the region"},
		{UROCE_TERM_RIGHTS, "a right that the region or the QP lacks"},
		{UROCE_TERM_OTHER_STREAM, "an STag of another PD or QP"},
		{UROCE_TERM_WRAP, "a range that wraps around"},
		{UROCE_TERM_CANNOT_INVALIDATE, "an STag that cannot be invalidated"},
		{UROCE_TERM_RDMAP_VERSION, "an unknown version of RDMAP"},
		{UROCE_TERM_OPCODE, "an unexpected opcode"},
		{UROCE_TERM_STREAM_FAILURE, "a request that cannot be executed"},
		{UROCE_TERM_UNSPECIFIED, "a malformed message"},
		{UROCE_TERM_DDP_LOCAL, "a buffer that cannot be written"},
		{UROCE_TERM_TAGGED_BAD_STAG, "an unknown STag"},
		{UROCE_TERM_TAGGED_BOUNDS, "a range or a length that does not fit the buffer"},
		{UROCE_TERM_TAGGED_OTHER_STREAM, "an STag of another PD or QP"},
		{UROCE_TERM_TAGGED_WRAP, "a range that wraps around"},
		{UROCE_TERM_TAGGED_VERSION, "an unknown version of DDP"},
		{UROCE_TERM_BAD_QUEUE, "an unknown queue"},
		{UROCE_TERM_NO_BUFFER, "no receive posted, or too many READs in flight"},
		{UROCE_TERM_BAD_MSN, "a message out of sequence"},
		{UROCE_TERM_BAD_OFFSET, "a segment out of sequence"},
		{UROCE_TERM_TOO_LONG, "a message too long for its buffer"},
		{UROCE_TERM_UNTAGGED_VERSION, "an unknown version of DDP"},
		{UROCE_TERM_MPA | UROCE_MPA_BAD_CRC, "a wrong CRC"},
		{UROCE_TERM_MPA | MPA_LOCAL_FAILURE, "a local failure"},
		{UROCE_TERM_BAD_LENGTH, "a wrong length or marker"},
	};

	for (size_t i = 0; i < UROCE_DIM(reasons); i++)
		if (reasons[i].error == error)
			return reasons[i].reason;
	return "another error";
}

static bool
is_access_error(uint16_t error)
{
	return (error & TYPE_MASK) == UROCE_TERM_BAD_STAG ||
	       (error >= UROCE_TERM_TAGGED_BAD_STAG && error <= UROCE_TERM_TAGGED_WRAP);
}

static bool
is_invalid_request(uint16_t error)
{
	return (error & TYPE_MASK) == (UROCE_TERM_OPCODE & TYPE_MASK) ||
	       (error & TYPE_MASK) == (UROCE_TERM_BAD_QUEUE & TYPE_MASK);
}

static enum uroce_terminate
terminate_for(const struct iwarp_failure *failure)
{
	if (failure->cause == IWARP_REFUSED)
		return failure->code;
	return failure->cause >= IWARP_REQUEST_FAILED ? UROCE_TERM_LOCAL : UROCE_TERM_NONE;
}

/*
 * For the oldest request that has not completed. After the peer's Terminate, that need not be the
 * one at fault, since a SEND or a WRITE completes as soon as TCP has it.
 */
static enum ibv_wc_status
status_for(const struct iwarp_failure *failure)
{
	switch (failure->cause) {
	case IWARP_TERMINATED:
		if (is_access_error(failure->code))
			return IBV_WC_REM_ACCESS_ERR;
		return is_invalid_request(failure->code) ? IBV_WC_REM_INV_REQ_ERR
							 : IBV_WC_REM_OP_ERR;
	case IWARP_STREAM_LOST:
		return failure->code == ETIMEDOUT ? IBV_WC_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR;
	case IWARP_REQUEST_FAILED:
	case IWARP_PEER_LACKS_OPCODE:
		return failure->code;
	default:
		return IBV_WC_WR_FLUSH_ERR;
	}
}

static void
raise_events(struct iwarp_qp *qp)
{
	const struct iwarp_failure *failure = &qp->failure;
	bool has_code = failure->cause == IWARP_TERMINATED || failure->cause == IWARP_REFUSED;

	/* An event promises that the completions before it can be polled. */
	uroce_cq_publish_all(qp->core.lane);
	if (has_code && is_access_error(failure->code))
		uroce_qp_raise(&qp->core, IBV_EVENT_QP_ACCESS_ERR);
	else if (has_code && is_invalid_request(failure->code))
		uroce_qp_raise(&qp->core, IBV_EVENT_QP_REQ_ERR);
	else if (has_code || failure->cause == IWARP_STREAM_LOST || failure->cause == IWARP_CQ_FULL)
		uroce_qp_raise(&qp->core, IBV_EVENT_QP_FATAL);
	if (!uroce_qp_has_own_rq(&qp->core))
		uroce_qp_raise(&qp->core, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void
count(struct iwarp_qp *qp)
{
	const struct iwarp_failure *failure = &qp->failure;
	struct uroce_counters *counters = &qp->core.lane->counters;

	counters->qp_errors += !uroce_iwarp_qp_failed_on_purpose(&qp->core);
	if (failure->cause == IWARP_TERMINATED)
		counters->req_remote_access_errors += is_access_error(failure->code);
	if (failure->cause != IWARP_REFUSED)
		return;
	IWARP_COUNT(qp, refused_requests, 1);
	counters->resp_remote_access_errors += is_access_error(failure->code);
	counters->resp_local_length_error += failure->receive_status == IBV_WC_LOC_LEN_ERR;
	counters->rx_icrc_encapsulated += failure->code == (UROCE_TERM_MPA | UROCE_MPA_BAD_CRC);
}

void
uroce_iwarp_fail(struct iwarp_qp *qp, struct iwarp_failure failure, const uint8_t *fpdu)
{
	enum uroce_terminate error = terminate_for(&failure);
	struct uroce_core_lane *lane = qp->core.lane;
	uint8_t terminate[UROCE_IWARP_MAX_TERMINATE];
	uint32_t len = 0;

	if (qp->core.state == IBV_QPS_ERR)
		return;
	qp->failure = failure;
	count(qp);
	if (lane->on_failure != NULL)
		lane->on_failure(lane->owner, &qp->core);
	qp->core.state = IBV_QPS_ERR;
	uroce_iwarp_flush(qp, status_for(&failure));
	raise_events(qp);
	if (error != UROCE_TERM_NONE)
		len = uroce_mpa_frame(
			&qp->tx, terminate,
			uroce_rdmap_build_terminate(error, fpdu, terminate + UROCE_MPA_LENGTH_LEN));
	uroce_iwarp_detach(qp, terminate, len);
}

void
uroce_iwarp_stream_ended(struct uroce_core_qp *core, int error)
{
	uroce_iwarp_fail(iwarp_qp_of(core),
			 (struct iwarp_failure){error != 0 ? IWARP_STREAM_LOST : IWARP_PEER_CLOSED,
						.code = error},
			 NULL);
}

bool
uroce_iwarp_qp_failed_on_purpose(const struct uroce_core_qp *core)
{
	uint8_t cause = iwarp_qp_of(core)->failure.cause;

	return cause == IWARP_ON_PURPOSE || cause == IWARP_PEER_CLOSED;
}

void
uroce_iwarp_qp_explain(const struct uroce_core_qp *core, char text[UROCE_FAILURE_TEXT])
{
	static const char *const plain[] = {
		[IWARP_NOT_FAILED] = "",
		[IWARP_ON_PURPOSE] = "its program moved it there",
		[IWARP_PEER_CLOSED] = "the peer closed the connection",
		[IWARP_CQ_FULL] = "its CQ is full: make that larger, or poll it sooner",
	};
	const struct iwarp_failure *failure = &iwarp_qp_of(core)->failure;
	const char *request = uroce_wr_kinds[failure->opcode % UROCE_WR_OPCODES].name;
	const size_t size = UROCE_FAILURE_TEXT;

	if (request == NULL)
		request = "request";
	if (failure->cause == IWARP_STREAM_LOST)
		snprintf(text, size, "its TCP connection was lost: %s", strerror(failure->code));
	else if (failure->cause == IWARP_TERMINATED)
		snprintf(text, size, "the peer sent Terminate 0x%04x, for %s", failure->code,
			 reason_of(failure->code));
	else if (failure->cause == IWARP_REFUSED)
		snprintf(text, size, "it answered the peer's %s with Terminate 0x%04x, for %s",
			 failure->opcode < UROCE_RDMAP_OPCODES
				 ? uroce_rdmap_kinds[failure->opcode].name
				 : "FPDU",
			 failure->code, reason_of(failure->code));
	else if (failure->cause == IWARP_PEER_LACKS_OPCODE)
		snprintf(text, size,
			 "its %s needs RFC 7306, which the peer is not known to have. If it has, "
			 "set UROCE_IWARP=rfc7306",
			 request);
	else if (failure->cause == IWARP_REQUEST_FAILED && failure->code == IBV_WC_LOC_QP_OP_ERR)
		snprintf(text, size, "iWARP has no %s", request);
	else if (failure->cause == IWARP_REQUEST_FAILED)
		snprintf(text, size, "its %s failed: %s", request,
			 uroce_wc_status_name(failure->code));
	else
		snprintf(text, size, "%s", plain[failure->cause]);
}
