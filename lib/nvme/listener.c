/* SPDX-License-Identifier: BSD-3-Clause */

#include <arpa/inet.h>

#include "nvme/server_pvt.h"

#define EVENTS_AT_ONCE 16

static void
reject(struct fabric_cm *cm, struct rdma_cm_id *id, enum nvme_rdma_reject_status status)
{
	cm->ops->reject(cm, id, &(struct nvme_rdma_reject_data){0, status},
			sizeof(struct nvme_rdma_reject_data));
	cm->ops->destroy_id(cm, id);
}

static void
describe_address(const struct sockaddr *address, char text[INET6_ADDRSTRLEN])
{
	const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)address)->sin6_addr;

	if (address->sa_family == AF_INET)
		inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
			  INET6_ADDRSTRLEN);
	else if (IN6_IS_ADDR_V4MAPPED(ipv6))
		inet_ntop(AF_INET, &ipv6->s6_addr32[3], text, INET6_ADDRSTRLEN);
	else
		inet_ntop(AF_INET6, ipv6, text, INET6_ADDRSTRLEN);
}

/* Returns 0, or why the request is to be rejected. */
static enum nvme_rdma_reject_status
check_request(const struct nvme_target *target, const struct rdma_conn_param *param,
	      struct nvme_rdma_request_data *data)
{
	if (param->private_data_len < sizeof(*data))
		return NVME_REJECT_LENGTH;
	memcpy(data, param->private_data, sizeof(*data));
	if (data->recfmt != 0)
		return NVME_REJECT_FORMAT;
	if (data->qid > target->io_queues)
		return NVME_REJECT_QID;
	if (data->hsqsize == 0 || data->hsqsize >= NVME_MAX_QUEUE_SIZE)
		return NVME_REJECT_HSQSIZE;
	return param->initiator_depth == 0 ? NVME_REJECT_IRD : 0;
}

static void
assign(struct nvme_server *server, struct nvme_arrival *arrival)
{
	struct nvme_worker *best = server->workers[0];

	pthread_mutex_lock(&server->lock);
	/* The first worker has the other duties, so it loses a tie. */
	for (unsigned int i = 1; arrival->queue.id != 0 && i < server->worker_count; i++)
		if (server->workers[i] != NULL &&
		    server->workers[i]->io_queue_count <= best->io_queue_count)
			best = server->workers[i];
	best->io_queue_count += arrival->queue.id != 0;
	arrival->worker = best;
	LIST_INSERT_HEAD(&server->arrivals, arrival, link);
	uroce_nvme_worker_notify(best);
	pthread_mutex_unlock(&server->lock);
}

static void
take_request(struct nvme_worker *first, const struct rdma_cm_event *event)
{
	struct nvme_target *target = first->server->target;
	struct nvme_rdma_request_data data;
	enum nvme_rdma_reject_status status = check_request(target, &event->param.conn, &data);
	struct nvme_arrival *arrival = status == 0 ? malloc(sizeof(*arrival)) : NULL;

	event->id->context = arrival;
	if (arrival == NULL) {
		reject(first->cm, event->id, status != 0 ? status : NVME_REJECT_NO_RESOURCES);
		return;
	}
	*arrival = (struct nvme_arrival){
		.id = event->id,
		.queue = {target, data.qid, data.hsqsize + 1},
		.param = {.initiator_depth = UROCE_MIN(event->param.conn.initiator_depth,
						       first->fabric->rd_atomic),
			  .flow_control = true,
			  .rnr_retry_count = UROCE_MAX_RETRY_COUNT}};
	describe_address(rdma_get_local_addr(event->id), arrival->queue.address);
	describe_address(rdma_get_peer_addr(event->id), arrival->host_address);
	if (uroce_fabric_cm_steps(first->cm, event->id, &arrival->param, &arrival->steps) == 0) {
		assign(first->server, arrival);
	} else {
		reject(first->cm, event->id, NVME_REJECT_NO_RESOURCES);
		free(arrival);
	}
}

static void
note_host_has_left(struct nvme_server *server, struct nvme_arrival *arrival)
{
	pthread_mutex_lock(&server->lock);
	arrival->host_has_left = true;
	if (arrival->state != NVME_ENDED)
		uroce_nvme_worker_notify(arrival->worker);
	pthread_mutex_unlock(&server->lock);
}

int
uroce_nvme_listener_poll(struct nvme_worker *first)
{
	struct uroce_cma_event event;
	int count, error = 0;

	for (count = 0;
	     count < EVENTS_AT_ONCE && (error = first->cm->ops->get_event(first->cm, &event)) == 0;
	     count++) {
		if (event.cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			take_request(first, &event.cm);
		else if (event.cm.event != RDMA_CM_EVENT_ESTABLISHED &&
			 event.cm.id->context != NULL)
			note_host_has_left(first->server, event.cm.id->context);
	}
	return error == 0 || error == EAGAIN ? count : -error;
}

/* Takes an arrival that waits for the listener, and says in `has_ended` what for. */
static struct nvme_arrival *
take_waiting(struct nvme_server *server, bool *has_ended)
{
	struct nvme_arrival *arrival;

	pthread_mutex_lock(&server->lock);
	LIST_FOREACH(arrival, &server->arrivals, link)
		if (arrival->state == NVME_READY || arrival->state == NVME_ENDED)
			break;
	if (arrival != NULL && (*has_ended = arrival->state == NVME_ENDED)) {
		LIST_REMOVE(arrival, link);
		if (arrival->worker != NULL)
			arrival->worker->io_queue_count -= arrival->queue.id != 0;
	} else if (arrival != NULL) {
		arrival->state = NVME_ACCEPTED;
	}
	pthread_mutex_unlock(&server->lock);
	return arrival;
}

static void
accept_arrival(struct nvme_worker *first, struct nvme_arrival *arrival)
{
	struct nvme_rdma_accept_data data = {.crqsize = arrival->queue.size};
	struct rdma_conn_param param = arrival->param;

	param.private_data = &data;
	param.private_data_len = sizeof(data);
	arrival->was_accepted = first->cm->ops->accept(first->cm, arrival->id, &param) == 0;
	if (!arrival->was_accepted)
		note_host_has_left(first->server, arrival);
}

void
uroce_nvme_listener_follow_workers(struct nvme_worker *first)
{
	struct nvme_arrival *arrival;
	bool has_ended = false;

	while ((arrival = take_waiting(first->server, &has_ended)) != NULL) {
		if (!has_ended) {
			accept_arrival(first, arrival);
			continue;
		}
		if (arrival->was_accepted)
			first->cm->ops->destroy_id(first->cm, arrival->id);
		else
			reject(first->cm, arrival->id, NVME_REJECT_NO_RESOURCES);
		free(arrival);
	}
}
