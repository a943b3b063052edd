/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A server's side of a store whose values are on a passive host. The local table maps each key to
 * an extent in the host's memory. A batch of requests therefore becomes one chain of READs and
 * WRITEs, with no look-up on the host.
 *
 * A put WRITEs to a new extent, and changes the table only when the WRITE has completed. A get
 * READs the extent that the table names. If that has been reused meanwhile, the checksum fails, and
 * the get starts again.
 */
#include "conn/pool.h"
#include "kv/server.h"
#include "rpc/client_conn.h"

#define POOL_SIZE (8 << 20)
#define MAX_ATTEMPTS 64
/* This is longer than the host takes to notice that its previous owner has gone. */
#define ATTACH_TIMEOUT_NS (5 * UROCE_SECOND)
#define ATTACH_RETRY_NS (100 * UROCE_MS)

/* A client's request, from when it is queued for the host until it has its reply. */
struct job {
	STAILQ_ENTRY(job) link;
	struct kv_host_client *host;
	struct uroce_rpc_request *request;
	bool is_get;
	struct conn_buffer buffer; /* a put's value, or a get's whole reply */
	struct conn_batch batch;
	uint32_t attempts;
	uint32_t count;
	struct kv_extent *extents; /* `single`, unless a get has several keys */
	struct kv_extent single;
};

struct kv_host_client {
	struct uroce_kv_server *server;
	struct uroce_rpc_client *rpc;
	struct conn *conn; /* that of `rpc` */
	/*
	 * This is set on each call, and not on the RPC client. A client's timeout is sent to the
	 * host, which would then wait that long for a dead server before it accepted another store.
	 */
	uint32_t timeout_ms;
	struct kv_host_region region;
	/* `is_lost`: the values are gone for good */
	bool is_attached, is_requesting, is_lost;
	struct conn_pool pool;
	STAILQ_HEAD(, job) waiting;
	uint32_t jobs;
};

static void
drop_buffers(struct job *job)
{
	uroce_conn_pool_put(&job->host->pool, &job->buffer);
	if (job->extents != &job->single)
		free(job->extents);
	job->extents = &job->single;
}

/* Called once the job's request has had its reply. */
static void
end_job(struct job *job)
{
	drop_buffers(job);
	job->host->jobs--;
	free(job);
}

static bool
is_intact(const struct job *job)
{
	const uint8_t *at = job->buffer.bytes;

	for (uint32_t i = 0; i < job->count; at += job->extents[i++].len) {
		at += sizeof(struct kv_get_reply);
		if (job->extents[i].len != 0 &&
		    kv_checksum(at, job->extents[i].len) != job->extents[i].checksum)
			return false;
	}
	return true;
}

static void
finish_get(struct job *job)
{
	if (is_intact(job)) {
		job->host->server->stats.gets += job->count;
		uroce_rpc_reply(job->request, job->buffer.bytes, job->buffer.len);
	} else if (++job->attempts == MAX_ATTEMPTS) {
		uroce_rpc_refuse(job->request, EIO, "the host's memory no longer holds the value");
	} else {
		drop_buffers(job);
		STAILQ_INSERT_TAIL(&job->host->waiting, job, link);
		return;
	}
	end_job(job);
}

static void
finish_put(struct job *job)
{
	struct uroce_kv_server *server = job->host->server;
	struct kv_change change;
	bool stored = uroce_kv_parse_change(server->store, job->request, &change);

	if (stored) {
		change.value = &job->single;
		change.len = sizeof(job->single);
		stored = uroce_kv_serve_change(server, job->request, &change);
	}
	if (!stored)
		uroce_kv_store_free_on_host(server->store, &job->single);
	end_job(job);
}

static void
finish(struct conn_batch *batch)
{
	struct job *job = UROCE_CONTAINER_OF(batch, struct job, batch);

	if (batch->error == 0) {
		(job->is_get ? finish_get : finish_put)(job);
		return;
	}
	uroce_rpc_refuse(job->request, EIO, "the host cannot be reached: %s",
			 strerror(batch->error));
	if (!job->is_get)
		uroce_kv_store_free_on_host(job->host->server->store, &job->single);
	end_job(job);
}

static void
on_transfer_error(struct conn_batch *batch, int error)
{
	struct kv_host_client *host = UROCE_CONTAINER_OF(batch, struct job, batch)->host;

	host->is_attached = false;
	host->is_lost |= error == ESTALE;
}

static void
transfer(struct job *job, const uint8_t *local, const struct kv_extent *extent)
{
	struct kv_host_client *host = job->host;
	const struct conn_op op = {job->is_get ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				   conn_pool_sge(&host->pool, local, extent->len),
				   host->region.addr + (uint64_t)extent->unit * KV_UNIT,
				   host->region.rkey};
	int error = extent->len != 0 ? uroce_conn_batch_add(&job->batch, host->conn, &op) : 0;

	if (error != 0)
		job->batch.error = error;
}

