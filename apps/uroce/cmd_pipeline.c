/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce pipeline': loads and removes a running daemon's eBPF program. */
#include "uroce/admin_client.h"
#include "uroce/commands.h"
#include "uroce/device_option.h"

#define CLI_STRUCT struct uroce_admin_request
/* clang-format off */
static const struct cli_option options[] = {
	{"device", "NAME", "only that device (all)", CLI_CUSTOM(device, take_device)},
	{0},
};

static const struct cli_syntax load_syntax = {
	.usage = "uroce pipeline load [OPTION...] FILE\n",
	.description =
		"Runs an eBPF program on each frame that the daemon sends or receives, in place of any\n"
		"earlier one. FILE is an object, made with: clang -O2 -target bpf -mcpu=v2 -ffreestanding -c\n",
	.options = options,
	.example = "uroce pipeline load access_list.o\n",
};

static const struct cli_syntax unload_syntax = {
	.usage = "uroce pipeline unload [OPTION...]\n",
	.description = "Removes the program. The frames that it has delayed still arrive.\n",
	.options = options,
	.example = "uroce pipeline unload\n",
};
/* clang-format on */

static int
cmd_pipeline_load(int argc, char **argv)
{
	struct uroce_admin_request request = {UROCE_ADMIN_LOAD, UROCE_ALL_DEVICES};
	char **operands = cli_parse(&load_syntax, argc, argv, &request);

	if (operands[0] == NULL)
		cli_usage_error("the file is missing");
	cli_expect_end(operands + 1);
	if (uroce_pipeline_read(operands[0], &request.code) != 0)
		return cli_failure("%s", uroce_last_error());
	return admin_request(&request);
}

static int
cmd_pipeline_unload(int argc, char **argv)
{
	struct uroce_admin_request request = {UROCE_ADMIN_LOAD, UROCE_ALL_DEVICES, .code.count = 0};

	cli_expect_end(cli_parse(&unload_syntax, argc, argv, &request));
	return admin_request(&request);
}

static const struct cli_command commands[] = {
	{"pipeline load", "run a program on each frame", cmd_pipeline_load},
	{"pipeline unload", "remove it", cmd_pipeline_unload},
	{0},
};

/* clang-format off */
static const struct cli_syntax syntax = {
	.usage = "uroce pipeline load|unload [OPTION...]\n",
	.description =
		"An eBPF program that may pass, drop, delay, mark or reclassify each frame. 'uroce stat'\n"
		"shows its counters. Each subcommand has --help.\n",
	.commands = commands,
	.example = "uroce pipeline load access_list.o\n",
};
/* clang-format on */

int
cmd_pipeline(int argc, char **argv)
{
	return cli_run_subcommand(&syntax, argc, argv);
}
