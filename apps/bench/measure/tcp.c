/* SPDX-License-Identifier: BSD-3-Clause */

/* Kernel TCP over loopback, as a program would use it: blocking sockets, one write a message. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "common/pattern.h"

struct tcp {
	struct end *end;
	struct end data; /* the same, with the TCP socket */
	uint8_t *buffer;
};

static int
must(int result, const char *doing)
{
	if (result < 0)
		end_fail("TCP on 127.0.0.1: cannot %s: %s", doing, strerror(errno));
	return result;
}

static int
open_connection(struct end *end)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int fd = must(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
	int no_delay = end->load->latency;
	socklen_t len = sizeof(address);

	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof(no_delay)),
	     "set TCP_NODELAY");
	if (end->role == END_CLIENT) {
		end_receive(end, &address, len);
		must(connect(fd, (void *)&address, len), "connect");
		return fd;
	}
	must(bind(fd, (void *)&address, len), "bind");
	must(listen(fd, 1), "listen");
	must(getsockname(fd, (void *)&address, &len), "learn the port");
	end_send(end, &address, len);
	return must(accept(fd, NULL, NULL), "accept");
}

static uint64_t
trip(void *arg, uint64_t number)
{
	struct tcp *tcp = arg;
	size_t size = tcp->end->load->size;
	uint64_t start_ns, ns;

	stamp_put(tcp->buffer, size, number);
	start_ns = clock_ns();
	end_send(&tcp->data, tcp->buffer, size);
	end_receive(&tcp->data, tcp->buffer + size, size);
	ns = clock_ns() - start_ns;
	if (memcmp(tcp->buffer, tcp->buffer + size, size) != 0)
		tcp->end->outcome->verified = false;
	return ns;
}

static void
run_client(struct tcp *tcp)
{
	const struct workload *load = tcp->end->load;
	struct run run;
	char none;

	pattern_fill(tcp->buffer, WALK_BYTES, 0);
	if (load->latency) {
		time_trips(load, tcp->end->outcome, 2, trip, tcp);
		return;
	}
	run = run_start(load);
	for (uint64_t sent = 0; run_goes_on(&run, sent, clock_ns()); sent++)
		end_send(&tcp->data, tcp->buffer + sent * load->size % WALK_BYTES, load->size);
	/* The clock stops when the server has read it all, and closed. */
	shutdown(tcp->data.socket, SHUT_WR);
	must((int)read(tcp->data.socket, &none, 1), "wait for the server");
	tcp->end->outcome->seconds = run_seconds(&run);
}

static void
run_server(struct tcp *tcp)
{
	const struct workload *load = tcp->end->load;
	int fd = tcp->data.socket;
	uint64_t bytes = 0;
	int got;

	if (load->latency) {
		while (must((int)recv(fd, tcp->buffer, load->size, MSG_WAITALL), "read") != 0)
			end_send(&tcp->data, tcp->buffer, load->size);
		return;
	}
	while ((got = must((int)read(fd, tcp->buffer + bytes % WALK_BYTES,
				     WALK_BYTES - bytes % WALK_BYTES),
			   "read")) != 0)
		bytes += got;
	close(fd);
	tcp->end->outcome->messages = bytes / load->size;
	tcp->end->outcome->verified = pattern_matches(tcp->buffer, UROCE_MIN(bytes, WALK_BYTES), 0);
}

/* The size divides WALK_BYTES. */
void
tcp_end(struct end *end)
{
	struct tcp tcp = {
		.end = end, .buffer = end_alloc(WALK_BYTES), .data.socket = open_connection(end)};

	if (end->role == END_CLIENT)
		run_client(&tcp);
	else
		run_server(&tcp);
}
