/* SPDX-License-Identifier: BSD-3-Clause */

/* A port's wire operations, and the pass that is compiled with them. See loop/wire_ops.h. */
#include "drivers/port_wire.h"
#include "drivers/slow_path.h"
#include "loop/pass.h"
#include "wire/parse.h"
#include "wire/pause.h"

/*
 * An mbuf's `hash.usr` holds the route of a frame that was built here. For a frame from a real
 * network, it holds how full the receive queue was, on a scale from 0 to this.
 */
#define RX_QUEUE_FULL 65536

static inline bool
wire_poll_link(void *arg, struct uroce_wire_link *link)
{
	struct uroce_port_wire *wire = arg;
	struct uroce_port *port = wire->port;
	uint32_t epoch = uroce_port_enter(port, wire->index);

	if (likely(epoch == wire->link_epoch))
		return false;
	*link = (struct uroce_wire_link){epoch & 1, port->mtu, port->link_mbps};
	wire->link_epoch = epoch;
	wire->may_burst = link->up && wire->index < port->queues;
	return true;
}

static inline struct uroce_frame
wire_frame(const struct uroce_buffer *buffer)
{
	const struct rte_mbuf *mbuf = (const struct rte_mbuf *)buffer;

	return (struct uroce_frame){rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len,
				    mbuf->hash.usr};
}

static uint32_t
wire_full_len(const struct uroce_buffer *buffer)
{
	return ((const struct rte_mbuf *)buffer)->pkt_len;
}

static struct uroce_buffer *
wire_copy(void *arg, const struct uroce_buffer *buffer)
{
	const struct rte_mbuf *mbuf = (const struct rte_mbuf *)buffer;

	return (struct uroce_buffer *)rte_pktmbuf_copy(mbuf, mbuf->pool, 0, UINT32_MAX);
}

static void
wire_discard(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	rte_pktmbuf_free_bulk((struct rte_mbuf **)buffers, count);
}

static inline unsigned int
wire_lend(void *arg, struct uroce_frame **frames)
{
	struct uroce_tx_mbufs *tx = &((struct uroce_port_wire *)arg)->tx;

	if (unlikely(tx->used != 0))
		return 0;
	tx->lent = true;
	*frames = tx->frames;
	return UROCE_BURST;
}

static inline unsigned int
wire_claim(void *arg, unsigned int used, struct uroce_buffer **buffers)
{
	struct uroce_tx_mbufs *tx = &((struct uroce_port_wire *)arg)->tx;
	unsigned int count = 0;

	tx->lent = false;
	tx->used = used;
	for (unsigned int i = 0; i < used; i++) {
		struct rte_mbuf *mbuf = tx->mbufs[i];
		struct uroce_frame frame = tx->frames[i];

		mbuf->pkt_len = mbuf->data_len = frame.len;
		mbuf->hash.usr = frame.route;
		if (likely(frame.len != 0))
			buffers[count++] = (struct uroce_buffer *)mbuf;
		else
			rte_pktmbuf_free(mbuf);
	}
	return count;
}

static unsigned int
wire_transmit(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	const struct uroce_port_wire *wire = arg;

	if (likely(wire->may_burst))
		return uroce_port_transmit(wire->port, wire->index, (struct rte_mbuf **)buffers,
					   count);
	if (wire->to_queue != NULL)
		return rte_ring_sp_enqueue_burst(wire->to_queue, (void **)buffers, count, NULL);
	return 0;
}

static inline void
wire_refill(void *arg)
{
	struct uroce_port_wire *wire = arg;
	struct uroce_tx_mbufs *tx = &wire->tx;
	unsigned int used = tx->used;

	if (used == 0 ||
	    unlikely(rte_mempool_get_bulk(wire->port->pool, (void **)tx->mbufs, used) != 0))
		return;
	/* We ask for no offload, so a port reads only these fields of an mbuf, and its lengths. */
	for (unsigned int i = 0; i < used; i++) {
		struct rte_mbuf *mbuf = tx->mbufs[i];

		mbuf->data_off = RTE_PKTMBUF_HEADROOM;
		mbuf->ol_flags = 0;
		tx->frames[i].data = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;
	}
	tx->used = 0;
}

/* The lanes that have no queue share one burst equally. The slow path has the rest of the room. */
static unsigned int
gather_rings(const struct uroce_port_wire *wire, void **mbufs)
{
	unsigned int count = 0;

	if (wire->slow_frames != NULL && !rte_ring_empty(wire->slow_frames))
		count = rte_ring_sc_dequeue_burst(wire->slow_frames, mbufs,
						  UROCE_GATHER_BURST - UROCE_BURST, NULL);
	for (unsigned int i = 0; i < wire->queueless_count; i++)
		count += rte_ring_sc_dequeue_burst(wire->from_queueless[i], mbufs + count,
						   UROCE_BURST / wire->queueless_count, NULL);
	return count;
}

