/* SPDX-License-Identifier: BSD-3-Clause */

#include "switch/live_switch.h"

#include <rte_cycles.h>
#include <sched.h>
#include <unistd.h>

#include "drivers/check.h"
#include "drivers/port.h"
#include "uroce_engine.h"

#define BURST 32
#define MAX_FRAMES 32768 /* in the queues and on the links together */
#define STATIONS 1024
/* If the switch serves a link late, the link makes up for at most this much of the lost time. */
#define CATCH_UP_NS 200000.0
#define STALL_NS 1e8
#define IDLE_NS 1e7
#define NAP_US 200
#define REORDER_NS 50000.0

struct frame {
	struct uroce_switch_frame queued;
	struct rte_mbuf *mbuf;
	double due_ns;
};

STAILQ_HEAD(frames, uroce_switch_frame);

struct link {
	struct uroce_switch_port queues;
	struct uroce_port *port;
	double free_ns;
	struct frames in_flight;
	struct rte_mbuf *reordered; /* arrived here, and waits for another to overtake it */
	double reordered_until_ns;
};

struct live {
	const struct uroce_live_switch_conf *conf;
	struct uroce_live_switch_totals *totals;
	struct uroce_switch fabric;
	struct uroce_rng rng;
	double now_ns;
	uint32_t in_use;
	struct frames spare;
	struct uroce_switch_port *ports[UROCE_SWITCH_MAX_PORTS];
	struct link links[UROCE_SWITCH_MAX_PORTS];
	/*
	 * The port on which each MAC address was last seen. This is a hash table without chaining,
	 * and frames for an address that has been displaced are flooded.
	 */
	struct station {
		uint8_t mac[UROCE_MAC_LEN];
		uint32_t port;
	} stations[STATIONS];
	struct frame frames[MAX_FRAMES];
};

static struct station *
station_of(struct live *live, const uint8_t *mac)
{
	return &live->stations[uroce_get32(mac + 2) * UINT32_C(2654435761) >> 16 & (STATIONS - 1)];
}

static void
release(struct live *live, struct frame *frame)
{
	STAILQ_INSERT_HEAD(&live->spare, &frame->queued, link);
	live->in_use--;
}

static void
enqueue(struct live *live, uint32_t ingress, uint32_t egress, struct rte_mbuf *mbuf)
{
	struct frame *frame = (struct frame *)STAILQ_FIRST(&live->spare);

	if (frame == NULL || mbuf == NULL) {
		live->fabric.drops++;
		rte_pktmbuf_free(mbuf);
		return;
	}
	STAILQ_REMOVE_HEAD(&live->spare, link);
	live->in_use++;
	*frame =
		(struct frame){{.data = rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len, ingress},
			       mbuf,
			       live->now_ns};
	if (!uroce_switch_enqueue(&live->fabric, egress, &frame->queued)) {
		rte_pktmbuf_free(mbuf);
		release(live, frame);
	}
}

static void
forward(struct live *live, uint32_t ingress, struct rte_mbuf *mbuf)
{
	const uint8_t *data = rte_pktmbuf_mtod(mbuf, uint8_t *);
	const struct station *to = station_of(live, data);
	bool known = !(data[0] & 1) && memcmp(to->mac, data, UROCE_MAC_LEN) == 0;

	if (known && to->port != ingress) {
		enqueue(live, ingress, to->port, mbuf);
		return;
	}
	if (!known) {
		for (uint32_t egress = 0; egress < live->fabric.port_count; egress++)
			if (egress != ingress && uroce_port_is_up(live->links[egress].port))
				enqueue(live, ingress, egress,
					rte_pktmbuf_copy(mbuf, mbuf->pool, 0, UINT32_MAX));
	}
	rte_pktmbuf_free(mbuf);
}

static void
release_reordered(struct live *live, uint32_t ingress)
{
	if (live->links[ingress].reordered != NULL)
		forward(live, ingress, live->links[ingress].reordered);
	live->links[ingress].reordered = NULL;
}

static void
admit(struct live *live, uint32_t ingress, struct rte_mbuf *mbuf)
{
	uint8_t *data = rte_pktmbuf_mtod(mbuf, uint8_t *);
	struct station *from = station_of(live, data + UROCE_ETH_SOURCE);
	struct link *link = &live->links[ingress];
	struct uroce_fate fate;
	struct rte_mbuf *duplicate;

	memcpy(from->mac, data + UROCE_ETH_SOURCE, UROCE_MAC_LEN);
	from->port = ingress;
	fate = uroce_faults_apply(&live->conf->faults, &live->rng, data, mbuf->data_len);
	if (fate.lost) {
		live->totals->lost++;
		rte_pktmbuf_free(mbuf);
		return;
	}
	if (fate.duplicated &&
	    (duplicate = rte_pktmbuf_copy(mbuf, mbuf->pool, 0, UINT32_MAX)) != NULL)
		forward(live, ingress, duplicate);
	if (!fate.late)
		forward(live, ingress, mbuf);
	release_reordered(live, ingress);
	if (fate.late) {
		link->reordered = mbuf;
		link->reordered_until_ns = live->now_ns + REORDER_NS;
	}
}

