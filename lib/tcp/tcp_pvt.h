/* SPDX-License-Identifier: BSD-3-Clause */

/* The state of a lane's sockets. */

#ifndef UROCE_TCP_TCP_PVT_H
#define UROCE_TCP_TCP_PVT_H

#include <sys/socket.h>

#include "device/context.h"
#include "iwarp/qp.h"
#include "tcp/tcp.h"
#include "verbs/descriptor.h"

/* What one system call sends or receives. */
#define TCP_BUFFER_SIZE (256 * 1024)

/*
 * Linux's siw starts to watch its socket only after it has sent its reply. It does not see the
 * FPDUs that come before that until another follows, so an initiator that hears nothing sends some
 * more.
 */
#define TCP_REPEAT_NS (100 * UROCE_MS)
#define TCP_REPEATS 3
/* How long a peer that has our last bytes is given to close too. */
#define TCP_ENDING_NS (5 * UROCE_SECOND)
/* For the peer's request, and then for its first FPDU. */
#define TCP_HANDSHAKE_NS (10 * UROCE_SECOND)
/* For the reply, which waits for the peer's program; and for any sign of life after that. */
#define TCP_SILENCE_SECONDS 30

enum tcp_state {
	TCP_IDLE, /* it has a socket once it is bound */
	TCP_LISTENING,
	TCP_CONNECTING,
	TCP_REFUSED, /* nobody listened, and it will try again */
	TCP_AWAITING_REPLY,
	TCP_AWAITING_REQUEST, /* no program knows of it yet */
	TCP_REQUESTED,	      /* the program has yet to accept or reject it */
	TCP_CONNECTED,
	TCP_ENDING, /* it sends its last bytes, and then reads until the peer closes too */
	TCP_ENDED,
};

/* An id is in each at most once. */
enum tcp_queue {
	TCP_READABLE, /* or it has a step of its handshake or its end to take */
	TCP_HAS_OUTPUT,
	TCP_AWAITS_RECEIVE,
	TCP_UNACKNOWLEDGED, /* its socket may have bytes that the peer lacks */
	TCP_STRANGERS,	    /* in TCP_AWAITING_REQUEST, the oldest first */
	TCP_STREAMS,	    /* in TCP_CONNECTED */
	TCP_QUEUES
};

/* A connection holds one only while it has bytes that are part of an FPDU, or that TCP has refused.
 */
struct tcp_buffer {
	struct tcp_buffer *next;
	uint32_t start, end;
	uint8_t bytes[TCP_BUFFER_SIZE + UROCE_IWARP_MAX_TERMINATE];
};

struct tcp_id {
	struct uroce_object object;
	struct uroce_tcp *tcp;
	struct uroce_descriptor socket;
	enum tcp_state state;
	bool is_blocked;  /* until the socket can be written again */
	bool delays_end;  /* in TCP_ENDING: it does not yet close its direction */
	bool has_hung_up; /* so reading goes on until the end, which brings no further event */
	int error;	  /* of a send, which a later receive would not report again */
	uint64_t sent;	  /* the bytes that the socket has taken */
	uint64_t owed;	  /* how many of those the peer must have before the process ends */
	uint8_t queues;	  /* a bit for each that it is in */
	TAILQ_ENTRY(tcp_id) links[TCP_QUEUES];
	struct tcp_buffer *rx, *tx;
	struct uroce_core_qp *qp; /* in TCP_CONNECTED */
	struct uroce_llp llp;
	struct uroce_timer timer;

	/* NULL once the program has destroyed the id, which stays until it is in TCP_ENDED. */
	struct uroce_context *owner;
	struct uroce_device_channel *channel;
	struct uroce_cm_info info;   /* with the peer's parameters */
	struct uroce_cm_params ours; /* of a connection that we are making */
	bool is_peer_to_peer;
	uint8_t refusals;
	uint8_t repeats_left;	 /* of an initiator's first FPDU, until it hears from its peer */
	uint32_t receives_taken; /* from its queue, when it began to wait for one */
	uint32_t setup_len;
	uint8_t setup[UROCE_MPA_MAX_SETUP]; /* the peer's request or reply */
};

struct uroce_tcp {
	struct uroce_lane *lane;
	struct uroce_descriptor epoll, wake;
	uint64_t polled_ns;
	uint64_t checked_ns; /* when those in TCP_UNACKNOWLEDGED were last looked at */
	struct {
		TAILQ_HEAD(, tcp_id) ids;
		uint32_t count;
	} queues[TCP_QUEUES];
	struct tcp_buffer *free_buffers;
	uint32_t free_buffer_count;
	uint32_t ending_count;
	uint32_t max_strangers;
	struct {
		bool mpa1, markers, rfc7306;
	} options;
	struct uroce_table ids;
	struct uroce_wheel wheel;
};

