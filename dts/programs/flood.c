/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sends datagrams over a port as fast as it can, until it is killed. Prints "flowing" each time
 * that the link has come up and carried a peer's packets, and "down" each time that it is lost.
 */
#include <stdio.h>
#include <stdlib.h>
#include <uroce_engine.h>

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s\n", uroce_last_error()), exit(1)))

static void
report(struct ibv_context *context)
{
	static uint64_t received_before;
	static bool flowing;
	struct ibv_port_attr port;
	uint64_t received;

	REQUIRE(uroce_query_port(context, 1, &port) == 0 &&
		uroce_query_counter(context, "rx_packets", &received) == 0);
	if (port.state != IBV_PORT_ACTIVE) {
		if (flowing)
			puts("down");
		flowing = false;
		received_before = received;
	} else if (!flowing && received > received_before + 1000) {
		puts("flowing");
		flowing = true;
	}
	fflush(stdout);
}

int
main(int argc, char **argv)
{
	static uint8_t payload[4096];
	struct uroce_engine *engine;
	struct ibv_context *context;
	struct uroce_endpoint self;

	REQUIRE(argc == 2 && uroce_eal_init(NULL) == 0);
	REQUIRE((engine = uroce_engine_create(&(struct uroce_engine_conf){
			 .port = argv[1], .addresses = "192.0.2.1"})) != NULL);
	REQUIRE((context = uroce_engine_open(engine, 0)) != NULL);

	struct ibv_pd *pd = uroce_alloc_pd(context);
	struct ibv_cq *cq = uroce_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp *qp = uroce_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
									   .recv_cq = cq,
									   .qp_type = IBV_QPT_UD,
									   .cap.max_send_wr = 64});
	struct ibv_sge sge = {(uintptr_t)payload, sizeof(payload),
			      uroce_reg_mr(pd, payload, sizeof(payload), 0)->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;

	REQUIRE(uroce_query_endpoint(qp, 0, &self) == 0 && uroce_connect_qp(qp, &self, &self) == 0);
	self.gid.raw[15] = 2;
	wr.wr.ud.ah = uroce_create_ah(
		pd, &(struct ibv_ah_attr){.grh.dgid = self.gid, .is_global = 1, .port_num = 1});
	for (;;) {
		while (ibv_post_send(qp, &wr, &bad) == 0)
			;
		uroce_engine_poll(engine);
		report(context);
	}
}