/* Moves frames from the port's queues onto its link, as fast as the link's rate allows. */
static void
serialise(struct live *live, uint32_t egress)
{
	struct link *link = &live->links[egress];
	struct frame *frame;

	while (link->free_ns <= live->now_ns &&
	       (frame = (struct frame *)uroce_switch_dequeue(&live->fabric, egress)) != NULL) {
		double ready_ns = UROCE_MAX(frame->due_ns, live->now_ns - CATCH_UP_NS);

		link->free_ns = UROCE_MAX(link->free_ns, ready_ns) +
				uroce_wire_ns(frame->queued.len, live->conf->gbps);
		frame->due_ns = link->free_ns + (double)live->conf->delay_ns;
		STAILQ_INSERT_TAIL(&link->in_flight, &frame->queued, link);
	}
}

/*
 * Frames that a receiver leaves for long are dropped, so that it cannot use up the switch's
 * buffers.
 */
static void
deliver(struct live *live, struct link *link, bool up)
{
	struct uroce_switch_frame *queued = STAILQ_FIRST(&link->in_flight);
	struct rte_mbuf *mbufs[BURST];
	uint16_t due = 0, sent = 0;

	for (; queued != NULL && due < BURST && ((struct frame *)queued)->due_ns <= live->now_ns;
	     queued = STAILQ_NEXT(queued, link))
		mbufs[due++] = ((struct frame *)queued)->mbuf;
	if (up && due != 0)
		sent = uroce_port_transmit(link->port, 0, mbufs, due);
	live->totals->forwarded += sent;
	for (uint16_t i = 0; i < due; i++) {
		struct frame *frame = (struct frame *)STAILQ_FIRST(&link->in_flight);

		if (i >= sent && up && live->now_ns - frame->due_ns < STALL_NS)
			break;
		if (i >= sent) {
			live->fabric.drops++;
			rte_pktmbuf_free(frame->mbuf);
		}
		STAILQ_REMOVE_HEAD(&link->in_flight, link);
		release(live, frame);
	}
}

/* Returns the frames received. */
static unsigned int
serve_port(struct live *live, uint32_t index)
{
	struct link *link = &live->links[index];
	bool up = uroce_port_enter(link->port, 0) & 1;
	struct rte_mbuf *mbufs[BURST];
	uint16_t count = up && link->queues.paused == 0
				 ? uroce_port_receive(link->port, 0, mbufs, BURST)
				 : 0;

	for (uint16_t i = 0; i < count; i++)
		admit(live, index, mbufs[i]);
	if (live->now_ns >= link->reordered_until_ns)
		release_reordered(live, index);
	serialise(live, index);
	deliver(live, link, up);
	return count;
}

static void
run(struct live *live)
{
	double ns_per_cycle = 1e9 / (double)rte_get_tsc_hz(), busy_ns = 0;
	uint64_t start = rte_rdtsc();

	while (!*live->conf->stop) {
		unsigned int received = 0;

		live->now_ns = (double)(rte_rdtsc() - start) * ns_per_cycle;
		for (uint32_t index = 0; index < live->fabric.port_count; index++)
			received += serve_port(live, index);
		if (received != 0 || live->in_use != 0)
			busy_ns = live->now_ns;
		if (live->now_ns - busy_ns > IDLE_NS)
			usleep(NAP_US);
		else if (received == 0)
			sched_yield();
	}
}

static int
open_ports(struct live *live)
{
	const struct uroce_live_switch_conf *conf = live->conf;

	for (uint32_t i = 0; i < conf->port_count; i++) {
		struct link *link = &live->links[i];

		if (uroce_require_port(conf->ports[i]) != 0 ||
		    (link->port = uroce_port_open_for_switch(
			     conf->ports[i], MAX_FRAMES / conf->port_count)) == NULL)
			return errno;
		uroce_switch_port_init(&link->queues);
		STAILQ_INIT(&link->in_flight);
		live->ports[live->fabric.port_count++] = &link->queues;
	}
	return 0;
}

int
uroce_live_switch_run(const struct uroce_live_switch_conf *conf,
		      struct uroce_live_switch_totals *totals)
{
	struct live *live = calloc(1, sizeof(*live));
	int error;

	if (live == NULL)
		return uroce_fail(ENOMEM, "no memory for a switch");
	*totals = (struct uroce_live_switch_totals){0};
	live->conf = conf;
	live->totals = totals;
	live->rng.state = conf->seed;
	live->fabric = (struct uroce_switch){conf->fabric, &live->rng, 0, live->ports};
	live->fabric.conf.headroom = BURST * UROCE_MAX_FRAME;
	STAILQ_INIT(&live->spare);
	for (size_t i = 0; i < MAX_FRAMES; i++)
		STAILQ_INSERT_TAIL(&live->spare, &live->frames[i].queued, link);
	if ((error = uroce_eal_init(NULL)) == 0 && (error = open_ports(live)) == 0) {
		conf->on_ready();
		run(live);
	}
	totals->drops = live->fabric.drops;
	totals->marks = live->fabric.marks;
	totals->pauses = live->fabric.pauses;
	/* The frames that are left go with their ports' pools. */
	while (live->fabric.port_count != 0)
		uroce_port_close(live->links[--live->fabric.port_count].port);
	free(live);
	return error;
}
