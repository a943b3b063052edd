/* SPDX-License-Identifier: BSD-3-Clause */

/* The functions behind the macros of options.h. Each parses a value, and stores it in a member. */
#include "common/options.h"

static void
store_integer(struct cli_value value, void *target, uint64_t number)
{
	switch (value.option->size) {
	case sizeof(uint8_t):
		*(uint8_t *)target = number;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)target = number;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)target = number;
		break;
	default:
		*(uint64_t *)target = number;
	}
}

void
cli_take_flag(struct cli_value value, void *target)
{
	*(bool *)target = true;
}

void
cli_take_text(struct cli_value value, void *target)
{
	*(const char **)target = value.text;
}

void
cli_take_address(struct cli_value value, void *target)
{
	cli_address(value);
	cli_take_text(value, target);
}

void
cli_take_seconds(struct cli_value value, void *target)
{
	*(double *)target = cli_seconds(value);
}

void
cli_take_probability(struct cli_value value, void *target)
{
	*(double *)target = cli_probability(value);
}

void
cli_take_real(struct cli_value value, void *target)
{
	*(double *)target = cli_real(value, value.option->min_real, value.option->max_real);
}

void
cli_take_number(struct cli_value value, void *target)
{
	store_integer(value, target, cli_number(value, value.option->min, value.option->max));
}

void
cli_take_size(struct cli_value value, void *target)
{
	store_integer(value, target, cli_size(value, value.option->max));
}

void
cli_take_bits(struct cli_value value, void *target)
{
	store_integer(value, target, cli_bits(value, value.option->max));
}

void
cli_take_path_mtu(struct cli_value value, void *target)
{
	store_integer(value, target, cli_path_mtu(value));
}

void
cli_take_on_off(struct cli_value value, void *target)
{
	store_integer(value, target, cli_on_off(value));
}

void
cli_take_choice(struct cli_value value, void *target)
{
	char flag[64];

	snprintf(flag, sizeof(flag), "--%s", value.name);
	store_integer(value, target, cli_choice(flag, value.text, value.option->choices));
}
