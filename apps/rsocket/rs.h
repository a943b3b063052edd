/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * rsockets: rsocket(7)'s stream sockets over an RC QP, on the same protocol as rdma-core's. They
 * use nothing but the drop-ins' own verbs and connection manager.
 *
 *   socket.c    descriptors, and a socket's start and end
 *   connect.c   connecting and accepting, and the thread that takes the connection manager's events
 *   stream.c    the protocol: buffers, credits and control messages
 *   transfer.c  sending and receiving
 *   iomap.c     direct writes
 *   poll.c      all waiting
 *   options.c   options, flags and names
 *
 * Internal calls return 0 or an errno. The completions of a socket are taken only during the
 * program's calls on it.
 */

#ifndef UROCE_APPS_RSOCKET_RS_H
#define UROCE_APPS_RSOCKET_RS_H

#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/compiler.h"
#include "verbs/cancel.h"

/*
 * A buffer of the peer's. In its memory it has that host's byte order, and in a REQ the network's.
 */
struct rs_sge {
	uint64_t addr;
	uint32_t key;
	uint32_t length;
};

/* A buffer that the peer has mapped at `offset`, for riowrite(). */
struct rs_iomap {
	uint64_t offset;
	struct rs_sge sge;
};

/* The private data of the REQ and the REP. */
struct rs_conn_data {
	uint8_t version;
	uint8_t flags;
	uint16_t credits;
	uint8_t reserved[3];
	uint8_t iomap_size;
	struct rs_sge target_sgl; /* its length counts entries */
	struct rs_sge data_buf;
};

/* Every message is a WRITE with immediate. The top three bits of that are one of these. */
enum rs_op {
	RS_OP_DATA = 0,	 /* the rest is its length */
	RS_OP_SGL = 4,	 /* the rest is the credit limit. It may write an entry of the target SGL */
	RS_OP_IOMAP = 6, /* the rest is the index of the mapping that it writes */
	RS_OP_CONTROL = 7, /* the rest is an enum rs_control */
};

enum rs_control {
	RS_DISCONNECT = 0,
	RS_SHUTDOWN = 2, /* it will send no more, and still receives */
};

#define RS_TARGET_SGES 2
#define RS_MAX_IOMAPS 128

/* What the peer writes, apart from data. */
struct rs_targets {
	struct rs_sge sgl[RS_TARGET_SGES]; /* its free receive buffers; empty if the length is 0 */
	struct rs_iomap iomaps[RS_MAX_IOMAPS];
};

struct rs_stream {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *send_mr, *receive_mr, *targets_mr;
	struct rs_targets targets;
	bool swaps; /* the peer has the other byte order */

	/* Sending. The buffer is a ring, which holds each message until it completes. */
	uint32_t send_at, send_used;
	uint32_t outstanding; /* work requests */
	struct rs_sge target; /* the rest of the peer's buffer that is being filled */
	uint32_t next_target; /* in `targets.sgl` */
	uint16_t sent, credit_limit;
	bool owes_end, has_sent_disconnect;

	/* Receiving. The buffer is a ring, whose halves are offered to the peer in turn. */
	uint32_t read_at, readable;
	uint32_t unoffered; /* bytes that are free, and that the peer does not know of */
	uint32_t next_half;
	uint32_t next_slot; /* in `peer_sgl` */
	struct rs_sge peer_sgl;
	uint16_t received, announced; /* counts of messages */

	uint32_t peer_iomap_count;
	struct ibv_mr *mapped[RS_MAX_IOMAPS]; /* by their index at the peer */
};

enum rs_state {
	RS_NEW,
	RS_LISTENING,
	RS_CONNECTING,
	RS_CONNECTED, /* now or earlier */
	RS_FAILED,    /* it could not connect */
};

/* An accepted socket inherits these. */
struct rs_options {
	uint32_t send_size, receive_size, sq_size, rq_size, inline_size, iomap_size;
	int send_ms, receive_ms; /* timeouts; -1 for none */
	int reuses_address, keeps_alive, has_no_delay, is_ipv6_only;
};

/* A thread that sleeps in rs_poll(). */
struct rs_waiter {
	LIST_ENTRY(rs_waiter) link;
	int wake; /* an eventfd */
};

struct rs {
	int fd; /* only holds the number; -1 until the socket has been accepted */
	int family;
	_Atomic unsigned int refs;
	struct rdma_cm_id *id;

