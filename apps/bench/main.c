/* SPDX-License-Identifier: BSD-3-Clause */

/* uroce-bench: the commands that measure. 'uroce' executes it for them. */
#include "bench/commands.h"

static int
run(int argc, char **argv)
{
	static const struct cli_command commands[] = {
		{"bench", .run = cmd_bench},
		{"demo", .run = cmd_demo},
		{"kv bench", .run = cmd_kv_bench},
		{"nvme bench", .run = cmd_nvme_bench},
		{"perf", .run = cmd_perf},
		{"txn", .run = cmd_txn},
		{0},
	};

	return cli_dispatch(commands, argc, argv);
}

int
main(int argc, char **argv)
{
	return cli_main(run, argc, argv);
}
