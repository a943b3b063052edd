/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The exported verbs. Each is the call of lib/verbs under libibverbs's name and its convention for
 * failure, or else an RNIC's. The rest are inline in verbs.h, and go through the context.
 */
#include "verbs/verbs.h"

#include "rnic.h"
#include "verbs/log.h"

/* verbs.h makes macros of these names, which call the functions defined here. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

static int
log_status(const char *call, int error)
{
	if (error != 0)
		uroce_debug_failure(call);
	return error;
}

static void *
log_object(const char *call, void *object)
{
	if (object == NULL)
		uroce_debug_failure(call);
	return object;
}

#define RETURNS_OBJECT(type, name, parameters, arguments) \
	struct type *ibv_##name parameters \
	{ \
		RNIC_FORWARD(ibv_##name, arguments); \
		return log_object(__func__, uroce_##name arguments); \
	}
#define RETURNS_STATUS(name, parameters, arguments) \
	int ibv_##name parameters \
	{ \
		RNIC_FORWARD(ibv_##name, arguments); \
		return log_status(__func__, uroce_##name arguments); \
	}
#define RETURNS_MINUS_ONE(name, parameters, arguments) \
	int ibv_##name parameters \
	{ \
		RNIC_FORWARD(ibv_##name, arguments); \
		return log_status(__func__, uroce_##name arguments) == 0 ? 0 : -1; \
	}

/* clang-format off */
RETURNS_STATUS(query_device, (struct ibv_context *context, struct ibv_device_attr *device_attr),
	       (context, device_attr))
RETURNS_MINUS_ONE(query_gid,
		  (struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid),
		  (context, port_num, index, gid))
RETURNS_MINUS_ONE(query_pkey,
		  (struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey),
		  (context, port_num, index, pkey))

RETURNS_OBJECT(ibv_pd, alloc_pd, (struct ibv_context *context), (context))
RETURNS_STATUS(dealloc_pd, (struct ibv_pd *pd), (pd))
RETURNS_OBJECT(ibv_mr, reg_mr, (struct ibv_pd *pd, void *addr, size_t length, int access),
	       (pd, addr, length, access))
RETURNS_OBJECT(ibv_mr, reg_mr_iova,
	       (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access),
	       (pd, addr, length, iova, access))
RETURNS_STATUS(rereg_mr,
	       (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access),
	       (mr, flags, pd, addr, length, access))
RETURNS_STATUS(dereg_mr, (struct ibv_mr *mr), (mr))

RETURNS_OBJECT(ibv_comp_channel, create_comp_channel, (struct ibv_context *context), (context))
RETURNS_STATUS(destroy_comp_channel, (struct ibv_comp_channel *channel), (channel))
RETURNS_OBJECT(ibv_cq, create_cq,
	       (struct ibv_context *context, int cqe, void *cq_context,
		struct ibv_comp_channel *channel, int comp_vector),
	       (context, cqe, cq_context, channel, comp_vector))
RETURNS_STATUS(resize_cq, (struct ibv_cq *cq, int cqe), (cq, cqe))
RETURNS_STATUS(destroy_cq, (struct ibv_cq *cq), (cq))

RETURNS_STATUS(query_qp,
	       (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		struct ibv_qp_init_attr *init_attr),
	       (qp, attr, attr_mask, init_attr))
RETURNS_OBJECT(ibv_qp, create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr),
	       (pd, qp_init_attr))
RETURNS_STATUS(destroy_qp, (struct ibv_qp *qp), (qp))
RETURNS_STATUS(query_ece, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece))
RETURNS_STATUS(set_ece, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece))

RETURNS_OBJECT(ibv_srq, create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr),
	       (pd, srq_init_attr))
RETURNS_STATUS(modify_srq, (struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask),
	       (srq, srq_attr, srq_attr_mask))
RETURNS_STATUS(query_srq, (struct ibv_srq *srq, struct ibv_srq_attr *srq_attr), (srq, srq_attr))
RETURNS_STATUS(destroy_srq, (struct ibv_srq *srq), (srq))

RETURNS_OBJECT(ibv_ah, create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr))
RETURNS_OBJECT(ibv_ah, create_ah_from_wc,
	       (struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port_num),
	       (pd, wc, grh, port_num))
