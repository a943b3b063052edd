/* SPDX-License-Identifier: BSD-3-Clause */

/* Cables: virtual lanes, credits, and the time that a packet takes. */
#include <stdlib.h>

#include "subnet/subnet_pvt.h"

#define BLOCK_BYTES 64
#define BLOCKS_MASK 0xfff
/* For each VL. It is the most that counts of 12 bits can offer. */
#define BUFFER_BLOCKS 2048
/* A host's own queues have no credits to bound them, and a UD QP has no window. */
#define MAX_BYTES (UINT64_C(256) << 20)
#define DATA_VLS_MASK ((1 << UROCE_DATA_VLS) - 1)

static uint16_t
blocks_of(const struct uroce_subnet_packet *packet)
{
	return (packet->len + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

static bool
may_send(const struct uroce_subnet_port *port, unsigned int vl)
{
	const struct uroce_virtual_lane *lane = &port->lanes[vl];

	return (port->queued >> vl & 1) &&
	       (vl == UROCE_MANAGEMENT_VL ||
		((lane->limit - lane->sent - blocks_of(STAILQ_FIRST(&lane->queue))) &
		 BLOCKS_MASK) <= BUFFER_BLOCKS);
}

/* Management goes first, and the others take turns. Returns -1 if none may send. */
static int
next_vl(const struct uroce_subnet_port *port)
{
	if (may_send(port, UROCE_MANAGEMENT_VL))
		return UROCE_MANAGEMENT_VL;
	for (int turn = 1; (port->queued & DATA_VLS_MASK) && turn <= UROCE_DATA_VLS; turn++)
		if (may_send(port, (port->last_vl + turn) % UROCE_DATA_VLS))
			return (port->last_vl + turn) % UROCE_DATA_VLS;
	return -1;
}

static void
reschedule(struct uroce_subnet_port *port)
{
	const struct uroce_subnet_packet *first = STAILQ_FIRST(&port->on_cable);
	uint64_t due_ns = first != NULL ? first->due_ns : UROCE_NEVER;

	if (next_vl(port) >= 0)
		due_ns = UROCE_MIN(due_ns, (uint64_t)port->free_ns);
	if (port->due_ns == UROCE_NEVER && due_ns != UROCE_NEVER)
		LIST_INSERT_HEAD(&port->node->subnet->busy, port, busy_link);
	else if (port->due_ns != UROCE_NEVER && due_ns == UROCE_NEVER)
		LIST_REMOVE(port, busy_link);
	port->due_ns = due_ns;
}

static void
put_on_cable(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet, uint64_t sent_ns)
{
	packet->due_ns = sent_ns + port->cable.delay_us * UROCE_US;
	STAILQ_INSERT_TAIL(&port->on_cable, packet, link);
	reschedule(port);
}

static void
take_limit(struct uroce_subnet_port *port, uint8_t vl, uint16_t limit)
{
	port->lanes[vl].limit = limit;
	reschedule(port);
}

/* Frees the packet's room in a receive buffer, and tells the port that fills that buffer. */
static void
return_credits(struct uroce_subnet_packet *packet)
{
	struct uroce_subnet_port *holder = packet->holder;
	struct uroce_subnet_packet *update;
	uint16_t limit;

	packet->holder = NULL;
	if (holder == NULL || packet->vl == UROCE_MANAGEMENT_VL)
		return;
	holder->lanes[packet->vl].freed += blocks_of(packet);
	limit = (holder->lanes[packet->vl].freed + BUFFER_BLOCKS) & BLOCKS_MASK;
	if ((holder->cable.delay_us == 0 && STAILQ_EMPTY(&holder->on_cable)) ||
	    (update = malloc(sizeof(*update))) == NULL) {
		take_limit(holder->peer, packet->vl, limit);
		return;
	}
	*update = (struct uroce_subnet_packet){.limit = limit, packet->vl};
	put_on_cable(holder, update, holder->node->subnet->now_ns);
}

struct uroce_subnet_packet *
uroce_packet_copy(struct uroce_subnet_port *port, const struct uroce_frame *frame, uint32_t from)
{
	struct uroce_subnet *subnet = port->node->subnet;
	bool has_room = subnet->bytes <
			MAX_BYTES * (uroce_lrh_vl(frame->data) == UROCE_MANAGEMENT_VL ? 2 : 1);
	struct uroce_subnet_packet *packet = has_room ? malloc(sizeof(*packet) + frame->len) : NULL;

	if (packet == NULL) {
		port->counters[UROCE_XMIT_DISCARDS]++;
		subnet->counters->drop_switch_full++;
		return NULL;
	}
	*packet = (struct uroce_subnet_packet){.from = from, frame->len};
	memcpy(packet->data, frame->data, frame->len);
	subnet->bytes += frame->len;
	return packet;
}

void
uroce_packet_free(struct uroce_subnet *subnet, struct uroce_subnet_packet *packet)
{
	return_credits(packet);
	subnet->bytes -= packet->len;
	free(packet);
}

void
uroce_packet_drop(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet,
		  enum uroce_port_counter why)
{
	port->counters[why]++;
	port->node->subnet->counters->drop_no_route++;
	uroce_packet_free(port->node->subnet, packet);
}

void
uroce_link_enqueue(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet)
{
	uint8_t vl = uroce_lrh_vl(packet->data);

	if (vl == UROCE_MANAGEMENT_VL ? !uroce_subnet_port_is_up(port)
				      : vl >= UROCE_DATA_VLS || port->ib.state != IBV_PORT_ACTIVE) {
		uroce_packet_drop(port, packet, UROCE_XMIT_DISCARDS);
		return;
	}
	STAILQ_INSERT_TAIL(&port->lanes[vl].queue, packet, link);
	port->queued |= 1 << vl;
	port->queued_bytes += packet->len;
	reschedule(port);
}

void
uroce_subnet_send_by(struct uroce_subnet_port *port, const struct uroce_frame *frame)
{
	struct uroce_subnet_packet *packet = uroce_packet_copy(port, frame, UROCE_NO_HOST);

	if (packet != NULL)
		uroce_link_enqueue(port, packet);
}

void
uroce_subnet_count(struct uroce_subnet_port *port, uint64_t packets, uint64_t bytes)
{
	port->counters[UROCE_XMIT_PACKETS] += packets;
	port->counters[UROCE_XMIT_DATA] += bytes / sizeof(uint32_t);
	port->peer->counters[UROCE_RCV_PACKETS] += packets;
	port->peer->counters[UROCE_RCV_DATA] += bytes / sizeof(uint32_t);
}

static struct uroce_subnet_packet *
take_first(struct uroce_subnet_packets *packets)
{
	struct uroce_subnet_packet *packet = STAILQ_FIRST(packets);

	if (packet != NULL)
		STAILQ_REMOVE_HEAD(packets, link);
	return packet;
}

static void
transmit(struct uroce_subnet_port *port, unsigned int vl)
{
	struct uroce_virtual_lane *lane = &port->lanes[vl];
	struct uroce_subnet_packet *packet = take_first(&lane->queue);
	uint64_t now_ns = port->node->subnet->now_ns;

	port->queued_bytes -= packet->len;
	if (STAILQ_EMPTY(&lane->queue))
		port->queued &= ~(1 << vl);
	if (vl != UROCE_MANAGEMENT_VL)
		port->last_vl = vl;
	lane->sent += blocks_of(packet);
	return_credits(packet);
	packet->vl = vl;
	/* `free_ns` keeps the fraction, so that packets in a row gather no rounding error. */
	if ((uint64_t)port->free_ns < now_ns)
		port->free_ns = (double)now_ns;
	if (port->cable.gbps > 0)
		port->free_ns += packet->len * 8 / port->cable.gbps;
	put_on_cable(port, packet, (uint64_t)port->free_ns);
}

void
uroce_link_deliver(struct uroce_subnet_port *port, struct uroce_subnet_packet *packet)
{
	struct uroce_subnet *subnet = port->node->subnet;
	const struct uroce_frame frame = frame_of(packet);

	/* First, because what the node does may take the link down. */
	return_credits(packet);
	subnet->arrive(port, packet->from, &frame);
	uroce_packet_free(subnet, packet);
}

/* A packet that the cable loses counts as one that has come with a bad CRC. */
static void
receive(struct uroce_subnet_port *sender, struct uroce_subnet_packet *packet)
{
	struct uroce_subnet_port *port = sender->peer;
	struct uroce_subnet *subnet = port->node->subnet;
	const struct uroce_frame frame = frame_of(packet);
	bool is_lost = sender->cable.is_cut || uroce_rng_chance(&subnet->rng, sender->cable.loss);

	packet->holder = port;
	uroce_subnet_count(sender, 1, packet->len - UROCE_VCRC_LEN);
	if (is_lost || !uroce_vcrc_ok(&frame)) {
		port->counters[UROCE_RCV_ERRORS]++;
		++*(is_lost ? &subnet->counters->drop_on_purpose
			    : &subnet->counters->drop_bad_vcrc);
		uroce_packet_free(subnet, packet);
	} else if (packet->vl != UROCE_MANAGEMENT_VL && port->ib.state < IBV_PORT_ARMED) {
		uroce_packet_drop(port, packet, UROCE_RCV_ERRORS);
	} else if (uroce_node_is_switch(port->node)) {
		uroce_switch_forward(port, packet);
	} else if (port->stalled >> packet->vl & 1) {
		STAILQ_INSERT_TAIL(&port->untaken, packet, link);
	} else {
		uroce_link_deliver(port, packet);
	}
}

void
uroce_subnet_stall(struct uroce_subnet_port *port, uint16_t vls)
{
	struct uroce_subnet_packets held = STAILQ_HEAD_INITIALIZER(held);
	struct uroce_subnet_packet *packet;

	port->stalled = vls;
	STAILQ_CONCAT(&held, &port->untaken);
	while ((packet = take_first(&held)) != NULL)
		if (vls >> packet->vl & 1)
			STAILQ_INSERT_TAIL(&port->untaken, packet, link);
		else
			uroce_link_deliver(port, packet);
}

static void
step(struct uroce_subnet_port *port)
{
	struct uroce_subnet_packet *first = STAILQ_FIRST(&port->on_cable);

	if (first == NULL || first->due_ns > port->node->subnet->now_ns) {
		transmit(port, next_vl(port));
		return;
	}
	take_first(&port->on_cable);
	reschedule(port);
	if (first->len != 0) {
		receive(port, first);
	} else {
		take_limit(port->peer, first->vl, first->limit);
		free(first);
	}
}

static struct uroce_subnet_port *
earliest(const struct uroce_subnet *subnet)
{
	struct uroce_subnet_port *port, *found = NULL;

	LIST_FOREACH(port, &subnet->busy, busy_link)
		if (found == NULL || port->due_ns <= found->due_ns)
			found = port;
	return found;
}

void
uroce_subnet_advance(struct uroce_subnet *subnet, uint64_t now_ns)
{
	struct uroce_subnet_port *port;

	while ((port = earliest(subnet)) != NULL && port->due_ns <= now_ns) {
		subnet->now_ns = UROCE_MAX(subnet->now_ns, port->due_ns);
		step(port);
	}
	subnet->now_ns = UROCE_MAX(subnet->now_ns, now_ns);
}

uint64_t
uroce_subnet_deadline(const struct uroce_subnet *subnet)
{
	const struct uroce_subnet_port *port = earliest(subnet);

	return port != NULL ? UROCE_MAX(port->due_ns, subnet->now_ns) : UROCE_NEVER;
}

static void
drop_all(struct uroce_subnet_port *port, struct uroce_subnet_packets *packets)
{
	for (struct uroce_subnet_packet *packet; (packet = take_first(packets)) != NULL;)
		if (packet->len != 0)
			uroce_packet_drop(port, packet, UROCE_XMIT_DISCARDS);
		else
			free(packet);
}

/* The packets that came in by the port may still wait at others, but no longer in its buffer. */
static void
disown_packets(struct uroce_subnet_port *port)
{
	const struct uroce_subnet_node *node = port->node;
	struct uroce_subnet_packet *packet;

	for (unsigned int number = 1; number <= node->last_port; number++)
		for (unsigned int vl = 0; vl < UROCE_VLS; vl++)
			STAILQ_FOREACH(packet, &node->ports[number].lanes[vl].queue, link)
				if (packet->holder == port)
					packet->holder = NULL;
	STAILQ_FOREACH(packet, &port->untaken, link)
		packet->holder = NULL;
}

void
uroce_link_reset(struct uroce_subnet_port *port)
{
	disown_packets(port);
	port->queued = port->queued_bytes = 0;
	for (struct uroce_virtual_lane *lane = port->lanes; lane < port->lanes + UROCE_VLS;
	     lane++) {
		drop_all(port, &lane->queue);
		lane->sent = lane->freed = 0;
		lane->limit = BUFFER_BLOCKS;
	}
	drop_all(port, &port->untaken);
	drop_all(port, &port->on_cable);
	port->free_ns = 0;
	reschedule(port);
}
