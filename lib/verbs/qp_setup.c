/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/qp_setup.h"

#include <sys/random.h>

#include "verbs/cancel.h"
#include "verbs/context.h"
#include "wire/psn.h"

/* The attributes that a transition requires. */
static int
required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool connected = type != IBV_QPT_UD, reliable = connected && type != IBV_QPT_UC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	if (state == IBV_QPS_RTR)
		return (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
				  : 0) |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	return IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						   IBV_QP_MAX_QP_RD_ATOMIC
					 : 0);
}

int
uroce_qp_setup_attr(const struct uroce_qp_setup *setup, enum ibv_qp_type type,
		    enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = setup->port_num,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				   (setup->no_atomics ? 0 : IBV_ACCESS_REMOTE_ATOMIC) |
				   (setup->grants_flush ? UROCE_ACCESS_FLUSH_GLOBAL : 0),
		.qkey = setup->qkey,
		.ah_attr = setup->path,
		.path_mtu = setup->mtu,
		.dest_qp_num = setup->dest_qpn,
		.rq_psn = setup->rq_psn,
		.sq_psn = setup->sq_psn,
		.max_dest_rd_atomic = setup->responder_resources,
		.max_rd_atomic = setup->initiator_depth,
		.timeout = setup->retries.timeout,
		.retry_cnt = setup->retries.retry_cnt,
		.rnr_retry = setup->retries.rnr_retry,
		.min_rnr_timer = setup->retries.min_rnr_timer,
	};
	return IBV_QP_STATE | required_mask(type, state);
}

int
uroce_qp_setup_apply(const struct uroce_qp_setup *setup, struct ibv_qp *qp, enum ibv_qp_state first,
		     enum ibv_qp_state last, uroce_modify_qp_fn *modify)
{
	int error = 0;

	for (enum ibv_qp_state state = first; error == 0 && state <= last; state++) {
		struct ibv_qp_attr attr;
		int mask = uroce_qp_setup_attr(setup, qp->qp_type, state, &attr);

		error = modify(qp, &attr, mask);
	}
	return error;
}

int
uroce_random_psn(uint32_t *psn)
{
	UROCE_NO_CANCEL;

	if (getrandom(psn, sizeof(*psn), 0) < 0)
		return uroce_fail(errno, "cannot choose a PSN: %s", strerror(errno));
	*psn &= UROCE_PSN_MASK;
	return 0;
}

int
uroce_query_endpoint(struct ibv_qp *qp, int gid_index, struct uroce_endpoint *local)
{
	struct ibv_port_attr port;
	int error;

	*local = (struct uroce_endpoint){.qp_num = qp->qp_num, .gid_index = gid_index};
	if ((error = uroce_query_gid(qp->context, 1, gid_index, &local->gid)) != 0 ||
	    (error = uroce_query_port(qp->context, 1, &port)) != 0)
		return error;
	if (uroce_gid_is_unspecified(&local->gid))
		return uroce_fail(EINVAL, "GID index %d is empty", gid_index);
	local->mtu = port.active_mtu;
	local->rd_atomic = UROCE_DEFAULT_RD_ATOMIC;
	return uroce_random_psn(&local->psn);
}

int
uroce_connect_qp(struct ibv_qp *qp, const struct uroce_endpoint *local,
		 const struct uroce_endpoint *remote)
{
	uint8_t rd_atomic = UROCE_MIN(UROCE_MIN(local->rd_atomic, remote->rd_atomic), UINT8_MAX);
	struct uroce_qp_setup setup = {
		.port_num = 1,
		.qkey = UROCE_DEFAULT_QKEY,
		.path = {.grh = {.dgid = remote->gid, .sgid_index = local->gid_index},
			 .is_global = 1,
			 .port_num = 1},
		.mtu = UROCE_MIN(local->mtu, remote->mtu),
		.dest_qpn = remote->qp_num,
		.rq_psn = remote->psn,
		.sq_psn = local->psn,
		.responder_resources = rd_atomic,
		.initiator_depth = rd_atomic,
		.retries = UROCE_DEFAULT_RETRIES,
	};

	return uroce_qp_setup_apply(&setup, qp, IBV_QPS_INIT, IBV_QPS_RTS, uroce_modify_qp);
}
