/* SPDX-License-Identifier: BSD-3-Clause */

/* The usual way from RESET to RTS, for programs that exchange endpoints by their own means. */
#include <sys/random.h>

#include "verbs/objects.h"
#include "wire/psn.h"

#define TIMEOUT_268_MS 16
#define RNR_WAIT_160_US 8
#define MOST_RETRIES 7
#define USUAL_RD_ATOMIC 16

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
	if (getrandom(&local->psn, sizeof(local->psn), 0) < 0)
		return uroce_fail(errno, "cannot choose a PSN: %s", strerror(errno));
	local->psn &= UROCE_PSN_MASK;
	local->mtu = port.active_mtu;
	local->rd_atomic = USUAL_RD_ATOMIC;
	return 0;
}

int
uroce_qp_step_mask(enum ibv_qp_type type, enum ibv_qp_state state)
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
uroce_connect_qp(struct ibv_qp *qp, const struct uroce_endpoint *local,
		 const struct uroce_endpoint *remote)
{
	uint8_t rd_atomic = UROCE_MIN(UROCE_MIN(local->rd_atomic, remote->rd_atomic), UINT8_MAX);
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags =
			IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
		.qkey = UROCE_DEFAULT_QKEY,
		.ah_attr = {.grh = {.dgid = remote->gid, .sgid_index = local->gid_index},
			    .is_global = 1,
			    .port_num = 1},
		.path_mtu = UROCE_MIN(local->mtu, remote->mtu),
		.dest_qp_num = remote->qp_num,
		.rq_psn = remote->psn,
		.sq_psn = local->psn,
		.max_dest_rd_atomic = rd_atomic,
		.max_rd_atomic = rd_atomic,
		.min_rnr_timer = RNR_WAIT_160_US,
		.timeout = TIMEOUT_268_MS,
		.retry_cnt = MOST_RETRIES,
		.rnr_retry = MOST_RETRIES,
	};
	int error = 0;
	for (attr.qp_state = IBV_QPS_INIT; error == 0 && attr.qp_state <= IBV_QPS_RTS;
	     attr.qp_state++)
		error = uroce_modify_qp(
			qp, &attr, IBV_QP_STATE | uroce_qp_step_mask(qp->qp_type, attr.qp_state));
	return error;
}
