/* SPDX-License-Identifier: BSD-3-Clause */

#include "fabric/cm.h"

struct fabric_cm *
uroce_fabric_cm_open(struct uroce_fabric *fabric)
{
	return fabric_is_own(fabric) ? uroce_fabric_cm_open_own(fabric)
				     : uroce_fabric_cm_open_system(fabric);
}

struct ibv_ah_attr
uroce_fabric_cm_path_to_peer(struct rdma_cm_id *id)
{
	struct uroce_cm_address peer = {0};

	uroce_cma_parse_sockaddr(rdma_get_peer_addr(id), &peer);
	return (struct ibv_ah_attr){.grh.dgid = peer.gid, .is_global = 1, .port_num = 1};
}

int
uroce_fabric_cm_steps(struct fabric_cm *cm, struct rdma_cm_id *id,
		      const struct rdma_conn_param *param, struct fabric_qp_steps *steps)
{
	*steps = (struct fabric_qp_steps){{{.qp_state = IBV_QPS_RTR}, {.qp_state = IBV_QPS_RTS}}};
	for (size_t i = 0; i < UROCE_DIM(steps->attrs); i++) {
		int error = cm->ops->init_qp_attr(cm, id, &steps->attrs[i], &steps->masks[i]);

		if (error != 0)
			return error;
		steps->attrs[i].max_dest_rd_atomic = param->responder_resources;
		steps->attrs[i].max_rd_atomic = param->initiator_depth;
	}
	return 0;
}

int
uroce_fabric_qp_take_steps(const struct uroce_fabric *fabric, struct ibv_qp *qp,
			   struct fabric_qp_steps *steps)
{
	for (size_t i = 0; i < UROCE_DIM(steps->attrs); i++) {
		int error = fabric->ops->modify_qp(qp, &steps->attrs[i], steps->masks[i]);

		if (error != 0)
			return uroce_fabric_fail(fabric, error, "connect a QP");
	}
	return 0;
}
