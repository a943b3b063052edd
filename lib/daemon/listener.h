/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The daemon's socket, or a tenant's. A lock file beside it decides which of several daemons gets
 * it. The lock file also holds the name of the daemon's port, unless that is local. It stays behind
 * if the daemon dies.
 */

#ifndef UROCE_DAEMON_LISTENER_H
#define UROCE_DAEMON_LISTENER_H

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/un.h>

struct uroce_listener {
	struct sockaddr_un address;
	char lock_path[sizeof(((struct sockaddr_un *)0)->sun_path) + sizeof(".lock")];
	int lock;
	int socket;
	struct stat bound; /* the socket's file */
};

/*
 * Only this user may use the socket, and `group` if that is not NULL. A daemon that 'uroce run' has
 * started `is_on_demand`, and does not take the place of one that has died on another port. Returns
 * 0, or an errno with a reason.
 */
int uroce_listener_open(struct uroce_listener *listener, const struct sockaddr_un *address,
			const char *group, bool is_on_demand);

/* Writes the port's name to the lock file, once the daemon is up. It is empty for a local port. */
void uroce_listener_set_port(const struct uroce_listener *listener, const char *port);

/*
 * Removes the socket and the lock file. Both are left if the lock file names a port, and the daemon
 * is not ending `on_purpose`.
 */
void uroce_listener_close(struct uroce_listener *listener, bool on_purpose);

#endif
