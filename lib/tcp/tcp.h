/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The kernel's TCP under the iWARP QPs of one lane, and their connection manager. Each id of the
 * connection manager is a socket. Unless a call says otherwise, it is for the thread that runs the
 * lane, and never blocks.
 *
 *   tcp.c        passes, and waiting
 *   command.c    the connection manager's commands
 *   id.c         an id's life, and its events
 *   handshake.c  from a TCP connection to a QP in RTS
 *   stream.c     bytes between a socket and its QP
 *   socket.c     sockets and their addresses
 */

#ifndef UROCE_TCP_TCP_H
#define UROCE_TCP_TCP_H

#include "device/device.h"

struct uroce_tcp;

/* Makes the lane, which has no QPs yet, an iWARP one. It reads UROCE_IWARP. NULL, with a reason. */
struct uroce_tcp *uroce_tcp_open(struct uroce_lane *lane);
/* The lane's contexts must have been closed. */
void uroce_tcp_close(struct uroce_tcp *tcp);

/* Takes doorbells, receives, sends and fires timers. Returns the work done. */
unsigned int uroce_tcp_pass(struct uroce_tcp *tcp, uint64_t now_ns);
/* Only takes doorbells and sends. */
unsigned int uroce_tcp_send(struct uroce_tcp *tcp, uint64_t now_ns);
/* When a pass is next needed, if no socket becomes ready. */
uint64_t uroce_tcp_deadline(const struct uroce_tcp *tcp);
/* Whether a connection that we have ended is still waiting for its peer to read the last bytes. */
bool uroce_tcp_is_closing(const struct uroce_tcp *tcp);
/*
 * A socket that is closed is reset by the peer's next byte, and then loses what it has not sent.
 * The second of these says how many of the bytes from before the first have yet to reach their
 * peers.
 */
void uroce_tcp_note_owed(struct uroce_tcp *tcp);
uint64_t uroce_tcp_owed(const struct uroce_tcp *tcp);

/* As uroce_gsi_execute(). */
bool uroce_tcp_execute(struct uroce_tcp *tcp, struct uroce_process *process,
		       const struct uroce_command *command, struct uroce_reply *reply);

/* For any thread. The first sleeps until a socket is ready, until that time, or until the second.
 */
void uroce_tcp_wait(const struct uroce_tcp *tcp, uint64_t until_ns, uint64_t now_ns);
void uroce_tcp_wake(const struct uroce_tcp *tcp);

/*
 * Closes the sockets of a lane that will never run again, so that its peers do not wait for it. In
 * a child of fork(), the connections go on in the parent.
 */
void uroce_tcp_abandon(struct uroce_tcp *tcp);

#endif
