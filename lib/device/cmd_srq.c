/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared receive queues. */
#include "device/xrc.h"
#include "queue/doorbell.h"

struct uroce_block *
uroce_rq_alloc_ring(struct uroce_context *context, struct uroce_rq *rq, uint32_t *max_wr,
		    uint32_t *max_sge, struct uroce_ring_place *place)
{
	struct uroce_block *block;

	rq->max_sge = *max_sge = UROCE_MAX(*max_sge, 1);
	block = uroce_arenas_alloc_ring(&context->arenas, *max_wr,
					sizeof(struct uroce_recv_wqe) +
						rq->max_sge * sizeof(struct ibv_sge),
					&rq->ring, place);
	if (block != NULL) {
		*max_wr = rq->ring.capacity;
		uroce_work_ignore(&rq->ring);
	}
	return block;
}

static void
use_others(struct uroce_context *context, const struct uroce_device_srq *own, int change)
{
	const struct uroce_srq *srq = &own->srq;

	uroce_object_use(context, UROCE_KIND_PD, srq->rq.pd, change);
	uroce_object_use(context, UROCE_KIND_XRCD, own->xrcd, change);
	if (srq->rq.cq != NULL)
		srq->rq.cq->object.users += change;
}

int
uroce_cmd_create_srq(struct uroce_context *context, const struct uroce_command *command,
		     struct uroce_reply *reply)
{
	struct ibv_srq_attr attr = command->srq.attr;
	const struct uroce_device_xrcd *xrcd = NULL;
	struct uroce_device_srq *own;
	struct uroce_srq *srq;
	struct uroce_cq *cq = NULL;

	if (attr.max_wr == 0)
		return uroce_fail(EINVAL, "an SRQ needs a max_wr of at least 1");
	if (uroce_check_limit("max_wr", attr.max_wr, UROCE_MAX_WR) != 0 ||
	    uroce_check_limit("max_sge", attr.max_sge, UROCE_MAX_SGE) != 0 ||
	    uroce_object_find(context, UROCE_KIND_PD, command->pd) == NULL)
		return EINVAL;
	if (command->srq.xrcd != 0 &&
	    ((xrcd = uroce_object_find(context, UROCE_KIND_XRCD, command->srq.xrcd)) == NULL ||
	     (cq = uroce_object_find(context, UROCE_KIND_CQ, command->srq.cq)) == NULL))
		return EINVAL;

	if (xrcd != NULL && xrcd->is_shared)
		context->core.srqs.last_id = uroce_xrc_next_srqn(xrcd) - 1;
	own = uroce_object_create(context, UROCE_KIND_SRQ, sizeof(*own));
	if (own == NULL)
		return ENOMEM;
	srq = &own->srq;
	srq->rq.pd = command->pd;
	srq->xrcd = xrcd != NULL ? xrcd->domain : 0;
	own->xrcd = command->srq.xrcd;
	srq->rq.cq = cq;
	srq->rq.cookie = command->cookie;
	use_others(context, own, 1);
	own->block = uroce_rq_alloc_ring(context, &srq->rq, &attr.max_wr, &attr.max_sge,
					 &reply->rings[0]);
	if (own->block == NULL) {
		uroce_object_destroy(context, UROCE_KIND_SRQ, srq);
		return ENOMEM;
	}
	reply->handle = srq->object.id;
	reply->srq = attr;
	return 0;
}

int
uroce_cmd_modify_srq(struct uroce_context *context, const struct uroce_command *command,
		     struct uroce_reply *reply)
{
	struct uroce_srq *srq = uroce_object_find(context, UROCE_KIND_SRQ, command->handle);

	if (srq == NULL ||
	    uroce_check_limit("srq_limit", command->srq.attr.srq_limit, srq->rq.ring.capacity) != 0)
		return EINVAL;
	srq->rq.limit = command->srq.attr.srq_limit;
	return 0;
}

int
uroce_cmd_query_srq(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	const struct uroce_srq *srq = uroce_object_find(context, UROCE_KIND_SRQ, command->handle);

	if (srq == NULL)
		return EINVAL;
	reply->srq = (struct ibv_srq_attr){srq->rq.ring.capacity, srq->rq.max_sge, srq->rq.limit};
	return 0;
}

void
uroce_release_srq(struct uroce_context *context, void *object)
{
	struct uroce_device_srq *own = object;

	if (own->xrcd != 0)
		uroce_xrc_on_srq_destroyed(context, own);
	use_others(context, own, -1);
	uroce_arenas_free_ring(&context->arenas, own->block);
}
