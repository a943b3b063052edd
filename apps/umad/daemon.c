/* SPDX-License-Identifier: BSD-3-Clause */

/* Reaching the daemon, or else the system's library. */
#include <dlfcn.h>
#include <infiniband/umad.h>
#include <stdio.h>
#include <sys/socket.h>

#include "apps/preload/loader.h"
#include "umad.h"
#include "verbs/cancel.h"
#include "verbs/ipc_client.h"
#include "verbs/log.h"

/* The first answer stands, since buffers and ports of the two libraries cannot be mixed. */
uint32_t
drop_in_umad_device_count(void)
{
	static _Atomic int count = -1;
	struct uroce_device_identity first;
	int error = errno;

	if (count < 0)
		count = uroce_ipc_identify(0, &first) == 0 &&
					first.offer.network == UROCE_NETWORK_INFINIBAND
				? (int)first.offer.device_count
				: 0;
	errno = error;
	return count;
}

void *
drop_in_umad_function(const char *name)
{
	static _Atomic(void *) library;
	void *function;

	if (library == NULL)
		library = preload_real_dlopen("libibumad.so.3", RTLD_LAZY);
	function = library != NULL ? dlsym(library, name) : NULL;
	if (function == NULL) {
		fprintf(stderr, "uroce: the system's libibumad is missing, or has no %s()\n", name);
		abort();
	}
	return function;
}

int
drop_in_umad_result(int error)
{
	if (error == 0)
		return 0;
	/* A program reports a wrong argument well enough, but cannot know the other causes. */
	if ((error != EINVAL && error != ENODEV) || uroce_is_debugging())
		uroce_print_failure("libibumad");
	errno = error;
	return -error;
}

int
drop_in_umad_connect(const char *ca_name, int portnum, int *connection, int *mads)
{
	UROCE_NO_CANCEL;
	struct uroce_handshake handshake = {.kind = UROCE_HANDSHAKE_UMAD};
	struct uroce_fds fds;

	if (ca_name != NULL && *ca_name != '\0' &&
	    (uroce_device_number(ca_name, &handshake.device) != 0 ||
	     handshake.device >= drop_in_umad_device_count()))
		return drop_in_umad_result(uroce_fail(ENODEV, "there is no device %s", ca_name));
	if (portnum != UMAD_ANY_PORT && portnum != 1)
		return drop_in_umad_result(
			uroce_fail(EINVAL, "there is no port %d; the only one is 1", portnum));
	*connection = uroce_ipc_connect(&handshake, NULL, &fds, NULL);
	if (*connection < 0)
		return drop_in_umad_result(errno);
	*mads = fds.fd[0];
	setsockopt(*connection, SOL_SOCKET, SO_SNDBUF, &(int){UROCE_MAX_MAD_MESSAGE}, sizeof(int));
	return 0;
}

int
drop_in_umad_call(int connection, const struct uroce_umad_request *request, const void *bytes,
		  struct uroce_umad_reply *reply)
{
	UROCE_NO_CANCEL;
	struct iovec parts[] = {{(void *)request, sizeof(*request)},
				{(void *)bytes, request->message.len}};

	if (TEMP_FAILURE_RETRY(sendmsg(
		    connection, &(struct msghdr){.msg_iov = parts, .msg_iovlen = UROCE_DIM(parts)},
		    MSG_NOSIGNAL)) < 0 ||
	    !uroce_message_receive(connection, reply, sizeof(*reply), NULL))
		return drop_in_umad_result(uroce_fail(EIO, "the daemon has ended"));
	return drop_in_umad_result(
		reply->error == 0
			? 0
			: uroce_fail(reply->error, "%.*s", UROCE_REASON_SIZE - 1, reply->reason));
}
