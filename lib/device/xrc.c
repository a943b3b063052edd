/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/xrc.h"

/* Visits each opening of a shared domain. */
#define FOR_EACH_OPENING(xrcd, lane, number) \
	LIST_FOREACH(xrcd, &(lane)->shared_xrcds, link) \
		if ((xrcd)->domain == (number))

static const struct uroce_device_xrcd *
find_by_file(const struct uroce_context *context, const struct uroce_xrc_file *file)
{
	const struct uroce_device_xrcd *xrcd;

	LIST_FOREACH(xrcd, &context->lane->shared_xrcds, link)
		if (uroce_xrc_file_equal(&xrcd->file, file) && xrcd->context->vf == context->vf &&
		    xrcd->context->arenas.process->uid == context->arenas.process->uid)
			break;
	return xrcd;
}

int
uroce_cmd_create_xrcd(struct uroce_context *context, const struct uroce_command *command,
		      struct uroce_reply *reply)
{
	bool is_shared = !uroce_xrc_file_equal(&command->xrcd.file, &(struct uroce_xrc_file){0});
	const struct uroce_device_xrcd *other =
		is_shared ? find_by_file(context, &command->xrcd.file) : NULL;
	struct uroce_lane *lane = context->lane;
	struct uroce_device_xrcd *xrcd;

	/* The errors are Linux's. */
	if (is_shared && other == NULL && !command->xrcd.may_create)
		return uroce_fail(EAGAIN, "the file has no XRC domain, and O_CREAT was not given");
	if (other != NULL && command->xrcd.must_create)
		return uroce_fail(EINVAL,
				  "the file has an XRC domain already, and O_EXCL was given");
	xrcd = uroce_object_create(context, UROCE_KIND_XRCD, sizeof(*xrcd));
	if (xrcd == NULL)
		return ENOMEM;
	lane->last_xrc_domain = lane->last_xrc_domain % UINT32_MAX + 1;
	xrcd->context = context;
	xrcd->domain = other != NULL ? other->domain : lane->last_xrc_domain;
	xrcd->is_shared = is_shared;
	xrcd->file = command->xrcd.file;
	if (is_shared) {
		LIST_INSERT_HEAD(&lane->shared_xrcds, xrcd, link);
		context->shared_xrcd_count++;
	}
	reply->handle = xrcd->object.id;
	return 0;
}

static bool
has_domain_open(const struct uroce_context *context, uint32_t domain)
{
	const struct uroce_device_xrcd *xrcd;

	FOR_EACH_OPENING(xrcd, context->lane, domain)
	{
		if (xrcd->context == context)
			return true;
	}
	return false;
}

/* The QPs that were last used for this context's SRQs go back to one of their holders. */
void
uroce_release_xrcd(struct uroce_context *context, void *object)
{
	struct uroce_device_xrcd *xrcd = object, *other;
	struct uroce_xrc_holder *holder;

	if (!xrcd->is_shared)
		return;
	LIST_REMOVE(xrcd, link);
	context->shared_xrcd_count--;
	if (has_domain_open(context, xrcd->domain))
		return;
	FOR_EACH_OPENING(other, context->lane, xrcd->domain)
	{
		LIST_FOREACH(holder, &other->context->xrc_holders, context_link)
			if (holder->qp->xrcd == xrcd->domain &&
			    holder->qp->context == &context->core)
				uroce_qp_move(holder->qp, &other->context->core);
	}
}

static void
tell_holders(struct uroce_core_qp *qp, enum ibv_event_type type)
{
	const struct uroce_xrc_holder *holder;

	LIST_FOREACH(holder, &uroce_device_qp_of(qp)->holders, qp_link)
		uroce_raise_event(&holder->context->core, holder->context->core.async, type,
				  holder->cookie);
}

int
uroce_xrc_hold(struct uroce_context *context, struct uroce_core_qp *qp,
	       const struct uroce_command *command)
{
	struct uroce_device_qp *own = uroce_device_qp_of(qp);
	struct uroce_xrc_holder *holder;

	if (uroce_quota_take(context->arenas.process->quota, UROCE_RES_OBJECTS, 1) != 0)
		return ENOMEM;
	holder = malloc(sizeof(*holder));
	if (holder == NULL) {
		uroce_quota_give(context->arenas.process->quota, UROCE_RES_OBJECTS, 1);
		return uroce_fail(ENOMEM, "no memory for another XRC QP");
	}
	*holder = (struct uroce_xrc_holder){
		.qp = qp, .context = context, .xrcd = command->qp.xrcd, .cookie = command->cookie};
	LIST_INSERT_HEAD(&own->holders, holder, qp_link);
	LIST_INSERT_HEAD(&context->xrc_holders, holder, context_link);
	uroce_object_use(context, UROCE_KIND_XRCD, holder->xrcd, 1);
	qp->lane->tell_holders = tell_holders;
	qp->has_holders = true;
	return 0;
}

int
uroce_cmd_open_qp(struct uroce_context *context, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	const struct uroce_device_xrcd *xrcd =
		uroce_object_find(context, UROCE_KIND_XRCD, command->qp.xrcd);
	struct uroce_core_qp *qp = uroce_lane_find_qp(context->lane, command->handle);

	if (xrcd == NULL)
		return EINVAL;
	if (qp == NULL || qp->xrcd != xrcd->domain)
		return uroce_fail(EINVAL, "the XRC domain has no receiving QP %#x",
				  command->handle);
	reply->handle = qp->qpn;
	reply->qp.qp_state = qp->state;
	return uroce_xrc_hold(context, qp, command);
}

