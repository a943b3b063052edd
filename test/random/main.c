/* SPDX-License-Identifier: BSD-3-Clause */

/* random FIRST COUNT [general]: runs that many seeds. A failure names the seed that replays it. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "queue/entry.h"
#include "world.h"

#define HANG_NS (10 * UROCE_SECOND)
#define HANG_FRAMES 1000000

struct tally tally;
bool general_only;

void
fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	printf("seed %" PRIu64 " failed: ", world.seed);
	vprintf(format, args);
	va_end(args);
	printf("\nreplay it with: build/test/random %" PRIu64 " 1\n", world.seed);
	fflush(stdout);
	_exit(1);
}

static void
poll_all(void)
{
	for (unsigned int i = 0; i < world.node_count; i++)
		model_poll(&world.nodes[i]);
}

static void
run_programs(void)
{
	uint64_t give_up_ns = uroce_sim_now(world.sim) + HANG_NS, frames = tally.frames;
	unsigned int pace = 10 + below(10);

	for (bool busy = true; busy;) {
		bool posting = false;

		for (struct flow *flow = world.flows; flow < world.flows + world.flow_count;
		     flow++) {
			unsigned int before = flow->posted;

			strays_meddle(flow);
			program_post(flow);
			program_feed(flow->inbox);
			program_meddle(flow);
			posting = posting || flow->posted > before;
		}
		world_run(below(UINT64_C(1) << (posting ? pace : pace + below(22 - pace))));
		poll_all();
		busy = false;
		for (const struct flow *flow = world.flows; flow < world.flows + world.flow_count;
		     flow++)
			busy = busy || flow->done < flow->planned;
		if (uroce_sim_now(world.sim) > give_up_ns || tally.frames - frames > HANG_FRAMES)
			fail("it hangs");
	}
}

/* Every frame in flight arrives, and then the network must fall silent. */
static void
let_it_settle(void)
{
	for (unsigned int steps = 0; uroce_sim_step(world.sim, UROCE_NEVER); steps++)
		if (steps > HANG_FRAMES)
			fail("it never falls silent");
	poll_all();
}

static void
run_seed(uint64_t seed)
{
	world_create(seed);
	run_programs();
	let_it_settle();
	for (struct flow *flow = world.flows; flow < world.flows + world.flow_count; flow++)
		model_check_flow(flow);

	/* No receive is lost: each that is left is flushed. */
	for (struct flow *flow = world.flows; flow < world.flows + world.flow_count; flow++) {
		must(uroce_modify_qp(flow->peer, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				     IBV_QP_STATE) == 0);
		poll_all();
		must(flow->own.completed == flow->own.posted);
	}
	world_destroy();
}

static void
print_tally(uint64_t seeds)
{
	static const char *const mishaps[MISHAPS] = {
		[FAR_REQUEST] = "stray request, out of reach",
		[OLD_REQUEST] = "stray request, left to grow old",
		[FAR_RESPONSE] = "stray response, out of reach",
		[PARTIAL_REPLAY] = "replay of a part of a READ",
		[GO_BACK_REPLAY] = "replay of the rest of a READ",
		[RECONNECTION] = "reconnection",
	};

	printf("%" PRIu64 " seeds passed, with %" PRIu64 " frames; digest %016" PRIx64 "\n", seeds,
	       tally.frames, tally.digest);
	for (unsigned int opcode = 0; opcode < UROCE_WR_OPCODES; opcode++)
		if (uroce_wr_kinds[opcode].name != NULL)
			printf("%12" PRIu64 "  %s\n", tally.opcodes[opcode],
			       uroce_wr_kinds[opcode].name);
	for (unsigned int status = 1; status < UROCE_DIM(tally.statuses); status++)
		if (tally.statuses[status] != 0)
			printf("%12" PRIu64 "  error: %s\n", tally.statuses[status],
			       uroce_wc_status_str(status));
	for (unsigned int mishap = 0; mishap < MISHAPS; mishap++)
		printf("%12" PRIu64 "  %s\n", tally.mishaps[mishap], mishaps[mishap]);
}

int
main(int argc, char **argv)
{
	uint64_t first, count;

	general_only = argc == 4 && strcmp(argv[3], "general") == 0;
	if (argc != 3 + general_only || (count = strtoull(argv[2], NULL, 10)) == 0) {
		fputs("Usage: random FIRST_SEED COUNT [general]\n", stderr);
		return 2;
	}
	first = strtoull(argv[1], NULL, 10);
	for (uint64_t seed = first; seed < first + count; seed++)
		run_seed(seed);
	print_tally(count);
	return 0;
}
