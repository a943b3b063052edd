/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * A key-value store on the batch server of uroce_rpc.h. doc/kv.md explains it.
 *
 * The store is volatile: its data lasts only as long as its process. Errors are returned as in
 * uroce_rpc.h.
 */

#ifndef UROCE_KV_H
#define UROCE_KV_H

#include <uroce_rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The port on which clients look for a server by default. */
#define UROCE_KV_PORT 11411
/** The default port of a passive host. */
#define UROCE_KV_HOST_PORT 11412
/** The number of the store's handler. A program may register its own under the other numbers. */
#define UROCE_KV_HANDLER 63

/** The longest key, in bytes. */
#define UROCE_KV_MAX_KEY 255
/** The longest value, in bytes. */
#define UROCE_KV_MAX_VALUE (1024 * 1024)
/** The most items in one get. */
#define UROCE_KV_MAX_ITEMS 128
/** The most keys in a store. */
#define UROCE_KV_MAX_KEYS 2000000000
/** The most bytes that a store has for large records, or that a passive host has. */
#define UROCE_KV_MAX_MEMORY (UINT64_C(128) << 30)

/**
 * @name The store
 * @{
 */

/** The data. Servers on several threads may share one store. */
struct uroce_kv_store;

/** A store's settings. In every member, 0 is the default. */
struct uroce_kv_store_conf {
	/** The most keys that it holds. The default is 1,048,576. Each takes 103 bytes up front. */
	uint64_t keys;
	/** Bytes for large records, whose key and value exceed 40 bytes. The default is 256 MiB. */
	size_t memory;
	/** The address of a passive host, or NULL. The values are then there, and the keys here. */
	const char *host;
	uint16_t host_port; /**< The host's port. The default is UROCE_KV_HOST_PORT. */
};

/**
 * Creates an empty store.
 *
 * @param conf
 *   The settings, which are copied.
 * @return
 *   The store; or NULL, with errno:
 *   - EINVAL: `keys` or `memory` is above its limit.
 *   - ENOMEM: there is no memory, or the store would be larger than the machine's.
 * @par Threads
 *   Any thread.
 */
struct uroce_kv_store *uroce_kv_store_create(const struct uroce_kv_store_conf *conf);

/**
 * Destroys a store.
 *
 * @param store
 *   A store whose servers have all been destroyed.
 * @par Threads
 *   Any thread, when no other uses the store.
 */
void uroce_kv_store_destroy(struct uroce_kv_store *store);

/**
 * Replaces the rkeys with which clients READ the store.
 *
 * Each server starts the rotation at its next poll. Clients move to the new rkey by themselves, and
 * the old one stops working 3.5 s later. A rotation that is requested in that time starts after it.
 *
 * @param store
 *   The store.
 * @par Threads
 *   Any thread, and safe in a signal handler.
 */
void uroce_kv_rotate_keys(struct uroce_kv_store *store);

/** @} */

/**
 * @name The server
 * @{
 */

/** Serves a store on one thread. */
struct uroce_kv_server;

/** A server's counters. */
struct uroce_kv_server_stats {
	uint64_t keys;		 /**< Keys in the whole store now. */
	uint64_t gets;		 /**< Keys that this server has looked up for gets. */
	uint64_t writes;	 /**< Puts and deletes, conditional or not. */
	uint64_t rotations;	 /**< Rotations of the rkey. */
	uint64_t host_transfers; /**< READs and WRITEs of a passive host's memory. */
	uint64_t host_doorbells; /**< The chains in which those were posted. */
};

/**
 * Creates a server. If the store has a passive host, this blocks until the host has granted its
 * memory.
 *
 * @param fabric
 *   It must outlast the server.
 * @param store
 *   It must outlast the server.
 * @param conf
 *   The settings of the server's RPC server.
 * @return
 *   The server; or NULL, with errno:
 *   - Any error of uroce_rpc_server_create(), or of a call to the host.
 *   - EBUSY: the host is in use by another store, and still is after 5 s.
 *   - EIO: the host no longer has the values that this store's first server put there.
 * @par Threads
 *   One thread at a time for each fabric. With a host, the store's first server must have been
 *   created before any other is.
 */
struct uroce_kv_server *uroce_kv_server_create(struct uroce_fabric *fabric,
					       struct uroce_kv_store *store,
					       const struct uroce_rpc_server_conf *conf);

/**
 * Destroys a server. The store keeps its data.
 *
 * @param server
 *   The server.
 * @par Threads
 *   One thread at a time for each fabric.
 */
void uroce_kv_server_destroy(struct uroce_kv_server *server);

