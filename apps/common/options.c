/* SPDX-License-Identifier: BSD-3-Clause */

/* Reading options and their values. A bad one ends the program. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

#define MAX_SECONDS 86400
#define QPN_BITS 24
#define MAX_NAME 32

bool cli_options_come_first;
const char *cli_option_name;

/* The letters to add, drop, change or swap. Both are shorter than MAX_NAME. */
static size_t
edits_between(const char *a, size_t a_len, const char *b, size_t b_len)
{
	uint8_t edits[MAX_NAME][MAX_NAME];

	for (size_t i = 0; i <= a_len; i++) {
		for (size_t j = 0; j <= b_len; j++) {
			size_t least = i + j;

			if (i != 0 && j != 0)
				least = UROCE_MIN(UROCE_MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
						  edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				least = UROCE_MIN(least, edits[i - 2][j - 2] + 1U);
			edits[i][j] = least;
		}
	}
	return edits[a_len][b_len];
}

void
cli_suggest(struct cli_suggestions *suggestions, const char *word, const char *name)
{
	const char *bare = name + strspn(name, "-");
	size_t len, bare_len = strlen(bare), used = strlen(suggestions->text);

	word += strspn(word, "-");
	len = strcspn(word, "=");
	if (len == 0 || len >= MAX_NAME || bare_len >= MAX_NAME)
		return;
	if (strncmp(word, bare, len) == 0 ||
	    edits_between(word, len, bare, bare_len) <= (len + 5) / 8)
		snprintf(suggestions->text + used, sizeof(suggestions->text) - used, "%s%s",
			 used == 0 ? "; perhaps " : " or ", name);
}

static _Noreturn void
refuse_option(const char *word, const struct option *options)
{
	struct cli_suggestions suggestions = {""};
	char flag[sizeof("--") + MAX_NAME];

	for (; options->name != NULL; options++) {
		snprintf(flag, sizeof(flag), "--%s", options->name);
		cli_suggest(&suggestions, word, flag);
	}
	cli_usage_error("%s is not an option%s", word, suggestions.text);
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
		cli_usage_error("-%c is not an option: they are all words, after --", optopt);
	if (option == '?' && optopt != 0)
		cli_usage_error("%s: that option takes no value", argv[optind - 1]);
	if (option == '?')
		refuse_option(argv[optind - 1], options);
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
