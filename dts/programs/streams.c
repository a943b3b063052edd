/* SPDX-License-Identifier: BSD-3-Clause */

/* rsockets behave as TCP sockets do. */
#include <fcntl.h>
#include <poll.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common.h"

#define TOTAL (8 * MIB)

static struct sockaddr_in address;
static int listener, client, server;

static void
listen_anywhere(void)
{
	address = ipv4_address(cm_host, 0);
	REQUIRE((listener = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	REQUIRE(rsetsockopt(listener, SOL_RDMA, RDMA_IOMAPSIZE, &(int){1}, sizeof(int)) == 0);
	REQUIRE(rbind(listener, (void *)&address, sizeof(address)) == 0 &&
		rlisten(listener, 4) == 0);
	REQUIRE(rgetsockname(listener, (void *)&address, &(socklen_t){sizeof(address)}) == 0);
}

static int
connect_client(void)
{
	REQUIRE((client = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	REQUIRE(rsetsockopt(client, SOL_RDMA, RDMA_IOMAPSIZE, &(int){1}, sizeof(int)) == 0);
	return rconnect(client, (void *)&address, sizeof(address));
}

static void
connect_both(void)
{
	struct call call = {connect_client};

	listen_anywhere();
	start_call(&call);
	REQUIRE((server = raccept(listener, NULL, NULL)) >= 0 && finish_call(&call) == 0);
}

/* In pieces of every kind of size. */
static int
send_all(int socket, uint32_t seed)
{
	uint8_t *bytes = map_pages(TOTAL);

	fill(bytes, TOTAL, seed);
	for (size_t at = 0, size; at < TOTAL; at += size) {
		size = 1 + rand_r(&seed) % (1 << rand_r(&seed) % 19);
		size = size < TOTAL - at ? size : TOTAL - at;
		REQUIRE(rsend(socket, bytes + at, size, 0) == (ssize_t)size);
	}
	return rshutdown(socket, SHUT_WR);
}

static int
receive_all(int socket, uint32_t seed)
{
	uint8_t *bytes = map_pages(2 * TOTAL), *expected = map_pages(TOTAL);
	size_t at = 0;
	ssize_t got;

	fill(expected, TOTAL, seed);
	while ((got = rrecv(socket, bytes + at, 1 + rand_r(&seed) % 100000, 0)) > 0)
		at += got;
	REQUIRE(got == 0 && at == TOTAL && memcmp(bytes, expected, TOTAL) == 0);
	return 0;
}

static int
client_sends(void)
{
	return send_all(client, 1);
}

static int
server_sends(void)
{
	return send_all(server, 2);
}

static int
client_receives(void)
{
	return receive_all(client, 2);
}

static void
both_ways(void)
{
	struct call calls[] = {{client_sends}, {server_sends}, {client_receives}};

	connect_both();
	for (size_t i = 0; i < DIM(calls); i++)
		start_call(&calls[i]);
	receive_all(server, 1);
	for (size_t i = 0; i < DIM(calls); i++)
		REQUIRE(finish_call(&calls[i]) == 0);
	REQUIRE(rclose(client) == 0 && rclose(server) == 0 && rclose(listener) == 0);
}

static short
await(int socket, short events)
{
	struct pollfd fds[] = {{socket, events}, {STDERR_FILENO, 0}};

	REQUIRE(rpoll(fds, DIM(fds), -1) == 1);
	return fds[0].revents;
}

static void
nonblocking(void)
{
	char bytes[4096] = "first";
	size_t unread = 0;
	ssize_t count;

	listen_anywhere();
	REQUIRE((client = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	REQUIRE(rfcntl(client, F_SETFL, O_NONBLOCK) == 0 &&
		rfcntl(listener, F_SETFL, O_NONBLOCK) == 0);
	REQUIRE(raccept(listener, NULL, NULL) == -1 && errno == EAGAIN);
	REQUIRE(rconnect(client, (void *)&address, sizeof(address)) == -1 && errno == EINPROGRESS);
	while ((server = raccept(listener, NULL, NULL)) < 0)
		REQUIRE(rpoll((struct pollfd[]){{listener, POLLIN}, {client, POLLOUT}}, 2, -1) > 0);
	REQUIRE(await(client, POLLOUT) == POLLOUT);
	REQUIRE(rrecv(client, bytes, 1, 0) == -1 && errno == EAGAIN);
	while ((count = rsend(client, bytes, sizeof(bytes), 0)) > 0)
		unread += count;
	REQUIRE(errno == EAGAIN && await(server, POLLIN) == POLLIN);
	REQUIRE(rrecv(server, bytes + 8, 5, MSG_PEEK) == 5 && memcmp(bytes + 8, "first", 5) == 0);
	for (; unread > 0; unread -= count)
		REQUIRE(await(server, POLLIN) && (count = rread(server, bytes, sizeof(bytes))) > 0);
	REQUIRE(await(client, POLLOUT) == POLLOUT && rclose(client) == 0);
	REQUIRE((await(server, POLLIN) & POLLIN) && rread(server, bytes, 1) == 0);
}

static void
refused(void)
{
	listen_anywhere();
	REQUIRE(rclose(listener) == 0);
	REQUIRE(connect_client() == -1 && errno == ECONNREFUSED);
}

static void
peer_killed(void)
{
	int ends[2];
	pid_t child;

	REQUIRE(pipe(ends) == 0 && (child = fork()) >= 0);
	if (child == 0) {
		listen_anywhere();
		REQUIRE(write(ends[1], &address, sizeof(address)) == sizeof(address));
		REQUIRE(rread(raccept(listener, NULL, NULL), &(char){0}, 1) == 1);
		raise(SIGKILL);
	}
	REQUIRE(read(ends[0], &address, sizeof(address)) == sizeof(address));
	REQUIRE(connect_client() == 0 && rwrite(client, "", 1) == 1);
	REQUIRE(rread(client, &(char){0}, 1) <= 0 && waitpid(child, NULL, 0) == child);
}

static int
client_sends_evenly(void)
{
	for (int i = 0; i < 4000; i++)
		REQUIRE(rsend(client, (char[900]){0}, 900, 0) == 900);
	return rclose(client);
}

/* The test counts the packets. */
static void
even_sends(void)
{
	struct call call = {client_sends_evenly};
	static char bytes[64 * KIB];

	connect_both();
	start_call(&call);
	while (rread(server, bytes, sizeof(bytes)) > 0)
		;
	REQUIRE(finish_call(&call) == 0);
}

static void
peer_stopped(void)
{
	char bytes[8];
	int ends[2], status;
	pid_t child;

	REQUIRE(pipe(ends) == 0 && (child = fork()) >= 0);
	if (child == 0) {
		listen_anywhere();
		REQUIRE(write(ends[1], &address, sizeof(address)) == sizeof(address));
		REQUIRE(rread(server = raccept(listener, NULL, NULL), bytes, 1) == 1);
		raise(SIGSTOP);
		REQUIRE(rrecv(server, bytes, sizeof(bytes), MSG_WAITALL) == 4);
		exit(memcmp(bytes, "last", 4));
	}
	REQUIRE(read(ends[0], &address, sizeof(address)) == sizeof(address));
	REQUIRE(connect_client() == 0 && rwrite(client, "", 1) == 1);
	REQUIRE(waitpid(child, &status, WUNTRACED) == child && rwrite(client, "last", 4) == 4);
	REQUIRE(rclose(client) == 0 && kill(child, SIGCONT) == 0);
	REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static int
accept_one(void)
{
	return raccept(listener, NULL, NULL);
}

static void
listener_shut_down(void)
{
	struct call call = {accept_one};

	connect_both();
	start_call(&call);
	REQUIRE(falls_asleep(&call) && rshutdown(listener, SHUT_RDWR) == 0);
	REQUIRE(finish_call(&call) == -1 && errno == EINVAL);
}

static void
mapped(void)
{
	uint8_t *target = map_pages(MIB), *source = map_pages(MIB);
	off_t offset;

	connect_both();
	fill(source, MIB, 1);
	REQUIRE((offset = riomap(server, target, MIB, PROT_WRITE, 0, 4096)) == 4096);
	REQUIRE(rwrite(server, "", 1) == 1 && rread(client, &(char){0}, 1) == 1);
	REQUIRE(riowrite(client, source, MIB, offset, 0) == MIB);
	REQUIRE(rwrite(client, "", 1) == 1 && rread(server, &(char){0}, 1) == 1);
	REQUIRE(memcmp(source, target, MIB) == 0 && riounmap(server, target, MIB) == 0);
}

static const struct job jobs[] = {
	{"both-ways", both_ways},
	{"nonblocking", nonblocking},
	{"refused", refused},
	{"peer-killed", peer_killed},
	{"mapped", mapped},
	{"even-sends", even_sends},
	{"peer-stopped", peer_stopped},
	{"listener-shut-down", listener_shut_down},
};

int
main(int argc, char **argv)
{
	return run_job(argc, argv, jobs, DIM(jobs));
}
