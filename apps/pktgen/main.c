/* SPDX-License-Identifier: BSD-3-Clause */

/* uroce-pktgen: the packet generator and its sink. 'uroce pktgen' executes it. */
#include "pktgen/pktgen.h"

static int
run(int argc, char **argv)
{
	static const struct cli_command commands[] = {{"pktgen", .run = cmd_pktgen}, {0}};

	return cli_dispatch(commands, argc, argv);
}

int
main(int argc, char **argv)
{
	return cli_main(run, argc, argv);
}
