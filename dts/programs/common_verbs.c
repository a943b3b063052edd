/* SPDX-License-Identifier: BSD-3-Clause */

/* Contexts, QPs, requests and events, through libibverbs. */
#include "common.h"

const struct path patient_path = {.timeout = 20, .retry_cnt = 7, .rd_atomic = 16};
int gid_index;

struct ibv_context *
open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context;

	REQUIRE(list != NULL && list[0] != NULL && (context = ibv_open_device(list[0])) != NULL);
	ibv_free_device_list(list);
	return context;
}

struct end
open_end(void)
{
	struct end end = {.context = open_device()};

	REQUIRE((end.pd = ibv_alloc_pd(end.context)) != NULL);
	REQUIRE((end.channel = ibv_create_comp_channel(end.context)) != NULL);
	end.cq = create_cq(end.context, 2 * END_DEPTH, end.channel);
	end.qp = create_qp(end.pd, end.cq, END_DEPTH);
	end.mr = register_memory(end.pd, map_pages(END_SIZE), END_SIZE);
	return end;
}

struct end
open_peer(void)
{
	const char *theirs = getenv("PEER_SOCKET"), *ours = getenv("UROCE_SOCKET");
	struct end end;
	char *saved;

	if (theirs == NULL)
		return open_end();
	REQUIRE(ours != NULL && (saved = strdup(ours)) != NULL);
	REQUIRE(setenv("UROCE_SOCKET", theirs, 1) == 0);
	end = open_end();
	REQUIRE(setenv("UROCE_SOCKET", saved, 1) == 0);
	free(saved);
	return end;
}

struct end
open_looped_end(void)
{
	struct end end = open_end();

	connect_qp(end.qp, gid_of(end.context), end.qp->qp_num, &patient_path);
	return end;
}

void
close_end(const struct end *end)
{
	REQUIRE(ibv_destroy_qp(end->qp) == 0);
	REQUIRE(ibv_destroy_cq(end->cq) == 0);
	REQUIRE(ibv_destroy_comp_channel(end->channel) == 0);
	REQUIRE(ibv_dereg_mr(end->mr) == 0);
	REQUIRE(ibv_dealloc_pd(end->pd) == 0);
	REQUIRE(ibv_close_device(end->context) == 0);
}

struct ibv_mr *
register_memory(struct ibv_pd *pd, void *bytes, size_t size)
{
	struct ibv_mr *mr;

	REQUIRE(bytes != NULL && (mr = ibv_reg_mr(pd, bytes, size, ALL_RIGHTS)) != NULL);
	return mr;
}

struct ibv_cq *
create_cq(struct ibv_context *context, int cqe, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;

	REQUIRE((cq = ibv_create_cq(context, cqe, NULL, channel, 0)) != NULL);
	return cq;
}

struct ibv_qp *
create_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth)
{
	struct ibv_qp_init_attr attr = {.send_cq = cq,
					.recv_cq = cq,
					.qp_type = IBV_QPT_RC,
					.cap = {depth, depth, 1, 1, 0}};
	struct ibv_qp *qp;

	REQUIRE((qp = ibv_create_qp(pd, &attr)) != NULL);
	return qp;
}

union ibv_gid
gid_of(struct ibv_context *context)
{
	union ibv_gid gid;

	REQUIRE(ibv_query_gid(context, 1, gid_index, &gid) == 0);
	return gid;
}

void
connect_qp(struct ibv_qp *qp, union ibv_gid gid, uint32_t qp_num, const struct path *path)
{
	struct ibv_port_attr port = {.active_mtu = path->mtu};

	REQUIRE(path->mtu != 0 || ibv_query_port(qp->context, 1, &port) == 0);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ALL_RIGHTS,
		.path_mtu = port.active_mtu,
		.dest_qp_num = qp_num,
		.ah_attr = {.grh = {gid, .sgid_index = gid_index, .hop_limit = 64},
			    .is_global = 1,
			    .port_num = 1},
		.max_dest_rd_atomic = path->rd_atomic,
		.max_rd_atomic = path->rd_atomic,
		.min_rnr_timer = 12,
		.timeout = path->timeout,
		.retry_cnt = path->retry_cnt,
		.rnr_retry = 7,
	};

	REQUIRE(ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				      IBV_QP_ACCESS_FLAGS) == 0);
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				      IBV_QP_MIN_RNR_TIMER) == 0);
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

