/* SPDX-License-Identifier: BSD-3-Clause */

/* A fabric on uroce's own verbs. */
#include <sched.h>
#include <unistd.h>

#include "fabric/fabric.h"
#include "verbs/objects.h"

struct lookup {
	struct uroce_lookup lookup;
	struct ibv_comp_channel *channel;
	uint32_t handle;
};

static void
end_lookup(struct uroce_lookup *ended)
{
	struct lookup *lookup = (struct lookup *)ended;
	int error = errno;

	if (lookup->channel != NULL)
		uroce_destroy_comp_channel(lookup->channel);
	free(lookup);
	errno = error;
}

/* With `route`, connects; else listens. */
static struct uroce_lookup *
start(struct ibv_context *context, uint16_t port, struct uroce_cm_info *route)
{
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	if (lookup == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a look-up");
	lookup->channel = uroce_create_comp_channel(context);
	if (lookup->channel == NULL ||
	    uroce_cm_open(lookup->channel, UROCE_CM_PS_UDP, port, &lookup->handle) != 0 ||
	    uroce_cm_act(lookup->channel, lookup->handle,
			 route != NULL ? UROCE_CM_DO_CONNECT : UROCE_CM_DO_LISTEN, route) != 0) {
		end_lookup(&lookup->lookup);
		return NULL;
	}
	lookup->lookup.fd = lookup->channel->fd;
	return &lookup->lookup;
}

static struct uroce_lookup *
listen_on(struct uroce_fabric *fabric, uint16_t port)
{
	return start(fabric->context, port, NULL);
}

static int
take_event(const struct uroce_lookup *lookup, struct uroce_event *event)
{
	int error = uroce_events_poll(
		uroce_user_channel(((const struct lookup *)lookup)->channel)->events, event);

	return error == EIO ? uroce_fail(ENODEV, "the daemon has gone") : error;
}

static int
answer(struct uroce_lookup *listener, uint32_t qp_num)
{
	struct ibv_comp_channel *channel = ((struct lookup *)listener)->channel;
	struct uroce_cm_info info = {.params = {.qpn = qp_num, .qkey = UROCE_SERVICE_QKEY}};
	struct uroce_event event;
	int error = take_event(listener, &event);

	if (error != 0)
		return error;
	/* An answer that fails is as one that is lost. */
	uroce_cm_act(channel, event.cookie, UROCE_CM_DO_ACCEPT, &info);
	uroce_cm_act(channel, event.cookie, UROCE_CM_DO_DESTROY, NULL);
	return 0;
}

static struct uroce_lookup *
resolve(struct uroce_fabric *fabric, const char *address, uint16_t port)
{
	struct uroce_cm_info route;

	return uroce_cm_route(fabric->context, address, port, &route) == 0
		       ? start(fabric->context, 0, &route)
		       : NULL;
}

static int
resolved(struct uroce_lookup *asked, struct uroce_service_route *route)
{
	struct lookup *lookup = (struct lookup *)asked;
	struct uroce_cm_info info = {0};
	struct uroce_event event;
	int error = take_event(asked, &event);

	if (error == 0)
		error = uroce_cm_act(lookup->channel, lookup->handle, UROCE_CM_DO_QUERY, &info);
	if (error != 0)
		return error;
	if (event.type != UROCE_CM_ESTABLISHED)
		return uroce_fail(info.status < 0 ? ETIMEDOUT : ECONNREFUSED, "no service");
	*route = (struct uroce_service_route){
		{.grh = {.dgid = info.remote.gid, .sgid_index = info.gid_index},
		 .is_global = 1,
		 .port_num = 1},
		info.params.qpn};
	return 0;
}

static struct ibv_qp *
create_masked_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return uroce_create_qp_ex(
		pd->context,
		&(struct ibv_qp_init_attr_ex){attr->qp_context, attr->send_cq, attr->recv_cq,
					      attr->srq, attr->cap, attr->qp_type, attr->sq_sig_all,
					      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
					      pd, .create_flags = UROCE_QP_CREATE_MASKED_ATOMICS});
}

static void
progress(struct uroce_fabric *fabric)
{
	struct uroce_backend *backend = uroce_user_context(fabric->context)->backend;

	if (backend->poll_engine != NULL)
		backend->poll_engine(backend);
	else
		sched_yield();
}

struct uroce_fabric *
uroce_fabric_open(struct ibv_context *context)
{
	static const struct uroce_fabric_ops ops = {
		.query_device = uroce_query_device,
		.query_port = uroce_query_port,
		.alloc_pd = uroce_alloc_pd,
		.dealloc_pd = uroce_dealloc_pd,
		.reg_mr = uroce_reg_mr,
		.dereg_mr = uroce_dereg_mr,
		.create_comp_channel = uroce_create_comp_channel,
		.destroy_comp_channel = uroce_destroy_comp_channel,
		.get_cq_event = uroce_get_cq_event,
		.ack_cq_events = uroce_ack_cq_events,
		.create_cq = uroce_create_cq,
		.destroy_cq = uroce_destroy_cq,
		.create_srq = uroce_create_srq,
		.destroy_srq = uroce_destroy_srq,
		.create_qp = uroce_create_qp,
		.modify_qp = uroce_modify_qp,
		.destroy_qp = uroce_destroy_qp,
		.init_ah_from_wc = uroce_init_ah_from_wc,
		.create_ah = uroce_create_ah,
		.destroy_ah = uroce_destroy_ah,
		.try_create_ah = uroce_try_create_ah,
		.create_masked_qp = create_masked_qp,
		.alloc = uroce_alloc,
		.free = uroce_free,
		.listen = listen_on,
		.answer = answer,
		.resolve = resolve,
		.resolved = resolved,
		.end_lookup = end_lookup,
	};
	struct uroce_fabric *fabric = uroce_fabric_create(&ops, context, 1);

	if (fabric != NULL)
		fabric->progress = progress;
	return fabric;
}
