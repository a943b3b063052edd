/* SPDX-License-Identifier: BSD-3-Clause */

#include "rpc/port.h"

#include <fcntl.h>

/* A QP's timeout attribute stands for 4.096 us times a power of two. */
#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define TIMEOUT_268_MS 16
#define LONGEST_TIMEOUT 31
#define RNR_RETRY_FOR_EVER 7
#define RNR_WAIT_160_US 8
#define MOST_RETRIES 7
#define PSN_MASK 0xffffff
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
					   : ibv_post_recv(port->datagrams->qp, wrs, &bad);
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

static int
move(struct rpc_queue *queue, struct ibv_qp_attr *attr, enum ibv_qp_state state)
{
	const struct uroce_fabric *fabric = queue->port->fabric;
	int error;

	attr->qp_state = state;
	attr->port_num = fabric->port;
	attr->qkey = UROCE_SERVICE_QKEY;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				(fabric->atomics != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	attr->sq_psn = queue->psn;
	error = fabric->ops->modify_qp(queue->qp, attr, uroce_fabric_step_mask(queue->qp, state));
	return error == 0 ? 0 : uroce_fabric_fail(fabric, error, "set a QP up");
}

static void
destroy_queue(struct rpc_queue *queue)
{
	LIST_REMOVE(queue, link);
	if (queue->qp != NULL)
		queue->port->fabric->ops->destroy_qp(queue->qp);
	free(queue);
}

static struct rpc_queue *
create_queue(struct rpc_port *port, enum ibv_qp_type type, uint32_t depth)
{
	const struct uroce_fabric_ops *ops = port->fabric->ops;
	struct rpc_queue *queue = calloc(1, sizeof(*queue));
	struct ibv_qp_init_attr attr = {
		.send_cq = port->sent,
		.recv_cq = port->received,
		.srq = type == IBV_QPT_RC ? port->srq : NULL,
		.cap = {.max_send_wr = depth + (type == IBV_QPT_RC ? RPC_MAX_PROBES : 0),
			.max_recv_wr = type == IBV_QPT_RC ? 0 : port->datagram_inbox.count,
			.max_send_sge = 1,
			.max_recv_sge = 1},
		.qp_type = type,
	};
	int error;

	if (queue == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a QP");
	*queue = (struct rpc_queue){port, .depth = depth, .psn = uroce_random64() & PSN_MASK};
	STAILQ_INIT(&queue->posted);
	STAILQ_INIT(&queue->waiting);
	LIST_INSERT_HEAD(&port->queues, queue, link);
	queue->qp = (type == IBV_QPT_RC && ops->create_masked_qp != NULL
			     ? ops->create_masked_qp
			     : ops->create_qp)(port->fabric->pd, &attr);
	error = queue->qp != NULL ? move(queue, &(struct ibv_qp_attr){0}, IBV_QPS_INIT)
				  : uroce_fabric_fail(port->fabric, errno, "make a QP");
	if (error == 0)
		return queue;
	destroy_queue(queue);
	errno = error;
	return NULL;
}

static int
start(struct rpc_queue *queue, struct ibv_qp_attr *attr)
{
	int error = move(queue, attr, IBV_QPS_RTR);

	return error != 0 ? error : move(queue, attr, IBV_QPS_RTS);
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
	STAILQ_INIT(&port->due);
	STAILQ_INIT(&port->free_packets);
	if (conf->can_sleep) {
		if ((port->channel = ops->create_comp_channel(fabric->context)) == NULL)
			return uroce_fabric_fail(fabric, errno, "make a completion channel");
		fcntl(port->channel->fd, F_SETFL, O_NONBLOCK);
	}
	if ((port->sent = ops->create_cq(fabric->context, (int)conf->completions, NULL,
					 port->channel, 0)) == NULL ||
	    (port->received =
		     ops->create_cq(fabric->context, (int)(receives + port->link_inbox.count), NULL,
				    port->channel, 0)) == NULL)
		return uroce_fabric_fail(fabric, errno, "make a CQ");
	port->datagrams = create_queue(port, IBV_QPT_UD, conf->datagram_depth);
	if (port->datagrams == NULL)
		return errno;
	error = fill_inbox(port, &port->datagram_inbox);
	return error != 0 ? error : start(port->datagrams, &(struct ibv_qp_attr){0});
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

	for (struct rpc_queue *queue = LIST_FIRST(&port->queues), *next; queue; queue = next) {
		next = LIST_NEXT(queue, link);
		destroy_queue(queue);
	}
	for (struct rpc_queue *queue = LIST_FIRST(&port->retired), *next; queue; queue = next) {
		next = LIST_NEXT(queue, link);
		destroy_queue(queue);
	}
	close_srq(port);
	uroce_pages_unmap(port->fabric, &port->datagram_inbox.pages);
	for (uint32_t i = 0; i < port->slab_count; i++) {
		uroce_pages_unmap(port->fabric, &port->slabs[i]->pages);
		free(port->slabs[i]);
	}
	if (port->sent != NULL)
		ops->destroy_cq(port->sent);
	if (port->received != NULL)
		ops->destroy_cq(port->received);
	if (port->channel != NULL)
		ops->destroy_comp_channel(port->channel);
}

struct rpc_queue *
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
	return create_queue(port, IBV_QPT_RC, port->conf.link_depth);
}

/* The retry count has three bits, so only a longer timeout can make a QP wait longer. */
uint8_t
uroce_rpc_link_timeout(uint32_t silence_ms)
{
	uint8_t timeout = TIMEOUT_268_MS;

	while (timeout < LONGEST_TIMEOUT &&
	       MOST_RETRIES * (TIMEOUT_UNIT_NS << timeout) < silence_ms * UROCE_MS)
		timeout++;
	return timeout;
}

int
uroce_rpc_link_connect(struct rpc_queue *link, const struct ibv_ah_attr *path,
		       const struct rpc_offer *peer, uint32_t silence_ms)
{
	const struct uroce_fabric *fabric = link->port->fabric;
	uint8_t rd_atomic = UROCE_MIN(fabric->rd_atomic, peer->rd_atomic);

	link->timeout = uroce_rpc_link_timeout(silence_ms);
	return start(link, &(struct ibv_qp_attr){
				   .ah_attr = *path,
				   .path_mtu = UROCE_MIN(fabric->mtu, peer->mtu),
				   .dest_qp_num = peer->qp_num,
				   .rq_psn = peer->psn,
				   .max_dest_rd_atomic = rd_atomic,
				   .max_rd_atomic = rd_atomic,
				   .min_rnr_timer = RNR_WAIT_160_US,
				   .timeout = link->timeout,
				   .retry_cnt = MOST_RETRIES,
				   .rnr_retry = RNR_RETRY_FOR_EVER,
			   });
}

/*
 * Destroying the QP at once would lose the SRQ's buffers that it holds, since libibverbs drops a
 * dead QP's completions. In the error state it gives them back.
 */
void
uroce_rpc_link_retire(struct rpc_queue *link)
{
	link->port->fabric->ops->modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
					   IBV_QP_STATE);
	if (link->failure == IBV_WC_SUCCESS)
		link->failure = IBV_WC_WR_FLUSH_ERR;
	LIST_REMOVE(link, link);
	LIST_INSERT_HEAD(&link->port->retired, link, link);
}