	pthread_mutex_t lock; /* for all that follows */
	enum rs_state state;
	int error; /* why it failed or broke, until the program has been told */
	bool is_nonblocking, is_closed;
	bool reads_ended, writes_ended, peer_has_gone;
	struct rs_options options;
	LIST_HEAD(, rs_waiter) waiters;

	STAILQ_HEAD(, rs) accepted;
	STAILQ_ENTRY(rs) accepted_link;
	int room; /* in a listener's backlog */

	struct rs_stream stream;
};

/* Turns 0 or an errno into a result for the program. */
static inline int
rs_result(int error)
{
	if (error != 0)
		errno = error;
	return error != 0 ? -1 : 0;
}

/* socket.c */

/* With one reference. It takes `id` over. NULL if there is no memory. */
struct rs *rs_create(struct rdma_cm_id *id, int family);
/* Gives it a descriptor, which takes the reference over. Returns that, or -1 with errno. */
int rs_publish(struct rs *rs);
/* A new reference to the descriptor's socket; or NULL, with EBADF. */
struct rs *rs_get(int fd);
/* It keeps errno, and takes NULL. */
void rs_put(struct rs *rs);

static inline void
rs_leave(struct rs *const *rs)
{
	if (*rs != NULL)
		pthread_mutex_unlock(&(*rs)->lock);
	rs_put(*rs);
}

/* Declares `rs`, the locked socket of `fd`, until the function returns. Without one, returns -1. */
#define RS_ENTER(fd) \
	UROCE_NO_CANCEL; \
	struct rs *const rs __attribute__((cleanup(rs_leave))) = rs_get(fd); \
	if (rs == NULL) \
		return -1; \
	pthread_mutex_lock(&rs->lock)

/* connect.c */

/* A detached thread, which takes none of the program's signals. Returns 0 or an errno. */
int rs_start_thread(void *(*run)(void *arg), void *arg);
/* The channel of all the process's sockets; or NULL, with errno. */
struct rdma_event_channel *rs_channel(void);

/* stream.c. The caller has the lock. */

/* Makes the QP and the buffers, and describes them for the peer. */
int rs_stream_open(struct rs *rs, struct rs_conn_data *ours);
int rs_stream_meet(struct rs *rs, const void *private_data, size_t len);
void rs_stream_close(struct rs *rs);
/* Takes completions, and sends the control messages that are due. */
void rs_progress(struct rs *rs);
/* How many bytes one message could carry now. A direct write needs neither credit nor target. */
uint32_t rs_send_room(struct rs *rs, bool is_direct);
/* Sends that much or less, as data or, if `to` is not NULL, directly. */
void rs_send(struct rs *rs, const void *bytes, uint32_t len, const struct rs_sge *to);
/* Whether there is room and credit for rs_send_iomap(). */
bool rs_may_send_iomap(const struct rs *rs);
void rs_send_iomap(struct rs *rs, uint32_t index, struct rs_iomap iomap);
/* Copies up to `len` bytes from `skip` bytes into what has arrived, and returns how many. */
uint32_t rs_peek(const struct rs *rs, uint32_t skip, void *bytes, size_t len);
void rs_consume(struct rs *rs, uint32_t len);
/* The connection has ended, with that errno or with 0. */
void rs_break(struct rs *rs, int error);

/* poll.c. The caller has the lock. */

void rs_wake_waiters(const struct rs *rs);
/*
 * Gives the lock up until `is_ready` holds, or the socket is closed. Returns 0, EBADF, EINTR, or
 * EAGAIN after `timeout_ms`, which is -1 for none.
 */
int rs_wait(struct rs *rs, bool (*is_ready)(struct rs *rs), int timeout_ms);
bool rs_is_readable(struct rs *rs);
bool rs_is_writable(struct rs *rs);

/* The timeout for a call with those MSG_ flags. */
static inline int
rs_timeout(const struct rs *rs, int flags, int timeout_ms)
{
	return rs->is_nonblocking || (flags & MSG_DONTWAIT) ? 0 : timeout_ms;
}

/* transfer.c */

/* Returns 0 if the socket can still send, or else the errno for the program. */
int rs_check_writes(struct rs *rs);

/* options.c */

/* As getsockname() copies one. `to` may be NULL. */
void rs_copy_address(struct sockaddr *to, socklen_t *len, const struct sockaddr *from);

#endif
