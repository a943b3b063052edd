/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * Requests and replies, served in batches. doc/rpc.md tells how it works.
 *
 * A server or a client belongs to its fabric's thread, and does nothing between polls. With an
 * embedded engine, poll that first. Errors are as in uroce.h.
 */

#ifndef UROCE_RPC_H
#define UROCE_RPC_H

#include <uroce_fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCE_RPC_MAX_MESSAGE (1088 * 1024)
#define UROCE_RPC_MAX_HANDLERS 64
#define UROCE_RPC_MAX_BATCH 256
#define UROCE_RPC_MAX_CREDITS 256
#define UROCE_RPC_MAX_CLIENTS 65536
#define UROCE_RPC_MAX_SIBLINGS 64
#define UROCE_RPC_MAX_TRANSFERS 8192
#define UROCE_RPC_FOR_EVER UINT32_MAX

#define UROCE_RPC_USUAL_CREDITS 64
#define UROCE_RPC_USUAL_TRANSFERS 512
#define UROCE_RPC_USUAL_TIMEOUT_MS 10000

/** @name The server. @{ */

struct uroce_rpc_server;

/** Zero is a good value for every field but `port` or `sibling`, of which one is given. */
struct uroce_rpc_server_conf {
	/** Of RDMA CM's RDMA_PS_UDP. With an embedded engine, only its first lcore can listen. */
	uint16_t port;
	/**
	 * For another lcore of the same device: the server that listens. It deals clients out among
	 * itself and its siblings, and must outlast them.
	 */
	struct uroce_rpc_server *sibling;
	uint32_t max_clients; /**< 4096 */
	/** A client that is silent for this long is forgotten: 5000; at least 1000. With
	 * UROCE_RPC_FOR_EVER an idle server never wakes, and takes no clients over UD. */
	uint32_t lease_ms;
	/** The longest RC SEND taken, 4096. A longer request is written to a staging buffer. */
	uint32_t receive_size;
	/** For large replies, and requests that wait, of all clients together: 256 MiB. */
	size_t memory;
	/** Called when a client has left or been forgotten. Its RC QP then executes no more. */
	void (*on_closed)(void *arg, uint64_t client);
	void *arg;
};

struct uroce_rpc_request {
	/** Aligned to 8. It may move once the handler has returned, so read this field anew. */
	const void *data;
	uint32_t len;
	uint64_t client; /**< the same for all requests of one session, and never used again */
};

/**
 * Is given all of its requests that one poll found, from all clients. Each must be answered once:
 * now, or later from this thread.
 */
typedef void uroce_rpc_handler(void *arg, struct uroce_rpc_request **requests, unsigned int count);

struct uroce_rpc_server_stats {
	uint64_t clients; /**< now */
	uint64_t requests, batches;
	uint64_t duplicates; /**< not executed again */
	uint64_t refused;    /**< requests and clients that got an error, and met no handler */
	uint64_t dropped;    /**< packets too malformed to answer */
	uint64_t expired;    /**< clients forgotten for their silence */
};

struct uroce_rpc_server *uroce_rpc_server_create(struct uroce_fabric *fabric,
						 const struct uroce_rpc_server_conf *conf);
/** Requests that are still unanswered go with it. */
void uroce_rpc_server_destroy(struct uroce_rpc_server *server);
int uroce_rpc_register(struct uroce_rpc_server *server, uint16_t id, uroce_rpc_handler *handler,
		       void *arg);

/** Never waits. Returns how much there was to do, or a negative errno if the device has failed. */
int uroce_rpc_server_poll(struct uroce_rpc_server *server);
/**
 * After a poll that returned 0: sleeps until there is more to do, a signal comes, or `timeout_ms`
 * has passed; -1 is no limit. Not for the thread that polls the engine.
 */
void uroce_rpc_server_wait(struct uroce_rpc_server *server, int timeout_ms);

const struct uroce_rpc_server_stats *uroce_rpc_server_stats(const struct uroce_rpc_server *server);
/** Whether a request's `client` is still there. This searches: it is not for each request. */
bool uroce_rpc_has_client(const struct uroce_rpc_server *server, uint64_t client);
/** Forgets it now, if it is. */
void uroce_rpc_dismiss(struct uroce_rpc_server *server, uint64_t client);

/**
 * Room for a reply of `len` bytes, aligned to 8, which keeps what was written after an earlier
 * call. If it returns NULL, the request has been refused with EMSGSIZE or ENOBUFS.
 */
