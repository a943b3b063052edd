/* SPDX-License-Identifier: BSD-3-Clause */

/* The inside of a client. */

#ifndef UROCE_RPC_CLIENT_H
#define UROCE_RPC_CLIENT_H

#include "rpc/client_conn.h"
#include "rpc/path.h"

#define RPC_ADDRESS_SIZE 64
/* A server may be silent for this long, whatever its lease and the timeouts of calls. */
#define RPC_MIN_SILENCE_MS 5000

/*
 * A slot is free again once its caller has been told, its work has ended, and any request that was
 * sent has been answered: until then the server may be using its own slot, the cell and the chunks.
 */
struct client_slot {
	struct uroce_rpc_client *client;
	struct rpc_msg_header msg;
	uint8_t *request;
	uroce_rpc_done *done; /* NULL once the caller has been told */
	void *arg;
	uint32_t timeout_ms; /* as the program has set it, for the call or for the client; or 0 */
	uint8_t path;
	bool is_unsent;		 /* in `unsent` */
	bool is_awaited;	 /* it has been sent, and not answered */
	bool must_read_reply;	 /* in `unsent` for that */
	uint8_t outstanding_wrs; /* of `request_wr` and `reply_wr` */
	uint8_t attempts;	 /* by datagram; it stops counting */
	uint64_t chunks;	 /* of the staging buffer */
	uint64_t sent_ns, retry_ns;
	uint64_t deadline_ns;	       /* 0 until a poll has seen it */
	TAILQ_ENTRY(client_slot) link; /* in `live` or `free_slots` */
	TAILQ_ENTRY(client_slot) unsent_link;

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
	uint64_t now_ns; /* of this poll */
	uint64_t group_tick_ns;
	uint32_t undrained_polls;
	bool is_polling;

	struct client_slot *slots;
	struct client_slots free_slots, unsent;
	struct client_slots live; /* by number */
	uint64_t last_number;
	uint32_t awaited;
	uint64_t next_timer_ns; /* no retry or deadline is sooner */
	uint64_t srtt_ns, rto_ns;
	struct conn conn; /* for transfers */

	/* The session. */
	enum client_state state;
	struct rpc_header header; /* for the server, and so with its token */
	uint64_t token;
	struct rpc_path paths[RPC_PATHS];
	uint8_t wanted_resources, resources;
	uint16_t window;
	uint32_t unanswered_count; /* unanswered hellos or pings in a row */
	/* The sum of the waits after those. Time in which the client was not polled adds nothing.
	 */
	uint64_t unanswered_ns;
	uint32_t longest_timeout_ms; /* of those that the program has set, but for
					UROCE_RPC_FOR_EVER */
	bool has_read_reply;	     /* since it last said what is settled */
	uint64_t last_tx_ns, last_rx_ns, next_probe_ns, tick_ns;
	struct rpc_hello_reply server;
	uint64_t chunks; /* in use */
	struct uroce_pages ring;
	struct uroce_lookup *lookup;
	struct uroce_service_route route;
	/* Of earlier sessions: it lasts until this many datagrams have gone. */
	struct ibv_ah *old_ah;
	uint64_t old_ah_last_wr;
	char name[80]; /* of the server, for reasons */
	char address[RPC_ADDRESS_SIZE];
};

/* client_calls.c */
void uroce_rpc_send_calls(struct uroce_rpc_client *client);
void uroce_rpc_handle_replies(struct uroce_rpc_client *client, struct rpc_parser *parser);
void uroce_rpc_expire_calls(struct uroce_rpc_client *client);
/* Ends all calls and unsent transfers with the thread's latest error. The session has ended. */
void uroce_rpc_fail_calls(struct uroce_rpc_client *client);

/* client_session.c */
void uroce_rpc_tick_session(struct uroce_rpc_client *client, uint64_t last_poll_ns);
void uroce_rpc_handle_control(struct uroce_rpc_client *client, const struct rpc_header *header,
			      const struct rpc_parser *parser);
/* The `on_failure` of the client's connection. */
int uroce_rpc_on_qp_failure(struct conn *conn, const struct conn_qp *qp);
/* Ends the session, and leaves the calls. */
void uroce_rpc_close_client_session(struct uroce_rpc_client *client);

static inline uint32_t
client_timeout_ms(uint32_t set_ms)
{
	return set_ms != 0 ? set_ms : UROCE_RPC_USUAL_TIMEOUT_MS;
}

/* The server has been heard, or is about to be asked for the first time. */
static inline void
client_reset_silence(struct uroce_rpc_client *client)
{
	client->unanswered_count = 0;
	client->unanswered_ns = 0;
}

/* Whether the session has these parts. If not, it will ask for them. */
static inline bool
client_require(struct uroce_rpc_client *client, uint8_t resources)
{
	if (uroce_likely((client->resources & resources) == resources))
		return true;
	if ((client->wanted_resources & resources) != resources)
		client->next_probe_ns = client->tick_ns = 0;
	client->wanted_resources |= resources;
	return false;
}

/* Before a packet is sent in the session. */
static inline void
client_prepare_header(struct uroce_rpc_client *client)
{
	const struct client_slot *oldest = TAILQ_FIRST(&client->live);

	client->last_tx_ns = client->now_ns;
	client->has_read_reply = false;
	client->header.done_below = oldest != NULL ? oldest->msg.number : client->last_number + 1;
}

#endif
