/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/option_list.h"

#include <assert.h>

/* `parent` is the row that includes the table. `*heading` goes to the next option. */
static void
/* NOLINTNEXTLINE(misc-no-recursion): tables are constant, and nest only a few deep */
expand(struct option_list *list, const struct cli_option *table, struct option_entry parent,
       const char **heading)
{
	for (; table->name != NULL || table->included != NULL || table->flags != 0; table++) {
		struct option_entry entry = {table, parent.offset + table->offset,
					     parent.flags | table->flags,
					     .through = parent.through};

		if (table->included != NULL) {
			entry.through = table->take;
			*heading = table->help != NULL ? table->help : *heading;
			expand(list, table->included, entry, heading);
		} else if (entry.flags & CLI_AFTER_DASHES) {
			list->after_dashes = entry;
		} else {
			assert(list->count < OPTION_LIST_MAX);
			entry.heading = *heading;
			*heading = NULL;
			list->entries[list->count++] = entry;
		}
	}
}

void
option_list_init(struct option_list *list, const struct cli_option *table)
{
	const char *heading = NULL;

	*list = (struct option_list){0};
	if (table != NULL)
		expand(list, table, (struct option_entry){0}, &heading);
}
