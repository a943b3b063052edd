/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * senders NAME SECONDS TUNING: three engines that start one after another, and write to a fourth.
 * They are on memif:NAME1 to NAME3 and memif:NAME0, for a switch to join. Prints, for the last half
 * of the time, a line for each: Gb/s, CNPs heeded, and packets sent again. That half lasts until at
 * least one WRITE has completed in it, because a busy machine can make the rates very low.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <uroce_engine.h>

#define REQUIRE(condition) \
	((condition) ? (void)0 \
		     : (fprintf(stderr, "%d: %s\n", __LINE__, uroce_last_error()), exit(1)))
#define SENDERS 3
#define MESSAGE 65536
#define DEPTH 32

static struct node {
	struct uroce_engine *engine;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	unsigned int outstanding;
	uint64_t counted;
} nodes[1 + SENDERS];

/* What is sent, and a place for each sender. */
static uint8_t memory[1 + SENDERS][MESSAGE];

static double
seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void
poll_all(void)
{
	for (int i = 0; i <= SENDERS; i++)
		if (nodes[i].engine != NULL)
			uroce_engine_poll(nodes[i].engine);
}

static void
open_node(int number, const char *name, const char *tuning)
{
	struct node *node = &nodes[number];
	struct ibv_port_attr link = {0};
	struct ibv_context *context;
	char port[80], address[32];

	snprintf(port, sizeof(port), "memif:%s%d", name, number);
	snprintf(address, sizeof(address), "198.18.0.%d", number + 1);
	node->engine = uroce_engine_create(
		&(struct uroce_engine_conf){.port = port, .addresses = address, .tuning = tuning});
	REQUIRE(node->engine != NULL && (context = uroce_engine_open(node->engine, 0)) != NULL &&
		(node->pd = uroce_alloc_pd(context)) != NULL);
	REQUIRE((node->mr = uroce_reg_mr(node->pd, memory, sizeof(memory),
					 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) !=
		NULL);
	while (uroce_query_port(context, 1, &link) == 0 && link.state != IBV_PORT_ACTIVE)
		poll_all();
}

static void
connect_sender(struct node *sender)
{
	struct ibv_pd *pds[] = {sender->pd, nodes[0].pd};
	struct uroce_endpoint ends[2];
	struct ibv_qp *qps[2];

	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq = uroce_create_cq(pds[i]->context, DEPTH, NULL, NULL, 0);

		qps[i] = uroce_create_qp(pds[i],
					 &(struct ibv_qp_init_attr){.send_cq = cq,
								    .recv_cq = cq,
								    .cap = {DEPTH, 0, 1, 0, 0},
								    .qp_type = IBV_QPT_RC,
								    .sq_sig_all = 1});
		REQUIRE(qps[i] != NULL && uroce_query_endpoint(qps[i], 0, &ends[i]) == 0);
	}
	REQUIRE(uroce_connect_qp(qps[0], &ends[0], &ends[1]) == 0 &&
		uroce_connect_qp(qps[1], &ends[1], &ends[0]) == 0);
	sender->qp = qps[0];
}

static void
tend(struct node *node, bool counting)
{
	struct ibv_sge sge = {(uintptr_t)memory[0], MESSAGE, node->mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {(uintptr_t)memory[node - nodes], nodes[0].mr->rkey}},
			   *bad;
	struct ibv_wc wc;

	for (; ibv_poll_cq(node->qp->send_cq, 1, &wc) == 1; node->outstanding--) {
		REQUIRE(wc.status == IBV_WC_SUCCESS);
		node->counted += counting;
	}
	for (; node->outstanding < DEPTH; node->outstanding++)
		REQUIRE(ibv_post_send(node->qp, &wr, &bad) == 0);
}

static bool
has_counted(void)
{
	for (int i = 1; i <= SENDERS; i++)
		if (nodes[i].counted != 0)
			return true;
	return false;
}

int
main(int argc, char **argv)
{
	double duration = argc == 4 ? strtod(argv[2], NULL) : 0, start, now;

	REQUIRE(duration > 0 && uroce_eal_init(NULL) == 0);
	for (int at = 0; at < MESSAGE; at++)
		memory[0][at] = 1 + at % 251;
	for (int i = 0; i <= SENDERS; i++)
		open_node(i, argv[1], argv[3]);
	for (int i = 1; i <= SENDERS; i++)
		connect_sender(&nodes[i]);
	start = seconds();
	for (; (now = (seconds() - start) / duration) < 1 || !has_counted(); poll_all())
		for (int i = 1; i <= SENDERS && now > 0.1 * (i - 1); i++)
			tend(&nodes[i], now > 0.5);
	for (int i = 1; i <= SENDERS; i++) {
		uint64_t cnps, retransmits;

		REQUIRE(nodes[i].counted == 0 || memcmp(memory[0], memory[i], MESSAGE) == 0);
		REQUIRE(uroce_query_counter(nodes[i].pd->context, "rp_cnp_handled", &cnps) == 0 &&
			uroce_query_counter(nodes[i].pd->context, "retransmits", &retransmits) ==
				0);
		printf("%.3g %llu %llu\n",
		       (double)nodes[i].counted * MESSAGE * 8 / ((now - 0.5) * duration) / 1e9,
		       (unsigned long long)cnps, (unsigned long long)retransmits);
	}
	return 0;
}