/**
 * Serves requests, as uroce_rpc_server_poll() does. It never waits.
 *
 * @param server
 *   The server.
 * @return
 *   0 if the server is idle, and more if it is not. A negative errno if the device has failed, and
 *   -EIO also if the passive host has lost the values.
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_kv_server_poll(struct uroce_kv_server *server);

/**
 * Sleeps as uroce_rpc_server_wait() does. While requests wait for the passive host, it returns at
 * once.
 *
 * @param server
 *   The server.
 * @param timeout_ms
 *   The longest sleep; -1 for no limit.
 * @par Threads
 *   One thread at a time for each fabric. Not on a thread that has to poll an embedded engine.
 */
void uroce_kv_server_wait(struct uroce_kv_server *server, int timeout_ms);

/**
 * Gives the RPC server, for its counters, for more handlers, or as another server's `sibling`.
 *
 * @param server
 *   The server.
 * @return
 *   The RPC server, which is destroyed with `server`.
 * @par Threads
 *   Any thread.
 */
struct uroce_rpc_server *uroce_kv_server_rpc(const struct uroce_kv_server *server);

/**
 * Gives a server's counters. Only this call updates `keys`.
 *
 * @param server
 *   The server.
 * @return
 *   The counters, which are valid as long as the server.
 * @par Threads
 *   One thread at a time for each fabric.
 */
const struct uroce_kv_server_stats *uroce_kv_server_stats(struct uroce_kv_server *server);

/** @} */

/**
 * @name The passive host
 * @{
 */

/** Memory on another machine, in which one store at a time keeps its values. */
struct uroce_kv_host;

/**
 * Allocates and registers the memory, and listens for a store's servers.
 *
 * @param fabric
 *   It must outlast the host.
 * @param port
 *   The port to listen on; 0 for UROCE_KV_HOST_PORT.
 * @param size
 *   Bytes of memory, from 64 to UROCE_KV_MAX_MEMORY.
 * @return
 *   The host; or NULL, with errno:
 *   - EINVAL: `size` is out of range.
 *   - ENOMEM, the error of registering the memory, or any of uroce_rpc_server_create().
 * @par Threads
 *   One thread at a time for each fabric.
 */
struct uroce_kv_host *uroce_kv_host_create(struct uroce_fabric *fabric, uint16_t port, size_t size);

/**
 * Destroys a host, and the values on it.
 *
 * @param host
 *   The host.
 * @par Threads
 *   One thread at a time for each fabric.
 */
void uroce_kv_host_destroy(struct uroce_kv_host *host);

/**
 * Gives the host's RPC server, which the program must poll and may wait on. That has something to
 * do only when a store's server connects or leaves.
 *
 * @param host
 *   The host.
 * @return
 *   The RPC server, which is destroyed with `host`.
 * @par Threads
 *   Any thread.
 */
struct uroce_rpc_server *uroce_kv_host_rpc(const struct uroce_kv_host *host);

/** @} */

/**
 * @name The client
 * @{
 */

/** A client of one store, for one thread. */
struct uroce_kv_client;

/** The kinds of operation. The first two are gets, and the others are writes. */
enum uroce_kv_kind {
	/** Gets values from the server's handler. */
	UROCE_KV_GET,
	/** Gets values by one-sided READs. For a key that keeps changing, it asks the server. */
	UROCE_KV_READ,
	/** Sets a key's value. */
	UROCE_KV_PUT,
	/** Deletes a key. */
	UROCE_KV_DELETE,
	/** Puts, only if the key has the item's `version`. An absent key has version 0. */
	UROCE_KV_SWAP,
	/** Deletes, only if the key has the item's `version`. */
	UROCE_KV_DELETE_IF,
};

/** One key of an operation, and its result. */
struct uroce_kv_item {
	const void *key;  /**< Any bytes. */
	uint32_t key_len; /**< At most UROCE_KV_MAX_KEY. */
	void *value;	  /**< The value to put, or room for the value to get. */
	/** The length of the value to put. A get sets it, even if the value does not fit. */
	uint32_t len;
	uint32_t room; /**< For a get, the bytes available at `value`. */
	/**
	 * Every operation sets this to the key's version. A put gives a key a higher version than
	 * it has ever had.
	 */
	uint64_t version;
	/**
	 * The result: 0; ENOENT if the key is absent; EMSGSIZE if `room` is too small; or EEXIST if
	 * a conditional write has found another version.
	 */
	int error;
};

/**
 * Called once when an operation ends, normally from uroce_kv_client_poll(). It may start others.
 *
 * @param arg
 *   The operation's `arg`.
 * @param error
 *   0, and then each item has its own result. Or:
 *   - ENOSPC: the store is full.
 *   - EIO: the server cannot reach its passive host.
 *   - EOPNOTSUPP: UROCE_KV_READ was used on a store with a passive host.
 *   - EPROTO: the server's reply is not a store's.
 *   - Any error that a uroce_rpc_done is given.
 */
