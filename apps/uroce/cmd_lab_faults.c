/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce lab': its subcommands that break and mend a running lab. */
#include <ctype.h>

#include "uroce/commands.h"
#include "uroce/device_option.h"
#include "uroce/lab/lab.h"

#define MAX_GBPS 800
#define MAX_DELAY_US 1000000

static void
take_rate(struct cli_value value, void *target)
{
	*(double *)target = strcmp(value.text, "0") == 0 ? 0 : cli_real(value, 0.001, MAX_GBPS);
}

#define CLI_STRUCT struct lab_request
/* clang-format off */
static const struct cli_option link_options[] = {
	{"one-way", NULL, "only what the first host sends", CLI_FLAG(is_one_way)},
	{"device", "NAME", "only that device's rail (all)", CLI_CUSTOM(device, take_device)},
	{0},
};

static const struct cli_option impair_options[] = {
	{"loss", "P", "lose that share of the packets, as 0.01 or 1%", CLI_PROBABILITY(link.loss)},
	{"delay-us", "N", "delay each packet", CLI_NUMBER(link.delay_us, 0, MAX_DELAY_US)},
	{"gbps", "R", "make the link a bottleneck of that rate, with ECN; 0 for none",
	 CLI_CUSTOM(link.gbps, take_rate)},
	{CLI_INCLUDE_ROWS(link_options)},
	{0},
};

static const struct cli_syntax cut_syntax = {
	.usage = "uroce lab cut [OPTION...] HOST [HOST]\n",
	.description =
		"Pulls a host's cable, so that its port goes down. With two hosts, only the packets between\n"
		"them are lost, and no port notices. TCP is cut too. Each HOST may be a list, as h1,h2.\n"
		"On InfiniBand, 's1 s2' names both cables between two switches, and 's1/2' the one at a port.\n",
	.options = link_options,
	.example = "uroce lab cut h1,h2 h3\n",
};

static const struct cli_syntax impair_syntax = {
	.usage = "uroce lab impair [OPTION...] HOST [HOST]\n",
	.description =
		"Impairs a host's link, or the way between two hosts, in each direction. It applies to\n"
		"RDMA only. What is not named stays as it is. Each HOST may be a list, as h1,h2.\n",
	.options = impair_options,
	.example = "uroce lab impair h1 --gbps 1 --delay-us 500 --loss 0.1%\n",
};

static const struct cli_syntax heal_syntax = {
	.usage = "uroce lab heal [OPTION...] [HOST [HOST]]\n",
	.description =
		"Undoes cuts and impairments: those between two hosts, all of one host's, or all of the\n"
		"lab's. A killed host stays so.\n",
	.options = link_options,
	.example = "uroce lab heal\n",
};

static const struct cli_syntax kill_syntax = {
	.usage = "uroce lab kill HOST\n",
	.description =
		"Kills a host and its programs, as a power cut does: no peer is told. HOST may be a list.\n",
	.example = "uroce lab kill h2\n",
};

static const struct cli_syntax start_syntax = {
	.usage = "uroce lab start HOST\n",
	.description = "Starts a killed host again, with no programs. HOST may be a list.\n",
	.example = "uroce lab start h2\n",
};
/* clang-format on */

uint64_t
lab_parse_hosts(const char *list)
{
	uint64_t hosts = 0;
	char *rest;

	if (list == NULL)
		cli_usage_error("the host is missing");
	rest = strdupa(list);
	for (const char *name; (name = strsep(&rest, ",")) != NULL;) {
		unsigned int host = 0;

		while (host <= LAB_MAX_HOSTS && strcasecmp(name, lab_host_name(host).text) != 0)
			host++;
		if (host > LAB_MAX_HOSTS)
			cli_usage_error(
				"there is no host '%s': they are h1, h2 and so on, and head", name);
		hosts |= UINT64_C(1) << host;
	}
	return hosts;
}

