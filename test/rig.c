/* SPDX-License-Identifier: BSD-3-Clause */

#include "rig.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void
rig_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: %s is false; the last error: %s\n", file, line, condition,
		uroce_last_error());
	abort();
}

void
rig_start(unsigned int lcores)
{
	char text[256];
	int len = snprintf(text, sizeof(text), "(0-%u)@(", lcores - 1);
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && len < (int)sizeof(text) - 8; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			len += snprintf(text + len, sizeof(text) - len, "%d,", cpu);
	text[len - 1] = ')';
	must(uroce_eal_init(text) == 0);
#ifdef UROCE_TSAN
	rig_use_visible_pool();
#endif
}

const char *
rig_memif(const char *options)
{
	static char port[64];

	snprintf(port, sizeof(port), "memif:test%d%s", getpid(), options);
	return port;
}

void
rig_open(struct rig *rig, struct uroce_engine *engine, unsigned int index)
{
	must(engine != NULL);
	rig->engine = engine;
	rig->memory = calloc(1, RIG_MEMORY);
	must((rig->context = uroce_engine_open(engine, index)) != NULL);
	must((rig->pd = uroce_alloc_pd(rig->context)) != NULL);
	must((rig->cq = uroce_create_cq(rig->context, 1024, NULL, NULL, 0)) != NULL);
	must((rig->mr = uroce_reg_mr(rig->pd, rig->memory, RIG_MEMORY, RIG_RIGHTS)) != NULL);
}

void
rig_close(struct rig *rig)
{
	must(uroce_close_device(rig->context) == 0);
	free(rig->memory);
}

void
rig_await_link(struct rig *rig)
{
	struct ibv_port_attr port;

	do {
		usleep(1000);
		must(uroce_query_port(rig->context, 1, &port) == 0);
	} while (port.state != IBV_PORT_ACTIVE);
}

uint64_t
rig_counter(const struct rig *rig, const char *name)
{
	uint64_t value = 0;

	must(uroce_query_counter(rig->context, name, &value) == 0);
	return value;
}

struct ibv_qp *
rig_qp(struct rig *rig, enum ibv_qp_type type)
{
	struct ibv_qp *qp =
		uroce_create_qp(rig->pd, &(struct ibv_qp_init_attr){.send_cq = rig->cq,
								    .recv_cq = rig->cq,
								    .qp_type = type,
								    .cap = {64, 64, 1, 1, 0},
								    .sq_sig_all = 1});

	must(qp != NULL);
	return qp;
}

struct ibv_qp *
rig_connect(struct rig *a, struct rig *b, struct ibv_qp **other)
{
	struct ibv_qp *qps[] = {rig_qp(a, IBV_QPT_RC), rig_qp(b, IBV_QPT_RC)};
	struct uroce_endpoint ends[2];

	for (int i = 0; i < 2; i++)
		must(uroce_query_endpoint(qps[i], 0, &ends[i]) == 0);
	for (int i = 0; i < 2; i++)
		must(uroce_connect_qp(qps[i], &ends[i], &ends[1 - i]) == 0);
	if (other != NULL)
		*other = qps[1];
	return qps[0];
}

void
rig_post(struct rig *rig, struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t len,
	 const struct ibv_mr *remote)
{
	struct ibv_sge sge = {(uintptr_t)rig->memory, len, rig->mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {(uintptr_t)remote->addr, remote->rkey}},
			   *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = remote->rkey;
	}
	must(ibv_post_send(qp, &wr, &bad) == 0);
}

void
rig_post_receive(struct rig *rig, struct ibv_qp *qp)
{
	struct ibv_sge sge = {(uintptr_t)rig->memory, RIG_MEMORY, rig->mr->lkey};
	struct ibv_recv_wr *bad;

	must(ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad) == 0);
}

struct ibv_wc
rig_await(struct rig *rig, struct uroce_engine *also)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(rig->cq, 1, &wc)) == 0) {
		uroce_engine_poll(rig->engine);
		/* With no second engine to drive, the peer is on another thread. */
		if (also != NULL)
			uroce_engine_poll(also);
		else
			sched_yield();
	}
	must(count == 1);
	return wc;
}
