/* SPDX-License-Identifier: BSD-3-Clause */

#include "rpc/queues.h"

#include <fcntl.h>

#define MIN_RC_RECEIVES 16

static int
post_receives(struct rpc_queues *queues, const struct rpc_recv_buffers *buffers,
	      const uint64_t *addrs, int count)
{
	struct ibv_recv_wr wrs[RPC_POLL_BATCH], *bad;
	struct ibv_sge sges[RPC_POLL_BATCH];
	int error;

	if (count == 0)
		return 0;
	for (int i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){addrs[i], buffers->size, buffers->pages.mr->lkey};
		wrs[i] = (struct ibv_recv_wr){addrs[i], &wrs[i + 1], &sges[i], 1};
	}
	wrs[count - 1].next = NULL;
	error = buffers == &queues->rc_buffers ? ibv_post_srq_recv(queues->srq, wrs, &bad)
					       : ibv_post_recv(queues->ud_qp->ibv, wrs, &bad);
	return error == 0 ? 0 : uroce_fabric_fail(queues->fabric, error, "post a receive");
}

int
uroce_rpc_repost_receives(struct rpc_queues *queues, const struct ibv_wc *wcs, int count)
{
	uint64_t ud_addrs[RPC_POLL_BATCH], rc_addrs[RPC_POLL_BATCH];
	int ud_count = 0, rc_count = 0, error;

	for (int i = 0; i < count; i++) {
		if (!rpc_is_datagram(queues, &wcs[i]))
			rc_addrs[rc_count++] = wcs[i].wr_id;
		else if (wcs[i].status != IBV_WC_WR_FLUSH_ERR)
			ud_addrs[ud_count++] = wcs[i].wr_id;
		else
			return uroce_fail(EIO, "the device has failed the UD QP");
	}
	error = post_receives(queues, &queues->ud_buffers, ud_addrs, ud_count);
	return error != 0 ? error : post_receives(queues, &queues->rc_buffers, rc_addrs, rc_count);
}

static int
post_all_receives(struct rpc_queues *queues, struct rpc_recv_buffers *buffers)
{
	/* An odd number of cache lines, so that the buffers' first lines use all cache sets. */
	size_t stride = uroce_align_up(buffers->size, UROCE_CACHE_LINE) | UROCE_CACHE_LINE;
	int error = uroce_pages_map(queues->fabric, &buffers->pages, stride * buffers->count,
				    IBV_ACCESS_LOCAL_WRITE, true);

	for (size_t i = 0; error == 0 && i < buffers->count; i++)
		error = post_receives(queues, buffers,
				      &(uint64_t){(uintptr_t)buffers->pages.bytes + i * stride}, 1);
	return error;
}

int
uroce_rpc_queues_open(struct rpc_queues *queues, struct uroce_fabric *fabric,
		      const struct rpc_queues_conf *conf)
{
	const struct uroce_fabric_ops *ops = fabric->ops;
	uint32_t receives = UROCE_MIN(conf->receives, (uint32_t)fabric->max_wr);
	int error;

	*queues = (struct rpc_queues){
		fabric, *conf,
		.ud_buffers = {.count = receives, .size = RPC_GRH_SIZE + RPC_MAX_PACKET},
		.rc_buffers = {.count = UROCE_MAX(receives * RPC_MAX_PACKET / conf->receive_size,
						  MIN_RC_RECEIVES),
			       .size = conf->receive_size}};
	if (conf->can_sleep) {
		if ((queues->channel = ops->create_comp_channel(fabric->context)) == NULL)
			return uroce_fabric_fail(fabric, errno, "make a completion channel");
		fcntl(queues->channel->fd, F_SETFL, O_NONBLOCK);
	}
	error = uroce_conn_group_open(
		&queues->group, fabric,
		&(struct conn_group_conf){conf->completions, RPC_MAX_PACKET, queues->channel});
	if (error != 0)
		return error;
	queues->recv_cq =
		ops->create_cq(fabric->context, (int)(receives + queues->rc_buffers.count), NULL,
			       queues->channel, 0);
	if (queues->recv_cq == NULL)
		return uroce_fabric_fail(fabric, errno, "make a CQ");
	if (fabric_is_iwarp(fabric))
		return 0;
	queues->ud_qp = uroce_conn_qp_create(
		&queues->group, &(struct conn_qp_conf){IBV_QPT_UD, conf->ud_depth, queues->recv_cq,
						       .recv_depth = receives});
	if (queues->ud_qp == NULL)
		return errno;
	error = post_all_receives(queues, &queues->ud_buffers);
	return error != 0 ? error : uroce_conn_qp_start_ud(queues->ud_qp);
}

int
uroce_rpc_queues_check(const struct rpc_queues *queues)
{
	if (queues->ud_qp != NULL && queues->ud_qp->failure != IBV_WC_SUCCESS)
		return uroce_fail(EIO, "the UD QP has failed: %s",
				  uroce_wc_status_str(queues->ud_qp->failure));
	return queues->cannot_receive ? uroce_fail(EIO, "the receive queues have failed") : 0;
}

static void
close_srq(struct rpc_queues *queues)
{
	if (queues->srq != NULL)
		queues->fabric->ops->destroy_srq(queues->srq);
	queues->srq = NULL;
	uroce_pages_unmap(queues->fabric, &queues->rc_buffers.pages);
}

void
uroce_rpc_queues_close(struct rpc_queues *queues)
{
	const struct uroce_fabric_ops *ops = queues->fabric->ops;

	uroce_conn_group_close(&queues->group);
	close_srq(queues);
	uroce_pages_unmap(queues->fabric, &queues->ud_buffers.pages);
	if (queues->recv_cq != NULL)
		ops->destroy_cq(queues->recv_cq);
	if (queues->channel != NULL)
		ops->destroy_comp_channel(queues->channel);
}

struct conn_qp *
uroce_rpc_create_rc_qp(struct rpc_queues *queues)
{
	if (queues->srq == NULL) {
		struct ibv_srq_init_attr attr = {.attr = {queues->rc_buffers.count, 1, 0}};
		int error;

		queues->srq = queues->fabric->ops->create_srq(queues->fabric->pd, &attr);
		error = queues->srq != NULL
				? post_all_receives(queues, &queues->rc_buffers)
				: uroce_fabric_fail(queues->fabric, errno, "make an SRQ");
		if (error != 0) {
			close_srq(queues);
			errno = error;
			return NULL;
		}
	}
	return uroce_conn_qp_create(&queues->group,
				    &(struct conn_qp_conf){IBV_QPT_RC, queues->conf.rc_depth,
							   queues->recv_cq, queues->srq});
}

struct rpc_conn_params
uroce_rpc_local_params(const struct rpc_queues *queues, uint8_t resources,
		       const struct conn_qp *rc_qp, const struct uroce_pages *ring)
{
	return (struct rpc_conn_params){resources,
					queues->fabric->mtu,
					queues->fabric->rd_atomic,
					queues->fabric->ops->create_masked_qp != NULL,
					.qp_num = rc_qp != NULL ? rc_qp->ibv->qp_num : 0,
					.psn = rc_qp != NULL ? rc_qp->sq_psn : 0,
					.ring = rpc_remote_buffer_of(ring, ring->size)};
}
