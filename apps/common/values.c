/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "common/cli.h"
#include "wire/gid.h"

#define MAX_SECONDS 86400
#define QPN_BITS 24

uint64_t
cli_number(struct cli_value value, uint64_t min, uint64_t max)
{
	uint64_t number;
	char *end;

	errno = 0;
	number = strtoull(value.text, &end, 10);
	if (!isdigit((unsigned char)*value.text) || *end != '\0' || errno != 0 || number < min ||
	    number > max)
		cli_usage_error("--%s takes a whole number from %" PRIu64 " to %" PRIu64
				", not '%s'",
				value.name, min, max, value.text);
	return number;
}

uint64_t
cli_bits(struct cli_value value, unsigned int bits)
{
	uint64_t number;
	char *end;

	errno = 0;
	number = strtoull(value.text, &end, strncasecmp(value.text, "0x", 2) == 0 ? 16 : 10);
	if (!isdigit((unsigned char)*value.text) || *end != '\0' || errno != 0 ||
	    number >> (bits - 1) > 1)
		cli_usage_error(
			"--%s takes a number of up to %u bits, such as 291 or 0x123, not '%s'",
			value.name, bits, value.text);
	return number;
}

uint32_t
cli_qp_number(struct cli_value value)
{
	return cli_bits(value, QPN_BITS);
}

bool
cli_on_off(struct cli_value value)
{
	static const char *const words[] = {"off", "on", "no", "yes", "false", "true", "0", "1"};

	for (size_t i = 0; i < UROCE_DIM(words); i++)
		if (strcasecmp(value.text, words[i]) == 0)
			return i % 2;
	cli_usage_error("--%s is on or off, not '%s'", value.name, value.text);
}

/*
 * Returns the decimal number that the value starts with, or NaN. Sets `*rest` to what follows the
 * number and any spaces.
 */
static double
leading_number(struct cli_value value, const char **rest)
{
	char *end;
	double number = strtod(value.text, &end);

	*rest = end + strspn(end, " ");
	return end != value.text && strpbrk(value.text, "xX") == NULL ? number : NAN;
}

uint64_t
cli_size(struct cli_value value, uint64_t max)
{
	static const char units[] = "kmgt";
	const char *rest;
	double bytes = leading_number(value, &rest);
	const char *unit = *rest != '\0' ? strchr(units, tolower((unsigned char)*rest)) : NULL;

	if (unit != NULL) {
		bytes *= (double)(UINT64_C(1) << 10 * (unit - units + 1));
		rest += strcasecmp(rest + 1, "ib") == 0 ? 2 : 1;
	}
	if ((*rest != '\0' && strcasecmp(rest, "b") != 0) || !(bytes >= 0))
		cli_usage_error("--%s takes a size such as 64, 4k or 1MiB, not '%s'", value.name,
				value.text);
	if (bytes > (double)max)
		cli_usage_error("--%s is at most %s, not %s", value.name, cli_size_text(max).text,
				value.text);
	if (bytes != (double)(uint64_t)bytes)
		cli_usage_error("--%s %s is not a whole number of bytes", value.name, value.text);
	return (uint64_t)bytes;
}

uint32_t
cli_path_mtu(struct cli_value value)
{
	uint32_t mtu = cli_size(value, UINT32_MAX);

	if (mtu < 256 || mtu > 4096 || (mtu & (mtu - 1)) != 0)
		cli_usage_error("--%s is 256, 512, 1024, 2048 or 4096, not %u", value.name, mtu);
	return mtu;
}

double
cli_real(struct cli_value value, double min, double max)
{
	char *end;
	double number = strtod(value.text, &end);

	if (*end != '\0' || end == value.text || !(number >= min && number <= max))
		cli_usage_error("--%s takes a number from %g to %g, not '%s'", value.name, min, max,
				value.text);
	return number;
}

double
cli_seconds(struct cli_value value)
{
	const char *rest;
	double seconds = leading_number(value, &rest);

	if (*rest != '\0' || !(seconds > 0 && seconds <= MAX_SECONDS))
		cli_usage_error("--%s takes a number above 0 and up to %d, not '%s'", value.name,
				MAX_SECONDS, value.text);
	return seconds;
}

double
cli_probability(struct cli_value value)
{
	const char *rest;
	double chance = leading_number(value, &rest);

	if (*rest == '%') {
		chance /= 100;
		rest++;
	}
	if (*rest != '\0' || !(chance >= 0 && chance <= 1))
		cli_usage_error("--%s takes a probability from 0 to 1, or 0%% to 100%%, not '%s'",
				value.name, value.text);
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

struct uroce_address
cli_address(struct cli_value value)
{
	struct uroce_address address;

	if (uroce_address_parse(value.text, &address) != 0)
		cli_usage_error("--%s: %s", value.name, uroce_last_error());
	return address;
}

/* A comma ends an address, unless it starts that address's ",vlan=" or ",v1". */
unsigned int
cli_address_list(struct cli_value value, const char **addresses, unsigned int max)
{
	unsigned int count = 0;

	for (const char *at = value.text, *end;; at = end + 1) {
		for (end = strchrnul(at, ','); end[0] == ',' && end[1] == 'v';)
			end = strchrnul(end + 1, ',');
		if (count == max)
			cli_usage_error("--%s takes at most %u addresses", value.name, max);
		at += strspn(at, " ");
		/* The copy is never freed: like an argument, it lasts as long as the process. */
		value.text = addresses[count++] = strndup(at, end - at);
		cli_address(value);
		if (*end == '\0')
			return count;
	}
}
