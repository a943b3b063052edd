/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A command declares each of its options once, as a row of a table. The row serves the command line
 * and --help (both through argp), and the configuration file. Bash completion reads --help.
 *
 * devtools/man_pages.py makes the man pages from the source of these tables, because a cross build
 * cannot run the program. So names and help texts must be plain string literals.
 */

#ifndef UROCE_COMMON_OPTIONS_H
#define UROCE_COMMON_OPTIONS_H

#include <stddef.h>
#include <stdio.h>

#include "common/cli.h"
#include "common/values.h"

/* Parses a value and stores it in `target`. Exits if the value is bad. */
typedef void cli_take_fn(struct cli_value value, void *target);

/* An included table's rows inherit the flags of the row that includes them. */
enum cli_option_flags {
	/* Is left out of --help. */
	CLI_HIDDEN = 1 << 0,
	/* Names a configuration file, whose settings are applied before the command line's. */
	CLI_CONFIG_FILE = 1 << 1,
	/* Warns if it is given two values on the command line, or in one section of a file. */
	CLI_ONE_VALUE = 1 << 2,
	/* An abbreviation that fits several such options means the first, and is not an error. */
	CLI_FIRST_MATCH = 1 << 3,
	/* Is no option: its member is set to the words that follow "--". */
	CLI_AFTER_DASHES = 1 << 4,
};

/* A row is the first three members, and then one of the macros below. A table ends with {0}. */
struct cli_option {
	const char *name;
	/* Stands for the value in --help. NULL if there is no value, or if `choices` lists them. */
	const char *value_name;
	const char *help; /* of an included table: a heading for its rows, or NULL */

	cli_take_fn *take;
	size_t offset, size; /* of the member that is `take`'s target, or the included table's */
	uint64_t min, max;
	double min_real, max_real;
	const char *const *choices;
	const struct cli_option *included;
	unsigned int flags;
};

/*
 * Each macro names a member of the structure that the table fills. Define CLI_STRUCT as that
 * structure's type before the table. An integer member may have any width.
 */
#define CLI_FLAG(member) .take = cli_take_flag, CLI_TYPED(member, bool *)
#define CLI_TEXT(member) .take = cli_take_text, CLI_TYPED(member, const char **)
#define CLI_ADDRESS(member) .take = cli_take_address, CLI_TYPED(member, const char **)
#define CLI_SECONDS(member) .take = cli_take_seconds, CLI_TYPED(member, double *)
#define CLI_PROBABILITY(member) .take = cli_take_probability, CLI_TYPED(member, double *)
#define CLI_REAL(member, low, high) \
	.take = cli_take_real, CLI_TYPED(member, double *), .min_real = (low), .max_real = (high)
#define CLI_NUMBER(member, low, high) \
	CLI_CUSTOM(member, cli_take_number), .min = (low), .max = (high)
#define CLI_SIZE(member, high) CLI_CUSTOM(member, cli_take_size), .max = (high)
#define CLI_BITS(member, bits) CLI_CUSTOM(member, cli_take_bits), .max = (bits)
#define CLI_PATH_MTU(member) CLI_CUSTOM(member, cli_take_path_mtu)
#define CLI_ON_OFF(member) CLI_CUSTOM(member, cli_take_on_off)
/* Stores the value's index in `names`, which ends with NULL. */
#define CLI_CHOICE(member, names) CLI_CUSTOM(member, cli_take_choice), .choices = (names)
/* The function's target is the member. With CLI_CALL it is the whole structure. */
#define CLI_CUSTOM(member, function) \
	.take = (function), .offset = offsetof(CLI_STRUCT, member), \
	.size = sizeof(((CLI_STRUCT *)0)->member)
#define CLI_CALL(function) .take = (function)
/* Adds the rows of another table, which fills `member`; or which fills the same structure. */
#define CLI_INCLUDE(member, table) .included = (table), .offset = offsetof(CLI_STRUCT, member)
#define CLI_INCLUDE_ROWS(table) .included = (table)
/* Their values go to `function` instead, which gets the whole structure. It may take many of each.
 */
#define CLI_INCLUDE_THROUGH(function, table) .included = (table), .take = (function)

/* Fails to compile unless the member's address has that type. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be put in parentheses here */
#define CLI_TYPED(member, pointer_type) \
	.offset = _Generic(&((CLI_STRUCT *)0)->member, pointer_type: offsetof(CLI_STRUCT, member))
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

cli_take_fn cli_take_flag, cli_take_text, cli_take_address, cli_take_seconds, cli_take_probability,
	cli_take_real, cli_take_number, cli_take_size, cli_take_bits, cli_take_path_mtu,
	cli_take_on_off, cli_take_choice;

/*
 * For a configuration file's section [tenant NAME], [uroceN] or [namespace NAME]: returns the table
 * of its keys, or NULL to skip it. `*target` comes as the command's, and is set to what that table
 * fills.
 */
typedef const struct cli_option *cli_find_section_fn(const char *section, void **target);

/* How a command is used. In each text, every line ends with a newline. */
struct cli_syntax {
	const char *usage; /* a line for each form */
	const char *description;
	const struct cli_command *commands; /* its subcommands, or NULL */
	const struct cli_option *options;   /* or NULL */
	cli_find_section_fn *find_section;  /* or NULL */
	const char *example;
	/* The first operand starts another program's command line, so no option follows it. */
	bool runs_program;
};

/*
 * Fills `target` from any configuration files and then from the command line. Returns the operands,
 * which end with NULL. Exits after --help, and on wrong usage.
 *
 * A process has one command line, so the result and cli_given() hold until the next call.
 */
char **cli_parse(const struct cli_syntax *syntax, int argc, char **argv, void *target);

/* The two steps of cli_parse(), for a command whose defaults depend on an operand. */
char **cli_scan(const struct cli_syntax *syntax, int argc, char **argv);
void cli_apply(void *target);

/* Makes operands of the words after "--", for a command that turns out not to need them for EAL. */
void cli_use_dashes_for_operands(void);

/* Whether that option was set, on the command line or in a file. */
bool cli_given(const char *name);

/* Exits if there is an operand left. */
void cli_expect_end(char *const *operands);

/* Runs the one of the syntax's commands that argv[1] names. Returns an exit status. */
int cli_run_subcommand(const struct cli_syntax *syntax, int argc, char **argv);

/* Whether the word is -h or --help. */
bool cli_asks_for_help(const char *word);
void cli_print_help(FILE *out, const struct cli_syntax *syntax);

#endif