RETURNS_MINUS_ONE(init_ah_from_wc,
		  (struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
		   struct ibv_grh *grh, struct ibv_ah_attr *ah_attr),
		  (context, port_num, wc, grh, ah_attr))
RETURNS_STATUS(destroy_ah, (struct ibv_ah *ah), (ah))
RETURNS_STATUS(attach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
	       (qp, gid, lid))
RETURNS_STATUS(detach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
	       (qp, gid, lid))
/* clang-format on */

/* This symbol takes the older, shorter structure. */
int
ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *attr)
{
	RNIC_FORWARD(ibv_query_port, (context, port_num, attr));
	return uroce_query_port_ex(context, port_num, (struct ibv_port_attr *)attr,
				   offsetof(struct ibv_port_attr, port_cap_flags2));
}

int
_ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	int error;

	RNIC_FORWARD(_ibv_query_gid_ex, (context, port_num, gid_index, entry, flags, entry_size));
	error = uroce_query_gid_ex(context, port_num, gid_index, entry, flags, entry_size);
	/* Programs walk the whole table, so an empty entry is no failure to log. */
	return error == ENODATA ? error : log_status(__func__, error);
}

ssize_t
_ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
		     uint32_t flags, size_t entry_size)
{
	size_t count;
	int error;

	RNIC_FORWARD(_ibv_query_gid_table, (context, entries, max_entries, flags, entry_size));
	error = uroce_query_gid_table(context, entries, max_entries, flags, entry_size, &count);
	return log_status(__func__, error) == 0 ? (ssize_t)count : -error;
}

/*
 * Not in verbs.h, though ibv_devinfo and pyverbs call it. RoCEv1 is 0 and RoCEv2 is 1. Its version
 * changes with rdma-core's release, so ours has none.
 */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       unsigned int *type);

int
ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		   unsigned int *type)
{
	struct ibv_gid_entry entry;
	int error = _ibv_query_gid_ex(context, port_num, index, &entry, 0, sizeof(entry));

	*type = error == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return error == 0 || error == ENODATA ? 0 : -1;
}

int
ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	int index = -1;

	RNIC_FORWARD(ibv_get_pkey_index, (context, port_num, pkey));
	log_status(__func__, uroce_get_pkey_index(context, port_num, pkey, &index));
	return index;
}

/* The provider logs this one itself, since librdmacm's transitions fail there too. */
int
ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	RNIC_FORWARD(ibv_modify_qp, (qp, attr, attr_mask));
	return uroce_modify_qp(qp, attr, attr_mask);
}

struct ibv_qp_ex *
ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	RNIC_FORWARD(ibv_qp_to_qp_ex, (qp));
	return uroce_qp_to_qp_ex(qp);
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	RNIC_FORWARD(ibv_reg_mr_iova2, (pd, addr, length, iova, access));
	return ibv_reg_mr_iova(pd, addr, length, iova, (int)access);
}

int
ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	RNIC_FORWARD(ibv_get_cq_event, (channel, cq, cq_context));
	return uroce_get_cq_event(channel, cq, cq_context);
}

void
ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	RNIC_FORWARD_VOID(ibv_ack_cq_events, (cq, nevents));
	uroce_ack_cq_events(cq, nevents);
}

int
ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	RNIC_FORWARD(ibv_get_async_event, (context, event));
	return uroce_get_async_event(context, event);
}

void
ibv_ack_async_event(struct ibv_async_event *event)
{
	RNIC_FORWARD_VOID(ibv_ack_async_event, (event));
	uroce_ack_async_event(event);
}

/* Our regions follow addresses and not pages, so a fork can disturb only an RNIC's. */
int
ibv_fork_init(void)
{
	return rnic_load() ? RNIC(ibv_fork_init)() : 0;
}

enum ibv_fork_status
ibv_is_fork_initialized(void)
{
	return rnic_load() ? RNIC(ibv_is_fork_initialized)() : IBV_FORK_UNNEEDED;
}

/* The only promise of order is that a message's last word is placed last. */
int
ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	RNIC_FORWARD(ibv_query_qp_data_in_order, (qp, op, flags));
	return 0;
}