struct uroce_xrc_holder *
uroce_xrc_find_holder(const struct uroce_context *context, struct uroce_core_qp *qp,
		      uint32_t cookie)
{
	struct uroce_xrc_holder *holder, *found = NULL;

	LIST_FOREACH(holder, &uroce_device_qp_of(qp)->holders, qp_link)
		if (holder->context == context && (found == NULL || holder->cookie == cookie))
			found = holder;
	return found;
}

static void
change_owner(struct uroce_device_qp *qp, struct uroce_context *owner)
{
	qp->owner->arenas.process->had_traffic |= uroce_qp_has_had_traffic(qp->core);
	qp->owner->qp_count--;
	LIST_REMOVE(qp, link);
	qp->owner = owner;
	owner->qp_count++;
	LIST_INSERT_HEAD(&owner->qps, qp, link);
}

void
uroce_xrc_let_go(struct uroce_xrc_holder *holder)
{
	struct uroce_context *context = holder->context;
	struct uroce_core_qp *qp = holder->qp;
	struct uroce_device_qp *own = uroce_device_qp_of(qp);

	LIST_REMOVE(holder, qp_link);
	LIST_REMOVE(holder, context_link);
	uroce_object_use(context, UROCE_KIND_XRCD, holder->xrcd, -1);
	uroce_quota_give(context->arenas.process->quota, UROCE_RES_OBJECTS, 1);
	free(holder);
	if (!LIST_EMPTY(&own->holders)) {
		change_owner(own, LIST_FIRST(&own->holders)->context);
		return;
	}
	/* Another process's receive that the QP has taken must still complete. */
	uroce_qp_move(qp, &own->owner->core);
	uroce_object_destroy(own->owner, UROCE_KIND_QP, qp);
}

static bool
has_srq(const struct uroce_core_context *context, uint32_t domain, uint32_t srqn)
{
	const struct uroce_srq *srq = uroce_table_find(&context->srqs, srqn);

	return srq != NULL && srq->xrcd == domain;
}

static struct uroce_core_context *
find_srq(const struct uroce_lane *lane, uint32_t domain, uint32_t srqn)
{
	const struct uroce_device_xrcd *xrcd;

	FOR_EACH_OPENING(xrcd, lane, domain)
	{
		if (has_srq(&xrcd->context->core, domain, srqn))
			return &xrcd->context->core;
	}
	return NULL;
}

struct uroce_core_context *
uroce_xrc_find_srq(const struct uroce_lane *lane, const struct uroce_core_qp *qp, uint32_t srqn)
{
	return has_srq(qp->context, qp->xrcd, srqn) ? qp->context : find_srq(lane, qp->xrcd, srqn);
}

uint32_t
uroce_xrc_next_srqn(const struct uroce_device_xrcd *xrcd)
{
	struct uroce_lane *lane = xrcd->context->lane;
	uint32_t srqn;

	/* A table never uses the first two numbers, or the last. */
	do
		srqn = ++lane->last_shared_srqn % UROCE_TABLE_ID_MASK;
	while (srqn < 2 || !uroce_table_has_slot_for(&xrcd->context->core.srqs, srqn) ||
	       find_srq(lane, xrcd->domain, srqn) != NULL);
	return srqn;
}

static void
fail_takers(const struct uroce_context *context, const struct uroce_rq *rq)
{
	const struct uroce_xrc_holder *holder;

	LIST_FOREACH(holder, &context->xrc_holders, context_link) {
		if (holder->qp->recv.rq == rq) {
			uroce_qp_on_srq_destroyed(holder->qp);
			uroce_transport_commit(&context->lane->transport);
		}
	}
}

void
uroce_xrc_on_srq_destroyed(struct uroce_context *context, const struct uroce_device_srq *srq)
{
	const struct uroce_device_xrcd *xrcd;

	fail_takers(context, &srq->srq.rq);
	/* A context that has left its lane has no shared domain, and must not look at the list. */
	if (context->shared_xrcd_count == 0)
		return;
	FOR_EACH_OPENING(xrcd, context->lane, srq->srq.xrcd)
	{
		fail_takers(xrcd->context, &srq->srq.rq);
	}
}

void
uroce_xrc_leave_domains(struct uroce_context *context)
{
	struct uroce_device_xrcd *xrcd;
	struct uroce_device_srq *srq;

	if (context->shared_xrcd_count == 0)
		return;
	UROCE_TABLE_FOREACH(srq, &context->core.srqs)
		if (srq->xrcd != 0)
			uroce_object_destroy(context, UROCE_KIND_SRQ, srq);
	UROCE_TABLE_FOREACH(xrcd, &context->xrcds)
		uroce_object_destroy(context, UROCE_KIND_XRCD, xrcd);
}

bool
uroce_xrc_has_suspended(const struct uroce_context *context)
{
	const struct uroce_device_xrcd *other;

	if (context->shared_xrcd_count != 0)
		LIST_FOREACH(other, &context->lane->shared_xrcds, link)
			if (other->context->core.suspended &&
			    has_domain_open(context, other->domain))
				return true;
	return false;
}
