/* SPDX-License-Identifier: BSD-3-Clause */

#include "peers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uroce_engine.h>

static struct peer {
	_Alignas(64) uint8_t memory[PEER_MEMORY], scratch[PEER_MEMORY];
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qps[PEERS];
	struct uroce_endpoint ends[PEERS];
	void (*body)(struct peer *self, int number, void *memory);
	pthread_t thread;
} peers[PEERS];

static _Atomic int running = PEERS;

static void
check(bool ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "%s: %s\n", what, uroce_last_error());
		exit(1);
	}
}

static void
open_peer(struct peer *peer, struct uroce_engine *engine)
{
	struct ibv_context *context = uroce_engine_open(engine, 0);
	check(context != NULL, "open a context");
	struct ibv_pd *pd = uroce_alloc_pd(context);
	peer->cq = uroce_create_cq(context, 1, NULL, NULL, 0);
	check(pd != NULL && peer->cq != NULL, "create a PD and a CQ");
	peer->mr = uroce_reg_mr(pd, peer, offsetof(struct peer, mr),
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	check(peer->mr != NULL, "register memory");

	for (int i = 0; i < PEERS; i++) {
		struct ibv_qp_init_attr attr = {.send_cq = peer->cq,
						.recv_cq = peer->cq,
						.cap = {.max_send_wr = 1, .max_send_sge = 1},
						.qp_type = IBV_QPT_RC,
						.sq_sig_all = 1};

		peer->qps[i] = uroce_create_qp(pd, &attr);
		check(peer->qps[i] != NULL &&
			      uroce_query_endpoint(peer->qps[i], 0, &peer->ends[i]) == 0,
		      "create a QP");
	}
}

static void *
run_peer(void *arg)
{
	struct peer *peer = arg;

	peer->body(peer, peer - peers, peer->memory);
	running--;
	return NULL;
}

void
run_peers(void (*body)(struct peer *self, int number, void *memory))
{
	check(uroce_eal_init(NULL) == 0, "start DPDK");
	struct uroce_engine *engine =
		uroce_engine_create(&(struct uroce_engine_conf){.yield_when_idle = true});
	check(engine != NULL, "create the engine");

	for (int i = 0; i < PEERS; i++)
		open_peer(&peers[i], engine);
	for (int i = 0; i < PEERS; i++)
		for (int j = 0; j < PEERS; j++)
			check(uroce_connect_qp(peers[i].qps[j], &peers[i].ends[j],
					       &peers[j].ends[i]) == 0,
			      "connect");
	for (int i = 0; i < PEERS; i++) {
		peers[i].body = body;
		check(pthread_create(&peers[i].thread, NULL, run_peer, &peers[i]) == 0,
		      "start a thread");
	}
	/* This thread runs the engine, which is the NIC of all the peers. */
	while (running != 0)
		uroce_engine_poll(engine);
	for (int i = 0; i < PEERS; i++)
		pthread_join(peers[i].thread, NULL);
}

static void
perform(struct peer *self, int at, struct ibv_send_wr *wr, size_t len)
{
	struct ibv_sge sge = {(uintptr_t)self->scratch, len, self->mr->lkey};
	struct ibv_send_wr own = *wr, *bad;
	struct ibv_wc wc;

	own.sg_list = &sge;
	own.num_sge = 1;
	check(ibv_post_send(self->qps[at], &own, &bad) == 0, "post");
	while (ibv_poll_cq(self->cq, 1, &wc) == 0)
		sched_yield();
	check(wc.status == IBV_WC_SUCCESS, uroce_wc_status_str(wc.status));
}

void
peer_read(struct peer *self, int at, size_t offset, void *bytes, size_t len)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = {(uintptr_t)peers[at].memory + offset, peers[at].mr->rkey}};

	perform(self, at, &wr, len);
	memcpy(bytes, self->scratch, len);
}

void
peer_write(struct peer *self, int at, size_t offset, const void *bytes, size_t len)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = {(uintptr_t)peers[at].memory + offset, peers[at].mr->rkey}};

	memcpy(self->scratch, bytes, len);
	perform(self, at, &wr, len);
}

uint64_t
peer_cas(struct peer *self, int at, size_t offset, uint64_t expected, uint64_t desired)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
				 .wr.atomic = {(uintptr_t)peers[at].memory + offset, expected,
					       desired, peers[at].mr->rkey}};
	uint64_t was;

	perform(self, at, &wr, sizeof(was));
	memcpy(&was, self->scratch, sizeof(was));
	return was;
}
