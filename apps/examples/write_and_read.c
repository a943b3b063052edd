/* SPDX-License-Identifier: BSD-3-Clause */

/* Two QPs on one engine: one WRITEs a greeting into the other's memory and READs it back. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uroce_engine.h>

static void
check(bool ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "%s: %s\n", what, uroce_last_error());
		exit(1);
	}
}

int
main(void)
{
	static struct {
		char greeting[32], remote[32], echo[32];
	} memory = {.greeting = "hello over RoCEv2"};
	struct uroce_endpoint ends[2];
	struct ibv_qp *qps[2];
	struct ibv_wc wc;

	/* With .port = "memif:NAME" and an address each, the QPs could be in two processes. */
	check(uroce_eal_init(NULL) == 0, "start DPDK");
	struct uroce_engine *engine =
		uroce_engine_create(&(struct uroce_engine_conf){.port = "local"});
	check(engine != NULL, "create the engine");
	struct ibv_context *context = uroce_engine_open(engine, 0);
	check(context != NULL, "open a context");
	struct ibv_pd *pd = uroce_alloc_pd(context);
	struct ibv_cq *cq = uroce_create_cq(context, 16, NULL, NULL, 0);
	check(pd != NULL && cq != NULL, "create a PD and a CQ");
	int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	struct ibv_mr *mr = uroce_reg_mr(pd, &memory, sizeof(memory), rights);
	check(mr != NULL, "register memory");

	for (int i = 0; i < 2; i++) {
		struct ibv_qp_init_attr attr = {
			.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};

		attr.cap = (struct ibv_qp_cap){.max_send_wr = 2, .max_send_sge = 1};
		qps[i] = uroce_create_qp(pd, &attr);
		check(qps[i] != NULL && uroce_query_endpoint(qps[i], 0, &ends[i]) == 0,
		      "create a QP");
	}
	for (int i = 0; i < 2; i++)
		check(uroce_connect_qp(qps[i], &ends[i], &ends[1 - i]) == 0, "connect");

	/* A chain of two requests rings one doorbell, and only the last asks for a completion. */
	struct ibv_sge from = {(uintptr_t)memory.greeting, sizeof(memory.greeting), mr->lkey};
	struct ibv_sge into = {(uintptr_t)memory.echo, sizeof(memory.echo), mr->lkey};
	struct ibv_send_wr chain[2] = {
		{.opcode = IBV_WR_RDMA_WRITE, .sg_list = &from, .num_sge = 1, .next = &chain[1]},
		{.opcode = IBV_WR_RDMA_READ, .sg_list = &into, .num_sge = 1},
	};
	struct ibv_send_wr *bad;

	chain[0].wr.rdma.remote_addr = chain[1].wr.rdma.remote_addr = (uintptr_t)memory.remote;
	chain[0].wr.rdma.rkey = chain[1].wr.rdma.rkey = mr->rkey;
	chain[1].send_flags = IBV_SEND_SIGNALED;
	check(ibv_post_send(qps[0], chain, &bad) == 0, "post");

	/* This thread is the engine's lcore, so it drives the engine while it waits. */
	while (ibv_poll_cq(cq, 1, &wc) == 0)
		uroce_engine_poll(engine);
	printf("%s: \"%s\"\n", uroce_wc_status_str(wc.status), memory.echo);

	check(uroce_close_device(context) == 0 && uroce_engine_destroy(engine) == 0, "close");
	return wc.status == IBV_WC_SUCCESS && strcmp(memory.echo, memory.greeting) == 0 ? 0 : 1;
}
