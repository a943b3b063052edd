/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the parts of a QP ask of one another.
 *
 *   requester.c  work requests to packets       responder.c  which requests to execute, and NAKs
 *   completer.c  responses to completions       execute.c    their checks and effects
 *   retry.c      timers and resending           response.c     responses
 *   congestion.c CNPs and pacing                receive.c    receive queues
 *   sched.c      whose turn it is to send
 *   window.c     the window that requesters share in a crowd
 *
 * input_runs.c and output_runs.c are fast paths beside those, which are whole without them.
 */

#ifndef UROCE_TRANSPORT_ROLES_H
#define UROCE_TRANSPORT_ROLES_H

#include "transport/qp.h"
#include "transport/tx.h"
#include "wire/aeth.h"

#define UROCE_COUNT_BY(qp, counter, by) \
	((qp)->stats->counter += (by), (qp)->transport->counters.counter += (by))
#define UROCE_COUNT(qp, counter) UROCE_COUNT_BY(qp, counter, 1)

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

static inline struct uroce_accessor
uroce_qp_accessor(const struct uroce_qp *qp, uint32_t pd)
{
	return (struct uroce_accessor){&qp->context->keys, pd, qp->qpn};
}

/* Has the QP settled at the end of this batch. */
static inline void
uroce_qp_mark_dirty(struct uroce_qp *qp)
{
	if (!qp->dirty) {
		qp->dirty = true;
		SLIST_INSERT_HEAD(&qp->transport->dirty, qp, dirty_link);
	}
}

void uroce_qp_commit(struct uroce_qp *qp);
void uroce_qp_raise(struct uroce_qp *qp, enum ibv_event_type type);
/* Enters the error state. The responder still sends what it had accepted before. */
void uroce_qp_enter_error(struct uroce_qp *qp, const struct uroce_qp_failure *why);
/* The same, and it reads no more of the program's memory. */
void uroce_qp_abort(struct uroce_qp *qp, const struct uroce_qp_failure *why);
void uroce_qp_reset(struct uroce_qp *qp);

/* Adds a completion; a full CQ is fatal to the QP. */
static inline void
uroce_qp_complete(struct uroce_qp *qp, struct uroce_cq *cq, const struct ibv_wc *wc,
		  struct uroce_wr_counts counts)
{
	if (uroce_unlikely(!uroce_cq_add(cq, wc, false, counts)))
		uroce_qp_fatal(qp, UROCE_FAILED_CQ_FULL);
}

static inline struct uroce_wr_counts
uroce_receive_counts(const struct uroce_qp *qp)
{
	return (struct uroce_wr_counts){.receives = qp->own_rq.ring.capacity != 0};
}

/* The scheduler. */

void uroce_sched_init(struct uroce_sched *sched);
/* Gives turns until the burst is full, or nobody has more to send. */
void uroce_sched_fill(struct uroce_transport *transport, struct uroce_tx *tx);
/* Has every parked turn tried again. */
void uroce_sched_unblock(struct uroce_sched *sched);

/* Whether the QP can make no progress for now, through no fault of its own or of the network. */
static inline bool
uroce_qp_is_blocked(const struct uroce_qp *qp)
{
	return qp->context->suspended ||
	       (qp->transport->wire_stalled && qp->path.route == UROCE_ROUTE_WIRE);
}

static inline struct uroce_sched_queue *
uroce_sched_queue(struct uroce_qp *qp, enum uroce_sched_class kind)
{
	struct uroce_sched *sched = &qp->transport->sched;

	if (kind == UROCE_SCHED_REQUEST)
		return &qp->context->requesters;
	return kind == UROCE_SCHED_ACK	      ? &sched->acks
	       : kind == UROCE_SCHED_RESPONSE ? &sched->responses
					      : &sched->blocked;
}

static uroce_always_inline void
uroce_sched_add(struct uroce_qp *qp, enum uroce_sched_class kind,
		struct uroce_sched_entry *sched_entry)
{
	struct uroce_sched *sched = &qp->transport->sched;

	if (sched_entry->queue != UROCE_SCHED_NONE)
		return;
	if (kind != UROCE_SCHED_REQUEST)
		sched->responders++;
	else if (TAILQ_EMPTY(&qp->context->requesters))
		TAILQ_INSERT_TAIL(&sched->requesting, qp->context, requesting_link);
	sched->waiting++;
	sched_entry->queue = kind;
	TAILQ_INSERT_TAIL(uroce_sched_queue(qp, kind), sched_entry, link);
}

