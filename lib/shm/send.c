/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending to a wire's peers, and holding back what they have no room for. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/peer.h"

/* What all of a lane's rings to its peers may take. Each has an equal share, within its bounds. */
#define BYTES_FOR_ALL_RINGS (3 * UROCE_SHM_RING_BYTES)
#define SHARE_UNIT 4096

/*
 * A UD QP has many peers, so it waits for one of them only this long. Further datagrams for that
 * peer are then kept up to the second limit, and dropped beyond it.
 */
#define STUCK_AFTER_NS (250 * UROCE_MS)
#define MAX_WAITING 1024

/*
 * A program that has stopped polling does not say so. If it leaves a frame in its ring for this
 * long, its progress thread is woken. That interrupts a program which is only busy between two
 * polls, so it is done soon only for one-sided requests, whose target may never poll. The peer also
 * gets time for the largest burst that it has been sent lately, which it may still be working on.
 */
#define ONE_SIDED_PATIENCE_NS (5 * UROCE_US)
#define PATIENCE_NS (100 * UROCE_US)
#define PATIENCE_NS_PER_BYTE 2

/* A peer is late if a frame has waited for the first, and counts as late for the second after. */
#define LATE_AFTER_NS (10 * UROCE_MS)
#define LATE_FOR_NS (50 * UROCE_MS)

static uint32_t
ring_share(const struct uroce_shm_wire *wire)
{
	uint32_t share = BYTES_FOR_ALL_RINGS / UROCE_MAX(wire->destinations, 1) & -SHARE_UNIT;

	return UROCE_MIN(UROCE_MAX(share, UROCE_SHM_MIN_RING_BYTES), UROCE_SHM_RING_BYTES);
}

static void
watch(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, uint64_t patience_ns)
{
	if (peer->untaken_ns == 0) {
		peer->untaken_ns = uroce_shm_now(wire);
		peer->patience_ns = patience_ns;
		peer->burst_bytes = 0;
		TAILQ_INSERT_TAIL(&wire->untaken, peer, untaken_link);
	}
	peer->patience_ns = UROCE_MIN(peer->patience_ns, patience_ns);
	peer->burst_bytes = UROCE_MAX(peer->burst_bytes, peer->unpublished_bytes);
	wire->untaken_due_ns = UROCE_MIN(wire->untaken_due_ns, uroce_shm_now(wire) + patience_ns);
}

static void
unwatch(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	if (peer->untaken_ns != 0)
		TAILQ_REMOVE(&wire->untaken, peer, untaken_link);
	peer->untaken_ns = 0;
}

static void
publish(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, uint64_t patience_ns)
{
	bool is_woken;

	if (peer->tx.unpublished == NULL)
		return;
	uroce_shm_publish(&peer->tx);
	is_woken = uroce_shm_consumer_awaits_frames(&peer->tx) &&
		   uroce_shm_peer_wake(wire, peer, UROCE_SHM_WAKE_SIGNAL);
	/* The daemon always polls or listens. */
	if (!is_woken && peer->id != UROCE_SHM_DAEMON &&
	    (patience_ns < PATIENCE_NS || !wire->shares_cpu))
		watch(wire, peer, patience_ns);
	peer->unpublished_bytes = 0;
}

/* Returns when to look again; UROCE_NEVER if the peer has taken everything, or has been woken. */
static uint64_t
check_taken(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	uint64_t now_ns = uroce_shm_now(wire), consumed;
	uint64_t patience_ns =
		UROCE_MIN(peer->patience_ns + (uint64_t)peer->burst_bytes * PATIENCE_NS_PER_BYTE,
			  PATIENCE_NS);
	/* A peer that sends is making passes. That saves reading a line which the peer writes. */
	uint64_t due_ns = UROCE_MAX(peer->untaken_ns, peer->heard_ns) + patience_ns;
	bool is_overdue = now_ns > due_ns + PATIENCE_NS;

	if (now_ns < due_ns)
		return due_ns;
	consumed = uroce_shm_consumed(&peer->tx);
	if (consumed >= peer->tx.at.position)
		return UROCE_NEVER;
	/* A peer that stays in a pass is stopped, or has no CPU. Its thread will look by itself. */
	if (atomic_load_explicit(&wire->signals[peer->id].is_running, memory_order_relaxed))
		return is_overdue ? UROCE_NEVER : now_ns + ONE_SIDED_PATIENCE_NS;
	if (consumed == peer->consumed || is_overdue) {
		wire->was_overdue |= is_overdue;
		uroce_shm_peer_wake(wire, peer, UROCE_SHM_WAKE_URGENT);
		return UROCE_NEVER;
	}
	peer->consumed = consumed;
	peer->untaken_ns = now_ns;
	peer->burst_bytes /= 2;
	return now_ns + patience_ns;
}

