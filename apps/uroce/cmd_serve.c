/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <grp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/autostart.h"
#include "common/cli.h"
#include "common/port_options.h"
#include "daemon/daemon.h"
#include "engine/engine.h"
#include "uroce/commands.h"

/* With fewer CPUs than this, the daemon has to share one with two polling programs. */
#define DEDICATED_CPUS 4
#define DEDICATED_SPIN_US 1000
#define SHARED_SPIN_US 50
#define MAX_EAL_WORDS 100

struct arguments {
	struct port_options port;
	struct uroce_daemon_conf conf;
};

static void
take_group(struct cli_value value, void *target)
{
	if (getgrnam(value.text) == NULL)
		cli_usage_error("there is no group '%s'", value.text);
	cli_take_text(value, target);
}

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{CLI_INCLUDE(port, port_options)},
	{"group", "NAME", "let that group use the socket too", CLI_CUSTOM(conf.group, take_group)},
	{"spin-us", "N", "poll for this long after the last work (1000; under 4 CPUs, 50)",
	 CLI_NUMBER(conf.spin_us, 0, UINT32_MAX)},
	{"exit-when-idle", NULL, "end a second after the last program has",
	 CLI_FLAG(conf.exit_when_idle)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce serve [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"The daemon, with the device uroce0, for programs under 'uroce run'. UROCE_SOCKET names\n"
		"its socket, for them too. It runs until SIGINT or SIGTERM. The default port is local,\n"
		"from which nothing leaves; that has 127.0.0.1, ::1 and the host's own addresses.\n",
	.options = options,
	.example = "uroce serve --port af_xdp:eth0 --group rdma\n",
};
/* clang-format on */

static void
on_ready(const struct uroce_engine *engine, const char *spec, const char *socket)
{
	const struct uroce_port *port = engine->port;
	char addresses[UROCE_MAX_GIDS * (sizeof(struct uroce_address_text) + 1)] = "";

	for (uint32_t i = 0, len = 0; i < port->address_count; i++)
		len += snprintf(addresses + len, sizeof(addresses) - len, " %s",
				uroce_address_text(&port->addresses[i]).text);
	fprintf(stderr,
		"uroce serve: uroce0 is on port %s%s%s, as%s; its MTU is %u, and its socket %s\n",
		port->driver->kind, *uroce_port_name(spec) != '\0' ? ":" : "",
		uroce_port_name(spec), addresses, port->mtu, socket);
	port_print_notice(engine);
	autostart_report(0);
}

/*
 * With telemetry, EAL fails to start unless it can write its runtime directory. The fallback,
 * /tmp/dpdk, belongs to whichever user made it first.
 */
static bool
has_room_for_telemetry(void)
{
	return getuid() == 0 || getenv("RUNTIME_DIRECTORY") != NULL ||
	       getenv("XDG_RUNTIME_DIR") != NULL || access("/tmp/dpdk", W_OK) == 0 ||
	       errno == ENOENT;
}

/*
 * Returns the EAL options, with --telemetry added if `by_default`. A private daemon must leave no
 * files behind, so it has telemetry only if it is asked to.
 */
static char *const *
with_telemetry(char *const *given, bool by_default)
{
	static char *words[MAX_EAL_WORDS + 2];
	size_t count = 0;

	for (; given != NULL && given[count] != NULL; count++) {
		if (count == MAX_EAL_WORDS)
			cli_usage_error("EAL takes at most %d words", MAX_EAL_WORDS);
		by_default = by_default && strcmp(given[count], "--no-telemetry") != 0;
		words[count] = given[count];
	}
	words[count] = by_default ? "--telemetry" : NULL;
	return words;
}

int
cmd_serve(int argc, char **argv)
{
	struct arguments args = {.port.conf.port = "local", .conf.on_ready = on_ready};
	struct uroce_daemon_conf *conf = &args.conf;
	cpu_set_t cpus;
	int error;

	autostart_claim_pipe();
	conf->shares_cpus =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) < DEDICATED_CPUS;
	conf->spin_us = conf->shares_cpus ? SHARED_SPIN_US : DEDICATED_SPIN_US;
	cli_expect_end(cli_parse(&syntax, argc, argv, &args));
	conf->follows_kernel = args.port.conf.addresses == NULL;
	port_options_default_addresses(&args.port);
	conf->engine = args.port.conf;
	conf->engine.tuning = args.port.tuning.text;
	conf->lcores = args.port.lcores;
	conf->eal_options =
		with_telemetry(args.port.eal, !conf->exit_when_idle && has_room_for_telemetry());

	error = uroce_daemon_run(conf);
	autostart_report(error);
	if (error == EINVAL)
		cli_usage_error("%s", uroce_last_error());
	return error == 0 ? CLI_DONE : cli_failure("%s", uroce_last_error());
}