static uroce_always_inline void
uroce_sched_remove(struct uroce_qp *qp, struct uroce_sched_entry *sched_entry)
{
	struct uroce_sched *sched = &qp->transport->sched;
	enum uroce_sched_class kind = sched_entry->queue;

	if (kind == UROCE_SCHED_NONE)
		return;
	TAILQ_REMOVE(uroce_sched_queue(qp, kind), sched_entry, link);
	sched_entry->queue = UROCE_SCHED_NONE;
	if (uroce_unlikely(kind == UROCE_SCHED_BLOCKED))
		return;
	sched->waiting--;
	if (kind != UROCE_SCHED_REQUEST)
		sched->responders--;
	else if (TAILQ_EMPTY(&qp->context->requesters))
		TAILQ_REMOVE(&sched->requesting, qp->context, requesting_link);
}

/* The requester. */

static inline struct uroce_request *
uroce_request_at(const struct uroce_requester *req, uint32_t index)
{
	return &req->requests[index & (req->sq.capacity - 1)];
}

static inline uint8_t
uroce_request_traits(const struct uroce_request *request)
{
	return uroce_wr_kinds[request->opcode].traits;
}

static inline const struct ibv_sge *
uroce_request_sges(const struct uroce_requester *req, uint32_t index)
{
	return (const void *)((const struct uroce_send_wqe *)uroce_ring_entry(&req->sq, index) + 1);
}

/* The oldest READ or atomic has had all of its response. */
static inline void
uroce_requester_rd_atomic_done(struct uroce_requester *req)
{
	if (--req->rd_atomic_pending == 0)
		return;
	do
		req->oldest_rd_atomic++;
	while (!(uroce_request_traits(uroce_request_at(req, req->oldest_rd_atomic)) &
		 UROCE_WR_RD_ATOMIC));
}

/* Asks for a turn if there may be something to send. */
static inline void
uroce_requester_wake(struct uroce_qp *qp)
{
	if (qp->req.sending != qp->req.sq.limit || qp->req.repair_due)
		uroce_sched_add(qp, UROCE_SCHED_REQUEST, &qp->req.sched_entry);
}

/* Whether `source` may go through uroce_tx_add_middles(). */
static inline bool
uroce_qp_may_add_middles(const struct uroce_qp *qp, const struct uroce_spans *source)
{
	return source->count == 1 && uroce_mem_is_direct(qp->req.stream.mem) &&
	       qp->transport->tuning.fast_paths;
}

/* Adds `count` full packets that differ only in their PSNs, and ask for no ACK. */
void uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_qp *qp,
			  const struct uroce_headers *first, const uint8_t *from, uint32_t count);

/* Fills what room it can, and returns whether it has more. */
typedef bool uroce_output_fn(struct uroce_qp *qp, struct uroce_tx *tx);

uroce_output_fn uroce_requester_output, uroce_responder_output;
/* For a connected QP in RTS, with direct memory, no credit to heed, and nothing to resend. */
void uroce_requester_output_run(struct uroce_qp *qp, struct uroce_tx *tx);
/* While the shared window is in force, requesters send through this. */
uroce_output_fn uroce_shared_window_output;
void uroce_shared_window_on_loss(const struct uroce_qp *qp);
void uroce_shared_window_on_progress(const struct uroce_qp *qp, uint32_t advance);
void uroce_shared_window_expire(struct uroce_transport *transport);
/* Makes `psn` the next to be sent. */
void uroce_requester_seek(struct uroce_requester *req, uint32_t psn);
/* Fails the request that holds `psn`, once those before it have completed. */
void uroce_requester_fail(struct uroce_qp *qp, uint32_t psn, enum ibv_wc_status status);
void uroce_requester_halt(struct uroce_qp *qp);

void uroce_completer_input(struct uroce_qp *qp, const struct uroce_packet *pkt);
/* Everything before `unacked_psn` has been answered. */
void uroce_completer_progress(struct uroce_qp *qp, uint32_t unacked_psn);
/* Completes the requests that end by `unacked_psn`, up to the first that has failed. */
void uroce_completer_retire(struct uroce_qp *qp, uint32_t unacked_psn);
void uroce_completer_commit(struct uroce_qp *qp);

void uroce_retry_on_send(struct uroce_qp *qp, uint32_t first_psn);
void uroce_retry_on_progress(struct uroce_qp *qp, uint32_t advance);
uint32_t uroce_retry_full_window(const struct uroce_qp *qp);
void uroce_retry_on_gap(struct uroce_qp *qp);
/* A READ response has come that is of no use yet, or any more. It puts off an early retry. */
void uroce_retry_on_busy_peer(struct uroce_qp *qp);
/* A NAK has come behind a missing response, and the peer will not repeat it. */
void uroce_retry_on_second_gap(struct uroce_qp *qp);
void uroce_retry_on_rnr(struct uroce_qp *qp, uint8_t timer_code);
void uroce_retry_expire(struct uroce_qp *qp);

