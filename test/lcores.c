/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Several lcores and program threads at once. These are the tests that ThreadSanitizer is run for.
 * They do not use Criterion, because it does not start under that sanitizer.
 */
#include <pthread.h>
#include <rte_log.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"
#include "shm/directory.h"
#include "shm/ring.h"

#define LANES 3
#define ROUNDS 2000
#define PATIENCE_SECONDS 240

static struct uroce_engine *
launch(const char *port, const char *addresses, unsigned int first, unsigned int count)
{
	const unsigned int lcores[] = {first, first + 1, first + 2};

	return uroce_engine_create(&(struct uroce_engine_conf){.port = port,
							       .addresses = addresses,
							       .lcores = lcores,
							       .lcore_count = count,
							       .yield_when_idle = true});
}

static void
on_threads(void *(*run)(void *), unsigned int count)
{
	static unsigned int indexes[LANES] = {0, 1, 2};
	pthread_t threads[LANES];

	for (unsigned int i = 0; i < count; i++)
		must(pthread_create(&threads[i], NULL, run, &indexes[i]) == 0);
	for (unsigned int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

static struct uroce_engine *engine;
static _Atomic uint64_t word;

/*
 * Each thread's atomics are executed on another lcore, while the thread adds to the word directly
 * too.
 */
static void *
add_to_the_word(void *arg)
{
	unsigned int lane = *(unsigned int *)arg;
	struct rig near, far;

	rig_open(&near, engine, lane);
	rig_open(&far, engine, (lane + 1) % LANES);
	struct ibv_qp *qp = rig_connect(&near, &far, NULL);
	struct ibv_mr *target = uroce_reg_mr(far.pd, (void *)&word, sizeof(word), RIG_RIGHTS);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 16; i++)
			rig_post(&near, qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, target);
		for (int i = 0; i < 16; i++, word++)
			must(rig_await(&near, NULL).status == IBV_WC_SUCCESS);
	}
	must(rig_counter(&near, "handed_over") >= 16 * ROUNDS);
	rig_close(&near);
	rig_close(&far);
	return NULL;
}

static void
atomics_on_one_word_from_several_lcores_and_the_cpu_all_count(void)
{
	rig_start(1 + LANES);
	engine = launch("local", NULL, 1, LANES);
	on_threads(add_to_the_word, LANES);
	must(word == LANES * ROUNDS * 16 * 2);
	must(uroce_engine_destroy(engine) == 0);
}

