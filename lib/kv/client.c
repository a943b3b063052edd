/* SPDX-License-Identifier: BSD-3-Clause */

/* The store's client: its API, and the operations that are calls to the server. */
#include "kv/client.h"

#include <inttypes.h>

static bool
is_get(enum uroce_kv_kind kind)
{
	return kind == UROCE_KV_GET || kind == UROCE_KV_READ;
}

void
uroce_kv_complete(struct kv_task *task, int error)
{
	struct uroce_kv_client *client = task->client;

	if (uroce_unlikely(error != 0))
		for (uint32_t i = 0; i < task->op.count; i++)
			if (task->op.items[i].error == EINPROGRESS)
				task->op.items[i].error = error;
	if (uroce_unlikely(error == ESTALE))
		client->restart_reported = uroce_rpc_client_stats(client->rpc)->sessions;
	STAILQ_INSERT_HEAD(&client->free_tasks, task, link);
	task->op.done(task->op.arg, error);
}

bool
uroce_kv_is_overdue(struct kv_task *task)
{
	uint64_t now_ns = task->client->fabric->now_ns(task->client->fabric);

	if (task->deadline_ns == 0)
		task->deadline_ns = now_ns + task->timeout_ms * UROCE_MS;
	return now_ns >= task->deadline_ns;
}

static int
bad_reply(void)
{
	return uroce_fail(EPROTO, "the server's reply is not a store's");
}

static void
on_got(void *arg, int error, const void *reply, uint32_t len)
{
	const uint8_t *at = reply;
	struct kv_task *task = arg;
	bool is_whole = true;

	/*
	 * The server has no memory for a large reply now. It will, once earlier ones have been
	 * READ.
	 */
	if (uroce_unlikely(error == ENOBUFS) && !uroce_kv_is_overdue(task)) {
		STAILQ_INSERT_TAIL(&task->client->need_credit, task, link);
		return;
	}
	if (error == 0 && len == 0)
		error = bad_reply();
	for (uint32_t i = 0; error == 0 && is_whole && i < task->op.count; i++) {
		struct kv_get_reply entry = {0};

		if (task->op.items[i].error != EINPROGRESS || !(is_whole = len != 0))
			continue;
		if (len >= sizeof(entry))
			memcpy(&entry, at, sizeof(entry));
		if (len < sizeof(entry) + entry.len) {
			error = bad_reply();
			break;
		}
		kv_item_fill(&task->op.items[i], entry.version, at + sizeof(entry), entry.len);
		at += sizeof(entry) + entry.len;
		len -= sizeof(entry) + entry.len;
	}
	if (is_whole)
		uroce_kv_complete(task, error);
	else
		uroce_kv_call_server(task);
}

static void
on_changed(void *arg, int error, const void *reply, uint32_t len)
{
	const struct kv_write_reply *outcome = reply;
	struct kv_task *task = arg;

	if (error == 0 && len != sizeof(*outcome))
		error = bad_reply();
	if (error == 0) {
		task->op.items->version = outcome->version;
		task->op.items->error = (int)outcome->error;
	}
	uroce_kv_complete(task, error);
}

static int
call_get(struct kv_task *task, struct uroce_rpc_call *call)
{
	uint8_t request[KV_GET_HEADER_SIZE + UROCE_KV_MAX_ITEMS * (1 + UROCE_KV_MAX_KEY)];

	request[0] = KV_GET;
	request[1] = 0;
	call->len = KV_GET_HEADER_SIZE;
	for (uint32_t i = 0; i < task->op.count; i++) {
		const struct uroce_kv_item *item = &task->op.items[i];

		if (item->error != EINPROGRESS)
			continue;
		request[1]++;
		request[call->len++] = item->key_len;
		if (item->key_len != 0)
			memcpy(request + call->len, item->key, item->key_len);
		call->len += item->key_len;
	}
	call->data = request;
	call->done = on_got;
	return uroce_rpc_start(task->client->rpc, call);
}

static int
call_change(struct kv_task *task, struct uroce_rpc_call *call)
{
	const struct uroce_kv_item *item = task->op.items;
	enum uroce_kv_kind kind = task->op.kind;
	bool puts = kind == UROCE_KV_PUT || kind == UROCE_KV_SWAP;
	struct {
		struct kv_write_request head;
		uint8_t key[UROCE_KV_MAX_KEY];
	} request;

	request.head = (struct kv_write_request){puts ? KV_PUT : KV_DELETE, kind >= UROCE_KV_SWAP,
						 item->key_len, .version = item->version};
	if (item->key_len != 0)
		memcpy(request.key, item->key, item->key_len);
	call->data = &request;
	call->len = sizeof(request.head) + item->key_len;
	call->tail = item->value;
	call->tail_len = puts ? item->len : 0;
	call->done = on_changed;
	return uroce_rpc_start(task->client->rpc, call);
}