void *uroce_rpc_reserve(struct uroce_rpc_request *request, uint32_t len);
/** Each of these three answers. This one sends the first `len` bytes of what was reserved. */
void uroce_rpc_finish(struct uroce_rpc_request *request, uint32_t len);
void uroce_rpc_reply(struct uroce_rpc_request *request, const void *data, uint32_t len);
/** The client gets the errno, and the text as its reason. */
void uroce_rpc_refuse(struct uroce_rpc_request *request, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/** @} @name The client. @{ */

struct uroce_rpc_client;

enum uroce_rpc_transport {
	UROCE_RPC_UD,	 /**< an RC QP is added when a large message or a transfer needs one */
	UROCE_RPC_RC,	 /**< SENDs, into the server's shared receive queue */
	UROCE_RPC_WRITE, /**< WRITEs with immediate, into buffers of this client's own */
};

struct uroce_rpc_client_conf {
	const char *address;
	uint16_t port;
	/** Another client's, to spare the look-up: an embedded engine's later lcores need this. */
	const struct uroce_service_route *route;
	enum uroce_rpc_transport transport;
	uint32_t credits; /**< calls in flight: 64 */
	/** For calls that give none: 10000. If it is set, the server may be silent for that long.
	 */
	uint32_t timeout_ms;
	uint32_t transfers; /**< in flight: 512 */
	/** Never open a second session: a client that has been forgotten stays out. */
	bool one_session;
};

/**
 * Called from uroce_rpc_client_poll(), once for each call; it may start others. `reply` is aligned
 * to 8, and valid until it returns. With an error, uroce_last_error() has the reason.
 *
 * After ETIMEDOUT or ECONNRESET the request has been executed once or not at all; after ETIMEDOUT
 * it still may be. ESTALE says that the server has restarted, and that it was not executed.
 */
typedef void uroce_rpc_done(void *arg, int error, const void *reply, uint32_t len);

struct uroce_rpc_call {
	uint16_t handler;
	/** The request is these two, joined. They are copied. */
	const void *data, *tail;
	uint32_t len, tail_len;
	uint32_t timeout_ms; /**< from the next poll; or UROCE_RPC_FOR_EVER */
	uroce_rpc_done *done;
	void *arg;
};

/** A READ, WRITE or atomic on the server's memory. They are done in order. */
struct uroce_rpc_transfer {
	enum ibv_wr_opcode opcode;
	struct ibv_sge local;
	uint64_t remote_addr;
	uint32_t rkey;
	uroce_rpc_done *done; /**< with `local` as its reply */
	void *arg;
	uint64_t compare_add, swap;
	/** If either is not 0, the atomic is masked: see uroce_rpc_has_masked_atomics(). */
	uint64_t compare_add_mask, swap_mask;
};

struct uroce_rpc_client_stats {
	uint64_t sessions; /**< opened so far */
	uint64_t calls, retries;
	uint64_t transfers, doorbells;
	uint64_t lease_ms; /**< that the server gave the latest session */
};

/** A session is opened when a call needs one, and again after it has been lost. */
struct uroce_rpc_client *uroce_rpc_client_create(struct uroce_fabric *fabric,
						 const struct uroce_rpc_client_conf *conf);
/** Says goodbye. Calls in flight end with ECANCELED. Not from a callback. */
void uroce_rpc_client_destroy(struct uroce_rpc_client *client);

/**
 * Both only queue, so that all that is started between two polls leaves together. EAGAIN if there
 * are too many in flight: poll, and try again. Calls may be executed in any order.
 */
int uroce_rpc_start(struct uroce_rpc_client *client, const struct uroce_rpc_call *call);
int uroce_rpc_transfer(struct uroce_rpc_client *client, const struct uroce_rpc_transfer *transfer);

/** Posts the transfers that have been queued, without waiting for the next poll. */
void uroce_rpc_flush(struct uroce_rpc_client *client);
/** Ends the session, and what is in flight with ECONNRESET. Not from a callback. */
void uroce_rpc_disconnect(struct uroce_rpc_client *client);

/** Never waits. Returns how much there was to do. */
unsigned int uroce_rpc_client_poll(struct uroce_rpc_client *client);

/**
 * Makes a call, whose `done` is ignored, and waits for it. `*len` is the room at `reply`, and then
 * the reply's length, even if that does not fit (EMSGSIZE).
 */
int uroce_rpc_call(struct uroce_rpc_client *client, const struct uroce_rpc_call *call, void *reply,
		   uint32_t *len);

/** Of the latest session. */
bool uroce_rpc_has_masked_atomics(const struct uroce_rpc_client *client);
const struct uroce_service_route *uroce_rpc_client_route(const struct uroce_rpc_client *client);
const struct uroce_rpc_client_stats *uroce_rpc_client_stats(const struct uroce_rpc_client *client);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
