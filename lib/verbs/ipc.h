/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What passes on the daemon's socket. A connection starts with a hello and its welcome. One for a
 * context then carries commands and their answers, and the context lasts as long as it does.
 */

#ifndef UROCE_VERBS_IPC_H
#define UROCE_VERBS_IPC_H

#include <stdatomic.h>
#include <sys/types.h>
#include <sys/un.h>

#include "device/command.h"

#define UROCE_MESSAGE_FDS 2

/* Rings and commands are not a stable format, so both ends must be of one release. */
#define UROCE_RELEASE_SIZE 32

enum uroce_handshake_kind {
	UROCE_HANDSHAKE_CONTEXT,
	UROCE_HANDSHAKE_LEASE,	 /* keeps the daemon up. For a capture: brings the file, and its
				    stderr */
	UROCE_HANDSHAKE_MONITOR, /* what follows the welcome is as in monitor/monitor.h */
};

struct uroce_handshake {
	char release[UROCE_RELEASE_SIZE];
	uint32_t kind;
	uint32_t may_name_tracer; /* a context's: if that would help, refuse it with EACCES */
	double loss;
	/* A context brings its /proc/self/mem, and says where the daemon should find this nonce. */
	uint64_t nonce_at;
	uint64_t nonce;
};

/* For a context it brings an eventfd that wakes the daemon, then the status page. */
struct uroce_handshake_reply {
	int32_t error;
	char reason[UROCE_REASON_SIZE];
};

/* Shared with every client, which can only read it. */
struct uroce_status_page {
	_Atomic uint32_t asleep; /* a doorbell must be followed by a wake-up */
	uint32_t shares_cpus;	 /* a program that finds its CQ empty should yield */
};

/*
 * Brings the arenas that the command has opened, and then the descriptor of `reply.fd`. An arena
 * can be both opened and closed.
 */
struct uroce_command_reply_message {
	struct uroce_reply reply;
	uint32_t arena_count;
	uint32_t arena_indexes[UROCE_MESSAGE_FDS];
	uint64_t arena_sizes[UROCE_MESSAGE_FDS];
	uint64_t closed_arenas; /* a bit for each index */
};

struct uroce_fds {
	unsigned int count;
	int fd[UROCE_MESSAGE_FDS];
};

/* Both return whether exactly `len` bytes passed; if not, errno says why. `fds` may be NULL. */
bool uroce_message_send(int socket, const void *bytes, size_t len, const struct uroce_fds *fds);
bool uroce_message_receive(int socket, void *bytes, size_t len, struct uroce_fds *fds);
void uroce_fds_close(struct uroce_fds *fds);

/* $UROCE_SOCKET, or this user's default. Returns 0, or an errno with a reason. */
int uroce_socket_address(struct sockaddr_un *address);

#endif
