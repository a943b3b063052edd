/* SPDX-License-Identifier: BSD-3-Clause */

/* The poll loop: frames between the port, the other workers and the lane. */
#include "engine/worker.h"

#include <rte_cycles.h>
#include <sched.h>

#include "drivers/slow_path.h"
#include "wire/parse.h"

/* An outlet that takes nothing for this long drops frames until it moves again. */
#define STALL_NS (100 * UROCE_MS)
/* A frame from a real network carries to its lcore, in `hash.usr`, how full its queue was. */
#define FULL_BACKLOG 65536

static uint64_t
clock_ns(const struct uroce_engine *engine)
{
	__extension__ typedef unsigned __int128 wide;

	/* Never 0, which stands for "no time" in several places. */
	return 1 +
	       (uint64_t)((wide)(rte_rdtsc() - engine->first_cycle) * engine->ns_per_cycle >> 32);
}

/*
 * Sends what it can. A peer that has hung must not hold up the rest, nor hide from timeouts. One
 * that is known to be only slow or stalled loses nothing.
 */
static void
drain(struct uroce_worker *worker, struct uroce_outlet *outlet, uint64_t *drops)
{
	uint64_t now_ns = worker->lane->transport.now_ns;
	unsigned int sent = 0;

	if (outlet->ring != NULL)
		sent = rte_ring_sp_enqueue_burst(outlet->ring, (void **)outlet->mbufs,
						 outlet->count, NULL);
	else if (likely(worker->link_up))
		sent = uroce_port_transmit(worker->engine->port, worker->index, outlet->mbufs,
					   outlet->count);

	outlet->count -= sent;
	if (likely(sent != 0)) {
		outlet->stuck_since_ns = 0;
		if (outlet->count != 0)
			memmove(outlet->mbufs, outlet->mbufs + sent,
				outlet->count * sizeof(struct rte_mbuf *));
	} else if (outlet->stuck_since_ns == 0) {
		outlet->stuck_since_ns = now_ns;
	} else if (now_ns - outlet->stuck_since_ns > STALL_NS &&
		   (outlet != &worker->to_wire || worker->peer == UROCE_PEER_UNKNOWN)) {
		rte_pktmbuf_free_bulk(outlet->mbufs, outlet->count);
		*drops += outlet->count;
		outlet->count = 0;
	}
}

static void
drain_handovers(struct uroce_worker *worker)
{
	worker->handovers_waiting = 0;
	for (unsigned int i = 0; i < worker->engine->worker_count; i++) {
		struct uroce_outlet *outlet = &worker->to_worker[i];

		if (outlet->count != 0)
			drain(worker, outlet, &worker->lane->transport.counters.drop_handover_full);
		worker->handovers_waiting += outlet->count;
	}
}

static struct uroce_frame
frame_of(const struct rte_mbuf *mbuf)
{
	return (struct uroce_frame){rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len, 0};
}

/* Gives the lane frames that are its own, and frees them. */
static void
accept_frames(struct uroce_worker *worker, struct rte_mbuf **mbufs, unsigned int count)
{
	struct uroce_frame frames[UROCE_IMPAIRED_BURST];
	unsigned int whole = 0;
	uint64_t flags = 0;

	for (unsigned int i = 0; i < count; i++) {
		flags |= mbufs[i]->ol_flags;
		if (likely(mbufs[i]->nb_segs == 1))
			frames[whole++] = frame_of(mbufs[i]);
	}
	worker->lane->transport.counters.drop_oversized += count - whole;
	worker->lane->transport.counters.rx_packets += count - whole;
	if (worker->engine->port->slow_path != NULL && count != 0)
		uroce_transport_set_backlog(&worker->lane->transport,
					    (double)mbufs[0]->hash.usr / FULL_BACKLOG);
	if (likely(whole != 0))
		uroce_lane_receive(worker->lane, frames, whole);
	/* All are the port's and none is ever cloned, so plain ones need no second look. */
	if (likely(whole == count && !(flags & RTE_MBUF_F_EXTERNAL)))
		rte_mempool_put_bulk(worker->engine->port->pool, (void **)mbufs, count);
	else
		rte_pktmbuf_free_bulk(mbufs, count);
}

