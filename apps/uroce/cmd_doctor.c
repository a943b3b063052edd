/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>

#include "common/cli.h"
#include "common/port_options.h"
#include "drivers/check.h"
#include "uroce/commands.h"

static const char help[] =
	"Usage: uroce doctor [--port KIND[:NAME]] [--config FILE] [--json]\n"
	"\n"
	"Checks that this host is ready for the port, and prints the command that mends each\n"
	"fault. It changes nothing. The exit status is 1 if the port would not work.\n"
	"\n"
	"Example:\n"
	"  uroce doctor --port pci:0000:03:00.0\n";

#define OPT_JSON 1

static const struct option options[] = {
	PORT_OPTIONS,
	{"json", no_argument, NULL, OPT_JSON},
	{"help", no_argument, NULL, 'h'},
	{0},
};

struct visit {
	struct uroce_checker checker;
	json_t *findings; /* NULL for a table */
	bool broken;
};

static void
take_option(void *arg, int option)
{
	struct visit *visit = arg;

	if (option == OPT_JSON && visit->findings == NULL)
		visit->findings = json_array();
}

static void
report(struct uroce_checker *checker, enum uroce_check_result result, const char *subject,
       const char *finding, const char *remedy)
{
	static const char *const words[] = {"ok", "warning", "failed"};
	struct visit *visit = (struct visit *)checker;

	visit->broken = visit->broken || result == UROCE_CHECK_FAILED;
	if (visit->findings != NULL) {
		json_array_append_new(visit->findings,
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
	struct port_options port = {.conf.port = "local"};
	struct visit visit = {.checker.report = report};

	cli_expect_end(port_options_read(&port, argc, argv, options, help, take_option, &visit),
		       argv);
	uroce_check_port(&visit.checker, port.conf.port);
	if (visit.findings != NULL)
		cli_print_json(
			json_pack("{sb so}", "ready", !visit.broken, "findings", visit.findings));
	return visit.broken ? CLI_FAILED : CLI_DONE;
}