static uint64_t
find_extent(const struct uroce_kv_store *store, const struct kv_key *key, struct kv_extent *extent)
{
	struct kv_snapshot snapshot;

	while (kv_store_find(store, key, &snapshot)) {
		memcpy(extent, kv_value_in(&snapshot.copy, kv_snapshot_extent(store, &snapshot)),
		       sizeof(*extent));
		if (kv_snapshot_is_valid(&snapshot))
			return snapshot.copy.version;
	}
	*extent = (struct kv_extent){0};
	return 0;
}

enum start {
	STARTED,
	REPLIED,
	MUST_WAIT
};

static enum start
start_get(struct job *job)
{
	const struct uroce_kv_store *store = job->host->server->store;
	struct kv_extent extents[UROCE_KV_MAX_ITEMS];
	uint64_t versions[UROCE_KV_MAX_ITEMS];
	struct kv_key keys[UROCE_KV_MAX_ITEMS];
	uint32_t count = uroce_kv_parse_get(store, job->request, keys), len = 0;
	uint8_t *at;

	for (job->count = 0; job->count < count; job->count++) {
		struct kv_extent *extent = &extents[job->count];

		versions[job->count] = find_extent(store, &keys[job->count], extent);
		if (len + sizeof(struct kv_get_reply) + extent->len > UROCE_RPC_MAX_MESSAGE)
			break;
		len += sizeof(struct kv_get_reply) + extent->len;
	}
	if (job->count == 0)
		return REPLIED;
	if (!conn_has_room(job->host->conn, job->count) ||
	    !uroce_conn_pool_get(&job->host->pool, len, &job->buffer))
		return MUST_WAIT;
	if (job->count > 1 && (job->extents = malloc(job->count * sizeof(*extents))) == NULL) {
		uroce_rpc_refuse(job->request, ENOBUFS, "the server has no memory");
		return REPLIED;
	}
	at = job->buffer.bytes;
	for (uint32_t i = 0; i < job->count; at += extents[i++].len) {
		job->extents[i] = extents[i];
		memcpy(at, &(struct kv_get_reply){versions[i], extents[i].len},
		       sizeof(struct kv_get_reply));
		at += sizeof(struct kv_get_reply);
		transfer(job, at, &extents[i]);
	}
	return STARTED;
}

static enum start
start_change(struct job *job)
{
	struct uroce_kv_server *server = job->host->server;
	struct kv_change change;

	if (!uroce_kv_parse_change(server->store, job->request, &change))
		return REPLIED;
	if (change.value == NULL) {
		uroce_kv_serve_change(server, job->request, &change);
		return REPLIED;
	}
	if (!conn_has_room(job->host->conn, 1) ||
	    !uroce_conn_pool_get(&job->host->pool, change.len, &job->buffer))
		return MUST_WAIT;
	job->single.len = change.len;
	if (!uroce_kv_store_alloc_on_host(server->store, &job->single)) {
		uroce_rpc_refuse(job->request, ENOSPC,
				 "the store is full: the host's %zu KiB have no room for %u bytes",
				 (size_t)job->host->region.size >> 10, change.len);
		return REPLIED;
	}
	job->single.checksum =
		kv_checksum(memcpy(job->buffer.bytes, change.value, change.len), change.len);
	transfer(job, job->buffer.bytes, &job->single);
	return STARTED;
}

static void
start_waiting(struct kv_host_client *host)
{
	struct job *job;

	while (host->is_attached && (job = STAILQ_FIRST(&host->waiting)) != NULL) {
		enum start result = job->is_get ? start_get(job) : start_change(job);

		if (result == MUST_WAIT)
			return;
		STAILQ_REMOVE_HEAD(&host->waiting, link);
		if (result == REPLIED)
			end_job(job);
		else if (job->batch.outstanding == 0)
			finish(&job->batch);
	}
}

void
uroce_kv_host_client_add(struct kv_host_client *host, struct uroce_rpc_request *request,
			 bool is_get)
{
	struct job *job = malloc(sizeof(*job));

	if (job == NULL) {
		uroce_rpc_refuse(request, ENOBUFS, "the server has no memory");
		return;
	}
	*job = (struct job){.host = host,
			    .request = request,
			    .is_get = is_get,
			    .batch = {on_transfer_error, finish},
			    .extents = &job->single};
	host->jobs++;
	STAILQ_INSERT_TAIL(&host->waiting, job, link);
}

