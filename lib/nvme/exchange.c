/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An exchange waits for at most one thing at a time: a buffer, the host's data, a disk, or the
 * completion of its response. If its connection has been closed meanwhile, it then simply ends.
 */
#include "nvme/server_pvt.h"

static void
fail(struct nvme_connection *connection, enum ibv_wc_status status)
{
	/* A WR that has only been flushed knows less than the first that failed. */
	if (status == IBV_WC_WR_FLUSH_ERR && connection->qp != NULL &&
	    connection->qp->failure != IBV_WC_SUCCESS)
		status = connection->qp->failure;
	uroce_nvme_connection_close(
		connection, status != IBV_WC_WR_FLUSH_ERR ? uroce_wc_status_str(status) : NULL);
}

void
uroce_nvme_exchange_post(struct nvme_exchange *exchange)
{
	struct nvme_connection *connection = exchange->connection;
	struct ibv_sge sge = {(uintptr_t)exchange->capsule,
			      sizeof(struct nvme_command) + NVME_IN_CAPSULE_SIZE,
			      connection->receive_key};
	struct ibv_recv_wr wr = {(uintptr_t)exchange, NULL, &sge, 1}, *bad;

	if (connection->qp != NULL && ibv_post_recv(connection->qp->ibv, &wr, &bad) != 0)
		uroce_nvme_connection_close(connection, "a receive cannot be posted");
}

static void
end(struct nvme_exchange *exchange)
{
	struct nvme_connection *connection = exchange->connection;

	if (exchange->buffer.len != 0) {
		connection->buffered -= exchange->buffer.len;
		connection->worker->buffered -= exchange->buffer.len;
		if (exchange->account != NULL)
			*exchange->account -= exchange->buffer.len;
		connection->worker->pool_has_changed = true;
		uroce_conn_pool_put(&connection->worker->pool, &exchange->buffer);
	}
	connection->running--;
	uroce_nvme_exchange_post(exchange);
}

static inline void
add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static struct nvme_counters *
counters_of(const struct nvme_exchange *exchange)
{
	uint8_t opcode = exchange->request.command->opcode;

	return &exchange->request.namespace->counters[exchange->connection->worker->index]
						     [opcode == NVME_READ    ? NVME_KIND_READ
						      : opcode == NVME_WRITE ? NVME_KIND_WRITE
									     : NVME_KIND_OTHER];
}

static void
on_sent(struct nvme_exchange *exchange, enum ibv_wc_status status)
{
	if (uroce_unlikely(status != IBV_WC_SUCCESS))
		fail(exchange->connection, status);
	if (--exchange->wr_count != 0)
		return;
	if (exchange->request.namespace != NULL && status == IBV_WC_SUCCESS) {
		struct nvme_counters *counters = counters_of(exchange);
		uint64_t ns = exchange->connection->worker->now_ns - exchange->start_ns;

		add(&counters->total_ns, ns);
		add(&counters->latencies[nvme_bucket_of(ns)], 1);
	}
	end(exchange);
}

static void
on_response_sent(struct conn_wr *wr, enum ibv_wc_status status)
{
	on_sent(UROCE_CONTAINER_OF(wr, struct nvme_exchange, response_wr), status);
}

static void
on_data_sent(struct conn_wr *wr, enum ibv_wc_status status)
{
	on_sent(UROCE_CONTAINER_OF(wr, struct nvme_exchange, data_wr), status);
}

static void
move_data(struct nvme_exchange *exchange, enum ibv_wr_opcode opcode,
	  void (*done)(struct conn_wr *wr, enum ibv_wc_status status))
{
	const struct nvme_sgl *sgl = &exchange->request.command->sgl;

	exchange->data_wr.done = done;
	exchange->data_wr.is_signalled = opcode == IBV_WR_RDMA_READ;
	conn_wr_set_rdma(&exchange->data_wr, opcode, sgl->address, sgl->key);
	conn_qp_enqueue(exchange->connection->qp, &exchange->data_wr);
}

static uroce_cold void
log_connect(const struct nvme_connection *connection, const struct nvme_request *request)
{
	const struct nvme_connect_data *data = (const struct nvme_connect_data *)request->data;
	const struct nvme_server *server = connection->worker->server;
	const struct nvme_controller *controller = connection->queue.controller;
	bool is_unknown = request->status == NVME_CONNECT_INVALID_PARAMETERS &&
			  (uint16_t)request->result == offsetof(struct nvme_connect_data, subnqn);

	if (request->status == NVME_CONNECT_INVALID_HOST || is_unknown)
		uroce_nvme_log(server, "%.256s at %s is refused %.256s: %s", data->hostnqn,
			       connection->host_address, data->subnqn,
			       is_unknown ? "there is no such subsystem"
					  : "it is not an allowed host");
	else if (request->status == NVME_SUCCESS && controller->subsystem != NULL)
		uroce_nvme_log(server, "controller %u of %s is for %s at %s", controller->id,
			       data->subnqn, data->hostnqn, connection->host_address);
}