/* Makes objects, and takes them away while their requests are in flight. */
static void *
churn(void *arg)
{
	unsigned int lane = *(unsigned int *)arg;
	struct rig near, far;

	rig_open(&near, engine, lane);
	rig_open(&far, engine, (lane + 1) % LANES);
	for (int round = 0; round < 60; round++) {
		uint8_t *memory = mmap(NULL, RIG_MEMORY, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct ibv_mr *target = uroce_reg_mr(far.pd, memory, RIG_MEMORY, RIG_RIGHTS),
			      stale = *target;
		enum ibv_wr_opcode opcode = round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		struct ibv_qp *peer, *qp = rig_connect(&near, &far, &peer);
		struct ibv_wc wc;

		for (int i = 0; i < 8; i++)
			rig_post(&near, qp, opcode, RIG_MEMORY / 4, target);
		must(rig_await(&near, NULL).status == IBV_WC_SUCCESS);
		must(uroce_dereg_mr(target) == 0);
		/* Any later access is a race with the first, and a crash after the second. */
		memset(memory, 1, RIG_MEMORY / 4);
		mprotect(memory, RIG_MEMORY, PROT_NONE);
		rig_post(&near, qp, opcode, 1, &stale);
		while (round % 3 != 0 &&
		       (wc = rig_await(&near, NULL)).status != IBV_WC_REM_ACCESS_ERR)
			must(wc.status == IBV_WC_SUCCESS);
		must(uroce_destroy_qp(peer) == 0 && uroce_destroy_qp(qp) == 0);
		while (ibv_poll_cq(near.cq, 1, &wc) > 0)
			;
	}
	rig_close(&near);
	rig_close(&far);
	return NULL;
}

static void
objects_come_and_go_under_traffic_and_deregistered_memory_is_left_alone(void)
{
	rig_start(1 + LANES);
	/* It fails QPs by the hundred, on purpose. */
	must(rte_openlog_stream(fopen("/dev/null", "we")) == 0);
	engine = launch("local", NULL, 1, LANES);
	on_threads(churn, LANES);
	must(uroce_engine_destroy(engine) == 0);
}

/* Writes across and back, and returns how many frames the two lcores have handed over by then. */
static uint64_t
exchange(struct uroce_engine *a, unsigned int a_index, struct uroce_engine *b, unsigned int b_index)
{
	struct rig near, far;
	struct ibv_qp *qp;
	uint64_t handed;

	rig_open(&near, a, a_index);
	rig_open(&far, b, b_index);
	rig_await_link(&near);
	rig_await_link(&far);
	for (size_t at = 0; at < RIG_MEMORY; at++)
		near.memory[at] = at % 251;
	qp = rig_connect(&near, &far, NULL);
	rig_post(&near, qp, IBV_WR_RDMA_WRITE, RIG_MEMORY, far.mr);
	must(rig_await(&near, NULL).status == IBV_WC_SUCCESS);
	/*
	 * Reading a counter also orders the far lcore's stores before our loads, which a sanitizer
	 * must see.
	 */
	handed = rig_counter(&near, "handed_over") + rig_counter(&far, "handed_over");
	must(memcmp(near.memory, far.memory, RIG_MEMORY) == 0);
	rig_close(&near);
	rig_close(&far);
	return handed;
}

static void
on_one_queue_every_lcore_is_reached_through_rings(void)
{
	rig_start(6);
	struct uroce_engine *a = launch(rig_memif(""), "192.0.2.1", 1, 3),
			    *b = launch(rig_memif(""), "192.0.2.2", 4, 2);

	must(exchange(a, 0, b, 0) == 0);
	for (unsigned int i = 1; i < 6; i++)
		exchange(a, i / 2, b, i % 2);
	/* Lcore 0 of `b` has the queue, and passed on three WRITEs of 256 packets. */
	must(exchange(a, 0, b, 0) >= 3 * 256);
	must(uroce_engine_destroy(a) == 0 && uroce_engine_destroy(b) == 0);
}

static void
with_a_queue_each_only_a_frame_on_the_wrong_one_is_handed_over(void)
{
	rig_start(5);
	struct uroce_engine *a = launch(rig_memif(",queues=2"), "192.0.2.1", 1, 2),
			    *b = launch(rig_memif(",queues=2"), "192.0.2.2", 3, 2);

	must(exchange(a, 0, b, 0) + exchange(a, 1, b, 1) == 0);
	exchange(a, 0, b, 1);
	must(exchange(a, 0, b, 0) >= 256);
	must(uroce_engine_destroy(a) == 0 && uroce_engine_destroy(b) == 0);
}

static void
a_multicast_reaches_members_on_every_lcore(void)
{
	const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	struct rig rigs[LANES];
	struct ibv_qp *qps[LANES];

	rig_start(1 + LANES);
	engine = launch("local", "fd00::1", 1, LANES);
	for (int i = 0; i < LANES; i++) {
		struct uroce_endpoint self;

		rig_open(&rigs[i], engine, i);
		qps[i] = rig_qp(&rigs[i], IBV_QPT_UD);
		must(uroce_query_endpoint(qps[i], 0, &self) == 0 &&
		     uroce_connect_qp(qps[i], &self, &self) == 0);
		must(uroce_attach_mcast(qps[i], &group, 0) == 0);
	}
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND_WITH_IMM,
				 .wr.ud = {NULL, 0xffffff, UROCE_DEFAULT_QKEY}},
			   *bad;

	wr.wr.ud.ah = uroce_create_ah(
		rigs[1].pd,
		&(struct ibv_ah_attr){.grh.dgid = group, .is_global = 1, .port_num = 1});
	/* More than the pool holds, so that a buffer that is not given back would show. */
	for (; wr.imm_data < 6000; wr.imm_data++) {
		for (int i = 0; i < LANES; i++)
			rig_post_receive(&rigs[i], qps[i]);
		must(ibv_post_send(qps[1], &wr, &bad) == 0 &&
		     rig_await(&rigs[1], NULL).opcode == IBV_WC_SEND);
		for (int i = 0; i < LANES; i++)
			must(rig_await(&rigs[i], NULL).imm_data == wr.imm_data);
	}
	for (int i = 0; i < LANES; i++)
		rig_close(&rigs[i]);
	must(uroce_engine_destroy(engine) == 0);
}