static void
check_untaken(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer, *next;

	wire->untaken_due_ns = UROCE_NEVER;
	for (peer = TAILQ_FIRST(&wire->untaken); peer != NULL; peer = next) {
		uint64_t due_ns = check_taken(wire, peer);

		next = TAILQ_NEXT(peer, untaken_link);
		wire->untaken_due_ns = UROCE_MIN(wire->untaken_due_ns, due_ns);
		if (due_ns == UROCE_NEVER)
			unwatch(wire, peer);
	}
}

bool
uroce_shm_is_all_taken(const struct uroce_shm_wire *wire)
{
	const struct uroce_shm_peer *peer;

	TAILQ_FOREACH(peer, &wire->untaken, untaken_link)
		if (uroce_shm_consumed(&peer->tx) < peer->tx.at.position)
			return false;
	return true;
}

void
uroce_shm_wake_untaken(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer;

	while ((peer = TAILQ_FIRST(&wire->untaken)) != NULL) {
		if (uroce_shm_consumed(&peer->tx) < peer->tx.at.position)
			uroce_shm_peer_wake(wire, peer, UROCE_SHM_WAKE_URGENT);
		unwatch(wire, peer);
	}
}

static uroce_cold void
keep(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, const struct uroce_frame *frame)
{
	struct uroce_shm_waiting *copy =
		peer->waiting_count < MAX_WAITING ? malloc(sizeof(*copy) + frame->len) : NULL;

	if (copy == NULL) {
		wire->lane->core.counters.drop_port_stalled++;
		return;
	}
	copy->len = frame->len;
	memcpy(copy->data, frame->data, frame->len);
	STAILQ_INSERT_TAIL(&peer->waiting, copy, link);
	if (peer->waiting_count++ != 0)
		return;
	peer->held_ns = uroce_shm_now(wire);
	TAILQ_INSERT_TAIL(&wire->held, peer, held_link);
	wire->lane->transport.holds_peers = true;
}

static void
free_first_waiting(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	struct uroce_shm_waiting *copy = STAILQ_FIRST(&peer->waiting);

	STAILQ_REMOVE_HEAD(&peer->waiting, link);
	free(copy);
	peer->held_ns = uroce_shm_now(wire);
	if (--peer->waiting_count != 0)
		return;
	peer->is_stuck = false;
	TAILQ_REMOVE(&wire->held, peer, held_link);
	wire->lane->transport.holds_peers = !TAILQ_EMPTY(&wire->held);
	uroce_transport_unblock(&wire->lane->transport);
}

void
uroce_shm_stop_sending(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	wire->lane->core.counters.drop_no_qp += peer->waiting_count;
	while (peer->waiting_count != 0)
		free_first_waiting(wire, peer);
	unwatch(wire, peer);
}

/* A request for room is made before the last attempt, so that one of the two succeeds. */
static bool
put_or_await_room(struct uroce_shm_producer *tx, const struct uroce_shm_waiting *copy)
{
	if (uroce_shm_put(tx, copy->data, copy->len))
		return true;
	if (atomic_load_explicit(&tx->at.ring->wants_room, memory_order_relaxed) != 0)
		return false;
	uroce_shm_await_room(tx);
	return uroce_shm_put(tx, copy->data, copy->len);
}

static void
send_waiting(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, bool will_sleep)
{
	const struct uroce_shm_waiting *copy;

	peer->tx.limit = ring_share(wire);
	for (unsigned int i = 0;
	     i < 2 * UROCE_BURST && (copy = STAILQ_FIRST(&peer->waiting)) != NULL &&
	     (will_sleep ? put_or_await_room(&peer->tx, copy)
			 : uroce_shm_put(&peer->tx, copy->data, copy->len));
	     i++)
		free_first_waiting(wire, peer);
	publish(wire, peer, PATIENCE_NS);
}

void
uroce_shm_resume_sending(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer, *next;

	for (peer = TAILQ_FIRST(&wire->held); peer != NULL; peer = next) {
		next = TAILQ_NEXT(peer, held_link);
		if (peer->memory != NULL)
			send_waiting(wire, peer, false);
		else if (!peer->is_link_requested)
			peer->is_link_requested = wire->hooks->request_link(wire, peer->id);
		if (peer->waiting_count != 0 && !peer->is_stuck &&
		    uroce_shm_now(wire) - peer->held_ns >= STUCK_AFTER_NS) {
			peer->is_stuck = true;
			uroce_transport_unblock(&wire->lane->transport);
		}
	}
	if (uroce_shm_now(wire) >= wire->untaken_due_ns)
		check_untaken(wire);
}

