/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
#include <stdio.h>

#include "common/cli.h"
#include "common/fault_options.h"
#include "drivers/port.h"
#include "switch/live_switch.h"
#include "uroce/commands.h"
#include "uroce/switch_options.h"

#define MAX_GBPS 800
#define MAX_DELAY_US 1000000

struct arguments {
	struct uroce_live_switch_conf conf;
	bool json;
};

static void
on_ready(void)
{
	fputs("uroce switch: forwarding\n", stderr);
}

static void
take_port(struct cli_value value, void *target)
{
	struct uroce_live_switch_conf *conf = target;
	const struct uroce_driver *driver = uroce_port_driver(value.text);

	if (driver != &uroce_driver_memif && driver != &uroce_driver_af_packet)
		cli_usage_error("a switch's port is memif:NAME or af_packet:INTERFACE, not '%s'",
				value.text);
	if (conf->port_count == UROCE_SWITCH_MAX_PORTS)
		cli_usage_error("a switch has at most %d ports", UROCE_SWITCH_MAX_PORTS);
	for (uint32_t i = 0; i < conf->port_count; i++)
		if (strcmp(conf->ports[i], value.text) == 0)
			cli_usage_error("%s is given twice, which would make a loop", value.text);
	conf->ports[conf->port_count++] = value.text;
}

static void
take_delay(struct cli_value value, void *target)
{
	struct uroce_live_switch_conf *conf = target;

	conf->delay_ns = cli_number(value, 0, MAX_DELAY_US) * UROCE_US;
}

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"port", "KIND:NAME", "memif:NAME, or af_packet:INTERFACE; 2 to 16 of them",
	 CLI_CUSTOM(conf, take_port)},
	{"gbps", "R", "the rate out of each port (no limit)", CLI_REAL(conf.gbps, 0.001, MAX_GBPS)},
	{"delay-us", "N", "the delay added to each frame (0)", CLI_CUSTOM(conf, take_delay)},
	{CLI_INCLUDE(conf.faults, fault_options)},
	{CLI_INCLUDE(conf.fabric, switch_options)},
	{"seed", "N", "the seed of the random choices (1)", CLI_NUMBER(conf.seed, 0, UINT32_MAX)},
	{"json", NULL, "print the counters as one JSON object", CLI_FLAG(json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce switch --port KIND:NAME --port KIND:NAME... [OPTION...]\n",
	.description =
		"An Ethernet switch with a bottleneck, ECN marking, delay and faults, to try real programs\n"
		"on. It is the model of 'uroce sim'. On SIGINT or SIGTERM it prints its counters and ends.\n",
	.options = options,
	.example =
		"uroce switch --port memif:a --port memif:b --gbps 1 --delay-us 500 --loss 0.1%\n",
};
/* clang-format on */

int
cmd_switch(int argc, char **argv)
{
	struct arguments args = {
		{.fabric = {SWITCH_DEFAULTS}, .seed = 1, .stop = &cli_stop, .on_ready = on_ready}};
	struct uroce_live_switch_totals totals;

	cli_expect_end(cli_parse(&syntax, argc, argv, &args));
	switch_check(&args.conf.fabric);
	if (args.conf.port_count < 2)
		cli_usage_error("a switch needs at least two of --port");
	cli_catch_stop();
	if (uroce_live_switch_run(&args.conf, &totals) != 0)
		return cli_failure("%s", uroce_last_error());
	if (args.json)
		cli_print_json(json_pack(
			"{sI sI sI sI sI}", "forwarded", (json_int_t)totals.forwarded, "lost",
			(json_int_t)totals.lost, "drops", (json_int_t)totals.drops, "marks",
			(json_int_t)totals.marks, "pauses", (json_int_t)totals.pauses));
	else
		printf("%" PRIu64 " frames forwarded, %" PRIu64 " lost on purpose, %" PRIu64
		       " dropped by a full buffer, %" PRIu64 " marked; %" PRIu64 " pauses\n",
		       totals.forwarded, totals.lost, totals.drops, totals.marks, totals.pauses);
	return CLI_DONE;
}
