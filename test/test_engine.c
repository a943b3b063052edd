/* SPDX-License-Identifier: BSD-3-Clause */

/* The embedded engine on real DPDK ports. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "rig.h"

TestSuite(engine, .timeout = 120);

/* The linker sends our own code's calls of these through here. */
static _Thread_local unsigned int slow_calls;

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define COUNTED(type, name, parameters, arguments) \
	type __real_##name parameters; \
	type __wrap_##name parameters; \
	type __wrap_##name parameters \
	{ \
		slow_calls++; \
		return __real_##name arguments; \
	}
/* clang-format off */
COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(void *, aligned_alloc, (size_t align, size_t size), (align, size))
COUNTED(int, pthread_mutex_lock, (pthread_mutex_t *mutex), (mutex))
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

static struct rig near, far;

static void
open_memif_pair(struct uroce_engine_conf conf)
{
	conf.port = rig_memif("");
	conf.addresses = "192.0.2.1";
	rig_open(&near, uroce_engine_create(&conf), 0);
	conf.addresses = "192.0.2.2";
	conf.fault_seed++;
	rig_open(&far, uroce_engine_create(&conf), 0);
	rig_await_link(&near);
	rig_await_link(&far);
}

static void
close_pair(void)
{
	rig_close(&near);
	rig_close(&far);
	cr_assert(uroce_engine_destroy(near.engine) == 0 && uroce_engine_destroy(far.engine) == 0);
}

static void
run_every_operation(struct ibv_qp *qp, struct ibv_qp *peer, uint32_t len)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						     IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};

	rig_post_receive(&far, peer);
	for (int i = 0; i < 4; i++) {
		rig_post(&near, qp, opcodes[i], i == 3 ? 8 : len, far.mr);
		must(rig_await(&near, far.engine).status == IBV_WC_SUCCESS);
	}
	must(rig_await(&far, near.engine).byte_len == len);
}

Test(engine, the_data_path_makes_no_system_call_allocation_or_lock)
{
	static volatile char selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	struct ibv_qp *qp, *peer;

	rig_start(1);
	open_memif_pair((struct uroce_engine_conf){0});
	qp = rig_connect(&near, &far, &peer);
	/* The first use of a shared library's function or variable is not the data path. */
	run_every_operation(qp, peer, 1);
	cr_assert_gt(slow_calls, 0);
	if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector) != 0) {
		fprintf(stderr, "skipped: this kernel cannot trap system calls\n");
		cr_skip_test();
	}

	slow_calls = 0;
	/* From here, any system call by this thread kills the test. */
	selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	for (uint32_t len = 0; len < RIG_MEMORY; len += len / 16 + 1)
		run_every_operation(qp, peer, len);
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	cr_assert_eq(slow_calls, 0);
	close_pair();
}

