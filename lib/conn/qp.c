/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating, connecting and closing QPs and their groups. */
#include "conn/qp.h"

/* A QP's timeout attribute stands for 4.096 us times a power of two. */
#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define MAX_TIMEOUT 31
#define PSN_MASK 0xffffff

static void
destroy(struct conn_qp *qp)
{
	LIST_REMOVE(qp, link);
	if (qp->ibv != NULL)
		qp->group->fabric->ops->destroy_qp(qp->ibv);
	free(qp);
}

struct conn_qp *
uroce_conn_qp_create(struct conn_group *group, const struct conn_qp_conf *conf)
{
	struct uroce_fabric *fabric = group->fabric;
	struct conn_qp *qp = calloc(1, sizeof(*qp));
	bool is_rc = conf->type == IBV_QPT_RC;
	struct ibv_qp_init_attr attr = {
		.send_cq = group->send_cq,
		.recv_cq = conf->recv_cq != NULL ? conf->recv_cq : group->send_cq,
		.srq = conf->srq,
		.cap = {.max_send_wr = conf->depth + (is_rc ? CONN_MAX_PROBES : 0),
			.max_recv_wr = conf->recv_depth,
			.max_send_sge = 1,
			.max_recv_sge = 1},
		.qp_type = conf->type,
	};
	int error;

	if (qp == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a QP");
	*qp = (struct conn_qp){group, .depth = conf->depth, .sq_psn = uroce_random64() & PSN_MASK};
	STAILQ_INIT(&qp->posted);
	STAILQ_INIT(&qp->queued);
	LIST_INSERT_HEAD(&group->open, qp, link);
	if (is_rc && fabric->ops->create_masked_qp != NULL)
		qp->ibv = fabric->ops->create_masked_qp(fabric->pd, &attr);
	else
		qp->ibv = fabric->ops->create_qp(fabric->pd, &attr);
	error = qp->ibv != NULL ? uroce_fabric_qp_to_init(fabric, qp->ibv)
				: uroce_fabric_fail(fabric, errno, "make a QP");
	if (error == 0)
		return qp;
	destroy(qp);
	errno = error;
	return NULL;
}

int
uroce_conn_qp_start_ud(struct conn_qp *qp)
{
	return uroce_fabric_qp_to_rts(qp->group->fabric, qp->ibv,
				      &(struct uroce_qp_setup){.sq_psn = qp->sq_psn});
}

/* The retry count has only three bits, so a QP can wait longer only by a longer timeout. */
uint8_t
uroce_conn_timeout_for(uint32_t silence_ms)
{
	uint8_t timeout = UROCE_ACK_TIMEOUT_268_MS;

	while (timeout < MAX_TIMEOUT &&
	       UROCE_MAX_RETRY_COUNT * (TIMEOUT_UNIT_NS << timeout) < silence_ms * UROCE_MS)
		timeout++;
	return timeout;
}

int
uroce_conn_qp_connect(struct conn_qp *qp, const struct ibv_ah_attr *ah_attr,
		      const struct conn_params *peer, uint32_t silence_ms)
{
	const struct uroce_fabric *fabric = qp->group->fabric;
	uint8_t rd_atomic = UROCE_MIN(fabric->rd_atomic, peer->rd_atomic);
	struct uroce_qp_setup setup = {
		.path = *ah_attr,
		.mtu = UROCE_MIN(fabric->mtu, peer->mtu),
		.dest_qpn = peer->qp_num,
		.rq_psn = peer->psn,
		.sq_psn = qp->sq_psn,
		.responder_resources = rd_atomic,
		.initiator_depth = rd_atomic,
		.retries = UROCE_DEFAULT_RETRIES,
	};

	/* The QP must outlast the silence that the caller allows its peer. */
	setup.retries.timeout = qp->timeout = uroce_conn_timeout_for(silence_ms);
	return fabric_is_iwarp(fabric) ? 0 : uroce_fabric_qp_to_rts(fabric, qp->ibv, &setup);
}

/*
 * The QP may hold receive buffers of an SRQ. Destroying it now would lose them, because libibverbs
 * drops a destroyed QP's completions. In the error state it completes them.
 */
void
uroce_conn_qp_close(struct conn_qp *qp)
{
	qp->group->fabric->ops->modify_qp(qp->ibv, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
					  IBV_QP_STATE);
	if (qp->failure == IBV_WC_SUCCESS)
		qp->failure = IBV_WC_WR_FLUSH_ERR;
	LIST_REMOVE(qp, link);
	LIST_INSERT_HEAD(&qp->group->closing, qp, link);
}

/*
 * If the last packet or its ACK is lost, the QP waits for its whole timeout, which may be many
 * seconds. Any further request brings an ACK or a NAK at once, so a stalled QP sends a tail-loss
 * probe. Each probe holds a send queue slot until the peer responds, so the interval doubles.
 */
static void
probe_if_stalled(struct conn_qp *qp)
{
	uint32_t ticks = qp->completed_total == qp->completed_at_tick ? qp->stalled_ticks : 0;

	qp->completed_at_tick = qp->completed_total;
	qp->stalled_ticks = qp->posted_count != 0 ? ticks + 1 : 0;
	if (qp->posted_count != 0 && ticks != 0 && (ticks & (ticks - 1)) == 0 &&
	    ticks < 1 << CONN_MAX_PROBES)
		uroce_conn_qp_probe(qp);
}

void
uroce_conn_group_tick(struct conn_group *group)
{
	struct conn_qp *qp, *next;

	LIST_FOREACH(qp, &group->open, link)
		if (qp->timeout > UROCE_ACK_TIMEOUT_268_MS)
			probe_if_stalled(qp);
	for (qp = LIST_FIRST(&group->closing); qp != NULL; qp = next) {
		next = LIST_NEXT(qp, link);
		if (qp->closing_ticks++ != 0 && conn_qp_outstanding(qp) == 0 && !qp->needs_flush)
			destroy(qp);
	}
}

int
uroce_conn_group_open(struct conn_group *group, struct uroce_fabric *fabric,
		      const struct conn_group_conf *conf)
{
	*group = (struct conn_group){fabric, .send_buffer_size = conf->send_buffer_size};
	STAILQ_INIT(&group->to_flush);
	STAILQ_INIT(&group->free_send_buffers);
	group->send_cq = fabric->ops->create_cq(fabric->context, (int)conf->completions, NULL,
						conf->channel, 0);
	return group->send_cq != NULL ? 0 : uroce_fabric_fail(fabric, errno, "make a CQ");
}

static void
destroy_all(struct conn_qps *qps)
{
	for (struct conn_qp *qp = LIST_FIRST(qps), *next; qp != NULL; qp = next) {
		next = LIST_NEXT(qp, link);
		destroy(qp);
	}
}

void
uroce_conn_group_close(struct conn_group *group)
{
	destroy_all(&group->open);
	destroy_all(&group->closing);
	for (uint32_t i = 0; i < group->slab_count; i++) {
		uroce_pages_unmap(group->fabric, &group->slabs[i]->pages);
		free(group->slabs[i]);
	}
	if (group->send_cq != NULL)
		group->fabric->ops->destroy_cq(group->send_cq);
}
