/* SPDX-License-Identifier: BSD-3-Clause */

/* A baseline: kernel TCP over loopback, with one write for each message. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "common/pattern.h"

struct tcp {
	struct side *side;
	struct side data; /* holds the TCP socket, for side_send() and side_receive() */
	uint8_t *buffer;
};

static int
must(int result, const char *doing)
{
	if (result < 0)
		launcher_fail("TCP on 127.0.0.1: cannot %s: %s", doing, strerror(errno));
	return result;
}

static int
open_connection(struct side *side)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int fd = must(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
	int no_delay = side->load->latency;
	socklen_t len = sizeof(address);

	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof(no_delay)),
	     "set TCP_NODELAY");
	if (side->role == ROLE_CLIENT) {
		side_receive(side, &address, len);
		must(connect(fd, (void *)&address, len), "connect");
		return fd;
	}
	must(bind(fd, (void *)&address, len), "bind");
	must(listen(fd, 1), "listen");
	must(getsockname(fd, (void *)&address, &len), "learn the port");
	side_send(side, &address, len);
	return must(accept(fd, NULL, NULL), "accept");
}

/* Reads one message. False at the end of the stream. */
static bool
receive_message(const struct tcp *tcp, uint8_t *bytes)
{
	const struct workload *load = tcp->side->load;
	int flags = load->stack == STACK_POLLED_TCP ? MSG_DONTWAIT : MSG_WAITALL;

	for (size_t done = 0; done < load->size;) {
		ssize_t got = recv(tcp->data.socket, bytes + done, load->size - done, flags);

		if (got == 0)
			return false;
		if (got < 0 && errno == EAGAIN)
			side_idle(tcp->side);
		else
			done += must((int)got, "read");
	}
	return true;
}

static uint64_t
round_trip(void *arg, uint64_t number)
{
	struct tcp *tcp = arg;
	size_t size = tcp->side->load->size;
	uint64_t start_ns, ns;

	stamp_put(tcp->buffer, size, number);
	start_ns = clock_ns();
	side_send(&tcp->data, tcp->buffer, size);
	if (!receive_message(tcp, tcp->buffer + size))
		launcher_fail("the other end has gone");
	ns = clock_ns() - start_ns;
	result_expect(tcp->side->result, memcmp(tcp->buffer, tcp->buffer + size, size) == 0);
	return ns;
}

static void
run_client(struct tcp *tcp)
{
	const struct workload *load = tcp->side->load;
	struct run run;
	char none;

	pattern_fill(tcp->buffer, WORKING_SET_BYTES, 0);
	if (load->latency) {
		time_round_trips(load, tcp->side->result, 2, round_trip, tcp);
		return;
	}
	run = run_start(load);
	for (uint64_t sent = 0; run_continues(&run, sent, clock_ns()); sent++)
		side_send(&tcp->data, tcp->buffer + sent * load->size % WORKING_SET_BYTES,
			  load->size);
	/* The clock stops when the server has read it all, and closed. */
	shutdown(tcp->data.socket, SHUT_WR);
	must((int)read(tcp->data.socket, &none, 1), "wait for the server");
	tcp->side->result->seconds = run_seconds(&run);
}

static void
run_server(struct tcp *tcp)
{
	const struct workload *load = tcp->side->load;
	int fd = tcp->data.socket;
	uint64_t bytes = 0;
	int got;

	if (load->latency) {
		while (receive_message(tcp, tcp->buffer))
			side_send(&tcp->data, tcp->buffer, load->size);
		return;
	}
	while ((got = must((int)read(fd, tcp->buffer + bytes % WORKING_SET_BYTES,
				     WORKING_SET_BYTES - bytes % WORKING_SET_BYTES),
			   "read")) != 0)
		bytes += got;
	close(fd);
	tcp->side->result->messages = bytes / load->size;
	result_expect(tcp->side->result,
		      pattern_matches(tcp->buffer, UROCE_MIN(bytes, WORKING_SET_BYTES), 0));
}

/* The message size must divide WORKING_SET_BYTES. */
void
tcp_side(struct side *side)
{
	struct tcp tcp = {.side = side,
			  .buffer = side_alloc(WORKING_SET_BYTES),
			  .data.socket = open_connection(side)};

	if (side->role == ROLE_CLIENT)
		run_client(&tcp);
	else
		run_server(&tcp);
}
