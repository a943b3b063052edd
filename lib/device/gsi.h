/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The general services interface (GSI), which is QP 1. It joins the connection manager to a
 * device's packets and to its programs' commands.
 *
 * Only uroce_gsi_flush() touches a lane, so any one thread can own the GSI. That is lane 0's thread
 * in an embedded engine, and the control thread in the daemon.
 */

#ifndef UROCE_DEVICE_GSI_H
#define UROCE_DEVICE_GSI_H

#include "device/device.h"

struct uroce_gsi {
	struct uroce_cm cm;
	const struct uroce_device *device;
	uint32_t psn;
	/* What uroce_gsi_flush() has yet to give to lane 0. */
	STAILQ_HEAD(, uroce_control_packet) control_packets;
	uint32_t lost_events;
};

/* NULL, with a reason. */
struct uroce_gsi *uroce_gsi_create(const struct uroce_device *device);
/* `gsi` may be NULL. */
void uroce_gsi_destroy(struct uroce_gsi *gsi);

/* Sets the time and the port's MTU for later calls. Fires timers, and returns how many. */
unsigned int uroce_gsi_advance(struct uroce_gsi *gsi, uint64_t now_ns, uint32_t port_mtu);

static inline bool
uroce_gsi_has_output(const struct uroce_gsi *gsi)
{
	return !STAILQ_EMPTY(&gsi->control_packets) || gsi->lost_events != 0;
}

/*
 * Gives the lane the packets to send and the count of lost events. The owner must not run
 * meanwhile.
 */
void uroce_gsi_flush(struct uroce_gsi *gsi, struct uroce_lane *lane);

/*
 * Does the connection manager's part of a command. The GSI's owner calls it before the command goes
 * to the process's lane. Returns true, with the reply, if that was the whole command.
 */
bool uroce_gsi_execute(struct uroce_process *process, const struct uroce_command *command,
		       struct uroce_reply *reply);

#endif
