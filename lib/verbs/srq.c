/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared receive queues. */
#include "verbs/objects.h"

#define KNOWN_FIELDS \
	(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | \
	 IBV_SRQ_INIT_ATTR_CQ)

struct ibv_srq *
uroce_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	struct ibv_pd *pd = attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL;
	struct uroce_command command = {.op = UROCE_CMD_CREATE_SRQ,
					.pd = UROCE_HANDLE_IN(context, pd, pd),
					.srq.attr = attr->attr};
	struct uroce_reply reply;
	struct uroce_user_srq *srq;

	if ((attr->comp_mask & ~KNOWN_FIELDS) || (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC))
		return uroce_fail_null(EOPNOTSUPP, "only basic and XRC SRQs are supported");
	if (type == IBV_SRQT_XRC) {
		if (attr->comp_mask != KNOWN_FIELDS || attr->xrcd == NULL)
			return uroce_fail_null(EINVAL,
					       "an XRC SRQ needs a PD, an XRC domain and a CQ");
		command.srq.xrcd = UROCE_HANDLE_IN(context, xrcd, attr->xrcd);
		command.srq.cq = UROCE_HANDLE_IN(context, cq, attr->cq);
	}
	srq = uroce_user_object_create(context, UROCE_KIND_SRQ, sizeof(*srq), &command, &reply);
	if (srq == NULL)
		return NULL;
	attr->attr = reply.srq;
	srq->ring = uroce_map_ring(context, &reply.rings[0]);
	uroce_lock_init(&srq->lock);
	srq->max_sge = reply.srq.max_sge;
	srq->ibv = (struct ibv_srq){.context = context,
				    .srq_context = attr->srq_context,
				    .pd = pd,
				    .handle = reply.handle};
	return &srq->ibv;
}

struct ibv_srq *
uroce_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_srq *srq = uroce_create_srq_ex(pd->context, &extended);

	attr->attr = extended.attr;
	return srq;
}

int
uroce_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int attr_mask)
{
	struct uroce_command command = {
		.op = UROCE_CMD_MODIFY_SRQ, .handle = srq->handle, .srq.attr = *attr};
	struct uroce_reply reply;

	if (attr_mask & ~IBV_SRQ_LIMIT)
		return uroce_fail(EINVAL,
				  "an SRQ cannot be resized; only IBV_SRQ_LIMIT can change");
	return attr_mask != 0 ? uroce_call(srq->context, &command, &reply) : 0;
}

int
uroce_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct uroce_command command = {.op = UROCE_CMD_QUERY_SRQ, .handle = srq->handle};
	struct uroce_reply reply;
	int error = uroce_call(srq->context, &command, &reply);

	if (error == 0)
		*attr = reply.srq;
	return error;
}

int
uroce_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num)
{
	*srq_num = srq->handle;
	return 0;
}

int
uroce_destroy_srq(struct ibv_srq *srq)
{
	return uroce_user_object_destroy(srq->context, &uroce_user_srq(srq)->base);
}
