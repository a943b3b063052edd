/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reads a command line in two steps. First argp splits it into uses of options, and operands. Then
 * the values are applied: those of configuration files first, so that a flag overrides a file
 * wherever --config stands.
 */
#include <argp.h>
#include <stdlib.h>
#include <string.h>

#include "common/command.h"
#include "common/config.h"
#include "common/option_list.h"

/* An option's key is this plus its index. argp would take a smaller key for a short option. */
#define FIRST_KEY 256
#define MAX_SUBCOMMANDS 16
/* The command line counts as one more section, beside those of a configuration file. */
#define COMMAND_LINE CONFIG_SECTIONS

struct option_use {
	unsigned int index; /* in the list */
	const char *text;
};

static struct {
	const struct cli_syntax *syntax;
	struct option_list list;
	/* The index in argv of the word that argp reads next. It is at fault if argp fails. */
	int next_word;
	struct option_use *uses;
	unsigned int use_count;
	char **operands, **after_dashes;
	unsigned int operand_count;

	void *target;
	bool given[OPTION_LIST_MAX];
	/* Each option's last value in each section, for CLI_ONE_VALUE. */
	const char *last_values[COMMAND_LINE + 1][OPTION_LIST_MAX];
} parser;

static const struct cli_option *
option_at(unsigned int index)
{
	return parser.list.entries[index].option;
}

/*
 * Looks up a word such as "--si" or "--size=1". Returns how many options it may mean, and sets
 * `*index` to the first of them.
 */
static unsigned int
find_option(const char *word, unsigned int *index)
{
	const char *name = word + strlen("--");
	size_t len = strcspn(name, "=");
	unsigned int count = 0;

	for (unsigned int i = parser.list.count; i-- != 0;) {
		if (strncmp(option_at(i)->name, name, len) != 0)
			continue;
		if (option_at(i)->name[len] == '\0') {
			*index = i;
			return 1;
		}
		if (count == 0 || !(parser.list.entries[i].flags &
				    parser.list.entries[*index].flags & CLI_FIRST_MATCH))
			count++;
		*index = i;
	}
	return count;
}

/* argp's own messages are off: they suggest no correction, and its exit status is not ours. */
static _Noreturn void
reject_word(const char *word)
{
	struct cli_suggestions suggestions = {""};
	unsigned int index;
	char flag[64];

	if (word[1] != '-')
		cli_usage_error("%.2s is not an option: they are all words, after --", word);
	if (find_option(word, &index) == 1 && !option_takes_value(option_at(index)))
		cli_usage_error("%s: that option takes no value", word);
	if (find_option(word, &index) == 1 && strchr(word, '=') == NULL)
		cli_usage_error("%s needs a value", word);
	for (index = 0; index < parser.list.count; index++) {
		snprintf(flag, sizeof(flag), "--%s", option_at(index)->name);
		cli_suggest(&suggestions, word, flag);
	}
	cli_suggest(&suggestions, word, "--help");
	cli_usage_error("%s is not an option%s", word, suggestions.text);
}

