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

/* clang-format off */
static const char help[] =
	"Usage: uroce switch --port KIND:NAME --port KIND:NAME... [OPTION...]\n"
	"\n"
	"An Ethernet switch with a bottleneck, ECN marking, delay and faults, to try real programs\n"
	"on. It is the model of 'uroce sim'. On SIGINT or SIGTERM it prints its counters and ends.\n"
	"\n"
	"  --port KIND:NAME    memif:NAME, or af_packet:INTERFACE; 2 to 16 of them\n"
	"  --gbps R            out of each port (no limit)\n"
	"  --delay-us N        added to each frame (0)\n"
	"  --loss P, --reorder P, --duplicate P, --corrupt P\n"
	"                      the chance, as 0.01 or 1%, that a frame meets the fault (0)\n"
	SWITCH_HELP
	"  --seed N            of the random choices (1)\n"
	"  --json              print the counters as one JSON object\n"
	"\n"
	"Example:\n"
	"  uroce switch --port memif:a --port memif:b --gbps 1 --delay-us 500 --loss 0.1%\n";
/* clang-format on */

enum {
	OPT_PORT = 1,
	OPT_GBPS,
	OPT_DELAY,
	OPT_SEED,
	OPT_JSON,
};

static const struct option options[] = {
	{"port", required_argument, NULL, OPT_PORT},
	{"gbps", required_argument, NULL, OPT_GBPS},
	{"delay-us", required_argument, NULL, OPT_DELAY},
	FAULT_OPTIONS,
	{"seed", required_argument, NULL, OPT_SEED},
	{"json", no_argument, NULL, OPT_JSON},
	{"help", no_argument, NULL, 'h'},
	SWITCH_OPTIONS,
	{0},
};

static void
on_ready(void)
{
	fputs("uroce switch: forwarding\n", stderr);
}

static void
add_port(struct uroce_live_switch_conf *conf)
{
	const struct uroce_driver *driver = uroce_port_driver(optarg);

	if (driver != &uroce_driver_memif && driver != &uroce_driver_af_packet)
		cli_usage_error("a switch's port is memif:NAME or af_packet:INTERFACE, not '%s'",
				optarg);
	if (conf->port_count == UROCE_SWITCH_MAX_PORTS)
		cli_usage_error("a switch has at most %d ports", UROCE_SWITCH_MAX_PORTS);
	for (uint32_t i = 0; i < conf->port_count; i++)
		if (strcmp(conf->ports[i], optarg) == 0)
			cli_usage_error("%s is given twice, which would make a loop", optarg);
	conf->ports[conf->port_count++] = optarg;
}

int
cmd_switch(int argc, char **argv)
{
	struct uroce_live_switch_conf conf = {
		.fabric = {SWITCH_DEFAULTS}, .seed = 1, .stop = &cli_stop, .on_ready = on_ready};
	struct uroce_live_switch_totals totals;
	bool json = false;
	int option;

	while ((option = cli_next_option(argc, argv, options, help)) != -1) {
		if (option == OPT_PORT)
			add_port(&conf);
		else if (option == OPT_GBPS)
			conf.gbps = cli_real(0.001, MAX_GBPS);
		else if (option == OPT_DELAY)
			conf.delay_ns = cli_number(0, MAX_DELAY_US) * UROCE_US;
		else if (option == OPT_FAULT)
			fault_take(&conf.faults);
		else if (option == OPT_SEED)
			conf.seed = cli_number(0, UINT32_MAX);
		else if (option == OPT_JSON)
			json = true;
		else
			switch_take(&conf.fabric, option);
	}
	cli_expect_end(argc, argv);
	switch_check(&conf.fabric);
	if (conf.port_count < 2)
		cli_usage_error("a switch needs at least two of --port");
	cli_catch_stop();
	if (uroce_live_switch_run(&conf, &totals) != 0)
		return cli_failure("%s", uroce_last_error());
	if (json)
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