bool
uroce_shm_listen_for_room(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer;

	TAILQ_FOREACH(peer, &wire->held, held_link) {
		uint32_t before = peer->waiting_count;

		if (peer->memory != NULL)
			send_waiting(wire, peer, true);
		if (peer->waiting_count != before)
			return false;
	}
	return true;
}

/* The peer to send to, which may have no link yet. NULL if the frame is to be dropped. */
static struct uroce_shm_peer *
destination(struct uroce_shm_wire *wire, uint16_t id)
{
	struct uroce_shm_peer *peer = wire->by_id[id];

	if (uroce_unlikely(peer == NULL)) {
		if (id == wire->id || wire->hooks->request_link == NULL ||
		    (peer = uroce_shm_peer_create(wire, id)) == NULL)
			return NULL;
		peer->is_link_requested = wire->hooks->request_link(wire, id);
	}
	if (uroce_unlikely(!peer->is_destination)) {
		peer->is_destination = true;
		wire->destinations++;
	}
	peer->tx.limit = ring_share(wire);
	return peer->has_gone ? NULL : peer;
}

static uroce_always_inline void
put(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, const struct uroce_frame *frame)
{
	if (uroce_unlikely(peer->waiting_count != 0 || peer->memory == NULL ||
			   !uroce_shm_put(&peer->tx, frame->data, frame->len)))
		keep(wire, peer, frame);
	else
		peer->unpublished_bytes += frame->len;
}

void
uroce_shm_send_to(struct uroce_shm_wire *wire, uint16_t id, const struct uroce_frame *frame)
{
	struct uroce_shm_peer *peer = destination(wire, id);

	if (peer != NULL) {
		put(wire, peer, frame);
		publish(wire, peer, PATIENCE_NS);
	}
}

static uroce_cold void
send_multicast(struct uroce_shm_wire *wire, const struct uroce_frame *frame)
{
	if (wire->directory->has_switch) {
		uroce_shm_send_to(wire, UROCE_SHM_DAEMON, frame);
		return;
	}
	for (unsigned int word = 0; word < UROCE_DIM(wire->directory->multicast); word++)
		for (uint64_t bits = wire->directory->multicast[word]; bits != 0; bits &= bits - 1)
			uroce_shm_send_to(wire, 64 * word + __builtin_ctzll(bits), frame);
}

/* The lane that takes our frames for that QP: its owner, or the switch. */
static inline uint16_t
next_hop(const struct uroce_shm_wire *wire, uint32_t qpn)
{
	uint64_t switched = atomic_load_explicit(wire->switched, memory_order_relaxed);
	uint16_t owner = uroce_shm_owner(wire->directory, qpn);

	if (uroce_unlikely(switched != 0) && (switched >> wire->directory->hosts[owner] & 1))
		return UROCE_SHM_DAEMON;
	return owner;
}

static inline bool
is_one_sided(uint8_t opcode)
{
	uint8_t op = uroce_opcodes[opcode].op;

	return op >= UROCE_OP_WRITE && op <= UROCE_OP_ATOMIC_WRITE;
}

static uroce_always_inline uint16_t
next_hop_by_lid(struct uroce_shm_wire *wire, const struct uroce_frame *frame, uint16_t id)
{
	unsigned int host = wire->directory->hosts[id] % UROCE_MAX_TENANTS;

	if (id == UROCE_SHM_DAEMON || uroce_lrh_dlid(frame->data) != wire->directory->lids[host])
		return UROCE_SHM_DAEMON;
	wire->sent_to[host].packets++;
	wire->sent_to[host].bytes += frame->len - UROCE_VCRC_LEN;
	return id;
}

