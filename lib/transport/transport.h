/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One lcore's transport: which QPs have something to send, their timers, and what waits for the
 * next flush of memory. It is given packets, buffers and the time, and calls nothing outside.
 *
 * Work comes in batches. While one runs, QPs only queue copies and note what they did;
 * uroce_transport_commit() then flushes, and only after that shows anything to a program.
 */

#ifndef UROCE_TRANSPORT_TRANSPORT_H
#define UROCE_TRANSPORT_TRANSPORT_H

#include <infiniband/verbs.h>
#include <sys/queue.h>

#include "base/table.h"
#include "cc/cc.h"
#include "queue/event.h"
#include "queue/notify.h"
#include "transport/counters.h"
#include "transport/memory.h"
#include "transport/ooo.h"
#include "transport/sched.h"
#include "transport/wheel.h"
#include "wire/packet.h"
#include "wire/path.h"

#define UROCE_BURST 32
#define UROCE_MARK_ALL 65536
#define UROCE_PACE_SHIFT 3 /* the pacers' wheel is given a faster clock, for ticks of 1 us */

struct uroce_cq;
struct uroce_qp;

/* Where a program's events go. `post` returns false if it has no room. */
struct uroce_event_handler {
	bool (*post)(struct uroce_event_handler *handler, const struct uroce_event *event);
};

/* What the QPs of one context share. */
struct uroce_core_context {
	struct uroce_transport *transport;
	struct uroce_mem *mem;
	struct uroce_event_handler *async;
	struct uroce_sched_queue requesters;
	TAILQ_ENTRY(uroce_core_context) requesting_link;
	bool suspended;		 /* see uroce_transport_suspend() */
	struct uroce_table keys; /* struct uroce_region */
	struct uroce_table ahs;	 /* struct uroce_ah */
	struct uroce_table srqs; /* struct uroce_rq */
};

struct uroce_ah {
	struct uroce_object object;
	uint32_t pd;
	uint32_t flow_label;
	struct uroce_path path;
};

/* A receive completion that waits for the flush. */
struct uroce_pending_wc {
	struct uroce_qp *qp;
	struct uroce_cq *cq;
	uint32_t first_psn;
	uint32_t last_psn;
	uint32_t unacked_psn; /* the QP's requester's, when the message ended */
	bool solicited;
	struct ibv_wc wc;
};

/* A packet that no QP sends: a management datagram, or the ACK of a QP that has gone. */
struct uroce_control_packet {
	STAILQ_ENTRY(uroce_control_packet) link;
	struct uroce_path path;
	struct uroce_headers hdr;
	uint8_t payload[];
};

/* The QPs that a batch has worked on, which are yet to be settled. */
SLIST_HEAD(uroce_dirty_list, uroce_qp);

/* A batch that is set aside while one of its copies waits for the program's memory. */
struct uroce_suspended_batch {
	struct uroce_dirty_list dirty;
	struct uroce_ooo_buffer released;
	uint32_t pending_wc_count;
	struct uroce_pending_wc pending_wcs[UROCE_BURST];
};

struct uroce_transport {
	uint64_t now_ns; /* the caller sets it before each batch */
	STAILQ_HEAD(, uroce_control_packet) control_packets;
	uint32_t control_count;
	struct uroce_sched sched;
	struct uroce_dirty_list dirty;
	STAILQ_HEAD(, uroce_cq) filled; /* to be published, in this order */
	uint32_t pending_wc_count;
	uint32_t port_mtu;
	uint32_t marking;    /* the share of packets that count as marked, out of UROCE_MARK_ALL */
	uint32_t marks_owed; /* in the same units */
	bool control_deferred;	/* through the last burst */
	bool isolates_contexts; /* each batch is of one context, so that it can be suspended */
	bool lossless; /* the wire loses nothing, so a silent peer has most likely lost its CPU */
	bool wire_stalled;	    /* the peer on such a wire is taking no frames */
	uint64_t resumed_ns;	    /* when the latest pause or stall ended */
	bool restart_resumed_reads; /* answer one with First or Only, not Middle or Last */
	/* Told of each QP that is about to enter the error state; or NULL. */
	void (*on_failure)(void *owner, const struct uroce_qp *qp);
	void *owner;
	struct uroce_tuning tuning;
	struct uroce_ooo_pool ooo;
	struct uroce_counters counters;
	struct uroce_pending_wc pending_wcs[UROCE_BURST];
	struct uroce_wheel wheel;
	struct uroce_wheel pace_wheel;
};

/* `transport` is zeroed. Returns 0 or ENOMEM, and is finished either way. */
int uroce_transport_init(struct uroce_transport *transport, const struct uroce_tuning *tuning);

void uroce_transport_fini(struct uroce_transport *transport);

/* Fires timers that are due at `now_ns`, and returns how many. If many are, some wait a pass. */
unsigned int uroce_transport_expire(struct uroce_transport *transport);

/* No timer fires before this. */
uint64_t uroce_transport_deadline(const struct uroce_transport *transport);

/* The lcore has not run for a while, so the silence of that time must not count as a timeout. */
static inline void
uroce_transport_note_pause(struct uroce_transport *transport)
{
	transport->resumed_ns = transport->now_ns;
}

/* While a lossless wire is stalled, the QPs that use it send nothing and do not time out. */
void uroce_transport_set_stalled(struct uroce_transport *transport, bool stalled);

/*
 * Sets the running batch aside, while its thread is blocked in a copy for `context`. Another thread
 * may then run batches, and must give that context no packet, doorbell or command. The context's
 * QPs send nothing and do not time out. It needs `isolates_contexts`.
 */
void uroce_transport_suspend(struct uroce_transport *transport, struct uroce_core_context *context,
			     struct uroce_suspended_batch *batch);
/* Called between batches, by the thread that then finishes the one that was set aside. */
void uroce_transport_resume(struct uroce_transport *transport, struct uroce_core_context *context,
			    struct uroce_suspended_batch *batch);

/* How much of the port's receive queue waits behind the next batch, from 0 to 1. */
void uroce_transport_set_backlog(struct uroce_transport *transport, double filled);

/* It allocates, so it is for the control path. NULL if there is no memory. */
struct uroce_control_packet *uroce_control_packet_create(const struct uroce_path *path,
							 const struct uroce_headers *hdr,
							 const void *payload);
/* Takes the letter over. Past a limit, or if it is NULL, it is counted as dropped. */
void uroce_transport_queue_control(struct uroce_transport *transport,
				   struct uroce_control_packet *control);

/* Flushes, and puts the receipts into their CQs. */
void uroce_transport_deliver(struct uroce_transport *transport);

/* Ends a batch. The packets given to uroce_qp_input() may be freed afterwards. */
void uroce_transport_commit(struct uroce_transport *transport);

/*
 * Builds up to `room` frames, at most a burst, in the buffers of `frames`, and settles. Returns
 * the buffers used. A frame whose memory could not be read has length 0, and is not to be sent.
 */
unsigned int uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
				    unsigned int room);

static inline bool
uroce_transport_has_output(const struct uroce_transport *transport)
{
	return (uroce_sched_runnable(&transport->sched) | transport->control_count) != 0;
}

void uroce_core_context_init(struct uroce_core_context *context, struct uroce_transport *transport,
			     struct uroce_mem *mem);

void uroce_raise_event(struct uroce_core_context *context, struct uroce_event_handler *handler,
		       enum ibv_event_type type, uint32_t cookie);

#endif
