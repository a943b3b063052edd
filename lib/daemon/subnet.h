/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A port on InfiniBand. The daemon is its whole subnet, with one host or with those of a lab.
 *
 * Engines in programs still send straight to one another, if the switches' tables would lead there
 * over perfect cables. Their other packets, and all MADs, go through the subnet on the port's
 * lcore. The MADs that are for a host's programs go on to the control thread, which has their
 * agents.
 */
#ifndef UROCE_DAEMON_SUBNET_H
#define UROCE_DAEMON_SUBNET_H

#include "daemon/lanes.h"
#include "mad/agents.h"
#include "mad/management.h"

struct uroce_daemon_subnet {
	struct uroce_local_link link;
	struct uroce_daemon_port *port;

	/* These are the lcore's. */
	struct uroce_management management;
	struct uroce_lab_switch *pairs; /* what is set between two hosts, after the subnet */
	uint8_t buffers[UROCE_BURST][UROCE_MAX_FRAME];

	struct uroce_task change_task;
	atomic_bool is_change_posted;

	/* These are the control thread's. */
	struct uroce_ib_port ports[UROCE_MAX_TENANTS];
	struct uroce_host_agents {
		struct uroce_agents agents;
		struct uroce_daemon_subnet *subnet;
		bool has_sm;
	} hosts[UROCE_MAX_TENANTS];
};

/* subnet.c, for the control thread. */

/* Gives the hosts' devices the present state of their ports. */
void uroce_daemon_subnet_follow(struct uroce_daemon_subnet *subnet);
void uroce_daemon_subnet_send(struct uroce_daemon_subnet *subnet, uint32_t host,
			      const struct uroce_mad *mad);
void uroce_daemon_subnet_set_is_sm(struct uroce_daemon_subnet *subnet, uint32_t host, bool is_sm);

/* umad.c, for the control thread. */

void uroce_umad_init(struct uroce_daemon_subnet *subnet);
/* For a MAD that has reached the host. */
void uroce_umad_input(struct uroce_daemon_subnet *subnet, uint32_t host,
		      const struct uroce_mad *mad);

#endif