static uroce_always_inline void
send_frames(struct uroce_shm_wire *wire, const struct uroce_frame *frames, unsigned int count,
	    bool is_infiniband)
{
	struct uroce_shm_peer *peer = NULL;
	uint64_t patience_ns = PATIENCE_NS;

	for (const struct uroce_frame *frame = frames; frame < frames + count; frame++) {
		const uint8_t *bth = is_infiniband ? uroce_lrh_bth(frame) : uroce_shm_bth(frame);
		/* Only a frame that was corrupted on purpose can lack a BTH. */
		uint32_t qpn = bth != NULL ? uroce_get32(bth + UROCE_BTH_QPN) & UROCE_24_BITS : 0;
		uint16_t id = next_hop(wire, qpn);

		if (uroce_unlikely(qpn == UROCE_MULTICAST_QPN)) {
			send_multicast(wire, frame);
			continue;
		}
		if (is_infiniband)
			id = next_hop_by_lid(wire, frame, id);
		if (peer == NULL || peer->id != id) {
			if (peer != NULL)
				publish(wire, peer, patience_ns);
			patience_ns = PATIENCE_NS;
			peer = destination(wire, id);
		}
		if (uroce_unlikely(peer == NULL)) {
			wire->lane->core.counters.drop_no_qp++;
			continue;
		}
		put(wire, peer, frame);
		if (bth != NULL && is_one_sided(bth[0]))
			patience_ns = ONE_SIDED_PATIENCE_NS;
	}
	if (peer != NULL)
		publish(wire, peer, patience_ns);
}

void
uroce_shm_send(struct uroce_shm_wire *wire, const struct uroce_frame *frames, unsigned int count)
{
	if (uroce_unlikely(wire->is_infiniband))
		send_frames(wire, frames, count, true);
	else
		send_frames(wire, frames, count, false);
}

bool
uroce_shm_has_unsent(const struct uroce_shm_wire *wire)
{
	const struct uroce_shm_peer *peer;

	TAILQ_FOREACH(peer, &wire->held, held_link)
		if (!peer->is_stuck)
			return true;
	return false;
}

bool
uroce_shm_is_held(const struct uroce_peers *peers, uint32_t qpn, bool is_datagram)
{
	const struct uroce_shm_wire *wire = (const struct uroce_shm_wire *)peers;
	const struct uroce_shm_peer *peer = wire->by_id[next_hop(wire, qpn)];

	if (qpn == UROCE_MULTICAST_QPN)
		return uroce_shm_has_unsent(wire);
	return peer != NULL && peer->waiting_count != 0 && !(is_datagram && peer->is_stuck);
}

/*
 * A frame that merely waits in the ring proves nothing, since other QPs may keep the ring from ever
 * being empty. So the peer is late only if it has not passed a mark that was set some time ago.
 */
bool
uroce_shm_is_late(struct uroce_peers *peers, uint32_t qpn)
{
	struct uroce_shm_wire *wire = (struct uroce_shm_wire *)peers;
	struct uroce_shm_peer *peer = wire->by_id[next_hop(wire, qpn)];
	uint64_t now_ns = uroce_shm_now(wire), consumed;

	if (peer == NULL || peer->memory == NULL || peer->has_gone)
		return false;
	consumed = uroce_shm_consumed(&peer->tx);
	if (consumed > peer->mark || consumed >= peer->tx.at.position) {
		peer->mark = peer->tx.at.position;
		peer->mark_ns = now_ns;
	} else if (now_ns - peer->mark_ns > LATE_AFTER_NS) {
		peer->late_ns = now_ns;
		uroce_shm_peer_wake(wire, peer, UROCE_SHM_WAKE_URGENT);
	}
	return peer->late_ns != 0 && now_ns - peer->late_ns < LATE_FOR_NS;
}

uint64_t
uroce_shm_deadline(const struct uroce_shm_wire *wire)
{
	uint64_t due_ns = wire->untaken_due_ns;
	const struct uroce_shm_peer *peer;

	TAILQ_FOREACH(peer, &wire->held, held_link)
		if (peer->memory == NULL && !peer->is_link_requested)
			due_ns = UROCE_MIN(due_ns, uroce_shm_now(wire) + UROCE_MS);
		else if (!peer->is_stuck)
			due_ns = UROCE_MIN(due_ns, peer->held_ns + STUCK_AFTER_NS);
	return due_ns;
}

void
uroce_shm_trim(struct uroce_shm_wire *wire)
{
	uint32_t keep_bytes = uroce_align_up(ring_share(wire), sysconf(_SC_PAGESIZE));

	for (unsigned int id = 0; id < UROCE_SHM_LANES; id++) {
		struct uroce_shm_peer *peer = wire->by_id[id];

		if (peer == NULL || peer->tx.used <= keep_bytes ||
		    uroce_shm_consumed(&peer->tx) != peer->tx.at.position)
			continue;
		madvise((uint8_t *)peer->tx.at.ring + keep_bytes, UROCE_SHM_RING_BYTES - keep_bytes,
			MADV_REMOVE);
		/* The next record then starts a new lap. */
		peer->tx.end = peer->tx.used = 0;
	}
}
