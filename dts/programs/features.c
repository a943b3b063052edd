/* SPDX-License-Identifier: BSD-3-Clause */

/* The verbs that fewer programs use. Each job moves bytes with one, and checks them. */
#include <sys/mman.h>

#include "common.h"

#define LENGTH 20000

static struct ibv_device_attr_ex
query(struct ibv_context *context)
{
	struct ibv_device_attr_ex attr;

	REQUIRE(ibv_query_device_ex(context, NULL, &attr) == 0);
	return attr;
}

static void
domains(void)
{
	struct end end = open_end();
	struct ibv_td *td = ibv_alloc_td(end.context, &(struct ibv_td_init_attr){0});
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		end.context, &(struct ibv_parent_domain_init_attr){.pd = end.pd, .td = td});
	struct ibv_qp *qp;

	REQUIRE(td != NULL && parent != NULL);
	qp = create_qp(parent, end.cq, 1);
	connect_qp(qp, gid_of(end.context), qp->qp_num, &patient_path);
	/* The region is of the PD, and the QP of its parent domain. */
	check_write(qp, end.mr);
	REQUIRE(ibv_dealloc_pd(end.pd) == EBUSY && ibv_dealloc_td(td) == EBUSY);
	REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_dealloc_pd(parent) == 0 && ibv_dealloc_td(td) == 0);
	close_end(&end);
}

static enum ibv_wc_status
write_through(const struct end *end, const struct ibv_mr *mr, const void *from, void *to)
{
	REQUIRE(post(end->qp, &(struct request){IBV_WR_RDMA_WRITE, LENGTH, mr, mr,
						(uintptr_t)from - (uintptr_t)mr->addr,
						(uintptr_t)to - (uintptr_t)mr->addr}) == 0);
	return await_completion(end->cq).status;
}

/* `mr` covers `space`, which is only reserved. */
static void
use_reserved_space(const struct end *end, const struct ibv_mr *mr, uint8_t *space)
{
	struct ibv_sge sge = {(uintptr_t)space, MIB, mr->lkey};
	const enum ibv_advise_mr_advice advice = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	unsigned char is_resident;

	REQUIRE(ibv_advise_mr(end->pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1) == EFAULT);
	REQUIRE(mprotect(space, MIB, PROT_READ | PROT_WRITE) == 0);
	REQUIRE(ibv_advise_mr(end->pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1) == 0);
	REQUIRE(mincore(space + MIB / 2, 1, &is_resident) == 0 && is_resident);
	fill(space, LENGTH, 1);
	REQUIRE(write_through(end, mr, space, space + MIB / 2) == IBV_WC_SUCCESS);
	REQUIRE(memcmp(space, space + MIB / 2, LENGTH) == 0);
	REQUIRE(write_through(end, mr, space, space + 2 * MIB) != IBV_WC_SUCCESS);
}

static void
on_demand(void)
{
	struct end end = open_looped_end();
	uint8_t *space = mmap(NULL, 64 * GIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool is_implicit = strcmp(argument, "implicit") == 0;
	struct ibv_mr *mr =
		ibv_reg_mr(end.pd, is_implicit ? NULL : space, is_implicit ? SIZE_MAX : 64 * GIB,
			   ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);

	REQUIRE(query(end.context).odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
	REQUIRE(space != MAP_FAILED && mr != NULL);
	use_reserved_space(&end, mr, space + 33 * GIB);
}

static void
device_memory(void)
{
	struct end end = open_looped_end();
	struct ibv_alloc_dm_attr attr = {.length = query(end.context).max_dm_size};
	struct ibv_dm *dm = ibv_alloc_dm(end.context, &attr);
	uint8_t *bytes = end.mr->addr, copy[LENGTH];
	struct ibv_mr *mr, zero_based;

	REQUIRE(dm != NULL && ibv_alloc_dm(end.context, &attr) == NULL && errno == ENOMEM);
	mr = ibv_reg_dm_mr(end.pd, dm, 64, 2 * LENGTH, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);
	REQUIRE(mr != NULL);
	zero_based = (struct ibv_mr){.lkey = mr->lkey, .rkey = mr->rkey};
	fill(bytes, LENGTH, 1);
	REQUIRE(post(end.qp,
		     &(struct request){IBV_WR_RDMA_WRITE, LENGTH, end.mr, &zero_based, 0, 8}) == 0);
	await_success(end.cq);
	REQUIRE(ibv_memcpy_from_dm(copy, dm, 72, LENGTH) == 0 && memcmp(copy, bytes, LENGTH) == 0);
	fill(copy, LENGTH, 2);
	REQUIRE(ibv_memcpy_to_dm(dm, 64, copy, LENGTH) == 0);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, LENGTH, &zero_based, end.mr}) ==
		0);
	await_success(end.cq);
	REQUIRE(memcmp(copy, bytes, LENGTH) == 0);
	REQUIRE(ibv_memcpy_to_dm(dm, attr.length - 1, copy, 2) != 0 && ibv_free_dm(dm) == EBUSY);
	REQUIRE(ibv_dereg_mr(mr) == 0 && ibv_free_dm(dm) == 0);
}

