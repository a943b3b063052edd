/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The shared-memory wire, which joins one lane to the lanes of other processes. Two lanes that talk
 * have a link: one memfd, with a ring for each direction. So a ring says who has sent a frame.
 *
 * The wire loses nothing. A frame that finds its ring full waits in the sender's memory, and the
 * transport holds back the QPs that send to that peer. The other QPs go on.
 *
 * Only the thread that runs the lane calls these functions, and none of them blocks.
 */
#ifndef UROCE_SHM_WIRE_H
#define UROCE_SHM_WIRE_H

#include "shm/directory.h"
#include "shm/ring.h"

/* The ring from the lane with the lower number comes first. */
#define UROCE_SHM_LINK_BYTES (2 * (size_t)UROCE_SHM_RING_BYTES)

struct uroce_shm_wire;

/* What a wire needs of its owner. */
struct uroce_shm_hooks {
	/*
	 * There are frames for a lane that has no link yet. The answer, at some later time, is
	 * uroce_shm_link() or uroce_shm_unlink(). If it returns false, it is called again later. If
	 * it is NULL, such frames are dropped.
	 */
	bool (*request_link)(struct uroce_shm_wire *wire, uint16_t peer);
	/* The wire has finished with a link's memory. */
	void (*free_link)(struct uroce_shm_wire *wire, void *memory);
	/* The daemon sleeps on descriptors, and not on its signal. */
	void (*wake_daemon)(struct uroce_shm_wire *wire);
};

/* What has gone straight to a host, which the ports on its way must count all the same. */
struct uroce_shm_traffic {
	uint64_t packets, bytes;
};

TAILQ_HEAD(uroce_shm_peers, uroce_shm_peer);

struct uroce_shm_wire {
	struct uroce_peers peers; /* what the transport asks */
	struct uroce_lane *lane;
	const struct uroce_shm_directory *directory;
	struct uroce_shm_signal *signals;
	const struct uroce_shm_hooks *hooks;
	const _Atomic uint64_t *switched;  /* our host's word in the directory */
	struct uroce_shm_traffic *sent_to; /* by host. Only a program's lane on InfiniBand has it */
	uint64_t paused_hosts; /* on InfiniBand, the switch leaves their frames in the rings */
	bool is_infiniband;
	uint16_t id;
	uint16_t destinations; /* the peers that have been sent to */
	uint32_t signal_seen;  /* our signal's word, when the quiet peers were last looked at */
	uint32_t polls;

	/* Each linked peer is in one of these. A quiet peer signals when it has a frame for us. */
	struct uroce_shm_peers polled, quiet;
	struct uroce_shm_peers held;	/* those for which frames are waiting for room or a link */
	struct uroce_shm_peers untaken; /* those that may not have taken our latest frames */
	uint64_t untaken_due_ns;	/* when one of those is next to be looked at */
	bool was_overdue; /* a peer was woken late, for want of a pass. The owner clears it */
	/* Then a peer that leaves a message in its ring is probably just waiting for a CPU. */
	bool shares_cpu;
	struct uroce_shm_peer *by_id[UROCE_SHM_LANES];
};

/* Returns the BTH of a frame, or NULL if it is too short for one. It checks nothing else. */
static inline const uint8_t *
uroce_shm_bth(const struct uroce_frame *frame)
{
	uint32_t at = UROCE_ETH_LEN;
	uint16_t type;

	if (uroce_unlikely(frame->len < UROCE_ETH_LEN + UROCE_VLAN_LEN))
		return NULL;
	type = uroce_get16(frame->data + UROCE_ETH_TYPE);
	if (uroce_unlikely(type == UROCE_ETHERTYPE_VLAN)) {
		type = uroce_get16(frame->data + UROCE_ETH_TYPE + UROCE_VLAN_LEN);
		at += UROCE_VLAN_LEN;
	}
	at += uroce_network_len(type == UROCE_ETHERTYPE_IPV4   ? UROCE_FRAMING_IPV4
				: type == UROCE_ETHERTYPE_IPV6 ? UROCE_FRAMING_IPV6
							       : UROCE_FRAMING_GRH);
	/* The shortest packet has a BTH and an ICRC. */
	return at + UROCE_BTH_LEN + UROCE_ICRC_LEN <= frame->len ? frame->data + at : NULL;
}

/* Becomes the `peers` of the lane's transport. */
void uroce_shm_wire_init(struct uroce_shm_wire *wire, struct uroce_lane *lane, uint16_t id,
			 const struct uroce_shm_directory *directory,
			 struct uroce_shm_signal *signals, const struct uroce_shm_hooks *hooks);
/* Frees all that the wire holds. Frames that are sent on it afterwards find no links. */
void uroce_shm_wire_unlink_all(struct uroce_shm_wire *wire);

/*
 * Takes a link's memory over, even if it returns false for want of memory. Only a privileged peer
 * may send to a controlled Q_Key.
 */
bool uroce_shm_link(struct uroce_shm_wire *wire, uint16_t peer, void *memory, bool is_privileged);

/* The peer has gone. The frames that it has left are still received. */
void uroce_shm_unlink(struct uroce_shm_wire *wire, uint16_t id);

/* Copies each frame to the lanes that it is for. The frames were built by this lane. */
void uroce_shm_send(struct uroce_shm_wire *wire, const struct uroce_frame *frames,
		    unsigned int count);

/* For a switch: copies a frame to that one lane. */
void uroce_shm_send_to(struct uroce_shm_wire *wire, uint16_t id, const struct uroce_frame *frame);

/*
 * Returns whether there may be frames to receive. Each pass must call this, because it also sends
 * the frames that have been waiting.
 */
bool uroce_shm_poll(struct uroce_shm_wire *wire);

/*
 * Copies up to `room` frames into the buffers of `frames`, which hold UROCE_MAX_FRAME bytes each,
 * and returns how many. A sender cannot change a frame after that.
 */
unsigned int uroce_shm_receive(struct uroce_shm_wire *wire, struct uroce_frame *frames,
			       unsigned int room);

/* Before the lane sleeps: has every peer signal it. Returns false if a frame is waiting already. */
bool uroce_shm_listen(struct uroce_shm_wire *wire);

/* Whether that still holds, so that it need not be called again. */
static inline bool
uroce_shm_is_listening(const struct uroce_shm_wire *wire)
{
	return TAILQ_EMPTY(&wire->polled) && TAILQ_EMPTY(&wire->held);
}

/* When a pass is next needed, if no signal comes first. */
uint64_t uroce_shm_deadline(const struct uroce_shm_wire *wire);

/* Whether the peers have taken all that they were sent, or have been woken for it. */
bool uroce_shm_is_all_taken(const struct uroce_shm_wire *wire);

/* Wakes those that have not, without the usual patience. */
void uroce_shm_wake_untaken(struct uroce_shm_wire *wire);

/* Whether frames wait for a peer that is still likely to take them. */
bool uroce_shm_has_unsent(const struct uroce_shm_wire *wire);

/* Frees the pages of empty rings that lie beyond their present share of the lane's memory. */
void uroce_shm_trim(struct uroce_shm_wire *wire);

#endif
