/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * memcached with one worker thread, over loopback TCP, in its binary protocol. The gets in flight
 * are spread over `connections`; on each, those that start together leave in one write.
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

#define MOST_VALUE 256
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
	struct end end; /* only for its socket */
	size_t held;
	uint8_t input[UROCE_RPC_MAX_CREDITS * (sizeof(struct header) + GET_EXTRAS + MOST_VALUE)];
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
	end_fail("cannot connect to memcached: %s", strerror(errno));
}

static void
load_all(const struct records *records, struct connection *connection)
{
	const struct workload *load = records->load;
	struct get last = get_of(0);
	size_t len = 0;

	for (uint64_t key = 0; key < load->kv.keys; key++) {
		struct header set = {MAGIC_REQUEST, OPCODE_SET_QUIETLY, htobe16(sizeof(key)),
				     SET_EXTRAS,
				     .body_len = htobe32(SET_EXTRAS + sizeof(key) + load->size)};
		uint8_t *at = mempcpy(connection->input + len, &set, sizeof(set));

		at = mempcpy((uint8_t *)memset(at, 0, SET_EXTRAS) + SET_EXTRAS, &key, sizeof(key));
		at = mempcpy(at, records_value(records, key, false), load->size);
		len = at - connection->input;
		if (key % LOAD_CHUNK == 0 || key + 1 == load->kv.keys) {
			end_send(&connection->end, connection->input, len);
			len = 0;
		}
	}
	end_send(&connection->end, &last, sizeof(last));
	end_receive(&connection->end, connection->input,
		    sizeof(last.header) + GET_EXTRAS + load->size);
}

/* Returns how many responses it has taken. */
static unsigned int
take_responses(const struct records *records, struct connection *connection, bool *verified)
{
	ssize_t got = recv(connection->end.socket, connection->input + connection->held,
			   sizeof(connection->input) - connection->held, MSG_DONTWAIT);
	const uint8_t *at = connection->input;
	unsigned int count = 0;
	struct header header;

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		end_fail("memcached has gone");
	if (got < 0)
		return 0;
	for (connection->held += got; connection->held >= sizeof(header); count++) {
		size_t len = sizeof(header) + be32toh(((const struct header *)at)->body_len);

		if (connection->held < len)
			break;
		memcpy(&header, at, sizeof(header));
		if (header.status != 0 ||
		    !records_match(records, header.opaque, at + sizeof(header) + GET_EXTRAS,
				   len - sizeof(header) - GET_EXTRAS))
			*verified = false;
		at += len;
		connection->held -= len;
	}
	memmove(connection->input, at, connection->held);
	return count;
}

static void
send_gets(struct records *records, struct connection *connection, unsigned int count)
{
	struct get gets[UROCE_RPC_MAX_CREDITS];

	for (unsigned int i = 0; i < count; i++)
		gets[i] = get_of(records_draw(records));
	end_send(&connection->end, gets, count * sizeof(*gets));
}

static void
run_client(struct end *end)
{
	const struct kv_load *kv = &end->load->kv;
	struct connection *connections = end_alloc(kv->connections * sizeof(*connections));
	struct sockaddr_in address;
	struct records records;
	struct run run;

	records_open(&records, end->load);
	end_receive(end, &address, sizeof(address));
	for (uint32_t i = 0; i < kv->connections; i++)
		connections[i].end.socket = open_connection(&address);
	load_all(&records, connections);
	run = run_start(end->load);
	for (uint32_t i = 0; i < kv->connections; i++)
		send_gets(&records, &connections[i], kv->inflight / kv->connections);
	while (run_goes_on(&run, end->outcome->messages, clock_ns())) {
		for (uint32_t i = 0; i < kv->connections; i++) {
			unsigned int count =
				take_responses(&records, &connections[i], &end->outcome->verified);

			end->outcome->messages += count;
			send_gets(&records, &connections[i], count);
		}
		end_idle(end);
	}
	end->outcome->seconds = run_seconds(&run);
	end_send(end, "", 1);
	records_close(&records);
}

static struct sockaddr_in
free_port(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)) != 0 ||
	    getsockname(fd, (void *)&address, &(socklen_t){sizeof(address)}) != 0)
		end_fail("cannot find a port for memcached: %s", strerror(errno));
	close(fd);
	return address;
}

static void
run_server(struct end *end)
{
	struct sockaddr_in address = free_port();
	const struct passwd *user = getpwuid(geteuid());
	char port[sizeof("65535")], word;
	pid_t child;

	snprintf(port, sizeof(port), "%u", ntohs(address.sin_port));
	if ((child = fork()) < 0)
		end_fail("cannot fork: %s", strerror(errno));
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* Without -R it would yield after every 20 requests of a connection. */
		execlp("memcached", "memcached", "-l", "127.0.0.1", "-p", port, "-t", "1", "-m",
		       "1024", "-R", "1000", "-o", "hashpower=21", "-u",
		       user != NULL ? user->pw_name : "root", NULL);
		end_fail("cannot run memcached: %s", strerror(errno));
	}
	end_send(end, &address, sizeof(address));
	while (!end_check_socket(end))
		if (usleep(100 * CONNECT_PAUSE_US), waitpid(child, NULL, WNOHANG) != 0)
			end_fail("memcached has ended");
	end_receive(end, &word, sizeof(word));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

bool
memcached_is_there(void)
{
	for (const char *at = getenv("PATH"), *end; at != NULL && *at != '\0';
	     at = end + (*end != 0)) {
		char path[PATH_MAX];

		end = strchrnul(at, ':');
		snprintf(path, sizeof(path), "%.*s/memcached", (int)(end - at), at);
		if (access(path, X_OK) == 0)
			return true;
	}
	return false;
}

/* Only gets, of values of up to MOST_VALUE. */
void
memcached_end(struct end *end)
{
	(end->role == END_CLIENT ? run_client : run_server)(end);
}
