/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/event_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"

int
uroce_event_socket_open(int32_t *program_end)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
		uroce_set_error(errno, "cannot make a socket for events: %s", strerror(errno));
		return -1;
	}
	/*
	 * Otherwise the program could send us a descriptor, and closing our end might block on it.
	 */
	shutdown(ends[0], SHUT_RD);
	*program_end = ends[1];
	return ends[0];
}

void
uroce_event_socket_signal(struct uroce_process *process, int socket)
{
	send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
