/* SPDX-License-Identifier: BSD-3-Clause */

/* The store's server: its RPC handler, and the rkeys that it gives to one-sided readers. */
#include "kv/server.h"

/* How long a client may use a layout and its rkey. */
#define LEASE_MS 1000
/*
 * How long an old rkey stays valid after a rotation: the layout's lease, and then time for a READ
 * that was posted as that ended. It does not grow with the session's lease, because a rotation
 * exists to shut readers out.
 */
#define GRACE_NS ((LEASE_MS + 2500) * UROCE_MS)
#define GRACE_CHECK_MS 100
/* Without local write access, Linux would pin the shared zero page for pages not yet written. */
#define STORE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)
/* The lines of about this many keys are prefetched before the first is used. */
#define LOOKAHEAD 32

uint32_t
uroce_kv_parse_get(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
		   struct kv_key keys[UROCE_KV_MAX_ITEMS])
{
	const uint8_t *bytes = request->data;
	uint32_t count = request->len >= KV_GET_HEADER_SIZE ? bytes[1] : 0, at = KV_GET_HEADER_SIZE,
		 i;

	for (i = 0; i < count && i < UROCE_KV_MAX_ITEMS && at < request->len; i++) {
		uint8_t len = __atomic_load_n(&bytes[at++], __ATOMIC_RELAXED);

		if (len > request->len - at)
			break;
		keys[i] = kv_key_of(bytes + at, len, store->seed);
		kv_store_prefetch(store, &keys[i]);
		at += len;
	}
	if (uroce_likely(count != 0 && i == count && at == request->len))
		return count;
	uroce_rpc_refuse(request, EPROTO, "a get has 1 to %d keys, which fill it exactly",
			 UROCE_KV_MAX_ITEMS);
	return 0;
}

bool
uroce_kv_parse_change(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
		      struct kv_change *change)
{
	const uint8_t *key = (const uint8_t *)request->data + sizeof(struct kv_write_request);
	struct kv_write_request head = {0};
	uint32_t len;

	if (request->len >= sizeof(head))
		memcpy(&head, request->data, sizeof(head));
	atomic_signal_fence(memory_order_seq_cst);
	len = request->len - sizeof(head) - head.key_len;
	if (request->len < sizeof(head) + head.key_len ||
	    !(head.request == KV_PUT || (head.request == KV_DELETE && len == 0))) {
		uroce_rpc_refuse(request, EPROTO, "the request is not one of the store's");
		return false;
	}
	if (len > UROCE_KV_MAX_VALUE) {
		uroce_rpc_refuse(request, EMSGSIZE, "a value of %u bytes is above the limit of %d",
				 len, UROCE_KV_MAX_VALUE);
		return false;
	}
	*change = (struct kv_change){kv_key_of(key, head.key_len, store->seed),
				     head.request == KV_PUT ? key + head.key_len : NULL, len,
				     head.is_conditional, head.version};
	kv_store_prefetch(store, &change->key);
	return true;
}

bool
uroce_kv_serve_change(struct uroce_kv_server *server, struct uroce_rpc_request *request,
		      const struct kv_change *change)
{
	struct kv_write_reply outcome;

	server->stats.writes++;
	if (uroce_kv_store_change(server->store, change, &outcome) != 0) {
		uroce_rpc_refuse(request, errno, "%s", uroce_last_error());
		return false;
	}
	uroce_rpc_reply(request, &outcome, sizeof(outcome));
	return outcome.error == 0;
}

static void
serve_get(struct uroce_kv_server *server, struct uroce_rpc_request *request,
	  const struct kv_key *keys, uint32_t count)
{
	const struct uroce_kv_store *store = server->store;
	uint32_t len = 0, i = 0;

	while (i < count) {
		struct kv_get_reply entry = {0};
		struct kv_snapshot snapshot;
		bool found = kv_store_find(store, &keys[i], &snapshot);
		uint8_t *reply;

		if (found)
			entry = (struct kv_get_reply){snapshot.copy.version,
						      kv_value_len(&snapshot.copy)};
		if (len + sizeof(entry) + entry.len > UROCE_RPC_MAX_MESSAGE)
			break;
		if ((reply = uroce_rpc_reserve(request, len + sizeof(entry) + entry.len)) == NULL)
			return;
		memcpy(reply + len, &entry, sizeof(entry));
		if (found) {
			memcpy(reply + len + sizeof(entry),
			       kv_value_in(&snapshot.copy, kv_snapshot_extent(store, &snapshot)),
			       entry.len);
			if ((snapshot.copy.flags & KV_LARGE) && !kv_snapshot_is_valid(&snapshot))
				continue;
		}
		len += sizeof(entry) + entry.len;
		i++;
	}
	server->stats.gets += i;
	uroce_rpc_finish(request, len);
}

static struct ibv_mr *
register_store(const struct uroce_kv_server *server)
{
	struct ibv_mr *mr = server->fabric->ops->reg_mr(server->fabric->pd, server->store->lines,
							server->store->size, STORE_ACCESS);

	if (mr == NULL)
		uroce_fabric_fail(server->fabric, errno, "register the store");
	return mr;
}

static void
describe(struct uroce_kv_server *server, struct uroce_rpc_request *request)
{
	const struct uroce_kv_store *store = server->store;
	struct kv_layout layout = {.lease_ms = LEASE_MS};

	if (server->host_client == NULL) {
		if (server->mr == NULL && (server->mr = register_store(server)) == NULL) {
			uroce_rpc_refuse(request, errno, "%s", uroce_last_error());
			return;
		}
		layout = (struct kv_layout){(uintptr_t)store->lines,
					    store->seed,
					    (uint64_t)store->heap.unit_count * KV_UNIT,
					    store->line_count,
					    server->mr->rkey,
					    LEASE_MS};
	}
	uroce_rpc_reply(request, &layout, sizeof(layout));
}

