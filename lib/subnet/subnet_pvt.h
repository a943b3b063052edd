/* SPDX-License-Identifier: BSD-3-Clause */

/* A packet on its way through a subnet. */

#ifndef UROCE_SUBNET_SUBNET_PVT_H
#define UROCE_SUBNET_SUBNET_PVT_H

#include "base/compiler.h"
#include "subnet/subnet.h"

struct uroce_subnet_packet {
	STAILQ_ENTRY(uroce_subnet_packet) link;
	uint64_t due_ns;		  /* at the end of its cable */
	struct uroce_subnet_port *holder; /* whose receive buffer it takes; or NULL */
	uint32_t from;
	uint32_t len;	/* 0 for a flow control packet */
	uint16_t limit; /* which that gives */
	uint8_t vl;	/* of the buffer or of the limit */
	uint8_t hops;	/* the switches that it has entered */
	uint8_t data[];
};

static inline struct uroce_frame
frame_of(struct uroce_subnet_packet *packet)
{
	return (struct uroce_frame){packet->data, packet->len};
}

/* link.c. Those that take a packet take it over. */

/* If the subnet has no memory for it, it counts as discarded by `port`: NULL. */
struct uroce_subnet_packet *uroce_packet_copy(struct uroce_subnet_port *port,
					      const struct uroce_frame *frame, uint32_t from);
void uroce_packet_free(struct uroce_subnet *subnet, struct uroce_subnet_packet *packet);
void uroce_packet_drop(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet,
		       enum uroce_port_counter why);
void uroce_link_enqueue(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet);
/* Gives the node that has the port a packet for itself. */
void uroce_link_deliver(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet);
/* Drops all that the port holds, and gives it a whole buffer's credits. */
void uroce_link_reset(struct uroce_subnet_port *port);

/* switch.c */

/* For a packet that has come into a switch by that port. */
void uroce_switch_forward(struct uroce_subnet_port *in, struct uroce_subnet_packet *packet);

#endif
