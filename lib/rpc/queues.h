/* SPDX-License-Identifier: BSD-3-Clause */

/* The verbs objects of a server or a client: its UD QP, its RC links, and their buffers. */

#ifndef UROCE_RPC_QUEUES_H
#define UROCE_RPC_QUEUES_H

#include "conn/qp.h"
#include "rpc/wire.h"

#define RPC_POLL_BATCH 64
#define RPC_GRH_SIZE 40

struct rpc_recv_buffers {
	struct uroce_pages pages;
	uint32_t count, size;
};

struct rpc_queues_conf {
	uint32_t receives;     /* of datagrams; and as many bytes again for links */
	uint32_t receive_size; /* on links */
	uint32_t ud_depth, rc_depth;
	uint32_t completions; /* at least all the work that its owner can have */
	bool can_sleep;
};

struct rpc_queues {
	struct uroce_fabric *fabric;
	struct rpc_queues_conf conf;
	struct ibv_comp_channel *channel;
	struct conn_group group;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq; /* made with the first link */
	struct rpc_recv_buffers ud_buffers, rc_buffers;
	struct conn_qp *ud_qp;
};

/* After a failure too, the port must be closed. That calls no `done`. */
int uroce_rpc_queues_open(struct rpc_queues *queues, struct uroce_fabric *fabric,
			  const struct rpc_queues_conf *conf);
void uroce_rpc_queues_close(struct rpc_queues *queues);

/* Gives the buffers of these receive completions back. Returns 0 or an errno. */
int uroce_rpc_repost_receives(struct rpc_queues *queues, const struct ibv_wc *wcs, int count);

/* A link starts in INIT. NULL, with a reason. */
struct conn_qp *uroce_rpc_create_rc_qp(struct rpc_queues *queues);

/* `rc_qp` may be NULL, and `ring` empty. */
struct rpc_conn_params uroce_rpc_local_params(const struct rpc_queues *queues, uint8_t resources,
					      const struct conn_qp *rc_qp,
					      const struct uroce_pages *ring);

static inline struct conn_params
rpc_qp_params(const struct rpc_conn_params *params)
{
	return (struct conn_params){params->qp_num, params->psn, params->mtu, params->rd_atomic};
}

static inline struct rpc_remote_buffer
rpc_remote_buffer_of(const struct uroce_pages *pages, uint32_t len)
{
	return (struct rpc_remote_buffer){(uintptr_t)pages->bytes,
					  pages->mr != NULL ? pages->mr->rkey : 0, len};
}

/* A receive's wr_id is its buffer. */
static inline bool
rpc_is_datagram(const struct rpc_queues *queues, const struct ibv_wc *wc)
{
	return wc->wr_id - (uintptr_t)queues->ud_buffers.pages.bytes <
	       queues->ud_buffers.pages.size;
}

/* The packet of a SEND that has been received. */
static inline struct rpc_parser
rpc_parser_of_send(const struct rpc_queues *queues, const struct ibv_wc *wc)
{
	const uint8_t *buffer = (const uint8_t *)(uintptr_t)wc->wr_id;

	return (struct rpc_parser){
		buffer + (rpc_is_datagram(queues, wc) ? UROCE_MIN(RPC_GRH_SIZE, wc->byte_len) : 0),
		buffer + wc->byte_len};
}

/* The packet of a WRITE; an empty one if it names no cell. */
static inline struct rpc_parser
rpc_parser_of_ring_slot(const struct uroce_pages *ring, const struct ibv_wc *wc)
{
	size_t offset =
		(size_t)(be32toh(wc->imm_data) % (1 << RPC_RING_SLOT_BITS)) * RPC_MAX_PACKET;

	if (offset >= ring->size || wc->byte_len > RPC_MAX_PACKET)
		return (struct rpc_parser){0};
	return (struct rpc_parser){ring->bytes + offset, ring->bytes + offset + wc->byte_len};
}

static inline bool
rpc_parse_header(struct rpc_parser *parser, struct rpc_header *header)
{
	if ((size_t)(parser->end - parser->at) < sizeof(*header))
		return false;
	memcpy(header, parser->at, sizeof(*header));
	parser->at += sizeof(*header);
	return true;
}

/* Copies out the whole of a packet whose header has just been read, if it is long enough. */
static inline bool
rpc_parse_packet(const struct rpc_parser *parser, void *packet, size_t size)
{
	const uint8_t *start = parser->at - sizeof(struct rpc_header);

	if ((size_t)(parser->end - start) < size)
		return false;
	memcpy(packet, start, size);
	return true;
}

#endif