static inline unsigned int
wire_gather(void *arg, struct uroce_buffer **buffers)
{
	struct uroce_port_wire *wire = arg;

	return wire->gathers ? gather_rings(wire, (void **)buffers) : 0;
}

static inline unsigned int
wire_receive(void *arg, struct uroce_buffer **buffers)
{
	struct uroce_port_wire *wire = arg;

	if (unlikely(!wire->may_burst))
		return 0;
	return uroce_port_receive(wire->port, wire->index, (struct rte_mbuf **)buffers,
				  UROCE_BURST);
}

/* The cookie is the union of the mbufs' flags. */
static inline void
wire_read(struct uroce_buffer **buffers, unsigned int count, struct uroce_rx_burst *burst)
{
	struct uroce_frame *frame = burst->frames;
	uint64_t flags = 0;

	for (unsigned int i = 0; i < count; i++) {
		const struct rte_mbuf *mbuf = (struct rte_mbuf *)buffers[i];

		flags |= mbuf->ol_flags;
		if (likely(mbuf->nb_segs == 1))
			*frame++ = (struct uroce_frame){rte_pktmbuf_mtod(mbuf, uint8_t *),
							mbuf->data_len};
	}
	burst->count = frame - burst->frames;
	burst->cookie = flags;
}

static inline void
wire_release(void *arg, struct uroce_buffer **buffers, unsigned int count,
	     const struct uroce_rx_burst *burst)
{
	const struct uroce_port_wire *wire = arg;

	/* All are from the port's pool and none is ever cloned, so plain ones go straight back. */
	if (likely(burst->count == count && !(burst->cookie & RTE_MBUF_F_EXTERNAL)))
		rte_mempool_put_bulk(wire->port->pool, (void **)buffers, count);
	else
		wire_discard(arg, buffers, count);
}

static bool
is_for_lane(const struct uroce_port *port, const struct rte_mbuf *mbuf)
{
	const uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);

	return uroce_is_roce(frame, mbuf->data_len) ||
	       (port->takes_pfc && uroce_is_pfc(frame, mbuf->data_len));
}

static unsigned int
wire_sift(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	const struct uroce_port_wire *wire = arg;
	struct uroce_port *port = wire->port;
	/* A short burst has emptied the queue. */
	double fill = count == UROCE_BURST ? port->driver->rx_fill(port, wire->index) : 0;
	uint32_t scaled_fill = (uint32_t)(RX_QUEUE_FULL * fill);
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = (struct rte_mbuf *)buffers[i];

		if (likely(rte_pktmbuf_linearize(mbuf) == 0) && !is_for_lane(port, mbuf)) {
			uroce_slow_path_input(port, mbuf);
		} else {
			mbuf->hash.usr = scaled_fill;
			buffers[kept++] = buffers[i];
		}
	}
	return kept;
}

static inline double
wire_rx_fill(const struct uroce_buffer *buffer)
{
	return (double)((const struct rte_mbuf *)buffer)->hash.usr / RX_QUEUE_FULL;
}

static bool
wire_has_unconsumed(void *arg, uint32_t *consumed)
{
	const struct uroce_port_wire *wire = arg;

	return wire->port->driver->has_unconsumed(wire->port, wire->index, consumed);
}

static unsigned int
wire_to_lane(void *arg, unsigned int lane, struct uroce_buffer **buffers, unsigned int count)
{
	const struct uroce_port_wire *wire = arg;

	return rte_ring_sp_enqueue_burst(wire->to_lane[lane], (void **)buffers, count, NULL);
}

static inline unsigned int
wire_from_lane(void *arg, unsigned int lane, struct uroce_buffer **buffers)
{
	const struct uroce_port_wire *wire = arg;

	return rte_ring_sc_dequeue_burst(wire->from_lane[lane], (void **)buffers, UROCE_BURST,
					 NULL);
}

static const struct uroce_wire_ops ops = {
	.poll_link = wire_poll_link,
	.frame = wire_frame,
	.full_len = wire_full_len,
	.copy = wire_copy,
	.discard = wire_discard,
	.lend = wire_lend,
	.claim = wire_claim,
	.transmit = wire_transmit,
	.refill = wire_refill,
	.gather = wire_gather,
	.receive = wire_receive,
	.read = wire_read,
	.release = wire_release,
	.sift = wire_sift,
	.rx_fill = wire_rx_fill,
	.has_unconsumed = wire_has_unconsumed,
	.to_lane = wire_to_lane,
	.from_lane = wire_from_lane,
};

void
uroce_port_wire_describe(struct uroce_port_wire *wire, struct uroce_loop_conf *conf)
{
	conf->ops = &ops;
	conf->wire = wire;
	conf->is_isolated = wire->port->queues == 0;
	conf->is_network = uroce_port_is_network(wire->port);
	conf->sees_peer = wire->port->driver->has_unconsumed != NULL;
}

unsigned int
uroce_port_wire_pass(struct uroce_loop *loop, uint64_t now_ns)
{
	return uroce_loop_pass(loop, &ops, now_ns);
}