/* A frame that goes several ways is copied, so that no mbuf ever has two lcores using it. */
static struct rte_mbuf *
copy_of(struct uroce_worker *worker, const struct rte_mbuf *mbuf)
{
	struct rte_mbuf *copy = rte_pktmbuf_copy(mbuf, mbuf->pool, 0, UINT32_MAX);

	worker->lane->transport.counters.drop_no_buffer += copy == NULL;
	return copy;
}

static void
hand_over(struct uroce_worker *worker, unsigned int to, struct rte_mbuf *mbuf)
{
	struct uroce_outlet *outlet = &worker->to_worker[to];

	if (unlikely(mbuf == NULL))
		return;
	outlet->mbufs[outlet->count++] = mbuf;
	worker->handovers_waiting++;
	worker->lane->transport.counters.handed_over++;
}

/* Passes on the frames that other workers own. Returns how many stay, at the front of `mbufs`. */
static unsigned int
steer(struct uroce_worker *worker, struct rte_mbuf **mbufs, unsigned int count)
{
	const struct uroce_engine *engine = worker->engine;
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct uroce_frame frame = frame_of(mbufs[i]);
		uint32_t owner = uroce_device_steer(engine->device, &frame);

		if (owner == UROCE_STEER_ALL) {

			for (unsigned int to = 0; to < engine->worker_count; to++)
				if (to != worker->index)
					hand_over(worker, to, copy_of(worker, mbufs[i]));
		} else if (owner != UROCE_STEER_ANY && owner != worker->index) {
			hand_over(worker, owner, mbufs[i]);
			continue;
		}
		mbufs[kept++] = mbufs[i];
	}
	if (worker->handovers_waiting != 0)
		drain_handovers(worker);
	return kept;
}

static void
deliver(struct uroce_worker *worker, struct rte_mbuf **mbufs, unsigned int count)
{
	if (worker->engine->worker_count > 1)
		count = steer(worker, mbufs, count);
	accept_frames(worker, mbufs, count);
}

/* Returns the frames built. Each mbuf carries its route in `hash.usr`. */
static unsigned int
build(struct uroce_worker *worker, struct rte_mbuf **mbufs)
{
	struct uroce_tx_buffers *buffers = &worker->buffers;
	unsigned int spent, count = 0;

	buffers->building = true;
	spent = uroce_lane_transmit(worker->lane, buffers->frames, UROCE_BURST);
	buffers->building = false;
	for (unsigned int i = 0; i < spent; i++) {
		struct rte_mbuf *mbuf = buffers->mbufs[i];
		struct uroce_frame frame = buffers->frames[i];

		mbuf->pkt_len = mbuf->data_len = frame.len;
		mbuf->hash.usr = frame.route;
		if (likely(frame.len != 0))
			mbufs[count++] = mbuf;
		else
			rte_pktmbuf_free(mbuf);
	}
	buffers->spent = spent;
	return count;
}

static void
replace_buffers(struct uroce_worker *worker)
{
	struct uroce_tx_buffers *buffers = &worker->buffers;
	unsigned int spent = buffers->spent;

	if (unlikely(rte_mempool_get_bulk(worker->engine->port->pool, (void **)buffers->mbufs,
					  spent) != 0))
		return;
	/* With no offload asked for, this and the lengths are all of an mbuf that a port reads. */
	for (unsigned int i = 0; i < spent; i++) {
		struct rte_mbuf *mbuf = buffers->mbufs[i];

		mbuf->data_off = RTE_PKTMBUF_HEADROOM;
		mbuf->ol_flags = 0;
		buffers->frames[i].data = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;
	}
	buffers->spent = 0;
}

void
uroce_worker_free_buffers(struct uroce_worker *worker)
{
	struct uroce_tx_buffers *buffers = &worker->buffers;

	rte_pktmbuf_free_bulk(buffers->mbufs + buffers->spent, UROCE_BURST - buffers->spent);
}

void
uroce_worker_set_buffers_aside(struct uroce_worker *worker, struct uroce_tx_buffers *aside)
{
	*aside = worker->buffers;
	if (aside->building)
		worker->buffers = (struct uroce_tx_buffers){.spent = UROCE_BURST};
}

void
uroce_worker_restore_buffers(struct uroce_worker *worker, const struct uroce_tx_buffers *aside)
{
	if (aside->building) {
		uroce_worker_free_buffers(worker);
		worker->buffers = *aside;
	}
}

