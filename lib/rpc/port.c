/* SPDX-License-Identifier: BSD-3-Clause */

#include "rpc/port.h"

#include <fcntl.h>

#define LEAST_LINK_RECEIVES 16

static int
post_receives(struct rpc_port *port, const struct rpc_inbox *inbox, const uint64_t *buffers,
	      int count)
{
	struct ibv_recv_wr wrs[RPC_POLL_BATCH], *bad;
	struct ibv_sge sges[RPC_POLL_BATCH];
	int error;

	if (count == 0)
		return 0;
	for (int i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){buffers[i], inbox->size, inbox->pages.mr->lkey};
		wrs[i] = (struct ibv_recv_wr){buffers[i], &wrs[i + 1], &sges[i], 1};
	}
	wrs[count - 1].next = NULL;
	error = inbox == &port->link_inbox ? ibv_post_srq_recv(port->srq, wrs, &bad)
					   : ibv_post_recv(port->datagrams->ibv, wrs, &bad);
	return error == 0 ? 0 : uroce_fabric_fail(port->fabric, error, "post a receive");
}

int
uroce_rpc_port_repost(struct rpc_port *port, const struct ibv_wc *wcs, int count)
{
	uint64_t datagrams[RPC_POLL_BATCH], others[RPC_POLL_BATCH];
	int datagram_count = 0, other_count = 0, error;

	for (int i = 0; i < count; i++) {
		if (!rpc_is_datagram(port, &wcs[i]))
			others[other_count++] = wcs[i].wr_id;
		else if (wcs[i].status != IBV_WC_WR_FLUSH_ERR)
			datagrams[datagram_count++] = wcs[i].wr_id;
		else
			return uroce_fail(EIO, "the device has failed the UD QP");
	}
	error = post_receives(port, &port->datagram_inbox, datagrams, datagram_count);
	return error != 0 ? error : post_receives(port, &port->link_inbox, others, other_count);
}

static int
fill_inbox(struct rpc_port *port, struct rpc_inbox *inbox)
{
	/* An odd number of lines, so that the buffers' first lines do not share a cache set. */
	size_t stride = uroce_align_up(inbox->size, UROCE_CACHE_LINE) | UROCE_CACHE_LINE;
	int error = uroce_pages_map(port->fabric, &inbox->pages, stride * inbox->count,
				    IBV_ACCESS_LOCAL_WRITE, true);

	for (size_t i = 0; error == 0 && i < inbox->count; i++)
		error = post_receives(port, inbox,
				      &(uint64_t){(uintptr_t)inbox->pages.bytes + i * stride}, 1);
	return error;
}

int
uroce_rpc_port_open(struct rpc_port *port, struct uroce_fabric *fabric,
		    const struct rpc_port_conf *conf)
{
	const struct uroce_fabric_ops *ops = fabric->ops;
	uint32_t receives = UROCE_MIN(conf->receives, (uint32_t)fabric->max_wr);
	int error;

	*port = (struct rpc_port){
		fabric, *conf, .datagram_inbox = {.count = receives, .size = RPC_GRH + RPC_PACKET},
		.link_inbox = {.count = UROCE_MAX(receives * RPC_PACKET / conf->receive_size,
						  LEAST_LINK_RECEIVES),
			       .size = conf->receive_size}};
	if (conf->can_sleep) {
		if ((port->channel = ops->create_comp_channel(fabric->context)) == NULL)
			return uroce_fabric_fail(fabric, errno, "make a completion channel");
		fcntl(port->channel->fd, F_SETFL, O_NONBLOCK);
	}
	error = uroce_conn_group_open(
		&port->group, fabric,
		&(struct conn_group_conf){conf->completions, RPC_PACKET, port->channel});
	if (error != 0)
		return error;
	port->received = ops->create_cq(fabric->context, (int)(receives + port->link_inbox.count),
					NULL, port->channel, 0);
	if (port->received == NULL)
		return uroce_fabric_fail(fabric, errno, "make a CQ");
	port->datagrams = uroce_conn_qp_create(
		&port->group, &(struct conn_qp_conf){IBV_QPT_UD, conf->datagram_depth,
						     port->received, .recv_depth = receives});
	if (port->datagrams == NULL)
		return errno;
	error = fill_inbox(port, &port->datagram_inbox);
	return error != 0 ? error : uroce_conn_qp_start_ud(port->datagrams);
}

static void
close_srq(struct rpc_port *port)
{
	if (port->srq != NULL)
		port->fabric->ops->destroy_srq(port->srq);
	port->srq = NULL;
	uroce_pages_unmap(port->fabric, &port->link_inbox.pages);
}

void
uroce_rpc_port_close(struct rpc_port *port)
{
	const struct uroce_fabric_ops *ops = port->fabric->ops;

	uroce_conn_group_close(&port->group);
	close_srq(port);
	uroce_pages_unmap(port->fabric, &port->datagram_inbox.pages);
	if (port->received != NULL)
		ops->destroy_cq(port->received);
	if (port->channel != NULL)
		ops->destroy_comp_channel(port->channel);
}

struct conn_qp *
uroce_rpc_link_create(struct rpc_port *port)
{
	if (port->srq == NULL) {
		struct ibv_srq_init_attr attr = {.attr = {port->link_inbox.count, 1, 0}};
		int error;

		port->srq = port->fabric->ops->create_srq(port->fabric->pd, &attr);
		error = port->srq != NULL ? fill_inbox(port, &port->link_inbox)
					  : uroce_fabric_fail(port->fabric, errno, "make an SRQ");
		if (error != 0) {
			close_srq(port);
			errno = error;
			return NULL;
		}
	}
	return uroce_conn_qp_create(&port->group,
				    &(struct conn_qp_conf){IBV_QPT_RC, port->conf.link_depth,
							   port->received, port->srq});
}

struct rpc_offer
uroce_rpc_port_offer(const struct rpc_port *port, uint8_t parts, const struct conn_qp *link,
		     const struct uroce_pages *cells)
{
	return (struct rpc_offer){parts,
				  port->fabric->mtu,
				  port->fabric->rd_atomic,
				  port->fabric->ops->create_masked_qp != NULL,
				  .qp_num = link != NULL ? link->ibv->qp_num : 0,
				  .psn = link != NULL ? link->sq_psn : 0,
				  .cells = rpc_place_of(cells, cells->size)};
}
