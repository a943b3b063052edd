/* SPDX-License-Identifier: BSD-3-Clause */

/* The command line: picks a subcommand. */
#include <stdio.h>
#include <string.h>

#include "cli.h"

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{"demo", cmd_demo, "move verified data between two processes, beside kernel TCP"},
	{"run", cmd_run, "run an unmodified libibverbs program on uroce"},
	{"serve", cmd_serve, "be the daemon that such programs attach to"},
	{"doctor", cmd_doctor, "check that this host is ready for a port, and say how to mend it"},
	{"stat", cmd_stat, "show the counters and QPs of a running engine"},
	{"capture", cmd_capture, "record a running engine's packets, for a file or Wireshark"},
	{"analyze", cmd_analyze, "find what is wrong in a capture from any RoCE network"},
	{"pktgen", cmd_pktgen, "send valid or defective RoCE packets, or write them to a file"},
	{"perf", cmd_perf,
	 "measure one operation's bandwidth or latency, with link faults if wanted"},
	{"kv", cmd_kv, "serve, use and measure a key-value store on the batch server"},
	{"txn", cmd_txn, "compare ways of running transactions on remote memory"},
	{"sim", cmd_sim, "simulate congestion and loss, on the real transport"},
	{"switch", cmd_switch,
	 "join daemons by a switch with a bottleneck, marking, delay and loss"},
	{"bench", cmd_bench, "compare with the bare port and kernel TCP, in alternating pairs"},
};

static void
print_help(FILE *out)
{
	fputs("Usage: uroce COMMAND [OPTION...]\n\nAn RDMA NIC in software: RoCEv2 on DPDK.\n\n",
	      out);
	for (size_t i = 0; i < UROCE_DIM(commands); i++)
		fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].summary);
	fputs("\nEach command has --help. Example:\n  uroce perf write --size 64k\n", out);
}

static int
dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return CLI_USAGE;
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
	    strcmp(argv[1], "help") == 0) {
		print_help(stdout);
		return CLI_DONE;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("uroce " UROCE_VERSION);
		return CLI_DONE;
	}
	for (size_t i = 0; i < UROCE_DIM(commands); i++) {
		if (strcmp(argv[1], commands[i].name) == 0) {
			cli_command = commands[i].name;
			return commands[i].run(argc - 1, argv + 1);
		}
	}
	cli_usage_error("'%s' is not a command", argv[1]);
}

int
main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	if (fflush(stdout) != 0 || ferror(stdout))
		return cli_failure("the output could not be written");
	return status;
}