static void
a_program_that_sleeps_on_its_channel_misses_no_completion(void)
{
	struct rig near, far;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cq_context;

	rig_start(3);
	engine = launch("local", NULL, 1, 2);
	rig_open(&near, engine, 0);
	rig_open(&far, engine, 1);
	struct ibv_comp_channel *channel = uroce_create_comp_channel(near.context);

	near.cq = uroce_create_cq(near.context, 4, NULL, channel, 0);
	struct ibv_qp *qp = rig_connect(&near, &far, NULL);

	for (int round = 0; round < 5 * ROUNDS; round++) {
		rig_post(&near, qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, far.mr);
		while (ibv_req_notify_cq(near.cq, 0) == 0 && ibv_poll_cq(near.cq, 1, &wc) == 0) {
			must(uroce_get_cq_event(channel, &cq, &cq_context) == 0);
			uroce_ack_cq_events(cq, 1);
		}
		must(*(uint64_t *)near.memory == (uint64_t)round);
	}
	rig_close(&near);
	rig_close(&far);
	must(uroce_engine_destroy(engine) == 0);
}

#define RING_FRAMES 200000

static uint8_t *ring_memory;
static struct uroce_shm_signal ring_signals[2];

static uint32_t
ring_frame(uint32_t number, uint8_t *frame)
{
	uint32_t len = 1 + number * 2654435761U % (number % 16 == 0 ? UROCE_MAX_FRAME : 200);

	memset(frame, (int)number, len);
	return len;
}

static void
produce(void)
{
	static uint8_t frame[UROCE_MAX_FRAME];
	struct uroce_shm_producer producer;

	uroce_shm_producer_init(&producer, ring_memory);
	producer.limit = UROCE_SHM_MIN_RING_BYTES;
	for (uint32_t number = 0; number < RING_FRAMES; number++) {
		uint32_t len = ring_frame(number, frame);

		while (!uroce_shm_put(&producer, frame, len)) {
			uint32_t seen = ring_signals[0].word;

			uroce_shm_await_room(&producer);
			if (uroce_shm_put(&producer, frame, len))
				break;
			uroce_shm_wait(&ring_signals[0], seen, UROCE_SHM_WAKE_SIGNAL, INT64_MAX);
		}
		uroce_shm_publish(&producer);
		if (uroce_shm_consumer_awaits_frames(&producer))
			uroce_shm_wake(&ring_signals[1], UROCE_SHM_WAKE_SIGNAL);
	}
}

static void
consume(void)
{
	static uint8_t frame[UROCE_MAX_FRAME], expected[UROCE_MAX_FRAME];
	struct uroce_shm_cursor consumer;

	uroce_shm_consumer_init(&consumer, ring_memory);
	for (uint32_t number = 0; number < RING_FRAMES;) {
		uint32_t seen = ring_signals[1].word;
		int len = uroce_shm_get(&consumer, frame, sizeof(frame));

		if (len != 0) {
			must(len == (int)ring_frame(number++, expected) &&
			     memcmp(frame, expected, len) == 0);
			uroce_shm_release(&consumer);
			if (uroce_shm_producer_awaits_room(&consumer))
				uroce_shm_wake(&ring_signals[0], UROCE_SHM_WAKE_SIGNAL);
		} else if (uroce_shm_await_frames(&consumer)) {
			uroce_shm_wait(&ring_signals[1], seen, UROCE_SHM_WAKE_SIGNAL, INT64_MAX);
		}
	}
}

static void *
take_a_side(void *index)
{
	(*(unsigned int *)index == 0 ? produce : consume)();
	return NULL;
}

/* Both have the ring at one address, so that ThreadSanitizer sees it as one memory. */
static void
two_threads_that_sleep_on_a_small_shm_ring_lose_no_frame_and_no_signal(void)
{
	ring_memory = mmap(NULL, UROCE_SHM_RING_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	on_threads(take_a_side, 2);
}

#define TEST(name) \
	{ \
#name, name \
	}

int
main(void)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} tests[] = {
		TEST(atomics_on_one_word_from_several_lcores_and_the_cpu_all_count),
		TEST(objects_come_and_go_under_traffic_and_deregistered_memory_is_left_alone),
		TEST(on_one_queue_every_lcore_is_reached_through_rings),
		TEST(with_a_queue_each_only_a_frame_on_the_wrong_one_is_handed_over),
		TEST(a_multicast_reaches_members_on_every_lcore),
		TEST(a_program_that_sleeps_on_its_channel_misses_no_completion),
		TEST(two_threads_that_sleep_on_a_small_shm_ring_lose_no_frame_and_no_signal),
	};
	int count = sizeof(tests) / sizeof(tests[0]), failed = 0;

	for (int i = 0; i < count; i++) {
		/* DPDK starts once in a process. */
		pid_t child = fork();
		int status = -1;

		if (child == 0) {
			alarm(PATIENCE_SECONDS);
			tests[i].run();
			exit(0);
		}
		if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
			fprintf(stderr, "FAILED: %s\n", tests[i].name);
			failed++;
		}
	}
	printf("%d passed, %d failed\n", count - failed, failed);
	return failed != 0;
}
