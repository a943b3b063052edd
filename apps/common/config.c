/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

struct reading {
	FILE *file;
	const char *path;
	int line;
	const char *const *keys;
	unsigned int key_count;
	config_setting_fn *on_setting;
};

static char location[PATH_MAX + 16];

static void
locate(const struct reading *reading, int line)
{
	snprintf(location, sizeof(location), "%s:%d", reading->path, line);
	cli_location = location;
}

/* Whether the text goes on after a NUL. The buffer was zeroed before the line was read into it. */
static bool
has_nul(const char *line, size_t size)
{
	for (size_t i = strlen(line); i < size; i++)
		if (line[i] != '\0')
			return true;
	return false;
}

/*
 * Reads a line for inih. It also counts lines, removes the indent, and turns a trailing # comment
 * into a ; one, because inih would misread both.
 */
static char *
read_line(char *line, int size, void *arg)
{
	struct reading *reading = arg;
	size_t indent;

	memset(line, 0, size);
	if (fgets(line, size, reading->file) == NULL)
		return NULL;
	locate(reading, ++reading->line);
	if (has_nul(line, size) || (uint8_t)line[0] >= 0xfe)
		cli_usage_error("the file is not UTF-8 text: save it as that");
	if (strchr(line, '\n') == NULL && !feof(reading->file))
		cli_usage_error("a line is at most %d bytes", size - 3);
	if (strchr(line, '\r') != NULL &&
	    strchr(line, '\r')[1 + strspn(strchr(line, '\r') + 1, "\r\n")] != '\0')
		cli_usage_error("lines end in LF or CRLF, not in CR alone");
	indent = strspn(line, " \t");
	memmove(line, line + indent, strlen(line + indent) + 1);
	for (char *at = strchr(line, '#'); at != NULL; at = strchr(at + 1, '#'))
		if (at != line && isblank((unsigned char)at[-1]))
			*at = ';';
	return line;
}

static bool
is_dash(char c)
{
	return c == '-' || c == '_';
}

/* Ignores letter case and surrounding spaces, and takes _ and - for the same. */
static bool
is_named(const char *text, const char *name)
{
	for (text += strspn(text, " \t"); *name != '\0'; text++, name++)
		if (tolower((unsigned char)*text) != *name && !(is_dash(*text) && is_dash(*name)))
			return false;
	return text[strspn(text, " \t")] == '\0';
}

static unsigned int
find_key(const struct reading *reading, const char *key)
{
	char known[1024] = "";

	for (unsigned int i = 0; i < reading->key_count; i++) {
		if (reading->keys[i] == NULL)
			continue;
		if (is_named(key, reading->keys[i]))
			return i;
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
			 *known != '\0' ? ", " : "", reading->keys[i]);
	}
	cli_usage_error("'%s' is not a key; they are %s", key, known);
}

/* The section of a command, such as [kv], applies to all of its subcommands too. */
static bool
is_own_section(const char *section)
{
	char family[sizeof("pktgen")];

	snprintf(family, sizeof(family), "%.*s", (int)strcspn(cli_command, " "), cli_command);
	return is_named(section, cli_command) || is_named(section, family);
}

/*
 * One file may configure several commands. They all take their port from [serve], and skip the keys
 * there that only the daemon has.
 */
static bool
is_for_another_command(const char *section, const char *key)
{
	static const char *const others[] = {"perf",   "kv",	    "kv serve", "kv host",
					     "kv get", "kv put",    "kv del",	"kv bench",
					     "txn",    "txn serve", "pktgen"};

	if (is_own_section(section))
		return false;
	if (*section == '\0' || is_named(section, "serve"))
		return !is_own_section("serve") &&
		       (is_named(key, "group") || is_named(key, "spin-us"));
	for (size_t i = 0; i < UROCE_DIM(others); i++)
		if (is_named(section, others[i]))
			return true;
	cli_usage_error("[%s] is not a section: use [%s]", section, cli_command);
}

static enum config_section
section_of(const char *section)
{
	if (*section == '\0' || is_named(section, "serve"))
		return CONFIG_SERVE;
	return is_named(section, cli_command) ? CONFIG_COMMAND : CONFIG_FAMILY;
}

static int
on_ini_setting(void *arg, const char *section, const char *key, const char *value)
{
	const struct reading *reading = arg;
	unsigned int index;
	const char *copy;
	size_t len = strlen(value);
	bool quoted = len >= 2 && strchr("\"'", value[0]) != NULL && value[len - 1] == value[0];

	if (is_for_another_command(section, key))
		return true;
	index = find_key(reading, key);
	copy = strndup(value + quoted, len - 2 * quoted);
	if (copy == NULL || *copy == '\0')
		cli_usage_error("%s needs a value", reading->keys[index]);
	reading->on_setting(index, copy, section_of(section));
	return true;
}

void
config_read(const char *path, const char *const *keys, unsigned int key_count,
	    config_setting_fn *on_setting)
{
	struct reading reading = {fopen(path, "re"), path, 0, keys, key_count, on_setting};
	int bad_line = reading.file != NULL
			       ? ini_parse_stream(read_line, &reading, on_ini_setting, &reading)
			       : 0;

	if (reading.file == NULL || ferror(reading.file))
		exit(cli_failure("cannot read %s: %s", path, strerror(errno)));
	fclose(reading.file);
	if (bad_line != 0) {
		locate(&reading, bad_line);
		cli_usage_error("expected KEY = VALUE, or [%s]", cli_command);
	}
	cli_location = NULL;
}
