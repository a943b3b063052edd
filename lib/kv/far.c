/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Values on a passive host. The store here maps each key to an extent there, so a batch needs no
 * look at the host before its one chain of READs and WRITEs.
 *
 * A put WRITEs to a fresh extent, and changes the store only when that has completed. A get READs
 * the extent that it found; if that has been reused meanwhile, its checksum says so.
 */
#include "conn/pool.h"
#include "kv/server.h"
#include "rpc/client_conn.h"

#define POOL_SIZE (8 << 20)
#define MOST_ATTEMPTS 64
/* Longer than the host takes to find that its last borrower has gone. */
#define BORROW_NS (5 * UROCE_SECOND)
#define BORROW_PAUSE_NS (100 * UROCE_MS)

struct job {
	STAILQ_ENTRY(job) link;
	struct kv_far *far;
	struct uroce_rpc_request *request;
	bool is_get;
	struct conn_buffer buffer; /* a put's value, or a get's whole reply */
	struct conn_batch batch;
	uint32_t attempts;
	uint32_t count;
	struct kv_extent *extents; /* `own`, unless there are more */
	struct kv_extent own;
};

struct kv_far {
	struct uroce_kv_server *server;
	struct uroce_rpc_client *client;
	struct conn *conn; /* the client's */
	/*
	 * Given with each call, and not to the client as a whole. The host would then wait as long
	 * for a server that has died, before it took another.
	 */
	uint32_t timeout_ms;
	struct kv_loan loan;
	bool has_loan, is_asking, is_lost;
	struct conn_pool pool;
	STAILQ_HEAD(, job) waiting;
	uint32_t jobs;
};

static void
drop_buffers(struct job *job)
{
	uroce_conn_pool_put(&job->far->pool, &job->buffer);
	if (job->extents != &job->own)
		free(job->extents);
	job->extents = &job->own;
}

/* Its request has been answered. */
static void
end_job(struct job *job)
{
	drop_buffers(job);
	job->far->jobs--;
	free(job);
}

static bool
is_intact(const struct job *job)
{
	const uint8_t *at = job->buffer.bytes;

	for (uint32_t i = 0; i < job->count; at += job->extents[i++].len) {
		at += sizeof(struct kv_entry);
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
		job->far->server->stats.gets += job->count;
		uroce_rpc_reply(job->request, job->buffer.bytes, job->buffer.len);
	} else if (++job->attempts == MOST_ATTEMPTS) {
		uroce_rpc_refuse(job->request, EIO, "the host's memory no longer holds the value");
	} else {
		drop_buffers(job);
		STAILQ_INSERT_TAIL(&job->far->waiting, job, link);
		return;
	}
	end_job(job);
}

static void
finish_put(struct job *job)
{
	struct uroce_kv_server *server = job->far->server;
	struct kv_change change;
	bool stored = uroce_kv_parse_change(server->store, job->request, &change);

	if (stored) {
		change.value = &job->own;
		change.len = sizeof(job->own);
		stored = uroce_kv_answer_change(server, job->request, &change);
	}
	if (!stored)
		uroce_kv_store_give_far(server->store, &job->own);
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
		uroce_kv_store_give_far(job->far->server->store, &job->own);
	end_job(job);
}

static void
on_transfer_error(struct conn_batch *batch, int error)
{
	struct kv_far *far = UROCE_CONTAINER_OF(batch, struct job, batch)->far;

	far->has_loan = false;
	far->is_lost |= error == ESTALE;
}

static void
transfer(struct job *job, const uint8_t *local, const struct kv_extent *extent)
{
	struct kv_far *far = job->far;
	const struct conn_op op = {job->is_get ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				   conn_pool_sge(&far->pool, local, extent->len),
				   far->loan.addr + (uint64_t)extent->unit * KV_UNIT,
				   far->loan.rkey};
	int error = extent->len != 0 ? uroce_conn_batch_add(&job->batch, far->conn, &op) : 0;

	if (error != 0)
		job->batch.error = error;
}

static uint64_t
find_extent(const struct uroce_kv_store *store, const struct kv_key *key, struct kv_extent *extent)
{
	struct kv_view view;

	while (kv_store_find(store, key, &view)) {
		memcpy(extent, kv_value_in(&view.copy, kv_view_extent(store, &view)),
		       sizeof(*extent));
		if (kv_view_holds(&view))
			return view.copy.version;
	}
	*extent = (struct kv_extent){0};
	return 0;
}

