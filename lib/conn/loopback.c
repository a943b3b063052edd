/* SPDX-License-Identifier: BSD-3-Clause */

#include "conn/loopback.h"

static int
on_failure(struct conn *conn, const struct conn_qp *qp)
{
	return uroce_fail(ECONNRESET, "the loopback QP has failed: %s",
			  uroce_wc_status_str(qp->failure));
}

static void
close_qp(struct conn_loopback *loopback)
{
	if (loopback->qp != NULL)
		uroce_conn_qp_close(loopback->qp);
	loopback->qp = NULL;
}

static int
open_qp(struct conn_loopback *loopback)
{
	uint32_t max_depth = loopback->group.fabric->max_wr - CONN_MAX_PROBES;
	struct conn_params self;

	loopback->qp = uroce_conn_qp_create(
		&loopback->group,
		&(struct conn_qp_conf){IBV_QPT_RC, UROCE_MIN(loopback->conn.max_ops, max_depth)});
	if (loopback->qp == NULL)
		return errno;
	self = conn_qp_params(loopback->qp);
	return uroce_conn_qp_connect(loopback->qp, &loopback->ah_attr, &self, loopback->silence_ms);
}

/* Closes the QP, and fails the waiting operations with `error` and the thread's latest reason. */
static void
fail(struct conn_loopback *loopback, int error)
{
	struct uroce_failure failure;

	uroce_failure_keep(&failure, error);
	close_qp(loopback);
	uroce_conn_cancel(&loopback->conn, uroce_conn_count_waiting(&loopback->conn), &failure);
}

unsigned int
uroce_conn_loopback_poll(struct conn_loopback *loopback)
{
	struct conn_group *group = &loopback->group;
	uint64_t now_ns = group->fabric->now_ns(group->fabric), doorbells = group->doorbells;
	unsigned int completions = uroce_conn_group_poll(group);
	int error;

	if (uroce_unlikely(loopback->qp != NULL && loopback->qp->failure != IBV_WC_SUCCESS))
		fail(loopback, on_failure(&loopback->conn, loopback->qp));
	if (now_ns >= loopback->tick_ns) {
		loopback->tick_ns = now_ns + CONN_TICK_MS * UROCE_MS;
		uroce_conn_group_tick(group);
	}
	if (conn_has_waiting(&loopback->conn)) {
		if (loopback->qp != NULL || (error = open_qp(loopback)) == 0)
			uroce_conn_submit(&loopback->conn, loopback->qp);
		else
			fail(loopback, error);
	}
	uroce_conn_group_flush(group);
	return completions + (group->doorbells - doorbells);
}

static void
free_loopback(struct conn_loopback *loopback)
{
	uroce_conn_group_close(&loopback->group);
	uroce_conn_fini(&loopback->conn);
	free(loopback);
}

struct conn_loopback *
uroce_conn_loopback_create(struct uroce_fabric *fabric, const struct ibv_ah_attr *ah_attr,
			   uint32_t max_ops, uint32_t silence_ms)
{
	/* A failed QP and its successor may both have probes posted. */
	const struct conn_group_conf conf = {.completions = max_ops + 2 * CONN_MAX_PROBES};
	struct conn_loopback *loopback;
	int error;

	if (fabric_is_iwarp(fabric))
		return uroce_fail_null(EOPNOTSUPP, "on iWARP a QP cannot be connected to itself");
	if ((loopback = calloc(1, sizeof(*loopback))) == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a connection");
	loopback->ah_attr = *ah_attr;
	loopback->silence_ms = silence_ms;
	if ((error = uroce_conn_init(&loopback->conn, max_ops, on_failure)) == 0 &&
	    (error = uroce_conn_group_open(&loopback->group, fabric, &conf)) == 0)
		return loopback;
	free_loopback(loopback);
	errno = error;
	return NULL;
}

void
uroce_conn_loopback_destroy(struct conn_loopback *loopback)
{
	loopback->conn.shutdown_reason = "the loopback connection is being closed";
	fail(loopback, uroce_fail(ECANCELED, "%s", loopback->conn.shutdown_reason));
	uroce_conn_group_drain(&loopback->group);
	free_loopback(loopback);
}
