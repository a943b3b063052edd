/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The passive host. It registers its memory, and tells the servers of one store where that is. That
 * store is the owner.
 */
#include "kv/wire.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

struct uroce_kv_host {
	struct uroce_fabric *fabric;
	struct uroce_rpc_server *rpc;
	struct uroce_pages memory;
	uint64_t owner, generation;
	/* The sessions of the owner's servers. Some may have ended. */
	uint64_t clients[UROCE_RPC_MAX_SIBLINGS];
};

/* Counts the owner's live sessions. Returns the index of a free entry in `clients`, or -1. */
static int
count_clients(const struct uroce_kv_host *host, unsigned int *count)
{
	int free_index = -1;

	*count = 0;
	for (int i = 0; i < UROCE_RPC_MAX_SIBLINGS; i++) {
		if (uroce_rpc_has_client(host->rpc, host->clients[i]))
			++*count;
		else
			free_index = i;
	}
	return free_index;
}

/* A new rkey shuts the previous owner out, in case it is alive and was only cut off. */
static int
change_owner(struct uroce_kv_host *host, uint64_t owner)
{
	const struct uroce_fabric *fabric = host->fabric;

	if (host->generation != 0) {
		if (host->memory.mr != NULL)
			fabric->ops->dereg_mr(host->memory.mr);
		host->memory.mr = fabric->ops->reg_mr(fabric->pd, host->memory.bytes,
						      host->memory.size, ACCESS);
		if (host->memory.mr == NULL)
			return uroce_fabric_fail(fabric, errno, "register the memory");
	}
	host->owner = owner;
	host->generation = uroce_random64() | 1;
	return 0;
}

static int
attach(struct uroce_kv_host *host, const struct uroce_rpc_request *request)
{
	unsigned int count;
	int free_index = count_clients(host, &count);
	uint64_t owner;

	if (request->len != sizeof(owner))
		return uroce_fail(EPROTO, "this is a passive host, and not a store");
	memcpy(&owner, request->data, sizeof(owner));
	if (free_index < 0 || (owner != host->owner && count != 0))
		return uroce_fail(EBUSY, "its memory is in use by another store");
	if ((owner != host->owner || host->generation == 0 || host->memory.mr == NULL) &&
	    change_owner(host, owner) != 0)
		return errno;
	host->clients[free_index] = request->client;
	return 0;
}

static void
handle(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	struct uroce_kv_host *host = arg;

	for (unsigned int i = 0; i < count; i++) {
		if (attach(host, requests[i]) != 0)
			uroce_rpc_refuse(requests[i], errno, "%s", uroce_last_error());
		else
			uroce_rpc_reply(requests[i],
					&(struct kv_host_region){
						(uintptr_t)host->memory.bytes, host->memory.size,
						host->generation, host->memory.mr->rkey},
					sizeof(struct kv_host_region));
	}
}

struct uroce_kv_host *
uroce_kv_host_create(struct uroce_fabric *fabric, uint16_t port, size_t size)
{
	struct uroce_rpc_server_conf conf = {.port = port != 0 ? port : UROCE_KV_HOST_PORT,
					     .max_clients = 2 * UROCE_RPC_MAX_SIBLINGS,
					     .lease_ms = UROCE_RPC_FOR_EVER};
	struct uroce_kv_host *host;
	int error;

	if (size < KV_UNIT || size > UROCE_KV_MAX_MEMORY)
		return uroce_fail_null(EINVAL,
				       "a host lends from %d bytes to %d GiB, not %zu bytes",
				       KV_UNIT, (int)(UROCE_KV_MAX_MEMORY >> 30), size);
	host = calloc(1, sizeof(*host));
	if (host == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a host");
	host->fabric = fabric;
	if (uroce_pages_map(fabric, &host->memory, size, ACCESS, true) == 0 &&
	    (host->rpc = uroce_rpc_server_create(fabric, &conf)) != NULL &&
	    uroce_rpc_register(host->rpc, KV_ATTACH_HANDLER, handle, host) == 0)
		return host;
	error = errno;
	uroce_kv_host_destroy(host);
	errno = error;
	return NULL;
}

void
uroce_kv_host_destroy(struct uroce_kv_host *host)
{
	if (host->rpc != NULL)
		uroce_rpc_server_destroy(host->rpc);
	uroce_pages_unmap(host->fabric, &host->memory);
	free(host);
}

struct uroce_rpc_server *
uroce_kv_host_rpc(const struct uroce_kv_host *host)
{
	return host->rpc;
}
