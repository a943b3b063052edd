/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce lab': its subcommands that make, use and end a lab. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/network_option.h"
#include "uroce/commands.h"
#include "uroce/lab/lab.h"
#include "uroce/run/run.h"
#include "uroce/serve/settings.h"
#include "uroce/switch_options.h"

#define DEFAULT_HOSTS 2
#define DEFAULT_SWITCHES 2

struct plan {
	struct uroce_daemon_conf conf;
	struct tuning_text tuning;
	const char *pipeline;
	struct uroce_pipeline_code code;
	struct uroce_address_text addresses[UROCE_MAX_DEVICES];
};

#define CLI_STRUCT struct plan
/* clang-format off */
static const struct cli_option plan_options[] = {
	{"hosts", "N", "how many hosts, named h1 and up (2)",
	 CLI_NUMBER(conf.lab_hosts, 1, LAB_MAX_HOSTS)},
	{"devices", "K", "how many devices each has, each on a rail of its own (1)",
	 CLI_NUMBER(conf.port_count, 1, UROCE_MAX_DEVICES)},
	{"switches", "N", "on InfiniBand, how many switches, named s1 and up (2)",
	 CLI_NUMBER(conf.switches, 1, UROCE_MAX_SWITCHES)},
	{"pipeline", "FILE", "run that eBPF program on each frame between programs",
	 CLI_TEXT(pipeline)},
	{"seed", "N", "the seed of the losses and the marks (1)",
	 CLI_NUMBER(conf.lab_seed, 0, UINT32_MAX)},
	{CLI_INCLUDE_ROWS(network_options)},
	{CLI_INCLUDE_ROWS(manager_options)},
	{CLI_INCLUDE(tuning, tuning_options)},
	{.help = "Behind each link that 'uroce lab impair' gives a rate:\n",
	 CLI_INCLUDE(conf.lab_switch, switch_queue_options)},
	{0},
};
#undef CLI_STRUCT

static const struct cli_syntax run_syntax = {
	.usage = "uroce lab run [OPTION...] -- COMMAND [ARGUMENT...]\n",
	.description =
		"Makes a lab, runs the command on its head, and removes the lab. The hosts have 198.18.0.1\n"
		"and up. The command can use the other subcommands, and mpirun. Signals and the exit status\n"
		"are the command's own.\n",
	.options = plan_options,
	.runs_program = true,
	.example = "uroce lab run --hosts 4 -- mpirun -n 4 ./a.out\n",
};

static const struct cli_syntax up_syntax = {
	.usage = "uroce lab up [OPTION...]\n",
	.description =
		"Makes a lab that lasts until 'uroce lab down'. Each user can have one such lab at a time.\n",
	.options = plan_options,
	.example = "uroce lab up --hosts 3 --devices 2\n",
};

static const struct cli_syntax down_syntax = {
	.usage = "uroce lab down\n",
	.description = "Kills all of the lab's programs, and removes it.\n",
	.example = "uroce lab down\n",
};

static const struct cli_syntax exec_syntax = {
	.usage = "uroce lab exec HOST -- COMMAND [ARGUMENT...]\n",
	.description =
		"Runs a command on a host, as under 'uroce run'. It gets this process's directory,\n"
		"environment, standard streams and signals, and gives it its exit status. That is 137 if\n"
		"the host is killed. The host 'head' sees the whole lab.\n",
	.runs_program = true,
	.example =
		"uroce lab exec h1 -- ib_write_bw &\n"
		"uroce lab exec h2 -- ib_write_bw h1\n"
		"uroce lab exec h2 -- uroce stat\n",
};

static const struct cli_option status_options[] = {
	{"json", NULL, "print one JSON object", CLI_CALL(cli_take_flag)},
	{0},
};

static const struct cli_syntax status_syntax = {
	.usage = "uroce lab status [OPTION...]\n",
	.description = "Lists the hosts, and the links that are cut or impaired.\n",
	.options = status_options,
	.example = "uroce lab status\n",
};
/* clang-format on */

/* Returns the operands. */
static char **
make_plan(const struct cli_syntax *syntax, int argc, char **argv, struct plan *plan)
{
	struct uroce_daemon_conf *conf = &plan->conf;
	char **operands;

	*conf = (struct uroce_daemon_conf){.port_count = 1,
					   .lab_hosts = DEFAULT_HOSTS,
					   .lab_switch = {SWITCH_DEFAULTS},
					   .lab_seed = 1};
	serve_set_defaults(conf);
	operands = cli_parse(syntax, argc, argv, plan);
	switch_check(&conf->lab_switch);
	conf->network = network_chosen();
	conf->has_external_sm = network_has_external_sm();
	if (conf->network != UROCE_NETWORK_INFINIBAND && conf->switches != 0)
		cli_usage_error("--switches goes with --network infiniband");
	if (conf->network == UROCE_NETWORK_INFINIBAND && conf->switches == 0)
		conf->switches = DEFAULT_SWITCHES;
	if (conf->network == UROCE_NETWORK_IWARP &&
	    (conf->port_count != 1 || plan->pipeline != NULL))
		cli_usage_error("on iWARP a host has one device, and there is no pipeline");
	for (unsigned int rail = 0; rail < conf->port_count; rail++) {
		struct uroce_address head = uroce_lab_address(rail, UROCE_LAB_HEAD);

		plan->addresses[rail] = uroce_address_text(&head);
		conf->ports[rail].engine = (struct uroce_engine_conf){
			"local", plan->addresses[rail].text, .tuning = plan->tuning.text};
	}
	if (plan->pipeline != NULL && uroce_pipeline_read(plan->pipeline, &plan->code) != 0)
		exit(cli_failure("%s", uroce_last_error()));
	conf->pipeline = plan->pipeline != NULL ? &plan->code : NULL;
	return operands;
}

