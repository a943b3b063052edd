/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An InfiniBand subnet: the hosts' ports, the switches, and the cables between them. It is given
 * packets and the time, and so serves both the simulator and the lab.
 *
 * A port has a queue for each virtual lane (VL), and sends a packet only when the next port has
 * given it credits for that VL. A packet keeps its room in a switch until it has left again, so a
 * full buffer holds its sender back, and nothing is dropped for want of room.
 *
 * Host N is on switch (N - 1) modulo their number, and host 0 on the first. Each two switches are
 * joined by two cables, called trunks, on their first ports.
 */

#ifndef UROCE_SUBNET_SUBNET_H
#define UROCE_SUBNET_SUBNET_H

#include <sys/queue.h>

#include "base/counters.h"
#include "base/rng.h"
#include "wire/ib_port.h"

#define UROCE_MAX_SWITCHES 4
#define UROCE_TRUNKS_PER_PAIR 2
#define UROCE_MAX_TRUNK_PORT (UROCE_TRUNKS_PER_PAIR * (UROCE_MAX_SWITCHES - 1))
#define UROCE_MAX_SWITCH_PORTS 80 /* with port 0, which is the switch's own */
#define UROCE_MULTICAST_LIDS 1024
#define UROCE_PORTS_IN_A_MASK 16
#define UROCE_NO_PORT 0xff
#define UROCE_NO_HOST UINT32_MAX
#define UROCE_ATTRIBUTE_LEN 64
#define UROCE_ARBITRATION_BLOCKS 4

/* One direction of a cable, or of the way between two hosts. Zeroed, it is perfect. */
struct uroce_lab_link {
	uint32_t is_cut;
	uint32_t delay_us;
	double loss;
	double gbps; /* 0 for no limit */
};

static inline bool
uroce_lab_link_is_perfect(const struct uroce_lab_link *link)
{
	return !link->is_cut && link->delay_us == 0 && link->loss == 0 && link->gbps == 0;
}

/* Those of the attribute PortCounters. Data is in words of four bytes. */
enum uroce_port_counter {
	UROCE_LINK_DOWNED,
	UROCE_RCV_ERRORS,
	UROCE_RCV_SWITCH_RELAY_ERRORS,
	UROCE_XMIT_DISCARDS,
	UROCE_RCV_CONSTRAINT_ERRORS,
	UROCE_XMIT_DATA,
	UROCE_RCV_DATA,
	UROCE_XMIT_PACKETS,
	UROCE_RCV_PACKETS,
	UROCE_PKEY_VIOLATIONS, /* these two are in PortInfo */
	UROCE_QKEY_VIOLATIONS,
	UROCE_PORT_COUNTERS
};

STAILQ_HEAD(uroce_subnet_packets, uroce_subnet_packet);

/* The counts are of blocks of 64 bytes, modulo 4,096. */
struct uroce_virtual_lane {
	struct uroce_subnet_packets queue;
	uint16_t sent, limit;
	uint16_t freed; /* of this port's own receive buffer */
};

struct uroce_subnet_port {
	struct uroce_subnet_node *node;
	struct uroce_subnet_port *peer; /* or NULL */
	uint8_t number;
	bool is_in_tree; /* it carries the packets that are flooded */
	struct uroce_ib_port ib;
	struct uroce_lab_link cable; /* away from this port */
	uint64_t counters[UROCE_PORT_COUNTERS];
	/* What a subnet manager has set, to be read back. */
	uint8_t info[UROCE_ATTRIBUTE_LEN];
	uint8_t arbitration[UROCE_ARBITRATION_BLOCKS][UROCE_ATTRIBUTE_LEN];

	struct uroce_virtual_lane lanes[UROCE_VLS];
	uint16_t queued;  /* a bit for each VL that has packets to send */
	uint16_t stalled; /* a bit for each whose packets the host does not take */
	uint8_t last_vl;
	uint32_t queued_bytes;
	struct uroce_subnet_packets on_cable, untaken;
	double free_ns;	 /* when the latest packet will have left */
	uint64_t due_ns; /* it is in the subnet's `busy` unless this is UROCE_NEVER */
	LIST_ENTRY(uroce_subnet_port) busy_link;
};

struct uroce_forwarding {
	uint8_t info[UROCE_ATTRIBUTE_LEN]; /* SwitchInfo, as it was set */
	bool has_port_changed;
	uint8_t unicast[UROCE_FIRST_MULTICAST_LID];
	uint16_t multicast[UROCE_MULTICAST_LIDS][UROCE_MAX_SWITCH_PORTS / UROCE_PORTS_IN_A_MASK];
};