/* Only that an event comes no sooner than it may is checked, so a slow machine passes. */
static void
moderation(void)
{
	struct end end = open_looped_end();
	struct ibv_modify_cq_attr attr = {IBV_CQ_ATTR_MODERATE,
					  {.cq_count = 3, .cq_period = 60000}};
	double start;

	REQUIRE(ibv_modify_cq(end.cq, &attr) == 0);
	for (int count = 1; count <= 3; count++) {
		REQUIRE(ibv_req_notify_cq(end.cq, 0) == 0);
		start = now();
		for (int i = 0; i < count; i++)
			check_write(end.qp, end.mr);
		REQUIRE(take_cq_event(end.channel) == end.cq);
		REQUIRE(count == 3 || now() - start >= 0.059);
	}
	REQUIRE(ibv_req_notify_cq(end.cq, 0) == 0);
	check_write(end.qp, end.mr);
	close_end(&end);
}

/* The headers of rdma-core 44 have no FLUSH. */
#define SEND_OPS_FLUSH (1 << 11)
#define ACCESS_FLUSH_GLOBAL (1 << 8)
#define ACCESS_FLUSH_PERSISTENT (1 << 9)
#define WC_FLUSH 8
#define PLACEMENT_GLOBAL 1
#define LEVEL_RANGE 0

static struct ibv_wc
flush_range(struct ibv_qp *qp, const struct ibv_mr *mr, size_t length)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	void (*wr_flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&wr_flush, (char *)&ex->wr_atomic_write + sizeof(void *), sizeof(wr_flush));
	ibv_wr_start(ex);
	ex->wr_flags = IBV_SEND_SIGNALED;
	wr_flush(ex, mr->rkey, (uintptr_t)mr->addr, length, PLACEMENT_GLOBAL, LEVEL_RANGE);
	REQUIRE(ibv_wr_complete(ex) == 0);
	return await_completion(qp->send_cq);
}

static void
flush(void)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end.cq,
		.recv_cq = end.cq,
		.qp_type = IBV_QPT_RC,
		.cap = {4, 1, 1, 1},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end.pd,
		.send_ops_flags = SEND_OPS_FLUSH,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(end.context, &attr);
	void *bytes = end.mr->addr;
	struct ibv_mr *mr = ibv_reg_mr(end.pd, bytes, END_SIZE, ALL_RIGHTS | ACCESS_FLUSH_GLOBAL);
	struct ibv_qp_attr rights = {.qp_access_flags = ALL_RIGHTS | ACCESS_FLUSH_GLOBAL};
	struct ibv_wc wc;

	REQUIRE(qp != NULL && mr != NULL);
	REQUIRE(ibv_reg_mr(end.pd, bytes, END_SIZE, ALL_RIGHTS | ACCESS_FLUSH_PERSISTENT) == NULL);
	connect_qps(qp, end.qp, &patient_path);
	REQUIRE(ibv_modify_qp(end.qp, &rights, IBV_QP_ACCESS_FLAGS) == 0);
	fill(bytes, LENGTH, 1);
	REQUIRE(post(qp, &(struct request){IBV_WR_RDMA_WRITE, LENGTH, mr, mr, 0, LENGTH,
					   .unsignalled = true}) == 0);
	wc = flush_range(qp, mr, END_SIZE);
	REQUIRE(wc.status == IBV_WC_SUCCESS && wc.opcode == WC_FLUSH);
	REQUIRE(memcmp(bytes, (char *)bytes + LENGTH, LENGTH) == 0);
	if (strcmp(argument, "beyond") == 0)
		wc = flush_range(qp, mr, END_SIZE + 1);
	else
		wc = flush_range(qp, end.mr, END_SIZE);
	REQUIRE(wc.status == IBV_WC_REM_ACCESS_ERR);
}

