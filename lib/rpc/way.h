/* SPDX-License-Identifier: BSD-3-Clause */

/* A session's way to its peer, by datagram or over its link: gathers records into packets. */

#ifndef UROCE_RPC_WAY_H
#define UROCE_RPC_WAY_H

#include "rpc/port.h"

#define RPC_SHARES 2
#define RPC_LEAST_SHARE 4

enum rpc_way_kind {
	RPC_BY_DATAGRAM,
	RPC_BY_LINK,
	RPC_WAYS
};

/*
 * Were all of a client's calls to travel as one convoy, each end would idle while the other worked.
 * So a server with one client to answer splits the replies, and a client takes a share in a poll.
 */
static inline uint32_t
rpc_share(uint32_t calls)
{
	return UROCE_MAX(calls / RPC_SHARES, RPC_LEAST_SHARE);
}

struct rpc_way {
	struct conn_qp *queue;
	const struct rpc_header *header;
	struct conn_wr *packet; /* being filled */
	uint32_t limit;		/* of a packet */
	uint32_t qp_num;
	struct ibv_ah *ah;	/* by datagram */
	struct rpc_place cells; /* by WRITE */
};

static inline uint8_t *
rpc_packet_end(const struct conn_wr *packet)
{
	return (uint8_t *)(uintptr_t)packet->sge.addr + packet->sge.length;
}

/* Whether a message of that length can ride in a packet. */
static inline bool
rpc_way_carries(const struct rpc_way *way, uint32_t len)
{
	return len <= way->limit - RPC_OVERHEAD;
}

/* A cell is not in use, since its slot's last packet has been answered, or has been read. */
static inline bool
rpc_way_open(struct rpc_way *way, uint16_t slot)
{
	struct conn_wr *packet = conn_qp_outstanding(way->queue) < way->queue->depth
					 ? uroce_conn_send_buffer_get(way->queue->group)
					 : NULL;

	if (packet == NULL)
		return false;
	packet->wr.opcode = IBV_WR_SEND;
	if (way->ah != NULL) {
		packet->wr.wr.ud.ah = way->ah;
		packet->wr.wr.ud.remote_qpn = way->qp_num;
		packet->wr.wr.ud.remote_qkey = UROCE_SERVICE_QKEY;
	} else if (way->cells.len != 0) {
		conn_wr_set_rdma(packet, IBV_WR_RDMA_WRITE_WITH_IMM,
				 way->cells.addr + (size_t)slot * RPC_PACKET, way->cells.rkey);
		packet->wr.imm_data = htobe32(way->header->session << RPC_CELL_BITS | slot);
	}
	conn_qp_enqueue(way->queue, way->packet = packet);
	return true;
}

/* The next record starts another packet. This comes before the port is flushed. */
static inline void
rpc_way_seal(struct rpc_way *way)
{
	way->packet = NULL;
}

/* False if it must wait for the queue to move. */
static inline bool
rpc_way_put(struct rpc_way *way, const struct rpc_record *record, const void *payload)
{
	uint32_t len = record->len == RPC_ELSEWHERE ? sizeof(struct rpc_place) : record->len;
	uint32_t size = sizeof(*record) + uroce_align_up(len, RPC_ALIGN);
	uint8_t *at;

	if (way->packet == NULL || way->packet->sge.length + size > way->limit) {
		if (!rpc_way_open(way, record->slot))
			return false;
		memcpy(rpc_packet_end(way->packet), way->header, sizeof(*way->header));
		way->packet->sge.length = sizeof(*way->header);
	}
	at = rpc_packet_end(way->packet);
	/* The padding must not show what the buffer held for another client. */
	memset(at + size - RPC_ALIGN, 0, RPC_ALIGN);
	memcpy(at, record, sizeof(*record));
	if (len != 0)
		memcpy(at + sizeof(*record), payload, len);
	way->packet->sge.length += size;
	return true;
}

/* Sends a packet that starts with a header, as that kind. One that finds no room is lost. */
static inline void
rpc_way_tell(struct rpc_way *way, enum rpc_kind kind, const void *packet, uint32_t len)
{
	if (rpc_way_open(way, 0)) {
		memcpy(rpc_packet_end(way->packet), packet, len);
		((struct rpc_header *)(void *)rpc_packet_end(way->packet))->kind = kind;
		way->packet->sge.length = len;
	}
	rpc_way_seal(way);
}

#endif
