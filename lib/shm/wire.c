/* SPDX-License-Identifier: BSD-3-Clause */

/* A wire's peers, from their linking to their end. */
#include <stdlib.h>

#include "shm/peer.h"

static bool
is_own(const struct uroce_peers *peers, uint32_t qpn)
{
	const struct uroce_shm_wire *wire = (const struct uroce_shm_wire *)peers;

	return uroce_shm_owner(wire->directory, qpn) == wire->id;
}

void
uroce_shm_wire_init(struct uroce_shm_wire *wire, struct uroce_lane *lane, uint16_t id,
		    const struct uroce_shm_directory *directory, struct uroce_shm_signal *signals,
		    const struct uroce_shm_hooks *hooks)
{
	static const _Atomic uint64_t none;

	*wire = (struct uroce_shm_wire){
		.peers = {is_own, uroce_shm_is_held, uroce_shm_is_late},
		.lane = lane,
		.directory = directory,
		.signals = signals,
		.hooks = hooks,
		.switched =
			id != UROCE_SHM_DAEMON ? &directory->switched[directory->hosts[id]] : &none,
		.is_infiniband = lane->device->conf.network == UROCE_NETWORK_INFINIBAND,
		.id = id,
		.untaken_due_ns = UROCE_NEVER,
	};
	TAILQ_INIT(&wire->polled);
	TAILQ_INIT(&wire->quiet);
	TAILQ_INIT(&wire->held);
	TAILQ_INIT(&wire->untaken);
	lane->transport.peers = &wire->peers;
}

void
uroce_shm_wire_unlink_all(struct uroce_shm_wire *wire)
{
	for (unsigned int id = 0; id < UROCE_SHM_LANES; id++)
		if (wire->by_id[id] != NULL)
			uroce_shm_peer_destroy(wire, wire->by_id[id]);
}

struct uroce_shm_peer *
uroce_shm_peer_create(struct uroce_shm_wire *wire, uint16_t id)
{
	struct uroce_shm_peer *peer = calloc(1, sizeof(*peer));

	if (peer != NULL) {
		peer->id = id;
		STAILQ_INIT(&peer->waiting);
	}
	return wire->by_id[id] = peer;
}

static struct uroce_shm_peers *
list_of(struct uroce_shm_wire *wire, const struct uroce_shm_peer *peer)
{
	return peer->is_polled ? &wire->polled : &wire->quiet;
}

static void
free_link(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	uroce_shm_stop_sending(wire, peer);
	if (peer->memory != NULL) {
		TAILQ_REMOVE(list_of(wire, peer), peer, rx_link);
		wire->hooks->free_link(wire, peer->memory);
	}
	peer->memory = NULL;
}

/* It stays known until it is unlinked, so that no new link is asked for, and frames are dropped. */
void
uroce_shm_peer_cut_off(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	if (peer->has_gone) {
		uroce_shm_peer_destroy(wire, peer);
	} else {
		free_link(wire, peer);
		peer->has_gone = true;
	}
}

void
uroce_shm_peer_destroy(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer)
{
	free_link(wire, peer);
	wire->destinations -= peer->is_destination;
	wire->by_id[peer->id] = NULL;
	free(peer);
}

void
uroce_shm_peer_set_polled(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer, bool polled)
{
	TAILQ_REMOVE(list_of(wire, peer), peer, rx_link);
	peer->is_polled = polled;
	TAILQ_INSERT_TAIL(list_of(wire, peer), peer, rx_link);
}

bool
uroce_shm_peer_wake(struct uroce_shm_wire *wire, const struct uroce_shm_peer *peer,
		    enum uroce_shm_wake why)
{
	if (peer->id != UROCE_SHM_DAEMON)
		return uroce_shm_wake(&wire->signals[peer->id], why);
	wire->signals[UROCE_SHM_DAEMON].word++;
	wire->hooks->wake_daemon(wire);
	return true;
}

bool
uroce_shm_link(struct uroce_shm_wire *wire, uint16_t id, void *memory, bool is_privileged)
{
	uint8_t *first = memory, *second = first + UROCE_SHM_RING_BYTES;
	struct uroce_shm_peer *peer = wire->by_id[id];

	/* An earlier lane with the same number may still have frames in its ring. */
	if (peer != NULL && (peer->memory != NULL || peer->has_gone)) {
		uroce_shm_peer_destroy(wire, peer);
		peer = NULL;
	}
	if (peer == NULL && (peer = uroce_shm_peer_create(wire, id)) == NULL) {
		wire->hooks->free_link(wire, memory);
		return false;
	}
	uroce_shm_producer_init(&peer->tx, wire->id < id ? first : second);
	uroce_shm_consumer_init(&peer->rx, wire->id < id ? second : first);
	peer->memory = memory;
	peer->is_privileged = is_privileged;
	peer->is_polled = true;
	peer->heard_ns = uroce_shm_now(wire);
	TAILQ_INSERT_TAIL(&wire->polled, peer, rx_link);
	return true;
}

void
uroce_shm_unlink(struct uroce_shm_wire *wire, uint16_t id)
{
	struct uroce_shm_peer *peer = wire->by_id[id];

	if (peer == NULL)
		return;
	if (peer->memory == NULL) {
		uroce_shm_peer_destroy(wire, peer);
		return;
	}
	/* uroce_shm_receive() destroys it when it finds the ring empty. */
	peer->has_gone = true;
	uroce_shm_stop_sending(wire, peer);
	uroce_shm_peer_set_polled(wire, peer, true);
}