/* Requests that have been parsed, and whose lines are being prefetched. */
struct group {
	uint32_t count, key_count;
	struct {
		struct uroce_rpc_request *request;
		uint32_t key_count; /* 0 for a put or a delete */
		struct kv_change change;
	} members[LOOKAHEAD];
	struct kv_key keys[LOOKAHEAD + UROCE_KV_MAX_ITEMS];
};

static void
execute(struct uroce_kv_server *server, struct group *group)
{
	const struct kv_key *keys = group->keys;

	for (uint32_t i = 0; i < group->key_count; i++)
		kv_store_prefetch_further(server->store, &keys[i]);

	for (uint32_t i = 0; i < group->count; keys += group->members[i++].key_count) {
		if (group->members[i].key_count != 0)
			serve_get(server, group->members[i].request, keys,
				  group->members[i].key_count);
		else
			uroce_kv_serve_change(server, group->members[i].request,
					      &group->members[i].change);
	}
	group->count = group->key_count = 0;
}

static void
handle(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	struct uroce_kv_server *server = arg;
	struct group group;

	group.count = group.key_count = 0;
	for (unsigned int i = 0; i < count; i++) {
		struct uroce_rpc_request *request = requests[i];
		uint8_t kind = request->len != 0 ? *(const uint8_t *)request->data : 0;
		__typeof__(*group.members) *member = &group.members[group.count];

		member->request = request;
		member->key_count = 0;
		if (uroce_unlikely(kind == KV_DESCRIBE))
			describe(server, request);
		else if (server->host_client != NULL)
			uroce_kv_host_client_add(server->host_client, request, kind == KV_GET);
		else if (kind != KV_GET)
			group.count +=
				uroce_kv_parse_change(server->store, request, &member->change);
		else if ((member->key_count = uroce_kv_parse_get(
				  server->store, request, group.keys + group.key_count)) != 0)
			group.count++;
		group.key_count += member->key_count;
		if (group.count == LOOKAHEAD || group.key_count >= LOOKAHEAD)
			execute(server, &group);
	}
	execute(server, &group);
}

/* A rotation that is requested during another's grace period waits until that has ended. */
static uroce_cold void
rotate(struct uroce_kv_server *server)
{
	struct uroce_fabric *fabric = server->fabric;
	uint64_t now_ns = fabric->now_ns(fabric);

	if (server->old_mr != NULL) {
		if (now_ns < server->old_until_ns)
			return;
		fabric->ops->dereg_mr(server->old_mr);
		server->old_mr = NULL;
	}
	if (server->rotations == server->store->rotations)
		return;
	server->rotations = server->store->rotations;
	server->stats.rotations++;
	server->old_mr = server->mr;
	server->old_until_ns = now_ns + GRACE_NS;
	server->mr = NULL;
}

int
uroce_kv_server_poll(struct uroce_kv_server *server)
{
	int work = uroce_rpc_server_poll(server->rpc), more;

	if (uroce_unlikely(server->old_mr != NULL ||
			   server->rotations != atomic_load_explicit(&server->store->rotations,
								     memory_order_relaxed)))
		rotate(server);
	if (server->host_client == NULL || work < 0)
		return work;
	more = uroce_kv_host_client_poll(server->host_client);
	return more < 0 ? more : work + more;
}

void
uroce_kv_server_wait(struct uroce_kv_server *server, int timeout_ms)
{
	if (server->host_client != NULL && uroce_kv_host_client_is_busy(server->host_client))
		server->fabric->progress(server->fabric);
	else if (server->old_mr != NULL && (unsigned int)timeout_ms > GRACE_CHECK_MS)
		uroce_rpc_server_wait(server->rpc, GRACE_CHECK_MS);
	else
		uroce_rpc_server_wait(server->rpc, timeout_ms);
}

struct uroce_kv_server *
uroce_kv_server_create(struct uroce_fabric *fabric, struct uroce_kv_store *store,
		       const struct uroce_rpc_server_conf *conf)
{
	struct uroce_kv_server *server = calloc(1, sizeof(*server));
	struct uroce_failure failure;

	if (server == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a server");
	*server = (struct uroce_kv_server){fabric, store, .rotations = store->rotations};
	if ((store->host == NULL || uroce_kv_host_client_open(server, conf->lease_ms) == 0) &&
	    (server->rpc = uroce_rpc_server_create(fabric, conf)) != NULL &&
	    uroce_rpc_register(server->rpc, UROCE_KV_HANDLER, handle, server) == 0)
		return server;
	uroce_failure_keep(&failure, errno);
	uroce_kv_server_destroy(server);
	uroce_failure_raise(&failure);
	return NULL;
}

void
uroce_kv_server_destroy(struct uroce_kv_server *server)
{
	if (server->host_client != NULL)
		uroce_kv_host_client_close(server->host_client);
	if (server->rpc != NULL)
		uroce_rpc_server_destroy(server->rpc);
	if (server->mr != NULL)
		server->fabric->ops->dereg_mr(server->mr);
	if (server->old_mr != NULL)
		server->fabric->ops->dereg_mr(server->old_mr);
	free(server);
}

struct uroce_rpc_server *
uroce_kv_server_rpc(const struct uroce_kv_server *server)
{
	return server->rpc;
}

const struct uroce_kv_server_stats *
uroce_kv_server_stats(struct uroce_kv_server *server)
{
	server->stats.keys = server->store->count;
	return &server->stats;
}
