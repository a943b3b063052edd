/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/option_list.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reading {
	FILE *file;
	const char *path;
	int line;
	const struct config_reader *reader;
	/* While in a section of a tenant, a device or a namespace. `rows` is NULL if it is skipped.
	 */
	bool is_in_part;
	const struct cli_option *rows;
	void *target;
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

/* inih says nothing of a section that has no keys, and a tenant must not go unnoticed. */
static void
begin_section(struct reading *reading, const char *line)
{
	static const char *const named[] = {"tenant", "namespace"};
	const struct config_reader *reader = reading->reader;
	char name[INI_MAX_LINE];
	bool is_named = false;
	size_t len;

	line += 1 + strspn(line + 1, " \t");
	for (len = strcspn(line, "]"); len > 0 && isblank((unsigned char)line[len - 1]);)
		len--;
	snprintf(name, sizeof(name), "%.*s", (int)len, line);
	for (size_t i = 0; i < UROCE_DIM(named); i++) {
		size_t kind = strlen(named[i]);

		if (strncasecmp(name, named[i], kind) != 0)
			continue;
		if (strchr(" \t", name[kind]) == NULL)
			cli_usage_error("[%s] is not a section: use [%s NAME]", name, named[i]);
		is_named = true;
	}
	reading->is_in_part = strchr(line, ']') != NULL &&
			      (is_named || (strncasecmp(name, "uroce", strlen("uroce")) == 0 &&
					    isdigit((unsigned char)name[strlen("uroce")])));
	reading->target = reader->target;
	reading->rows = reading->is_in_part && reader->find_section != NULL
				? reader->find_section(name, &reading->target)
				: NULL;
}

/*
 * Reads a line for inih. It also counts lines, removes the indent, and turns a trailing # comment
 * into a ; one, because inih would misread both.
 */
static char *
read_line(char *line, int size, void *arg)
{
	struct reading *reading = arg;
	const char *start = line;
	size_t indent;

	memset(line, 0, size);
	if (fgets(line, size, reading->file) == NULL)
		return NULL;
	locate(reading, ++reading->line);
	if (has_nul(line, size) || (uint8_t)line[0] >= 0xfe)
		cli_usage_error("the file is not UTF-8 text: save it as that");
	if (strchr(line, '\r') != NULL &&
	    strchr(line, '\r')[1 + strspn(strchr(line, '\r') + 1, "\r\n")] != '\0')
		cli_usage_error("lines end in LF or CRLF, not in CR alone");
	if (strchr(line, '\n') == NULL && !feof(reading->file))
		cli_usage_error("a line is at most %d bytes", size - 3);
	indent = strspn(line, " \t");
	memmove(line, line + indent, strlen(line + indent) + 1);
	for (char *at = strchr(line, '#'); at != NULL; at = strchr(at + 1, '#'))
		if (at != line && isblank((unsigned char)at[-1]))
			*at = ';';
	if (reading->line == 1 && strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		start += strlen(BYTE_ORDER_MARK) + strspn(line + strlen(BYTE_ORDER_MARK), " \t");
	if (*start == '[')
		begin_section(reading, start);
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
find_key(const char *const *keys, unsigned int count, const char *key)
{
	char known[1024] = "";

	for (unsigned int i = 0; i < count; i++) {
		if (keys[i] == NULL)
			continue;
		if (is_named(key, keys[i]))
			return i;
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
			 *known != '\0' ? ", " : "", keys[i]);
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
	static const char *const others[] = {
		"perf",	    "kv",  "kv serve",	"kv host", "kv get", "kv put",	   "kv del",
		"kv bench", "txn", "txn serve", "pktgen",  "nvme",   "nvme serve", "nvme bench"};
	static const char *const daemons[] = {"group", "spin-us", "qos-class", "qos-trust",
					      "pipeline"};
	bool is_daemons = false;

	if (strcmp(cli_command, "tenant add") == 0)
		return true;
	if (is_own_section(section))
		return false;
	for (size_t i = 0; i < UROCE_DIM(daemons); i++)
		is_daemons |= is_named(key, daemons[i]);
	if (*section == '\0' || is_named(section, "serve"))
		return !is_own_section("serve") && is_daemons;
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

/* A copy of the value without any quotes, which lasts as long as the process. */
static const char *
unquote(const char *key, const char *value)
{
	size_t len = strlen(value);
	bool quoted = len >= 2 && strchr("\"'", value[0]) != NULL && value[len - 1] == value[0];
	const char *copy = strndup(value + quoted, len - 2 * quoted);

	if (copy == NULL || *copy == '\0')
		cli_usage_error("%s needs a value", key);
	return copy;
}

static void
apply_to_part(const struct reading *reading, const char *key, const char *value)
{
	const char *keys[OPTION_LIST_MAX];
	const struct cli_option *row;
	unsigned int count = 0;

	for (row = reading->rows; row->name != NULL; row++)
		keys[count++] = row->name;
	row = &reading->rows[find_key(keys, count, key)];
	row->take((struct cli_value){row->name, unquote(row->name, value), true, row},
		  (char *)reading->target + row->offset);
}

static int
on_ini_setting(void *arg, const char *section, const char *key, const char *value)
{
	const struct reading *reading = arg;
	const struct config_reader *reader = reading->reader;
	unsigned int index;

	if (reading->rows != NULL)
		apply_to_part(reading, key, value);
	if (reading->is_in_part || is_for_another_command(section, key))
		return true;
	index = find_key(reader->keys, reader->key_count, key);
	reader->on_setting(index, unquote(reader->keys[index], value), section_of(section));
	return true;
}

void
config_read(const char *path, const struct config_reader *reader)
{
	struct reading reading = {fopen(path, "re"), path, 0, reader};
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