typedef void uroce_kv_done(void *arg, int error);

/** An operation. Each of its items is linearizable, but together they are not a snapshot. */
struct uroce_kv_op {
	enum uroce_kv_kind kind; /**< What to do. */
	/** The items. They are in use, with their keys and values, until `done` is called. */
	struct uroce_kv_item *items;
	uint32_t count; /**< 1 for a write; up to UROCE_KV_MAX_ITEMS for a get. */
	/**
	 * The timeout of each call that the operation makes; 0 for the client's. A one-sided READ
	 * that has been posted has none, and ends at the latest with its session.
	 */
	uint32_t timeout_ms;
	uroce_kv_done *done; /**< Called when the operation ends. */
	void *arg;	     /**< Passed to `done`. */
};

/** A client's counters, all of them about UROCE_KV_READ. */
struct uroce_kv_client_stats {
	uint64_t reads;	     /**< One-sided READs. */
	uint64_t torn_reads; /**< READs that failed a checksum. */
	uint64_t fallbacks;  /**< Items that were asked of the server instead. */
};

/**
 * Creates a client. It connects when its first operation starts.
 *
 * @param fabric
 *   It must outlast the client.
 * @param conf
 *   The settings of its RPC client. A `port` of 0 is UROCE_KV_PORT, and `credits` is the most
 *   operations in flight.
 * @return
 *   The client; or NULL, with any errno of uroce_rpc_client_create().
 * @par Threads
 *   One thread at a time for each fabric.
 */
struct uroce_kv_client *uroce_kv_client_create(struct uroce_fabric *fabric,
					       const struct uroce_rpc_client_conf *conf);

/**
 * Destroys a client. Operations in flight end with ECANCELED.
 *
 * @param client
 *   The client.
 * @par Threads
 *   One thread at a time for each fabric. Not from one of the client's callbacks.
 */
void uroce_kv_client_destroy(struct uroce_kv_client *client);

/**
 * Starts an operation. This only queues it, until the next poll.
 *
 * @param client
 *   The client.
 * @param op
 *   The operation. It is copied, but its items are not.
 * @return
 *   0, and then `done` will be called once. Or:
 *   - EAGAIN: too many operations are in flight. Poll, and try again.
 *   - EINVAL: the kind or the count is out of range, or `done` is NULL.
 *   - EMSGSIZE: a key or the value is too long.
 *   - ESTALE: the server has restarted, and no operation has reported that yet.
 *   - ECANCELED: the client is being destroyed.
 *   - ENOMEM, or the error of registering memory.
 * @par Threads
 *   One thread at a time for each fabric. It may be called from the client's callbacks.
 */
int uroce_kv_start(struct uroce_kv_client *client, const struct uroce_kv_op *op);

/**
 * Sends the queued operations, and completes those that have ended. It never waits.
 *
 * @param client
 *   The client.
 * @return
 *   0 if the client is idle, and more if it is not.
 * @par Threads
 *   One thread at a time for each fabric. In one of the client's callbacks it does nothing.
 */
unsigned int uroce_kv_client_poll(struct uroce_kv_client *client);

/**
 * Starts an operation, and polls the client until it has ended.
 *
 * @param client
 *   The client.
 * @param kind
 *   What to do.
 * @param items
 *   The items, which get their results.
 * @param count
 *   The number of items.
 * @return
 *   0, or:
 *   - The item's own error, if there is only one item.
 *   - EDEADLK: this was called from one of the client's callbacks.
 *   - Any error of uroce_kv_start() but EAGAIN, or any that a uroce_kv_done is given.
 * @par Threads
 *   One thread at a time for each fabric. Not from one of the client's callbacks.
 */
int uroce_kv_run(struct uroce_kv_client *client, enum uroce_kv_kind kind,
		 struct uroce_kv_item *items, uint32_t count);

/**
 * Gives the RPC client, for its counters, its route, or calls to a program's own handlers.
 *
 * @param client
 *   The client.
 * @return
 *   The RPC client, which is destroyed with `client`.
 * @par Threads
 *   Any thread.
 */
struct uroce_rpc_client *uroce_kv_client_rpc(const struct uroce_kv_client *client);

/**
 * Gives a client's counters.
 *
 * @param client
 *   The client.
 * @return
 *   The counters. They stay up to date, and are valid as long as the client.
 * @par Threads
 *   One thread at a time for each fabric.
 */
const struct uroce_kv_client_stats *uroce_kv_client_stats(const struct uroce_kv_client *client);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
