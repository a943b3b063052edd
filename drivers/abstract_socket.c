/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/abstract_socket.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int
uroce_abstract_socket_open(const char *name, bool listening)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	socklen_t len = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int error;

	if (fd < 0)
		return -1;
	memcpy(address.sun_path + 1, name, strlen(name));
	if (listening ? bind(fd, (void *)&address, len) == 0 && listen(fd, 1) == 0
		      : connect(fd, (void *)&address, len) == 0)
		return fd;
	error = errno;
	close(fd);
	errno = error;
	return -1;
}

int
uroce_abstract_socket_check_user(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	if (fd < 0 ||
	    (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 && peer.uid == geteuid()))
		return fd;
	close(fd);
	return -1;
}
