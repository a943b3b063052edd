/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/server_pvt.h"

/* Each capsule's data is aligned for a disk. Its command and its response lie just before. */
#define STRIDE (NVME_BUFFER_ALIGN + NVME_IN_CAPSULE_SIZE)
#define CONNECT_NS (30 * UROCE_SECOND)
#define STALLED_TICKS (30000 / CONN_TICK_MS)
#define PROBE_NS (60 * UROCE_SECOND)
/* By then lib/conn has destroyed its QP, and a poll has emptied the CQs. */
#define TICKS_TO_FREE 4

static int
start(struct nvme_connection *connection, struct fabric_qp_steps *steps)
{
	struct nvme_worker *worker = connection->worker;
	uint32_t count = connection->exchange_count;
	int error = uroce_pages_map(worker->fabric, &connection->pages, (size_t)count * STRIDE,
				    IBV_ACCESS_LOCAL_WRITE, false);

	if (error != 0)
		return error;
	connection->receive_key = connection->pages.mr->lkey;
	/* The probe is among the completions that `count` has reserved. */
	connection->qp = uroce_conn_qp_create(
		&worker->group, &(struct conn_qp_conf){IBV_QPT_RC, count - 1, worker->recv_cq,
						       .recv_depth = count});
	if (connection->qp == NULL)
		return errno;
	for (size_t i = 0; i < count; i++) {
		uint8_t *capsule = connection->pages.bytes + i * STRIDE + NVME_BUFFER_ALIGN -
				   sizeof(struct nvme_command);

		uroce_nvme_exchange_init(&connection->exchanges[i], connection, capsule,
					 (struct nvme_completion *)capsule - 1);
		uroce_nvme_exchange_post(&connection->exchanges[i]);
	}
	return connection->qp != NULL
		       ? uroce_fabric_qp_take_steps(worker->fabric, connection->qp->ibv, steps)
		       : EIO;
}

/* Hands the arrival back to the listener. */
static void
set_state(struct nvme_server *server, struct nvme_arrival *arrival, int state)
{
	pthread_mutex_lock(&server->lock);
	arrival->state = state;
	uroce_nvme_worker_notify(server->workers[0]);
	pthread_mutex_unlock(&server->lock);
}

/*
 * A buffer is free again only when the host has acknowledged its response, and the host may send
 * its next command before that. So there are two buffers for each command that it may have.
 */
static void
open_connection(struct nvme_worker *worker, struct nvme_arrival *arrival)
{
	uint32_t count = 2 * arrival->queue.size;
	struct nvme_connection *connection =
		count <= worker->free_exchanges
			? calloc(1, sizeof(*connection) + count * sizeof(*connection->exchanges))
			: NULL;

	if (connection == NULL) {
		uroce_nvme_log(worker->server,
			       "%s is refused a queue: an lcore has no room for more",
			       arrival->host_address);
		set_state(worker->server, arrival, NVME_ENDED);
		return;
	}
	*connection = (struct nvme_connection){arrival->queue, worker, .arrival = arrival,
					       .check_ns = worker->now_ns + CONNECT_NS,
					       .exchange_count = count};
	memcpy(connection->host_address, arrival->host_address, sizeof(arrival->host_address));
	STAILQ_INIT(&connection->starved);
	LIST_INSERT_HEAD(&worker->connections, connection, link);
	worker->free_exchanges -= count;
	arrival->connection = connection;
	if (start(connection, &arrival->steps) != 0) {
		uroce_nvme_connection_close(connection, uroce_last_error());
		return;
	}
	arrival->param.qp_num = connection->qp->ibv->qp_num;
	set_state(worker->server, arrival, NVME_READY);
}

static struct nvme_arrival *
find_news(struct nvme_worker *worker)
{
	struct nvme_arrival *arrival;

	pthread_mutex_lock(&worker->server->lock);
	LIST_FOREACH(arrival, &worker->server->arrivals, link)
		if (arrival->worker == worker && arrival->state != NVME_ENDED &&
		    (arrival->state == NVME_ARRIVED || arrival->host_has_left))
			break;
	pthread_mutex_unlock(&worker->server->lock);
	return arrival;
}

