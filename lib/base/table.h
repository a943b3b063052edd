/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A table of objects by ID, such as QPs by QP number. An object's slot is the low bits of its ID.
 * The table hands out only IDs whose slots are free, so there are no collisions: a lookup is one
 * load and one comparison, however sparse the IDs are. A zeroed table is empty.
 */

#ifndef UROCE_BASE_TABLE_H
#define UROCE_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first member of each object in a table. */
struct uroce_object {
	uint32_t id; /* never 0 */
	/* How many objects refer to this one; it cannot be destroyed before them. */
	uint32_t users;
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

/* Whether uroce_table_add_after() would use `id`, if it were given the one before. */
static inline bool
uroce_table_has_slot_for(const struct uroce_table *table, uint32_t id)
{
	return table->size == 0 || table->slots[id & (table->size - 1)] == NULL;
}

/*
 * Adds `object`, under the first free ID after `after`, wrapping within `id_mask`. The IDs 0, 1 and
 * `id_mask` are never used. Returns 0 or ENOMEM.
 */
int uroce_table_add_after(struct uroce_table *table, struct uroce_object *object, uint32_t after,
			  uint32_t id_mask);

/*
 * Adds `object` under the next free ID. IDs count up, so that each is reused as late as possible.
 */
static inline int
uroce_table_add(struct uroce_table *table, struct uroce_object *object)
{
	return uroce_table_add_after(table, object, table->last_id, UROCE_TABLE_ID_MASK);
}

void uroce_table_remove(struct uroce_table *table, const struct uroce_object *object);

/* Frees the table, not the objects. */
void uroce_table_free(struct uroce_table *table);

/* Returns the first object at or after `*slot`, and moves `*slot` past it. NULL at the end. */
void *uroce_table_next(const struct uroce_table *table, uint32_t *slot);

/* The body may remove objects, but not add any. */
#define UROCE_TABLE_FOREACH(object, table) \
	for (uint32_t slot_ = 0; ((object) = uroce_table_next(table, &slot_)) != NULL;)

#endif
