/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One-sided gets. A reader fetches one item. It READs a few lines, starting at the key's home line,
 * and then the extent if the record is large. A bad checksum means that the record was being
 * written, and the reader starts again.
 */
#include "conn/pool.h"
#include "kv/client.h"
#include "rpc/client_conn.h"

#define LINES_PER_READ 4 /* nine keys in ten are found in the first READ */
#define EXTENTS_SIZE (8 << 20)
#define MAX_ATTEMPTS 8

struct reader {
	struct kv_task *task;
	struct uroce_kv_item *item;
	struct kv_key key;
	uint32_t index; /* of the next line to look at */
	uint32_t seen, attempts, reads;
	struct kv_line line; /* the line whose extent is being read */
	struct conn_buffer extent;
	SLIST_ENTRY(reader) link;
};

struct kv_readers {
	struct kv_layout layout;
	/* The number of the session that gave `layout`; 0 if the layout is not valid. */
	uint64_t session;
	uint64_t requested_ns, renew_ns, until_ns;
	bool is_requesting;

	struct conn *conn; /* the RPC client's */
	struct uroce_pages line_buffers;
	struct conn_pool extents; /* opened for the first large record */
	uint32_t free_count;
	SLIST_HEAD(, reader) free_readers;
	struct reader all[KV_READERS];
};

static void read_lines(struct reader *reader);

/* If the item has no result, the task falls back to asking the server for it. */
static void
finish_reader(struct reader *reader)
{
	struct kv_task *task = reader->task;
	struct kv_readers *readers = task->client->readers;

	task->client->stats.fallbacks += reader->item->error == EINPROGRESS;
	SLIST_INSERT_HEAD(&readers->free_readers, reader, link);
	readers->free_count++;
	if (--task->readers != 0)
		return;
	if (uroce_unlikely(task->error != 0))
		uroce_kv_complete(task, uroce_fail(task->error, "the server has restarted"));
	else
		uroce_kv_call_server(task);
}

static void
fail(struct reader *reader, int error)
{
	reader->task->client->readers->session = 0;
	if (error == ESTALE)
		reader->task->error = error;
	finish_reader(reader);
}

static bool
has_layout(const struct uroce_kv_client *client, uint64_t now_ns)
{
	return client->readers->session == uroce_rpc_client_stats(client->rpc)->sessions &&
	       client->readers->session != 0 && now_ns < client->readers->until_ns;
}

/*
 * Starts a READ, unless the layout has expired. A READ with an rkey that has been rotated out would
 * fail the QP, and everything in flight on it.
 */
static bool
post(struct reader *reader, struct ibv_sge local, uint64_t offset, conn_done *done)
{
	struct uroce_kv_client *client = reader->task->client;
	const struct kv_readers *readers = client->readers;
	const struct conn_op op = {IBV_WR_RDMA_READ, local, readers->layout.addr + offset,
				   readers->layout.rkey};

	if (reader->reads++ != 0 && !has_layout(client, client->fabric->now_ns(client->fabric)))
		return false;
	client->stats.reads++;
	return uroce_conn_start(readers->conn, &op, done, reader) == 0;
}

static void
read_from_home_line(struct reader *reader)
{
	reader->index =
		kv_home_line(&reader->key, reader->task->client->readers->layout.line_count);
	reader->seen = 0;
	read_lines(reader);
}

static void
start_again(struct reader *reader)
{
	reader->task->client->stats.torn_reads++;
	if (++reader->attempts == MAX_ATTEMPTS)
		finish_reader(reader);
	else
		read_from_home_line(reader);
}

static void
fill_item(struct reader *reader, const struct kv_line *line, const uint8_t *extent)
{
	if (line != NULL)
		kv_item_fill(reader->item, line->version, kv_value_in(line, extent),
			     kv_value_len(line));
	else
		kv_item_fill(reader->item, 0, NULL, 0);
	finish_reader(reader);
}

/*
 * Moves past a line that is not the key's. If the search ends there, finishes the reader and
 * returns false.
 */