enum start {
	STARTED,
	ANSWERED,
	MUST_WAIT
};

static enum start
start_get(struct job *job)
{
	const struct uroce_kv_store *store = job->far->server->store;
	struct kv_extent extents[UROCE_KV_MAX_ITEMS];
	uint64_t versions[UROCE_KV_MAX_ITEMS];
	struct kv_key keys[UROCE_KV_MAX_ITEMS];
	uint32_t count = uroce_kv_parse_get(store, job->request, keys), len = 0;
	uint8_t *at;

	for (job->count = 0; job->count < count; job->count++) {
		struct kv_extent *extent = &extents[job->count];

		versions[job->count] = find_extent(store, &keys[job->count], extent);
		if (len + sizeof(struct kv_entry) + extent->len > UROCE_RPC_MAX_MESSAGE)
			break;
		len += sizeof(struct kv_entry) + extent->len;
	}
	if (job->count == 0)
		return ANSWERED;
	if (!conn_has_room(job->far->conn, job->count) ||
	    !uroce_conn_pool_get(&job->far->pool, len, &job->buffer))
		return MUST_WAIT;
	if (job->count > 1 && (job->extents = malloc(job->count * sizeof(*extents))) == NULL) {
		uroce_rpc_refuse(job->request, ENOBUFS, "the server has no memory");
		return ANSWERED;
	}
	at = job->buffer.bytes;
	for (uint32_t i = 0; i < job->count; at += extents[i++].len) {
		job->extents[i] = extents[i];
		memcpy(at, &(struct kv_entry){versions[i], extents[i].len},
		       sizeof(struct kv_entry));
		at += sizeof(struct kv_entry);
		transfer(job, at, &extents[i]);
	}
	return STARTED;
}

static enum start
start_change(struct job *job)
{
	struct uroce_kv_server *server = job->far->server;
	struct kv_change change;

	if (!uroce_kv_parse_change(server->store, job->request, &change))
		return ANSWERED;
	if (change.value == NULL) {
		uroce_kv_answer_change(server, job->request, &change);
		return ANSWERED;
	}
	if (!conn_has_room(job->far->conn, 1) ||
	    !uroce_conn_pool_get(&job->far->pool, change.len, &job->buffer))
		return MUST_WAIT;
	job->own.len = change.len;
	if (!uroce_kv_store_take_far(server->store, &job->own)) {
		uroce_rpc_refuse(job->request, ENOSPC,
				 "the store is full: the host's %zu KiB have no room for %u bytes",
				 (size_t)job->far->loan.size >> 10, change.len);
		return ANSWERED;
	}
	job->own.checksum =
		kv_checksum(memcpy(job->buffer.bytes, change.value, change.len), change.len);
	transfer(job, job->buffer.bytes, &job->own);
	return STARTED;
}

static void
start_waiting(struct kv_far *far)
{
	struct job *job;

	while (far->has_loan && (job = STAILQ_FIRST(&far->waiting)) != NULL) {
		enum start result = job->is_get ? start_get(job) : start_change(job);

		if (result == MUST_WAIT)
			return;
		STAILQ_REMOVE_HEAD(&far->waiting, link);
		if (result == ANSWERED)
			end_job(job);
		else if (job->batch.outstanding == 0)
			finish(&job->batch);
	}
}

void
uroce_kv_far_add(struct kv_far *far, struct uroce_rpc_request *request, bool is_get)
{
	struct job *job = malloc(sizeof(*job));

	if (job == NULL) {
		uroce_rpc_refuse(request, ENOBUFS, "the server has no memory");
		return;
	}
	*job = (struct job){.far = far,
			    .request = request,
			    .is_get = is_get,
			    .batch = {on_transfer_error, finish},
			    .extents = &job->own};
	far->jobs++;
	STAILQ_INSERT_TAIL(&far->waiting, job, link);
}

static void
refuse_waiting(struct kv_far *far)
{
	struct job *job;

	while ((job = STAILQ_FIRST(&far->waiting)) != NULL) {
		STAILQ_REMOVE_HEAD(&far->waiting, link);
		uroce_rpc_refuse(job->request, EIO, "the host: %s", uroce_last_error());
		end_job(job);
	}
}

