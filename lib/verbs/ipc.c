/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/ipc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/memcheck.h"

#define CONTROL_SIZE CMSG_SPACE(UROCE_MESSAGE_FDS * sizeof(int))

bool
uroce_message_send(int socket, const void *bytes, size_t len, const struct uroce_fds *fds)
{
	alignas(struct cmsghdr) char control[CONTROL_SIZE] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, len}, .msg_iovlen = 1};
	ssize_t sent;

	if (fds != NULL && fds->count != 0) {
		struct cmsghdr *rights = (struct cmsghdr *)control;

		*rights = (struct cmsghdr){CMSG_LEN(fds->count * sizeof(int)), SOL_SOCKET,
					   SCM_RIGHTS};
		memcpy(CMSG_DATA(rights), fds->fd, fds->count * sizeof(int));
		message.msg_control = control;
		message.msg_controllen = CMSG_SPACE(fds->count * sizeof(int));
	}
	/* A command has padding, and the attributes that the program has not asked to change. */
	uroce_memcheck_define(bytes, len);
	do
		sent = sendmsg(socket, &message, MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	return sent == (ssize_t)len;
}

bool
uroce_message_receive(int socket, void *bytes, size_t len, struct uroce_fds *fds)
{
	alignas(struct cmsghdr) char control[CONTROL_SIZE];
	struct msghdr message = {.msg_iov = &(struct iovec){bytes, len}, .msg_iovlen = 1};
	const struct cmsghdr *rights;
	ssize_t got;

	if (fds != NULL) {
		fds->count = 0;
		message.msg_control = control;
		message.msg_controllen = CMSG_LEN(sizeof(fds->fd));
	}
	do
		got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
	while (got < 0 && errno == EINTR);
	if (got < 0)
		return false;
	if (fds != NULL && (rights = CMSG_FIRSTHDR(&message)) != NULL &&
	    rights->cmsg_type == SCM_RIGHTS) {
		fds->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->fd, CMSG_DATA(rights), fds->count * sizeof(int));
	}
	if (got == (ssize_t)len && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
		return true;
	if (fds != NULL)
		uroce_fds_close(fds);
	errno = got == 0 ? ECONNRESET : message.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
	return false;
}

void
uroce_fds_close(struct uroce_fds *fds)
{
	while (fds->count > 0)
		close(fds->fd[--fds->count]);
}

int
uroce_device_number(const char *name, uint32_t *number)
{
	const size_t len = strlen(UROCE_DEVICE_PREFIX);

	if (strncmp(name, UROCE_DEVICE_PREFIX, len) != 0 || name[len] < '0' ||
	    name[len] >= '0' + UROCE_MAX_DEVICES || name[len + 1] != '\0')
		return uroce_fail(ENXIO, "a device is named uroce0 to uroce%d, not '%s'",
				  UROCE_MAX_DEVICES - 1, name);
	*number = name[len] - '0';
	return 0;
}

const char *const uroce_network_names[] = {"roce", "iwarp", "infiniband", NULL};

int
uroce_network_from_environment(uint32_t *network)
{
	const char *name = secure_getenv("UROCE_NETWORK");

	*network = name != NULL && *name != '\0' ? 0 : UROCE_NETWORKS;
	if (*network == UROCE_NETWORKS)
		return 0;
	for (; *network < UROCE_NETWORKS; ++*network)
		if (strcasecmp(name, uroce_network_names[*network]) == 0)
			return 0;
	return uroce_fail(EINVAL, "UROCE_NETWORK is roce, iwarp or infiniband, not '%s'", name);
}

int
uroce_socket_address(struct sockaddr_un *address)
{
	const char *path = secure_getenv("UROCE_SOCKET"),
		   *directory = secure_getenv("XDG_RUNTIME_DIR");
	char fallback[32];
	struct stat status;
	uint32_t network;
	int len;

	if (uroce_network_from_environment(&network) != 0)
		return EINVAL;
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (path != NULL && *path != '\0') {
		len = snprintf(address->sun_path, sizeof(address->sun_path), "%s", path);
	} else {
		/* After su, the variable names another user's directory. */
		if (directory == NULL || stat(directory, &status) != 0 ||
		    status.st_uid != geteuid()) {
			snprintf(fallback, sizeof(fallback), "/tmp/uroce-%u", geteuid());
			directory = fallback;
			mkdir(directory, S_IRWXU);
			if (lstat(directory, &status) != 0 || !S_ISDIR(status.st_mode) ||
			    status.st_uid != geteuid())
				return uroce_fail(EACCES,
						  "%s is not a directory of yours: remove it, or "
						  "set UROCE_SOCKET",
						  directory);
		}
		len = snprintf(address->sun_path, sizeof(address->sun_path), "%s/uroce%s%s.sock",
			       directory, uroce_network_has_own_socket(network) ? "-" : "",
			       uroce_network_has_own_socket(network) ? uroce_network_names[network]
								     : "");
	}
	if (len >= (int)sizeof(address->sun_path))
		return uroce_fail(ENAMETOOLONG,
				  "the socket's path has %d bytes, and the limit is %zu: set a "
				  "shorter UROCE_SOCKET",
				  len, sizeof(address->sun_path) - 1);
	return 0;
}
