/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "common/cli.h"
#include "common/paths.h"

/*
 * Returns only on a failure. The process keeps its id, so signals and the exit status pass as is.
 */
static int
execute(const struct cli_command *command, int argc, char **argv)
{
	char directory[PATH_MAX], path[2 * PATH_MAX];
	char **words;
	int status;

	if (paths_find_private_directory(command->program, directory) != 0)
		return cli_failure("%s", uroce_last_error());
	if ((words = calloc(argc + 2, sizeof(*words))) == NULL)
		return cli_failure("out of memory");
	snprintf(path, sizeof(path), "%s/%s", directory, command->program);
	memcpy(words + 1, argv, argc * sizeof(*words));
	words[0] = path;
	words[1] = (char *)command->name;
	execv(path, words);
	status = cli_failure("cannot run %s: %s", path, strerror(errno));
	free(words);
	return status;
}

int
cli_run_command(const struct cli_command *command, int argc, char **argv)
{
	cli_command = command->name;
	return command->run != NULL ? command->run(argc, argv) : execute(command, argc, argv);
}

const char *
cli_last_word(const struct cli_command *command)
{
	const char *space = strrchr(command->name, ' ');

	return space != NULL ? space + 1 : command->name;
}

int
cli_dispatch(const struct cli_command *commands, int argc, char **argv)
{
	struct cli_suggestions suggestions = {""};

	if (argc < 2)
		cli_usage_error("the command is missing");
	for (; commands->name != NULL; commands++) {
		if (strcmp(argv[1], commands->name) == 0)
			return cli_run_command(commands, argc - 1, argv + 1);
		cli_suggest(&suggestions, argv[1], commands->name);
	}
	cli_suggest(&suggestions, argv[1], "--version");
	cli_usage_error("'%s' is not a command%s", argv[1], suggestions.text);
}

/*
 * If a standard stream is closed, a pipe or socket could be given its number. A placeholder
 * prevents that. Using the stream still fails, and a program that we execute still finds it closed.
 */
static void
reserve_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/", O_PATH | O_CLOEXEC);
}

int
cli_main(cli_command_fn *run, int argc, char **argv)
{
	int status;

	reserve_standard_descriptors();
	status = run(argc, argv);
	if (fflush(stdout) != 0 || ferror(stdout))
		return cli_failure("the output could not be written");
	return status;
}