static int
start_call(struct kv_task *task)
{
	struct uroce_rpc_call call = {UROCE_KV_HANDLER, .timeout_ms = task->op.timeout_ms,
				      .arg = task};

	return is_get(task->op.kind) ? call_get(task, &call) : call_change(task, &call);
}

/* A call that has timed out may still hold its credit, so a task may have to wait for one. */
static int
call_or_park(struct kv_task *task)
{
	int error = start_call(task);

	if (uroce_likely(error != EAGAIN))
		return error;
	STAILQ_INSERT_TAIL(&task->client->need_credit, task, link);
	return 0;
}

void
uroce_kv_call_server(struct kv_task *task)
{
	uint32_t unanswered = 0;
	int error = 0;

	for (uint32_t i = 0; i < task->op.count; i++)
		unanswered += task->op.items[i].error == EINPROGRESS;
	if (unanswered == 0 || (error = call_or_park(task)) != 0)
		uroce_kv_complete(task, error);
}

static int
check(const struct uroce_kv_op *op)
{
	uint32_t max_items = is_get(op->kind) ? UROCE_KV_MAX_ITEMS : 1;

	if (op->kind > UROCE_KV_DELETE_IF || op->done == NULL)
		return uroce_fail(EINVAL, "an operation needs a kind, and a function to call");
	if (op->count == 0 || op->count > max_items)
		return uroce_fail(EINVAL, "%u items were given: a get takes 1 to %d, and a write 1",
				  op->count, UROCE_KV_MAX_ITEMS);
	for (uint32_t i = 0; i < op->count; i++)
		if (op->items[i].key_len > UROCE_KV_MAX_KEY)
			return uroce_fail(EMSGSIZE, "a key of %u bytes is above the limit of %d",
					  op->items[i].key_len, UROCE_KV_MAX_KEY);
	if ((op->kind == UROCE_KV_PUT || op->kind == UROCE_KV_SWAP) &&
	    op->items->len > UROCE_KV_MAX_VALUE)
		return uroce_fail(EMSGSIZE, "a value of %u bytes is above the limit of %d",
				  op->items->len, UROCE_KV_MAX_VALUE);
	return 0;
}

int
uroce_kv_start(struct uroce_kv_client *client, const struct uroce_kv_op *op)
{
	struct kv_task *task = STAILQ_FIRST(&client->free_tasks);
	int error = check(op);

	if (uroce_unlikely(error != 0))
		return error;
	if (uroce_unlikely(client->is_ending))
		return uroce_fail(ECANCELED, "the client is being destroyed");
	if (uroce_unlikely(client->restart_seen > client->restart_reported)) {
		client->restart_reported = client->restart_seen;
		return uroce_fail(ESTALE, "the server has restarted");
	}
	if (task == NULL)
		return uroce_fail(EAGAIN, "all of the client's credits are in use");
	if (op->kind == UROCE_KV_READ && client->readers == NULL &&
	    (error = uroce_kv_readers_open(client)) != 0)
		return error;
	STAILQ_REMOVE_HEAD(&client->free_tasks, link);
	task->op = *op;
	task->deadline_ns = 0;
	task->timeout_ms = op->timeout_ms != 0 ? op->timeout_ms : client->timeout_ms;
	for (uint32_t i = 0; i < op->count; i++)
		op->items[i].error = EINPROGRESS;
	if (op->kind == UROCE_KV_READ)
		STAILQ_INSERT_TAIL(&client->need_readers, task, link);
	else if (uroce_unlikely((error = call_or_park(task)) != 0))
		STAILQ_INSERT_HEAD(&client->free_tasks, task, link);
	return error;
}

static void
retry_parked(struct uroce_kv_client *client)
{
	struct kv_tasks parked = STAILQ_HEAD_INITIALIZER(parked);
	struct kv_task *task;
	int error = 0;

	STAILQ_CONCAT(&parked, &client->need_credit);
	while ((task = STAILQ_FIRST(&parked)) != NULL) {
		STAILQ_REMOVE_HEAD(&parked, link);
		if (error != EAGAIN)
			error = start_call(task);
		if (error == EAGAIN && !uroce_kv_is_overdue(task))
			STAILQ_INSERT_TAIL(&client->need_credit, task, link);
		else if (error == EAGAIN)
			uroce_kv_complete(task,
					  uroce_fail(ETIMEDOUT, "no credit came free in %u ms",
						     task->timeout_ms));
		else if (error != 0)
			uroce_kv_complete(task, error);
	}
}

