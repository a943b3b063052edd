/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The client's end of the daemon's socket. The calls that return a descriptor fail with -1 and a
 * reason. ENODEV then means that no daemon is up, and that the caller may start one.
 */

#ifndef UROCE_VERBS_IPC_CLIENT_H
#define UROCE_VERBS_IPC_CLIENT_H

#include "verbs/backend.h"
#include "verbs/ipc.h"

/* Finds the daemon and makes the handshake. Each of the last three may be NULL. */
int uroce_ipc_connect(struct uroce_handshake *handshake, const struct uroce_fds *given,
		      struct uroce_fds *received, struct uroce_device_offer *offer);

/*
 * Takes a hold. While its descriptor is open the daemon stays up, loses that share of its frames
 * and, unless `pcap_fd` is -1, captures them into that file.
 */
int uroce_ipc_open_hold(double loss, int pcap_fd);

/*
 * Has this process's children count as the hold's run, and lets them reach the daemon through
 * `inherited`, their copy of the hold, if they change their user. Returns 0 or an errno.
 */
int uroce_ipc_start_run(int inherited);
/* Returns false if the daemon has gone. */
bool uroce_ipc_report_run(int hold, struct uroce_run_report *report);

/* Opens the root of the daemon's view of sysfs, which is then up to date. */
int uroce_ipc_open_sysfs(bool with_counters);

/* Connects to the monitor of one of the daemon's devices. */
int uroce_ipc_open_monitor(uint32_t device);

/* Reads UROCE_ENGINE. Returns 0, or EINVAL with a reason. */
int uroce_engine_home_from_environment(enum uroce_engine_home *home);

/*
 * Connects a backend to the daemon, or returns NULL with a reason. If the engine is then in the
 * program, the daemon takes only the connection manager's commands from it. One that `only_looks`
 * is no part of a run, and leaves the process whatever tracer it has named.
 */
struct uroce_backend *uroce_ipc_backend_open(uint32_t device, enum uroce_engine_home home,
					     bool only_looks);
const struct uroce_device_offer *uroce_ipc_backend_offer(const struct uroce_backend *ipc);
/* False once it is known that commands cannot reach the daemon. */
bool uroce_ipc_backend_is_connected(struct uroce_backend *ipc);
/* Makes the reply to a command that could not. */
void uroce_ipc_backend_refuse(const struct uroce_backend *ipc, const struct uroce_command *command,
			      struct uroce_reply *reply);
/* As uroce_open_backend(). `backend` is `ipc`, or one that has taken `ipc` over. */
struct ibv_context *uroce_ipc_open_context(struct uroce_backend *ipc,
					   struct uroce_backend *backend);

/* The number of the run that this process is a part of; or 0. */
uint64_t uroce_ipc_current_run(void);

struct uroce_device_identity {
	__be64 guid;
	struct uroce_device_offer offer;
};

/* Asks the daemon for a device, and keeps nothing open. Returns 0, or an errno with a reason. */
int uroce_ipc_identify(uint32_t device, struct uroce_device_identity *identity);

#endif