/* While the peer is stalled, the CM's messages and a few datagrams are still built. */
static void
drop_excess(struct uroce_worker *worker)
{
	struct uroce_outlet *wire = &worker->to_wire;

	for (; wire->count > UROCE_OUTLET_SIZE - UROCE_IMPAIRED_BURST; wire->count--) {
		rte_pktmbuf_free(wire->mbufs[wire->count - 1]);
		worker->lane->transport.counters.drop_port_stalled++;
	}
}

static void
route(struct uroce_worker *worker, struct rte_mbuf **mbufs, unsigned int count)
{
	struct uroce_outlet *wire = &worker->to_wire;
	uint32_t routes =
		UROCE_ROUTE_LOCAL | (worker->engine->port->queues != 0 ? UROCE_ROUTE_WIRE : 0);
	unsigned int local = 0, waiting;

	if (unlikely(worker->lane->transport.wire_stalled))
		drop_excess(worker);
	waiting = wire->count;
	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = mbufs[i];
		uint32_t way = mbuf->hash.usr & routes;

		if (way & UROCE_ROUTE_WIRE)
			wire->mbufs[waiting++] = mbuf;
		if (unlikely(way & UROCE_ROUTE_LOCAL)) {
			mbufs[local] = way & UROCE_ROUTE_WIRE ? copy_of(worker, mbuf) : mbuf;
			local += mbufs[local] != NULL;
		}
	}
	if ((wire->count = waiting) != 0)
		drain(worker, wire, &worker->lane->transport.counters.drop_port_stalled);
	if (unlikely(local != 0))
		deliver(worker, mbufs, local);
}

static unsigned int
transmit(struct uroce_worker *worker)
{
	struct uroce_engine *engine = worker->engine;
	struct rte_mbuf *mbufs[UROCE_IMPAIRED_BURST];
	unsigned int count = 0;

	if (uroce_lane_has_output(worker->lane) && likely(worker->buffers.spent == 0) &&
	    likely(!engine->impaired || !uroce_impairment_is_full(&worker->impairment)))
		count = build(worker, mbufs);
	if (unlikely(engine->pcap != NULL) && count != 0)
		uroce_pcap_file_write(engine->pcap, mbufs, count);
	if (unlikely(worker->mirror != NULL) && count != 0)
		uroce_mirror_write(worker->mirror, mbufs, count, true);
	if (unlikely(engine->impaired))
		count = uroce_impair(&worker->impairment, mbufs, count, &worker->lane->transport);
	if (count != 0)
		route(worker, mbufs, count);
	/* Only now, so that the frames did not wait for it. */
	if (worker->buffers.spent != 0)
		replace_buffers(worker);
	return count;
}

/* Takes frames from the workers that send through this one's queue. */
static unsigned int
send_for_others(struct uroce_worker *worker)
{
	struct uroce_engine *engine = worker->engine;
	struct uroce_outlet *wire = &worker->to_wire;
	unsigned int queues = engine->port->queues;
	unsigned int senders = (engine->worker_count - 1 - worker->index) / queues;
	unsigned int count = 0;

	/* An equal share each, of what leaves room for this worker's own burst. */
	for (unsigned int i = 1; i <= senders; i++)
		count += rte_ring_sc_dequeue_burst(
			engine->workers[worker->index + i * queues].outbox,
			(void **)wire->mbufs + wire->count + count, UROCE_BURST / senders, NULL);
	wire->count += count;
	return count;
}

static unsigned int
send_slow_frames(struct uroce_worker *worker)
{
	struct uroce_outlet *wire = &worker->to_wire;

	wire->count = rte_ring_sc_dequeue_burst(worker->slow_frames, (void **)wire->mbufs,
						UROCE_SLOW_BURST, NULL);
	drain(worker, wire, &worker->lane->transport.counters.drop_port_stalled);
	return 1;
}