static inline void
tcp_enqueue(struct tcp_id *id, enum tcp_queue queue)
{
	if (id->queues & 1 << queue)
		return;
	id->queues |= 1 << queue;
	id->tcp->queues[queue].count++;
	TAILQ_INSERT_TAIL(&id->tcp->queues[queue].ids, id, links[queue]);
}

static inline void
tcp_dequeue(struct tcp_id *id, enum tcp_queue queue)
{
	if (!(id->queues & 1 << queue))
		return;
	id->queues &= ~(1 << queue);
	id->tcp->queues[queue].count--;
	TAILQ_REMOVE(&id->tcp->queues[queue].ids, id, links[queue]);
}

static inline struct tcp_id *
tcp_first(const struct uroce_tcp *tcp, enum tcp_queue queue)
{
	return TAILQ_FIRST(&tcp->queues[queue].ids);
}

static inline void
tcp_start_timer(struct tcp_id *id, uint64_t after_ns)
{
	uroce_timer_start(&id->tcp->wheel, &id->timer, id->tcp->lane->core.now_ns + after_ns);
}

/* Those that return int give 0, or an errno with a reason. */

/* id.c */

struct tcp_id *uroce_tcp_id_create(struct uroce_tcp *tcp, struct uroce_context *owner,
				   struct uroce_device_channel *channel);
/* The program has destroyed the id, or will never hear of it. */
void uroce_tcp_id_release(struct tcp_id *id);
/* Moves it to TCP_ENDING, and then sends the `len` bytes after those that it has. */
void uroce_tcp_id_end(struct tcp_id *id, const uint8_t *bytes, uint32_t len);
/* Closes the socket at once. The id must have no QP, and is freed if it has no owner. */
void uroce_tcp_id_close(struct tcp_id *id);
void uroce_tcp_raise(struct tcp_id *id, enum uroce_cm_event type, int status);

/* handshake.c */

int uroce_tcp_connect(struct tcp_id *id, const struct uroce_cm_info *route);
int uroce_tcp_accept(struct tcp_id *id, const struct uroce_cm_params *params);
int uroce_tcp_reject(struct tcp_id *id, const struct uroce_cm_params *params);
/* For the states from TCP_LISTENING to TCP_REQUESTED. Either may free the id. */
void uroce_tcp_advance_handshake(struct tcp_id *id);
void uroce_tcp_expire_handshake(struct tcp_id *id);

/* stream.c */

struct tcp_buffer *uroce_tcp_get_buffer(struct uroce_tcp *tcp);
/* Frees `*buffer`, if there is one, and clears it. */
void uroce_tcp_put_buffer(struct uroce_tcp *tcp, struct tcp_buffer **buffer);
int uroce_tcp_attach(struct tcp_id *id, struct uroce_core_qp *qp,
		     const struct uroce_mpa_terms *terms);
/* For TCP_CONNECTED. Both return whether they did any work. */
bool uroce_tcp_receive(struct tcp_id *id);
bool uroce_tcp_transmit(struct tcp_id *id);
void uroce_tcp_expire_stream(struct tcp_id *id);
/* For TCP_ENDING. Either may free the id. */
void uroce_tcp_advance_ending(struct tcp_id *id);
void uroce_tcp_expire_ending(struct tcp_id *id);

/* socket.c */

int uroce_tcp_bind(struct tcp_id *id, const struct uroce_cm_info *route, uint32_t bind_flags);
/* Starts to connect a bound socket to `info.remote`. Returns the kernel's errno, with no reason. */
int uroce_tcp_start_connecting(struct tcp_id *id);
/* Makes a socket that has failed to connect ready for another try. */
void uroce_tcp_reset_socket(struct tcp_id *id);
/* Has the socket's changes reported from now on. */
int uroce_tcp_watch(struct tcp_id *id);
/* For a listener, whose connections inherit them, or before connecting. */
void uroce_tcp_set_options(const struct tcp_id *id, uint8_t traffic_class);
/* Asks the kernel for `info.local`, and for `info.remote` if there is one. */
void uroce_tcp_learn_addresses(struct tcp_id *id);
/* The bytes that the peer's kernel has yet to acknowledge, and still may. */
uint32_t uroce_tcp_unacknowledged(const struct tcp_id *id);
bool uroce_tcp_host_is_silent(const struct tcp_id *id);
uint32_t uroce_tcp_mss(const struct tcp_id *id);
/* The errno, with a reason, of a call that has failed to make a descriptor. */
int uroce_tcp_fail_descriptor(const char *what);

#endif