Test(engine, a_ring_joins_two_engines_and_no_more)
{
	struct uroce_engine_conf conf = {.port = "ring:pair", .addresses = "192.0.2.1"};
	struct ibv_qp *qp, *peer;

	rig_start(1);
	rig_open(&near, uroce_engine_create(&conf), 0);
	conf.addresses = "192.0.2.2";
	rig_open(&far, uroce_engine_create(&conf), 0);
	cr_assert(uroce_engine_create(&conf) == NULL && errno == EBUSY);
	qp = rig_connect(&near, &far, &peer);
	memset(near.memory, 0x5a, RIG_MEMORY);
	run_every_operation(qp, peer, RIG_MEMORY);
	cr_assert_arr_eq(far.memory + 8, near.memory + 8, RIG_MEMORY - 8);
	cr_assert_eq(far.memory[RIG_MEMORY - 1], 0x5a);
	/* An end that closes leaves frames of its own on their way. */
	rig_post(&near, qp, IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	uroce_engine_poll(near.engine);
	close_pair();
}

Test(engine, a_full_port_holds_the_sender_back_and_loses_nothing)
{
	struct ibv_qp *qps[8];

	rig_start(1);
	open_memif_pair((struct uroce_engine_conf){0});
	for (int i = 0; i < 8; i++)
		qps[i] = rig_connect(&near, &far, NULL);
	for (int i = 0; i < 8 * 8; i++)
		rig_post(&near, qps[i % 8], IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	for (int pass = 0; pass < 100; pass++)
		uroce_engine_poll(near.engine);
	/* What the ring holds, and one burst. */
	cr_assert_leq(rig_counter(&near, "tx_packets") - rig_counter(&near, "drop_port_stalled"),
		      256 + 32);
	for (int i = 0; i < 8 * 8; i++)
		cr_assert_eq(rig_await(&near, far.engine).status, IBV_WC_SUCCESS);
	/* Only a machine that stood still for a tenth of a second could have dropped any. */
	cr_assert(rig_counter(&far, "out_of_sequence") == 0 ||
		  rig_counter(&near, "drop_port_stalled") != 0);
	close_pair();
}

Test(engine, a_peer_that_stops_polling_ends_in_an_error_and_not_a_hang)
{
	rig_start(1);
	open_memif_pair((struct uroce_engine_conf){0});
	struct ibv_qp *qp = rig_connect(&near, &far, NULL);

	rig_post(&near, qp, IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	rig_post(&near, qp, IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	cr_assert_eq(rig_await(&near, NULL).status, IBV_WC_RETRY_EXC_ERR);
	cr_assert_eq(rig_await(&near, NULL).status, IBV_WC_WR_FLUSH_ERR);
	cr_assert_gt(rig_counter(&near, "drop_port_stalled"), 0);
	close_pair();
}

Test(engine, a_program_that_closes_at_once_still_acknowledges)
{
	struct ibv_qp *qp, *peer;

	rig_start(1);
	open_memif_pair((struct uroce_engine_conf){0});
	qp = rig_connect(&near, &far, &peer);
	rig_post_receive(&far, peer);
	rig_post(&near, qp, IBV_WR_SEND, 8, far.mr);
	rig_await(&far, near.engine);
	cr_assert_eq(uroce_destroy_qp(peer), 0);
	cr_assert_eq(rig_await(&near, NULL).status, IBV_WC_SUCCESS);
	close_pair();
}

Test(engine, an_ack_that_waits_in_the_port_beats_the_timeout)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .timeout = 1};
	struct ibv_qp *qp, *bulk;

	rig_start(1);
	open_memif_pair((struct uroce_engine_conf){0});
	qp = rig_connect(&near, &far, NULL);
	bulk = rig_connect(&far, &near, NULL);
	must(uroce_modify_qp(qp, &attr, IBV_QP_STATE) == 0 &&
	     uroce_modify_qp(qp, &attr, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT) == 0);
	attr.qp_state = IBV_QPS_RTS;
	must(uroce_modify_qp(qp, &attr, IBV_QP_STATE) == 0);

	/* The ACK comes behind several bursts, while this side makes only control calls. */
	rig_post(&far, bulk, IBV_WR_RDMA_WRITE, RIG_MEMORY / 2, near.mr);
	while (uroce_engine_poll(far.engine) != 0)
		;
	rig_post(&near, qp, IBV_WR_RDMA_WRITE, 8, far.mr);
	for (int i = 0; i < 20; i++) {
		cr_assert_eq(rig_counter(&near, "local_ack_timeout_err"), 0);
		uroce_engine_poll(far.engine);
		usleep(100);
	}
	cr_assert_eq(rig_await(&near, far.engine).status, IBV_WC_SUCCESS);
	close_pair();
}

static void
check_refused(int error, const char *words, struct uroce_engine_conf conf)
{
	int found = uroce_engine_create(&conf) == NULL ? errno : 0;

	cr_assert(found == error && strstr(uroce_last_error(), words) != NULL, "%s: %d, %s", words,
		  found, uroce_last_error());
}

Test(engine, a_bad_configuration_is_refused_with_its_reason)
{
	check_refused(ENODEV, "uroce_eal_init", (struct uroce_engine_conf){0});
	rig_start(1);
	cr_assert_eq(uroce_eal_init(NULL), EALREADY);
	check_refused(EINVAL, "'eth0' is not a kind of port",
		      (struct uroce_engine_conf){.port = "eth0"});
	check_refused(EINVAL, "takes no name", (struct uroce_engine_conf){.port = "local:x"});
	check_refused(EINVAL, "queues=N",
		      (struct uroce_engine_conf){.port = "memif:x,role=server"});
	check_refused(EINVAL, "1 to 1 queues",
		      (struct uroce_engine_conf){.port = "memif:x,queues=2"});
	check_refused(EINVAL, "'10.0.0' is not an IPv4",
		      (struct uroce_engine_conf){.addresses = "10.0.0"});
	check_refused(EINVAL, "prefix", (struct uroce_engine_conf){.addresses = "10.0.0.1/33"});
	check_refused(EINVAL, "vlan=1 to 4094",
		      (struct uroce_engine_conf){.addresses = "10.0.0.1,vlan=4095"});
	check_refused(EINVAL, "own address",
		      (struct uroce_engine_conf){.addresses = "::1 224.0.0.1"});
	check_refused(EINVAL, "needs an address", (struct uroce_engine_conf){.addresses = " "});
	check_refused(EINVAL, "from 0 to 1", (struct uroce_engine_conf){.loss = 5});
	check_refused(EINVAL, "lcore 9",
		      (struct uroce_engine_conf){.lcores = (unsigned int[]){9}, .lcore_count = 1});
	check_refused(
		EINVAL, "twice",
		(struct uroce_engine_conf){.lcores = (unsigned int[]){0, 0}, .lcore_count = 2});
	check_refused(ENOENT, "/no/such", (struct uroce_engine_conf){.pcap = "/no/such/file"});

	rig_open(&near, uroce_engine_create(&(struct uroce_engine_conf){0}), 0);
	cr_assert_null(uroce_engine_open(near.engine, 1));
	cr_assert_eq(uroce_engine_destroy(near.engine), EBUSY);
	rig_close(&near);
	cr_assert_eq(uroce_engine_destroy(near.engine), 0);
}

Test(engine, a_call_to_an_lcore_that_never_polls_times_out)
{
	rig_start(2);
	struct uroce_engine *engine = uroce_engine_create(&(struct uroce_engine_conf){
		.lcores = (unsigned int[]){1}, .lcore_count = 1, .polled_by_program = true});

	cr_assert(uroce_engine_open(engine, 0) == NULL && errno == ETIMEDOUT);
	cr_assert_eq(uroce_engine_destroy(engine), 0);
}

Test(engine, it_runs_on_an_lcore_of_its_own)
{
	rig_start(2);
	struct uroce_engine *engine = uroce_engine_create(&(struct uroce_engine_conf){
		.lcores = (unsigned int[]){1}, .lcore_count = 1, .yield_when_idle = true});

	rig_open(&near, engine, 0);
	rig_open(&far, engine, 0);
	memset(near.memory, 7, RIG_MEMORY);
	rig_post(&near, rig_connect(&near, &far, NULL), IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	cr_assert_eq(rig_await(&near, NULL).status, IBV_WC_SUCCESS);
	cr_assert_eq(memcmp(near.memory, far.memory, RIG_MEMORY), 0);
	rig_close(&near);
	rig_close(&far);
	cr_assert_eq(uroce_engine_destroy(engine), 0);
}
