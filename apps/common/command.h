/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Commands, and the programs that hold them. 'uroce' holds the operator's commands. It runs the
 * others by executing uroce-bench or uroce-pktgen, whose first argument is the command's name.
 */

#ifndef UROCE_COMMON_COMMAND_H
#define UROCE_COMMON_COMMAND_H

/* Returns an exit status. argv[0] is the last word of the command's name. */
typedef int cli_command_fn(int argc, char **argv);

/* A table of these ends with an entry that has no name. */
struct cli_command {
	const char *name;    /* such as "perf", or "kv get" */
	const char *summary; /* for --help; NULL in the programs that 'uroce' executes */
	cli_command_fn *run;
	const char *program; /* that holds the command, if `run` is NULL */
};

/* Runs the command, in this process or by executing its program. Returns an exit status. */
int cli_run_command(const struct cli_command *command, int argc, char **argv);

/* The last word of the name, such as "get" for "kv get". */
const char *cli_last_word(const struct cli_command *command);

/* Looks argv[1] up in `commands`, and runs it. Exits if there is no such command. */
int cli_dispatch(const struct cli_command *commands, int argc, char **argv);

/* The body of each program's main(): calls `run`, and checks that its output was written. */
int cli_main(cli_command_fn *run, int argc, char **argv);

#endif
