/* SPDX-License-Identifier: BSD-3-Clause */

/* Another lane, as a wire knows it. */
#ifndef UROCE_SHM_PEER_H
#define UROCE_SHM_PEER_H

#include "shm/wire.h"

/* A copy of a frame for which the ring had no room. */
struct uroce_shm_waiting {
	STAILQ_ENTRY(uroce_shm_waiting) link;
	uint32_t len;
	uint8_t data[];
};

struct uroce_shm_peer {
	struct uroce_shm_cursor rx;
	struct uroce_shm_producer tx;
	void *memory; /* the link's; NULL while it is being asked for, or if the peer is cut off */
	uint16_t id;
	bool is_link_requested;
	bool is_privileged;
	bool is_destination; /* counted in the wire's `destinations` */
	bool has_gone;
	bool is_polled;
	uint64_t heard_ns;		     /* when a frame last came from it */
	TAILQ_ENTRY(uroce_shm_peer) rx_link; /* in `polled` or `quiet` */

	/* The peer is in `held` while any frames wait. */
	uint32_t waiting_count;
	STAILQ_HEAD(, uroce_shm_waiting) waiting;
	uint64_t held_ns; /* when it was first held, or last took one of those frames */
	bool is_stuck;	  /* that was so long ago that datagrams no longer wait for it */
	TAILQ_ENTRY(uroce_shm_peer) held_link;

	/* The peer is in `untaken` while `untaken_ns` is not 0. */
	uint64_t untaken_ns;  /* since when it has been watched */
	uint64_t patience_ns; /* how long it may leave its frames before it is woken */
	uint32_t burst_bytes, unpublished_bytes;
	uint64_t consumed; /* its position in `tx`, as last seen */
	TAILQ_ENTRY(uroce_shm_peer) untaken_link;

	/* For telling a stopped peer from a QP that does not answer. */
	uint64_t mark, mark_ns; /* our position in `tx` at some time */
	uint64_t late_ns;	/* when it was last found not to have passed the mark; or 0 */
};

static inline uint64_t
uroce_shm_now(const struct uroce_shm_wire *wire)
{
	return wire->lane->core.now_ns;
}

/* wire.c */

/* A peer with no link yet. Returns NULL if there is no memory. */
struct uroce_shm_peer *uroce_shm_peer_create(struct uroce_shm_wire *wire, uint16_t id);
void uroce_shm_peer_destroy(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer);
/* For a peer that has corrupted its ring. It may destroy the peer. */
void uroce_shm_peer_cut_off(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer);
/* Returns whether the peer is sure to make a pass now. */
bool uroce_shm_peer_wake(struct uroce_shm_wire *wire, const struct uroce_shm_peer *peer,
			 enum uroce_shm_wake why);
/* Moves a linked peer to the end of `polled` or of `quiet`. */
void uroce_shm_peer_set_polled(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer,
			       bool polled);

/* send.c */

/* Sends the waiting frames that now have room, and wakes the peers that have left ours untaken. */
void uroce_shm_resume_sending(struct uroce_shm_wire *wire);
/* Has the held peers signal when they have room. Returns false if one has some already. */
bool uroce_shm_listen_for_room(struct uroce_shm_wire *wire);
/* Drops the frames that wait for the peer, and stops watching it. */
void uroce_shm_stop_sending(struct uroce_shm_wire *wire, struct uroce_shm_peer *peer);
bool uroce_shm_is_held(const struct uroce_peers *peers, uint32_t qpn, bool is_datagram);
bool uroce_shm_is_late(struct uroce_peers *peers, uint32_t qpn);

#endif