void
uroce_nvme_connections_follow_listener(struct nvme_worker *worker)
{
	struct nvme_arrival *arrival;

	while ((arrival = find_news(worker)) != NULL) {
		if (arrival->connection == NULL)
			open_connection(worker, arrival);
		else
			uroce_nvme_connection_close(arrival->connection, NULL);
	}
}

static void
log_end(const struct nvme_connection *connection, const char *reason)
{
	const struct nvme_controller *controller = connection->queue.controller;
	const struct nvme_server *server = connection->worker->server;

	if (controller == NULL && reason != NULL)
		uroce_nvme_log(server, "%s is disconnected: %s", connection->host_address, reason);
	else if (controller == NULL || controller->subsystem == NULL)
		return;
	else if (connection->queue.id == 0)
		uroce_nvme_log(server, "controller %u has ended: %s", controller->id,
			       reason != NULL ? reason : "it was disconnected");
	else if (reason != NULL)
		uroce_nvme_log(server, "controller %u has lost queue %u: %s", controller->id,
			       connection->queue.id, reason);
}

void
uroce_nvme_connection_close(struct nvme_connection *connection, const char *reason)
{
	struct nvme_worker *worker = connection->worker;

	if (connection->arrival == NULL)
		return;
	log_end(connection, reason);
	if (connection->qp != NULL)
		uroce_conn_qp_close(connection->qp);
	connection->qp = NULL;
	pthread_mutex_lock(&worker->server->lock);
	uroce_nvme_queue_disconnect(&connection->queue);
	pthread_mutex_unlock(&worker->server->lock);
	set_state(worker->server, connection->arrival, NVME_ENDED);
	connection->arrival = NULL;
	worker->pool_has_changed = true;
}

void
uroce_nvme_connection_free(struct nvme_connection *connection)
{
	struct nvme_worker *worker = connection->worker;

	pthread_mutex_lock(&worker->server->lock);
	uroce_nvme_queue_release(&connection->queue);
	pthread_mutex_unlock(&worker->server->lock);
	uroce_pages_unmap(worker->fabric, &connection->pages);
	worker->free_exchanges += connection->exchange_count;
	LIST_REMOVE(connection, link);
	free(connection);
}

/* A host that has asked for no keep-alive is probed, so that its QP fails once it has vanished. */
static void
check_open(struct nvme_connection *connection)
{
	const struct nvme_queue *queue = &connection->queue;
	uint64_t now_ns = connection->worker->now_ns;

	if (connection->qp->posted_count == 0 ||
	    connection->qp->completed_total != connection->completed)
		connection->stalled_ticks = 0;
	connection->completed = connection->qp->completed_total;
	if (connection->stalled_ticks++ == STALLED_TICKS) {
		uroce_nvme_connection_close(connection, "its host has taken no response for 30 s");
	} else if (uroce_nvme_queue_has_expired(queue, now_ns)) {
		uroce_nvme_connection_close(connection, "its host has sent no keep-alive in time");
	} else if (nvme_queue_is_deleted(queue)) {
		uroce_nvme_connection_close(connection, NULL);
	} else if (connection->qp->failure != IBV_WC_SUCCESS) {
		uroce_nvme_connection_close(connection,
					    uroce_wc_status_str(connection->qp->failure));
	} else if (now_ns >= connection->check_ns && queue->controller == NULL) {
		uroce_nvme_connection_close(connection, "it has made no valid Connect");
	} else if (now_ns >= connection->check_ns) {
		connection->check_ns = now_ns + PROBE_NS;
		if (queue->id == 0 && queue->controller->keep_alive_ms == 0 &&
		    conn_qp_outstanding(connection->qp) == 0)
			uroce_conn_qp_probe(connection->qp);
	}
}

void
uroce_nvme_connections_tick(struct nvme_worker *worker, bool cqs_are_empty)
{
	struct nvme_connection *connection, *next;

	for (connection = LIST_FIRST(&worker->connections); connection != NULL; connection = next) {
		next = LIST_NEXT(connection, link);
		if (connection->arrival != NULL)
			check_open(connection);
		else if (cqs_are_empty && connection->running == 0 &&
			 ++connection->idle_ticks == TICKS_TO_FREE)
			uroce_nvme_connection_free(connection);
	}
	if (cqs_are_empty)
		uroce_conn_group_tick(&worker->group);
}