static void
refuse_waiting(struct kv_host_client *host)
{
	struct job *job;

	while ((job = STAILQ_FIRST(&host->waiting)) != NULL) {
		STAILQ_REMOVE_HEAD(&host->waiting, link);
		uroce_rpc_refuse(job->request, EIO, "the host: %s", uroce_last_error());
		end_job(job);
	}
}

static void
on_reattached(void *arg, int error, const void *reply, uint32_t len)
{
	struct kv_host_client *host = arg;

	host->is_requesting = false;
	if (error == 0 && (len != sizeof(host->region) || memcmp(reply, &host->region, len) != 0))
		error = uroce_fail(ESTALE, "its memory has been another store's");
	host->is_attached = error == 0;
	host->is_lost |= error == ESTALE || error == EBUSY;
	if (error != 0)
		refuse_waiting(host);
}

static struct uroce_rpc_call
attach_call(struct kv_host_client *host)
{
	return (struct uroce_rpc_call){KV_ATTACH_HANDLER,	&host->server->store->identity,
				       .len = sizeof(uint64_t), .timeout_ms = host->timeout_ms,
				       .done = on_reattached,	.arg = host};
}

int
uroce_kv_host_client_poll(struct kv_host_client *host)
{
	const struct uroce_rpc_client_stats *stats = uroce_rpc_client_stats(host->rpc);
	unsigned int work;

	if (uroce_unlikely(host->is_lost))
		return -uroce_fail(EIO, "the host has restarted, or has lent its memory to another "
					"store: the values are lost");
	if (uroce_unlikely(!host->is_attached) && !host->is_requesting &&
	    !STAILQ_EMPTY(&host->waiting)) {
		struct uroce_rpc_call call = attach_call(host);

		host->is_requesting = uroce_rpc_start(host->rpc, &call) == 0;
	}
	start_waiting(host);
	work = uroce_rpc_client_poll(host->rpc);
	host->server->stats.host_transfers = stats->transfers;
	host->server->stats.host_doorbells = stats->doorbells;
	return (int)work;
}

bool
uroce_kv_host_client_is_busy(const struct kv_host_client *host)
{
	return host->jobs != 0;
}

static int
attach(struct kv_host_client *host)
{
	struct uroce_fabric *fabric = host->server->fabric;
	uint64_t deadline_ns = fabric->now_ns(fabric) + ATTACH_TIMEOUT_NS;
	struct uroce_rpc_call call = attach_call(host);
	uint32_t len;
	int error;

	while (len = sizeof(host->region),
	       (error = uroce_rpc_call(host->rpc, &call, &host->region, &len)) == EBUSY &&
		       fabric->now_ns(fabric) < deadline_ns)
		for (uint64_t until_ns = fabric->now_ns(fabric) + ATTACH_RETRY_NS;
		     fabric->now_ns(fabric) < until_ns;)
			fabric->progress(fabric);
	if (error == 0 && (len != sizeof(host->region) || host->region.size > UROCE_KV_MAX_MEMORY))
		return uroce_fail(EPROTO, "the host's answer makes no sense");
	return error == 0 ? 0 : uroce_fail(error, "the host: %s", uroce_last_error());
}

int
uroce_kv_host_client_open(struct uroce_kv_server *server, uint32_t lease_ms)
{
	struct uroce_kv_store *store = server->store;
	struct kv_host_client *host = server->host_client = calloc(1, sizeof(*host));
	bool is_first = store->generation == 0;
	int error;

	if (host == NULL)
		return uroce_fail(ENOMEM, "no memory for a server");
	host->server = server;
	host->timeout_ms = lease_ms != UROCE_RPC_FOR_EVER ? lease_ms : 0;
	STAILQ_INIT(&host->waiting);
	host->rpc = uroce_rpc_client_create(
		server->fabric,
		&(struct uroce_rpc_client_conf){store->host, store->host_port,
						is_first ? NULL : &store->host_route, UROCE_RPC_RC,
						.credits = 1});
	if (host->rpc == NULL)
		return errno;
	host->conn = uroce_rpc_client_conn(host->rpc);
	if ((error = uroce_conn_pool_open(&host->pool, server->fabric, POOL_SIZE)) != 0 ||
	    (error = attach(host)) != 0)
		return error;
	host->is_attached = true;
	if (!is_first)
		return host->region.generation == store->generation
			       ? 0
			       : uroce_fail(EIO, "the host no longer has this store's values");
	store->generation = host->region.generation;
	store->host_route = *uroce_rpc_client_route(host->rpc);
	return uroce_buddy_init(&store->host_heap, host->region.size);
}

void
uroce_kv_host_client_close(struct kv_host_client *host)
{
	if (host->rpc != NULL)
		uroce_rpc_client_destroy(host->rpc);
	refuse_waiting(host);
	uroce_conn_pool_close(&host->pool);
	free(host);
}
