/* SPDX-License-Identifier: BSD-3-Clause */

/* The command line: picks a subcommand. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

/* clang-format off */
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

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
} commands[] = {
	{"demo", cmd_demo},       {"run", cmd_run},       {"serve", cmd_serve},
	{"doctor", cmd_doctor},   {"stat", cmd_stat},     {"capture", cmd_capture},
	{"analyze", cmd_analyze}, {"pktgen", cmd_pktgen}, {"perf", cmd_perf},
	{"kv", cmd_kv},           {"txn", cmd_txn},       {"sim", cmd_sim},
	{"switch", cmd_switch},   {"bench", cmd_bench},
};
/* clang-format on */

static int
dispatch(int argc, char **argv)
{
	struct cli_guess guess = {""};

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
	for (size_t i = 0; i < UROCE_DIM(commands); i++) {
		if (strcmp(argv[1], commands[i].name) == 0) {
			cli_command = commands[i].name;
			return commands[i].run(argc - 1, argv + 1);
		}
		cli_consider(&guess, argv[1], commands[i].name);
	}
	cli_consider(&guess, argv[1], "--version");
	cli_usage_error("'%s' is not a command%s", argv[1], guess.text);
}

/*
 * Keeps pipes and sockets off the numbers of closed standard streams. Using such a stream still
 * fails, and a program that is run still finds it closed.
 */
static void
reserve_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/", O_PATH | O_CLOEXEC);
}

int
main(int argc, char **argv)
{
	int status;

	reserve_standard_descriptors();
	status = dispatch(argc, argv);
	if (fflush(stdout) != 0 || ferror(stdout))
		return cli_failure("the output could not be written");
	return status;
}