static bool
advance(struct reader *reader, const struct kv_line *line)
{
	uint32_t line_count = reader->task->client->readers->layout.line_count;

	reader->index = reader->index + 1 < line_count ? reader->index + 1 : 0;
	if (line->overflow_count != 0 && ++reader->seen < line_count)
		return true;
	fill_item(reader, NULL, NULL);
	return false;
}

static void
on_extent(void *arg, int error, const void *bytes, uint32_t len)
{
	struct reader *reader = arg;

	/* The bytes stay valid: no new READ can be posted before this callback has returned. */
	uroce_conn_pool_put(&reader->task->client->readers->extents, &reader->extent);
	if (error != 0)
		fail(reader, error);
	else if (kv_checksum(bytes, len) != reader->line.extent.checksum)
		start_again(reader);
	else if (kv_rest_matches(&reader->line, bytes, &reader->key))
		fill_item(reader, &reader->line, bytes);
	else if (advance(reader, &reader->line))
		read_lines(reader);
}

static void
read_extent(struct reader *reader, const struct kv_line *line)
{
	struct kv_readers *readers = reader->task->client->readers;
	struct conn_pool *pool = &readers->extents;
	uint32_t len = kv_key_rest(line->key_len) + line->extent.len;
	uint64_t offset = (uint64_t)line->extent.unit * KV_UNIT;

	reader->line = *line;
	if (line->extent.len > UROCE_KV_MAX_VALUE || offset + len > readers->layout.heap_size ||
	    (!conn_pool_is_open(pool) &&
	     uroce_conn_pool_open(pool, reader->task->client->fabric, EXTENTS_SIZE) != 0) ||
	    !uroce_conn_pool_get(pool, len, &reader->extent)) {
		finish_reader(reader);
	} else if (!post(reader, conn_pool_sge(pool, reader->extent.bytes, len),
			 readers->layout.line_count * sizeof(*line) + offset, on_extent)) {
		uroce_conn_pool_put(pool, &reader->extent);
		finish_reader(reader);
	}
}

static bool
is_valid_line(const struct kv_line *line)
{
	return line->checksum == kv_line_checksum(line) &&
	       ((line->flags & KV_LARGE) || line->key_len + line->value_len <= KV_INLINE_SIZE);
}

static void
on_lines(void *arg, int error, const void *bytes, uint32_t len)
{
	struct reader *reader = arg;
	const struct kv_line *line = bytes;

	if (uroce_unlikely(error != 0)) {
		fail(reader, error);
		return;
	}
	for (; len != 0; len -= sizeof(*line), line++) {
		if (kv_line_may_match(line, &reader->key)) {
			if (uroce_unlikely(!is_valid_line(line))) {
				start_again(reader);
				return;
			}
			if (line->flags & KV_LARGE) {
				read_extent(reader, line);
				return;
			}
			if (kv_rest_matches(line, NULL, &reader->key)) {
				fill_item(reader, line, NULL);
				return;
			}
		}
		if (!advance(reader, line))
			return;
	}
	read_lines(reader);
}

static void
read_lines(struct reader *reader)
{
	const struct kv_readers *readers = reader->task->client->readers;
	const size_t line = sizeof(struct kv_line);
	const struct ibv_sge local = {
		(uintptr_t)readers->line_buffers.bytes +
			(reader - readers->all) * LINES_PER_READ * line,
		UROCE_MIN(LINES_PER_READ, readers->layout.line_count - reader->index) * line,
		readers->line_buffers.mr->lkey};

	if (!post(reader, local, reader->index * line, on_lines))
		finish_reader(reader);
}

static void
start_task(struct kv_task *task)
{
	struct kv_readers *readers = task->client->readers;
	uint32_t count = task->op.count;

	task->readers = count;
	task->error = 0;
	readers->free_count -= count;
	for (uint32_t i = 0; i < count; i++) {
		struct reader *reader = SLIST_FIRST(&readers->free_readers);

		SLIST_REMOVE_HEAD(&readers->free_readers, link);
		reader->task = task;
		reader->item = &task->op.items[i];
		reader->key =
			kv_key_of(reader->item->key, reader->item->key_len, readers->layout.seed);
		reader->attempts = reader->reads = 0;
		read_from_home_line(reader);
	}
}

