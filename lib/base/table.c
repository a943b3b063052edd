/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/table.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"

#define FIRST_SIZE 16

/* Doubles the table. IDs that had different slots still do, since the mask only gains a bit. */
static int
grow(struct uroce_table *table)
{
	uint32_t size = table->size != 0 ? 2 * table->size : FIRST_SIZE;
	struct uroce_object **slots = calloc(size, sizeof(struct uroce_object *));
	struct uroce_object *object;

	if (slots == NULL)
		return uroce_fail(ENOMEM, "no memory for a table of %u objects", size);
	UROCE_TABLE_FOREACH(object, table)
		slots[object->id & (size - 1)] = object;
	free(table->slots);
	table->slots = slots;
	table->size = size;
	return 0;
}

int
uroce_table_add_after(struct uroce_table *table, struct uroce_object *object, uint32_t after,
		      uint32_t id_mask)
{
	uint32_t id = after;

	if (2 * (table->count + 1) > table->size && grow(table) != 0)
		return ENOMEM;
	do
		id = (id + 1) & id_mask;
	while (id <= 1 || id == id_mask || table->slots[id & (table->size - 1)] != NULL);

	object->id = id;
	table->slots[id & (table->size - 1)] = object;
	table->count++;
	table->last_id = id;
	return 0;
}

void
uroce_table_remove(struct uroce_table *table, const struct uroce_object *object)
{
	table->slots[object->id & (table->size - 1)] = NULL;
	table->count--;
}

void
uroce_table_free(struct uroce_table *table)
{
	free(table->slots);
	*table = (struct uroce_table){0};
}

void *
uroce_table_next(const struct uroce_table *table, uint32_t *slot)
{
	while (*slot < table->size) {
		struct uroce_object *object = table->slots[(*slot)++];

		if (object != NULL)
			return object;
	}
	return NULL;
}
