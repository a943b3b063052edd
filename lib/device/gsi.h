/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The general services interface (GSI), which is QP 1. It joins the connection manager to a
 * device's packets and to its programs' commands.
 *
 * Only uroce_gsi_flush() touches a lane, so any one thread can own the GSI. That is lane 0's thread
 * in an embedded engine, and the control thread in the daemon. As on Linux, one connection manager
 * serves all the devices that a program sees, so one listener can take requests from any of them.
 */

#ifndef UROCE_DEVICE_GSI_H
#define UROCE_DEVICE_GSI_H

#include "device/device.h"

struct uroce_gsi {
	struct uroce_cm cm;
	uint32_t psn;
	uint32_t device_count;
	struct uroce_gsi_device {
		const struct uroce_device_conf *conf;
		/* What uroce_gsi_flush() has yet to give to the device's lane 0. */
		STAILQ_HEAD(, uroce_control_packet) control_packets;
	} devices[UROCE_MAX_DEVICES];
	uint32_t lost_events;
	/* On InfiniBand, where QP 1 has other classes too, messages leave through this. */
	void (*send_by_lid)(void *owner, uint32_t device, uint16_t dlid, uint8_t sl,
			    const uint8_t mad[UROCE_MAD_LEN]);
	void *owner;
};

/* Each of `confs` must outlast the GSI. On failure: NULL, with a reason. */
struct uroce_gsi *uroce_gsi_create(const struct uroce_device_conf *const *confs, uint32_t count);
/* `gsi` may be NULL. */
void uroce_gsi_destroy(struct uroce_gsi *gsi);

static inline void
uroce_gsi_set_mtu(struct uroce_gsi *gsi, uint32_t device, uint32_t port_mtu)
{
	gsi->cm.mtus[device] = IBV_MTU_256 + __builtin_ctz(port_mtu / 256);
}

/* On InfiniBand: takes a message that has come from that LID. False if it is not a valid one. */
bool uroce_gsi_input_by_lid(struct uroce_gsi *gsi, uint32_t device, uint16_t slid,
			    const uint8_t mad[UROCE_MAD_LEN]);

/* Sets the time for later calls. Fires timers, and returns how many. */
unsigned int uroce_gsi_advance(struct uroce_gsi *gsi, uint64_t now_ns);

static inline bool
uroce_gsi_has_output(const struct uroce_gsi *gsi, uint32_t device)
{
	return !STAILQ_EMPTY(&gsi->devices[device].control_packets) || gsi->lost_events != 0;
}

/*
 * Gives a lane of that device the packets to send and the count of lost events. The owner must not
 * run meanwhile.
 */
void uroce_gsi_flush(struct uroce_gsi *gsi, uint32_t device, struct uroce_lane *lane);

/*
 * Does the connection manager's part of a command. The GSI's owner calls it before the command goes
 * to the process's lane. Returns true, with the reply, if that was the whole command.
 */
bool uroce_gsi_execute(struct uroce_process *process, const struct uroce_command *command,
		       struct uroce_reply *reply);

#endif
