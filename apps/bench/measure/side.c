/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/side.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"

volatile sig_atomic_t side_socket_signalled;

void *
side_alloc(size_t size)
{
	size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	void *bytes = size > memory / 3 ? MAP_FAILED
					: mmap(NULL, size + 1, PROT_READ | PROT_WRITE,
					       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (bytes == MAP_FAILED)
		launcher_fail(
			"each end would need %zu MiB of this machine's %zu: use a smaller --size, "
			"--qps or --chain",
			size >> 20, memory >> 20);
	return bytes;
}

static size_t
bytes_moved(ssize_t result)
{
	if (result < 0 && errno == EAGAIN)
		launcher_fail("the other end has not answered for %d seconds",
			      SIDE_TIMEOUT_SECONDS);
	if (result == 0 || (result < 0 && errno != EINTR))
		launcher_fail("the other end has gone");
	return result > 0 ? result : 0;
}

void
side_send(struct side *side, const void *bytes, size_t len)
{
	if (side->control != NULL) {
		side->control->send(bytes, len);
		return;
	}
	for (size_t done = 0; done < len;)
		done += bytes_moved(
			send(side->socket, (const char *)bytes + done, len - done, MSG_NOSIGNAL));
}

void
side_receive(struct side *side, void *bytes, size_t len)
{
	if (side->control != NULL) {
		side->control->receive(bytes, len);
		return;
	}
	for (size_t done = 0; done < len;)
		done += bytes_moved(recv(side->socket, (char *)bytes + done, len - done, 0));
	/* More bytes may be waiting, and their SIGIO has already been delivered. */
	side_socket_signalled = 1;
}

void
side_exchange(struct side *side, const void *ours, void *theirs, size_t len)
{
	if (side->role == ROLE_CLIENT)
		side_send(side, ours, len);
	side_receive(side, theirs, len);
	if (side->role == ROLE_SERVER)
		side_send(side, ours, len);
}

void
side_barrier(struct side *side)
{
	char token = 0;

	side_send(side, &token, sizeof(token));
	side_receive(side, &token, sizeof(token));
}

void
side_await_link(struct side *side, bool (*is_up)(void *arg), void *arg)
{
	uint64_t give_up_ns = clock_ns() + SIDE_TIMEOUT_SECONDS * UROCE_SECOND;

	while (!is_up(arg)) {
		if (clock_ns() > give_up_ns)
			launcher_fail("%s did not come up in %d seconds", side->port,
				      SIDE_TIMEOUT_SECONDS);
		usleep(1000);
	}
	side_barrier(side);
}

bool
side_check_socket(const struct side *side)
{
	struct pollfd socket = {side->socket, POLLIN, 0};

	side_socket_signalled = 0;
	if (poll(&socket, 1, 0) <= 0)
		return false;
	side_socket_signalled = 1;
	return true;
}

static void
on_sigio(int signal)
{
	side_socket_signalled = 1;
}

void
side_use_socket(struct side *side, int socket)
{
	struct timeval timeout = {.tv_sec = SIDE_TIMEOUT_SECONDS};

	side->socket = socket;
	sigaction(SIGIO, &(struct sigaction){.sa_handler = on_sigio, .sa_flags = SA_RESTART}, NULL);
	if (fcntl(socket, F_SETOWN, getpid()) != 0 || fcntl(socket, F_SETFL, O_ASYNC) != 0 ||
	    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) != 0)
		launcher_fail("cannot set up the control socket: %s", strerror(errno));
}
