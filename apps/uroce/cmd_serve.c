/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/autostart.h"
#include "common/cli.h"
#include "common/network_option.h"
#include "engine/engine.h"
#include "uroce/commands.h"
#include "uroce/serve/settings.h"

#define MAX_EAL_WORDS 100

static void
take_group(struct cli_value value, void *target)
{
	if (getgrnam(value.text) == NULL)
		cli_usage_error("there is no group '%s'", value.text);
	cli_take_text(value, target);
}

#define CLI_STRUCT struct serve_settings
/* clang-format off */
static const struct cli_option options[] = {
	{"config", "FILE", "an INI file whose keys are these options; a flag overrides it",
	 .flags = CLI_CONFIG_FILE},
	{CLI_INCLUDE_THROUGH(serve_take_for_port, port_link_options)},
	{CLI_INCLUDE(ports, port_engine_options)},
	{"qos-class", "N[,RULE...]", "serve traffic class 0 to 7 by the rules strict or weight=N, "
	 "and gbps=R; may be repeated (one class for all)", CLI_CALL(serve_take_class)},
	{"qos-trust", "dscp|sl", "a QP's class is its DSCP divided by 8, or its service level (dscp)",
	 CLI_CALL(serve_take_trust)},
	{"pipeline", "FILE", "run that eBPF program on each frame, as 'uroce pipeline load' does",
	 CLI_TEXT(pipeline)},
	{"group", "NAME", "let that group use the socket too", CLI_CUSTOM(conf.group, take_group)},
	{"spin-us", "N", "poll for this long after the last work (1000; under 4 CPUs, 50)",
	 CLI_NUMBER(conf.spin_us, 0, UINT32_MAX)},
	{"exit-when-idle", NULL, "end a second after the last program has",
	 CLI_FLAG(conf.exit_when_idle)},
	{CLI_INCLUDE_ROWS(network_options)},
	{CLI_INCLUDE_ROWS(manager_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce serve [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"The daemon, with the device uroce0, for programs under 'uroce run'. UROCE_SOCKET names\n"
		"its socket, for them too. It runs until SIGINT or SIGTERM. The default port is local,\n"
		"from which nothing leaves; that has 127.0.0.1, ::1 and the host's own addresses.\n"
		"\n"
		"Each further --port adds a device: uroce1, and so on. --ip, --gateway, --link-mtu and --tap\n"
		"belong to the --port before them.\n",
	.options = options,
	.find_section = serve_find_section,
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
		"uroce serve: uroce%u is on port %s%s%s, as%s; its MTU is %u, and its socket %s\n",
		engine->device->conf.number, port->driver->kind,
		*uroce_port_name(spec) != '\0' ? ":" : "", uroce_port_name(spec), addresses,
		port->mtu, socket);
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
	static struct serve_settings settings;
	static struct uroce_pipeline_code code;
	struct uroce_daemon_conf *conf = &settings.conf;
	int error;

	autostart_claim_pipe();
	settings.ports[0].conf.port = "local";
	conf->on_ready = on_ready;
	serve_set_defaults(conf);
	cli_expect_end(cli_parse(&syntax, argc, argv, &settings));
	serve_finish(&settings);
	conf->network = network_chosen();
	conf->has_external_sm = network_has_external_sm();
	conf->eal_options = with_telemetry(settings.ports[0].eal,
					   !conf->exit_when_idle && has_room_for_telemetry());
	if (settings.pipeline != NULL && uroce_pipeline_read(settings.pipeline, &code) != 0)
		return cli_failure("%s", uroce_last_error());
	conf->pipeline = settings.pipeline != NULL ? &code : NULL;

	error = uroce_daemon_run(conf);
	autostart_report(error);
	if (error == EINVAL)
		cli_usage_error("%s", uroce_last_error());
	return error == 0 ? CLI_DONE : cli_failure("%s", uroce_last_error());
}
