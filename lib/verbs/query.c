/* SPDX-License-Identifier: BSD-3-Clause */

/* The attributes of the device and its port, the GID and P_Key tables, and the counters. */
#include <stdio.h>
#include <unistd.h>

#include "base/counters.h"
#include "verbs/log.h"
#include "verbs/strict.h"
#include "verbs/verbs.h"

/* UROCE_PORT_MBPS, as four lanes of 25 Gb/s. */
#define WIDTH_4X 2
#define SPEED_EDR 32
#define EIGHT_VLS 4

/* Linux's IB_UVERBS_DEVICE_FLUSH_GLOBAL and _ATOMIC_WRITE. */
#define CAN_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define CAN_ATOMIC_WRITE (UINT64_C(1) << 40)

#define ODP_UD_CAPS (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UC_CAPS (ODP_UD_CAPS | IBV_ODP_SUPPORT_WRITE)
#define ODP_RC_CAPS (ODP_UC_CAPS | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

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
		.vendor_id = uroce_context_conf(context)->vendor_id,
		.vendor_part_id = uroce_context_conf(context)->vendor_part_id,
		.max_qp = (int)port->max_qp,
		.max_qp_wr = UROCE_MAX_WR,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_XRC |
				    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS,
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
		.max_pkeys = uroce_is_infiniband(context) ? UROCE_PKEYS : 1,
		.phys_port_cnt = 1,
	};
	if (uroce_is_iwarp(context)) {
		attr->device_cap_flags &= ~(IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC);
		attr->max_mcast_grp = attr->max_mcast_qp_attach = attr->max_total_mcast_qp_attach =
			0;
		attr->max_ah = 0;
	}
	return 0;
}

static void
copy_sized(void *to, size_t size, const void *from, size_t our_size)
{
	memset(to, 0, size);
	memcpy(to, from, UROCE_MIN(size, our_size));
}

int
uroce_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		      struct ibv_device_attr_ex *attr, size_t size)
{
	/* No page is ever pinned, so every region is paged on demand. */
	struct ibv_device_attr_ex whole = {
		.odp_caps = {IBV_ODP_SUPPORT, {ODP_RC_CAPS, ODP_UC_CAPS, ODP_UD_CAPS}},
		.xrc_odp_caps = ODP_RC_CAPS,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = UROCE_SECOND / 1000, /* in kHz: timestamps are nanoseconds */
		.cq_mod_caps = {UROCE_MAX_MODERATION, UROCE_MAX_MODERATION},
		.max_dm_size = UROCE_MAX_DEVICE_MEMORY,
		.phys_port_cnt_ex = 1,
	};

	if (input != NULL && input->comp_mask != 0)
		return uroce_debug_result(
			context, "ibv_query_device_ex",
			uroce_fail(EINVAL, "comp_mask %#x is unknown", input->comp_mask));
	uroce_query_device(context, &whole.orig_attr);
	whole.device_cap_flags_ex =
		whole.orig_attr.device_cap_flags |
		(uroce_is_iwarp(context) ? 0 : CAN_FLUSH_GLOBAL | CAN_ATOMIC_WRITE);
	if (uroce_user_context(context)->port.survives_faults)
		whole.odp_caps.general_caps |= IBV_ODP_SUPPORT_IMPLICIT;
	copy_sized(attr, size, &whole, sizeof(whole));
	return 0;
}

static int
check_port(uint8_t port_num)
{
	return port_num == 1
		       ? 0
		       : uroce_fail(EINVAL, "there is no port %u; the only one is 1", port_num);
}

static void
describe_infiniband(struct ibv_context *context, const struct uroce_ib_port *port,
		    struct ibv_port_attr *attr)
{
	uint64_t bad_pkeys = 0, bad_qkeys = 0;

	uroce_query_counter(context, "drop_bad_pkey", &bad_pkeys);
	uroce_query_counter(context, "drop_bad_qkey", &bad_qkeys);
	attr->bad_pkey_cntr = UROCE_MIN(bad_pkeys, UINT16_MAX);
	attr->qkey_viol_cntr = UROCE_MIN(bad_qkeys, UINT16_MAX);
	attr->state = port->state;
	attr->phys_state = port->phys_state;
	attr->gid_tbl_len = 1;
	attr->port_cap_flags = port->capabilities;
	attr->pkey_tbl_len = UROCE_PKEYS;
	attr->lid = port->lid;
	attr->sm_lid = port->sm_lid;
	attr->lmc = port->lmc;
	attr->max_vl_num = EIGHT_VLS;
	attr->sm_sl = port->sm_sl;
	attr->subnet_timeout = port->subnet_timeout;
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->flags = 0;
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
		.phys_state = reply.port.link_up ? UROCE_PHYS_LINK_UP : UROCE_PHYS_DISABLED,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_256 + __builtin_ctz(reply.port.mtu / 256),
		.gid_tbl_len = UROCE_MAX_GIDS,
		.port_cap_flags = IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = uroce_context_conf(context)->is_strict ? UROCE_STRICT_MESSAGE
								     : UROCE_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = uroce_is_iwarp(context) ? 0 : IBV_QPF_GRH_REQUIRED,
	};
	if (uroce_is_infiniband(context))
		describe_infiniband(context, &reply.port.ib.port, attr);
	return 0;
}

