/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The queues of a server or a client: its CQs, its UD QP, the SRQ of its RC QPs, and their receive
 * buffers.
 */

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
	/* The number of UD receive buffers. The SRQ's buffers have as many bytes in all. */
	uint32_t receives;
	uint32_t receive_size; /* of the SRQ's buffers */
	uint32_t ud_depth, rc_depth;
	/* The size of the send CQ: at least all the WRs that the owner can have posted. */
	uint32_t completions;
	bool can_sleep; /* the CQs get a completion channel */
};

struct rpc_queues {
	struct uroce_fabric *fabric;
	struct rpc_queues_conf conf;
	struct ibv_comp_channel *channel;
	struct conn_group group;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq; /* made with the first RC QP */
	struct rpc_recv_buffers ud_buffers, rc_buffers;
	struct conn_qp *ud_qp; /* NULL on iWARP */
	bool cannot_receive;
};

/* An address handle must outlast the WRs that had been queued when it was last used. */
static inline uint64_t
rpc_datagrams_queued(const struct rpc_queues *queues)
{
	return queues->ud_qp != NULL ? queues->ud_qp->queued_total : 0;
}

static inline uint64_t
rpc_datagrams_completed(const struct rpc_queues *queues)
{
	return queues->ud_qp != NULL ? queues->ud_qp->completed_total : 0;
}

/* Returns 0, or EIO with a reason if the queues can serve no session any more. */
int uroce_rpc_queues_check(const struct rpc_queues *queues);

/* Call uroce_rpc_queues_close() even if this fails. Closing completes no WR. */
int uroce_rpc_queues_open(struct rpc_queues *queues, struct uroce_fabric *fabric,
			  const struct rpc_queues_conf *conf);
void uroce_rpc_queues_close(struct rpc_queues *queues);

/* Posts the buffers of these receive completions again. Returns 0 or an errno. */
int uroce_rpc_repost_receives(struct rpc_queues *queues, const struct ibv_wc *wcs, int count);

/* The QP starts in INIT. Returns NULL on failure, with a reason. */
struct conn_qp *uroce_rpc_create_rc_qp(struct rpc_queues *queues);

/* This end's parameters, for a hello or its reply. `rc_qp` may be NULL, and `ring` empty. */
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

/* Whether the UD QP received it. A receive's wr_id is the address of its buffer. */
static inline bool
rpc_is_datagram(const struct rpc_queues *queues, const struct ibv_wc *wc)
{
	return wc->wr_id - (uintptr_t)queues->ud_buffers.pages.bytes <
	       queues->ud_buffers.pages.size;
}

/* A parser for the packet that a SEND has brought. */
static inline struct rpc_parser
rpc_parser_of_send(const struct rpc_queues *queues, const struct ibv_wc *wc)
{
	const uint8_t *buffer = (const uint8_t *)(uintptr_t)wc->wr_id;

	return (struct rpc_parser){
		buffer + (rpc_is_datagram(queues, wc) ? UROCE_MIN(RPC_GRH_SIZE, wc->byte_len) : 0),
		buffer + wc->byte_len};
}

/*
 * A parser for the packet that a WRITE has brought. It is empty if the immediate names no ring
 * slot.
 */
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

/*
 * Copies the packet whose header has just been parsed, with that header. False if it is too short.
 */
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
