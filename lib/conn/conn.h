/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An RC connection, as a user of one-sided operations sees it.
 *
 * The user starts READs, WRITEs and atomics, singly or in batches, and is called back when they
 * complete. They are executed in the order in which they were started. An operation that completes
 * with an error may have been executed all the same.
 *
 * The connection's owner supplies the QP and polls its group. An RPC client is one kind of owner,
 * and loopback.h is another. The connection outlives its QPs: while the owner has none, operations
 * wait, until the owner submits them to a new QP or cancels them.
 */

#ifndef UROCE_CONN_CONN_H
#define UROCE_CONN_CONN_H

#include "conn/qp.h"

struct conn_op {
	enum ibv_wr_opcode opcode; /* a READ, a WRITE or an atomic */
	struct ibv_sge local;
	uint64_t remote_addr;
	uint32_t rkey;
	uint64_t compare_add, swap;
	/* If either is not 0, the atomic is masked. Both ends must have masked atomics. */
	uint64_t compare_add_mask, swap_mask;
};

/* `local` is the operation's own buffer. With an error, uroce_last_error() has the reason. */
typedef void conn_done(void *arg, int error, const void *local, uint32_t len);

/* An operation that has been started. */
struct conn_request {
	struct conn_wr wr; /* first */
	struct conn *conn;
	conn_done *done;
	void *arg;
	uint32_t write_len; /* on iWARP, while an empty READ confirms its WRITE */
};

struct conn {
	struct conn_request *requests;
	uint32_t max_ops;
	uint32_t requests_used; /* from the start of `requests`; the rest is untouched memory */
	struct conn_wrs free_requests;
	struct conn_wrs waiting; /* started, and not yet submitted to a QP */
	uint32_t outstanding;	 /* started, and not yet completed */
	uint64_t started_total;
	/* Set by the owner, after which no operation can start. It is the reason that users get. */
	const char *shutdown_reason;
	/* Tells the owner that an operation has failed on `qp`. Returns an errno, with a reason. */
	int (*on_failure)(struct conn *conn, const struct conn_qp *qp);
};

/*
 * Operations that complete as one. The user sets the callbacks, either of which may be NULL, and
 * zeroes the rest. They are called only from the owner's poll, never by uroce_conn_batch_add().
 */
struct conn_batch {
	/* For each operation that fails, at once. uroce_last_error() has the reason. */
	void (*on_error)(struct conn_batch *batch, int error);
	/* When the last operation has completed. It may free the batch. */
	void (*on_done)(struct conn_batch *batch);
	unsigned int outstanding;
	int error; /* of the latest operation that failed */
};

/* For users. Both return 0; EAGAIN if `max_ops` are outstanding; or ECANCELED after a shutdown. */
int uroce_conn_start(struct conn *conn, const struct conn_op *op, conn_done *done, void *arg);
int uroce_conn_batch_add(struct conn_batch *batch, struct conn *conn, const struct conn_op *op);

static inline bool
conn_has_room(const struct conn *conn, uint32_t ops)
{
	return conn->outstanding + ops <= conn->max_ops;
}

/* For the owner. Returns 0 or ENOMEM. */
int uroce_conn_init(struct conn *conn, uint32_t max_ops,
		    int (*on_failure)(struct conn *conn, const struct conn_qp *qp));
/* Completes nothing. The connection may be all zeros. */
void uroce_conn_fini(struct conn *conn);
/* Queues the waiting operations on a connected QP, for the next flush of its group. */
void uroce_conn_submit(struct conn *conn, struct conn_qp *qp);
/* Completes the first `count` waiting operations with that failure. */
void uroce_conn_cancel(struct conn *conn, uint32_t count, const struct uroce_failure *failure);
uint32_t uroce_conn_count_waiting(const struct conn *conn);
/* The errno, with a reason, for a WR that has failed on `qp`: a shutdown's, or `on_failure`'s. */
int uroce_conn_error(struct conn *conn, const struct conn_qp *qp);

static inline bool
conn_has_waiting(const struct conn *conn)
{
	return !STAILQ_EMPTY(&conn->waiting);
}

#endif
