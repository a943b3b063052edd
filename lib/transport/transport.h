/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * InfiniBand's transport for one lane. It is given packets, buffers and the time, and makes no
 * system call. core/lane.h explains batches, and qp.h has the calls on a QP.
 */

#ifndef UROCE_TRANSPORT_TRANSPORT_H
#define UROCE_TRANSPORT_TRANSPORT_H

#include "cc/window.h"
#include "core/qp.h"
#include "transport/ooo.h"
#include "wire/packet.h"
#include "wire/path.h"

#define UROCE_CNP_SENDERS 256

/* An address handle. The device creates it, and a UD requester reads it. */
struct uroce_ah {
	struct uroce_object object;
	uint32_t pd;
	uint32_t flow_label;
	uint8_t service_level;
	struct uroce_path path;
};

/* A receive completion that must not be shown until the copies of its message are flushed. */
struct uroce_pending_wc {
	struct uroce_qp *qp;
	struct uroce_cq *cq;
	uint32_t first_psn;
	uint32_t last_psn;
	uint32_t unacked_psn; /* of the QP's requester, at the moment that the message ended */
	bool solicited;
	struct ibv_wc wc;
};

/* A packet that no QP sends: a management datagram, or the last ACK of a destroyed QP. */
struct uroce_control_packet {
	STAILQ_ENTRY(uroce_control_packet) link;
	struct uroce_path path;
	struct uroce_headers hdr;
	uint8_t payload[];
};

/* A batch that is set aside while one of its copies waits for the program's memory. */
struct uroce_suspended_batch {
	struct uroce_dirty_list dirty;
	struct uroce_ooo_buffer released;
	uint32_t pending_wc_count;
	struct uroce_pending_wc pending_wcs[UROCE_BURST];
};

/*
 * For a wire that leads to many lanes of the same device, each in a process of its own. They share
 * their addresses, so each is named by the number of any of its QPs.
 */
struct uroce_peers {
	/* Whether the number is this lane's own. */
	bool (*is_own)(const struct uroce_peers *peers, uint32_t qpn);
	/* Whether the wire has no room for frames to that lane. Asked only while `holds_peers`. */
	bool (*is_held)(const struct uroce_peers *peers, uint32_t qpn, bool is_datagram);
	/* Whether the lane is alive, but has lately been leaving our frames untaken. */
	bool (*is_late)(struct uroce_peers *peers, uint32_t qpn);
};

struct uroce_transport {
	struct uroce_core_lane core;
	STAILQ_HEAD(, uroce_control_packet) control_packets;
	uint32_t control_count;
	uint32_t pending_wc_count;
	/* Our own receive queue marks this share of packets as congested, out of UROCE_MARK_ALL. */
	uint32_t marking;
	uint32_t marks_owed;   /* the sum of those shares since the last mark */
	bool control_deferred; /* the control packets have already waited for one burst */
	bool lossless; /* the wire loses nothing, so a silent peer has most likely lost its CPU */
	bool wire_stalled; /* the peer on such a wire is taking no frames */
	uint8_t last_pkey_index;
	uint8_t path_bits;		 /* the bits of a LID that the port's LMC leaves free */
	bool has_cc, controls_datagrams; /* in some traffic class */
	bool holds_peers;		 /* some of `peers` have no room */
	bool restart_resumed_reads;	 /* answer a resumed READ with a First or Only packet */
	uint64_t lossy_until_ns;	 /* the latest of its QPs'; UROCE_NEVER under --loss */
	uint64_t resumed_ns;		 /* when the lane, or its stalled peer, last resumed */
	struct uroce_shared_window shared_window;
	struct uroce_peers *peers; /* or NULL */
	struct uroce_tuning tuning;
	/* For the senders of datagrams, by a hash: no CNP goes to one before this time. */
	uint64_t next_cnp_ns[UROCE_CNP_SENDERS];
	struct uroce_ooo_pool ooo;
	struct uroce_pending_wc pending_wcs[UROCE_BURST];
	struct uroce_wheel pace_wheel; /* one timer for each QP that waits for its rate */
};

/* `transport` must be zeroed. Returns 0 or ENOMEM; uroce_transport_fini() is due either way. */
int uroce_transport_init(struct uroce_transport *transport, uint32_t port_mtu,
			 const struct uroce_tuning *tuning, bool restart_resumed_reads);

void uroce_transport_fini(struct uroce_transport *transport);

/* The rest of uroce_transport_expire(). */
unsigned int uroce_transport_fire_timers(struct uroce_transport *transport);

/*
 * Fires timers that are due, and returns how many. If very many are, some wait for the next call.
 */
static inline unsigned int
uroce_transport_expire(struct uroce_transport *transport)
{
	if (uroce_likely(uroce_wheel_skip(&transport->core.wheel, transport->core.now_ns) &&
			 transport->pace_wheel.count == 0 && !transport->shared_window.in_force))
		return 0;
	return uroce_transport_fire_timers(transport);
}

/* No timer fires before this time. */
uint64_t uroce_transport_deadline(const struct uroce_transport *transport);

/* Says that the lane has not run for a while. Silence in that time does not count as a timeout. */
static inline void
uroce_transport_note_descheduled(struct uroce_transport *transport)
{
	transport->resumed_ns = transport->core.now_ns;
}

/* While a lossless wire is stalled, the QPs that use it send nothing and do not time out. */
void uroce_transport_set_stalled(struct uroce_transport *transport, bool stalled);

/* Lets every QP that was blocked try to send again. */
void uroce_transport_unblock(struct uroce_transport *transport);

/*
 * Sets the running batch aside, while its thread is blocked in a copy for `context`. Another thread
 * may then run batches, and must give that context no packet, doorbell or command. The context's
 * QPs send nothing and do not time out. The lane must isolate contexts.
 */
void uroce_transport_suspend(struct uroce_transport *transport, struct uroce_core_context *context,
			     struct uroce_suspended_batch *batch);
/* Called between batches, by the thread that then finishes the batch that was set aside. */
void uroce_transport_resume(struct uroce_transport *transport, struct uroce_core_context *context,
			    struct uroce_suspended_batch *batch);

/* Says how full the port's receive queue is behind the next batch, from 0 to 1. */
void uroce_transport_set_rx_fill(struct uroce_transport *transport, double filled);

/* This allocates, so it is only for the control path. NULL if there is no memory. */
struct uroce_control_packet *uroce_control_packet_create(const struct uroce_path *path,
							 const struct uroce_headers *hdr,
							 const void *payload);
/* Takes ownership of the packet. If it is NULL, or too many are queued, it counts as dropped. */
void uroce_transport_queue_control(struct uroce_transport *transport,
				   struct uroce_control_packet *control);

/* Ends a batch. The packets that were given to uroce_qp_input() may be freed afterwards. */
void uroce_transport_commit(struct uroce_transport *transport);

/*
 * Builds up to `room` frames, at most a burst, in the buffers of `frames`, and commits. Returns the
 * number of buffers used. A frame whose payload could not be read has length 0, and must not be
 * sent.
 */
unsigned int uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
				    unsigned int room);

bool uroce_transport_has_output_with_qos(const struct uroce_transport *transport);

static inline bool
uroce_transport_has_output(const struct uroce_transport *transport)
{
	if (uroce_unlikely(transport->core.has_qos))
		return uroce_transport_has_output_with_qos(transport);
	return (uroce_sched_runnable(&transport->core.sched) | transport->control_count) != 0;
}

#endif
