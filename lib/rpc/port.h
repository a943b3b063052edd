/* SPDX-License-Identifier: BSD-3-Clause */

/* The verbs objects of a server or a client: its UD QP, its RC links, and their buffers. */

#ifndef UROCE_RPC_PORT_H
#define UROCE_RPC_PORT_H

#include "conn/qp.h"
#include "rpc/wire.h"

#define RPC_POLL_BATCH 64
#define RPC_GRH 40

struct rpc_inbox {
	struct uroce_pages pages;
	uint32_t count, size;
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
	struct conn_group group;
	struct ibv_cq *received;
	struct ibv_srq *srq; /* made with the first link */
	struct rpc_inbox datagram_inbox, link_inbox;
	struct conn_qp *datagrams;
};

/* After a failure too, the port must be closed. That calls no `done`. */
int uroce_rpc_port_open(struct rpc_port *port, struct uroce_fabric *fabric,
			const struct rpc_port_conf *conf);
void uroce_rpc_port_close(struct rpc_port *port);

/* Gives the buffers of these receive completions back. Returns 0 or an errno. */
int uroce_rpc_port_repost(struct rpc_port *port, const struct ibv_wc *wcs, int count);

/* A link starts in INIT. NULL, with a reason. */
struct conn_qp *uroce_rpc_link_create(struct rpc_port *port);

/* `link` may be NULL, and `cells` empty. */
struct rpc_offer uroce_rpc_port_offer(const struct rpc_port *port, uint8_t parts,
				      const struct conn_qp *link, const struct uroce_pages *cells);

static inline struct conn_params
rpc_offer_params(const struct rpc_offer *offer)
{
	return (struct conn_params){offer->qp_num, offer->psn, offer->mtu, offer->rd_atomic};
}

static inline struct rpc_place
rpc_place_of(const struct uroce_pages *pages, uint32_t len)
{
	return (struct rpc_place){(uintptr_t)pages->bytes, pages->mr != NULL ? pages->mr->rkey : 0,
				  len};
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