/* `status` is from lab_exec(). */
static int
end_as(int status)
{
	if (status < 0)
		return cli_failure("%s", uroce_last_error());
	if (WIFSIGNALED(status))
		run_die_of(WTERMSIG(status));
	return WEXITSTATUS(status);
}

static int
cmd_lab_run(int argc, char **argv)
{
	static struct plan plan;
	char **program = make_plan(&run_syntax, argc, argv, &plan);
	struct lab_keeper keeper;
	int connection, status;

	if (*program == NULL)
		cli_usage_error("the command is missing");
	if (lab_start(&plan.conf, &keeper) != 0)
		return cli_failure("%s", uroce_last_error());
	connection = lab_connect(&keeper);
	status = connection >= 0 ? lab_exec(connection, UROCE_LAB_HEAD, program) : -1;
	/* The supervisor says no more, unless the lab has failed. */
	if (poll(&(struct pollfd){keeper.socket, POLLIN, 0}, 1, 0) == 1 &&
	    lab_await_reply(keeper.socket, NULL) == ECHILD)
		status = -1;
	lab_stop(&keeper);
	return end_as(status);
}

static int
cmd_lab_up(int argc, char **argv)
{
	static struct plan plan;

	cli_expect_end(make_plan(&up_syntax, argc, argv, &plan));
	return lab_up(&plan.conf) == 0 ? CLI_DONE : cli_failure("%s", uroce_last_error());
}

static int
cmd_lab_down(int argc, char **argv)
{
	cli_expect_end(cli_parse(&down_syntax, argc, argv, NULL));
	if (lab_ask(&(struct lab_request){.op = LAB_DOWN, UROCE_ALL_DEVICES}, NULL) != CLI_DONE)
		return CLI_FAILED;
	lab_await_down();
	return CLI_DONE;
}

static int
cmd_lab_exec(int argc, char **argv)
{
	char **operands = cli_parse(&exec_syntax, argc, argv, NULL), **program = operands + 1;
	uint64_t hosts = lab_parse_hosts(operands[0]);
	int connection;

	if (__builtin_popcountll(hosts) != 1)
		cli_usage_error("a command runs on one host");
	if (*program != NULL && strcmp(*program, "--") == 0)
		program++;
	if (*program == NULL)
		cli_usage_error("the command is missing");
	connection = lab_connect(NULL);
	return end_as(connection >= 0 ? lab_exec(connection, __builtin_ctzll(hosts), program) : -1);
}

static int
cmd_lab_status(int argc, char **argv)
{
	const struct lab_state *state;
	struct uroce_fds fds;
	bool json = false;

	cli_expect_end(cli_parse(&status_syntax, argc, argv, &json));
	if (lab_ask(&(struct lab_request){.op = LAB_STATUS, UROCE_ALL_DEVICES}, &fds) != CLI_DONE)
		return CLI_FAILED;
	state = mmap(NULL, sizeof(*state), PROT_READ, MAP_SHARED, fds.fd[0], 0);
	if (state == MAP_FAILED)
		return cli_failure("cannot map the lab's answer: %s", strerror(errno));
	(json ? lab_print_status_json : lab_print_status)(state);
	return CLI_DONE;
}

static const struct cli_command commands[] = {
	{"lab run", "make a lab, run a command, and remove the lab", cmd_lab_run},
	{"lab up", "make a lab that stays", cmd_lab_up},
	{"lab down", "remove it", cmd_lab_down},
	{"lab status", "list its hosts and faults", cmd_lab_status},
	{"lab exec", "run a command on a host", cmd_lab_exec},
	{"lab cut", "cut a host off, or cut it from another", cmd_lab_cut},
	{"lab impair", "add loss, delay or a rate limit", cmd_lab_impair},
	{"lab heal", "undo cuts and impairments", cmd_lab_heal},
	{"lab kill", "kill a host with its programs", cmd_lab_kill},
	{"lab start", "start it again", cmd_lab_start},
	{0},
};

/* clang-format off */
static const struct cli_syntax syntax = {
	.usage = "uroce lab run|up|down|status|exec|cut|impair|heal|kill|start [OPTION...]\n",
	.description =
		"Hosts with RDMA on this machine, for an ordinary user. Each has its own name, addresses and\n"
		"devices, and nothing leaves the lab. Each subcommand has --help.\n",
	.commands = commands,
	.example = "uroce lab run --hosts 3 -- ./failover-test.sh\n",
};
/* clang-format on */

int
cmd_lab(int argc, char **argv)
{
	return cli_run_subcommand(&syntax, argc, argv);
}
