/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of an RPC server. */

#ifndef UROCE_RPC_SERVER_H
#define UROCE_RPC_SERVER_H

#include <stdalign.h>

#include "fabric/cm.h"
#include "rpc/path.h"

enum slot_state {
	SLOT_UNUSED,
	SLOT_EXECUTING,
	SLOT_REPLIED,
};

/* Holds the latest call of the client's slot with the same number, and its reply. */
struct server_slot {
	struct uroce_rpc_request request; /* first, so that a request's address is its slot's */
	struct session *session;
	struct rpc_msg_header msg; /* of the request, and then of the reply */
	uint8_t state;
	uint8_t path;
	bool is_ready;	 /* it is in its session's `ready` */
	bool used_large; /* since the last tick */
	uint32_t room;	 /* the bytes available at `reply` */
	uint8_t *reply;	 /* `small` or `large.bytes` */
	uint8_t *small;
	uint32_t small_size;
	/*
	 * Room for the request, in case its handler defers it. It is allocated before the handler
	 * runs.
	 */
	void *copy;
	uint32_t copy_size;
	/* The request is at `copy`, and counts in the server's `memory_used`. */
	bool is_deferred;
	TAILQ_ENTRY(server_slot) link;
	struct uroce_pages large;		  /* a reply that the client READs */
	alignas(RPC_ALIGN) char inline_reply[64]; /* `small` points here, until it has to grow */
};

/* On iWARP. Its session, once it has one, has its QP too. */
struct server_connection {
	struct rdma_cm_id *id;
	struct conn_qp *qp;
	struct session *session;
	uint32_t ticks;			    /* while it has none */
	LIST_ENTRY(server_connection) link; /* likewise */
};

struct session {
	struct uroce_rpc_server *server;
	struct server_connection *connection; /* on iWARP, until the session is closed */
	struct rpc_header header; /* for packets to the client, so it has the client's token */
	uint64_t token;		  /* the server's own, for this session */
	uint64_t id;		  /* what handlers see as `client` */
	uint64_t done_below;
	uint32_t silent_ticks;
	uint32_t executing; /* requests that have no reply yet */
	size_t large_size;  /* the total of its slots' `large` */
	uint32_t slot_count;
	uint8_t resources;
	bool is_active;	 /* it has sent a request since the last tick */
	bool is_pending; /* it is in the server's `pending` */
	bool is_closed;
	struct rpc_path paths[RPC_PATHS];
	TAILQ_HEAD(, server_slot) ready[RPC_PATHS]; /* replies that wait to be sent */
	TAILQ_ENTRY(session) pending_link;

	struct ibv_ah_attr ah_attr;
	struct uroce_pages ring, staging;
	/* A closed session's address handle is kept until the UD QP has completed this many WRs. */
	uint64_t last_ud_wr;
	LIST_ENTRY(session) closed_link;
	struct server_slot slots[];
};

struct uroce_rpc_server {
	struct rpc_queues queues;
	struct uroce_rpc_server_conf conf;
	struct uroce_rpc_server_stats stats;
	struct {
		uroce_rpc_handler *run;
		void *arg;
	} handlers[UROCE_RPC_MAX_HANDLERS];
	uint32_t batch_count;
	struct server_slot *batch[UROCE_RPC_MAX_BATCH];
	TAILQ_HEAD(, session) pending; /* sessions with replies to send */
	size_t memory_used;	       /* it counts against `conf.memory` */

	/*
	 * Both arrays are by session index, and are in use below `session_end`. The clients' tokens
	 * have an array of their own, so that a hello can search them quickly.
	 */
	struct session **sessions;
	uint64_t *client_tokens;
	uint32_t session_end;
	uint64_t last_id;
	LIST_HEAD(, session) closed;
	uint32_t sessionless_replies; /* since the last tick */
	uint32_t active;	      /* sessions that have sent requests since the last tick */
	uint16_t window;

	uint64_t identity;
	uint64_t listen_ns, tick_ns;
	uint32_t busy_polls;
	uint32_t qp_num; /* of a route to it */
	struct uroce_lookup *listener;
	struct fabric_cm *cm; /* on iWARP, in place of the listener */
	LIST_HEAD(, server_connection) sessionless;
	uint32_t connection_count;
	uint32_t next_sibling;
	/* Those of this server and its siblings, whose threads write them. 0 is a free entry. */
	_Atomic uint32_t sibling_qp_nums[UROCE_RPC_MAX_SIBLINGS];
};

/* server.c */
/* The `qp_num` of the server whose turn it is to get a client. */
uint32_t uroce_rpc_next_sibling(struct uroce_rpc_server *server);

/* server_iwarp.c */
int uroce_rpc_iwarp_listen(struct uroce_rpc_server *server);
int uroce_rpc_iwarp_serve(struct uroce_rpc_server *server);
/* The connection of that QP, if it has no session; or NULL. */
struct server_connection *uroce_rpc_iwarp_find(const struct uroce_rpc_server *server,
					       uint32_t qp_num);
void uroce_rpc_iwarp_close(struct uroce_rpc_server *server, struct server_connection *connection);
void uroce_rpc_iwarp_tick(struct uroce_rpc_server *server);
void uroce_rpc_iwarp_stop(struct uroce_rpc_server *server);

/* server_sessions.c */
void uroce_rpc_handle_hello(struct uroce_rpc_server *server, const struct ibv_wc *wc,
			    const struct rpc_header *header, const struct rpc_parser *parser);
/* Tells the sender of a datagram that its session is unknown. */
void uroce_rpc_send_reset(struct uroce_rpc_server *server, const struct ibv_wc *wc,
			  const struct rpc_header *header);
void uroce_rpc_close_session(struct session *session);
void uroce_rpc_tick_sessions(struct uroce_rpc_server *server);
/* Called after the queues have been closed. */
void uroce_rpc_free_sessions(struct uroce_rpc_server *server);

/* server_replies.c */
void uroce_rpc_queue_reply(struct server_slot *slot);
void uroce_rpc_send_replies(struct uroce_rpc_server *server);
/* Makes `copy` longer than `len` bytes. Returns 0 or ENOBUFS. */
int uroce_rpc_grow_copy(struct server_slot *slot, uint32_t len);
/* Copies a request out of its packet, because its handler has returned without replying. */
void uroce_rpc_defer(struct server_slot *slot);
/*
 * Frees the large replies that the client no longer needs. Unless `all`, it spares the buffers that
 * have been used since the last tick.
 */
void uroce_rpc_free_large_replies(struct session *session, bool all);
void uroce_rpc_free_slot(struct server_slot *slot);

#endif
