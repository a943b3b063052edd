/* SPDX-License-Identifier: BSD-3-Clause */

/* The verbs objects of a server or a client: its UD QP, its RC links, and their buffers. */

#ifndef UROCE_RPC_PORT_H
#define UROCE_RPC_PORT_H

#include <sys/queue.h>

#include "rpc/wire.h"

#define RPC_POLL_BATCH 64
#define RPC_SLAB_PACKETS 64
#define RPC_MAX_SLABS 128
#define RPC_GRH 40
/* Slots that a link's send queue has beyond its depth, for tail-loss probes. */
#define RPC_MAX_PROBES 8

/* A request for a send queue. `done` is called once, from uroce_rpc_port_reap(). */
struct rpc_work {
	STAILQ_ENTRY(rpc_work) link;
	struct rpc_queue *queue;
	void (*done)(struct rpc_work *work, enum ibv_wc_status status);
	bool is_awaited; /* it is signalled even in the middle of a chain */
	struct ibv_sge sge;
	union {
		struct ibv_send_wr wr;
		struct uroce_masked_wr masked;
	};
};

STAILQ_HEAD(rpc_works, rpc_work);

/* A QP, with the work that has been posted to it and the work that waits for room. */
struct rpc_queue {
	struct rpc_port *port;
	struct ibv_qp *qp;
	struct rpc_works posted, waiting;
	uint32_t depth, posted_count;
	uint64_t added, finished; /* totals of work */
	uint32_t psn;
	uint8_t timeout;	    /* the QP's attribute, once a link is connected */
	enum ibv_wc_status failure; /* the first */
	bool is_due;		    /* in the port's `due` */
	uint32_t retired_ticks;
	uint32_t stalled_ticks;	   /* in a row, at which work was posted and none had finished */
	uint64_t finished_at_tick; /* the latest */
	STAILQ_ENTRY(rpc_queue) due_link;
	LIST_ENTRY(rpc_queue) link;
};

struct rpc_inbox {
	struct uroce_pages pages;
	uint32_t count, size;
};

struct rpc_slab {
	struct uroce_pages pages;
	struct rpc_work packets[RPC_SLAB_PACKETS];
};

struct rpc_port_conf {
	uint32_t receives;     /* of datagrams; and as many bytes again for links */
	uint32_t receive_size; /* on links */
	uint32_t datagram_depth, link_depth;
	uint32_t completions; /* at least all the work that its owner can have */
	bool can_sleep;
};

struct rpc_port {
	struct uroce_fabric *fabric;
	struct rpc_port_conf conf;
	struct ibv_comp_channel *channel;
	struct ibv_cq *sent, *received;
	struct ibv_srq *srq; /* made with the first link */
	struct rpc_inbox datagram_inbox, link_inbox;
	struct rpc_queue *datagrams;
	STAILQ_HEAD(, rpc_queue) due; /* those with work to post */
	LIST_HEAD(, rpc_queue) queues, retired;
	uint32_t in_flight;
	uint64_t doorbells;

	struct rpc_works free_packets;
	uint32_t slab_count;
	struct rpc_slab *slabs[RPC_MAX_SLABS];
};

/* After a failure too, the port must be closed. That calls no `done`. */
int uroce_rpc_port_open(struct rpc_port *port, struct uroce_fabric *fabric,
			const struct rpc_port_conf *conf);
void uroce_rpc_port_close(struct rpc_port *port);

/* Posts what waits, with one doorbell for each QP. */
void uroce_rpc_port_flush(struct rpc_port *port);
/* Posts an empty WRITE on a link, ahead of the work that waits for room. */
void uroce_rpc_link_probe(struct rpc_queue *link);
/* Takes the completions of work. Returns how many. */
unsigned int uroce_rpc_port_reap(struct rpc_port *port);
/* Gives the buffers of these receive completions back. Returns 0 or an errno. */
int uroce_rpc_port_repost(struct rpc_port *port, const struct ibv_wc *wcs, int count);
/*
 * Destroys retired links, and probes those that have stalled. Called every 100 ms, when no receive
 * completion is waiting.
 */
void uroce_rpc_port_tick(struct rpc_port *port);

/* Work whose `sge` is an empty buffer of RPC_PACKET, and that frees itself; NULL if none is left.
 */
