/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Objects by number. The table chooses numbers whose slots are free, so a lookup is one load and
 * one comparison, however sparse or random the numbers are. A zeroed table is empty.
 */

#ifndef UROCE_BASE_TABLE_H
#define UROCE_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first member of whatever a table holds. */
struct uroce_object {
	uint32_t id;	/* never 0 */
	uint32_t users; /* objects that refer to this one, which cannot go before they do */
};

struct uroce_table {
	struct uroce_object **slots;
	uint32_t size; /* a power of two, at least twice `count` */
	uint32_t count;
	uint32_t last_id;
};

#define UROCE_TABLE_ID_MASK UINT32_C(0xffffff)

static inline void *
uroce_table_find(const struct uroce_table *table, uint32_t id)
{
	struct uroce_object *object =
		table->size != 0 ? table->slots[id & (table->size - 1)] : NULL;

	return object != NULL && object->id == id ? object : NULL;
}

/*
 * Gives `object` the first free number after `after`, wrapping within `id_mask`. The numbers 0, 1
 * and `id_mask` are never given. Returns 0 or ENOMEM.
 */
int uroce_table_add_after(struct uroce_table *table, struct uroce_object *object, uint32_t after,
			  uint32_t id_mask);

/* Numbers count up, so that one is reused as late as possible. */
static inline int
uroce_table_add(struct uroce_table *table, struct uroce_object *object)
{
	return uroce_table_add_after(table, object, table->last_id, UROCE_TABLE_ID_MASK);
}

void uroce_table_remove(struct uroce_table *table, const struct uroce_object *object);

/* Frees the table, not the objects. */
void uroce_table_free(struct uroce_table *table);

/* The first object at or after `*slot`, which moves past it; NULL at the end. */
void *uroce_table_next(const struct uroce_table *table, uint32_t *slot);

/* The body may remove objects, but not add any. */
#define UROCE_TABLE_FOREACH(object, table) \
	for (uint32_t slot_ = 0; ((object) = uroce_table_next(table, &slot_)) != NULL;)

#endif