int
lab_ask(struct lab_request *request, struct uroce_fds *fds)
{
	int connection = lab_connect(NULL);

	if (connection < 0 || lab_call(connection, request, fds) != 0)
		return cli_failure("%s", uroce_last_error());
	return CLI_DONE;
}

/* Reads "s1" or "s1/2". `*port` is 0 for the first form. */
static unsigned int
parse_switch(const char *name, unsigned int *port)
{
	unsigned int number = 0;
	int len = 0;

	*port = 0;
	if (name == NULL || sscanf(name, "%*1[sS]%1u%n/%1u%n", &number, &len, port, &len) < 1 ||
	    name[len] != '\0' || number < 1 || number > UROCE_MAX_SWITCHES ||
	    *port > UROCE_MAX_TRUNK_PORT)
		cli_usage_error("name two switches, as 's1 s2'; or a port that leads to another "
				"switch, as 's1/2'");
	return number - 1;
}

/* Returns the operands that follow. */
static char **
parse_trunks(char **operands, struct lab_request *request)
{
	unsigned int first, index = parse_switch(*operands++, &first), count = 1;

	if (first == 0) {
		unsigned int other = parse_switch(*operands++, &first);

		if (other == index || first != 0)
			parse_switch(NULL, &first);
		first = uroce_trunk_port(index, other);
		count = UROCE_TRUNKS_PER_PAIR;
	}
	for (unsigned int port = first; port < first + count; port++) {
		unsigned int far_index = index, far_port = port;

		uroce_cross_trunk(&far_index, &far_port);
		request->trunks |= lab_trunk_bit(index, port) |
				   (request->is_one_way ? 0 : lab_trunk_bit(far_index, far_port));
	}
	return operands;
}

static struct lab_request
parse(const struct cli_syntax *syntax, enum lab_op op, int argc, char **argv)
{
	struct lab_request request = {.op = op, UROCE_ALL_DEVICES};
	char **operands = cli_parse(syntax, argc, argv, &request);

	if (op != LAB_KILL && op != LAB_START && *operands != NULL && tolower(**operands) == 's' &&
	    isdigit((*operands)[1])) {
		cli_expect_end(parse_trunks(operands, &request));
		return request;
	}
	if (op != LAB_HEAL || *operands != NULL || request.is_one_way)
		request.hosts = lab_parse_hosts(*operands++);
	if (op != LAB_KILL && op != LAB_START && *operands != NULL)
		request.others = lab_parse_hosts(*operands++);
	cli_expect_end(operands);
	if ((request.hosts & request.others) != 0)
		cli_usage_error(
			"%s is on both sides",
			lab_host_name(__builtin_ctzll(request.hosts & request.others)).text);
	return request;
}

static int
parse_and_ask(const struct cli_syntax *syntax, enum lab_op op, int argc, char **argv)
{
	struct lab_request request = parse(syntax, op, argc, argv);

	return lab_ask(&request, NULL);
}

int
cmd_lab_cut(int argc, char **argv)
{
	return parse_and_ask(&cut_syntax, LAB_CUT, argc, argv);
}

int
cmd_lab_impair(int argc, char **argv)
{
	struct lab_request request = parse(&impair_syntax, LAB_IMPAIR, argc, argv);

	request.impaired = (cli_given("loss") ? LAB_LOSS : 0) |
			   (cli_given("delay-us") ? LAB_DELAY : 0) |
			   (cli_given("gbps") ? LAB_RATE : 0);
	if (request.impaired == 0)
		cli_usage_error("give --loss, --delay-us or --gbps");
	return lab_ask(&request, NULL);
}

int
cmd_lab_heal(int argc, char **argv)
{
	return parse_and_ask(&heal_syntax, LAB_HEAL, argc, argv);
}

int
cmd_lab_kill(int argc, char **argv)
{
	return parse_and_ask(&kill_syntax, LAB_KILL, argc, argv);
}

int
cmd_lab_start(int argc, char **argv)
{
	return parse_and_ask(&start_syntax, LAB_START, argc, argv);
}
