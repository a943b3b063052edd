/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/network_option.h"

#include <stdlib.h>

#include "verbs/ipc.h"

void
network_choose(enum uroce_network network)
{
	if (setenv("UROCE_NETWORK", uroce_network_names[network], true) != 0)
		exit(cli_failure("out of memory"));
}

enum uroce_network
network_chosen(void)
{
	uint32_t network;

	if (uroce_network_from_environment(&network) != 0)
		cli_usage_error("%s", uroce_last_error());
	return network != UROCE_NETWORKS ? network : UROCE_NETWORK_ROCE;
}

void
network_refuse_own_server(void)
{
	if (network_chosen() != UROCE_NETWORK_ROCE)
		cli_usage_error("the server that this starts for itself speaks only RoCE: start "
				"one with --network %s, and give --connect",
				uroce_network_names[network_chosen()]);
}

static void
take_network(struct cli_value value, void *target)
{
	network_choose(cli_choice("--network", value.text, uroce_network_names));
}

static const char *const managers[] = {"builtin", "external", NULL};

static void
take_manager(struct cli_value value, void *target)
{
	if (setenv("UROCE_SM", managers[cli_choice("--sm", value.text, managers)], true) != 0)
		exit(cli_failure("out of memory"));
}

bool
network_has_external_sm(void)
{
	const char *name = getenv("UROCE_SM");

	if (network_chosen() == UROCE_NETWORK_INFINIBAND)
		return name != NULL && *name != '\0' && cli_choice("UROCE_SM", name, managers) != 0;
	if (cli_given("sm"))
		cli_usage_error("--sm goes with --network infiniband");
	return false;
}

/* clang-format off */
const struct cli_option network_options[] = {
	{"network", "roce|iwarp|infiniband", "the kind of network; iwarp runs on the kernel's TCP, and infiniband only among uroce's devices (roce)",
	 CLI_CALL(take_network), .flags = CLI_FIRST_MATCH},
	{0},
};

const struct cli_option manager_options[] = {
	{"sm", "builtin|external", "on InfiniBand, whether ports wait for a subnet manager such as opensm (builtin)",
	 CLI_CALL(take_manager)},
	{0},
};
/* clang-format on */
