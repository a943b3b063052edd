/* SPDX-License-Identifier: BSD-3-Clause */

/* Text for people, and JSON. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/cli.h"

#define JSON_STYLE JSON_REAL_PRECISION(6)

struct cli_text
cli_size_text(uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
	struct cli_text out;
	size_t unit = 0;

	for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < UROCE_DIM(units); unit++)
		bytes /= 1024;
	snprintf(out.text, sizeof(out.text), "%" PRIu64 " %s", bytes, units[unit]);
	return out;
}

struct cli_text
cli_count_text(double count)
{
	static const char *const units[] = {"", " k", " M", " G", " T", " P", " E"};
	struct cli_text out;
	size_t unit = 0;

	for (; count >= 999.5 && unit + 1 < UROCE_DIM(units); unit++)
		count /= 1000;
	snprintf(out.text, sizeof(out.text), "%.3g%s", count, units[unit]);
	return out;
}

/* The length in bytes of the character that starts `text`, or 0 if that is not printable. */
static size_t
printable_len(const char *text)
{
	unsigned char first = *text;
	size_t len = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
	json_t *checked;

	if (first < 0x80)
		return isprint(first) != 0;
	/* U+0080 to U+009F are control characters too. */
	if (strnlen(text, len) < len || (first == 0xc2 && (unsigned char)text[1] < 0xa0))
		return 0;
	checked = json_stringn(text, len);
	if (checked == NULL)
		return 0;
	json_decref(checked);
	return len;
}

struct cli_line
cli_escape(const char *text)
{
	struct cli_line out;
	size_t at = 0;

	while (*text != '\0' && at + sizeof("\\xff") <= sizeof(out.text)) {
		size_t len = printable_len(text);

		memcpy(out.text + at, text, len);
		at += len != 0 ? len
			       : (size_t)sprintf(out.text + at, "\\x%02x", (unsigned char)*text);
		text += UROCE_MAX(len, 1);
	}
	out.text[at] = '\0';
	return out;
}

json_t *
cli_json_real(double value)
{
	return isnan(value) ? json_null() : json_real(value);
}

void
cli_print_json(json_t *object)
{
	json_dumpf(object, stdout, JSON_STYLE);
	putchar('\n');
	json_decref(object);
}

void
cli_print_json_with(json_t *object, const struct cli_array *arrays)
{
	json_t *element;

	putchar('{');
	json_dumpf(object, stdout, JSON_STYLE | JSON_EMBED);
	json_decref(object);
	for (const struct cli_array *array = arrays; array->key != NULL; array++) {
		printf(", \"%s\": [", array->key);
		for (size_t i = 0; (element = array->next(array->arg, i)) != NULL; i++) {
			fputs(i != 0 ? ", " : "", stdout);
			json_dumpf(element, stdout, JSON_STYLE);
			json_decref(element);
		}
		putchar(']');
	}
	puts("}");
}
