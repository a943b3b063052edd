/* SPDX-License-Identifier: BSD-3-Clause */

/* A command's options as one list, with its included tables expanded. */

#ifndef UROCE_COMMON_OPTION_LIST_H
#define UROCE_COMMON_OPTION_LIST_H

#include "common/options.h"

#define OPTION_LIST_MAX 96

struct option_entry {
	const struct cli_option *option;
	size_t offset;	      /* of its member, in the command's outermost structure */
	unsigned int flags;   /* its own, and those that it inherits */
	cli_take_fn *through; /* see CLI_INCLUDE_THROUGH(); or NULL */
	const char *heading;  /* that --help prints before it; or NULL */
};

struct option_list {
	unsigned int count;
	struct option_entry entries[OPTION_LIST_MAX];
	/* The row that has CLI_AFTER_DASHES. Its `option` is NULL if there is none. */
	struct option_entry after_dashes;
};

void option_list_init(struct option_list *list, const struct cli_option *table);

static inline bool
option_takes_value(const struct cli_option *option)
{
	return option->value_name != NULL || option->choices != NULL;
}

#endif
