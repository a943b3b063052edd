/* SPDX-License-Identifier: BSD-3-Clause */

/* A fabric's connections, on uroce's own client of the connection manager. */
#include "fabric/cm.h"

struct own_id {
	struct uroce_cma_id cma; /* first */
	LIST_ENTRY(own_id) link;
};

struct own_cm {
	struct fabric_cm cm; /* first */
	struct ibv_comp_channel *channel;
	struct uroce_cma_id listener;
	LIST_HEAD(, own_id) ids;
};

static struct uroce_user_events *
events_of(const struct own_cm *own)
{
	return uroce_user_channel(own->channel)->events;
}

static int
listen_on(struct fabric_cm *cm, uint16_t port)
{
	struct own_cm *own = (struct own_cm *)cm;
	int error = uroce_cma_create_id(&own->listener, own->channel, RDMA_PS_TCP);

	if (error == 0)
		error = uroce_cma_bind_port(&own->listener, port);
	cm->port = own->listener.route.local.port;
	return error != 0 ? error : uroce_cma_listen(&own->listener, 0);
}

static void
destroy_id(struct fabric_cm *cm, struct rdma_cm_id *id)
{
	struct own_id *own = (struct own_id *)id;

	uroce_cma_destroy_id(&own->cma, events_of((struct own_cm *)cm));
	LIST_REMOVE(own, link);
	free(own);
}

static struct rdma_cm_id *
connect_to(struct fabric_cm *cm, const char *address, uint16_t port, struct rdma_conn_param *param)
{
	struct own_cm *own = (struct own_cm *)cm;
	struct own_id *id = malloc(sizeof(*id));
	struct uroce_failure failure;

	if (id == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a connection");
	if (uroce_cma_create_id(&id->cma, own->channel, RDMA_PS_TCP) != 0) {
		free(id);
		return NULL;
	}
	LIST_INSERT_HEAD(&own->ids, id, link);
	if (uroce_cma_set_destination(&id->cma, address, port) == 0 &&
	    uroce_cma_connect(&id->cma, param) == 0)
		return &id->cma.cm;
	uroce_failure_keep(&failure, errno);
	destroy_id(cm, &id->cma.cm);
	uroce_failure_raise(&failure);
	return NULL;
}

/* Returns false if it has rejected the request, as it does one that came to another device. */
static bool
take_request(struct own_cm *own, const struct uroce_event *raw, struct uroce_cma_event *event)
{
	struct own_id *id = malloc(sizeof(*id));

	if (id == NULL)
		uroce_cma_destroy_handle(own->channel->context, raw->cookie, events_of(own));
	if (id == NULL || uroce_cma_take_request(&id->cma, &own->listener, raw, event) != 0) {
		free(id);
		return false;
	}
	LIST_INSERT_HEAD(&own->ids, id, link);
	if (id->cma.route.device == uroce_user_context(own->channel->context)->port.number)
		return true;
	destroy_id(&own->cm, &id->cma.cm);
	return false;
}

static int
get_event(struct fabric_cm *cm, struct uroce_cma_event *event)
{
	struct own_cm *own = (struct own_cm *)cm;
	struct uroce_event raw;
	struct own_id *id;
	int error;

	while ((error = uroce_events_poll(events_of(own), &raw)) == 0) {
		if (raw.type == RDMA_CM_EVENT_CONNECT_REQUEST && take_request(own, &raw, event))
			return 0;
		LIST_FOREACH(id, &own->ids, link)
			if (id->cma.handle == raw.cookie)
				return uroce_cma_process_event(&id->cma, &raw, event);
	}
	return error == EAGAIN ? error : uroce_fail(ENODEV, "the daemon has gone");
}

static int
init_qp_attr(struct fabric_cm *cm, struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	return uroce_cma_init_qp_attr(uroce_cma_id(id), attr, mask);
}

static int
accept_request(struct fabric_cm *cm, struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return uroce_cma_accept(uroce_cma_id(id), param);
}

static int
reject(struct fabric_cm *cm, struct rdma_cm_id *id, const void *data, uint8_t len)
{
	return uroce_cma_reject(uroce_cma_id(id), data, len);
}

static int
establish(struct fabric_cm *cm, struct rdma_cm_id *id)
{
	return uroce_cma_establish(uroce_cma_id(id));
}

/* Destroying the channel destroys the listener. */
static void
close_cm(struct fabric_cm *cm)
{
	uroce_destroy_comp_channel(((struct own_cm *)cm)->channel);
	free(cm);
}

struct fabric_cm *
uroce_fabric_cm_open_own(struct uroce_fabric *fabric)
{
	static const struct fabric_cm_ops ops = {listen_on,    connect_to,     get_event,
						 init_qp_attr, accept_request, reject,
						 establish,    destroy_id,     close_cm};
	struct own_cm *own = calloc(1, sizeof(*own));

	if (own == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a channel");
	own->channel = uroce_create_cm_channel(fabric->context);
	if (own->channel == NULL) {
		free(own);
		return NULL;
	}
	own->cm = (struct fabric_cm){&ops, fabric, own->channel->fd};
	return &own->cm;
}
