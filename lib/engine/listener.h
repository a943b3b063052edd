/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's socket. A lock file beside it decides which of several daemons gets it. */

#ifndef UROCE_ENGINE_LISTENER_H
#define UROCE_ENGINE_LISTENER_H

#include <sys/un.h>

struct uroce_socket {
	struct sockaddr_un address;
	char lock_path[sizeof(((struct sockaddr_un *)0)->sun_path) + sizeof(".lock")];
	int lock;
	int socket;
};

/* The socket is private to this user, and `group` if that is not NULL. Returns 0 or an errno. */
int uroce_socket_open(struct uroce_socket *listener, const char *group);

/* Removes both files. */
void uroce_socket_close(struct uroce_socket *listener);

#endif
