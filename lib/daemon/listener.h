/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's socket. A lock file beside it decides which of several daemons gets it. The lock
 * file names the daemon's port, unless that is local, and stays behind if the daemon dies. */

#ifndef UROCE_DAEMON_LISTENER_H
#define UROCE_DAEMON_LISTENER_H

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/un.h>

struct uroce_socket {
	struct sockaddr_un address;
	char lock_path[sizeof(((struct sockaddr_un *)0)->sun_path) + sizeof(".lock")];
	int lock;
	int socket;
	struct stat bound; /* the socket's file */
};

/*
 * The socket is private to this user, and `group` if that is not NULL. A daemon that `is_stand_in`
 * does not take the place of one that has died on another port. Returns 0 or an errno.
 */
int uroce_socket_open(struct uroce_socket *listener, const char *group, bool is_stand_in);

/* Once the daemon is up. `port` is empty for a local one. */
void uroce_socket_note_port(const struct uroce_socket *listener, const char *port);

/* Removes both files, unless the lock file names a port and the daemon does not end `on_purpose`.
 */
void uroce_socket_close(struct uroce_socket *listener, bool on_purpose);

#endif
