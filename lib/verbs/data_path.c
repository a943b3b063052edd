/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The three tables of data path calls that a context can have. The plain one holds the calls of
 * post.c and cq.c themselves, so a context that needs no more pays nothing for the others. The
 * guarded one adds what the configuration asks for: locks, logging and the watch on the device. It
 * also runs an engine that is in the program. The third refuses everything.
 */
#include "verbs/data_path.h"

static int
guarded_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	int error;

	uroce_lock(qp->context, &uroce_user_qp(qp)->sq_lock);
	error = uroce_post_send(qp, wr, bad_wr);
	uroce_unlock(qp->context, &uroce_user_qp(qp)->sq_lock);
	return uroce_debug_result(qp->context, "ibv_post_send", error);
}

static int
guarded_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	int error;

	uroce_lock(qp->context, &uroce_user_qp(qp)->sq_lock);
	error = uroce_bind_mw(qp, mw, bind);
	uroce_unlock(qp->context, &uroce_user_qp(qp)->sq_lock);
	return uroce_debug_result(qp->context, "ibv_bind_mw", error);
}

static int
guarded_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error;

	uroce_lock(qp->context, &uroce_user_qp(qp)->rq_lock);
	error = uroce_post_recv(qp, wr, bad_wr);
	uroce_unlock(qp->context, &uroce_user_qp(qp)->rq_lock);
	return uroce_debug_result(qp->context, "ibv_post_recv", error);
}

static int
guarded_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error;

	uroce_lock(srq->context, &uroce_user_srq(srq)->lock);
	error = uroce_post_srq_recv(srq, wr, bad_wr);
	uroce_unlock(srq->context, &uroce_user_srq(srq)->lock);
	return uroce_debug_result(srq->context, "ibv_post_srq_recv", error);
}

enum uroce_idle
uroce_poll_idle(struct ibv_context *context)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;
	bool watches = uroce_context_conf(context)->watches_device;
	enum uroce_idle found;

	if (backend->idle == NULL || (!watches && backend->polled == NULL))
		return UROCE_IDLE_EMPTY;
	found = backend->idle(backend);
	if (uroce_likely(found != UROCE_IDLE_GONE))
		return found;
	if (!watches)
		return UROCE_IDLE_EMPTY;
	uroce_debug_result(context, "ibv_poll_cq", uroce_fail(EIO, UROCE_REASON_DAEMON_LOST));
	return found;
}

static int
locked_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	uroce_lock(cq->context, &uroce_user_cq(cq)->lock);
	count = uroce_poll_cq(cq, count, wc);
	uroce_unlock(cq->context, &uroce_user_cq(cq)->lock);
	return count;
}

static int
guarded_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	return uroce_poll_with(locked_poll_cq, cq, most, wc);
}

/* The lock keeps uroce_resize_cq() from replacing the ring meanwhile. */
static int
guarded_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	struct uroce_backend *backend = uroce_user_context(cq->context)->backend;

	uroce_lock(cq->context, &uroce_user_cq(cq)->arm_lock);
	uroce_req_notify_cq(cq, solicited_only);
	uroce_unlock(cq->context, &uroce_user_cq(cq)->arm_lock);
	if (backend->armed != NULL)
		backend->armed(backend);
	return 0;
}

void
uroce_data_path_install(struct ibv_context *context)
{
	const struct uroce_context_conf *conf = uroce_context_conf(context);
	bool guarded = conf->thread_safe || conf->watches_device || conf->logs_errors ||
		       uroce_user_context(context)->backend->polled != NULL;
	struct ibv_context_ops *ops = &context->ops;

	ops->post_send = guarded ? guarded_post_send : uroce_post_send;
	ops->bind_mw = guarded ? guarded_bind_mw : uroce_bind_mw;
	ops->post_recv = guarded ? guarded_post_recv : uroce_post_recv;
	ops->post_srq_recv = guarded ? guarded_post_srq_recv : uroce_post_srq_recv;
	ops->poll_cq = guarded ? guarded_poll_cq : uroce_poll_cq;
	ops->req_notify_cq = guarded ? guarded_req_notify_cq : uroce_req_notify_cq;
}

static int
refuse_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	*bad_wr = wr;
	return uroce_fail(EIO, UROCE_REASON_INHERITED);
}

static int
refuse_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return uroce_fail(EIO, UROCE_REASON_INHERITED);
}

static int
refuse_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return refuse_post_recv(NULL, wr, bad_wr);
}

static int
refuse_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return -uroce_fail(EIO, UROCE_REASON_INHERITED);
}

static int
refuse_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return uroce_fail(EIO, UROCE_REASON_INHERITED);
}

void
uroce_data_path_disable(struct ibv_context *context)
{
	context->ops.post_send = refuse_post_send;
	context->ops.post_recv = refuse_post_recv;
	context->ops.post_srq_recv = refuse_post_srq_recv;
	context->ops.poll_cq = refuse_poll_cq;
	context->ops.req_notify_cq = refuse_req_notify_cq;
}
