/* SPDX-License-Identifier: BSD-3-Clause */

/* Two devices on a simulated link, with the bytes compared. */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <uroce.h>

#include "sim/sim.h"

#define RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define DEPTH 256

TestSuite(transfer, .timeout = 400);

static struct uroce_sim *sim;
static struct side {
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *memory;
} near, far;

static struct ibv_qp *
add_qp(const struct side *side)
{
	return uroce_create_qp(side->mr->pd,
			       &(struct ibv_qp_init_attr){.send_cq = side->cq,
							  .recv_cq = side->cq,
							  .qp_type = IBV_QPT_RC,
							  .cap = {DEPTH, DEPTH, 1, 1, 0},
							  .sq_sig_all = 1});
}

static void
join(struct ibv_qp *a, struct ibv_qp *b, enum ibv_mtu mtu)
{
	struct uroce_endpoint ends[2];

	cr_assert(uroce_query_endpoint(a, 0, &ends[0]) == 0 &&
		  uroce_query_endpoint(b, 0, &ends[1]) == 0);
	ends[0].mtu = mtu;
	ends[0].psn = ends[1].psn = 0xffff00;
	cr_assert(uroce_connect_qp(a, &ends[0], &ends[1]) == 0 &&
		  uroce_connect_qp(b, &ends[1], &ends[0]) == 0);
}

static void
open_side(struct side *side, const char *address, size_t size, struct uroce_sim_link link)
{
	side->context = uroce_sim_open(
		uroce_sim_add_host(
			sim, &(struct uroce_sim_host_conf){.addresses = address, .link = link}),
		0, NULL);
	side->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	side->cq = uroce_create_cq(side->context, 2 * DEPTH, NULL, NULL, 0);
	side->mr = uroce_reg_mr(uroce_alloc_pd(side->context), side->memory, size, RIGHTS);
	cr_assert_not_null(side->mr, "%s", uroce_last_error());
	side->qp = add_qp(side);
}

static void
start(size_t size, enum ibv_mtu mtu, struct uroce_sim_link link)
{
	sim = uroce_sim_create(mtu);
	open_side(&near, "192.0.2.1", size, link);
	open_side(&far, "192.0.2.2", size, link);
	join(near.qp, far.qp, mtu);
}

static void
stop(void)
{
	munmap(near.memory, near.mr->length);
	munmap(far.memory, far.mr->length);
	cr_assert(uroce_close_device(near.context) == 0 && uroce_close_device(far.context) == 0);
	uroce_sim_destroy(sim);
}

/* Between the same offsets of the two memories; an atomic adds 1 to the far one's first word. */
static void
post_on(struct ibv_qp *qp, enum ibv_wr_opcode opcode, size_t at, uint32_t len)
{
	struct ibv_sge here = {(uintptr_t)near.memory + at, len, near.mr->lkey};
	struct ibv_sge there = {(uintptr_t)far.memory + at, len, far.mr->lkey};
	struct ibv_send_wr wr = {.wr_id = at,
				 .sg_list = &here,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {there.addr, far.mr->rkey}},
			   *bad;
	struct ibv_recv_wr receive = {.wr_id = at, .sg_list = &there, .num_sge = 1}, *bad_receive;
	int error = opcode == IBV_WR_SEND ? ibv_post_recv(far.qp, &receive, &bad_receive) : 0;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)far.memory;
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = far.mr->rkey;
	}
	if (error != 0 || ibv_post_send(qp, &wr, &bad) != 0)
		cr_assert_fail("%s", uroce_last_error());
}

static void
await(const struct side *side, size_t at, uint32_t len)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(side->cq, 1, &wc) == 0)
		if (!uroce_sim_step(sim, UROCE_NEVER))
			cr_assert_fail("nothing more will happen");
	if (wc.status != IBV_WC_SUCCESS || wc.wr_id != at || wc.byte_len != len)
		cr_assert_fail("at %zu: %s, at %zu, %u bytes", at, uroce_wc_status_str(wc.status),
			       (size_t)wc.wr_id, wc.byte_len);
}

static void
fill(uint8_t *memory, size_t len, size_t step)
{
	struct uroce_rng rng = {len};

	for (size_t at = 0; at < len; at += step)
		memory[at] = uroce_rng_next(&rng) | 1;
}

static void
move(enum ibv_wr_opcode opcode, size_t at, uint32_t len)
{
	post_on(near.qp, opcode, at, len);
	await(&near, at, len);
	if (opcode == IBV_WR_SEND)
		await(&far, at, len);
}

