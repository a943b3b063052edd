/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Programs with a mistake that an RNIC or memcheck would show. A job that gets away with it exits
 * with 0. One that is refused prints the errno's name, and exits with 3.
 */
#include <sys/mman.h>
#include <sys/resource.h>

#include "common.h"

#define LENGTH 5000

static void
unless_refused(int error)
{
	if (error == 0)
		return;
	tell("%s", strerrorname_np(error));
	exit(3);
}

static void
never_signals(void)
{
	struct end end = open_looped_end();
	volatile uint64_t *words = end.mr->addr;

	for (words[0] = 1; words[0] <= 100 * END_DEPTH; words[0]++) {
		unless_refused(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr,
							      0, 8, .unsignalled = true}));
		while (words[1] != words[0])
			REQUIRE(ibv_poll_cq(end.cq, 1, &(struct ibv_wc){0}) == 0);
		usleep(words[0] % (END_DEPTH / 4) == 0 ? 1000 : 0);
	}
}

/* This one is right: it signals the last request that the queue holds. */
static void
signals_in_time(void)
{
	struct end end = open_looped_end();

	for (int i = 1; i <= 100 * END_DEPTH; i++) {
		unless_refused(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr,
							      0, 8, 0, i % END_DEPTH != 0}));
		if (i % END_DEPTH == 0)
			await_success(end.cq);
	}
}

static void
reads_deeply(void)
{
	struct end end = open_end();
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.ah_attr = {{gid_of(end.context)}, .is_global = 1, .port_num = 1},
		.dest_qp_num = end.qp->qp_num,
		.max_dest_rd_atomic = 17,
	};

	REQUIRE(ibv_modify_qp(end.qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				      IBV_QP_ACCESS_FLAGS) == 0);
	attr.qp_state = IBV_QPS_RTR;
	unless_refused(ibv_modify_qp(end.qp, &attr,
				     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					     IBV_QP_MIN_RNR_TIMER));
}

static void
inlines_much(void)
{
	struct end end = open_end();
	struct ibv_qp_init_attr attr = {.send_cq = end.cq,
					.recv_cq = end.cq,
					.qp_type = IBV_QPT_RC,
					.cap = {1, 1, 1, 1, 828}};

	REQUIRE(ibv_create_qp(end.pd, &attr) != NULL);
	attr.cap.max_inline_data = 829;
	unless_refused(ibv_create_qp(end.pd, &attr) == NULL ? errno : 0);
}

static void
gathers_more_than_it_asked(void)
{
	struct end end = open_end();
	struct ibv_qp_init_attr attr = {
		.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 2, 1}};
	struct ibv_qp *qp = ibv_create_qp(end.pd, &attr);
	struct ibv_sge one = {(uintptr_t)end.mr->addr, 8, end.mr->lkey};
	struct ibv_send_wr wr = {.sg_list = (struct ibv_sge[]){one, one, one},
				 .num_sge = 3,
				 .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {one.addr, end.mr->rkey}};

	REQUIRE(qp != NULL);
	connect_qps(qp, end.qp, &patient_path);
	unless_refused(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL}));
}

static void
pins_much(void)
{
	struct end end = open_end();
	void *bytes = map_pages(MIB / 2);

	REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){MIB, MIB}) == 0);
	for (int i = 0; i < 4; i++)
		REQUIRE(ibv_dereg_mr(register_memory(end.pd, bytes, MIB / 2)) == 0);
	register_memory(end.pd, bytes, MIB / 2);
	unless_refused(ibv_reg_mr(end.pd, bytes, MIB / 2, ALL_RIGHTS) == NULL ? errno : 0);
}

static void
reuses_an_address(void)
{
	struct end end = open_looped_end();

	check_write(end.qp, end.mr);
	REQUIRE(mmap(end.mr->addr, END_SIZE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == end.mr->addr);
	unless_refused(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr, 0, 8}));
	await_success(end.cq);
}

/* This one is right. */
static void
unlocks_its_memory(void)
{
	struct end end = open_looped_end();
	void *bytes = map_pages(4 * KIB);
	struct ibv_mr *mr;

	REQUIRE(mlock(bytes, 4 * KIB) == 0);
	mr = register_memory(end.pd, bytes, 4 * KIB);
	REQUIRE(munlock(bytes, 4 * KIB) == 0);
	check_write(end.qp, mr);
}