static void
fail_waiting(struct uroce_kv_client *client, int error)
{
	struct kv_tasks waiting = STAILQ_HEAD_INITIALIZER(waiting);
	struct uroce_failure failure;
	struct kv_task *task;

	uroce_failure_keep(&failure, error);
	STAILQ_CONCAT(&waiting, &client->need_readers);
	while ((task = STAILQ_FIRST(&waiting)) != NULL) {
		STAILQ_REMOVE_HEAD(&waiting, link);
		uroce_kv_complete(task, uroce_failure_raise(&failure));
	}
}

static void
on_layout(void *arg, int error, const void *reply, uint32_t len)
{
	struct uroce_kv_client *client = arg;
	struct kv_readers *readers = client->readers;
	const struct kv_layout *layout = reply;

	readers->is_requesting = false;
	readers->session = 0;
	if (error == 0 && len != sizeof(*layout))
		error = uroce_fail(EPROTO, "the server's reply is not a store's");
	else if (error == 0 && layout->line_count == 0)
		error = uroce_fail(
			EOPNOTSUPP,
			"the values are on a passive host, and cannot be read one-sided");
	if (error == ESTALE)
		client->restart_seen = uroce_rpc_client_stats(client->rpc)->sessions;
	if (error != 0) {
		fail_waiting(client, error);
		return;
	}
	readers->layout = *layout;
	readers->session = uroce_rpc_client_stats(client->rpc)->sessions;
	readers->renew_ns = readers->requested_ns + layout->lease_ms * UROCE_MS / 2;
	readers->until_ns = readers->requested_ns + layout->lease_ms * UROCE_MS;
}

void
uroce_kv_start_readers(struct uroce_kv_client *client)
{
	static const uint8_t describe = KV_DESCRIBE;
	struct kv_readers *readers = client->readers;
	uint64_t now_ns = client->fabric->now_ns(client->fabric);
	struct kv_task *task = STAILQ_FIRST(&client->need_readers);

	if (uroce_unlikely(readers->session != uroce_rpc_client_stats(client->rpc)->sessions))
		readers->session = 0;
	if (uroce_unlikely(readers->session == 0 || now_ns >= readers->renew_ns) &&
	    !readers->is_requesting) {
		readers->requested_ns = now_ns;
		readers->is_requesting =
			uroce_rpc_start(
				client->rpc,
				&(struct uroce_rpc_call){UROCE_KV_HANDLER, &describe, .len = 1,
							 .timeout_ms = task->op.timeout_ms,
							 .done = on_layout, .arg = client}) == 0;
	}
	while ((task = STAILQ_FIRST(&client->need_readers)) != NULL) {
		bool can_start =
			has_layout(client, now_ns) && task->op.count <= readers->free_count;

		if (!can_start && !uroce_kv_is_overdue(task))
			return;
		STAILQ_REMOVE_HEAD(&client->need_readers, link);
		if (can_start)
			start_task(task);
		else
			uroce_kv_complete(task,
					  uroce_fail(ETIMEDOUT, "no READ could start in %u ms",
						     task->timeout_ms));
	}
}

int
uroce_kv_readers_open(struct uroce_kv_client *client)
{
	struct kv_readers *readers = client->readers = calloc(1, sizeof(*readers));
	int error;

	if (readers == NULL)
		return uroce_fail(ENOMEM, "no memory for one-sided gets");
	readers->conn = uroce_rpc_client_conn(client->rpc);
	error = uroce_pages_map(client->fabric, &readers->line_buffers,
				sizeof(struct kv_line) * LINES_PER_READ * KV_READERS,
				IBV_ACCESS_LOCAL_WRITE, true);
	if (error != 0) {
		uroce_kv_readers_close(client);
		return errno = error;
	}
	for (; readers->free_count < KV_READERS; readers->free_count++)
		SLIST_INSERT_HEAD(&readers->free_readers, &readers->all[readers->free_count], link);
	return 0;
}

void
uroce_kv_readers_close(struct uroce_kv_client *client)
{
	if (client->readers == NULL)
		return;
	uroce_pages_unmap(client->fabric, &client->readers->line_buffers);
	uroce_conn_pool_close(&client->readers->extents);
	free(client->readers);
	client->readers = NULL;
}
