/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * QP 0 and QP 1 of every node of a subnet. Each node's agents answer for subnet management and for
 * its counters, as an adapter's firmware does. A host's other MADs go to the owner.
 */

#ifndef UROCE_MAD_MANAGEMENT_H
#define UROCE_MAD_MANAGEMENT_H

#include "mad/mad.h"
#include "subnet/subnet.h"

struct uroce_management;

/* Any may be NULL. */
struct uroce_management_hooks {
	void (*receive)(struct uroce_management *management, uint32_t host,
			const struct uroce_mad *mad);
	/* A node has made a packet. */
	void (*capture)(struct uroce_management *management, const struct uroce_frame *frame);
	/* Counters are about to be read, or routes to change: adds what has bypassed the subnet. */
	void (*settle)(struct uroce_management *management);
	/* A port, a cable or a table has changed. */
	void (*publish)(struct uroce_management *management);
};

struct uroce_management {
	struct uroce_subnet subnet;
	const struct uroce_management_hooks *hooks;
	bool has_own_manager;
	uint32_t number; /* of the devices that are on it */
	uint32_t psn;
	uint64_t last_trap;
};

/*
 * `subnet` has been made. With `has_own_manager`, ports get LIDs and routes and become active now,
 * and again after each change of a cable. Host N then has LID N, and host 0 the next after the
 * last.
 */
void uroce_management_init(struct uroce_management *management,
			   const struct uroce_management_hooks *hooks, bool has_own_manager);

/* Takes a packet for QP 0 or QP 1, or one that has reached a switch's own port. */
void uroce_management_input(struct uroce_subnet_port *in, const struct uroce_frame *frame);
void uroce_management_send(struct uroce_subnet_node *node, const struct uroce_mad *mad);

/* Sets the direction away from that port. The link is down while both directions are cut. */
void uroce_management_set_cable(struct uroce_subnet_port *port, const struct uroce_lab_link *cable);
/* Says whether a subnet manager runs on the host. */
void uroce_management_set_is_sm(struct uroce_subnet_node *host, bool is_sm);

/* A node's NodeDescription, in the form "h1 uroce0". */
void uroce_describe_node(char text[UROCE_ATTRIBUTE_LEN], bool is_switch, unsigned int index,
			 unsigned int number);

#endif
