/* SPDX-License-Identifier: BSD-3-Clause */

/* A demanding program for './dev bench neighbours'. Each job says "ready", and awaits its death. */
#include <uroce.h>

#include "common.h"

#define MEMORY_SIZE (4 * GIB)
#define WRITE_SIZE MIB
#define QPS 10000

static void
await_death(void)
{
	tell("ready");
	await_test();
}

/* The argument is the device's address. */
static void
starts(void)
{
	cm_host = argument;
	check_verbs();
	check_cm();
	await_death();
}

/* The device goes over every page, so that the daemon has them all mapped too. */
static void
use_memory(const struct end *end, void *bytes)
{
	struct ibv_mr *mr = register_memory(end->pd, bytes, MEMORY_SIZE);

	memset(bytes, 1, MEMORY_SIZE);
	for (size_t at = 0; at < MEMORY_SIZE; at += 2 * WRITE_SIZE) {
		guard_against_hang();
		REQUIRE(post(end->qp, &(struct request){IBV_WR_RDMA_WRITE, WRITE_SIZE, mr, mr, at,
							at + WRITE_SIZE}) == 0);
		await_success(end->cq);
	}
	await_death();
}

static void
shared_memory(void)
{
	struct end end = open_looped_end();

	use_memory(&end, uroce_alloc(end.context, MEMORY_SIZE));
}

static void
ordinary_memory(void)
{
	struct end end = open_looped_end();

	use_memory(&end, map_pages(MEMORY_SIZE));
}

static void
many_qps(void)
{
	struct end end = open_end();
	union ibv_gid gid = gid_of(end.context);

	for (int i = 0; i < QPS; i++) {
		struct ibv_qp *qp = create_qp(end.pd, end.cq, END_DEPTH);

		guard_against_hang();
		connect_qp(qp, gid, qp->qp_num, &patient_path);
	}
	await_death();
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"starts", starts},
		{"shared_memory", shared_memory},
		{"ordinary_memory", ordinary_memory},
		{"many_qps", many_qps},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
