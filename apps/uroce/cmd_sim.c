/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "cc/cc.h"
#include "common/cli.h"
#include "common/tuning_options.h"
#include "loop/pcap.h"
#include "uroce/commands.h"
#include "uroce/sim/report.h"
#include "uroce/switch_options.h"
#include "uroce_engine.h"

#define MAX_MS 60000
#define MAX_GBPS 800
#define MAX_RTT_US 100000
#define LOSSLESS_DSCP 26
#define HEADERS_SNAP 128
#define MAX_ALLREDUCE (1 << 30)
/* Behave as an RNIC does: go-back-N, retransmit only on a timeout, and no practical send window. */
#define RNIC_TUNING "selective_recovery=0 early_retry=0 max_inflight_kb=4096"

enum scenario {
	INCAST,
	JOIN,
	MISPLACED,
	OUTRUN,
	LOSS,
	VICTIM,
	MIX,
	ALLREDUCE,
	COMPARE,
	SETTINGS
};

static const char *const scenarios[] = {"incast",  "join",     "misplaced", "outrun",
					"loss",	   "victim",   "mix",	    "allreduce",
					"compare", "settings", NULL};
static const enum scenario compared[] = {INCAST, VICTIM, MIX, ALLREDUCE};

static const char *const capture_points[] = {"receiver", "sender", NULL};

struct arguments {
	struct uroce_experiment experiment;
	struct tuning_text tuning;
	struct sim_output output;
	const char *pcap;
	FILE *capture;
	uint32_t snap, hosts;
	uint64_t size;
};

static void
take_duration(struct cli_value value, void *target)
{
	struct uroce_experiment *experiment = target;

	experiment->duration_ns = (uint64_t)(cli_real(value, 1, MAX_MS) * UROCE_MS);
}

static void
take_round_trip(struct cli_value value, void *target)
{
	struct uroce_experiment *experiment = target;

	experiment->min_rtt_ns = experiment->max_rtt_ns =
		cli_number(value, 1, MAX_RTT_US) * UROCE_US;
}

