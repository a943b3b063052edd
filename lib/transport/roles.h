/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the parts of a QP ask of one another. The three roles are rxe's.
 *
 *   input.c       which role takes a packet     output.c     which QP sends next
 *   requester.c   work requests to packets      responder.c  PSN checks, duplicates and NAKs
 *   completer.c   ACKs, NAKs and responses      execute.c    a request's checks and effects
 *   retire.c      send completions              response.c   responder resources, and ACKs
 *   recovery.c    what to send again            receive.c    receive completions
 *   ack_timer.c   when to send again            congestion.c CNPs, pacing and the shared window
 */

#ifndef UROCE_TRANSPORT_ROLES_H
#define UROCE_TRANSPORT_ROLES_H

#include "transport/fast_path.h"
#include "transport/tx.h"
#include "wire/aeth.h"

/* transport.c and output.c */

/* Does the deferred copies of the running batch. */
static inline void
uroce_transport_flush(struct uroce_transport *transport)
{
	struct uroce_core_qp *qp;

	SLIST_FOREACH(qp, &transport->core.dirty, dirty_link)
		uroce_mem_flush(uroce_qp_of(qp)->req.stream.mem);
}

/* Flushes, and then adds the pending receive completions to their CQs. */
void uroce_transport_deliver(struct uroce_transport *transport);
void uroce_transport_drop_control(struct uroce_transport *transport);

/* qp.c */

/* Finishes the QP's part of a batch, after the flush. */
void uroce_qp_commit(struct uroce_qp *qp);
void uroce_qp_reset(struct uroce_qp *qp);
/* Enters the error state. The responder still answers the requests that it has accepted. */
void uroce_qp_enter_error(struct uroce_qp *qp, const struct uroce_qp_failure *why);
/* Enters the error state and drops those answers, so the program's memory is not read again. */
void uroce_qp_abort(struct uroce_qp *qp, const struct uroce_qp_failure *why);
/* Aborts for a cause that no completion can report, and raises IBV_EVENT_QP_FATAL. */
void uroce_qp_fatal(struct uroce_qp *qp, enum uroce_failure_cause cause);

/* Adds a completion. A full CQ is fatal to the QP. */
static inline void
uroce_qp_complete(struct uroce_qp *qp, struct uroce_cq *cq, const struct ibv_wc *wc,
		  struct uroce_wr_counts counts)
{
	if (uroce_unlikely(!uroce_cq_add(cq, wc, false, counts)))
		uroce_qp_fatal(qp, UROCE_FAILED_CQ_FULL);
}

/* Buffers a packet that has come after the gap at `missing_psn`, if the buffer takes it. */
void uroce_qp_ooo_insert(struct uroce_qp *qp, struct uroce_ooo_buffer *buffer,
			 const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn);

static inline struct uroce_ooo_packet *
uroce_qp_ooo_first(struct uroce_qp *qp, struct uroce_ooo_buffer *buffer)
{
	return uroce_ooo_first(&uroce_qp_transport(qp)->ooo, buffer, uroce_qp_now(qp));
}

/* requester.c */

/* Queues the requester in the scheduler, if it may have something to send. */
static inline void
uroce_requester_wake(struct uroce_qp *qp)
{
	if (qp->req.sending != qp->core.sq.limit || qp->req.recovery.retransmit_due)
		uroce_qp_schedule(&qp->core, &qp->req.sched_entry, UROCE_SCHED_REQUEST);
}

/* Sends what fits in the burst, and returns whether it has more. */
bool uroce_requester_output(struct uroce_qp *qp, struct uroce_tx *tx);
/* Makes `psn` the next to be sent. */
void uroce_requester_seek(struct uroce_qp *qp, uint32_t psn);
/* Fails the request that holds `psn`. It completes after those before it. */
void uroce_requester_fail(struct uroce_qp *qp, uint32_t psn, enum ibv_wc_status status);
/* Stops all sending and retrying. */
void uroce_requester_halt(struct uroce_qp *qp);

/* completer.c */

void uroce_completer_input(struct uroce_qp *qp, const struct uroce_packet *pkt);

/*
 * A loop of the fast path. It takes frames that are predicted from `pkt`, and returns how many.
 * Those for messages have had their ICRCs checked, and those for Middle packets have not.
 */
typedef uint32_t uroce_input_run_fn(struct uroce_qp *qp, const struct uroce_packet *pkt,
				    const struct uroce_frame *frames, uint32_t count);

uroce_input_run_fn uroce_completer_input_messages, uroce_completer_input_middles;

/* retire.c */

/* Completes the requests that end at or before `unacked_psn`, up to the first that has failed. */
void uroce_retire_acked(struct uroce_qp *qp, uint32_t unacked_psn);
/* Completes all that the batch has finished, failed or flushed. */
void uroce_retire_commit(struct uroce_qp *qp);

/* congestion.c */

#define UROCE_MARK_ALL 65536
#define UROCE_PACE_SHIFT 3 /* the pacing wheel gets a clock 8 times as fast, for ticks of 1 us */

