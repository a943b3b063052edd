/* SPDX-License-Identifier: BSD-3-Clause */

/* What the subcommands share: options, errors and output. */

#ifndef UROCE_CLI_H
#define UROCE_CLI_H

#include <getopt.h>
#include <jansson.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

enum cli_status {
	CLI_DONE,
	CLI_FAILED,
	CLI_USAGE,
};

/* The running subcommand, for messages. */
extern const char *cli_command;
/* Whatever follows the first word that is no option belongs to another program. */
extern bool cli_options_come_first;
/* Of the option being read; and while that is in a file, "FILE:LINE". */
extern const char *cli_option_name;
extern const char *cli_location;

_Noreturn uroce_printf(1) void cli_usage_error(const char *format, ...);
/* Returns CLI_FAILED. */
uroce_printf(1) int cli_failure(const char *format, ...);

/* The same line, for what does not end the command. */
uroce_printf(1) void cli_warn(const char *format, ...);

/*
 * From here on SIGINT and SIGTERM set `cli_stop`; a second one ends the program. Sleeps are cut
 * short; reads and writes are not.
 */
void cli_catch_stop(void);
/* The same, and the signal also puts `fd` at the end of its file. -1 undoes that. */
void cli_eof_on_stop(int fd);
extern volatile sig_atomic_t cli_stop;

/* getopt_long() that exits on a bad option, and after printing `help` for one whose value is 'h'.
 */
int cli_next_option(int argc, char **argv, const struct option *options, const char *help);
/* Ends a complaint about a mistyped word: "", or "; perhaps NAME or NAME". */
struct cli_suggestions {
	char text[200];
};

/* Adds `name` if `word` starts it, or is a slip away from it. */
void cli_suggest(struct cli_suggestions *suggestions, const char *word, const char *name);

/* Exits if an argument is left over. */
void cli_expect_end(int argc, char **argv);

/* Each reads `optarg`, the value of the option just returned, and exits if it is bad. */
uint64_t cli_number(uint64_t min, uint64_t max);
uint64_t cli_size(uint64_t max);
/* In decimal or hexadecimal, and at most that wide. */
uint64_t cli_bits(unsigned int bits);
uint32_t cli_qp_number(void);
bool cli_switch(void);
uint32_t cli_path_mtu(void);
double cli_real(double min, double max);
double cli_seconds(void);
double cli_probability(void);

/* The index of `word` in `choices`, which ends with NULL. Exits if it is not there. */
int cli_choice(const char *what, const char *word, const char *const *choices);

struct cli_text {
	char text[24];
};

/* "64 KiB", or "100 B". */
struct cli_text cli_size_text(uint64_t bytes);

/* "12.3 k", "4.56 G": powers of 1000. */
struct cli_text cli_count_text(double count);

struct cli_line {
	char text[1024];
};

/* Text from outside, as UTF-8 with no control characters: any other byte becomes \xNN. */
struct cli_line cli_escape(const char *text);

/* null for a NaN, which stands for "not measured". */
json_t *cli_json_real(double value);
/* Prints and frees. */
void cli_print_json(json_t *object);
/* An array too long to hold. `next` returns NULL after its last element. */
struct cli_array {
	const char *key;
	json_t *(*next)(void *arg, size_t index);
	void *arg;
};

/* As cli_print_json(), with such arrays at the end. The last has no key. */
void cli_print_json_with(json_t *object, const struct cli_array *arrays);

#endif