void
connect_qps(struct ibv_qp *one, struct ibv_qp *other, const struct path *path)
{
	connect_qp(one, gid_of(other->context), other->qp_num, path);
	connect_qp(other, gid_of(one->context), one->qp_num, path);
}

int
post(struct ibv_qp *qp, const struct request *request)
{
	const struct ibv_mr *remote = request->remote;
	struct ibv_sge sge = {(uintptr_t)request->local->addr + request->local_offset,
			      request->length, request->local->lkey};
	struct ibv_send_wr wr = {.wr_id = request->wr_id,
				 .sg_list = &sge,
				 .num_sge = 1,
				 .opcode = request->opcode,
				 .send_flags = request->unsignalled ? 0 : IBV_SEND_SIGNALED};

	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)remote->addr + request->remote_offset;
		wr.wr.atomic.rkey = remote->rkey;
		wr.wr.atomic.compare_add = 1;
	} else if (request->opcode != IBV_WR_SEND) {
		wr.wr.rdma.remote_addr = (uintptr_t)remote->addr + request->remote_offset;
		wr.wr.rdma.rkey = remote->rkey;
	}
	return ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL});
}

void
post_receive(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset, uint32_t length,
	     uint64_t wr_id)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr + offset, length, mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};

	REQUIRE(ibv_post_recv(qp, &wr, &(struct ibv_recv_wr *){NULL}) == 0);
}

struct ibv_wc
await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		;
	if (count < 0)
		fail("ibv_poll_cq() returned %d (%s) after %s", count, strerror(-count),
		     last_check);
	return wc;
}

struct ibv_wc
await_success(struct ibv_cq *cq)
{
	struct ibv_wc wc = await_completion(cq);

	if (wc.status != IBV_WC_SUCCESS)
		fail("a request failed (%s) after %s", ibv_wc_status_str(wc.status), last_check);
	return wc;
}

void
check_write(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	static _Atomic uint32_t seed;
	const size_t half = mr->length / 2;
	uint8_t *bytes = mr->addr;

	fill(bytes, half, ++seed);
	REQUIRE(post(qp, &(struct request){IBV_WR_RDMA_WRITE, half, mr, mr,
					   .remote_offset = half}) == 0);
	await_success(qp->send_cq);
	REQUIRE(memcmp(bytes, bytes + half, half) == 0);
}

void
check_verbs(void)
{
	struct end end = open_looped_end();

	REQUIRE(ibv_req_notify_cq(end.cq, 0) == 0);
	check_write(end.qp, end.mr);
	REQUIRE(take_cq_event(end.channel) == end.cq);
	close_end(&end);
}

static void
move_to_error(struct ibv_qp *qp)
{
	REQUIRE(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) ==
		0);
}

struct ibv_qp *
raise_cq_event(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp *qp = create_qp(pd, cq, 1);

	REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
	move_to_error(qp);
	REQUIRE(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL}) == 0);
	REQUIRE(await_completion(cq).status == IBV_WC_WR_FLUSH_ERR);
	return qp;
}

struct ibv_srq *
create_srq(struct ibv_pd *pd)
{
	struct ibv_srq *srq;

	REQUIRE((srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}})) != NULL);
	return srq;
}

struct ibv_qp *
raise_async_event(struct ibv_srq *srq, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC, .cap = {1, 0, 1}};
	struct ibv_qp *qp;

	REQUIRE((qp = ibv_create_qp(srq->pd, &attr)) != NULL);
	move_to_error(qp);
	return qp;
}

struct ibv_cq *
take_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;

	REQUIRE(ibv_get_cq_event(channel, &cq, &(void *){NULL}) == 0);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

struct ibv_qp *
take_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	REQUIRE(ibv_get_async_event(context, &event) == 0);
	REQUIRE(event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
	ibv_ack_async_event(&event);
	return event.element.qp;
}