static void
frees_before_deregistering(void)
{
	struct end end = open_end();

	REQUIRE(munmap(end.mr->addr, END_SIZE) == 0);
	close_end(&end);
}

/* Python's collector does this to pyverbs. */
static void
destroys_after_closing(void)
{
	struct end end = open_looped_end();

	check_write(end.qp, end.mr);
	REQUIRE(ibv_close_device(end.context) == 0);
	REQUIRE(ibv_destroy_qp(end.qp) == 0 && ibv_destroy_cq(end.cq) == 0);
	REQUIRE(ibv_destroy_comp_channel(end.channel) == 0);
	REQUIRE(ibv_dereg_mr(end.mr) == 0 && ibv_dealloc_pd(end.pd) == 0);
}

/* Prints which of two QPs each completion is from. They were made in turn. */
static void
trusts_the_order(void)
{
	struct end end = open_looped_end(), last = open_looped_end();
	struct ibv_qp *qps[] = {end.qp, create_qp(end.pd, end.cq, END_DEPTH)};
	uint64_t next[2] = {0};

	connect_qp(qps[1], gid_of(end.context), qps[1]->qp_num, &patient_path);
	for (uint64_t i = 0; i < END_DEPTH; i++) {
		REQUIRE(post(qps[i % 2], &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr, 0,
							   8, i / 2}) == 0);
		/* A request that is sent later over the same wire also completes later. */
		check_write(last.qp, last.mr);
		check_write(last.qp, last.mr);
	}
	for (int i = 0; i < END_DEPTH; i++) {
		struct ibv_wc wc = await_success(end.cq);
		int which = wc.qp_num == qps[1]->qp_num;

		REQUIRE(wc.wr_id == next[which]++);
		putchar('a' + which);
	}
}

/* This one is right. It sends padding, and looks at every byte that arrives in fresh memory. */
static void
uses_the_heap(void)
{
	struct end end = open_looped_end();
	struct ibv_mr *local[3], *remote = register_memory(end.pd, malloc(LENGTH), LENGTH);
	uint8_t expected[LENGTH];

	for (size_t i = 0; i < DIM(local); i++)
		REQUIRE((local[i] = ibv_reg_mr(end.pd, malloc(LENGTH), LENGTH,
					       IBV_ACCESS_LOCAL_WRITE)) != NULL);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, LENGTH, local[0], end.mr}) == 0);
	fill(expected, LENGTH, 1);
	await_success(end.cq);
	memcpy(local[0]->addr, expected, LENGTH);
	post_receive(end.qp, local[1], 0, LENGTH, 0);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_SEND, LENGTH, local[0]}) == 0);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, LENGTH, local[0], remote}) == 0);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_READ, LENGTH, local[2], remote}) == 0);
	for (int i = 0; i < 4; i++)
		await_success(end.cq);
	REQUIRE(memcmp(remote->addr, expected, LENGTH) == 0);
	for (size_t i = 0; i < DIM(local); i++)
		REQUIRE(memcmp(local[i]->addr, expected, LENGTH) == 0);
	check_cm();
	register_memory(end.pd, malloc(MIB), MIB);
}

static void
reads_what_never_came(void)
{
	struct end end = open_looped_end();
	struct ibv_mr *mr = ibv_reg_mr(end.pd, malloc(LENGTH), LENGTH, IBV_ACCESS_LOCAL_WRITE);

	REQUIRE(mr != NULL);
	REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_READ, 100, mr, end.mr}) == 0);
	await_success(end.cq);
	if (((volatile char *)mr->addr)[100] == 1)
		tell("one");
}

static const struct job jobs[] = {
	{"never-signals", never_signals},
	{"signals-in-time", signals_in_time},
	{"reads-deeply", reads_deeply},
	{"inlines-much", inlines_much},
	{"gathers-more-than-it-asked", gathers_more_than_it_asked},
	{"pins-much", pins_much},
	{"reuses-an-address", reuses_an_address},
	{"frees-before-deregistering", frees_before_deregistering},
	{"destroys-after-closing", destroys_after_closing},
	{"unlocks-its-memory", unlocks_its_memory},
	{"trusts-the-order", trusts_the_order},
	{"uses-the-heap", uses_the_heap},
	{"reads-what-never-came", reads_what_never_came},
};

int
main(int argc, char **argv)
{
	return run_job(argc, argv, jobs, DIM(jobs));
}
