/* SPDX-License-Identifier: BSD-3-Clause */

/* A fabric on uroce's own verbs and its client of the connection manager. */
#include <sched.h>

#include "fabric/fabric.h"
#include "verbs/cma.h"
#include "verbs/verbs.h"

static_assert(UROCE_SERVICE_QKEY == RDMA_UDP_QKEY, "a SIDR_REP names the services' Q_Key");

/* One id in RDMA_PS_UDP, on a channel of its own. Destroying the channel destroys the id. */
struct lookup {
	struct uroce_lookup lookup;
	struct ibv_comp_channel *channel;
	struct uroce_cma_id id;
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

static struct uroce_lookup *
abandon(struct lookup *lookup)
{
	end_lookup(&lookup->lookup);
	return NULL;
}

static struct lookup *
start(struct ibv_context *context)
{
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	if (lookup == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a look-up");
	lookup->channel = uroce_create_cm_channel(context);
	if (lookup->channel == NULL ||
	    uroce_cma_create_id(&lookup->id, lookup->channel, RDMA_PS_UDP) != 0)
		return (struct lookup *)abandon(lookup);
	lookup->lookup.fd = lookup->channel->fd;
	return lookup;
}

static struct uroce_lookup *
listen_on(struct uroce_fabric *fabric, uint16_t port)
{
	struct lookup *lookup = start(fabric->context);

	if (lookup == NULL)
		return NULL;
	if (uroce_cma_bind_port(&lookup->id, port) != 0 || uroce_cma_listen(&lookup->id, 0) != 0)
		return abandon(lookup);
	return &lookup->lookup;
}

static struct uroce_user_events *
events_of(const struct lookup *lookup)
{
	return uroce_user_channel(lookup->channel)->events;
}

static int
take_event(const struct lookup *lookup, struct uroce_event *raw)
{
	int error = uroce_events_poll(events_of(lookup), raw);

	return error == EIO ? uroce_fail(ENODEV, "the daemon has gone") : error;
}

static int
answer(struct uroce_lookup *listener, uint32_t qp_num)
{
	struct lookup *lookup = (struct lookup *)listener;
	struct uroce_cma_event event;
	struct uroce_cma_id request;
	struct uroce_event raw;
	int error = take_event(lookup, &raw);

	/* A failure to reply is like the loss of the reply: the client asks again. */
	if (error == 0 && uroce_cma_take_request(&request, &lookup->id, &raw, &event) == 0) {
		uroce_cma_accept(&request, &(struct rdma_conn_param){.qp_num = qp_num});
		uroce_cma_destroy_id(&request, events_of(lookup));
	}
	return error;
}

static struct uroce_lookup *
resolve(struct uroce_fabric *fabric, const char *address, uint16_t port)
{
	struct lookup *lookup = start(fabric->context);

	if (lookup == NULL)
		return NULL;
	if (uroce_cma_set_destination(&lookup->id, address, port) != 0 ||
	    uroce_cma_connect(&lookup->id, &(struct rdma_conn_param){0}) != 0)
		return abandon(lookup);
	return &lookup->lookup;
}

static int
resolved(struct uroce_lookup *asked, struct uroce_service_route *route)
{
	struct lookup *lookup = (struct lookup *)asked;
	struct uroce_cma_event event;
	struct uroce_event raw;
	int error = take_event(lookup, &raw);

	if (error == 0)
		error = uroce_cma_process_event(&lookup->id, &raw, &event);
	return error != 0 ? error : uroce_fabric_lookup_result(&event.cm, route);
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

/* The daemon may need this CPU. An embedded engine needs only to be polled. */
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
