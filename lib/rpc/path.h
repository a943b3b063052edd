/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A path is one of a session's two routes to its peer: the UD QP, or the session's RC QP. It packs
 * messages into packets.
 */

#ifndef UROCE_RPC_PATH_H
#define UROCE_RPC_PATH_H

#include "rpc/queues.h"

#define RPC_SPLIT_PARTS 2
#define RPC_MIN_SPLIT 4

enum rpc_path_kind {
	RPC_PATH_UD,
	RPC_PATH_RC,
	RPC_PATHS
};

/*
 * If all of a client's calls travelled together, each end would idle while the other worked. So a
 * server with one active client splits its replies into parts of this size, and a client handles
 * one part in each poll.
 */
static inline uint32_t
rpc_split_size(uint32_t calls)
{
	return UROCE_MAX(calls / RPC_SPLIT_PARTS, RPC_MIN_SPLIT);
}

struct rpc_path {
	struct conn_qp *qp;
	const struct rpc_header *header;
	struct conn_wr *packet; /* the one being filled, which is already queued; or NULL */
	uint32_t max_packet;	/* in bytes */
	uint32_t qp_num;
	struct ibv_ah *ah;	       /* only on the UD path */
	struct rpc_remote_buffer ring; /* the peer's, if packets go by WRITE */
};

static inline uint8_t *
rpc_packet_end(const struct conn_wr *packet)
{
	return (uint8_t *)(uintptr_t)packet->sge.addr + packet->sge.length;
}

/* Whether a message of that length fits in a packet. */
static inline bool
rpc_path_fits(const struct rpc_path *path, uint32_t len)
{
	return len <= path->max_packet - RPC_OVERHEAD;
}

/*
 * Queues an empty packet, or returns false if there is no room. By WRITE, it goes to the ring slot
 * with the number of its first message's call slot. That ring slot is free, because a request has a
 * reply, and a reply has been read, before their call slot is used again.
 */
static inline bool
rpc_path_start_packet(struct rpc_path *path, uint16_t slot)
{
	struct conn_wr *packet = conn_qp_outstanding(path->qp) < path->qp->depth
					 ? uroce_conn_send_buffer_get(path->qp->group)
					 : NULL;

	if (packet == NULL)
		return false;
	packet->wr.opcode = IBV_WR_SEND;
	if (path->ah != NULL) {
		packet->wr.wr.ud.ah = path->ah;
		packet->wr.wr.ud.remote_qpn = path->qp_num;
		packet->wr.wr.ud.remote_qkey = UROCE_SERVICE_QKEY;
	} else if (path->ring.len != 0) {
		conn_wr_set_rdma(packet, IBV_WR_RDMA_WRITE_WITH_IMM,
				 path->ring.addr + (size_t)slot * RPC_MAX_PACKET, path->ring.rkey);
		packet->wr.imm_data = htobe32(path->header->session << RPC_RING_SLOT_BITS | slot);
	}
	conn_qp_enqueue(path->qp, path->packet = packet);
	return true;
}

/* Makes the next message start another packet. This must be called before a flush. */
static inline void
rpc_path_end_packet(struct rpc_path *path)
{
	path->packet = NULL;
}

/* Returns false if the message must wait until earlier packets have been sent. */
static inline bool
rpc_path_add_message(struct rpc_path *path, const struct rpc_msg_header *msg, const void *payload)
{
	uint32_t len = msg->len == RPC_INDIRECT ? sizeof(struct rpc_remote_buffer) : msg->len;
	uint32_t size = sizeof(*msg) + uroce_align_up(len, RPC_ALIGN);
	uint8_t *at;

	if (path->packet == NULL || path->packet->sge.length + size > path->max_packet) {
		if (!rpc_path_start_packet(path, msg->slot))
			return false;
		memcpy(rpc_packet_end(path->packet), path->header, sizeof(*path->header));
		path->packet->sge.length = sizeof(*path->header);
	}
	at = rpc_packet_end(path->packet);
	/* The padding must not leak what the buffer held for another client. */
	memset(at + size - RPC_ALIGN, 0, RPC_ALIGN);
	memcpy(at, msg, sizeof(*msg));
	if (len != 0)
		memcpy(at + sizeof(*msg), payload, len);
	path->packet->sge.length += size;
	return true;
}

/*
 * Sends a packet that starts with a header, and sets its kind. If there is no room, it is dropped.
 */
static inline void
rpc_path_send_control(struct rpc_path *path, enum rpc_kind kind, const void *packet, uint32_t len)
{
	if (rpc_path_start_packet(path, 0)) {
		memcpy(rpc_packet_end(path->packet), packet, len);
		((struct rpc_header *)(void *)rpc_packet_end(path->packet))->kind = kind;
		path->packet->sge.length = len;
	}
	rpc_path_end_packet(path);
}

#endif
