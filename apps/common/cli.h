/* SPDX-License-Identifier: BSD-3-Clause */

/* What every command uses: exit statuses, messages, signals and output. */

#ifndef UROCE_COMMON_CLI_H
#define UROCE_COMMON_CLI_H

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

/* The running command's name, such as "kv get". Messages start with it. */
extern const char *cli_command;
/* While a configuration file is being read, "FILE:LINE"; otherwise NULL. Messages include it. */
extern const char *cli_location;

/* These three print a message on standard error. The first then exits with CLI_USAGE. */
_Noreturn uroce_printf(1) void cli_usage_error(const char *format, ...);
/* Returns CLI_FAILED. */
uroce_printf(1) int cli_failure(const char *format, ...);
/* For a warning or for progress, after which the command goes on. */
uroce_printf(1) void cli_note(const char *format, ...);

/* The end of an error about a mistyped word: "", or "; perhaps NAME or NAME". */
struct cli_suggestions {
	char text[200];
};

/* Adds `name` to the suggestions if `word` is the start of it, or a likely typo for it. */
void cli_suggest(struct cli_suggestions *suggestions, const char *word, const char *name);

/*
 * After this call, SIGINT and SIGTERM set `cli_stop`, and a second signal ends the program. A
 * signal cuts a sleep short, but not a read or a write.
 */
void cli_catch_stop(void);
/*
 * As cli_catch_stop(), and the signal also makes reads of `fd` return end of file. -1 undoes that.
 */
void cli_eof_on_stop(int fd);
extern volatile sig_atomic_t cli_stop;

struct cli_text {
	char text[32];
};

/* "64 KiB", or "100 B". */
struct cli_text cli_size_text(uint64_t bytes);

/* "12.3 k", or "4.56 G", in powers of 1000. */
struct cli_text cli_count_text(double count);

struct cli_line {
	char text[1024];
};

/* Makes untrusted text safe to print. Control characters and invalid UTF-8 become \xNN. */
struct cli_line cli_escape(const char *text);

/* A NaN stands for "not measured", and becomes null. */
json_t *cli_json_real(double value);
/* Prints the object on standard output, and frees it. */
void cli_print_json(json_t *object);

/* A JSON array that is too long to build in memory. `next` returns NULL after the last element. */
struct cli_array {
	const char *key;
	json_t *(*next)(void *arg, size_t index);
	void *arg;
};

/* As cli_print_json(), and appends `arrays`, which end with one that has no key. */
void cli_print_json_with(json_t *object, const struct cli_array *arrays);

#endif