/* Gives the QP the algorithm for a path, and makes the path ECN-capable if that heeds CNPs. */
void uroce_congestion_choose(struct uroce_qp *qp, struct uroce_path *path, uint8_t service_level);
/* After the QP's attributes have changed. */
void uroce_congestion_on_modify(struct uroce_qp *qp);
void uroce_congestion_on_packet(struct uroce_qp *qp, const struct uroce_packet *pkt);
void uroce_congestion_on_cnp(struct uroce_qp *qp);
/* `packets` have been acknowledged. `rtt_ns` is 0 unless one of them was timed. */
void uroce_congestion_on_progress(struct uroce_qp *qp, uint32_t packets, uint32_t rtt_ns);
/* Tells the algorithm, if it wants to know. */
void uroce_congestion_report_loss(struct uroce_qp *qp, enum uroce_cc_loss loss);
/* The requester has spent a retry. */
void uroce_congestion_on_loss(struct uroce_qp *qp);
/* The peer has acknowledged packets, while the shared window is in force. */
void uroce_congestion_on_ack(struct uroce_qp *qp, uint32_t packets);
void uroce_congestion_shrink_window(struct uroce_qp *qp);
void uroce_congestion_send_cnp(struct uroce_qp *qp, struct uroce_tx *tx);
/*
 * Lets a role send what the QP's rate allows, and charges the shared window. True if it has more.
 */
bool uroce_congestion_output(struct uroce_qp *qp, struct uroce_tx *tx, enum uroce_role role);
/* Queues both roles in the scheduler again, after a wait for the pacer. */
void uroce_congestion_wake(struct uroce_qp *qp);

/* Tells the scheduler whether the shared window is full. */
static inline void
uroce_congestion_pause_requesters(struct uroce_transport *transport)
{
	transport->core.sched.requesters_paused =
		uroce_shared_window_is_full(&transport->shared_window);
}

/* responder.c */

static inline void
uroce_responder_wake(struct uroce_qp *qp)
{
	uroce_qp_schedule(&qp->core, &qp->resp.sched_entry, UROCE_SCHED_ACK);
}

/* A NAK acknowledges as much as an ACK would, so an ACK never replaces one. */
static inline void
uroce_responder_make_due(struct uroce_qp *qp, enum uroce_ack_due due)
{
	if (qp->resp.due < due)
		qp->resp.due = due;
	uroce_responder_wake(qp);
}

void uroce_responder_input(struct uroce_qp *qp, const struct uroce_packet *pkt);
/* Reports a deferred copy that has failed, perhaps several packets ago. */
void uroce_responder_on_fault(struct uroce_qp *qp);
/* Fails the QP for the request at `psn`, and tells the program and the peer. `pkt` may be NULL. */
void uroce_responder_fail(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
			  enum uroce_verdict verdict);

/* execute.c */

/* Executes a connected service's packet as `expected_psn`, and on success advances that. */
enum uroce_verdict uroce_execute(struct uroce_qp *qp, const struct uroce_packet *pkt);
enum uroce_verdict uroce_execute_datagram(struct uroce_qp *qp, const struct uroce_packet *pkt);

uroce_input_run_fn uroce_execute_messages, uroce_execute_middles;

/* response.c */

/* Sends what fits in the burst, and returns whether it has more. */
bool uroce_responder_output(struct uroce_qp *qp, struct uroce_tx *tx);
/* For a QP that is reset or destroyed. An ACK or NAK that is due is still sent. */
void uroce_responder_detach(struct uroce_qp *qp);

/* Whether the response has been sent to its end at least once. */
static inline bool
uroce_resp_res_was_sent(const struct uroce_resp_res *res)
{
	return res->high_psn == res->end_psn;
}

/*
 * Whether another READ or atomic may be accepted. It would displace the oldest resource, and a
 * requester that keeps to the agreed depth has had the whole of that response.
 */
static inline bool
uroce_resp_res_available(const struct uroce_responder *resp)
{
	uint32_t depth = resp->res_depth;

	return resp->res_count < depth ||
	       (depth != 0 &&
		uroce_resp_res_was_sent(uroce_resp_res_at(resp, resp->res_tail - depth)));
}

/* Queues the response to the request at `expected_psn`. The arguments are the resource's fields. */
void uroce_resp_res_add(struct uroce_qp *qp, enum uroce_op op, uint32_t rkey, uint32_t length,
			uint32_t pd, uint64_t value);
/* Answers a duplicate READ or atomic request. */
void uroce_resp_res_replay(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn);
/* Drops the responses of the requests that end after `psn`. */
void uroce_resp_res_cancel_from(struct uroce_responder *resp, uint32_t psn);

/* receive.c */

/* The fields that every receive completion has. */
static inline struct ibv_wc
uroce_receive_wc(const struct uroce_qp *qp, uint64_t wr_id, enum ibv_wc_status status)
{
	return (struct ibv_wc){.wr_id = wr_id,
			       .status = status,
			       .opcode = IBV_WC_RECV,
			       .qp_num = qp->core.qpn,
			       .src_qp = qp->dest_qpn};
}

/* Turns the taken receive into a pending completion, whose other fields the caller fills in. */
struct uroce_pending_wc *uroce_receive_finish(struct uroce_qp *qp, enum ibv_wc_status status);
/*
 * Called before a receive completes in `cq`, to complete the QP's requests that end at or before
 * `unacked_psn`. A request must complete before the reply to it, even if both came in one burst.
 */
void uroce_receive_retire_requests(struct uroce_qp *qp, const struct uroce_cq *cq,
				   uint32_t unacked_psn);
void uroce_pending_wc_deliver(struct uroce_pending_wc *pending);
/* Completes the taken receive with `status`, and flushes the QP's own receive queue. */
void uroce_receive_flush(struct uroce_qp *qp, enum ibv_wc_status status);

#endif