int
uroce_query_port_ex(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		    size_t size)
{
	struct ibv_port_attr whole;
	int error = uroce_query_port(context, port_num, &whole);

	if (error == 0)
		copy_sized(attr, size, &whole, sizeof(whole));
	return uroce_debug_result(context, "ibv_query_port", error);
}

/* The port, with its GID table for `addresses`. On InfiniBand that has no IP address. */
static struct uroce_port_info
port_with_gids(struct ibv_context *context)
{
	struct uroce_port_info port = uroce_current_port(context);

	if (uroce_is_infiniband(context)) {
		memset(port.addresses, 0, sizeof(port.addresses));
		port.addresses[0].gid = uroce_ib_gid(&port.ib.port, port.guid);
		port.address_count = 1;
		port.interface = 0;
	}
	return port;
}

int
uroce_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	if (check_port(port_num) != 0)
		return EINVAL;
	if (index < 0 || index >= UROCE_MAX_GIDS)
		return uroce_fail(EINVAL, "GID index %d is outside 0 to %d", index,
				  UROCE_MAX_GIDS - 1);
	*gid = port_with_gids(context).addresses[index].gid;
	return 0;
}

static struct ibv_gid_entry
gid_entry(const struct uroce_port_info *port, uint32_t index)
{
	const struct uroce_address *address = &port->addresses[index];

	return (struct ibv_gid_entry){
		.gid = address->gid,
		.gid_index = index,
		.port_num = 1,
		.gid_type = port->network == UROCE_NETWORK_INFINIBAND ? IBV_GID_TYPE_IB
			    : address->framing == UROCE_FRAMING_GRH   ? IBV_GID_TYPE_ROCE_V1
								      : IBV_GID_TYPE_ROCE_V2,
		.ndev_ifindex = address->interface != 0 ? address->interface : port->interface,
	};
}

int
uroce_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		   struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct uroce_port_info port;

	if (flags != 0 || entry_size < sizeof(*entry) || port_num != 1 ||
	    gid_index >= UROCE_MAX_GIDS)
		return uroce_fail(EINVAL, "there is no GID %u on port %u, or the flags are not 0",
				  gid_index, port_num);
	port = port_with_gids(context);
	if (uroce_address_is_empty(&port.addresses[gid_index]))
		return uroce_fail(ENODATA, "GID %u is empty", gid_index);
	*entry = gid_entry(&port, gid_index);
	return 0;
}

int
uroce_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
		      size_t max_entries, uint32_t flags, size_t entry_size, size_t *count)
{
	const struct uroce_port_info port = port_with_gids(context);

	if (flags != 0 || entry_size < sizeof(*entries))
		return uroce_fail(EINVAL, "the flags are not 0, or an entry is too short");
	*count = 0;
	for (uint32_t i = 0; i < port.address_count; i++) {
		if (uroce_address_is_empty(&port.addresses[i]))
			continue;
		if (*count == max_entries)
			return uroce_fail(EINVAL, "the table has more than %zu GIDs", max_entries);
		*(struct ibv_gid_entry *)(void *)((char *)entries + (*count)++ * entry_size) =
			gid_entry(&port, i);
	}
	return 0;
}

int
uroce_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (uroce_is_infiniband(context)) {
		if (port_num != 1 || index < 0 || index >= UROCE_PKEYS)
			return uroce_fail(EINVAL, "the P_Keys are numbers 0 to %d of port 1",
					  UROCE_PKEYS - 1);
		*pkey = htobe16(uroce_current_port(context).ib.port.pkeys[index]);
		return 0;
	}
	if (port_num != 1 || index != 0)
		return uroce_fail(EINVAL, "the only P_Key is number 0 of port 1");
	*pkey = UROCE_PKEY_DEFAULT;
	return 0;
}

int
uroce_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey, int *index)
{
	if (port_num == 1 && uroce_is_infiniband(context)) {
		const struct uroce_ib_port port = uroce_current_port(context).ib.port;

		for (*index = 0; *index < UROCE_PKEYS; ++*index)
			if (port.pkeys[*index] == be16toh(pkey))
				return 0;
		return uroce_fail(ENOENT, "the port does not have P_Key %#x", be16toh(pkey));
	}
	if (port_num != 1 || pkey != UROCE_PKEY_DEFAULT)
		return uroce_fail(ENOENT, "the only P_Key is 0xffff, on port 1");
	*index = 0;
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
