/* SPDX-License-Identifier: BSD-3-Clause */

/* The control verbs that are uroce's own under another name. */
#include "drop_in.h"

#define RETURNS_OBJECT(type, name, parameters, arguments) \
	struct type *ibv_##name parameters \
	{ \
		return OBJECT(uroce_##name arguments); \
	}
#define RETURNS_STATUS(name, parameters, arguments) \
	int ibv_##name parameters \
	{ \
		return STATUS(uroce_##name arguments); \
	}

/* clang-format off */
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
RETURNS_STATUS(destroy_cq, (struct ibv_cq *cq), (cq))

RETURNS_STATUS(query_qp,
	       (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		struct ibv_qp_init_attr *init_attr),
	       (qp, attr, attr_mask, init_attr))
RETURNS_OBJECT(ibv_qp, create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr),
	       (pd, qp_init_attr))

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
RETURNS_STATUS(destroy_ah, (struct ibv_ah *ah), (ah))
RETURNS_STATUS(attach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
	       (qp, gid, lid))
RETURNS_STATUS(detach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
	       (qp, gid, lid))
/* clang-format on */

int
ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
		    struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	return STATUS(uroce_init_ah_from_wc(context, port_num, wc, grh, ah_attr)) == 0 ? 0 : -1;
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	return ibv_reg_mr_iova(pd, addr, length, iova, (int)access);
}

int
ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	return uroce_get_cq_event(channel, cq, cq_context);
}

void
ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	uroce_ack_cq_events(cq, nevents);
}

/* The end of the socket is the daemon's death. It is told once as an event, and then as EIO. */
int
ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (uroce_get_async_event(context, event) == 0) {
		if (event->event_type >= IBV_EVENT_QP_FATAL &&
		    event->event_type <= IBV_EVENT_QP_ACCESS_ERR)
			drop_in_tell_qp(context, event->element.qp->qp_num);
		return 0;
	}
	if (errno != EIO ||
	    __atomic_exchange_n(&uroce_user_context(context)->told_fatal, true, __ATOMIC_RELAXED))
		return -1;
	*event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
	return 0;
}

void
ibv_ack_async_event(struct ibv_async_event *event)
{
	if (event->event_type != IBV_EVENT_DEVICE_FATAL)
		uroce_ack_async_event(event);
}

/* Regions follow addresses and not pages, so a fork cannot disturb them. */
int
ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status
ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

/* Only a message's last word is promised to come last. */
int
ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}
