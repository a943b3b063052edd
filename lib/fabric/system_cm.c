/* SPDX-License-Identifier: BSD-3-Clause */

/* A fabric's connections, on the system's librdmacm. */
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>

#include "fabric/cm.h"
#include "fabric/system.h"

#define RESOLVE_MS 3000
#define BACKLOG 1024

struct system_cm {
	struct fabric_cm cm; /* first */
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
	struct rdma_conn_param *param; /* of the connection that is being made */
};

bool
uroce_system_is_on_port(const struct uroce_fabric *fabric, const struct rdma_cm_id *id)
{
	return id->verbs != NULL && id->port_num == fabric->port &&
	       strcmp(id->verbs->device->name, fabric->context->device->name) == 0;
}

static int
outcome(const struct uroce_fabric *fabric, int result, const char *doing)
{
	return result == 0 ? 0 : uroce_fabric_fail(fabric, errno, doing);
}

int
uroce_system_listen(const struct uroce_fabric *fabric, struct rdma_cm_id *id, uint16_t port)
{
	struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
	struct sockaddr_in old = {.sin_family = AF_INET, .sin_port = htons(port)};

	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){0}, sizeof(int));
	return outcome(fabric,
		       (rdma_bind_addr(id, (struct sockaddr *)&both) != 0 &&
			rdma_bind_addr(id, (struct sockaddr *)&old) != 0) ||
			       rdma_listen(id, BACKLOG) != 0,
		       "listen on that port");
}

int
uroce_system_resolve(const struct uroce_fabric *fabric, struct rdma_cm_id *id, const char *address,
		     uint16_t port)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found;
	char service[sizeof("65535")];
	int error;

	snprintf(service, sizeof(service), "%u", port);
	if (getaddrinfo(address, service, &hints, &found) != 0)
		return uroce_fail(EINVAL,
				  "'%s' is not an IPv4 or IPv6 address; names are not looked up",
				  address);
	error = outcome(fabric, rdma_resolve_addr(id, NULL, found->ai_addr, RESOLVE_MS),
			"find a route to that address");
	freeaddrinfo(found);
	return error;
}

int
uroce_system_advance(const struct uroce_fabric *fabric, const struct rdma_cm_event *event,
		     struct rdma_conn_param *param)
{
	int result;

	if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		result = rdma_connect(event->id, param);
	else if (event->event != RDMA_CM_EVENT_ADDR_RESOLVED)
		return uroce_fail(EHOSTUNREACH, "%s: %s", rdma_event_str(event->event),
				  strerror(abs(event->status)));
	else if (!uroce_system_is_on_port(fabric, event->id))
		return uroce_fail(ENETUNREACH, "the route to it is not through %s",
				  fabric->context->device->name);
	else
		result = rdma_resolve_route(event->id, RESOLVE_MS);
	return result == 0 ? EAGAIN : uroce_fabric_fail(fabric, errno, "ask for it");
}

static int
create_id(struct system_cm *system, struct rdma_cm_id **id)
{
	return outcome(system->cm.fabric, rdma_create_id(system->channel, id, NULL, RDMA_PS_TCP),
		       "make an id");
}

static int
listen_on(struct fabric_cm *cm, uint16_t port)
{
	struct system_cm *system = (struct system_cm *)cm;
	int error = create_id(system, &system->listener);

	if (error == 0 && (error = uroce_system_listen(cm->fabric, system->listener, port)) == 0)
		cm->port = be16toh(rdma_get_src_port(system->listener));
	return error;
}

static struct rdma_cm_id *
connect_to(struct fabric_cm *cm, const char *address, uint16_t port, struct rdma_conn_param *param)
{
	struct system_cm *system = (struct system_cm *)cm;
	struct rdma_cm_id *id;
	int error;

	system->param = param;
	if (create_id(system, &id) != 0)
		return NULL;
	if ((error = uroce_system_resolve(cm->fabric, id, address, port)) == 0)
		return id;
	rdma_destroy_id(id);
	errno = error;
	return NULL;
}

static void
copy_event(struct uroce_cma_event *copy, const struct rdma_cm_event *event)
{
	struct rdma_conn_param *param = &copy->cm.param.conn;

	copy->cm = *event;
	param->private_data_len = UROCE_MIN(param->private_data_len, sizeof(copy->private_data));
	if (param->private_data_len != 0)
		memcpy(copy->private_data, param->private_data, param->private_data_len);
	param->private_data = copy->private_data;
}

static int
get_event(struct fabric_cm *cm, struct uroce_cma_event *copy)
{
	struct system_cm *system = (struct system_cm *)cm;
	struct rdma_cm_event *event;
	int error;

	while (rdma_get_cm_event(system->channel, &event) == 0) {
		copy_event(copy, event);
		rdma_ack_cm_event(event);
		switch (copy->cm.event) {
		case RDMA_CM_EVENT_DEVICE_REMOVAL:
			return uroce_fail(ENODEV, "%s has gone", cm->fabric->context->device->name);
		case RDMA_CM_EVENT_ADDR_RESOLVED:
		case RDMA_CM_EVENT_ROUTE_RESOLVED:
			error = uroce_system_advance(cm->fabric, &copy->cm, system->param);
			if (error != EAGAIN)
				return error;
			break;
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			if (uroce_system_is_on_port(cm->fabric, copy->cm.id))
				return 0;
			rdma_destroy_id(copy->cm.id);
			break;
		default:
			return 0;
		}
	}
	return errno == EAGAIN ? EAGAIN : uroce_fabric_fail(cm->fabric, errno, "get an event");
}

static int
init_qp_attr(struct fabric_cm *cm, struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	return outcome(cm->fabric, rdma_init_qp_attr(id, attr, mask), "describe a connection");
}

static int
accept_request(struct fabric_cm *cm, struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return outcome(cm->fabric, rdma_accept(id, param), "accept a connection");
}

static int
reject(struct fabric_cm *cm, struct rdma_cm_id *id, const void *data, uint8_t len)
{
	return outcome(cm->fabric, rdma_reject(id, data, len), "reject a connection");
}

static int
establish(struct fabric_cm *cm, struct rdma_cm_id *id)
{
	return outcome(cm->fabric, rdma_establish(id), "complete a connection");
}

static void
destroy_id(struct fabric_cm *cm, struct rdma_cm_id *id)
{
	rdma_destroy_id(id);
}

static void
close_cm(struct fabric_cm *cm)
{
	struct system_cm *system = (struct system_cm *)cm;

	if (system->listener != NULL)
		rdma_destroy_id(system->listener);
	rdma_destroy_event_channel(system->channel);
	free(system);
}

struct fabric_cm *
uroce_fabric_cm_open_system(struct uroce_fabric *fabric)
{
	static const struct fabric_cm_ops ops = {listen_on,    connect_to,     get_event,
						 init_qp_attr, accept_request, reject,
						 establish,    destroy_id,     close_cm};
	struct system_cm *system = calloc(1, sizeof(*system));

	if (system == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a channel");
	system->channel = rdma_create_event_channel();
	if (system->channel == NULL) {
		uroce_fabric_fail(fabric, errno, "use RDMA CM, which needs rdma_ucm");
		free(system);
		return NULL;
	}
	system->cm = (struct fabric_cm){&ops, fabric, system->channel->fd};
	fcntl(system->cm.fd, F_SETFL, O_NONBLOCK);
	return &system->cm;
}
