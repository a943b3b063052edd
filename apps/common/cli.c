/* SPDX-License-Identifier: BSD-3-Clause */

/* A command's messages, and the signals that stop it. */
#include "common/cli.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *cli_command;
const char *cli_location;
volatile sig_atomic_t cli_stop;

static void
print_name(void)
{
	fprintf(stderr, "uroce%s%s", cli_command != NULL ? " " : "",
		cli_command != NULL ? cli_command : "");
}

static void
print_message(const char *format, va_list args)
{
	struct cli_line line;

	vsnprintf(line.text, sizeof(line.text), format, args);
	print_name();
	fputs(": ", stderr);
	if (cli_location != NULL)
		fprintf(stderr, "%s: ", cli_escape(cli_location).text);
	/* A remedy may run over several lines. */
	for (char *rest = line.text; rest != NULL;)
		fprintf(stderr, "%s\n", cli_escape(strsep(&rest, "\n")).text);
}

void
cli_usage_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_message(format, args);
	va_end(args);
	fputs("Try '", stderr);
	print_name();
	fputs(" --help'.\n", stderr);
	exit(CLI_USAGE);
}

int
cli_failure(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_message(format, args);
	va_end(args);
	return CLI_FAILED;
}

void
cli_note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_message(format, args);
	va_end(args);
}

static int input = -1, empty_input;

static void
on_stop(int number)
{
	cli_stop = 1;
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	/* A blocked read is restarted on /dev/null, and any later read finds that too. */
	if (input >= 0)
		dup2(empty_input, input);
}

void
cli_eof_on_stop(int fd)
{
	if (fd >= 0 && (empty_input = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
		return;
	input = fd;
	cli_catch_stop();
}

void
cli_catch_stop(void)
{
	struct sigaction action = {.sa_handler = on_stop, .sa_flags = SA_RESTART};

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}