static error_t
on_argp_event(int key, char *text, struct argp_state *state)
{
	if (key == 'h') {
		cli_print_help(stdout, parser.syntax);
		exit(CLI_DONE);
	} else if (key == ARGP_KEY_ARG) {
		parser.operands[parser.operand_count++] = text;
		while (parser.syntax->runs_program && state->next < state->argc)
			parser.operands[parser.operand_count++] = state->argv[state->next++];
	} else if (key >= FIRST_KEY && key < FIRST_KEY + OPTION_LIST_MAX) {
		struct option_use use = {key - FIRST_KEY, text};

		/* These options share a key, so only the word says which one is meant. */
		if (parser.list.entries[use.index].flags & CLI_FIRST_MATCH)
			find_option(state->argv[parser.next_word], &use.index);
		parser.uses[parser.use_count++] = use;
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	parser.next_word = state->next;
	return 0;
}

static void
run_argp(int argc, char **argv)
{
	struct argp_option rows[OPTION_LIST_MAX + 2] = {{"help", 'h'}};
	int shared_key = 0;
	error_t error;

	for (unsigned int i = 0; i < parser.list.count; i++) {
		int key = FIRST_KEY + (int)i;

		/*
		 * An abbreviation is ambiguous to argp only if it fits options of different keys.
		 */
		if (parser.list.entries[i].flags & CLI_FIRST_MATCH)
			key = shared_key = shared_key != 0 ? shared_key : key;
		rows[i + 1] = (struct argp_option){
			option_at(i)->name, key, option_takes_value(option_at(i)) ? "VALUE" : NULL};
	}
	parser.next_word = 1;
	error = argp_parse(&(struct argp){rows, on_argp_event}, argc, argv,
			   ARGP_SILENT | ARGP_IN_ORDER, NULL, NULL);
	if (error == EINVAL)
		reject_word(argv[parser.next_word]);
	if (error != 0)
		exit(cli_failure("cannot read the options: %s", strerror(error)));
}

char **
cli_scan(const struct cli_syntax *syntax, int argc, char **argv)
{
	int own = argc;

	free(parser.uses);
	free(parser.operands);
	memset(&parser, 0, sizeof(parser));
	parser.syntax = syntax;
	parser.uses = calloc(argc, sizeof(*parser.uses));
	parser.operands = calloc(argc, sizeof(*parser.operands));
	if (parser.uses == NULL || parser.operands == NULL)
		exit(cli_failure("out of memory"));
	option_list_init(&parser.list, syntax->options);
	if (parser.list.after_dashes.option != NULL) {
		for (own = 1; own < argc && strcmp(argv[own], "--") != 0;)
			own++;
		parser.after_dashes = own < argc ? argv + own + 1 : NULL;
	}
	run_argp(own, argv);
	return parser.operands;
}

static void
apply_value(unsigned int index, const char *text, enum config_section section)
{
	const struct option_entry *entry = &parser.list.entries[index];
	struct cli_value value = {entry->option->name, text, section != COMMAND_LINE,
				  entry->option};
	const char **last = &parser.last_values[section][index];

	/*
	 * One section may override another. Within a section, a second value is likely a mistake.
	 */
	if ((entry->flags & CLI_ONE_VALUE) && *last != NULL && strcmp(*last, text) != 0 &&
	    (entry->through == NULL || value.is_from_file))
		cli_note("warning: %s%s takes one value, so '%s' replaces '%s'",
			 value.is_from_file ? "" : "--", value.name, text, *last);
	*last = text;
	parser.given[index] = true;
	if (entry->through != NULL)
		entry->through(value, parser.target);
	else
		entry->option->take(value, (char *)parser.target + entry->offset);
}

static void
apply_file(const char *path)
{
	const char *keys[OPTION_LIST_MAX];

	for (unsigned int i = 0; i < parser.list.count; i++) {
		bool is_key = option_takes_value(option_at(i)) &&
			      !(parser.list.entries[i].flags & CLI_CONFIG_FILE);

		keys[i] = is_key ? option_at(i)->name : NULL;
	}
	config_read(path, &(struct config_reader){keys, parser.list.count, apply_value,
						  parser.syntax->find_section, parser.target});
	/* A later file may override this one without a warning. */
	memset(parser.last_values, 0, sizeof(parser.last_values));
}

void
cli_apply(void *target)
{
	const struct option_use *end = parser.uses + parser.use_count;

	parser.target = target;
	if (parser.list.after_dashes.option != NULL)
		*(char ***)((char *)target + parser.list.after_dashes.offset) = parser.after_dashes;
	for (const struct option_use *use = parser.uses; use < end; use++) {
		parser.given[use->index] = true;
		if (parser.list.entries[use->index].flags & CLI_CONFIG_FILE)
			apply_file(use->text);
	}
	for (const struct option_use *use = parser.uses; use < end; use++)
		if (!(parser.list.entries[use->index].flags & CLI_CONFIG_FILE))
			apply_value(use->index, use->text, COMMAND_LINE);
	parser.target = NULL;
}

char **
cli_parse(const struct cli_syntax *syntax, int argc, char **argv, void *target)
{
	char **operands = cli_scan(syntax, argc, argv);

	cli_apply(target);
	return operands;
}

void
cli_use_dashes_for_operands(void)
{
	for (; parser.after_dashes != NULL && *parser.after_dashes != NULL; parser.after_dashes++)
		parser.operands[parser.operand_count++] = *parser.after_dashes;
}

bool
cli_given(const char *name)
{
	for (unsigned int i = 0; i < parser.list.count; i++)
		if (strcmp(option_at(i)->name, name) == 0)
			return parser.given[i];
	return false;
}

int
cli_run_subcommand(const struct cli_syntax *syntax, int argc, char **argv)
{
	const char *names[MAX_SUBCOMMANDS + 1] = {0};

	if (cli_asks_for_help(argv[1])) {
		cli_print_help(stdout, syntax);
		return CLI_DONE;
	}
	for (size_t i = 0; i < MAX_SUBCOMMANDS && syntax->commands[i].name != NULL; i++)
		names[i] = cli_last_word(&syntax->commands[i]);
	return cli_run_command(&syntax->commands[cli_choice("the subcommand", argv[1], names)],
			       argc - 1, argv + 1);
}

void
cli_expect_end(char *const *operands)
{
	if (*operands != NULL)
		cli_usage_error("unexpected argument '%s'", *operands);
}
