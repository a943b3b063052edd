/* SPDX-License-Identifier: BSD-3-Clause */

#include "conn/conn.h"

int
uroce_conn_init(struct conn *conn, uint32_t max_ops,
		int (*on_failure)(struct conn *conn, const struct conn_qp *qp))
{
	*conn = (struct conn){calloc(max_ops, sizeof(*conn->requests)), max_ops,
			      .on_failure = on_failure};
	STAILQ_INIT(&conn->free_requests);
	STAILQ_INIT(&conn->waiting);
	return conn->requests != NULL ? 0 : uroce_fail(ENOMEM, "no memory for a connection");
}

void
uroce_conn_fini(struct conn *conn)
{
	free(conn->requests);
}

/* The request is freed first, so that the callback can start another operation with it. */
static void
complete(struct conn_request *request, int error, const void *local, uint32_t len)
{
	STAILQ_INSERT_HEAD(&request->conn->free_requests, &request->wr, link);
	request->conn->outstanding--;
	request->done(request->arg, error, local, len);
}

int
uroce_conn_error(struct conn *conn, const struct conn_qp *qp)
{
	return conn->shutdown_reason != NULL ? uroce_fail(ECANCELED, "%s", conn->shutdown_reason)
					     : conn->on_failure(conn, qp);
}

static void
on_wr_done(struct conn_wr *wr, enum ibv_wc_status status)
{
	struct conn_request *request = (struct conn_request *)wr;
	int error = status == IBV_WC_SUCCESS ? 0 : uroce_conn_error(request->conn, wr->qp);

	complete(request, error, (const void *)(uintptr_t)wr->sge.addr, wr->sge.length);
}

static void
on_write_confirmed(struct conn_wr *wr, enum ibv_wc_status status)
{
	wr->sge.length = ((struct conn_request *)wr)->write_len;
	on_wr_done(wr, status);
}

/* On iWARP a WRITE completes when TCP has it. A later READ's response shows that it was placed. */
static void
on_write_sent(struct conn_wr *wr, enum ibv_wc_status status)
{
	if (status != IBV_WC_SUCCESS) {
		on_wr_done(wr, status);
		return;
	}
	((struct conn_request *)wr)->write_len = wr->sge.length;
	wr->sge.length = 0;
	wr->wr.opcode = IBV_WR_RDMA_READ;
	wr->done = on_write_confirmed;
	conn_qp_enqueue(wr->qp, wr);
}

static void
build_wr(struct conn_wr *wr, const struct conn_op *op)
{
	wr->done = on_wr_done;
	wr->sge = op->local;
	wr->wr.send_flags = (op->compare_add_mask | op->swap_mask) != 0 ? UROCE_SEND_MASKED : 0;
	conn_wr_set_rdma(wr, op->opcode, op->remote_addr, op->rkey);
	if (op->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.wr.atomic.compare_add = op->compare_add;
		wr->wr.wr.atomic.swap = op->swap;
		wr->wr.wr.atomic.rkey = op->rkey;
		wr->masked.compare_add_mask = op->compare_add_mask;
		wr->masked.swap_mask = op->swap_mask;
	}
}

int
uroce_conn_start(struct conn *conn, const struct conn_op *op, conn_done *done, void *arg)
{
	struct conn_request *request = (void *)STAILQ_FIRST(&conn->free_requests);

	if (uroce_unlikely(conn->shutdown_reason != NULL))
		return uroce_fail(ECANCELED, "%s", conn->shutdown_reason);
	if (request != NULL)
		STAILQ_REMOVE_HEAD(&conn->free_requests, link);
	else if (conn->requests_used < conn->max_ops)
		request = &conn->requests[conn->requests_used++];
	else
		return uroce_fail(EAGAIN, "too many transfers are in flight");
	request->conn = conn;
	request->done = done;
	request->arg = arg;
	build_wr(&request->wr, op);
	STAILQ_INSERT_TAIL(&conn->waiting, &request->wr, link);
	conn->outstanding++;
	conn->started_total++;
	return 0;
}

static void
on_batch_op_done(void *arg, int error, const void *local, uint32_t len)
{
	struct conn_batch *batch = arg;

	if (uroce_unlikely(error != 0)) {
		batch->error = error;
		if (batch->on_error != NULL)
			batch->on_error(batch, error);
	}
	if (--batch->outstanding == 0 && batch->on_done != NULL)
		batch->on_done(batch);
}

int
uroce_conn_batch_add(struct conn_batch *batch, struct conn *conn, const struct conn_op *op)
{
	int error = uroce_conn_start(conn, op, on_batch_op_done, batch);

	batch->outstanding += error == 0;
	return error;
}

/*
 * The last operation of each user, which `arg` identifies, is signalled. If only the end of the
 * chain were, all users would move in step, and each end would idle while the other worked.
 */
void
uroce_conn_submit(struct conn *conn, struct conn_qp *qp)
{
	struct conn_request *request, *next;

	while ((request = (void *)STAILQ_FIRST(&conn->waiting)) != NULL) {
		STAILQ_REMOVE_HEAD(&conn->waiting, link);
		next = (void *)STAILQ_FIRST(&conn->waiting);
		request->wr.is_signalled = next != NULL && next->arg != request->arg;
		if (request->wr.wr.opcode == IBV_WR_RDMA_WRITE &&
		    fabric_is_iwarp(qp->group->fabric))
			request->wr.done = on_write_sent;
		conn_qp_enqueue(qp, &request->wr);
	}
}

uint32_t
uroce_conn_count_waiting(const struct conn *conn)
{
	const struct conn_wr *wr;
	uint32_t count = 0;

	STAILQ_FOREACH(wr, &conn->waiting, link)
		count++;
	return count;
}

void
uroce_conn_cancel(struct conn *conn, uint32_t count, const struct uroce_failure *failure)
{
	struct conn_request *request;

	while (count-- != 0 && (request = (void *)STAILQ_FIRST(&conn->waiting)) != NULL) {
		STAILQ_REMOVE_HEAD(&conn->waiting, link);
		complete(request, uroce_failure_raise(failure), NULL, 0);
	}
}