unsigned int
uroce_kv_client_poll(struct uroce_kv_client *client)
{
	unsigned int work;

	if (uroce_unlikely(client->is_polling))
		return 0;
	client->is_polling = true;
	if (uroce_unlikely(!STAILQ_EMPTY(&client->need_credit)))
		retry_parked(client);
	if (!STAILQ_EMPTY(&client->need_readers))
		uroce_kv_start_readers(client);
	work = uroce_rpc_client_poll(client->rpc);
	/*
	 * Post the READs that callbacks have just started, so that they do not wait for the next
	 * poll.
	 */
	if (work != 0 && !STAILQ_EMPTY(&client->need_readers)) {
		uroce_kv_start_readers(client);
		work += uroce_rpc_client_poll(client->rpc);
	}
	client->is_polling = false;
	return work;
}

static void
wake(void *arg, int error)
{
	uroce_failure_keep(arg, error);
}

static int
explain(const struct uroce_kv_item *item)
{
	if (item->error == ENOENT)
		return uroce_fail(ENOENT, "there is no such key");
	if (item->error == EMSGSIZE)
		return uroce_fail(EMSGSIZE, "the value has %u bytes, and there is room for %u",
				  item->len, item->room);
	return item->error == 0
		       ? 0
		       : uroce_fail(item->error, "the key has version %" PRIu64, item->version);
}

int
uroce_kv_run(struct uroce_kv_client *client, enum uroce_kv_kind kind, struct uroce_kv_item *items,
	     uint32_t count)
{
	struct uroce_failure outcome;
	struct uroce_kv_op op = {kind, items, count, 0, wake, &outcome};
	int error;

	if (client->is_polling)
		return uroce_fail(EDEADLK, "a callback cannot wait for an operation");
	outcome.error = EINPROGRESS;
	while ((error = uroce_kv_start(client, &op)) == EAGAIN) {
		client->fabric->progress(client->fabric);
		uroce_kv_client_poll(client);
	}
	if (error != 0)
		return error;
	while (uroce_kv_client_poll(client), outcome.error == EINPROGRESS)
		client->fabric->progress(client->fabric);
	return outcome.error != 0 ? uroce_failure_raise(&outcome) : count == 1 ? explain(items) : 0;
}

struct uroce_kv_client *
uroce_kv_client_create(struct uroce_fabric *fabric, const struct uroce_rpc_client_conf *conf)
{
	struct uroce_rpc_client_conf whole = *conf;
	uint32_t credits = conf->credits != 0 ? conf->credits : UROCE_RPC_USUAL_CREDITS;
	struct uroce_kv_client *client;
	struct uroce_rpc_client *rpc;

	if (whole.port == 0)
		whole.port = UROCE_KV_PORT;
	/* One more credit, so that a request for the layout seldom has to wait. */
	whole.credits = credits + (credits < UROCE_RPC_MAX_CREDITS);
	if ((rpc = uroce_rpc_client_create(fabric, &whole)) == NULL)
		return NULL;
	client = calloc(1, sizeof(*client) + credits * sizeof(struct kv_task));
	if (client == NULL) {
		uroce_rpc_client_destroy(rpc);
		return uroce_fail_null(ENOMEM, "no memory for a client");
	}
	client->fabric = fabric;
	client->rpc = rpc;
	client->timeout_ms = conf->timeout_ms != 0 ? conf->timeout_ms : UROCE_RPC_USUAL_TIMEOUT_MS;
	STAILQ_INIT(&client->free_tasks);
	STAILQ_INIT(&client->need_credit);
	STAILQ_INIT(&client->need_readers);
	for (uint32_t i = 0; i < credits; i++) {
		client->tasks[i].client = client;
		STAILQ_INSERT_TAIL(&client->free_tasks, &client->tasks[i], link);
	}
	return client;
}

void
uroce_kv_client_destroy(struct uroce_kv_client *client)
{
	struct kv_task *task;

	client->is_ending = client->is_polling = true;
	uroce_rpc_client_destroy(client->rpc);
	STAILQ_CONCAT(&client->need_credit, &client->need_readers);
	while ((task = STAILQ_FIRST(&client->need_credit)) != NULL) {
		STAILQ_REMOVE_HEAD(&client->need_credit, link);
		uroce_kv_complete(task, uroce_fail(ECANCELED, "the client is being destroyed"));
	}
	uroce_kv_readers_close(client);
	free(client);
}

struct uroce_rpc_client *
uroce_kv_client_rpc(const struct uroce_kv_client *client)
{
	return client->rpc;
}

const struct uroce_kv_client_stats *
uroce_kv_client_stats(const struct uroce_kv_client *client)
{
	return &client->stats;
}
