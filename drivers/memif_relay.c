/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/memif_relay.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "drivers/abstract_socket.h"

#define RETRY_MS 2
#define HANDSHAKE_MS 5000
#define FOR_EVER (-1)

#define STOPPED (-2)
#define TIMED_OUT (-1)

/* Waits for input on either descriptor, of which -1 is none. Returns the one that has some. */
static int
await(const struct uroce_relay *relay, int one, int other, int timeout_ms)
{
	struct pollfd fds[] = {{relay->stop, POLLIN, 0}, {one, POLLIN, 0}, {other, POLLIN, 0}};

	if (poll(fds, RTE_DIM(fds), timeout_ms) <= 0)
		return TIMED_OUT;
	if (relay->stopping)
		return STOPPED;
	return fds[1].revents != 0 ? one : other;
}

static bool
nap(const struct uroce_relay *relay)
{
	return await(relay, -1, -1, RETRY_MS) != STOPPED;
}

static int
accept_one(const struct uroce_relay *relay, int timeout_ms)
{
	if (await(relay, relay->listener, -1, timeout_ms) < 0)
		return -1;
	return uroce_abstract_socket_check_user(accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC));
}

static int
connect_driver(const struct uroce_relay *relay)
{
	if (relay->server)
		return uroce_abstract_socket_open(relay->private_name, false);
	/* Starting is what makes a client connect. */
	rte_eth_dev_stop(relay->port->id);
	return rte_eth_dev_start(relay->port->id) == 0 ? accept_one(relay, HANDSHAKE_MS) : -1;
}

/* Passes one message on, with its descriptor. Returns its type, or -1. */
static int
forward(struct uroce_relay *relay, int from, int to)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	uint16_t body[UROCE_MEMIF_MESSAGE_SIZE / sizeof(uint16_t)];
	struct iovec iov = {body, sizeof(body)};
	struct msghdr message = {.msg_iov = &iov,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	ssize_t got = recvmsg(from, &message, MSG_CMSG_CLOEXEC);
	bool passed = got == UROCE_MEMIF_MESSAGE_SIZE &&
		      sendmsg(to, &message, MSG_NOSIGNAL) == UROCE_MEMIF_MESSAGE_SIZE;
	const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;

	if (rights != NULL && rights->cmsg_type == SCM_RIGHTS) {
		int fd;

		memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
		if (passed)
			uroce_memif_snoop(&relay->rings, relay->server, (const uint8_t *)body, fd);
		close(fd);
	}
	return passed ? body[0] : -1;
}

static bool
relay_handshake(struct uroce_relay *relay, int peer, int driver)
{
	struct rte_eth_link link = {0};
	unsigned int rings = 0;
	int type;

	do {
		int from = await(relay, peer, driver, HANDSHAKE_MS);

		type = from >= 0 ? forward(relay, from, from == peer ? driver : peer) : -1;
		if (type < 0)
			return false;
		rings += type == UROCE_MEMIF_ADD_RING;
	} while (type != UROCE_MEMIF_CONNECTED);
	/* The driver would poll rings that do not exist. */
	if (rings != 2U * relay->port->queues)
		return false;
	while (rte_eth_link_get_nowait(relay->port->id, &link) == 0 && !link.link_status)
		if (await(relay, peer, driver, 1) != TIMED_OUT)
			return false;
	return link.link_status;
}

static void
keep_link_up(const struct uroce_relay *relay, int peer)
{
	struct uroce_port *port = relay->port;
	uint32_t down;

	atomic_fetch_add(&port->link_epoch, 1);
	/* After the handshake, the only message is a goodbye. */
	while (await(relay, peer, -1, FOR_EVER) == TIMED_OUT)
		;
	down = atomic_fetch_add(&port->link_epoch, 1) + 1;
	for (uint16_t queue = 0; queue < port->queues; queue++)
		while (atomic_load(&port->seen[queue].epoch) != down && nap(relay))
			;
}

/* The driver closes its end only when it has finished tearing down. */
static void
hang_up(int driver)
{
	struct pollfd closed = {driver, POLLRDHUP, 0};

	shutdown(driver, SHUT_WR);
	poll(&closed, 1, HANDSHAKE_MS);
	close(driver);
}

static void *
run(void *arg)
{
	struct uroce_relay *relay = arg;

	do {
		int peer = relay->server
				   ? accept_one(relay, FOR_EVER)
				   : uroce_abstract_socket_check_user(
					     uroce_abstract_socket_open(relay->public_name, false));
		int driver = peer >= 0 ? connect_driver(relay) : -1;

		if (driver >= 0 && relay_handshake(relay, peer, driver))
			keep_link_up(relay, peer);
		uroce_memif_unmap(&relay->rings);
		if (peer >= 0)
			close(peer);
		if (driver >= 0)
			hang_up(driver);
	} while (nap(relay));
	return NULL;
}

int
uroce_relay_open(struct uroce_relay *relay)
{
	relay->listener = uroce_abstract_socket_open(relay->public_name, true);
	relay->server = relay->listener >= 0;
	if (!relay->server && errno != EADDRINUSE)
		return uroce_fail(errno, "cannot listen on @%s: %s", relay->public_name,
				  strerror(errno));
	return 0;
}

int
uroce_relay_start(struct uroce_relay *relay)
{
	sigset_t all, before;
	int error;

	if (relay->server
		    ? rte_eth_dev_start(relay->port->id) != 0
		    : (relay->listener = uroce_abstract_socket_open(relay->private_name, true)) < 0)
		return uroce_fail(EIO, "cannot start the memif port on @%s", relay->private_name);
	relay->stop = eventfd(0, EFD_CLOEXEC);
	if (relay->stop < 0)
		return uroce_fail(errno, "cannot make an eventfd: %s", strerror(errno));
	/* The program's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&relay->thread, NULL, run, relay);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	relay->running = error == 0;
	if (relay->running)
		return 0;
	close(relay->stop);
	return uroce_fail(error, "cannot start the memif thread: %s", strerror(error));
}

void
uroce_relay_close(struct uroce_relay *relay)
{
	if (relay->running) {
		relay->stopping = true;
		eventfd_write(relay->stop, 1);
		pthread_join(relay->thread, NULL);
		close(relay->stop);
	}
	if (relay->listener >= 0)
		close(relay->listener);
}