unsigned int
uroce_worker_send(struct uroce_worker *worker)
{
	struct uroce_engine *engine = worker->engine;
	uint64_t now_ns = clock_ns(engine);
	unsigned int work, sent, built;

	uroce_worker_follow_link(worker);
	if (unlikely(now_ns >= worker->stall_check_ns))
		uroce_worker_look_for_stalls(worker, now_ns);
	worker->asleep_until_ns = 0;
	work = uroce_lane_advance(worker->lane, now_ns);
	if (unlikely(worker->handovers_waiting != 0))
		drain_handovers(worker);
	if (worker->to_wire.count != 0)
		drain(worker, &worker->to_wire,
		      &worker->lane->transport.counters.drop_port_stalled);
	if (!uroce_worker_may_build(worker))
		return work;
	if (unlikely(worker->slow_frames != NULL) && !rte_ring_empty(worker->slow_frames))
		work += send_slow_frames(worker);
	if (unlikely(engine->worker_count > 1) && worker->has_queue && worker->to_wire.count == 0)
		work += send_for_others(worker);
	/* Where a burst is one context's, several short ones make up a pass's share. */
	sent = built = transmit(worker);
	while (unlikely(worker->lane->transport.isolates_contexts) && built != 0 &&
	       sent < UROCE_BURST && uroce_worker_may_build(worker))
		sent += built = transmit(worker);
	return work + sent;
}

/* On a real network: gives away what is not RoCE. Returns how many stay, at the front. */
static unsigned int
sift(struct uroce_worker *worker, struct rte_mbuf **mbufs, unsigned int count)
{
	struct uroce_impairment *link = &worker->impairment;
	struct uroce_port *port = worker->engine->port;
	uint32_t backlog =
		count == UROCE_BURST
			? (uint32_t)(FULL_BACKLOG * port->driver->backlog(port, worker->index))
			: 0;
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = mbufs[i];

		if (likely(rte_pktmbuf_linearize(mbuf) == 0) &&
		    !uroce_is_roce(rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len)) {
			worker->lane->transport.counters.other_traffic++;
			uroce_slow_path_input(port, mbuf);
		} else if (unlikely(worker->engine->impaired) &&
			   uroce_rng_chance(&link->rng, link->faults.loss)) {
			/* The peer here loses none of its own on purpose. */
			worker->lane->transport.counters.drop_on_purpose++;
			rte_pktmbuf_free(mbuf);
		} else {
			mbuf->hash.usr = backlog;
			mbufs[kept++] = mbuf;
		}
	}
	return kept;
}

static unsigned int
receive(struct uroce_worker *worker)
{
	struct uroce_engine *engine = worker->engine;
	struct rte_mbuf *mbufs[UROCE_BURST];
	unsigned int total = 0;

	if (likely(worker->link_up && worker->handovers_waiting == 0))
		total = uroce_port_receive(engine->port, worker->index, mbufs, UROCE_BURST);
	if (total != 0) {
		unsigned int count =
			engine->port->slow_path != NULL ? sift(worker, mbufs, total) : total;

		if (unlikely(engine->pcap != NULL))
			uroce_pcap_file_write(engine->pcap, mbufs, count);
		if (unlikely(worker->mirror != NULL))
			uroce_mirror_write(worker->mirror, mbufs, count, false);
		deliver(worker, mbufs, count);
	}
	/* Always taken, whatever is stuck: so two workers never wait for each other. */
	for (unsigned int from = 0; from < engine->worker_count; from++) {
		unsigned int count =
			from == worker->index
				? 0
				: rte_ring_sc_dequeue_burst(worker->inbox[from], (void **)mbufs,
							    UROCE_BURST, NULL);

		if (count != 0)
			accept_frames(worker, mbufs, count);
		total += count;
	}
	return total;
}

unsigned int
uroce_worker_poll(struct uroce_worker *worker)
{
	unsigned int work, received;

	/* Sending comes first, so that a program sees what came, and replies, before the ACK is
	 * built. */
	work = uroce_worker_send(worker);
	if (unlikely(atomic_load_explicit(&worker->call, memory_order_relaxed) != NULL)) {
		uroce_worker_serve_call(worker);
		work++;
	}
	received = receive(worker);
	work += received;
	/* After a pause the ACKs may be further back in the queue; but a flood must not stop
	 * timers. */
	if (received < UROCE_BURST ||
	    ++worker->full_bursts % (2 * UROCE_PORT_RING / UROCE_BURST) == 0) {
		worker->full_bursts = 0;
		work += uroce_lane_expire(worker->lane);
	}
	return work;
}

unsigned int
uroce_engine_poll(struct uroce_engine *engine)
{
	struct uroce_worker *worker = uroce_worker_self(engine);
	unsigned int work;

	if (unlikely(worker == NULL))
		return 0;
	work = uroce_worker_poll(worker);
	if (unlikely(engine->yield_when_idle) && work == 0)
		sched_yield();
	return work;
}
