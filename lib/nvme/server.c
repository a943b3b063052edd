/* SPDX-License-Identifier: BSD-3-Clause */

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "nvme/server_pvt.h"

#define POLL_BATCH 32
#define MAX_EXCHANGES 65536
#define LISTEN_NS (200 * UROCE_US)
/* A tick waits this long for a poll that empties the CQ. */
#define LATE_TICK_NS (CONN_TICK_MS * UROCE_MS)

struct nvme_server *
uroce_nvme_server_create(struct nvme_target *target, nvme_log_fn *log)
{
	struct nvme_server *server = calloc(1, sizeof(*server));

	if (server == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a server");
	server->target = target;
	server->log = log;
	pthread_mutex_init(&server->lock, NULL);
	return server;
}

void
uroce_nvme_server_destroy(struct nvme_server *server)
{
	pthread_mutex_destroy(&server->lock);
	free(server);
}

void
uroce_nvme_log(const struct nvme_server *server, const char *format, ...)
{
	char line[2 * NVME_NQN_SIZE + UROCE_REASON_SIZE];
	va_list args;

	if (server->log == NULL)
		return;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	server->log(line);
}

void
uroce_nvme_worker_notify(struct nvme_worker *worker)
{
	if (!atomic_exchange(&worker->has_news, true) && worker->disks->wake_fd >= 0)
		eventfd_write(worker->disks->wake_fd, 1);
}

/* A read of such a namespace is sent straight from its memory. */
static int
register_memories(struct nvme_worker *worker, const struct nvme_subsystem *subsystem)
{
	struct uroce_fabric *fabric = worker->fabric;

	for (uint32_t i = 0; i < subsystem->namespace_count; i++) {
		struct nvme_namespace *namespace = subsystem->namespaces[i];
		struct ibv_mr *mr;

		if (namespace->disk.memory == NULL)
			continue;
		mr = fabric->ops->reg_mr(fabric->pd, namespace->disk.memory, namespace->disk.size,
					 0);
		if (mr == NULL)
			return uroce_fabric_fail(fabric, errno, "register a namespace's memory");
		worker->memories[worker->memory_count++] = mr;
		namespace->keys[worker->index] = mr->lkey;
	}
	return 0;
}

static int
open_worker(struct nvme_worker *worker)
{
	const struct nvme_target *target = worker->server->target;
	struct uroce_fabric *fabric = worker->fabric;
	struct ibv_device_attr device;
	int error = fabric->ops->query_device(fabric->context, &device);

	if (error != 0 ||
	    (worker->channel = fabric->ops->create_comp_channel(fabric->context)) == NULL)
		return uroce_fabric_fail(fabric, error, "make a completion channel");
	fcntl(worker->channel->fd, F_SETFL, O_NONBLOCK);
	worker->free_exchanges = UROCE_MIN(device.max_cqe, MAX_EXCHANGES);
	worker->recv_cq = fabric->ops->create_cq(fabric->context, (int)worker->free_exchanges, NULL,
						 worker->channel, 0);
	if (worker->recv_cq == NULL)
		return uroce_fabric_fail(fabric, errno, "make a CQ");
	error = uroce_conn_group_open(
		&worker->group, fabric,
		&(struct conn_group_conf){worker->free_exchanges, .channel = worker->channel});
	if (error == 0)
		error = uroce_conn_pool_open(&worker->pool, fabric, NVME_POOL_SIZE);
	for (unsigned int i = 0; error == 0 && i < target->subsystem_count; i++)
		error = register_memories(worker, target->subsystems[i]);
	return error;
}

struct nvme_worker *
uroce_nvme_worker_create(struct nvme_server *server, struct uroce_fabric *fabric,
			 struct nvme_disk_queue *disks)
{
	struct nvme_worker *worker = calloc(1, sizeof(*worker));
	struct uroce_failure failure;
	int error;

	if (worker == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a worker");
	*worker = (struct nvme_worker){server, .fabric = fabric, .disks = disks};
	TAILQ_INIT(&worker->starved);
	pthread_mutex_lock(&server->lock);
	assert(server->worker_count < NVME_MAX_WORKERS);
	server->workers[worker->index = server->worker_count++] = worker;
	pthread_mutex_unlock(&server->lock);
	if ((error = open_worker(worker)) == 0)
		return worker;
	uroce_failure_keep(&failure, error);
	uroce_nvme_worker_destroy(worker);
	uroce_failure_raise(&failure);
	return NULL;
}

int
uroce_nvme_worker_listen(struct nvme_worker *worker)
{
	worker->cm = uroce_fabric_cm_open(worker->fabric);
	return worker->cm != NULL
		       ? worker->cm->ops->listen(worker->cm, worker->server->target->port)
		       : errno;
}

static unsigned int
poll_disks(struct nvme_worker *worker)
{
	struct nvme_ios done = STAILQ_HEAD_INITIALIZER(done);
	unsigned int count = 0;

	worker->disks->poll(worker->disks, &done);
	for (struct nvme_io *io; (io = STAILQ_FIRST(&done)) != NULL; count++) {
		STAILQ_REMOVE_HEAD(&done, link);
		worker->disk_ios--;
		uroce_nvme_exchange_resume(io);
	}
	return count;
}

static void
leave_server(struct nvme_worker *worker)
{
	struct nvme_server *server = worker->server;
	struct nvme_arrival *arrival;

	pthread_mutex_lock(&server->lock);
	server->workers[worker->index] = NULL;
	LIST_FOREACH(arrival, &server->arrivals, link) {
		if (arrival->worker == worker) {
			arrival->state = NVME_ENDED;
			arrival->worker = NULL;
		}
	}
	pthread_mutex_unlock(&server->lock);
}

void
uroce_nvme_worker_destroy(struct nvme_worker *worker)
{
	struct uroce_fabric *fabric = worker->fabric;
	struct nvme_connection *connection;

	LIST_FOREACH(connection, &worker->connections, link)
		uroce_nvme_connection_close(connection, NULL);
	leave_server(worker);
	if (worker->cm != NULL) {
		uroce_nvme_listener_follow_workers(worker);
		worker->cm->ops->close(worker->cm);
	}
	/* This also lets an embedded engine send the disconnections. */
	do {
		fabric->progress(fabric);
		poll_disks(worker);
	} while (worker->disk_ios != 0);
	uroce_conn_group_close(&worker->group);
	while ((connection = LIST_FIRST(&worker->connections)) != NULL)
		uroce_nvme_connection_free(connection);
	while (worker->memory_count != 0)
		fabric->ops->dereg_mr(worker->memories[--worker->memory_count]);
	if (conn_pool_is_open(&worker->pool))
		uroce_conn_pool_close(&worker->pool);
	if (worker->recv_cq != NULL)
		fabric->ops->destroy_cq(worker->recv_cq);
	if (worker->channel != NULL)
		fabric->ops->destroy_comp_channel(worker->channel);
	free(worker);
}

static uroce_cold int
poll_control(struct nvme_worker *worker, bool cq_is_empty)
{
	int work = 0;

	if (worker->cm != NULL && worker->now_ns >= worker->listen_ns)
		work = uroce_nvme_listener_poll(worker);
	worker->listen_ns = worker->now_ns + LISTEN_NS;
	if (atomic_exchange(&worker->has_news, false)) {
		uroce_nvme_connections_follow_listener(worker);
		if (worker->cm != NULL)
			uroce_nvme_listener_follow_workers(worker);
		work += work >= 0;
	}
	if (worker->now_ns >= worker->tick_ns + (cq_is_empty ? 0 : LATE_TICK_NS)) {
		worker->tick_ns = worker->now_ns + CONN_TICK_MS * UROCE_MS;
		uroce_nvme_connections_tick(worker, cq_is_empty);
	}
	return work;
}

int
uroce_nvme_worker_poll(struct nvme_worker *worker)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = ibv_poll_cq(worker->recv_cq, POLL_BATCH, wcs), control = 0;
	unsigned int work;

	if (uroce_unlikely(count < 0))
		return -uroce_fail(ENODEV, "the device has failed");
	worker->now_ns = worker->fabric->now_ns(worker->fabric);
	for (int i = 0; i < count; i++)
		uroce_nvme_exchange_receive(&wcs[i]);
	/* The host waits for these, and not for what follows. */
	uroce_conn_group_flush(&worker->group);
	work = count + uroce_conn_group_poll(&worker->group);
	if (worker->disk_ios != 0)
		work += poll_disks(worker);
	if (uroce_unlikely(worker->now_ns >= worker->listen_ns ||
			   atomic_load_explicit(&worker->has_news, memory_order_relaxed)))
		control = poll_control(worker, count < POLL_BATCH);
	if (uroce_unlikely(!TAILQ_EMPTY(&worker->starved)) && worker->pool_has_changed) {
		uroce_nvme_feed_starved(worker);
		work++;
	}
	uroce_conn_group_flush(&worker->group);
	return control < 0 ? control : (int)work + control;
}

void
uroce_nvme_worker_wait(struct nvme_worker *worker, int timeout_ms)
{
	const struct uroce_fabric_ops *ops = worker->fabric->ops;
	struct pollfd fds[] = {{worker->channel->fd, POLLIN, 0},
			       {worker->disks->wake_fd, POLLIN, 0},
			       {worker->disks->ring_fd, POLLIN, 0},
			       {worker->cm != NULL ? worker->cm->fd : -1, POLLIN, 0}};
	struct ibv_cq *cq;
	void *unused;

	/* A completion that came before the CQs were armed raises no event, so poll once more. */
	ibv_req_notify_cq(worker->recv_cq, 0);
	ibv_req_notify_cq(worker->group.send_cq, 0);
	if (uroce_nvme_worker_poll(worker) == 0)
		poll(fds, UROCE_DIM(fds),
		     LIST_EMPTY(&worker->connections) ? timeout_ms
						      : UROCE_MIN(timeout_ms, CONN_TICK_MS));
	if (fds[1].revents != 0)
		eventfd_read(worker->disks->wake_fd, &(eventfd_t){0});
	while (ops->get_cq_event(worker->channel, &cq, &unused) == 0)
		ops->ack_cq_events(cq, 1);
	worker->listen_ns = 0;
}
