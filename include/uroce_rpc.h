/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * Remote procedure calls, whose requests a server handles in batches. doc/rpc.md explains them.
 *
 * A server or a client works only while it is polled. With an embedded engine, poll that too.
 * A client has at most one session with its server at a time. Besides calls, it can start
 * transfers: one-sided operations on the server's memory.
 *
 * A function that fails returns a positive errno, or NULL with errno set, unless it says otherwise.
 * uroce_last_error() then has the reason.
 */

#ifndef UROCE_RPC_H
#define UROCE_RPC_H

#include <uroce_fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The longest request or reply, in bytes. */
#define UROCE_RPC_MAX_MESSAGE (1088 * 1024)
/** Handlers have numbers below this. */
#define UROCE_RPC_MAX_HANDLERS 64
/** The most requests that a handler is given at once. */
#define UROCE_RPC_MAX_BATCH 256
/** The most calls that a client can have in flight. */
#define UROCE_RPC_MAX_CREDITS 256
/** The most clients of one server. */
#define UROCE_RPC_MAX_CLIENTS 65536
/** The most servers that share a port. */
#define UROCE_RPC_MAX_SIBLINGS 64
/** The most transfers that a client can have in flight. */
#define UROCE_RPC_MAX_TRANSFERS 8192
/** A timeout or a lease that never ends. */
#define UROCE_RPC_FOR_EVER UINT32_MAX

/** The default of a client's `credits`. */
#define UROCE_RPC_USUAL_CREDITS 64
/** The default of a client's `transfers`. */
#define UROCE_RPC_USUAL_TRANSFERS 512
/** The default timeout of a call. */
#define UROCE_RPC_USUAL_TIMEOUT_MS 10000

/**
 * @name The server
 * @{
 */

/** A server, for one thread. */
struct uroce_rpc_server;

/** A server's settings. Give either `port` or `sibling`. In the other members, 0 is the default. */
struct uroce_rpc_server_conf {
	/**
	 * The port to listen on, in the connection manager's RDMA_PS_UDP space. With an embedded
	 * engine, only the first lcore can listen.
	 */
	uint16_t port;
	/**
	 * For a server on another lcore of the same device: the server that listens. That one gives
	 * new clients to itself and its siblings in turn, and must outlast them.
	 */
	struct uroce_rpc_server *sibling;
	uint32_t max_clients; /**< The most sessions at once. The default is 4096. */
	/**
	 * A session ends when its client has been silent for this long. The default is 5000, and
	 * the minimum 1000. With UROCE_RPC_FOR_EVER, an idle server never wakes, and it refuses
	 * clients that have no RC QP.
	 */
	uint32_t lease_ms;
	/**
	 * The longest SEND that an RC QP receives. The default and minimum is 4096. A client WRITEs
	 * a longer request to a staging buffer.
	 */
	uint32_t receive_size;
	/** Bytes for the large replies and deferred requests of all clients. The default is 256
	 * MiB. */
	size_t memory;
	/** Called when a session has ended, and its RC QP executes nothing more. May be NULL. */
	void (*on_closed)(void *arg, uint64_t client);
	void *arg; /**< Passed to `on_closed`. */
};

/** A request. It is valid until it has had its reply. */
struct uroce_rpc_request {
	/** Its bytes, aligned to 8. They may move when the handler returns, so read this again. */
	const void *data;
	uint32_t len;	 /**< The number of bytes. */
	uint64_t client; /**< Identifies the session. The server never reuses a value. */
};

/**
 * Handles all the requests for one handler number that a poll has found, from all clients.
 *
 * Each request must get exactly one reply, by uroce_rpc_finish(), uroce_rpc_reply() or
 * uroce_rpc_refuse(). The handler may defer a request, and reply later from the same thread.
 *
 * @param arg
 *   As given to uroce_rpc_register().
 * @param requests
 *   The requests. The array itself is valid only during the call.
 * @param count
 *   From 1 to UROCE_RPC_MAX_BATCH.
 */
