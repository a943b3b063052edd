/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A test for false sharing. Two lcores move data, each between QPs of its own and on its own queue
 * of one port. No cache line that one writes may be touched by the other.
 *
 * It is built with -fsanitize=thread only so that the compiler inserts a call at every load and
 * store, and this file supplies the functions that are called. So it sees uroce and DPDK's inline
 * code, but not libc or the port's driver.
 */
#include <pthread.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <stdalign.h>
#include <stdio.h>

#include "rig.h"

#define LANES 2
#define ROUNDS 200
#define LINE 64
#define SLOTS (1 << 18)
#define UNWATCHED __attribute__((no_sanitize_thread))

/* The lines that a lane has touched, each with its lowest bit set if it has written there. */
static uintptr_t touched[LANES][SLOTS];
static _Thread_local uintptr_t *own_lines; /* NULL while nothing is recorded */

static UNWATCHED uintptr_t *
slot_of(uintptr_t *lines, uintptr_t line)
{
	size_t slot = line / LINE * 2654435761U % SLOTS;

	while (lines[slot] != 0 && (lines[slot] & -LINE) != line)
		slot = (slot + 1) % SLOTS;
	return &lines[slot];
}

static UNWATCHED void
note(const volatile void *at, size_t len, bool written)
{
	for (uintptr_t line = (uintptr_t)at & -LINE;
	     own_lines != NULL && line < (uintptr_t)at + len; line += LINE)
		*slot_of(own_lines, line) |= line | written;
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define HOOK(result, name, parameters, body) \
	UNWATCHED result __tsan_##name parameters; \
	UNWATCHED result __tsan_##name parameters { body; }
#define PLAIN_HOOKS(size) \
	HOOK(void, read##size, (void *at), note(at, size, false)) \
	HOOK(void, write##size, (void *at), note(at, size, true))
#define CHANGE_HOOK(bits, name, builtin) \
	HOOK(uint##bits##_t, atomic##bits##_##name, (volatile void *at, uint##bits##_t value, int order), \
	     note(at, bits / 8, true); \
	     return builtin((volatile uint##bits##_t *)at, value, __ATOMIC_SEQ_CST))
#define ATOMIC_HOOKS(bits) \
	HOOK(uint##bits##_t, atomic##bits##_load, (const volatile void *at, int order), \
	     note(at, bits / 8, false); \
	     return __atomic_load_n((const volatile uint##bits##_t *)at, __ATOMIC_SEQ_CST)) \
	HOOK(void, atomic##bits##_store, (volatile void *at, uint##bits##_t value, int order), \
	     note(at, bits / 8, true); \
	     __atomic_store_n((volatile uint##bits##_t *)at, value, __ATOMIC_SEQ_CST)) \
	CHANGE_HOOK(bits, exchange, __atomic_exchange_n) \
	CHANGE_HOOK(bits, fetch_add, __atomic_fetch_add) \
	CHANGE_HOOK(bits, fetch_and, __atomic_fetch_and) \
	CHANGE_HOOK(bits, fetch_or, __atomic_fetch_or)

PLAIN_HOOKS(1) PLAIN_HOOKS(2) PLAIN_HOOKS(4) PLAIN_HOOKS(8) PLAIN_HOOKS(16)
ATOMIC_HOOKS(8) ATOMIC_HOOKS(16) ATOMIC_HOOKS(32) ATOMIC_HOOKS(64)
HOOK(void, read_range, (void *at, long len), note(at, len, false))
HOOK(void, write_range, (void *at, long len), note(at, len, true))
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
	/* clang-format on */

	static struct uroce_engine *engines[2];
static pthread_barrier_t barrier;
/* False sharing on purpose, which must be the one line that is found. */
static alignas(LINE) volatile uint32_t planted[LINE / sizeof(uint32_t)];

static void
move_data(struct rig *near, struct rig *far, struct ibv_qp *qp, struct ibv_qp *peer)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						     IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD};

	for (int round = 0; round < ROUNDS; round++) {
		enum ibv_wr_opcode opcode = opcodes[round % 4];
		uint32_t len = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || round % 8 < 4 ? 8 : 40000;

		for (int i = 0; i < 8; i++) {
			if (opcode == IBV_WR_SEND)
				rig_post_receive(far, peer);
			rig_post(near, qp, opcode, len, far->mr);
		}
		for (int i = 0; i < 8; i++)
			must(rig_await(near, far->engine).status == IBV_WC_SUCCESS &&
			     (opcode != IBV_WR_SEND ||
			      rig_await(far, near->engine).status == IBV_WC_SUCCESS));
	}
}

static int
run_lane(void *arg)
{
	unsigned int lane = rte_lcore_id();
	struct ibv_qp *qp, *peer;
	struct rig near, far;

	rig_open(&near, engines[0], lane);
	rig_open(&far, engines[1], lane);
	for (struct ibv_port_attr port = {0}; port.state != IBV_PORT_ACTIVE;) {
		uroce_engine_poll(near.engine);
		uroce_engine_poll(far.engine);
		must(uroce_query_port(near.context, 1, &port) == 0);
	}
	qp = rig_connect(&near, &far, &peer);
	/* Each lcore first fills its cache of mbufs from the common pool. */
	move_data(&near, &far, qp, peer);
	pthread_barrier_wait(&barrier);
	own_lines = touched[lane];
	planted[lane]++;
	move_data(&near, &far, qp, peer);
	own_lines = NULL;
	pthread_barrier_wait(&barrier);
	must(rig_counter(&near, "handed_over") + rig_counter(&far, "handed_over") == 0);
	return 0;
}

int
main(void)
{
	unsigned int written = 0, shared = 0;

	rig_start(LANES);
	pthread_barrier_init(&barrier, NULL, LANES);
	for (int i = 0; i < 2; i++)
		must((engines[i] = uroce_engine_create(&(struct uroce_engine_conf){
			      .port = rig_memif(",queues=2"),
			      .addresses = i == 0 ? "192.0.2.1" : "192.0.2.2",
			      .lcores = (const unsigned int[]){0, 1},
			      .lcore_count = LANES,
			      .polled_by_program = true})) != NULL);
	rte_eal_mp_remote_launch(run_lane, NULL, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	for (const uintptr_t *line = touched[0]; line < touched[0] + SLOTS; line++) {
		uintptr_t other = *line != 0 ? *slot_of(touched[1], *line & -LINE) : 0;

		written += *line & 1;
		if (other != 0 && ((*line | other) & 1) && (*line & -LINE) != (uintptr_t)planted)
			printf("shared: the line at %#lx (%u)\n", (unsigned long)(*line & -LINE),
			       ++shared);
	}
	must(*slot_of(touched[0], (uintptr_t)planted) & *slot_of(touched[1], (uintptr_t)planted) &
	     1);
	printf("%u cache lines written by one lcore, and %u shared with the other\n", written,
	       shared);
	return shared != 0;
}