/*
 * A lost last packet, or its lost ACK, would hold a link up for its whole timeout, which a long
 * lease makes many seconds. Any further request brings the ACK or a NAK at once. The waits between
 * these tail-loss probes double, since each takes a slot until the peer answers.
 */
static void
probe_if_stalled(struct rpc_queue *link)
{
	uint32_t ticks = link->finished == link->finished_at_tick ? link->stalled_ticks : 0;

	link->finished_at_tick = link->finished;
	link->stalled_ticks = link->posted_count != 0 ? ticks + 1 : 0;
	if (link->posted_count != 0 && ticks != 0 && (ticks & (ticks - 1)) == 0 &&
	    ticks < 1 << RPC_MAX_PROBES)
		uroce_rpc_link_probe(link);
}

void
uroce_rpc_port_tick(struct rpc_port *port)
{
	struct rpc_queue *queue;

	LIST_FOREACH(queue, &port->queues, link)
		if (queue->timeout > TIMEOUT_268_MS)
			probe_if_stalled(queue);
	for (struct rpc_queue *link = LIST_FIRST(&port->retired), *next; link; link = next) {
		next = LIST_NEXT(link, link);
		if (link->retired_ticks++ != 0 && rpc_queue_backlog(link) == 0 && !link->is_due)
			destroy_queue(link);
	}
}

struct rpc_offer
uroce_rpc_port_offer(const struct rpc_port *port, uint8_t parts, const struct rpc_queue *link,
		     const struct uroce_pages *cells)
{
	return (struct rpc_offer){parts,
				  port->fabric->mtu,
				  port->fabric->rd_atomic,
				  port->fabric->ops->create_masked_qp != NULL,
				  .qp_num = link != NULL ? link->qp->qp_num : 0,
				  .psn = link != NULL ? link->psn : 0,
				  .cells = rpc_place_of(cells, cells->size)};
}
