/* SPDX-License-Identifier: BSD-3-Clause */

/* What the device and its port say of themselves. */
#include <stdio.h>
#include <unistd.h>

#include "transport/counters.h"
#include "verbs/objects.h"

#define PHYS_STATE_DISABLED 3
#define PHYS_STATE_LINK_UP 5
/* A software port has no speed of its own, and programs need a valid one: 4 lanes of 25 Gb/s. */
#define WIDTH_4X 2
#define SPEED_EDR 32

int
uroce_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct uroce_port_info *port = &uroce_user_context(context)->port;

	*attr = (struct ibv_device_attr){
		.fw_ver = UROCE_VERSION,
		.node_guid = port->guid,
		.sys_image_guid = port->guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = -(uint64_t)sysconf(_SC_PAGESIZE),
		.max_qp = (int)port->max_qp,
		.max_qp_wr = UROCE_MAX_WR,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_XRC |
				    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
		.max_sge = UROCE_MAX_SGE,
		.max_sge_rd = UROCE_MAX_SGE,
		.max_cq = UROCE_MAX_OBJECTS,
		.max_cqe = UROCE_MAX_CQE,
		.max_mr = UROCE_MAX_KEYS,
		.max_pd = UROCE_MAX_OBJECTS,
		.max_qp_rd_atom = (int)port->max_rd_atomic,
		.max_res_rd_atom = UROCE_MAX_RD_ATOMIC * UROCE_MAX_QP,
		.max_qp_init_rd_atom = (int)port->max_rd_atomic,
		.atomic_cap = port->atomics_global ? IBV_ATOMIC_GLOB : IBV_ATOMIC_HCA,
		.max_mw = UROCE_MAX_KEYS,
		.max_mcast_grp = UROCE_MAX_GROUPS,
		.max_mcast_qp_attach = UROCE_MAX_GROUP_QPS,
		.max_total_mcast_qp_attach = UROCE_MAX_GROUPS * UROCE_MAX_GROUP_QPS,
		.max_ah = UROCE_MAX_OBJECTS,
		.max_srq = UROCE_MAX_OBJECTS,
		.max_srq_wr = UROCE_MAX_WR,
		.max_srq_sge = UROCE_MAX_SGE,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	return 0;
}

static int
check_port(uint8_t port_num)
{
	return port_num == 1
		       ? 0
		       : uroce_fail(EINVAL, "there is no port %u; the only one is 1", port_num);
}

int
uroce_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr)
{
	struct uroce_reply reply;
	int error = check_port(port_num);

	if (error == 0)
		error = uroce_call(context, &(struct uroce_command){.op = UROCE_CMD_QUERY_PORT},
				   &reply);
	if (error != 0)
		return error;
	*attr = (struct ibv_port_attr){
		.state = reply.port.link_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.phys_state = reply.port.link_up ? PHYS_STATE_LINK_UP : PHYS_STATE_DISABLED,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_256 + __builtin_ctz(reply.port.mtu / 256),
		.gid_tbl_len = UROCE_MAX_GIDS,
		.port_cap_flags = IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = UROCE_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	return 0;
}

int
uroce_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	if (check_port(port_num) != 0)
		return EINVAL;
	if (index < 0 || index >= UROCE_MAX_GIDS)
		return uroce_fail(EINVAL, "GID index %d is outside 0 to %d", index,
				  UROCE_MAX_GIDS - 1);
	*gid = uroce_user_context(context)->port.addresses[index].gid;
	return 0;
}

const char *
uroce_counter_name(unsigned int index, const char **help)
{
#define DESCRIBE(name, text) {#name, text},
	static const char *const counters[][2] = {UROCE_COUNTERS(DESCRIBE)};
#undef DESCRIBE

	if (index >= UROCE_DIM(counters))
		return NULL;
	if (help != NULL)
		*help = counters[index][1];
	return counters[index][0];
}

int
uroce_query_counter(struct ibv_context *context, const char *name, uint64_t *value)
{
	struct uroce_command command = {.op = UROCE_CMD_QUERY_COUNTER};
	struct uroce_reply reply;
	int error;

	snprintf(command.counter, sizeof(command.counter), "%s", name);
	error = uroce_call(context, &command, &reply);
	if (error == 0)
		*value = reply.counter;
	return error;
}