static void
respond(struct nvme_exchange *exchange)
{
	struct nvme_connection *connection = exchange->connection;
	const struct nvme_request *request = &exchange->request;
	struct conn_wr *response = &exchange->response_wr;

	if (request->namespace != NULL) {
		struct nvme_counters *counters = counters_of(exchange);

		add(&counters->commands, 1);
		if (uroce_likely(request->status == NVME_SUCCESS))
			add(&counters->bytes, request->len);
		else
			add(&counters->errors, 1);
	}
	if (uroce_unlikely(connection->qp == NULL || request->is_held)) {
		end(exchange);
		return;
	}
	exchange->wr_count = 1;
	if (uroce_unlikely(request->status != NVME_SUCCESS)) {
		pthread_mutex_lock(&connection->worker->server->lock);
		uroce_nvme_log_error(request);
		pthread_mutex_unlock(&connection->worker->server->lock);
	} else if (request->is_to_host && request->len != 0) {
		exchange->wr_count++;
		move_data(exchange, IBV_WR_RDMA_WRITE, on_data_sent);
	}
	uroce_nvme_respond(request, (struct nvme_completion *)(uintptr_t)response->sge.addr);
	response->wr.opcode = request->invalidates ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
	response->wr.invalidate_rkey = request->command->sgl.key;
	conn_qp_enqueue(connection->qp, response);
}

/* Starts the request's next I/O, or responds if it has none. */
static void
advance(struct nvme_exchange *exchange)
{
	struct nvme_worker *worker = exchange->connection->worker;
	struct nvme_request *request = &exchange->request;
	struct nvme_io *io = &request->io;

	if (io->op == NVME_IO_NONE) {
		respond(exchange);
	} else if (io->disk->memory != NULL && io->op == NVME_IO_READ) {
		exchange->data_wr.sge =
			(struct ibv_sge){(uintptr_t)io->disk->memory + io->offset, request->len,
					 request->namespace->keys[worker->index]};
		respond(exchange);
	} else if (io->disk->memory != NULL && io->op == NVME_IO_WRITE) {
		uroce_nvme_disk_execute(io);
		respond(exchange);
	} else {
		worker->disk_ios++;
		worker->disks->submit(worker->disks, io);
	}
}

void
uroce_nvme_exchange_resume(struct nvme_io *io)
{
	struct nvme_exchange *exchange = UROCE_CONTAINER_OF(io, struct nvme_exchange, request.io);
	struct nvme_server *server = exchange->connection->worker->server;
	struct nvme_namespace *namespace =
		UROCE_CONTAINER_OF(io->disk, struct nvme_namespace, disk);
	bool is_control = nvme_is_control(&exchange->request);

	if (uroce_unlikely(io->error != 0) &&
	    atomic_exchange(&namespace->logged_error, io->error) != io->error)
		uroce_nvme_log(server, "namespace %u of %s fails at byte %ju: %s", namespace->nsid,
			       namespace->subsystem->nqn, (uintmax_t)io->offset,
			       strerror(io->error));
	if (is_control)
		pthread_mutex_lock(&server->lock);
	uroce_nvme_resume(&exchange->request);
	if (is_control)
		pthread_mutex_unlock(&server->lock);
	advance(exchange);
}

static void
execute(struct nvme_exchange *exchange)
{
	struct nvme_worker *worker = exchange->connection->worker;
	struct nvme_request *request = &exchange->request;

	if (uroce_likely(!nvme_is_control(request))) {
		uroce_nvme_execute(request, worker->now_ns);
	} else {
		pthread_mutex_lock(&worker->server->lock);
		uroce_nvme_execute(request, worker->now_ns);
		pthread_mutex_unlock(&worker->server->lock);
		if (request->queue->id == 0 && request->command->opcode == NVME_FABRICS &&
		    request->command->fctype == NVME_CONNECT)
			log_connect(exchange->connection, request);
	}
	advance(exchange);
}

static void
on_data_fetched(struct conn_wr *wr, enum ibv_wc_status status)
{
	struct nvme_exchange *exchange = UROCE_CONTAINER_OF(wr, struct nvme_exchange, data_wr);

	if (uroce_unlikely(status != IBV_WC_SUCCESS))
		fail(exchange->connection, status);
	if (uroce_unlikely(exchange->connection->qp == NULL))
		end(exchange);
	else
		execute(exchange);
}

