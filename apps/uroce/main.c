/* SPDX-License-Identifier: BSD-3-Clause */

/* The 'uroce' program: picks a command. */
#include <string.h>

#include "common/cli.h"
#include "common/paths.h"
#include "uroce/commands.h"

/* clang-format off */
static const struct cli_command commands[] = {
	{"demo", "move verified data between two processes, beside kernel TCP",
	 .program = "uroce-bench"},
	{"run", "run an unmodified libibverbs program on uroce", cmd_run},
	{"serve", "be the daemon that unmodified programs attach to", cmd_serve},
	{"doctor", "check that this host is ready for a port, and say how to mend it", cmd_doctor},
	{"stat", "show the counters and QPs of a running engine", cmd_stat},
	{"capture", "record a running engine's packets, for a file or Wireshark", cmd_capture},
	{"analyze", "find what is wrong in a capture from any RoCE network", cmd_analyze},
	{"pktgen", "send valid or defective RoCE packets, or write them to a file",
	 .program = "uroce-pktgen"},
	{"perf", "measure one operation's bandwidth or latency, with link faults if wanted",
	 .program = "uroce-bench"},
	{"kv", "serve, use and measure a key-value store on the batch server", cmd_kv},
	{"txn", "compare ways of running transactions on remote memory", .program = "uroce-bench"},
	{"sim", "simulate congestion and loss, on the real transport", cmd_sim},
	{"switch", "join daemons by a switch with a bottleneck, marking, delay and loss",
	 cmd_switch},
	{"bench", "compare with the bare port and kernel TCP, in alternating pairs",
	 .program = "uroce-bench"},
	{0},
};

static const char help[] =
	"Usage: uroce COMMAND [OPTION...]\n"
	"\n"
	"An RDMA NIC in software: RoCEv2 on DPDK.\n"
	"\n"
	"  demo       move verified data between two processes, beside kernel TCP\n"
	"  run        run an unmodified libibverbs program on uroce\n"
	"  serve      be the daemon that unmodified programs attach to\n"
	"  doctor     check that this host is ready for a port, and say how to mend it\n"
	"  stat       show the counters and QPs of a running engine\n"
	"  capture    record a running engine's packets, for a file or Wireshark\n"
	"  analyze    find what is wrong in a capture from any RoCE network\n"
	"  pktgen     send valid or defective RoCE packets, or write them to a file\n"
	"  perf       measure one operation's bandwidth or latency, with link faults if wanted\n"
	"  kv         serve, use and measure a key-value store on the batch server\n"
	"  txn        compare ways of running transactions on remote memory\n"
	"  sim        simulate congestion and loss, on the real transport\n"
	"  switch     join daemons by a switch with a bottleneck, marking, delay and loss\n"
	"  bench      compare with the bare port and kernel TCP, in alternating pairs\n"
	"  --version  print the release\n"
	"\n"
	"Each command has --help.\n"
	"\n"
	"Example:\n"
	"  uroce perf write --size 64k\n";
/* clang-format on */

static int
run(int argc, char **argv)
{
	if (argc < 2) {
		fputs(help, stderr);
		return CLI_USAGE;
	}
	/* 'uroce help kv' is 'uroce kv --help'. */
	if (argc > 2 && strcmp(argv[1], "help") == 0) {
		memmove(argv + 1, argv + 2, (argc - 2) * sizeof(*argv));
		argv[argc - 1] = "--help";
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
	    strcmp(argv[1], "help") == 0) {
		fputs(help, stdout);
		return CLI_DONE;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("uroce " UROCE_VERSION);
		return CLI_DONE;
	}
	return cli_dispatch(commands, argc, argv);
}

int
main(int argc, char **argv)
{
	paths_is_uroce = true;
	return cli_main(run, argc, argv);
}
