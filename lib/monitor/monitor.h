/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The monitor is a thread that serves 'uroce stat' and 'uroce capture', in the daemon and in any
 * program that embeds an engine. They reach it through the daemon's socket, or through an abstract
 * socket whose name holds the process id.
 *
 * A client sends a struct uroce_monitor_query. The reply is a struct uroce_handshake_reply. Unless
 * that reports an error, a memfd comes with it, which holds what the query's topic asked for.
 */

#ifndef UROCE_MONITOR_MONITOR_H
#define UROCE_MONITOR_MONITOR_H

#include <sys/socket.h>

#include "loop/capture_ring.h"
#include "monitor/collector.h"
#include "verbs/ipc.h"

#define UROCE_MONITOR_NAME "uroce-monitor/" /* the process id follows */
#define UROCE_MONITOR_CONNECTIONS 64

#define UROCE_NOT_AN_OPERATOR \
	"packets hold every program's data, so only root and the engine's own user may capture " \
	"them"

enum uroce_topic {
	UROCE_TOPIC_COUNTERS, /* a struct uroce_snapshot */
	UROCE_TOPIC_QPS, /* the same with QPs; a user who is not an operator sees only their own */
	UROCE_TOPIC_FRAMES, /* capture rings, which are written until the connection ends */
};

struct uroce_monitor_query {
	char release[UROCE_RELEASE_SIZE];
	uint32_t topic;
	char tenant[UROCE_TENANT_NAME_SIZE]; /* to be shown only what that one sees; or empty */
	struct uroce_capture_filter filter;
};

struct uroce_monitor;

/* The collector must outlast the monitor. Returns NULL, with a reason, if it fails. */
struct uroce_monitor *uroce_monitor_start(struct uroce_collector *collector);
void uroce_monitor_stop(struct uroce_monitor *monitor);

/*
 * Has the monitor serve a connection that the daemon has accepted. `socket` stays the caller's to
 * close. `tenant` is the serial of the one whose socket it came by, or 0. Any thread may call.
 * Returns 0, or an errno with a reason.
 */
int uroce_monitor_adopt(struct uroce_monitor *monitor, int socket, uint64_t tenant);

/* The abstract address of a process's monitor. Returns its length. */
socklen_t uroce_monitor_address(pid_t pid, struct sockaddr_un *address);

/* An operator is root, or the user that this process runs as. */
bool uroce_is_operator(uid_t uid);

#endif
