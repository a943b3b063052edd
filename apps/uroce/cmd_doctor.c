/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>

#include "common/cli.h"
#include "common/port_options.h"
#include "drivers/check.h"
#include "uroce/commands.h"

struct arguments {
	struct port_options port;
	bool json;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{CLI_INCLUDE(port, port_options), .flags = CLI_HIDDEN},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce doctor [--port KIND[:NAME]] [--config FILE] [--json]\n",
	.description =
		"Checks that this host is ready for the port, and prints the command that mends each\n"
		"fault. It changes nothing. The exit status is 1 if the port would not work.\n",
	.options = options,
	.example = "uroce doctor --port pci:0000:03:00.0\n",
};
/* clang-format on */

struct doctor {
	struct uroce_checker checker;
	json_t *findings; /* NULL for a table */
	bool broken;
};

static void
report(struct uroce_checker *checker, enum uroce_check_result result, const char *subject,
       const char *finding, const char *remedy)
{
	static const char *const words[] = {"ok", "warning", "failed"};
	struct doctor *doctor = (struct doctor *)checker;

	doctor->broken = doctor->broken || result == UROCE_CHECK_FAILED;
	if (doctor->findings != NULL) {
		json_array_append_new(doctor->findings,
				      json_pack("{ss ss so? ss?}", "check", subject, "result",
						words[result], "finding", json_string(finding),
						"remedy", *remedy != '\0' ? remedy : NULL));
		return;
	}
	printf("%-8s%-13s%s\n", words[result], subject, finding);
	if (*remedy != '\0')
		printf("%21s$ %s\n", "", remedy);
}

int
cmd_doctor(int argc, char **argv)
{
	struct arguments args = {.port.conf.port = "local"};
	struct doctor doctor = {.checker.report = report};

	cli_expect_end(cli_parse(&syntax, argc, argv, &args));
	doctor.findings = args.json ? json_array() : NULL;
	uroce_check_port(&doctor.checker, args.port.conf.port);
	if (doctor.findings != NULL)
		cli_print_json(
			json_pack("{sb so}", "ready", !doctor.broken, "findings", doctor.findings));
	return doctor.broken ? CLI_FAILED : CLI_DONE;
}
