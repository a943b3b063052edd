/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce nvme': picks a subcommand. */
#include "common/options.h"
#include "uroce/commands.h"

static const struct cli_command commands[] = {
	{"nvme serve", "be an NVMe-oF target", cmd_nvme_serve},
	{"nvme bench", "measure a target, and check its blocks", .program = "uroce-bench"},
	{0},
};

/* clang-format off */
static const struct cli_syntax syntax = {
	.usage = "uroce nvme serve|bench [OPTION...]\n",
	.description = "Disks over RDMA, by NVMe over Fabrics. Each subcommand has --help.\n",
	.commands = commands,
	.example = "uroce nvme serve --file disk.img --size 10g\n",
};
/* clang-format on */

int
cmd_nvme(int argc, char **argv)
{
	return cli_run_subcommand(&syntax, argc, argv);
}
