/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of a store's server. */

#ifndef UROCE_KV_SERVER_H
#define UROCE_KV_SERVER_H

#include "kv/store.h"

struct kv_host_client;

struct uroce_kv_server {
	struct uroce_fabric *fabric;
	struct uroce_kv_store *store;
	struct uroce_rpc_server *rpc;
	/* NULL unless the values are on a host. */
	struct kv_host_client *host_client;
	struct uroce_kv_server_stats stats;

	/*
	 * The MR for one-sided readers, registered when the first one asks; and the one before a
	 * rotation.
	 */
	struct ibv_mr *mr, *old_mr;
	uint64_t old_until_ns;
	uint32_t rotations;
};

/* Both refuse a malformed request, and then return 0 or false. The keys point into the request. */
uint32_t uroce_kv_parse_get(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
			    struct kv_key keys[UROCE_KV_MAX_ITEMS]);
bool uroce_kv_parse_change(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
			   struct kv_change *change);

/* Applies the change, and replies. Returns whether the store has changed. */
bool uroce_kv_serve_change(struct uroce_kv_server *server, struct uroce_rpc_request *request,
			   const struct kv_change *change);

/*
 * host_client.c. Even if opening fails, close the host client, and do so before destroying the RPC
 * server. If the program has set the server's `lease_ms`, the host may be silent for that long.
 */
int uroce_kv_host_client_open(struct uroce_kv_server *server, uint32_t lease_ms);
void uroce_kv_host_client_close(struct kv_host_client *host_client);
void uroce_kv_host_client_add(struct kv_host_client *host_client, struct uroce_rpc_request *request,
			      bool is_get);
/* Returns 0 if it was idle, more if it was not, or -EIO if the values have been lost. */
int uroce_kv_host_client_poll(struct kv_host_client *host_client);
bool uroce_kv_host_client_is_busy(const struct kv_host_client *host_client);

#endif