/* A queue may hold only as much as it leaves free, so small commands always find room. */
static bool
get_buffer(struct nvme_exchange *exchange)
{
	struct nvme_connection *connection = exchange->connection;
	struct nvme_controller *controller = connection->queue.controller;
	struct nvme_worker *worker = connection->worker;
	struct conn_pool *pool = &worker->pool;
	uint32_t len = exchange->request.len;

	exchange->account = controller != NULL && connection->queue.id != 0
				    ? &controller->buffered[worker->index].bytes
				    : NULL;
	if ((exchange->account != NULL && *exchange->account + len > NVME_CONTROLLER_BYTES) ||
	    worker->buffered + connection->buffered + 2 * len > NVME_POOL_SIZE ||
	    !uroce_conn_pool_get(pool, len, &exchange->buffer))
		return false;
	if (exchange->account != NULL)
		*exchange->account += len;
	worker->buffered += len;
	connection->buffered += len;
	exchange->request.data = exchange->buffer.bytes;
	exchange->data_wr.sge = conn_pool_sge(pool, exchange->buffer.bytes, len);
	return true;
}

static void
use_buffer(struct nvme_exchange *exchange)
{
	if (exchange->request.is_to_host)
		execute(exchange);
	else
		move_data(exchange, IBV_WR_RDMA_READ, on_data_fetched);
}

static bool
needs_buffer(const struct nvme_request *request)
{
	return request->len != 0 && request->data == NULL &&
	       !(request->is_to_host && request->namespace != NULL &&
		 request->namespace->disk.memory != NULL);
}

void
uroce_nvme_exchange_receive(const struct ibv_wc *wc)
{
	struct nvme_exchange *exchange = (struct nvme_exchange *)(uintptr_t)wc->wr_id;
	struct nvme_connection *connection = exchange->connection;
	struct nvme_request *request = &exchange->request;

	/* If a send has failed, its completion has the cause. */
	if (uroce_unlikely(wc->status == IBV_WC_WR_FLUSH_ERR) && connection->qp != NULL)
		uroce_conn_group_poll(&connection->worker->group);
	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS))
		fail(connection, wc->status);
	else if (uroce_unlikely(wc->opcode != IBV_WC_RECV ||
				wc->byte_len < offsetof(struct nvme_command, nsid)))
		uroce_nvme_connection_close(connection, "a capsule has not even a command's id");
	if (uroce_unlikely(connection->qp == NULL))
		return;
	connection->running++;
	exchange->start_ns = connection->worker->now_ns;
	uroce_nvme_parse(request, &connection->queue, exchange->capsule, wc->byte_len);
	if (uroce_unlikely(request->status != NVME_SUCCESS)) {
		respond(exchange);
	} else if (!needs_buffer(request)) {
		execute(exchange);
	} else if (STAILQ_EMPTY(&connection->starved) && get_buffer(exchange)) {
		use_buffer(exchange);
	} else {
		if (STAILQ_EMPTY(&connection->starved))
			TAILQ_INSERT_TAIL(&connection->worker->starved, connection, starved_link);
		STAILQ_INSERT_TAIL(&connection->starved, exchange, link);
	}
}

/* Each connection gets one buffer in its turn, and then goes to the back. */
void
uroce_nvme_feed_starved(struct nvme_worker *worker)
{
	struct nvme_connection *connection = TAILQ_FIRST(&worker->starved), *next;

	worker->pool_has_changed = false;
	for (; connection != NULL; connection = next) {
		struct nvme_exchange *exchange = STAILQ_FIRST(&connection->starved);

		next = TAILQ_NEXT(connection, starved_link);
		if (connection->qp != NULL && !get_buffer(exchange))
			continue;
		STAILQ_REMOVE_HEAD(&connection->starved, link);
		TAILQ_REMOVE(&worker->starved, connection, starved_link);
		if (!STAILQ_EMPTY(&connection->starved)) {
			TAILQ_INSERT_TAIL(&worker->starved, connection, starved_link);
			next = next != NULL ? next : connection;
		}
		if (connection->qp != NULL)
			use_buffer(exchange);
		else
			end(exchange);
	}
}

void
uroce_nvme_exchange_init(struct nvme_exchange *exchange, struct nvme_connection *connection,
			 uint8_t *capsule, struct nvme_completion *completion)
{
	exchange->connection = connection;
	exchange->capsule = capsule;
	exchange->response_wr.done = on_response_sent;
	exchange->response_wr.sge = (struct ibv_sge){(uintptr_t)completion, sizeof(*completion),
						     connection->receive_key};
}
