/* SPDX-License-Identifier: BSD-3-Clause */

/* A fabric on the system's libibverbs and librdmacm. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#include "fabric/system.h"

struct lookup {
	struct uroce_lookup lookup;
	struct uroce_fabric *fabric;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
};

static void
end_lookup(struct uroce_lookup *ended)
{
	struct lookup *lookup = (struct lookup *)ended;

	if (lookup->id != NULL)
		rdma_destroy_id(lookup->id);
	if (lookup->channel != NULL)
		rdma_destroy_event_channel(lookup->channel);
	free(lookup);
}

static struct uroce_lookup *
abandon(struct lookup *lookup, int error)
{
	end_lookup(&lookup->lookup);
	errno = error;
	return NULL;
}

static struct lookup *
start(struct uroce_fabric *fabric)
{
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	if (lookup == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a look-up");
	lookup->fabric = fabric;
	if ((lookup->channel = rdma_create_event_channel()) == NULL ||
	    rdma_create_id(lookup->channel, &lookup->id, NULL, RDMA_PS_UDP) != 0)
		return (struct lookup *)abandon(
			lookup,
			uroce_fabric_fail(fabric, errno, "use RDMA CM, which needs rdma_ucm"));
	lookup->lookup.fd = lookup->channel->fd;
	fcntl(lookup->lookup.fd, F_SETFL, O_NONBLOCK);
	return lookup;
}

static struct uroce_lookup *
listen_on(struct uroce_fabric *fabric, uint16_t port)
{
	struct lookup *lookup = start(fabric);
	int error;

	if (lookup == NULL)
		return NULL;
	error = uroce_system_listen(fabric, lookup->id, port);
	return error == 0 ? &lookup->lookup : abandon(lookup, error);
}

static int
answer(struct uroce_lookup *listener, uint32_t qp_num)
{
	struct lookup *lookup = (struct lookup *)listener;
	struct rdma_cm_event *event;
	struct rdma_cm_id *request;

	if (rdma_get_cm_event(lookup->channel, &event) != 0)
		return EAGAIN;
	request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : NULL;
	if (request != NULL && uroce_system_is_on_port(lookup->fabric, request))
		rdma_accept(request, &(struct rdma_conn_param){.qp_num = qp_num});
	rdma_ack_cm_event(event);
	if (request != NULL)
		rdma_destroy_id(request);
	return 0;
}

static struct uroce_lookup *
resolve(struct uroce_fabric *fabric, const char *address, uint16_t port)
{
	struct lookup *lookup = start(fabric);
	int error;

	if (lookup == NULL)
		return NULL;
	error = uroce_system_resolve(fabric, lookup->id, address, port);
	return error == 0 ? &lookup->lookup : abandon(lookup, error);
}

static int
resolved(struct uroce_lookup *asked, struct uroce_service_route *route)
{
	struct lookup *lookup = (struct lookup *)asked;
	struct rdma_cm_event *event;
	int error = EAGAIN;

	while (error == EAGAIN && rdma_get_cm_event(lookup->channel, &event) == 0) {
		if (event->event == RDMA_CM_EVENT_ESTABLISHED ||
		    event->event == RDMA_CM_EVENT_UNREACHABLE)
			error = uroce_fabric_lookup_result(event, route);
		else
			error = uroce_system_advance(lookup->fabric, event,
						     &(struct rdma_conn_param){0});
		rdma_ack_cm_event(event);
	}
	return error;
}

/* verbs.h makes macros of these two. */
static int
query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	return ibv_query_port(context, port, attr);
}

static struct ibv_mr *
reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr(pd, addr, length, access);
}

static int
init_ah_from_wc(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
		const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	return ibv_init_ah_from_wc(context, port, (struct ibv_wc *)wc, (struct ibv_grh *)grh, attr);
}

static const struct uroce_fabric_ops ops = {
	.query_device = ibv_query_device,
	.query_port = query_port,
	.alloc_pd = ibv_alloc_pd,
	.dealloc_pd = ibv_dealloc_pd,
	.reg_mr = reg_mr,
	.dereg_mr = ibv_dereg_mr,
	.create_comp_channel = ibv_create_comp_channel,
	.destroy_comp_channel = ibv_destroy_comp_channel,
	.get_cq_event = ibv_get_cq_event,
	.ack_cq_events = ibv_ack_cq_events,
	.create_cq = ibv_create_cq,
	.destroy_cq = ibv_destroy_cq,
	.create_srq = ibv_create_srq,
	.destroy_srq = ibv_destroy_srq,
	.create_qp = ibv_create_qp,
	.modify_qp = ibv_modify_qp,
	.destroy_qp = ibv_destroy_qp,
	.init_ah_from_wc = init_ah_from_wc,
	.create_ah = ibv_create_ah,
	.destroy_ah = ibv_destroy_ah,
	.try_create_ah = ibv_create_ah,
	.listen = listen_on,
	.answer = answer,
	.resolve = resolve,
	.resolved = resolved,
	.end_lookup = end_lookup,
	.close_device = ibv_close_device,
};

static struct ibv_context *
open_named(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), *device = NULL;
	struct ibv_context *context = NULL;
	char known[256] = "";

	for (int i = 0; devices != NULL && devices[i] != NULL; i++) {
		if (strcmp(devices[i]->name, name) == 0)
			device = devices[i];
		snprintf(known + strlen(known), sizeof(known) - strlen(known), " %s",
			 devices[i]->name);
	}
	if (device == NULL)
		uroce_set_error(ENODEV, "there is no RDMA device '%s'; this host has%s", name,
				*known != '\0' ? known : " none");
	else if ((context = ibv_open_device(device)) == NULL)
		uroce_set_error(errno, "cannot open %s: %s", name, strerror(errno));
	if (devices != NULL)
		ibv_free_device_list(devices);
	return context;
}

struct uroce_fabric *
uroce_fabric_open_system(const char *device)
{
	struct ibv_context *context = open_named(device);
	struct ibv_port_attr attr;

	if (context == NULL)
		return NULL;
	for (uint8_t port = 1; port != 0 && query_port(context, port, &attr) == 0; port++)
		if (attr.state == IBV_PORT_ACTIVE)
			return uroce_fabric_create(&ops, context, port);
	ibv_close_device(context);
	return uroce_fail_null(ENETDOWN, "no port of %s is up", device);
}
