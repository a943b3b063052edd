/* SPDX-License-Identifier: BSD-3-Clause */

/* The 'uroce' program: picks a command. */
#include <string.h>

#include "common/options.h"
#include "common/paths.h"
#include "uroce/commands.h"

/* clang-format off */
static const struct cli_command commands[] = {
	{"demo", "move verified data between two processes, beside kernel TCP",
	 .program = "uroce-bench"},
	{"run", "run an unmodified libibverbs program on uroce", cmd_run},
	{"serve", "be the daemon that unmodified programs attach to", cmd_serve},
	{"lab", "make a cluster of hosts on this machine, and break it", cmd_lab},
	{"tenant", "share the daemon's port: add or remove a tenant", cmd_tenant},
	{"pipeline", "run an eBPF program on each of the daemon's frames", cmd_pipeline},
	{"doctor", "check that this host is ready for a port, and say how to mend it", cmd_doctor},
	{"stat", "show the counters and QPs of a running engine", cmd_stat},
	{"capture", "record a running engine's packets, for a file or Wireshark", cmd_capture},
	{"analyze", "find what is wrong in a capture from any RoCE network", cmd_analyze},
	{"pktgen", "send valid or defective RoCE packets, or write them to a file",
	 .program = "uroce-pktgen"},
	{"perf", "measure one operation's bandwidth or latency, with link faults if wanted",
	 .program = "uroce-bench"},
	{"kv", "serve, use and measure a key-value store on the batch server", cmd_kv},
	{"nvme", "serve disks to NVMe-oF hosts, and measure a target", cmd_nvme},
	{"txn", "compare ways of running transactions on remote memory", .program = "uroce-bench"},
	{"sim", "simulate congestion and loss, on the real transport", cmd_sim},
	{"switch", "join daemons by a switch with a bottleneck, marking, delay and loss",
	 cmd_switch},
	{"bench", "compare with the bare port and kernel TCP, in alternating pairs",
	 .program = "uroce-bench"},
	{0},
};

static const struct cli_syntax syntax = {
	.usage =
		"uroce COMMAND [OPTION...]\n"
		"uroce --version\n",
	.description = "An RDMA NIC in software: RoCEv2 on DPDK. Each command has --help.\n",
	.commands = commands,
	.example = "uroce perf write --size 64k\n",
};
/* clang-format on */

static int
run(int argc, char **argv)
{
	if (argc < 2) {
		cli_print_help(stderr, &syntax);
		return CLI_USAGE;
	}
	/* 'uroce help kv' is 'uroce kv --help'. */
	if (argc > 2 && strcmp(argv[1], "help") == 0) {
		memmove(argv + 1, argv + 2, (argc - 2) * sizeof(*argv));
		argv[argc - 1] = "--help";
	}
	if (cli_asks_for_help(argv[1]) || strcmp(argv[1], "help") == 0) {
		cli_print_help(stdout, &syntax);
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
