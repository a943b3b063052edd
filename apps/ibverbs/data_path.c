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
	return count != 0 ? count : drop_in_idle(cq->context);
}

static int
req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	pthread_mutex_lock(&cq->mutex);
	uroce_req_notify_cq(cq, solicited_only);
	pthread_mutex_unlock(&cq->mutex);
	return 0;
}

int
ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int error;

	pthread_mutex_lock(&cq->mutex);
	error = STATUS(uroce_resize_cq(cq, cqe));
	pthread_mutex_unlock(&cq->mutex);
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