/* Each side learns the other's options. The device has none to offer, and clears any. */
static void
ece(void)
{
	struct rdma_cm_id *listener = start_listening(create_id(create_event_channel()), 1);
	struct rdma_cm_id *client = create_id(create_event_channel()), *server;
	struct ibv_ece offer = {0x123456, 0xa1b2c3d4}, reply = {0x123456, 0x80000001}, got;
	struct end end = open_end();

	REQUIRE(ibv_query_ece(end.qp, &got) == 0 && got.options == 0);
	got.options = 5;
	REQUIRE(ibv_set_ece(end.qp, &got) == 0 && got.options == 0);
	start_resolving(client, cm_host, rdma_get_src_port(listener), 1000 * PATIENCE);
	await_event(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	REQUIRE(rdma_resolve_route(client, 1000 * PATIENCE) == 0);
	await_event(client->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	REQUIRE(rdma_set_local_ece(client, &offer) == 0);
	REQUIRE(rdma_connect(client, &(struct rdma_conn_param){.qp_num = end.qp->qp_num}) == 0);
	server = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	REQUIRE(rdma_get_remote_ece(server, &got) == 0 && memcmp(&got, &offer, sizeof(got)) == 0);
	REQUIRE(rdma_set_local_ece(server, &reply) == 0);
	REQUIRE(rdma_accept(server, &(struct rdma_conn_param){.qp_num = open_end().qp->qp_num}) ==
		0);
	await_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	REQUIRE(rdma_get_remote_ece(client, &got) == 0 && memcmp(&got, &reply, sizeof(got)) == 0);
}

static void
gid_change(void)
{
	struct ibv_context *context = open_device();
	struct ibv_async_event event;

	for (;;) {
		tell("waiting");
		REQUIRE(ibv_get_async_event(context, &event) == 0);
		REQUIRE(event.event_type == IBV_EVENT_GID_CHANGE && event.element.port_num == 1);
		ibv_ack_async_event(&event);
	}
}

/* Connects the first two devices of the list, at the GID indexes in the argument, such as "0,1". */
static void
two_devices(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct end ends[2] = {0};

	ends[0] = open_end();
	REQUIRE(list[1] != NULL && (ends[1].context = ibv_open_device(list[1])) != NULL);
	REQUIRE((ends[1].pd = ibv_alloc_pd(ends[1].context)) != NULL);
	REQUIRE((ends[1].channel = ibv_create_comp_channel(ends[1].context)) != NULL);
	ends[1].cq = create_cq(ends[1].context, 4, ends[1].channel);
	ends[1].qp = create_qp(ends[1].pd, ends[1].cq, 1);
	ends[1].mr = register_memory(ends[1].pd, map_pages(END_SIZE), END_SIZE);
	for (int i = 0; i < 2; i++) {
		gid_index = argument[2 * i] - '0';
		connect_qp(ends[i].qp, gid_of(ends[i].context), ends[i].qp->qp_num, &patient_path);
	}
	for (int i = 0; i < 2; i++) {
		REQUIRE(ibv_req_notify_cq(ends[i].cq, 0) == 0);
		check_write(ends[i].qp, ends[i].mr);
		REQUIRE(take_cq_event(ends[i].channel) == ends[i].cq);
		tell("%s", ibv_get_device_name(list[i]));
		close_end(&ends[i]);
	}
}

static const struct job jobs[] = {
	{"domains", domains},
	{"on-demand", on_demand},
	{"device-memory", device_memory},
	{"moderation", moderation},
	{"flush", flush},
	{"ece", ece},
	{"gid-change", gid_change},
	{"two-devices", two_devices},
};

int
main(int argc, char **argv)
{
	return run_job(argc, argv, jobs, DIM(jobs));
}
