/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of an RPC client. */

#ifndef UROCE_RPC_CLIENT_H
#define UROCE_RPC_CLIENT_H

#include "fabric/cm.h"
#include "rpc/client_conn.h"
#include "rpc/path.h"

#define RPC_ADDRESS_SIZE 64
/* The client always tolerates this much silence, whatever the lease and the calls' timeouts. */
#define RPC_MIN_SILENCE_MS 5000

/*
 * A slot holds one call, so a client has as many slots as credits. It is free again when three
 * things are true: the caller has been called back, the slot's WRs have completed, and any request
 * that was sent has had its reply. Until the reply, the server may be using its matching slot, the
 * ring slot and the staging chunks.
 */
struct client_slot {
	struct uroce_rpc_client *client;
	struct rpc_msg_header msg;
	uint8_t *request; /* in `small` or `large` */
	/* NULL once the caller has been called back. */
	uroce_rpc_done *done;
	void *arg;
	/* The timeout that the program has set, for the call or else for the client; or 0. */
	uint32_t timeout_ms;
	uint8_t path;		 /* enum rpc_path_kind */
	bool is_unsent;		 /* it is in the client's `unsent` */
	bool is_awaited;	 /* the request has been sent, and has no reply yet */
	bool must_read_reply;	 /* it is in `unsent` to READ a large reply */
	uint8_t outstanding_wrs; /* of `request_wr` and `reply_wr` */
	uint8_t attempts;	 /* sends by UD, up to a cap */
	uint64_t chunks;	 /* a bit for each staging chunk that it holds */
	uint64_t sent_ns, retry_ns;
	uint64_t deadline_ns;	       /* 0 until the next poll */
	TAILQ_ENTRY(client_slot) link; /* in `live` or `free_slots` */
	TAILQ_ENTRY(client_slot) unsent_link;

	/*
	 * Buffers, which outlast the call. `small` is for a request that fits a packet, `large` for
	 * one that does not, and `reply` for a reply that is READ from `remote_reply`.
	 */
	uint8_t *small;
	uint32_t small_size;
	struct uroce_pages large, reply;
	struct rpc_remote_buffer remote_reply;
	struct conn_wr request_wr, reply_wr;
};

TAILQ_HEAD(client_slots, client_slot);

enum client_state {
	CLIENT_CLOSED,
	CLIENT_RESOLVING,
	CLIENT_CONNECTING,
	CLIENT_OPEN,
};

struct uroce_rpc_client {
	struct rpc_queues queues;
	struct uroce_rpc_client_conf conf;
	struct uroce_rpc_client_stats stats;
	uint64_t now_ns; /* the time of the current poll */
	uint64_t group_tick_ns;
	uint32_t undrained_polls;
	bool is_polling;

	struct client_slot *slots;
	struct client_slots free_slots, unsent;
	struct client_slots live; /* the slots in use, in the order of their calls' numbers */
	uint64_t last_number;
	uint32_t awaited;	  /* the number of slots with `is_awaited` */
	uint64_t next_timer_ns;	  /* no retry or deadline comes sooner */
	uint64_t srtt_ns, rto_ns; /* of calls by UD */
	struct conn conn;	  /* for transfers */

	/* The rest belongs to the session. */
	enum client_state state;
	struct rpc_header header; /* for packets to the server, so it has the server's token */
	uint64_t token;		  /* the client's own */
	struct rpc_path paths[RPC_PATHS];
	uint8_t wanted_resources, resources;
	uint16_t window;	   /* the server's latest; `awaited` stays within it */
	uint32_t unanswered_count; /* hellos or pings in a row */
	/* The sum of the waits for those. Time in which the client is not polled does not count. */
	uint64_t unanswered_ns;
	/* The longest timeout that the program has set, not counting UROCE_RPC_FOR_EVER. */
	uint32_t longest_timeout_ms;
	/* A large reply has been READ since `done_below` was last sent. */
	bool has_read_reply;
	uint64_t last_tx_ns, last_rx_ns, next_ping_ns, tick_ns;
	struct rpc_hello_reply server;
	uint64_t chunks; /* a bit for each staging chunk in use */
	struct uroce_pages ring;
	struct uroce_lookup *lookup;
	struct {
		struct fabric_cm *cm; /* this outlasts the session */
		struct rdma_cm_id *id;
		struct rpc_connect request;
		struct rdma_conn_param param;
	} iwarp; /* in place of the look-up */
	struct uroce_service_route route;
	/*
	 * The last session's address handle. It is kept until the UD QP has completed that many
	 * WRs.
	 */
	struct ibv_ah *old_ah;
	uint64_t old_ah_last_wr;
	char name[80]; /* the server's, for error reasons */
	char address[RPC_ADDRESS_SIZE];
};

/* client_calls.c */
void uroce_rpc_send_calls(struct uroce_rpc_client *client);
void uroce_rpc_handle_replies(struct uroce_rpc_client *client, struct rpc_parser *parser);
void uroce_rpc_expire_calls(struct uroce_rpc_client *client);
/*
 * Ends all calls and unposted transfers with the thread's latest error, after the session has
 * ended.
 */
void uroce_rpc_fail_calls(struct uroce_rpc_client *client);

/* client_iwarp.c */
/* Makes the session's RC QP if it has none, and starts to connect it. */
int uroce_rpc_iwarp_connect(struct uroce_rpc_client *client);
/* Returns 0 when it has connected, EAGAIN if there is no news, or an errno with a reason. */
int uroce_rpc_iwarp_poll(struct uroce_rpc_client *client);
void uroce_rpc_iwarp_disconnect(struct uroce_rpc_client *client);

/* client_session.c */
void uroce_rpc_tick_session(struct uroce_rpc_client *client, uint64_t last_poll_ns);
void uroce_rpc_handle_control(struct uroce_rpc_client *client, const struct rpc_header *header,
			      const struct rpc_parser *parser);
/* The `on_failure` of the client's connection. */
int uroce_rpc_on_qp_failure(struct conn *conn, const struct conn_qp *qp);
/* Ends the session, without ending its calls. */
void uroce_rpc_close_client_session(struct uroce_rpc_client *client);

static inline uint32_t
client_timeout_ms(uint32_t set_ms)
{
	return set_ms != 0 ? set_ms : UROCE_RPC_USUAL_TIMEOUT_MS;
}

/* Called when a packet has come from the server, and before the first attempt to reach it. */
static inline void
client_reset_silence(struct uroce_rpc_client *client)
{
	client->unanswered_count = 0;
	client->unanswered_ns = 0;
}

/* Returns whether the session has these resources. If not, the next hello asks for them. */
static inline bool
client_require(struct uroce_rpc_client *client, uint8_t resources)
{
	if (uroce_likely((client->resources & resources) == resources))
		return true;
	if ((client->wanted_resources & resources) != resources)
		client->next_ping_ns = client->tick_ns = 0;
	client->wanted_resources |= resources;
	return false;
}

/* Updates the header. Called before each packet of the session is sent. */
static inline void
client_prepare_header(struct uroce_rpc_client *client)
{
	const struct client_slot *oldest = TAILQ_FIRST(&client->live);

	client->last_tx_ns = client->now_ns;
	client->has_read_reply = false;
	client->header.done_below = oldest != NULL ? oldest->msg.number : client->last_number + 1;
}

#endif