static void
take_pcap(struct cli_value value, void *target)
{
	if (strcmp(value.text, "-") == 0)
		cli_usage_error("--pcap takes a file's name: standard output has the results");
	cli_take_text(value, target);
}

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"senders", "N", "how many, up to 4096", CLI_NUMBER(experiment.senders, 1, UROCE_MAX_SENDERS)},
	{"gbps", "R", "the rate of every link (40)", CLI_REAL(experiment.gbps, 0.01, MAX_GBPS)},
	{"ms", "T", "how long to simulate (400; for loss, victim and compare, 100; for mix, 40)", CLI_CUSTOM(experiment, take_duration)},
	{"mtu", "N", "the path MTU (1024)", CLI_PATH_MTU(experiment.mtu)},
	{"trip-us", "N", "every sender's round trip (from 4 to 10; for loss, 10)",
	 CLI_CUSTOM(experiment, take_round_trip)},
	{"leaves", "N", "the switches that have hosts (1; for victim, 2; for mix and allreduce, 4)",
	 CLI_NUMBER(experiment.leaves, 1, UROCE_SIM_MAX_LEAVES)},
	{"spines", "N", "the switches that join those (4; for victim, 1)",
	 CLI_NUMBER(experiment.spines, 1, UROCE_SIM_MAX_SPINES)},
	{"hosts", "N", "for mix and allreduce (16)", CLI_NUMBER(hosts, 2, UROCE_MAX_HOSTS)},
	{"load", "P", "for mix: the share of each host's link that the flows need (50%)",
	 CLI_PROBABILITY(experiment.load)},
	{"size", "SIZE", "for allreduce: the bytes that each host has (32m)", CLI_SIZE(size, MAX_ALLREDUCE)},
	{"read", NULL, "the receiver READs instead", CLI_FLAG(experiment.reads)},
	{"loss", "P", "the chance that a packet is lost, each way", CLI_PROBABILITY(experiment.loss)},
	{"dscp", "N", "the DSCP of the traffic (26)", CLI_NUMBER(experiment.dscp, 0, UROCE_MAX_DSCP)},
	{CLI_INCLUDE(experiment.switch_conf, switch_options)},
	{CLI_INCLUDE(tuning, tuning_options)},
	{"seed", "N", "the seed of the random choices (1)", CLI_NUMBER(experiment.seed, 0, UINT32_MAX)},
	{"csv", "FILE", "write the rates and the queue over time", CLI_TEXT(output.csv)},
	{"plot", "FILE.svg", "draw them", CLI_TEXT(output.plot)},
	{"pcap", "FILE", "write what a capture would hold, as pcapng, for 'uroce analyze'",
	 CLI_CUSTOM(pcap, take_pcap)},
	{"pcap-at", NULL, "capture on the receiver's port, or the first sender's (receiver)",
	 CLI_CHOICE(experiment.captures_sender, capture_points)},
	{"snap", "N", "the bytes that it keeps of each frame (128)",
	 CLI_NUMBER(snap, PCAPNG_LEAST_SNAP, UINT32_MAX)},
	{"json", NULL, "print one JSON object", CLI_FLAG(output.json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce sim SCENARIO [OPTION...]\n"
		 "uroce sim compare [incast|victim|mix|allreduce] [OPTION...]\n",
	.description =
		"Runs the real transport in virtual time. In all but mix and allreduce, senders stream 64 KiB\n"
		"WRITEs to one receiver, and rates and the queue leave out the first half of the run.\n"
		"\n"
		"  incast     all start at once (8 senders)\n"
		"  join       they start one after another, and then stop so (4); nothing is left out\n"
		"  misplaced  an incast (32) whose DSCP, 0, is on a priority that has no PFC\n"
		"  outrun     a go-back-N sender four times as fast as the receiver, with no PFC\n"
		"  loss       one sender at rising loss, with three ways to recover\n"
		"  victim     an incast (8) on two leaves, and a flow that shares only their link with it\n"
		"  mix        flows of 1 KB to 10 MB arrive at random, between random hosts\n"
		"  allreduce  a ring allreduce, whose neighbours are on different leaves\n"
		"  compare    incast, victim, mix and allreduce, or one of them, under each algorithm\n"
		"  settings   runs nothing: lists the settings of congestion control and recovery\n",
	.options = options,
	.example = "uroce sim incast --senders 16 --cc none --plot none.svg\n",
};
/* clang-format on */

static struct uroce_experiment
defaults_of(enum scenario scenario, bool is_compared)
{
	static const uint32_t senders[SETTINGS + 1] = {
		[INCAST] = 8, [JOIN] = 4, [MISPLACED] = 32, [OUTRUN] = 1, [LOSS] = 1, [VICTIM] = 8};
	bool has_hosts = scenario == MIX || scenario == ALLREDUCE;

	return (struct uroce_experiment){
		.senders = senders[scenario],
		.gbps = 40,
		.mtu = 1024,
		.duration_ns = (scenario == MIX						? 40
				: scenario == LOSS || scenario == VICTIM || is_compared ? 100
											: 400) *
			       UROCE_MS,
		.min_rtt_ns = (scenario == LOSS ? 10 : 4) * UROCE_US,
		.max_rtt_ns = 10 * UROCE_US,
		.staggered = scenario == JOIN,
		.dscp = scenario == MISPLACED ? 0 : LOSSLESS_DSCP,
		.sender_tuning = scenario == OUTRUN ? RNIC_TUNING : NULL,
		.switch_conf = {SWITCH_DEFAULTS, .pfc = scenario == OUTRUN || scenario == LOSS
								? 0
								: SWITCH_LOSSLESS},
		.seed = 1,
		.leaves = has_hosts	       ? 4
			  : scenario == VICTIM ? 2
					       : 1,
		.spines = scenario == VICTIM ? 1 : 4,
		.has_victim = scenario == VICTIM,
		.load = 0.5,
	};
}

static double
goodput(struct uroce_experiment experiment, const char *recovery, double loss, struct sweep *sweep)
{
	char tuning[sizeof(struct tuning_text) + 64];
	struct uroce_experiment_results results;

	snprintf(tuning, sizeof(tuning), "%s %s", experiment.tuning, recovery);
	experiment.tuning = tuning;
	experiment.loss = loss;
	if (uroce_experiment_run(&experiment, &results) != 0)
		exit(cli_failure("%s", uroce_last_error()));
	free(results.flow_gbps);
	sweep->verified = sweep->verified && results.verified;
	return results.goodput_gbps;
}

static int
sweep_losses(const struct arguments *args)
{
	static const char *const modes[SWEEP_MODES] = {"", "selective_recovery=0",
						       "selective_recovery=0 early_retry=0"};
	struct sweep sweep = {.losses = {0.0001, 0.001, 0.003, 0.01, 0.03, 0.1}, .verified = true};

	if (args->pcap != NULL)
		cli_usage_error(
			"loss is many runs; to capture one, use: incast --senders 1 --loss P");
	if (args->experiment.loss != 0)
		cli_usage_error(
			"loss tries its own rates; for one, use: incast --senders 1 --loss P");
	sweep.lossless_gbps = goodput(args->experiment, "", 0, &sweep);
	if (sweep.lossless_gbps == 0)
		return cli_failure("no message arrived: give a longer --ms");
	for (int mode = 0; mode < SWEEP_MODES; mode++)
		for (int i = 0; i < SWEEP_LOSSES; i++)
			sweep.shares[mode][i] =
				goodput(args->experiment, modes[mode], sweep.losses[i], &sweep) /
				sweep.lossless_gbps;
	return sim_report_sweep(&args->output, &sweep);
}

static void
set_title(struct arguments *args, enum scenario scenario, bool is_compared)
{
	const struct uroce_experiment *experiment = &args->experiment;
	bool lossless = experiment->switch_conf.pfc & 1 << experiment->dscp / 8;
	uint32_t count = experiment->hosts != 0 ? experiment->hosts : experiment->senders;
	char switches[48] = "", cc[32] = "";
	struct uroce_tuning tuning;

	uroce_tuning_parse(experiment->tuning, &tuning);
	tuning.cc = uroce_tuning_cc_of(&tuning, experiment->dscp / 8);
	if (!is_compared)
		snprintf(cc, sizeof(cc), " cc %s,", tuning.cc != NULL ? tuning.cc->name : "none");
	if (experiment->leaves > 1)
		snprintf(switches, sizeof(switches), " %u leaves, %u spine%s,", experiment->leaves,
			 experiment->spines, experiment->spines == 1 ? "" : "s");
	snprintf(args->output.title, sizeof(args->output.title),
		 "Simulated %s: %u %s%s,%s %g Gb/s, MTU %u,%s PFC %s", scenarios[scenario], count,
		 experiment->hosts != 0 ? "host" : "sender", count == 1 ? "" : "s", switches,
		 experiment->gbps, experiment->mtu, cc,
		 lossless			    ? "on"
		 : experiment->switch_conf.pfc != 0 ? "on another priority"
						    : "off");
}

static void
write_frame(void *arg, uint64_t time_ns, const struct uroce_frame *frame, bool outbound)
{
	const struct arguments *args = arg;

	uroce_pcapng_add(args->capture, false, time_ns, frame, UROCE_MIN(frame->len, args->snap),
			 outbound);
}

static int
run_once(struct arguments *args)
{
	struct uroce_experiment_results results;
	int status;

	if (args->pcap != NULL) {
		if ((args->capture = fopen(args->pcap, "we")) == NULL)
			return cli_failure("cannot write %s: %s", args->pcap, strerror(errno));
		uroce_pcapng_begin(args->capture, false, args->snap);
		args->experiment.capture = (struct uroce_sim_capture){write_frame, args};
	}
	status = sim_run(&args->experiment, &results) != 0
			 ? cli_failure("%s", uroce_last_error())
			 : sim_report(&args->output, &args->experiment, &results);
	free(results.flow_gbps);
	if (args->capture != NULL && (ferror(args->capture) | fclose(args->capture)) != 0)
		return cli_failure("cannot write %s: %s", args->pcap, strerror(errno));
	return status;
}

static void
refuse_options(const char *scenario, const char *const *names)
{
	for (; *names != NULL; names++)
		if (cli_given(*names))
			cli_usage_error("--%s is not for %s", *names, scenario);
}

static void
check_options(enum scenario scenario)
{
	const char *name = scenarios[scenario];

	if (scenario == MIX || scenario == ALLREDUCE)
		refuse_options(name, (const char *const[]){"senders", "read", "csv",
							   scenario == MIX ? "size" : "load",
							   scenario == MIX ? NULL : "ms", NULL});
	else
		refuse_options(name, (const char *const[]){"hosts", "load", "size", NULL});
}

/* Takes the scenario's defaults, and then the options. */
static void
prepare(struct arguments *args, enum scenario scenario, bool is_compared)
{
	struct uroce_experiment *experiment = &args->experiment;

	*args = (struct arguments){defaults_of(scenario, is_compared), .snap = HEADERS_SNAP, 16,
				   32 << 20};
	experiment->tuning = args->tuning.text;
	cli_apply(args);
	switch_check(&experiment->switch_conf);
	if (scenario == VICTIM && experiment->leaves < 2)
		cli_usage_error("a victim needs at least 2 --leaves");
	if (!is_compared && experiment->leaves == 1 && cli_given("spines"))
		cli_usage_error("--spines needs at least 2 --leaves");
	if (experiment->load == 0 || args->size == 0)
		cli_usage_error("--load and --size must be above 0");
	experiment->victim_dscp = experiment->dscp;
	experiment->receiver_gbps = scenario == OUTRUN ? experiment->gbps / 4 : 0;
	experiment->hosts = scenario == MIX || scenario == ALLREDUCE ? args->hosts : 0;
	experiment->allreduce_bytes = scenario == ALLREDUCE ? args->size : 0;
	set_title(args, scenario, is_compared);
}

static int
compare(struct arguments *args, char **operands)
{
	static const char *const names[] = {"incast", "victim", "mix", "allreduce", NULL};
	int only = operands[0] != NULL ? cli_choice("what to compare", operands[0], names) : -1;
	struct sim_trial trials[UROCE_DIM(compared)];
	size_t count = 0;

	cli_expect_end(operands + (only >= 0));

	for (int i = 0; i < (int)UROCE_DIM(compared); i++) {
		if (only >= 0 && only != i)
			continue;
		prepare(args, compared[i], true);
		refuse_options("compare", (const char *const[]){"cc", "csv", "pcap", NULL});
		if (only >= 0)
			check_options(compared[i]);
		trials[count] = (struct sim_trial){names[i], .experiment = args->experiment};
		memcpy(trials[count++].title, args->output.title, sizeof(args->output.title));
	}
	return sim_compare(&args->output, trials, count);
}

int
cmd_sim(int argc, char **argv)
{
	char **operands = cli_scan(&syntax, argc, argv);
	enum scenario scenario = cli_choice("the scenario", operands[0], scenarios);
	struct arguments args;
	struct rlimit files;

	/* Each simulated host takes descriptors for its events. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	if (scenario == COMPARE)
		return compare(&args, operands + 1);
	cli_expect_end(operands + 1);
	prepare(&args, scenario, false);
	check_options(scenario);
	if (args.experiment.hosts != 0)
		refuse_options(scenarios[scenario], (const char *const[]){"plot", NULL});
	if (scenario == SETTINGS) {
		sim_list_settings(args.output.json);
		return CLI_DONE;
	}
	return scenario == LOSS ? sweep_losses(&args) : run_once(&args);
}
