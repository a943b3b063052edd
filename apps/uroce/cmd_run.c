/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "common/autostart.h"
#include "common/cli.h"
#include "common/network_option.h"
#include "common/options.h"
#include "uroce/commands.h"
#include "uroce/run/run.h"
#include "verbs/ipc_client.h"

/* The descriptor that keeps the daemon up. It is high, to avoid those that shells redirect. */
#define KEEPALIVE_FD 200

static const char *const engines[] = {"program", "daemon", NULL};

struct arguments {
	unsigned int engine;
	double loss;
	const char *pcap;
	bool expects_traffic;
	bool is_strict;
	uint32_t seed;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"engine", NULL, "where the transport runs (program on a local port, else daemon)",
	 CLI_CHOICE(engine, engines), .flags = CLI_FIRST_MATCH},
	{"expect-traffic", NULL, "exit with 1 if the program succeeds and has sent no packet",
	 CLI_FLAG(expects_traffic)},
	{"strict", NULL, "refuse what a ConnectX refuses, and vary what the verbs leave open",
	 CLI_FLAG(is_strict)},
	{"seed", "N", "what --strict varies by (1)", CLI_NUMBER(seed, 0, UINT32_MAX)},
	{"loss", "P", "lose that share of the device's packets meanwhile, as 0.01 or 1%",
	 CLI_PROBABILITY(loss)},
	{"pcap", "FILE", "record the device's packets meanwhile", CLI_TEXT(pcap)},
	{CLI_INCLUDE_ROWS(network_options)},
	{CLI_INCLUDE_ROWS(manager_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce run [OPTION...] -- PROGRAM [ARGUMENT...]\n",
	.description =
		"Runs a libibverbs program on uroce. If no daemon is up, it starts a private one on a local\n"
		"port, which ends when idle. Signals and the exit status are the program's own.\n"
		"\n"
		"So that UCX, libfabric, Open MPI and MPICH choose the device, it sets each of these that\n"
		"is not set already:\n"
		"  UCX_TLS=^sm,tcp         UCX_FENCE_MODE=weak   UCX_WARN_UNUSED_ENV_VARS=n\n"
		"  FI_PROVIDER=verbs       MPIR_CVAR_NOLOCAL=1\n"
		"  OMPI_MCA_pml=^ob1       OMPI_MCA_opal_common_ucx_tls=any\n"
		"  OMPI_MCA_osc=^sm,rdma   OMPI_MCA_opal_common_ucx_devices=any\n"
		"On iWARP it has Open MPI use libfabric instead, by setting OMPI_MCA_pml to cm.\n",
	.options = options,
	.runs_program = true,
	.example =
		"uroce run -- ib_write_bw              # in one terminal\n"
		"uroce run -- ib_write_bw localhost    # in another\n"
		"uroce run --network iwarp -- rping -s # for any host that TCP reaches\n",
};
/* clang-format on */

/* The libraries read these two options from the environment. */
static bool
pass_options(const struct arguments *args)
{
	char seed[sizeof("4294967295")];

	snprintf(seed, sizeof(seed), "%" PRIu32, args->seed);
	return (!cli_given("engine") || setenv("UROCE_ENGINE", engines[args->engine], true) == 0) &&
	       (!args->is_strict || setenv("UROCE_STRICT", seed, true) == 0);
}

static bool
has_other_sm(void)
{
	struct uroce_device_identity found;

	return uroce_ipc_identify(0, &found) == 0 &&
	       found.offer.has_external_sm != network_has_external_sm();
}

int
cmd_run(int argc, char **argv)
{
	struct arguments args = {.seed = 1};
	char **program = cli_parse(&syntax, argc, argv, &args);
	const char *pcap = args.pcap;
	int pcap_fd = -1, connection, inherited;

	if (*program == NULL)
		cli_usage_error("the program is missing");
	if (cli_given("seed") && !args.is_strict)
		cli_usage_error("--seed is for --strict");
	network_has_external_sm();
	if (args.is_strict && network_chosen() == UROCE_NETWORK_IWARP)
		cli_usage_error("--strict imitates a ConnectX, which has no iWARP");
	if (!pass_options(&args))
		return cli_failure("out of memory");
	/* The daemon empties the file, once it has agreed to write it. */
	if (pcap != NULL &&
	    (pcap_fd = open(pcap, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) < 0)
		return cli_failure("cannot write %s: %s", pcap, strerror(errno));
	connection = autostart_attach(args.loss, pcap_fd);
	if (connection < 0)
		return cli_failure("%s", uroce_last_error());
	/* A program that finds no device might go on without one, so a refusal is reported here. */
	if (getenv("UROCE_ENGINE") != NULL &&
	    uroce_ipc_identify(0, &(struct uroce_device_identity){0}) != 0 &&
	    (errno == EOPNOTSUPP || errno == EINVAL))
		return cli_failure("%s", uroce_last_error());
	if (getenv("UROCE_SM") != NULL && has_other_sm())
		return cli_failure("the daemon that is running has another --sm. Wait until it has "
				   "ended, or set UROCE_SOCKET to start a second one");
	if (run_set_environment() != CLI_DONE)
		return CLI_FAILED;
	if (!run_check_program(*program))
		return RUN_NOT_FOUND;

	/* The program and its children inherit the connection, and so keep the daemon up. */
	inherited = fcntl(connection, F_DUPFD, KEEPALIVE_FD);
	if (inherited < 0)
		fcntl(inherited = connection, F_SETFD, 0);
	if (uroce_ipc_start_run(inherited) != 0)
		return cli_failure("out of memory");
	if (args.expects_traffic || run_is_attended())
		run_watch(inherited, *program, args.expects_traffic);
	return run_execute(program);
}