typedef void uroce_rpc_handler(void *arg, struct uroce_rpc_request **requests, unsigned int count);

/** A server's counters. */
struct uroce_rpc_server_stats {
	uint64_t clients;    /**< Sessions that are open now. */
	uint64_t requests;   /**< Requests given to handlers. */
	uint64_t batches;    /**< Calls of handlers. */
	uint64_t duplicates; /**< Requests that came again, and were not executed again. */
	uint64_t refused;    /**< Requests and clients that got an error without a handler. */
	uint64_t dropped;    /**< Packets that were malformed, or of no session. */
	uint64_t expired;    /**< Sessions ended by their lease or by a failed QP. */
};

/**
 * Creates a server, with no handlers.
 *
 * @param fabric
 *   It must outlast the server.
 * @param conf
 *   The settings, which are copied.
 * @return
 *   The server; or NULL, with errno:
 *   - EINVAL: a setting is out of range, or there is not exactly one of `port` and `sibling`.
 *   - ENOMEM: there is no memory, or the port has UROCE_RPC_MAX_SIBLINGS servers.
 *   - The error of a verb, or of listening on the port.
 * @par Threads
 *   One thread at a time for each fabric. Another thread may be polling the sibling.
 */
struct uroce_rpc_server *uroce_rpc_server_create(struct uroce_fabric *fabric,
						 const struct uroce_rpc_server_conf *conf);

/**
 * Destroys a server, and any requests that have had no reply. It does not call `on_closed`.
 *
 * @param server
 *   The server.
 * @par Threads
 *   One thread at a time for each fabric. Not from a handler.
 */
void uroce_rpc_server_destroy(struct uroce_rpc_server *server);

/**
 * Registers a handler.
 *
 * @param server
 *   The server.
 * @param id
 *   The number by which calls name the handler.
 * @param handler
 *   The function.
 * @param arg
 *   Passed to the handler.
 * @return
 *   0, or:
 *   - EINVAL: `id` is not below UROCE_RPC_MAX_HANDLERS, or `handler` is NULL.
 *   - EEXIST: the number has a handler already.
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_rpc_register(struct uroce_rpc_server *server, uint16_t id, uroce_rpc_handler *handler,
		       void *arg);

/**
 * Receives requests, runs their handlers, sends replies and runs timers. It never waits.
 *
 * @param server
 *   The server.
 * @return
 *   The number of completions handled, so 0 if the server is idle; or a negative errno, such as
 *   -EIO, if the device has failed.
 * @par Threads
 *   One thread at a time for each fabric. Not from a handler.
 */
int uroce_rpc_server_poll(struct uroce_rpc_server *server);

/**
 * Sleeps until the server has something to do, a signal comes, or the time is up. Call it after a
 * poll that returned 0. It polls once itself, so handlers may run.
 *
 * @param server
 *   The server.
 * @param timeout_ms
 *   The longest sleep; -1 for no limit.
 * @par Threads
 *   One thread at a time for each fabric. Not on a thread that has to poll an embedded engine.
 */
void uroce_rpc_server_wait(struct uroce_rpc_server *server, int timeout_ms);

/**
 * Gives a server's counters.
 *
 * @param server
 *   The server.
 * @return
 *   The counters. They stay up to date, and are valid as long as the server.
 * @par Threads
 *   One thread at a time for each fabric.
 */
const struct uroce_rpc_server_stats *uroce_rpc_server_stats(const struct uroce_rpc_server *server);

/**
 * Tells whether a session is still open. It searches all sessions, so do not call it for every
 * request.
 *
 * @param server
 *   The server.
 * @param client
 *   A request's `client`.
 * @return
 *   Whether the session is open.
 * @par Threads
 *   One thread at a time for each fabric.
 */
bool uroce_rpc_has_client(const struct uroce_rpc_server *server, uint64_t client);

