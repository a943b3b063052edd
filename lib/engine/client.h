/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's inside, and one connection to it. */

#ifndef UROCE_ENGINE_CLIENT_H
#define UROCE_ENGINE_CLIENT_H

#include "engine/worker.h"
#include "host/foreign.h"
#include "verbs/message.h"

#define UROCE_MAX_CLIENTS 1024

struct uroce_daemon {
	struct uroce_engine *engine;
	struct uroce_status_page *status;
	int status_fd;
	int epoll;
	int descriptor_limit;
	unsigned int client_count;
	LIST_HEAD(, uroce_client) clients;
	struct uroce_client *capturing;
};

struct uroce_client {
	struct uroce_host host;
	struct uroce_daemon *daemon;
	struct uroce_worker *worker;
	LIST_ENTRY(uroce_client) link;
	int socket;
	int wake_fd;
	enum {
		UROCE_CLIENT_NEW,
		UROCE_CLIENT_LEASE,
		UROCE_CLIENT_MONITOR,
		UROCE_CLIENT_CONTEXT
	} kind;
	uint64_t arena_bytes;
	unsigned int sinks;
	double loss; /* that its lease asks for */
	/* What the running command is to hand over. */
	struct uroce_answer_message answer;
	struct uroce_fds fds;
	struct uroce_foreign_mem mem;
};

/* Takes over `socket`. In the daemon's epoll set, the client is the data of its events. */
void uroce_client_accept(struct uroce_daemon *daemon, int socket);

/* Tells a program that there is no descriptor for it, and closes `socket`. */
void uroce_client_turn_away(int socket);

/* Serves one message. A client that has gone, or makes no sense, is dropped. */
void uroce_client_serve(struct uroce_client *client);

/* Frees all that it had. */
void uroce_client_drop(struct uroce_client *client);

#endif
