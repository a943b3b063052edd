/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A thread that answers 'uroce stat' and 'uroce capture'. They reach it through the daemon's
 * socket, or through an abstract socket that is named for the process. A question is answered with
 * a struct uroce_handshake_reply, and unless that is an error, with a memfd.
 */

#ifndef UROCE_ENGINE_MONITOR_H
#define UROCE_ENGINE_MONITOR_H

#include <sys/socket.h>

#include "engine/worker.h"
#include "verbs/ipc.h"

#define UROCE_MONITOR_NAME "uroce-monitor/" /* and the process id */
#define UROCE_MONITOR_CONNECTIONS 64

#define UROCE_NOT_AN_OPERATOR \
	"packets hold every program's data, so only root and the engine's own user may capture " \
	"them"

enum uroce_topic {
	UROCE_TOPIC_COUNTERS, /* a struct uroce_snapshot */
	UROCE_TOPIC_QPS,      /* the same with its QPs; for a user who is no operator, their own */
	UROCE_TOPIC_FRAMES, /* the workers' mirrors, written for as long as the connection lasts */
};

struct uroce_question {
	char release[UROCE_RELEASE_SIZE];
	uint32_t topic;
	struct uroce_mirror_filter filter;
};

struct uroce_monitor;

/* Sets `engine->monitor`. Returns 0, or an errno with a reason. */
int uroce_monitor_start(struct uroce_engine *engine);
void uroce_monitor_stop(struct uroce_monitor *monitor);

/* Gives it a copy of a connection, from any thread. Returns 0, or an errno with a reason. */
int uroce_monitor_adopt(struct uroce_monitor *monitor, int socket);

/* Returns the address's length. */
socklen_t uroce_monitor_address(pid_t pid, struct sockaddr_un *address);

bool uroce_is_operator(uid_t uid);

#endif
