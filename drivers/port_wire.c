/* SPDX-License-Identifier: BSD-3-Clause */

/* Setting up a port's wires: their mbufs, and the rings between them. */
#include "drivers/port_wire.h"

#include "drivers/mbuf_ring.h"

unsigned int
uroce_port_wires_buffers(unsigned int lanes, bool with_delay)
{
	/* A burst being built, one being received, the backlog, and the delayed frames. */
	unsigned int each =
		2 * UROCE_BURST + UROCE_BACKLOG_SIZE + (with_delay ? UROCE_DELAYED_FRAMES : 0);

	/* Towards each lane there is also a ring, and a backlog for that ring. */
	return lanes * (each + lanes * (UROCE_HANDOVER_RING + UROCE_BACKLOG_SIZE));
}

static int
init_wire(struct uroce_port *port, struct uroce_port_wire *wire, unsigned int index)
{
	wire->port = port;
	wire->index = index;
	wire->slow_frames = index == 0 ? port->slow_frames : NULL;
	wire->gathers = wire->slow_frames != NULL;
	if (rte_pktmbuf_alloc_bulk(port->pool, wire->tx.mbufs, UROCE_BURST) != 0)
		return uroce_fail(ENOMEM, "no packet buffers for lcore %u", index);
	for (unsigned int i = 0; i < UROCE_BURST; i++)
		wire->tx.frames[i].data = rte_pktmbuf_mtod(wire->tx.mbufs[i], uint8_t *);
	return 0;
}

/* Makes the rings into which wire number `index` writes. */
static int
connect_wire(struct uroce_port_wire *wires, unsigned int lanes, unsigned int index)
{
	struct uroce_port_wire *wire = &wires[index], *sender;
	unsigned int queues = wire->port->queues;

	for (unsigned int to = 0; to < lanes; to++)
		if (to != index && (wire->to_lane[to] = wires[to].from_lane[index] =
					    uroce_mbuf_ring_create(UROCE_HANDOVER_RING)) == NULL)
			return ENOMEM;
	if (queues == 0 || index < queues)
		return 0;
	wire->to_queue = uroce_mbuf_ring_create(UROCE_HANDOVER_RING);
	if (wire->to_queue == NULL)
		return ENOMEM;
	sender = &wires[index % queues];
	sender->from_queueless[sender->queueless_count++] = wire->to_queue;
	sender->gathers = true;
	return 0;
}

struct uroce_port_wire *
uroce_port_wires_create(struct uroce_port *port, unsigned int lanes)
{
	struct uroce_port_wire *wires =
		aligned_alloc(alignof(struct uroce_port_wire), lanes * sizeof(*wires));
	int error = 0;

	if (wires == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a port");
	memset(wires, 0, lanes * sizeof(*wires));
	for (unsigned int i = 0; error == 0 && i < lanes; i++)
		if ((error = init_wire(port, &wires[i], i)) == 0)
			error = connect_wire(wires, lanes, i);
	if (error == 0)
		return wires;
	uroce_port_wires_destroy(wires, lanes);
	errno = error;
	return NULL;
}

static void
free_unused(struct uroce_tx_mbufs *tx)
{
	rte_pktmbuf_free_bulk(tx->mbufs + tx->used, UROCE_BURST - tx->used);
}

void
uroce_port_wires_destroy(struct uroce_port_wire *wires, unsigned int lanes)
{
	for (struct uroce_port_wire *wire = wires; wire < wires + lanes; wire++) {
		free_unused(&wire->tx);
		for (unsigned int i = 0; i < lanes; i++) {
			uroce_mbuf_ring_free(wire->from_lane[i]);
			uroce_mbuf_ring_free(wire->from_queueless[i]);
		}
	}
	free(wires);
}

void
uroce_port_wire_suspend(struct uroce_port_wire *wire, struct uroce_tx_mbufs *saved)
{
	*saved = wire->tx;
	/* The next pass replaces them all. */
	if (saved->lent)
		wire->tx = (struct uroce_tx_mbufs){.used = UROCE_BURST};
}

void
uroce_port_wire_resume(struct uroce_port_wire *wire, const struct uroce_tx_mbufs *saved)
{
	if (saved->lent) {
		free_unused(&wire->tx);
		wire->tx = *saved;
	}
}
