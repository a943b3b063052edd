/* SPDX-License-Identifier: BSD-3-Clause */

/* Parsers for the value of an option. On a bad value, each reports wrong usage and exits. */

#ifndef UROCE_COMMON_VALUES_H
#define UROCE_COMMON_VALUES_H

#include <stdbool.h>
#include <stdint.h>

#include "wire/gid.h"

/* One use of an option, on the command line or in a configuration file. */
struct cli_value {
	const char *name; /* the option's full name, without dashes */
	const char *text; /* lasts as long as the process; NULL if the option takes no value */
	bool is_from_file;
	const struct cli_option *option;
};

uint64_t cli_number(struct cli_value value, uint64_t min, uint64_t max);
/* A number of bytes, such as 64, 4k or 1MiB. */
uint64_t cli_size(struct cli_value value, uint64_t max);
/* A decimal or hexadecimal number that fits in `bits` bits. */
uint64_t cli_bits(struct cli_value value, unsigned int bits);
uint32_t cli_qp_number(struct cli_value value);
bool cli_on_off(struct cli_value value);
uint32_t cli_path_mtu(struct cli_value value);
double cli_real(struct cli_value value, double min, double max);
double cli_seconds(struct cli_value value);
/* From 0 to 1, written as 0.01 or as 1%. */
double cli_probability(struct cli_value value);
struct uroce_address cli_address(struct cli_value value);
/* Splits a list of addresses at its commas, and returns their number. */
unsigned int cli_address_list(struct cli_value value, const char **addresses, unsigned int max);

/*
 * Returns the index of `word` in `choices`, which ends with NULL. `what` names the word in the
 * error, and a NULL `word` is reported as missing.
 */
int cli_choice(const char *what, const char *word, const char *const *choices);

#endif
