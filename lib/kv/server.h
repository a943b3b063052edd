/* SPDX-License-Identifier: BSD-3-Clause */

/* The inside of a store's server. */

#ifndef UROCE_KV_SERVER_H
#define UROCE_KV_SERVER_H

#include "kv/store.h"

struct kv_host_client;

struct uroce_kv_server {
	struct uroce_fabric *fabric;
	struct uroce_kv_store *store;
	struct uroce_rpc_server *rpc;
	struct kv_host_client *host_client; /* with a host */
	struct uroce_kv_server_stats stats;

	/* For one-sided readers; registered when the first one asks. */
	struct ibv_mr *mr, *old_mr;
	uint64_t old_until_ns;
	uint32_t rotations;
};

/* Both refuse a request that is malformed, and return 0 or false. The keys point into it. */
uint32_t uroce_kv_parse_get(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
			    struct kv_key keys[UROCE_KV_MAX_ITEMS]);
bool uroce_kv_parse_change(const struct uroce_kv_store *store, struct uroce_rpc_request *request,
			   struct kv_change *change);

/* Applies it and answers. Returns whether the store has changed. */
bool uroce_kv_serve_change(struct uroce_kv_server *server, struct uroce_rpc_request *request,
			   const struct kv_change *change);

/*
 * far.c. After a failure too, it must be closed; which comes before the rpc server's end. The host
 * may be silent for `lease_ms`, the server's own, if the program has set that.
 */
int uroce_kv_host_client_open(struct uroce_kv_server *server, uint32_t lease_ms);
void uroce_kv_host_client_close(struct kv_host_client *host_client);
void uroce_kv_host_client_add(struct kv_host_client *host_client, struct uroce_rpc_request *request,
			      bool is_get);
/* Returns how much there was to do, or -EIO if the values have been lost. */
int uroce_kv_host_client_poll(struct kv_host_client *host_client);
bool uroce_kv_host_client_is_busy(const struct kv_host_client *host_client);

#endif