struct rpc_work *uroce_rpc_packet_take(struct rpc_port *port);

/* A link starts in INIT. NULL, with a reason. */
struct rpc_queue *uroce_rpc_link_create(struct rpc_port *port);
/* The least timeout attribute with which a QP still retries after a silence of that length. */
uint8_t uroce_rpc_link_timeout(uint32_t silence_ms);
/* The link will outlast a peer that is silent for `silence_ms`. */
int uroce_rpc_link_connect(struct rpc_queue *link, const struct ibv_ah_attr *path,
			   const struct rpc_offer *peer, uint32_t silence_ms);
/* Its work ends with errors, and it is freed later. Its memory may be deregistered at once. */
void uroce_rpc_link_retire(struct rpc_queue *link);

/* `link` may be NULL, and `cells` empty. */
struct rpc_offer uroce_rpc_port_offer(const struct rpc_port *port, uint8_t parts,
				      const struct rpc_queue *link,
				      const struct uroce_pages *cells);

static inline void
rpc_queue_make_due(struct rpc_queue *queue)
{
	if (!queue->is_due)
		STAILQ_INSERT_TAIL(&queue->port->due, queue, due_link);
	queue->is_due = true;
}

static inline void
rpc_queue_add(struct rpc_queue *queue, struct rpc_work *work)
{
	work->queue = queue;
	queue->added++;
	STAILQ_INSERT_TAIL(&queue->waiting, work, link);
	rpc_queue_make_due(queue);
}

static inline uint32_t
rpc_queue_backlog(const struct rpc_queue *queue)
{
	return queue->added - queue->finished;
}

static inline struct rpc_place
rpc_place_of(const struct uroce_pages *pages, uint32_t len)
{
	return (struct rpc_place){(uintptr_t)pages->bytes, pages->mr != NULL ? pages->mr->rkey : 0,
				  len};
}

static inline void
rpc_work_aim(struct rpc_work *work, enum ibv_wr_opcode opcode, uint64_t addr, uint32_t rkey)
{
	work->wr.opcode = opcode;
	work->wr.wr.rdma.remote_addr = addr;
	work->wr.wr.rdma.rkey = rkey;
}

/* A receive's wr_id is its buffer. */
static inline bool
rpc_is_datagram(const struct rpc_port *port, const struct ibv_wc *wc)
{
	return wc->wr_id - (uintptr_t)port->datagram_inbox.pages.bytes <
	       port->datagram_inbox.pages.size;
}

/* The packet of a SEND that has been received. */
static inline struct rpc_reader
rpc_reader_of(const struct rpc_port *port, const struct ibv_wc *wc)
{
	const uint8_t *buffer = (const uint8_t *)(uintptr_t)wc->wr_id;

	return (struct rpc_reader){
		buffer + (rpc_is_datagram(port, wc) ? UROCE_MIN(RPC_GRH, wc->byte_len) : 0),
		buffer + wc->byte_len};
}

/* The packet of a WRITE; an empty one if it names no cell. */
static inline struct rpc_reader
rpc_reader_of_cell(const struct uroce_pages *cells, const struct ibv_wc *wc)
{
	size_t offset = (size_t)(be32toh(wc->imm_data) % (1 << RPC_CELL_BITS)) * RPC_PACKET;

	if (offset >= cells->size || wc->byte_len > RPC_PACKET)
		return (struct rpc_reader){0};
	return (struct rpc_reader){cells->bytes + offset, cells->bytes + offset + wc->byte_len};
}

static inline bool
rpc_read_header(struct rpc_reader *reader, struct rpc_header *header)
{
	if ((size_t)(reader->end - reader->at) < sizeof(*header))
		return false;
	memcpy(header, reader->at, sizeof(*header));
	reader->at += sizeof(*header);
	return true;
}

/* Copies out the whole of a packet whose header has just been read, if it is long enough. */
static inline bool
rpc_read_whole(const struct rpc_reader *reader, void *packet, size_t size)
{
	const uint8_t *start = reader->at - sizeof(struct rpc_header);

	if ((size_t)(reader->end - start) < size)
		return false;
	memcpy(packet, start, size);
	return true;
}

#endif
