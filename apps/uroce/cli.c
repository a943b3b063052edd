/* SPDX-License-Identifier: BSD-3-Clause */

#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SECONDS 86400
#define QPN_BITS 24
#define JSON_STYLE JSON_REAL_PRECISION(6)

const char *cli_command;
bool cli_options_come_first;
const char *cli_option_name;
const char *cli_place;
volatile sig_atomic_t cli_stop;

static void
print_name(void)
{
	fprintf(stderr, "uroce%s%s", cli_command != NULL ? " " : "",
		cli_command != NULL ? cli_command : "");
}

static void
complain(const char *format, va_list args)
{
	struct cli_line line;

	vsnprintf(line.text, sizeof(line.text), format, args);
	print_name();
	fputs(": ", stderr);
	if (cli_place != NULL)
		fprintf(stderr, "%s: ", cli_plain(cli_place).text);
	/* A remedy may run over several lines. */
	for (char *rest = line.text; rest != NULL;)
		fprintf(stderr, "%s\n", cli_plain(strsep(&rest, "\n")).text);
}

void
cli_usage_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	fputs("Try '", stderr);
	print_name();
	fputs(" --help'.\n", stderr);
	exit(CLI_USAGE);
}

int
cli_failure(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	return CLI_FAILED;
}

void
cli_tell(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
}

static int input = -1, empty_input;

static void
on_stop(int number)
{
	cli_stop = 1;
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	/* A read that is waiting starts again on the new file, and so does one that is about to. */
	if (input >= 0)
		dup2(empty_input, input);
}

void
cli_end_on_stop(int fd)
{
	if (fd >= 0 && (empty_input = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
		return;
	input = fd;
	cli_catch_stop();
}

void
cli_catch_stop(void)
{
	struct sigaction action = {.sa_handler = on_stop, .sa_flags = SA_RESTART};

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

int
cli_next_option(int argc, char **argv, const struct option *options, const char *help)
{
	int index = 0;
	int option =
		getopt_long(argc, argv, cli_options_come_first ? "+:h" : ":h", options, &index);

	cli_option_name = options[index].name;
	if (option == 'h') {
		fputs(help, stdout);
		exit(CLI_DONE);
	}
	if (option == ':')
		cli_usage_error("%s needs a value", argv[optind - 1]);
	if (option == '?' && isgraph(optopt))
		cli_usage_error("-%c is not an option", optopt);
	if (option == '?')
		cli_usage_error(optopt != 0 ? "%s: that option takes no value"
					    : "%s is not an option",
				argv[optind - 1]);
	return option;
}

void
cli_expect_end(int argc, char **argv)
{
	if (optind < argc)
		cli_usage_error("unexpected argument '%s'", argv[optind]);
}

uint64_t
cli_number(uint64_t min, uint64_t max)
{
	uint64_t value;
	char *end;

	errno = 0;
	value = strtoull(optarg, &end, 10);
	if (!isdigit((unsigned char)*optarg) || *end != '\0' || errno != 0 || value < min ||
	    value > max)
		cli_usage_error("--%s takes a whole number from %" PRIu64 " to %" PRIu64
				", not '%s'",
				cli_option_name, min, max, optarg);
	return value;
}

uint64_t
cli_bits(unsigned int bits)
{
	uint64_t value;
	char *end;

	errno = 0;
	value = strtoull(optarg, &end, strncasecmp(optarg, "0x", 2) == 0 ? 16 : 10);
	if (!isdigit((unsigned char)*optarg) || *end != '\0' || errno != 0 ||
	    value >> (bits - 1) > 1)
		cli_usage_error(
			"--%s takes a number of up to %u bits, such as 291 or 0x123, not '%s'",
			cli_option_name, bits, optarg);
	return value;
}

uint32_t
cli_qp_number(void)
{
	return cli_bits(QPN_BITS);
}

bool
cli_switch(void)
{
	static const char *const words[] = {"off", "on", "no", "yes", "false", "true", "0", "1"};

	for (size_t i = 0; i < UROCE_DIM(words); i++)
		if (strcasecmp(optarg, words[i]) == 0)
			return i % 2;
	cli_usage_error("--%s is on or off, not '%s'", cli_option_name, optarg);
}

/* The decimal number that `optarg` starts with, or NaN. `*rest` is what follows it and any space.
 */
static double
leading_number(const char **rest)
{
	char *end;
	double value = strtod(optarg, &end);

	*rest = end + strspn(end, " ");
	return end != optarg && strpbrk(optarg, "xX") == NULL ? value : NAN;
}

uint64_t
cli_size(uint64_t max)
{
	static const char units[] = "kmg";
	const char *rest;
	double bytes = leading_number(&rest);
	const char *unit = *rest != '\0' ? strchr(units, tolower((unsigned char)*rest)) : NULL;

	if (unit != NULL) {
		bytes *= 1 << 10 * (unit - units + 1);
		rest += strcasecmp(rest + 1, "ib") == 0 ? 2 : 1;
	}
	if ((*rest != '\0' && strcasecmp(rest, "b") != 0) || !(bytes >= 0))
		cli_usage_error("--%s takes a size such as 64, 4k or 1MiB, not '%s'",
				cli_option_name, optarg);
	if (bytes > (double)max)
		cli_usage_error("--%s is at most %s, not %s", cli_option_name,
				cli_size_text(max).text, optarg);
	if (bytes != (double)(uint64_t)bytes)
		cli_usage_error("--%s %s is not a whole number of bytes", cli_option_name, optarg);
	return (uint64_t)bytes;
}

uint32_t
cli_path_mtu(void)
{
	uint32_t mtu = cli_size(UINT32_MAX);

	if (mtu < 256 || mtu > 4096 || (mtu & (mtu - 1)) != 0)
		cli_usage_error("--%s is 256, 512, 1024, 2048 or 4096, not %u", cli_option_name,
				mtu);
	return mtu;
}

double
cli_real(double min, double max)
{
	char *end;
	double value = strtod(optarg, &end);

	if (*end != '\0' || end == optarg || !(value >= min && value <= max))
		cli_usage_error("--%s takes a number from %g to %g, not '%s'", cli_option_name, min,
				max, optarg);
	return value;
}

double
cli_seconds(void)
{
	const char *rest;
	double seconds = leading_number(&rest);

	if (*rest != '\0' || !(seconds > 0 && seconds <= MAX_SECONDS))
		cli_usage_error("--%s takes a number above 0 and up to %d, not '%s'",
				cli_option_name, MAX_SECONDS, optarg);
	return seconds;
}

double
cli_probability(void)
{
	const char *rest;
	double chance = leading_number(&rest);

	if (*rest == '%') {
		chance /= 100;
		rest++;
	}
	if (*rest != '\0' || !(chance >= 0 && chance <= 1))
		cli_usage_error("--%s takes a probability from 0 to 1, or 0%% to 100%%, not '%s'",
				cli_option_name, optarg);
	return chance;
}

int
cli_choice(const char *what, const char *word, const char *const *choices)
{
	char list[256] = "";

	for (int i = 0; choices[i] != NULL; i++) {
		size_t len = strlen(list);

		if (word != NULL && strcasecmp(word, choices[i]) == 0)
			return i;
		snprintf(list + len, sizeof(list) - len, "%s%s",
			 i == 0			  ? ""
			 : choices[i + 1] != NULL ? ", "
						  : " or ",
			 choices[i]);
	}
	if (word == NULL)
		cli_usage_error("%s is missing: give %s", what, list);
	cli_usage_error("%s is %s, not '%s'", what, list, word);
}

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

/* The length of the printable character that starts `text`; or 0. */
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
cli_plain(const char *text)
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