/* Congestion control. */

bool uroce_congestion_applies(const struct uroce_qp *qp);
void uroce_congestion_on_packet(struct uroce_qp *qp, const struct uroce_packet *pkt);
void uroce_congestion_on_cnp(struct uroce_qp *qp);
void uroce_congestion_send_cnp(struct uroce_qp *qp, struct uroce_tx *tx);
/* Gives `output` the room that the QP's rate allows. With none, the pacer asks for the next turn.
 */
bool uroce_congestion_pace(struct uroce_qp *qp, struct uroce_tx *tx, uroce_output_fn *output);
void uroce_congestion_expire(struct uroce_qp *qp);

/* Keeps a packet that has come after the gap at `missing_psn`, if it can. */
static inline void
uroce_qp_ooo_insert(struct uroce_qp *qp, struct uroce_ooo_buffer *buffer,
		    const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn)
{
	uint32_t psns = pkt->info->op == UROCE_OP_READ
				? uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift)
				: 1;

	if (uroce_ooo_insert(&qp->transport->ooo, buffer, pkt, missing_psn, psn, psn + psns,
			     qp->transport->now_ns))
		UROCE_COUNT(qp, held_packets);
}

static inline struct uroce_ooo_packet *
uroce_qp_ooo_first(struct uroce_qp *qp, struct uroce_ooo_buffer *buffer)
{
	return uroce_ooo_first(&qp->transport->ooo, buffer, qp->transport->now_ns);
}

/* The responder. */

void uroce_responder_input(struct uroce_qp *qp, const struct uroce_packet *pkt);
void uroce_responder_commit(struct uroce_qp *qp);
/* Reports a fatal verdict on the request at `psn` to the program and the peer. `pkt` may be NULL.
 */
void uroce_responder_fail(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
			  enum uroce_verdict verdict);

static inline void
uroce_responder_wake(struct uroce_qp *qp)
{
	uroce_sched_add(qp, UROCE_SCHED_ACK, &qp->resp.sched_entry);
}

/* Executes a connected service's packet as `expected_psn`, and if it can, moves that on. */
enum uroce_verdict uroce_execute(struct uroce_qp *qp, const struct uroce_packet *pkt);
enum uroce_verdict uroce_execute_datagram(struct uroce_qp *qp, const struct uroce_packet *pkt);

static inline struct uroce_resp_res *
uroce_resp_res_at(const struct uroce_responder *resp, uint32_t index)
{
	return &resp->resources[index & (resp->res_capacity - 1)];
}

/* For a QP with direct memory. */
void uroce_responder_output_run(struct uroce_qp *qp, struct uroce_tx *tx);

static inline bool
uroce_resp_res_pending(const struct uroce_responder *resp)
{
	return resp->res_head != resp->res_tail || resp->partial_replay;
}
void uroce_responder_leave(struct uroce_qp *qp);
bool uroce_resp_res_available(const struct uroce_qp *qp);
/* Queues the response to the request at `expected_psn`. `value` is as in struct uroce_resp_res. */
void uroce_resp_res_add(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t pd,
			uint64_t value);
void uroce_resp_res_replay(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn);
/* Gives up the answers that end after `psn`. */
void uroce_resp_res_cancel_from(struct uroce_responder *resp, uint32_t psn);

/* Where the rest of the SEND or WRITE in progress may go in one piece, and how many bytes; 0 if
 * that is not plain. */
uint64_t uroce_execute_room(const struct uroce_qp *qp, uint64_t *addr);

/* Takes the next receive of `rq`, unless one is held already. */
enum uroce_verdict uroce_receive_take(struct uroce_qp *qp, struct uroce_rq *rq);
/* Lets go of the held receive. The caller fills in what else its completion says. */
struct uroce_pending_wc *uroce_receive_finish(struct uroce_qp *qp, enum ibv_wc_status status);
/*
 * Before a receive completes in `cq`: completes the QP's requests that end by `unacked_psn`. A
 * request completes before its reply, even if its ACK came in the same burst.
 */
void uroce_receive_retire_requests(struct uroce_qp *qp, const struct uroce_cq *cq,
				   uint32_t unacked_psn);
void uroce_pending_wc_deliver(struct uroce_pending_wc *pending);
/* Completes the held receive with `status`, and flushes the QP's own queue. */
void uroce_receive_flush(struct uroce_qp *qp, enum ibv_wc_status status);

#endif
