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

/* clang-format off */
const struct cli_option network_options[] = {
	{"network", "roce|iwarp", "the kind of network; iwarp runs on the kernel's TCP (roce)",
	 CLI_CALL(take_network), .flags = CLI_FIRST_MATCH},
	{0},
};
/* clang-format on */