struct uroce_subnet_node {
	struct uroce_subnet *subnet;
	uint32_t index;			 /* among the hosts, or among the switches */
	uint64_t guid;			 /* in network order */
	struct uroce_forwarding *tables; /* NULL for a host */
	uint8_t last_port;
	struct uroce_subnet_port *ports; /* by number. A host uses only 1 */
};

struct uroce_subnet_conf {
	uint32_t hosts, switches;
	uint64_t guids[UROCE_MAX_TENANTS]; /* the hosts', in network order */
	uint64_t seed;
	struct uroce_counters *counters; /* drops are added to these too */
};

struct uroce_subnet {
	/*
	 * A packet has reached a host, or a switch's own port, by `port`. It may send more. `from`
	 * is the host that has sent it, or UROCE_NO_HOST.
	 */
	void (*arrive)(struct uroce_subnet_port *port, uint32_t from,
		       const struct uroce_frame *frame);
	uint64_t now_ns;
	uint32_t host_count, switch_count;
	bool floods_all; /* the multicast tables are not used */
	struct uroce_subnet_node hosts[UROCE_MAX_TENANTS], switches[UROCE_MAX_SWITCHES];
	struct uroce_counters *counters;
	struct uroce_rng rng;
	uint64_t bytes; /* in all queues */
	LIST_HEAD(, uroce_subnet_port) busy;
};

static inline bool
uroce_node_is_switch(const struct uroce_subnet_node *node)
{
	return node->tables != NULL;
}

/* The port that has the node's LID. */
static inline struct uroce_subnet_port *
uroce_node_end_port(const struct uroce_subnet_node *node)
{
	return &node->ports[!uroce_node_is_switch(node)];
}

static inline bool
uroce_subnet_port_is_up(const struct uroce_subnet_port *port)
{
	return port->ib.state != IBV_PORT_DOWN;
}

/* The first port of switch `own` that leads to switch `other`. */
static inline unsigned int
uroce_trunk_port(unsigned int own, unsigned int other)
{
	return 1 + UROCE_TRUNKS_PER_PAIR * (other - (other > own));
}

/* Changes a switch's index and a trunk's port to those of the trunk's other end. */
static inline void
uroce_cross_trunk(unsigned int *index, unsigned int *port)
{
	unsigned int own = *index, place = (*port - 1) / UROCE_TRUNKS_PER_PAIR;

	*index = place + (place >= own);
	*port = uroce_trunk_port(*index, own) + (*port - 1) % UROCE_TRUNKS_PER_PAIR;
}

/* topology.c */

/* Leaves the ports in Init. The caller sets `arrive`. Returns 0, or ENOMEM with a reason. */
int uroce_subnet_init(struct uroce_subnet *subnet, const struct uroce_subnet_conf *conf);
void uroce_subnet_fini(struct uroce_subnet *subnet);
/* How many trunks each switch is from that one; UINT8_MAX if it cannot be reached. */
void uroce_subnet_distances(const struct uroce_subnet *subnet, unsigned int to,
			    uint8_t distances[UROCE_MAX_SWITCHES]);
/* Takes both ends of the port's cable down; and then to Init, unless it is cut or disabled. */
void uroce_subnet_train(struct uroce_subnet_port *port);

/* switch.c */

/* Sends a copy of a packet from a node's own port, by its LID. It ends with its VCRC. */
void uroce_subnet_send(struct uroce_subnet_node *node, const struct uroce_frame *frame);

/* The ports that a packet leaves by, on its way from one host to another. */
struct uroce_subnet_route {
	unsigned int count;
	struct uroce_subnet_port *ports[UROCE_MAX_SWITCHES + 1];
};

/* Returns false unless the tables lead to the second host, through ports that are all active. */
bool uroce_subnet_trace(const struct uroce_subnet *subnet, unsigned int from, unsigned int to,
			struct uroce_subnet_route *route);

/* link.c */

/* As uroce_subnet_send(), but out of that port, whatever its LID. */
void uroce_subnet_send_by(struct uroce_subnet_port *port, const struct uroce_frame *frame);
/* Counts packets as sent by the port, and received by its peer. */
void uroce_subnet_count(struct uroce_subnet_port *port, uint64_t packets, uint64_t bytes);
/* Has a host's port leave the packets of those VLs in its buffers, and take all others. */
void uroce_subnet_stall(struct uroce_subnet_port *port, uint16_t vls);
/* Moves the packets on, as far as they have come by now. */
void uroce_subnet_advance(struct uroce_subnet *subnet, uint64_t now_ns);
/* When a packet will next move; or UROCE_NEVER. */
uint64_t uroce_subnet_deadline(const struct uroce_subnet *subnet);

#endif
