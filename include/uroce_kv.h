/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * A key-value store on the batch server. It is volatile: it lasts as long as its server.
 * doc/kv.md tells how it works. Threads and errors are as in uroce_rpc.h.
 */

#ifndef UROCE_KV_H
#define UROCE_KV_H

#include <uroce_rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCE_KV_PORT 11411
#define UROCE_KV_HOST_PORT 11412
/** The store's handler. The other numbers are free for a program's own, on the same server. */
#define UROCE_KV_HANDLER 63

#define UROCE_KV_MAX_KEY 255
#define UROCE_KV_MAX_VALUE (1024 * 1024)
#define UROCE_KV_MAX_ITEMS 128
#define UROCE_KV_MAX_KEYS 2000000000
#define UROCE_KV_MAX_MEMORY (UINT64_C(128) << 30)

/** @name The store, which the servers of several threads may share. @{ */

struct uroce_kv_store;

struct uroce_kv_store_conf {
	uint64_t
		keys; /**< the most that it holds, 1,048,576; each takes 103 bytes from the start */
	/** For records whose key and value come to more than 40 bytes: 256 MiB. */
	size_t memory;
	/** If given, the values live on that passive host, and only keys and versions here. */
	const char *host;
	uint16_t host_port; /**< UROCE_KV_HOST_PORT */
};

struct uroce_kv_store *uroce_kv_store_create(const struct uroce_kv_store_conf *conf);
/** After its servers. */
void uroce_kv_store_destroy(struct uroce_kv_store *store);

/**
 * Has each server register the store anew, at its next poll. Clients move to the new key by
 * themselves, and the old one is void 3.5 s later; a rotation that is asked for meanwhile waits
 * until then. Safe in a signal handler.
 */
void uroce_kv_rotate_keys(struct uroce_kv_store *store);

/** @} @name The server, one for each thread. @{ */

struct uroce_kv_server;

struct uroce_kv_server_stats {
	uint64_t keys; /**< in the store now */
	uint64_t gets; /**< of keys */
	uint64_t writes;
	uint64_t rotations;
	uint64_t host_transfers, host_doorbells;
};

/** With a host, this blocks until that has lent its memory; and siblings come after the first. */
struct uroce_kv_server *uroce_kv_server_create(struct uroce_fabric *fabric,
					       struct uroce_kv_store *store,
					       const struct uroce_rpc_server_conf *conf);
void uroce_kv_server_destroy(struct uroce_kv_server *server);
/** As those of uroce_rpc.h. The poll also fails, with -EIO, if the host has lost the values. */
int uroce_kv_server_poll(struct uroce_kv_server *server);
void uroce_kv_server_wait(struct uroce_kv_server *server, int timeout_ms);
struct uroce_rpc_server *uroce_kv_server_rpc(const struct uroce_kv_server *server);
const struct uroce_kv_server_stats *uroce_kv_server_stats(struct uroce_kv_server *server);

/** @} @name The passive host: it lends its memory to one store at a time. @{ */

struct uroce_kv_host;

struct uroce_kv_host *uroce_kv_host_create(struct uroce_fabric *fabric, uint16_t port, size_t size);
void uroce_kv_host_destroy(struct uroce_kv_host *host);
/** To poll and wait on. It has something to do only when a server comes or goes. */
struct uroce_rpc_server *uroce_kv_host_rpc(const struct uroce_kv_host *host);

/** @} @name The client. @{ */

struct uroce_kv_client;

enum uroce_kv_kind {
	UROCE_KV_GET,
	/** By one-sided READs. A key that keeps changing under them is asked of the server. */
	UROCE_KV_READ,
	UROCE_KV_PUT,
	UROCE_KV_DELETE,
	/** These two act only if the key has the item's `version`; 0 is that of an absent key. */
	UROCE_KV_SWAP,
	UROCE_KV_DELETE_IF,
};

struct uroce_kv_item {
	const void *key;
	uint32_t key_len;
	void *value;
	uint32_t len;  /**< of the value to put; and of the value got, even if it does not fit */
	uint32_t room; /**< at `value`, for a get */
	/** Set by every operation. Each write gives a key a higher one than it ever had. */
	uint64_t version;
	/** 0; ENOENT; EMSGSIZE for too little room; EEXIST for another version than that given. */
	int error;
};

/** `error` is as in uroce_rpc.h, or ENOSPC for a full store. With 0, each item has its own. */
typedef void uroce_kv_done(void *arg, int error);

/** Only gets take several items. Each item is linearizable; together they are no snapshot. */
struct uroce_kv_op {
	enum uroce_kv_kind kind;
	struct uroce_kv_item *items; /**< in use, with their keys and values, until `done` */
	uint32_t count;
	/** For each request that it takes; 0 for the client's. A READ lasts as long as its session.
	 */
	uint32_t timeout_ms;
	uroce_kv_done *done;
	void *arg;
};

struct uroce_kv_client_stats {
	uint64_t reads;	     /**< one-sided */
	uint64_t torn_reads; /**< that a checksum refused */
	uint64_t fallbacks;  /**< items of UROCE_KV_READ that were asked of the server */
};

/** A `port` of 0 is UROCE_KV_PORT. `credits` is the number of operations in flight. */
struct uroce_kv_client *uroce_kv_client_create(struct uroce_fabric *fabric,
					       const struct uroce_rpc_client_conf *conf);
/** Operations in flight end with ECANCELED. */
void uroce_kv_client_destroy(struct uroce_kv_client *client);

/** As uroce_rpc_start() and uroce_rpc_client_poll(). */
int uroce_kv_start(struct uroce_kv_client *client, const struct uroce_kv_op *op);
unsigned int uroce_kv_client_poll(struct uroce_kv_client *client);

/** Waits for one operation. With one item, that item's error is returned too. */
int uroce_kv_run(struct uroce_kv_client *client, enum uroce_kv_kind kind,
		 struct uroce_kv_item *items, uint32_t count);

struct uroce_rpc_client *uroce_kv_client_rpc(const struct uroce_kv_client *client);
const struct uroce_kv_client_stats *uroce_kv_client_stats(const struct uroce_kv_client *client);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
