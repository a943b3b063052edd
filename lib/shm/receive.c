/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Receiving from a wire's peers. Only those that have sent something lately are polled. The others
 * are quiet: they signal when they have a frame, so they cost a pass nothing.
 */
#include "device/context.h"
#include "shm/peer.h"

#define QUIET_AFTER_NS (10 * UROCE_MS)
/* Another process may overwrite our signal. So one quiet peer is looked at in this many passes. */
#define POLLS_FOR_A_QUIET_PEER 256
#define SERVICE_MASK 0xe0

/*
 * Whether the frame's sender has the QP that the frame claims to come from. A frame that the lane
 * would refuse anyway passes, so that it is counted for its true fault.
 */
static uroce_always_inline bool
is_genuine(const struct uroce_shm_wire *wire, const struct uroce_shm_peer *peer,
	   const struct uroce_frame *frame, bool is_infiniband)
{
	const uint8_t *bth = is_infiniband ? uroce_lrh_bth(frame) : uroce_shm_bth(frame), *deth;
	const struct uroce_core_qp *qp;

	if (uroce_unlikely(bth == NULL))
		return true;
	if ((bth[0] & SERVICE_MASK) != UROCE_UD) {
		qp = uroce_lane_find_qp(wire->lane,
					uroce_get32(bth + UROCE_BTH_QPN) & UROCE_24_BITS);
		return qp == NULL || qp->type == IBV_QPT_UD || qp->state < IBV_QPS_RTR ||
		       uroce_shm_owner(wire->directory, uroce_qp_dest_qpn(qp)) == peer->id;
	}
	deth = bth + UROCE_BTH_LEN;
	if (deth + UROCE_DETH_LEN > frame->data + frame->len)
		return true;
	return (peer->is_privileged || !(uroce_get32(deth) & UROCE_QKEY_CONTROLLED)) &&
	       uroce_shm_owner(wire->directory, uroce_get32(deth + sizeof(uint32_t))) == peer->id;
}

/* May destroy the peer. */
static uroce_always_inline unsigned int
receive_from(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, struct uroce_frame *frames,
	     unsigned int room, bool is_infiniband)
{
	struct uroce_counters *counters = &wire->lane->core.counters;
	unsigned int count = 0;
	int len = 0;

	uroce_shm_prefetch(&peer->rx);
	/*
	 * A frame that is dropped uses up room too, so that a flood of them cannot hold the pass.
	 */
	while (room-- > 0 &&
	       (len = uroce_shm_get(&peer->rx, frames[count].data, UROCE_MAX_FRAME)) > 0) {
		frames[count].len = len;
		if (uroce_likely(is_genuine(wire, peer, &frames[count], is_infiniband)) ||
		    (peer->id == UROCE_SHM_DAEMON && wire->directory->has_switch)) {
			count++;
		} else {
			counters->rx_packets++;
			counters->drop_wrong_address++;
		}
	}
	peer->heard_ns = uroce_shm_now(wire);
	uroce_shm_prepare_to_put(&peer->tx);
	uroce_shm_release(&peer->rx);
	if (uroce_shm_producer_awaits_room(&peer->rx))
		uroce_shm_peer_wake(wire, peer, UROCE_SHM_WAKE_SIGNAL);
	if (uroce_unlikely(len < 0)) {
		counters->drop_bad_length++;
		uroce_shm_peer_cut_off(wire, peer);
	} else if (TAILQ_NEXT(peer, rx_link) != NULL && count != 0) {
		/* It goes behind the others, so that a busy peer cannot starve them. */
		uroce_shm_peer_set_polled(wire, peer, true);
	}
	return count;
}

/*
 * A peer clears our request for a signal when it sends one. That may come after we have taken the
 * frame and made the peer quiet again, so a quiet peer with no request must be polled too.
 */
static bool
wake_if_active(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	if (!uroce_shm_has_record(&peer->rx) &&
	    atomic_load_explicit(&peer->rx.ring->wants_frames, memory_order_relaxed) != 0)
		return false;
	uroce_shm_peer_set_polled(wire, peer, true);
	return true;
}

static void
look_at_quiet_peers(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer, *next;

	wire->signal_seen = wire->signals[wire->id].word;
	for (peer = TAILQ_FIRST(&wire->quiet); peer != NULL; peer = next) {
		next = TAILQ_NEXT(peer, rx_link);
		wake_if_active(wire, peer);
	}
}

static uroce_cold void
tidy_lists(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer = TAILQ_FIRST(&wire->quiet), *next;

	if (peer != NULL && !wake_if_active(wire, peer))
		uroce_shm_peer_set_polled(wire, peer, false);
	/*
	 * The last is the latest to have sent. It stays, since one ring costs a pass very little.
	 */
	for (peer = TAILQ_FIRST(&wire->polled);
	     peer != NULL && (next = TAILQ_NEXT(peer, rx_link)) != NULL; peer = next)
		if (uroce_shm_now(wire) - peer->heard_ns > QUIET_AFTER_NS && !peer->has_gone &&
		    uroce_shm_await_frames(&peer->rx))
			uroce_shm_peer_set_polled(wire, peer, false);
}

bool
uroce_shm_poll(struct uroce_shm_wire *wire)
{
	const struct uroce_shm_peer *peer;

	if (uroce_unlikely(atomic_load_explicit(&wire->signals[wire->id].word,
						memory_order_relaxed) != wire->signal_seen))
		look_at_quiet_peers(wire);
	if (uroce_unlikely(++wire->polls % POLLS_FOR_A_QUIET_PEER == 0))
		tidy_lists(wire);
	if (uroce_unlikely(!TAILQ_EMPTY(&wire->held) ||
			   uroce_shm_now(wire) >= wire->untaken_due_ns))
		uroce_shm_resume_sending(wire);
	TAILQ_FOREACH(peer, &wire->polled, rx_link)
		if (uroce_shm_has_record(&peer->rx) || uroce_unlikely(peer->has_gone))
			return true;
	return false;
}

static unsigned int
receive_infiniband(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer,
		   struct uroce_frame *frames, unsigned int room)
{
	if (wire->paused_hosts >> wire->directory->hosts[peer->id] % UROCE_MAX_TENANTS & 1)
		return 0;
	return receive_from(wire, peer, frames, room, true);
}

unsigned int
uroce_shm_receive(struct uroce_shm_wire *wire, struct uroce_frame *frames, unsigned int room)
{
	struct uroce_shm_peer *peer, *next, *last;
	unsigned int count = 0;

	last = TAILQ_LAST(&wire->polled, uroce_shm_peers);
	for (peer = TAILQ_FIRST(&wire->polled); peer != NULL && count < room; peer = next) {
		next = peer != last ? TAILQ_NEXT(peer, rx_link) : NULL;
		if (uroce_shm_has_record(&peer->rx))
			count += uroce_unlikely(wire->is_infiniband)
					 ? receive_infiniband(wire, peer, frames + count,
							      room - count)
					 : receive_from(wire, peer, frames + count, room - count,
							false);
		else if (uroce_unlikely(peer->has_gone))
			uroce_shm_peer_destroy(wire, peer);
	}
	return count;
}

bool
uroce_shm_listen(struct uroce_shm_wire *wire)
{
	struct uroce_shm_peer *peer;

	look_at_quiet_peers(wire);
	while ((peer = TAILQ_FIRST(&wire->polled)) != NULL) {
		if (peer->has_gone || !uroce_shm_await_frames(&peer->rx))
			return false;
		uroce_shm_peer_set_polled(wire, peer, false);
	}
	return uroce_shm_listen_for_room(wire);
}
