/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A baseline: memcached with one worker thread, over loopback TCP, in its binary protocol. The gets
 * in flight are spread over `connections`. On each connection, gets that start together leave in
 * one write.
 */
#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/measure/dataset.h"

#define MAX_VALUE 256
#define LOAD_CHUNK 128
#define CONNECT_TRIES 500
#define CONNECT_PAUSE_US 10000

enum {
	MAGIC_REQUEST = 0x80,
	OPCODE_GET = 0x00,
	OPCODE_SET_QUIETLY = 0x11,
	GET_EXTRAS = 4, /* in the response */
	SET_EXTRAS = 8,
};

/* Big-endian. `opaque` comes back as it was sent. */
struct __attribute__((packed)) header {
	uint8_t magic, opcode;
	uint16_t key_len;
	uint8_t extras_len, data_type;
	uint16_t status;
	uint32_t body_len, opaque;
	uint64_t cas;
};

struct __attribute__((packed)) get {
	struct header header;
	uint64_t key;
};

struct connection {
	struct side side; /* only for its socket */
	size_t buffered;
	uint8_t input[UROCE_RPC_MAX_CREDITS * (sizeof(struct header) + GET_EXTRAS + MAX_VALUE)];
};

static struct get
get_of(uint64_t key)
{
	return (struct get){{MAGIC_REQUEST, OPCODE_GET, htobe16(sizeof(key)),
			     .body_len = htobe32(sizeof(key)), .opaque = key},
			    key};
}

static int
open_connection(const struct sockaddr_in *address)
{
	for (int i = 0; i < CONNECT_TRIES; i++, usleep(CONNECT_PAUSE_US)) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);

		if (fd < 0)
			break;
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		if (connect(fd, (const void *)address, sizeof(*address)) == 0)
			return fd;
		close(fd);
	}
	launcher_fail("cannot connect to memcached: %s", strerror(errno));
}

static void
load_all(const struct dataset *dataset, struct connection *connection)
{
	const struct workload *load = dataset->load;
	struct get last = get_of(0);
	size_t len = 0;

	for (uint64_t key = 0; key < load->kv.keys; key++) {
		struct header set = {MAGIC_REQUEST, OPCODE_SET_QUIETLY, htobe16(sizeof(key)),
				     SET_EXTRAS,
				     .body_len = htobe32(SET_EXTRAS + sizeof(key) + load->size)};
		uint8_t *at = mempcpy(connection->input + len, &set, sizeof(set));

		at = mempcpy((uint8_t *)memset(at, 0, SET_EXTRAS) + SET_EXTRAS, &key, sizeof(key));
		at = mempcpy(at, dataset_value(dataset, key, false), load->size);
		len = at - connection->input;
		if (key % LOAD_CHUNK == 0 || key + 1 == load->kv.keys) {
			side_send(&connection->side, connection->input, len);
			len = 0;
		}
	}
	side_send(&connection->side, &last, sizeof(last));
	side_receive(&connection->side, connection->input,
		     sizeof(last.header) + GET_EXTRAS + load->size);
}

/* Returns how many responses it has taken. */
static unsigned int
take_responses(const struct dataset *dataset, struct connection *connection, struct result *result)
{
	ssize_t got = recv(connection->side.socket, connection->input + connection->buffered,
			   sizeof(connection->input) - connection->buffered, MSG_DONTWAIT);
	const uint8_t *at = connection->input;
	unsigned int count = 0;
	struct header header;

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		launcher_fail("memcached has gone");
	if (got < 0)
		return 0;
	for (connection->buffered += got; connection->buffered >= sizeof(header); count++) {
		size_t len = sizeof(header) + be32toh(((const struct header *)at)->body_len);

		if (connection->buffered < len)
			break;
		memcpy(&header, at, sizeof(header));
		if (header.status != 0 ||
		    !dataset_matches(dataset, header.opaque, at + sizeof(header) + GET_EXTRAS,
				     len - sizeof(header) - GET_EXTRAS))
			result->violation = RESULT_WRONG_BYTES;
		at += len;
		connection->buffered -= len;
	}
	memmove(connection->input, at, connection->buffered);
	return count;
}

static void
send_gets(struct dataset *dataset, struct connection *connection, unsigned int count)
{
	struct get gets[UROCE_RPC_MAX_CREDITS];

	for (unsigned int i = 0; i < count; i++)
		gets[i] = get_of(dataset_draw_key(dataset));
	side_send(&connection->side, gets, count * sizeof(*gets));
}

static void
run_client(struct side *side)
{
	const struct kv_load *kv = &side->load->kv;
	struct connection *connections = side_alloc(kv->connections * sizeof(*connections));
	struct sockaddr_in address;
	struct dataset dataset;
	struct run run;

	dataset_open(&dataset, side->load);
	side_receive(side, &address, sizeof(address));
	for (uint32_t i = 0; i < kv->connections; i++)
		connections[i].side.socket = open_connection(&address);
	load_all(&dataset, connections);
	run = run_start(side->load);
	for (uint32_t i = 0; i < kv->connections; i++)
		send_gets(&dataset, &connections[i], kv->inflight / kv->connections);
	while (run_continues(&run, side->result->messages, clock_ns())) {
		for (uint32_t i = 0; i < kv->connections; i++) {
			unsigned int count =
				take_responses(&dataset, &connections[i], side->result);

			side->result->messages += count;
			send_gets(&dataset, &connections[i], count);
		}
		side_idle(side);
	}
	side->result->seconds = run_seconds(&run);
	side_send(side, "", 1);
	dataset_close(&dataset);
}

static struct sockaddr_in
free_port(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)) != 0 ||
	    getsockname(fd, (void *)&address, &(socklen_t){sizeof(address)}) != 0)
		launcher_fail("cannot find a port for memcached: %s", strerror(errno));
	close(fd);
	return address;
}

static void
run_server(struct side *side)
{
	struct sockaddr_in address = free_port();
	const struct passwd *user = getpwuid(geteuid());
	char port[sizeof("65535")], word;
	pid_t child;

	snprintf(port, sizeof(port), "%u", ntohs(address.sin_port));
	if ((child = fork()) < 0)
		launcher_fail("cannot fork: %s", strerror(errno));
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* Without -R it would yield after every 20 requests of a connection. */
		execlp("memcached", "memcached", "-l", "127.0.0.1", "-p", port, "-t", "1", "-m",
		       "1024", "-R", "1000", "-o", "hashpower=21", "-u",
		       user != NULL ? user->pw_name : "root", NULL);
		launcher_fail("cannot run memcached: %s", strerror(errno));
	}
	side_send(side, &address, sizeof(address));
	while (!side_check_socket(side))
		if (usleep(100 * CONNECT_PAUSE_US), waitpid(child, NULL, WNOHANG) != 0)
			launcher_fail("memcached has ended");
	side_receive(side, &word, sizeof(word));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

bool
memcached_is_installed(void)
{
	for (const char *at = getenv("PATH"), *stop; at != NULL && *at != '\0';
	     at = stop + (*stop != 0)) {
		char path[PATH_MAX];

		stop = strchrnul(at, ':');
		snprintf(path, sizeof(path), "%.*s/memcached", (int)(stop - at), at);
		if (access(path, X_OK) == 0)
			return true;
	}
	return false;
}

/* It measures only gets, of values of up to MAX_VALUE bytes. */
void
memcached_side(struct side *side)
{
	(side->role == ROLE_CLIENT ? run_client : run_server)(side);
}
