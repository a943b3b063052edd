/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv': picks a subcommand. */
#include <string.h>

#include "common/cli.h"
#include "uroce/commands.h"

static const char help[] = "Usage: uroce kv serve|host|get|put|del|bench [OPTION...]\n"
			   "\n"
			   "A volatile key-value store on the batch server.\n"
			   "\n"
			   "  serve  be the server\n"
			   "  host   lend memory to a server, and sleep\n"
			   "  get    print values\n"
			   "  put    store a value\n"
			   "  del    delete a key\n"
			   "  bench  measure it, with YCSB's workloads\n"
			   "\n"
			   "Each has --help.\n"
			   "\n"
			   "Example:\n"
			   "  uroce kv serve &\n"
			   "  uroce kv put greeting hello\n"
			   "  uroce kv get greeting\n";

static const struct cli_command commands[] = {
	{"kv serve", "be the server", cmd_kv_serve},
	{"kv host", "lend memory to a server, and sleep", cmd_kv_host},
	{"kv get", "print values", cmd_kv_get},
	{"kv put", "store a value", cmd_kv_put},
	{"kv del", "delete a key", cmd_kv_del},
	{"kv bench", "measure it, with YCSB's workloads", .program = "uroce-bench"},
	{0},
};

int
cmd_kv(int argc, char **argv)
{
	const char *names[UROCE_DIM(commands)] = {0};

	if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
		fputs(help, stdout);
		return CLI_DONE;
	}
	for (size_t i = 0; commands[i].name != NULL; i++)
		names[i] = commands[i].name + strlen("kv ");
	return cli_run_command(&commands[cli_choice("the subcommand", argv[1], names)], argc - 1,
			       argv + 1);
}