static void
on_lent_again(void *arg, int error, const void *reply, uint32_t len)
{
	struct kv_far *far = arg;

	far->is_asking = false;
	if (error == 0 && (len != sizeof(far->loan) || memcmp(reply, &far->loan, len) != 0))
		error = uroce_fail(ESTALE, "its memory has been another store's");
	far->has_loan = error == 0;
	far->is_lost |= error == ESTALE || error == EBUSY;
	if (error != 0)
		refuse_waiting(far);
}

static struct uroce_rpc_call
borrowing(struct kv_far *far)
{
	return (struct uroce_rpc_call){KV_LEND_HANDLER,		&far->server->store->identity,
				       .len = sizeof(uint64_t), .timeout_ms = far->timeout_ms,
				       .done = on_lent_again,	.arg = far};
}

int
uroce_kv_far_poll(struct kv_far *far)
{
	const struct uroce_rpc_client_stats *stats = uroce_rpc_client_stats(far->client);
	unsigned int work;

	if (uroce_unlikely(far->is_lost))
		return -uroce_fail(EIO, "the host has restarted, or has lent its memory to another "
					"store: the values are lost");
	if (uroce_unlikely(!far->has_loan) && !far->is_asking && !STAILQ_EMPTY(&far->waiting)) {
		struct uroce_rpc_call call = borrowing(far);

		far->is_asking = uroce_rpc_start(far->client, &call) == 0;
	}
	start_waiting(far);
	work = uroce_rpc_client_poll(far->client);
	far->server->stats.host_transfers = stats->transfers;
	far->server->stats.host_doorbells = stats->doorbells;
	return (int)work;
}

bool
uroce_kv_far_is_busy(const struct kv_far *far)
{
	return far->jobs != 0;
}

static int
borrow(struct kv_far *far)
{
	struct uroce_fabric *fabric = far->server->fabric;
	uint64_t give_up_ns = fabric->now_ns(fabric) + BORROW_NS;
	struct uroce_rpc_call call = borrowing(far);
	uint32_t len;
	int error;

	while (len = sizeof(far->loan),
	       (error = uroce_rpc_call(far->client, &call, &far->loan, &len)) == EBUSY &&
		       fabric->now_ns(fabric) < give_up_ns)
		for (uint64_t until_ns = fabric->now_ns(fabric) + BORROW_PAUSE_NS;
		     fabric->now_ns(fabric) < until_ns;)
			fabric->progress(fabric);
	if (error == 0 && (len != sizeof(far->loan) || far->loan.size > UROCE_KV_MAX_MEMORY))
		return uroce_fail(EPROTO, "the host's answer makes no sense");
	return error == 0 ? 0 : uroce_fail(error, "the host: %s", uroce_last_error());
}

int
uroce_kv_far_open(struct uroce_kv_server *server, uint32_t lease_ms)
{
	struct uroce_kv_store *store = server->store;
	struct kv_far *far = server->far = calloc(1, sizeof(*far));
	bool is_first = store->term == 0;
	int error;

	if (far == NULL)
		return uroce_fail(ENOMEM, "no memory for a server");
	far->server = server;
	far->timeout_ms = lease_ms != UROCE_RPC_FOR_EVER ? lease_ms : 0;
	STAILQ_INIT(&far->waiting);
	far->client = uroce_rpc_client_create(
		server->fabric,
		&(struct uroce_rpc_client_conf){store->host, store->host_port,
						is_first ? NULL : &store->host_route, UROCE_RPC_RC,
						.credits = 1});
	if (far->client == NULL)
		return errno;
	far->conn = uroce_rpc_client_conn(far->client);
	if ((error = uroce_conn_pool_open(&far->pool, server->fabric, POOL_SIZE)) != 0 ||
	    (error = borrow(far)) != 0)
		return error;
	far->has_loan = true;
	if (!is_first)
		return far->loan.term == store->term
			       ? 0
			       : uroce_fail(EIO, "the host no longer has this store's values");
	store->term = far->loan.term;
	store->host_route = *uroce_rpc_client_route(far->client);
	return uroce_buddy_init(&store->host_heap, far->loan.size);
}

void
uroce_kv_far_close(struct kv_far *far)
{
	if (far->client != NULL)
		uroce_rpc_client_destroy(far->client);
	refuse_waiting(far);
	uroce_conn_pool_close(&far->pool);
	free(far);
}