/**
 * Ends a session now, and calls `on_closed`. It does nothing if the session has ended already.
 *
 * @param server
 *   The server.
 * @param client
 *   A request's `client`.
 * @par Threads
 *   One thread at a time for each fabric. A handler may call it.
 */
void uroce_rpc_dismiss(struct uroce_rpc_server *server, uint64_t client);

/**
 * Gives room to build a reply in place. It may be called again for more room, which keeps what has
 * been written but may move it.
 *
 * @param request
 *   A request that has had no reply.
 * @param len
 *   The bytes needed.
 * @return
 *   The room, aligned to 8. Or NULL, and then the request has been refused: with EMSGSIZE if `len`
 *   is above UROCE_RPC_MAX_MESSAGE, or with ENOBUFS if the server has no memory for it.
 * @par Threads
 *   One thread at a time for each fabric: in the handler, or later.
 */
void *uroce_rpc_reserve(struct uroce_rpc_request *request, uint32_t len);

/**
 * Replies with bytes that were built in the room from uroce_rpc_reserve().
 *
 * @param request
 *   A request that has had no reply.
 * @param len
 *   The reply's length: at most what was reserved. An empty reply needs no room.
 * @par Threads
 *   One thread at a time for each fabric: in the handler, or later.
 */
void uroce_rpc_finish(struct uroce_rpc_request *request, uint32_t len);

/**
 * Replies with a copy of some bytes. If there is no room, the request is refused as by
 * uroce_rpc_reserve().
 *
 * @param request
 *   A request that has had no reply.
 * @param data
 *   The reply.
 * @param len
 *   Its length.
 * @par Threads
 *   One thread at a time for each fabric: in the handler, or later.
 */
void uroce_rpc_reply(struct uroce_rpc_request *request, const void *data, uint32_t len);

/**
 * Replies with an error.
 *
 * @param request
 *   A request that has had no reply.
 * @param error
 *   The errno with which the call ends. One outside 1 to 65535 becomes EIO.
 * @param format
 *   A printf() format for the reason, of which the client gets up to 199 bytes.
 * @param ...
 *   The format's arguments.
 * @par Threads
 *   One thread at a time for each fabric: in the handler, or later.
 */
