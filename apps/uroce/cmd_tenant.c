/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce tenant': adds and removes the tenants of a running daemon. */
#include "uroce/admin_client.h"
#include "uroce/commands.h"
#include "uroce/tenant_options.h"

static bool has_found_section;

static const struct cli_option *
find_section(const char *section, void **target)
{
	const struct tenant_settings *tenant = *target;
	const char *name = tenant_of_section(section);

	if (name == NULL || strcasecmp(name, tenant->conf.name) != 0)
		return NULL;
	has_found_section = true;
	return tenant_options;
}

/* clang-format off */
static const struct cli_option add_options[] = {
	{"config", "FILE", "take the file's section [tenant NAME]; a flag overrides it",
	 .flags = CLI_CONFIG_FILE},
	{CLI_INCLUDE_ROWS(tenant_options)},
	{0},
};

static const struct cli_syntax add_syntax = {
	.usage = "uroce tenant add NAME [OPTION...]\n",
	.description =
		"Gives a tenant a device of its own on the daemon's port. Its programs reach it by setting\n"
		"UROCE_SOCKET to the tenant's socket.\n",
	.options = add_options,
	.find_section = find_section,
	.example = "uroce tenant add blue --ip 192.0.2.10/24 --vlan 10 --weight 2\n",
};

static const struct cli_syntax remove_syntax = {
	.usage = "uroce tenant remove NAME\n",
	.description = "Removes a tenant. To its programs, the device has failed.\n",
	.example = "uroce tenant remove blue\n",
};
/* clang-format on */

static int
cmd_tenant_add(int argc, char **argv)
{
	struct uroce_admin_request request = {UROCE_ADMIN_ADD_TENANT};
	char **operands = cli_scan(&add_syntax, argc, argv);
	struct tenant_settings tenant = {0};

	tenant_set_name(&tenant, operands[0]);
	cli_expect_end(operands + 1);
	cli_apply(&tenant);
	if (cli_given("config") && !has_found_section)
		cli_usage_error("the file has no section [tenant %s]", tenant.conf.name);
	request.tenant = *tenant_finish(&tenant);
	return admin_request(&request);
}

static int
cmd_tenant_remove(int argc, char **argv)
{
	struct uroce_admin_request request = {UROCE_ADMIN_REMOVE_TENANT};
	char **operands = cli_parse(&remove_syntax, argc, argv, NULL);
	struct tenant_settings tenant = {0};

	tenant_set_name(&tenant, operands[0]);
	cli_expect_end(operands + 1);
	request.tenant = tenant.conf;
	return admin_request(&request);
}

static const struct cli_command commands[] = {
	{"tenant add", "give a tenant a device on the daemon's port", cmd_tenant_add},
	{"tenant remove", "take it away", cmd_tenant_remove},
	{0},
};

/* clang-format off */
static const struct cli_syntax syntax = {
	.usage = "uroce tenant add|remove NAME [OPTION...]\n",
	.description =
		"Changes the tenants of a running daemon. 'uroce stat' lists them. Each subcommand has\n"
		"--help.\n",
	.commands = commands,
	.example = "uroce tenant add blue --ip 192.0.2.10/24\n",
};
/* clang-format on */

int
cmd_tenant(int argc, char **argv)
{
	return cli_run_subcommand(&syntax, argc, argv);
}
