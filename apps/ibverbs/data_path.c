/* SPDX-License-Identifier: BSD-3-Clause */

/* Posting and polling, from any thread. A zeroed mutex is an unlocked one. */
#include "drop_in.h"

static int
post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	pthread_mutex_t *lock = &((struct drop_in_qp *)qp)->sending;
	int error;

	pthread_mutex_lock(lock);
	error = STATUS(uroce_post_send(qp, wr, bad_wr));
	pthread_mutex_unlock(lock);
	return error;
}

static int
bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	pthread_mutex_t *lock = &((struct drop_in_qp *)qp)->sending;
	int error;

	pthread_mutex_lock(lock);
	error = STATUS(uroce_bind_mw(qp, mw, bind));
	pthread_mutex_unlock(lock);
	return error;
}

static int
post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	pthread_mutex_t *lock = &((struct drop_in_qp *)qp)->receiving;
	int error;

	pthread_mutex_lock(lock);
	error = STATUS(uroce_post_recv(qp, wr, bad_wr));
	pthread_mutex_unlock(lock);
	return error;
}

static int
post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error;

	pthread_mutex_lock(&srq->mutex);
	error = STATUS(uroce_post_srq_recv(srq, wr, bad_wr));
	pthread_mutex_unlock(&srq->mutex);
	return error;
}

int
drop_in_idle(struct ibv_context *context)
{
	return uroce_remote_idle(context)
		       ? 0
		       : -STATUS(uroce_fail(EIO, "the connection to the daemon is lost"));
}

static int
poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	pthread_mutex_lock(&cq->mutex);
	count = uroce_poll_cq(cq, count, wc);
	pthread_mutex_unlock(&cq->mutex);
	for (int i = 0; i < count; i++)
		drop_in_notice(cq->context, &wc[i]);
	return count != 0 ? count : drop_in_idle(cq->context);
}

static int
req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	pthread_mutex_lock(&((struct drop_in_cq *)cq)->arming);
	uroce_req_notify_cq(cq, solicited_only);
	pthread_mutex_unlock(&((struct drop_in_cq *)cq)->arming);
	return 0;
}

int
ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int error;

	pthread_mutex_lock(&cq->mutex);
	pthread_mutex_lock(&((struct drop_in_cq *)cq)->arming);
	error = STATUS(uroce_resize_cq(cq, cqe));
	pthread_mutex_unlock(&((struct drop_in_cq *)cq)->arming);
	pthread_mutex_unlock(&cq->mutex);
	return error;
}

/* Adapters' libraries take a QP's unpolled completions away with it, and programs count on that. */
static void
remove_completions(struct ibv_cq *cq, uint32_t qp_num)
{
	struct uroce_ring *ring;
	struct uroce_wr_counts tally = {0};
	uint32_t kept_from;

	pthread_mutex_lock(&cq->mutex);
	ring = &uroce_user_cq(cq)->ring;
	kept_from = ring->index + uroce_ring_count(ring);
	for (uint32_t index = kept_from; index-- != ring->index;) {
		const struct uroce_cqe *cqe = uroce_ring_entry(ring, index);

		if (cqe->wc.qp_num != qp_num)
			memmove(uroce_ring_entry(ring, --kept_from), cqe, sizeof(*cqe));
		else
			uroce_wr_counts_add(&tally, cqe);
	}
	ring->index = kept_from;
	uroce_cq_release(uroce_user_cq(cq), tally);
	pthread_mutex_unlock(&cq->mutex);
}

/* An XRC QP ignores some of the CQs that it is given, and they may have gone. */
static void
clean_up_after(const struct ibv_qp *qp)
{
	if (qp->qp_type != IBV_QPT_XRC_RECV)
		remove_completions(qp->send_cq, qp->qp_num);
	if (qp->qp_type != IBV_QPT_XRC_RECV && qp->qp_type != IBV_QPT_XRC_SEND)
		remove_completions(qp->recv_cq, qp->qp_num);
}

int
ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	int error = uroce_modify_qp(qp, attr, attr_mask);

	/* Programs say only that the step to RTR failed, and the cause is mostly the link's MTU. */
	if (error != 0)
		(attr_mask & IBV_QP_PATH_MTU ? drop_in_tell : drop_in_explain)(__func__);

	if (error == 0 && qp->state == IBV_QPS_RESET)
		clean_up_after(qp);
	return error;
}

int
ibv_destroy_qp(struct ibv_qp *qp)
{
	const struct ibv_qp was = *qp;
	int error = STATUS(uroce_destroy_qp(qp));

	if (error == 0 && !uroce_is_inherited(was.context))
		clean_up_after(&was);
	return error;
}

void
drop_in_install_data_path(struct verbs_context *verbs)
{
	struct ibv_context_ops *ops = &verbs->context.ops;

	ops->post_send = post_send;
	ops->bind_mw = bind_mw;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