static const enum ibv_wr_opcode movers[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

Test(transfer, every_operation_at_every_mtu_and_each_length_near_it)
{
	for (enum ibv_mtu code = IBV_MTU_256; code <= IBV_MTU_4096; code++) {
		uint32_t mtu = 128 << code, size = 4 * mtu;
		const uint32_t lengths[] = {0,	     1,	  2,	   3,	    32,		33,
					    mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 2};

		start(size, code, (struct uroce_sim_link){0});
		for (size_t i = 0; i < UROCE_DIM(movers) * UROCE_DIM(lengths); i++) {
			enum ibv_wr_opcode opcode = movers[i % UROCE_DIM(movers)];
			uint32_t len = lengths[i / UROCE_DIM(movers)];

			memset(near.memory, 0, size);
			memset(far.memory, 0, size);
			fill((opcode == IBV_WR_RDMA_READ ? far.memory : near.memory) + 1, len, 1);
			move(opcode, 1, len);
			cr_assert_eq(memcmp(near.memory, far.memory, size), 0,
				     "opcode %d, %u bytes, MTU %u", opcode, len, mtu);
		}
		stop();
	}
}

/* At MTU 256, such a message takes exactly half of all PSNs. */
Test(transfer, messages_of_two_gibibytes)
{
	static const enum ibv_mtu mtus[] = {IBV_MTU_2048, IBV_MTU_4096, IBV_MTU_256};

	for (size_t i = 0; i < UROCE_DIM(movers); i++) {
		start(UROCE_MAX_MESSAGE, mtus[i],
		      (struct uroce_sim_link){.gbps = 100, .faults.loss = 1e-6});
		madvise(near.memory, UROCE_MAX_MESSAGE, MADV_HUGEPAGE);
		madvise(far.memory, UROCE_MAX_MESSAGE, MADV_HUGEPAGE);
		fill(movers[i] == IBV_WR_RDMA_READ ? far.memory : near.memory, UROCE_MAX_MESSAGE,
		     251);
		post_on(near.qp, movers[i], 0, UROCE_MAX_MESSAGE);
		post_on(near.qp, IBV_WR_RDMA_READ, 1, 1);
		await(&near, 0, UROCE_MAX_MESSAGE);
		await(&near, 1, 1);
		cr_assert_eq(memcmp(near.memory, far.memory, UROCE_MAX_MESSAGE), 0);
		stop();
	}
}

Test(transfer, a_small_send_waits_for_a_turn_of_a_huge_write_and_not_for_all_of_it)
{
	start(1 << 30, IBV_MTU_4096, (struct uroce_sim_link){.gbps = 100});
	struct ibv_qp *bulk = add_qp(&near);

	join(bulk, add_qp(&far), IBV_MTU_4096);
	post_on(bulk, IBV_WR_RDMA_WRITE, 0, 1 << 30);
	uroce_sim_run(sim, 100 * UROCE_US);
	uint64_t start_ns = uroce_sim_now(sim);

	move(IBV_WR_SEND, 1, 64);
	/* Virtual time: a burst takes 11 us, and the whole WRITE 88 ms. */
	cr_assert_lt(uroce_sim_now(sim) - start_ns, 25 * UROCE_US);
	stop();
}

static const struct uroce_sim_link bad_link = {
	.gbps = 25, .delay_ns = 2000, .faults = {0.05, 0.05, 0.05, 0.05}, .reorder_ns = 20000};

static void
check_every_fault_struck(void)
{
	static const char *const names[] = {"rx_icrc_encapsulated", "duplicate_request",
					    "out_of_sequence"};

	for (size_t i = 0; i < UROCE_DIM(names); i++) {
		uint64_t count = 0;

		cr_assert(uroce_query_counter(far.context, names[i], &count) == 0 && count > 10,
			  "%s", names[i]);
	}
}

Test(transfer, with_five_percent_of_each_fault_every_byte_arrives_once_and_in_order)
{
	const size_t messages = 2000, len = 2501;

	for (size_t i = 0; i < UROCE_DIM(movers); i++) {
		start(messages * len, IBV_MTU_1024, bad_link);
		fill(movers[i] == IBV_WR_RDMA_READ ? far.memory : near.memory, messages * len, 1);
		for (size_t done = 0, posted = 0; done < messages; done++) {
			for (; posted < messages && posted < done + 16; posted++)
				post_on(near.qp, movers[i], posted * len, len);
			await(&near, done * len, len);
			if (movers[i] == IBV_WR_SEND)
				await(&far, done * len, len);
			cr_assert_eq(memcmp(near.memory + done * len, far.memory + done * len, len),
				     0);
			/* A packet that was placed a second time would undo this. */
			memset(near.memory + done * len, 0, len);
			memset(far.memory + done * len, 0, len);
		}
		uroce_sim_run(sim, UROCE_SECOND);
		cr_assert_eq(memcmp(near.memory, far.memory, messages * len), 0);
		cr_assert_eq(ibv_poll_cq(near.cq, 1, &(struct ibv_wc){0}) +
				     ibv_poll_cq(far.cq, 1, &(struct ibv_wc){0}),
			     0);
		check_every_fault_struck();
		stop();
	}
}

Test(transfer, with_five_percent_of_each_fault_n_fetch_and_adds_add_n)
{
	const uint64_t count = 20000;
	uint64_t wrong = 0;

	start(8 * count, IBV_MTU_1024, bad_link);
	for (uint64_t done = 0, posted = 0; done < count; done++) {
		for (; posted < count && posted < done + 64; posted++)
			post_on(near.qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 8 * posted, 8);
		await(&near, 8 * done, 8);
		wrong += memcmp(near.memory + 8 * done, &done, sizeof(done)) != 0;
	}
	uroce_sim_run(sim, UROCE_SECOND);
	cr_assert_eq(wrong, 0);
	cr_assert_eq(memcmp(far.memory, &count, sizeof(count)), 0);
	check_every_fault_struck();
	stop();
}
