/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "common/autostart.h"
#include "common/cli.h"
#include "common/options.h"
#include "common/paths.h"
#include "uroce/commands.h"
#include "verbs/ipc_client.h"

/* The descriptor that keeps the daemon up. It is high, to avoid those that shells redirect. */
#define KEEPALIVE_FD 200

#define PRELOAD "preload/liburoce-preload.so"

/* The exit statuses that a shell uses. */
#define CANNOT_EXECUTE 126
#define NOT_FOUND 127

static const char *const engines[] = {"program", "daemon", NULL};

struct arguments {
	unsigned int engine;
	double loss;
	const char *pcap;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"engine", NULL, "where the transport runs (program on a local port, else daemon)",
	 CLI_CHOICE(engine, engines)},
	{"loss", "P", "lose that share of the device's packets meanwhile, as 0.01 or 1%",
	 CLI_PROBABILITY(loss)},
	{"pcap", "FILE", "record the device's packets meanwhile", CLI_TEXT(pcap)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce run [--engine program|daemon] [--loss P] [--pcap FILE] -- PROGRAM [ARGUMENT...]\n",
	.description =
		"Runs a libibverbs program on uroce. If no daemon is up, it starts a private one on a local\n"
		"port, which ends when idle. Signals and the exit status are the program's own.\n",
	.options = options,
	.runs_program = true,
	.example =
		"uroce run -- ib_write_bw              # in one terminal\n"
		"uroce run -- ib_write_bw localhost    # in another\n",
};
/* clang-format on */

/* Adds `first` at the head of the colon-separated list in an environment variable. */
static bool
prepend(const char *variable, const char *first)
{
	const char *others = getenv(variable);
	char *list;
	bool set;

	if (others == NULL || *others == '\0')
		return setenv(variable, first, 1) == 0;
	if (asprintf(&list, "%s:%s", first, others) < 0)
		return false;
	set = setenv(variable, list, 1) == 0;
	free(list);
	return set;
}

static int
select_libraries(void)
{
	char directory[PATH_MAX], library[PATH_MAX + sizeof(PRELOAD)];

	if (paths_find_private_directory(PRELOAD, directory) != 0)
		return cli_failure("the drop-in libraries are missing: %s", uroce_last_error());
	snprintf(library, sizeof(library), "%s/" PRELOAD, directory);
	if (strpbrk(directory, " :") != NULL)
		return cli_failure("the loader cannot preload from '%s': move uroce to a path with "
				   "no space or colon",
				   directory);
	/*
	 * AddressSanitizer refuses to start behind any preloaded library, unless told that it may.
	 */
	if (!prepend("LD_LIBRARY_PATH", directory) || !prepend("LD_PRELOAD", library) ||
	    !prepend("ASAN_OPTIONS", "verify_asan_link_order=0"))
		return cli_failure("out of memory");
	return CLI_DONE;
}

int
cmd_run(int argc, char **argv)
{
	struct arguments args = {0};
	char **program = cli_parse(&syntax, argc, argv, &args);
	const char *pcap = args.pcap;
	int pcap_fd = -1, connection, status;

	if (*program == NULL)
		cli_usage_error("the program is missing");
	if (cli_given("engine") && setenv("UROCE_ENGINE", engines[args.engine], 1) != 0)
		return cli_failure("out of memory");
	/* The daemon empties the file, once it has agreed to write it. */
	if (pcap != NULL &&
	    (pcap_fd = open(pcap, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) < 0)
		return cli_failure("cannot write %s: %s", pcap, strerror(errno));
	connection = autostart_attach(args.loss, pcap_fd);
	if (connection < 0)
		return cli_failure("%s", uroce_last_error());
	/* A program that finds no device might go on without one, so a refusal is reported here. */
	if (getenv("UROCE_ENGINE") != NULL && uroce_ipc_query_guid(&(__be64){0}) != 0 &&
	    (errno == EOPNOTSUPP || errno == EINVAL))
		return cli_failure("%s", uroce_last_error());
	if (select_libraries() != CLI_DONE)
		return CLI_FAILED;

	/* The program and its children inherit the connection, and so keep the daemon up. */
	if (fcntl(connection, F_DUPFD, KEEPALIVE_FD) < 0)
		fcntl(connection, F_SETFD, 0);
	execvp(*program, program);
	status = errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
	cli_failure("cannot run %s: %s", *program, strerror(errno));
	return status;
}
