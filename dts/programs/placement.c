/* SPDX-License-Identifier: BSD-3-Clause */

/* What a program sees in its memory while messages arrive. */
#include <inttypes.h>
#include <sched.h>
#include <uroce.h>

#include "common.h"

/* Where each message ends, or 4 bytes before it ends. */
#define MESSAGE_END (32 * KIB)
#define SECONDS_FOR_EACH 0.06
#define LEAST_ROUNDS 20
#define SPINS_PER_YIELD 100000

/* A message, and the aligned word at its end. */
struct shape {
	uint32_t length, end, width;
};

static uint64_t
load_word(const void *word, uint32_t width)
{
	return width == sizeof(uint64_t)
		       ? __atomic_load_n((const uint64_t *)word, __ATOMIC_ACQUIRE)
		       : __atomic_load_n((const uint32_t *)word, __ATOMIC_ACQUIRE);
}

/* Every byte changes, so the word's first new value shows whether it was stored whole. */
static void
watch_message(const struct end *end, const struct ibv_mr *target, enum ibv_wr_opcode opcode,
	      const struct shape *shape)
{
	const size_t start = shape->end - shape->length, word = shape->length - shape->width;
	uint8_t *from = end->mr->addr, *to = (uint8_t *)target->addr + start;
	uint64_t before = load_word(to + word, shape->width), seen;
	struct request request = {opcode, shape->length, end->mr, target, .remote_offset = start};

	for (uint32_t i = 0; i < shape->length; i++)
		from[i] = to[i] + 1;
	if (opcode == IBV_WR_RDMA_READ)
		request = (struct request){opcode, shape->length, target, end->mr, start};
	if (opcode == IBV_WR_SEND)
		post_receive(end->qp, target, start, shape->length, 0);
	REQUIRE(post(end->qp, &request) == 0);
	for (uint32_t spins = 1; (seen = load_word(to + word, shape->width)) == before; spins++)
		if (spins % SPINS_PER_YIELD == 0)
			sched_yield();
	if (seen != load_word(from + word, shape->width))
		fail("opcode %d, %u bytes: the last %u went from %#" PRIx64 " to %#" PRIx64, opcode,
		     shape->length, shape->width, before, seen);
	REQUIRE(memcmp(from, to, shape->length) == 0);
	await_success(end->cq);
	if (opcode == IBV_WR_SEND)
		await_success(end->cq);
}

/* The argument says which memory the messages go to. */
static void
last_word(void)
{
	static const char *const memories[] = {"ordinary", "uroce_alloc"};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						     IBV_WR_SEND};
	static const struct shape shapes[] = {
		{8, MESSAGE_END, 8}, {64, MESSAGE_END, 8},     {8200, MESSAGE_END, 8},
		{4, MESSAGE_END, 4}, {68, MESSAGE_END + 4, 4}, {4100, MESSAGE_END + 4, 4},
	};
	struct end end = open_looped_end();
	void *bytes = choose(argument, memories, DIM(memories)) == 0
			      ? map_pages(END_SIZE)
			      : uroce_alloc(end.context, END_SIZE);
	struct ibv_mr *target = register_memory(end.pd, bytes, END_SIZE);

	for (size_t i = 0; i < DIM(opcodes) * DIM(shapes); i++) {
		double enough = now() + SECONDS_FOR_EACH;

		for (int round = 0; round < LEAST_ROUNDS || now() < enough; round++)
			watch_message(&end, target, opcodes[i / DIM(shapes)],
				      &shapes[i % DIM(shapes)]);
	}
}

/*
 * The responder of QP 0x22 at the address in the argument. It tells its QP number, address and key.
 * Once its third word has been written, it tells the first two.
 */
static void
responder(void)
{
	const size_t size = 16 * MIB;
	struct sockaddr_in peer = ipv4_address(argument, 0);
	union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
	struct path path = patient_path;
	struct end end = open_end();
	uint64_t *words = map_pages(size);
	struct ibv_mr *mr = register_memory(end.pd, words, size);

	memcpy(gid.raw + 12, &peer.sin_addr, sizeof(peer.sin_addr));
	path.mtu = IBV_MTU_256;
	connect_qp(end.qp, gid, 0x22, &path);
	tell("%u %" PRIuPTR " %u", end.qp->qp_num, (uintptr_t)words, mr->rkey);
	while (load_word(&words[2], sizeof(uint64_t)) == 0)
		usleep(1000);
	tell("%" PRIu64 " %" PRIu64, words[0], words[1]);
}

static const uint64_t *watched;
static atomic_bool has_streamed;

static int
count_torn_words(void)
{
	int torn = 0;

	while (!has_streamed) {
		uint64_t word = load_word(watched, sizeof(word));

		torn += word != (word & UINT8_MAX) * (UINT64_MAX / UINT8_MAX);
	}
	return torn;
}

/* So many WRITEs that their frames lie at every offset in a page. Each word is of one byte. */
static void
streamed_word(void)
{
	struct end end = open_looped_end();
	struct call watcher = {count_torn_words};
	uint64_t *words = end.mr->addr;

	for (int i = 0; i < END_DEPTH; i++)
		words[i] = i * (UINT64_MAX / UINT8_MAX);
	watched = &words[MESSAGE_END / sizeof(*words)];
	start_call(&watcher);
	for (double enough = now() + 1; now() < enough;) {
		for (size_t i = 0; i < END_DEPTH; i++)
			REQUIRE(post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr,
							       8 * i, MESSAGE_END}) == 0);
		for (int i = 0; i < END_DEPTH; i++)
			await_success(end.cq);
	}
	has_streamed = true;
	REQUIRE(finish_call(&watcher) == 0);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"last_word", last_word},
					  {"streamed_word", streamed_word},
					  {"responder", responder}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