void uroce_rpc_refuse(struct uroce_rpc_request *request, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/** @} */

/**
 * @name The client
 * @{
 */

/** A client of one server, for one thread. */
struct uroce_rpc_client;

/** How requests and replies travel. */
enum uroce_rpc_transport {
	UROCE_RPC_UD,	 /**< UD SENDs. An RC QP is added for a long message or a transfer. */
	UROCE_RPC_RC,	 /**< RC SENDs, into the server's shared receive queue. */
	UROCE_RPC_WRITE, /**< RC WRITEs with immediate, into a ring of this client's own. */
};

/** A client's settings. Give `address` and `port`, or `route`. Elsewhere, 0 is the default. */
struct uroce_rpc_client_conf {
	const char *address; /**< The server's IP address. It is copied. */
	uint16_t port;	     /**< The server's port. */
	/**
	 * Another client's route, which is copied and replaces the look-up. A client on an embedded
	 * engine needs one, unless it is on the first lcore.
	 */
	const struct uroce_service_route *route;
	enum uroce_rpc_transport transport; /**< The default is UROCE_RPC_UD. */
	uint32_t credits;		    /**< The most calls in flight. The default is 64. */
	/**
	 * The timeout of calls that set none. The default is 10000. If the program sets it, the
	 * session also survives a server that is silent for that long.
	 */
	uint32_t timeout_ms;
	uint32_t transfers; /**< The most transfers in flight. The default is 512. */
	/** Never open a second session. Once the first has ended, calls end with ECONNRESET. */
	bool one_session;
};

/**
 * Called once when a call or a transfer ends, normally from uroce_rpc_client_poll(). It may start
 * others.
 *
 * @param arg
 *   The call's or the transfer's `arg`.
 * @param error
 *   0, or an errno whose reason uroce_last_error() has. doc/rpc.md lists them all.
 *   - ETIMEDOUT: the request has been executed at most once, and may still be.
 *   - ECONNRESET: the session has ended. The request has been executed at most once.
 *   - ESTALE: the server has restarted. The request has not been executed.
 *   - ECANCELED: the client is being destroyed.
 * @param reply
 *   The reply, aligned to 8 and valid until this returns; or a transfer's local buffer.
 * @param len
 *   Its length.
 */
typedef void uroce_rpc_done(void *arg, int error, const void *reply, uint32_t len);

/** A call. Its request is `data` followed by `tail`, and is copied when the call starts. */
struct uroce_rpc_call {
	uint16_t handler;  /**< The number of the server's handler. */
	const void *data;  /**< The first part of the request. */
	const void *tail;  /**< The second part. */
	uint32_t len;	   /**< The length of `data`. */
	uint32_t tail_len; /**< The length of `tail`, which may be 0. */
	/** Counted from the next poll. 0 is the client's timeout; UROCE_RPC_FOR_EVER is none. */
	uint32_t timeout_ms;
	uroce_rpc_done *done; /**< Called when the call ends. */
	void *arg;	      /**< Passed to `done`. */
};

/** A transfer: a READ, a WRITE or an atomic on the server's memory. */
struct uroce_rpc_transfer {
	enum ibv_wr_opcode opcode; /**< Which of those it is. */
	struct ibv_sge local;	   /**< Registered memory, which is in use until `done`. */
	uint64_t remote_addr;	   /**< The address on the server. */
	uint32_t rkey;		   /**< The key of the server's MR. */
	uroce_rpc_done *done;	   /**< Called when it ends, with `local` as the reply. */
	void *arg;		   /**< Passed to `done`. */
	uint64_t compare_add;	   /**< An atomic's value to compare or to add. */
	uint64_t swap;		   /**< A compare-and-swap's new value. */
	/** If either mask is not 0, the atomic is masked: see uroce_rpc_has_masked_atomics(). */
	uint64_t compare_add_mask;
	uint64_t swap_mask; /**< The bits that a masked compare-and-swap replaces. */
};

/** A client's counters. */
struct uroce_rpc_client_stats {
	uint64_t sessions;  /**< Sessions opened. */
	uint64_t calls;	    /**< Calls started. */
	uint64_t retries;   /**< Requests sent again by UD. */
	uint64_t transfers; /**< Transfers started. */
	uint64_t doorbells; /**< Chains of work requests posted. */
	uint64_t lease_ms;  /**< The lease that the server gave the latest session. */
};

/**
 * Creates a client. It opens a session when a call or a transfer first needs one, and again after
 * that has ended.
 *
 * @param fabric
 *   It must outlast the client.
 * @param conf
 *   The settings, which are copied.
 * @return
 *   The client; or NULL, with errno:
 *   - EINVAL: a setting is out of range, or there is neither an address with a port nor a route.
 *   - ENOMEM, or the error of a verb.
 * @par Threads
 *   One thread at a time for each fabric.
 */
struct uroce_rpc_client *uroce_rpc_client_create(struct uroce_fabric *fabric,
						 const struct uroce_rpc_client_conf *conf);

/**
 * Closes the session, and destroys the client. Calls and transfers in flight end with ECANCELED. It
 * blocks for up to 200 ms, until its last packets have been sent.
 *
 * @param client
 *   The client.
 * @par Threads
 *   One thread at a time for each fabric. Not from one of the client's callbacks.
 */
void uroce_rpc_client_destroy(struct uroce_rpc_client *client);

/**
 * Starts a call. This only queues it, so that all the calls started between two polls are sent
 * together. The server may execute calls in any order.
 *
 * @param client
 *   The client.
 * @param call
 *   The call, which is copied.
 * @return
 *   0, and then `done` will be called once. Or:
 *   - EAGAIN: all credits are in use. Poll, and try again.
 *   - EMSGSIZE: the request is longer than UROCE_RPC_MAX_MESSAGE.
 *   - EINVAL: `done` is NULL.
 *   - ECANCELED: the client is being destroyed.
 *   - ENOMEM, or the error of registering memory for a long request.
 * @par Threads
 *   One thread at a time for each fabric. It may be called from the client's callbacks.
 */
int uroce_rpc_start(struct uroce_rpc_client *client, const struct uroce_rpc_call *call);

/**
 * Starts a transfer. This only queues it, until the next poll or flush. Transfers are executed in
 * the order in which they were started. A transfer has no timeout, and ends at the latest with its
 * session.
 *
 * @param client
 *   The client.
 * @param transfer
 *   The transfer, which is copied.
 * @return
 *   0, and then `done` will be called once. Or:
 *   - EAGAIN: too many transfers are in flight. Poll, and try again.
 *   - EINVAL: the opcode is not a READ, a WRITE or an atomic, or `done` is NULL.
 *   - EOPNOTSUPP: it has a mask, but is not an atomic, or the session has no masked atomics.
 *   - ECANCELED: the client is being destroyed.
 * @par Threads
 *   One thread at a time for each fabric. It may be called from the client's callbacks.
 */
int uroce_rpc_transfer(struct uroce_rpc_client *client, const struct uroce_rpc_transfer *transfer);

/**
 * Posts the queued transfers now, if the session has its RC QP. In a callback it does nothing,
 * because the poll is about to post them.
 *
 * @param client
 *   The client.
 * @par Threads
 *   One thread at a time for each fabric. It may be called from the client's callbacks.
 */
void uroce_rpc_flush(struct uroce_rpc_client *client);

/**
 * Ends the session. Calls and transfers in flight end with ECONNRESET, now or in a later poll.
 *
 * @param client
 *   The client.
 * @par Threads
 *   One thread at a time for each fabric. Not from one of the client's callbacks.
 */
void uroce_rpc_disconnect(struct uroce_rpc_client *client);

/**
 * Handles replies and completions, runs timers, and sends what has been queued. It never waits.
 *
 * @param client
 *   The client.
 * @return
 *   The number of completions and doorbells, so 0 if the client is idle.
 * @par Threads
 *   One thread at a time for each fabric. In one of the client's callbacks it does nothing.
 */
unsigned int uroce_rpc_client_poll(struct uroce_rpc_client *client);

/**
 * Makes a call, and polls the client until it has ended.
 *
 * @param client
 *   The client.
 * @param call
 *   The call. Its `done` and `arg` are ignored.
 * @param reply
 *   Gets the reply.
 * @param len
 *   On entry, the room at `reply`. On return, the reply's length, even if it did not fit.
 * @return
 *   0, or:
 *   - EMSGSIZE: the reply does not fit.
 *   - EDEADLK: this was called from one of the client's callbacks.
 *   - ETIMEDOUT: no credit came free, or no reply came, within the timeout.
 *   - Any error of uroce_rpc_start() but EAGAIN, or any that a uroce_rpc_done is given.
 * @par Threads
 *   One thread at a time for each fabric. Not from one of the client's callbacks.
 */
int uroce_rpc_call(struct uroce_rpc_client *client, const struct uroce_rpc_call *call, void *reply,
		   uint32_t *len);

/**
 * Tells whether transfers may be masked atomics.
 *
 * @param client
 *   The client.
 * @return
 *   True if both ends of the latest session have them; false before the first session.
 * @par Threads
 *   One thread at a time for each fabric.
 */
bool uroce_rpc_has_masked_atomics(const struct uroce_rpc_client *client);

/**
 * Gives the route to the server, for another client's `route`.
 *
 * @param client
 *   A client that has had a session, or was given a route.
 * @return
 *   The route, which is valid as long as the client.
 * @par Threads
 *   One thread at a time for each fabric.
 */
const struct uroce_service_route *uroce_rpc_client_route(const struct uroce_rpc_client *client);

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
const struct uroce_rpc_client_stats *uroce_rpc_client_stats(const struct uroce_rpc_client *client);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
