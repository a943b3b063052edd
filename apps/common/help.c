/* SPDX-License-Identifier: BSD-3-Clause */

/* --help. argp lays out the options. */
#include <argp.h>
#include <stdlib.h>
#include <string.h>

#include "common/command.h"
#include "common/option_list.h"

/* Bash completion reads this output, so the user's own ARGP_HELP_FMT is not heeded. */
#define LAYOUT "long-opt-col=2,opt-doc-col=24,rmargin=92"
#define MAX_VALUE_NAME 64

static void
print_lines(FILE *out, const char *first_prefix, const char *prefix, const char *text)
{
	for (const char *line = text, *end; *line != '\0'; line = end + 1) {
		end = strchr(line, '\n');
		fprintf(out, "%s%.*s\n", line == text ? first_prefix : prefix, (int)(end - line),
			line);
	}
}

static const char *
value_name(const struct cli_option *option, char buffer[MAX_VALUE_NAME])
{
	size_t len = 0;

	if (option->choices == NULL)
		return option->value_name;
	for (const char *const *choice = option->choices; *choice != NULL && len < MAX_VALUE_NAME;
	     choice++)
		len += snprintf(buffer + len, MAX_VALUE_NAME - len, "%s%s", len != 0 ? "|" : "",
				*choice);
	return buffer;
}

/* Prints the options from `first` up to the next heading, and returns that heading's index. */
static unsigned int
print_section(FILE *out, const struct option_list *list, unsigned int first)
{
	struct argp_option rows[OPTION_LIST_MAX + 1] = {0};
	char buffers[OPTION_LIST_MAX][MAX_VALUE_NAME];
	unsigned int next = first;
	int count = 0;

	for (; next < list->count && (next == first || list->entries[next].heading == NULL);
	     next++) {
		const struct cli_option *option = list->entries[next].option;

		if (list->entries[next].flags & CLI_HIDDEN)
			continue;
		/* argp sorts the options of a group by name. A group for each keeps our order. */
		rows[count] =
			(struct argp_option){option->name, .arg = value_name(option, buffers[next]),
					     .doc = option->help, .group = count + 1};
		count++;
	}
	if (count == 0)
		return next;
	fprintf(out, "\n%s",
		list->entries[first].heading != NULL ? list->entries[first].heading : "");
	argp_help(&(struct argp){rows}, out, ARGP_HELP_LONG, "uroce");
	return next;
}

static void
print_commands(FILE *out, const struct cli_command *commands)
{
	fputc('\n', out);
	for (; commands->name != NULL; commands++)
		fprintf(out, "  %-9s  %s\n", cli_last_word(commands), commands->summary);
}

bool
cli_asks_for_help(const char *word)
{
	return word != NULL && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

void
cli_print_help(FILE *out, const struct cli_syntax *syntax)
{
	struct option_list list;

	setenv("ARGP_HELP_FMT", LAYOUT, true);
	print_lines(out, "Usage: ", "       ", syntax->usage);
	fprintf(out, "\n%s", syntax->description);
	if (syntax->commands != NULL)
		print_commands(out, syntax->commands);
	option_list_init(&list, syntax->options);
	for (unsigned int first = 0; first < list.count;)
		first = print_section(out, &list, first);
	print_lines(out, "\nExample:\n  ", "  ", syntax->example);
}
