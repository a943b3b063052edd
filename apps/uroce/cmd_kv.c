/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv': picks a subcommand. */
#include "common/options.h"
#include "uroce/commands.h"

static const struct cli_command commands[] = {
	{"kv serve", "be the server", cmd_kv_serve},
	{"kv host", "lend memory to a server, and sleep", cmd_kv_host},
	{"kv get", "print values", cmd_kv_get},
	{"kv put", "store a value", cmd_kv_put},
	{"kv del", "delete a key", cmd_kv_del},
	{"kv bench", "measure it, with YCSB's workloads", .program = "uroce-bench"},
	{0},
};

/* clang-format off */
static const struct cli_syntax syntax = {
	.usage = "uroce kv serve|host|get|put|del|bench [OPTION...]\n",
	.description =
		"A volatile key-value store on the batch server. Each subcommand has --help.\n",
	.commands = commands,
	.example =
		"uroce kv serve &\n"
		"uroce kv put greeting hello\n"
		"uroce kv get greeting\n",
};
/* clang-format on */

int
cmd_kv(int argc, char **argv)
{
	return cli_run_subcommand(&syntax, argc, argv);
}
