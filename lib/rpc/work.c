/* SPDX-License-Identifier: BSD-3-Clause */

/* Posting work in chains, and taking its completions. */
#include "rpc/port.h"

static void
free_packet(struct rpc_work *packet, enum ibv_wc_status status)
{
	STAILQ_INSERT_HEAD(&packet->queue->port->free_packets, packet, link);
}

static uroce_cold bool
add_slab(struct rpc_port *port)
{
	struct rpc_slab *slab = port->slab_count < RPC_MAX_SLABS ? calloc(1, sizeof(*slab)) : NULL;
	const size_t stride = RPC_PACKET + UROCE_CACHE_LINE;

	if (slab == NULL || uroce_pages_map(port->fabric, &slab->pages, RPC_SLAB_PACKETS * stride,
					    0, port->slab_count == 0) != 0) {
		free(slab);
		return false;
	}
	port->slabs[port->slab_count++] = slab;
	for (size_t i = 0; i < RPC_SLAB_PACKETS; i++) {
		struct rpc_work *packet = &slab->packets[i];

		packet->done = free_packet;
		packet->sge.addr = (uintptr_t)slab->pages.bytes + i * stride;
		packet->sge.lkey = slab->pages.mr->lkey;
		STAILQ_INSERT_TAIL(&port->free_packets, packet, link);
	}
	return true;
}

struct rpc_work *
uroce_rpc_packet_take(struct rpc_port *port)
{
	struct rpc_work *packet;

	if (uroce_unlikely(STAILQ_EMPTY(&port->free_packets)) && !add_slab(port))
		return NULL;
	packet = STAILQ_FIRST(&port->free_packets);
	STAILQ_REMOVE_HEAD(&port->free_packets, link);
	packet->sge.length = 0;
	return packet;
}

static void
finish(struct rpc_queue *queue, struct rpc_works *list, enum ibv_wc_status status)
{
	struct rpc_work *work = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	queue->finished++;
	work->done(work, status);
}

static void
post_chain(struct rpc_queue *queue, uint32_t room)
{
	struct ibv_send_wr *first = NULL, **next = &first, *last = NULL, *bad = NULL;
	struct rpc_work *work;

	for (work = STAILQ_FIRST(&queue->waiting); work != NULL && room-- > 0;
	     work = STAILQ_NEXT(work, link)) {
		last = *next = &work->wr;
		next = &last->next;
		last->wr_id = (uintptr_t)work;
		last->sg_list = &work->sge;
		last->num_sge = work->sge.length != 0;
		last->send_flags = (last->send_flags & UROCE_SEND_MASKED) |
				   (work->is_awaited ? IBV_SEND_SIGNALED : 0);
	}
	if (last == NULL)
		return;
	last->next = NULL;
	last->send_flags |= IBV_SEND_SIGNALED;
	queue->port->doorbells++;
	if (ibv_post_send(queue->qp, first, &bad) == 0)
		bad = NULL;
	else
		queue->failure = IBV_WC_GENERAL_ERR;
	for (; first != bad; first = first->next) {
		work = STAILQ_FIRST(&queue->waiting);
		STAILQ_REMOVE_HEAD(&queue->waiting, link);
		STAILQ_INSERT_TAIL(&queue->posted, work, link);
		queue->posted_count++;
		queue->port->in_flight++;
	}
}

void
uroce_rpc_port_flush(struct rpc_port *port)
{
	struct rpc_queue *queue;

	while ((queue = STAILQ_FIRST(&port->due)) != NULL) {
		STAILQ_REMOVE_HEAD(&port->due, due_link);
		queue->is_due = false;
		if (uroce_likely(queue->failure == IBV_WC_SUCCESS))
			post_chain(queue,
				   queue->depth - UROCE_MIN(queue->posted_count, queue->depth));
		while (uroce_unlikely(queue->failure != IBV_WC_SUCCESS) &&
		       !STAILQ_EMPTY(&queue->waiting))
			finish(queue, &queue->waiting, IBV_WC_WR_FLUSH_ERR);
	}
}

void
uroce_rpc_link_probe(struct rpc_queue *link)
{
	struct rpc_work *probe;

	if (link->failure != IBV_WC_SUCCESS || link->posted_count >= link->depth + RPC_MAX_PROBES ||
	    (probe = uroce_rpc_packet_take(link->port)) == NULL)
		return;
	rpc_work_aim(probe, IBV_WR_RDMA_WRITE, 0, 0);
	probe->queue = link;
	link->added++;
	STAILQ_INSERT_HEAD(&link->waiting, probe, link);
	post_chain(link, 1);
	/* If it could not be posted, the next flush ends it. */
	rpc_queue_make_due(link);
}

/* A completion speaks for the unsignalled work before it too, which has succeeded. */
static void
complete(const struct ibv_wc *wc)
{
	const struct rpc_work *last = (const struct rpc_work *)(uintptr_t)wc->wr_id;
	struct rpc_queue *queue = last->queue;
	bool more;

	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS) && queue->failure == IBV_WC_SUCCESS)
		queue->failure = wc->status;
	do {
		more = STAILQ_FIRST(&queue->posted) != last;
		queue->posted_count--;
		queue->port->in_flight--;
		finish(queue, &queue->posted, more ? IBV_WC_SUCCESS : wc->status);
	} while (more);
	if (!STAILQ_EMPTY(&queue->waiting))
		rpc_queue_make_due(queue);
}

unsigned int
uroce_rpc_port_reap(struct rpc_port *port)
{
	struct ibv_wc wcs[RPC_POLL_BATCH];
	int count = port->in_flight != 0 ? ibv_poll_cq(port->sent, RPC_POLL_BATCH, wcs) : 0;

	for (int i = 0; i < count; i++)
		complete(&wcs[i]);
	return UROCE_MAX(count, 0);
}
