/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An ordered table: a B+tree after Sherman, whose nodes are records. The root is row 0.
 *
 * Each node has fence keys, and the nodes of one level share out all keys between them. So a leaf
 * proves by itself that a key belongs there, and only leaves are validated. That also keeps
 * phantoms out. Inner nodes only show the way, and come from the worker's cache until they prove
 * wrong.
 */
#include "txn/table.h"

#define ROOT 0
#define READ_AHEAD 16 /* leaves */
/* A new node takes a free row, found at random. Most rows are free unless the table is overfull. */
#define ALLOCATION_TRIES 48
#define MIDDLE_BIAS 20 /* bits */

struct tree {
	struct uroce_txn *txn;
	uint32_t table, array;
	uint32_t value_size; /* of a leaf's item */
};

/* The end of a descent. */
struct path {
	struct txn_entry *entry;
	const struct txn_tree_node *parent; /* NULL for the root. It may be in the cache. */
	uint32_t position;		    /* in the parent */
};

static struct tree
tree_of(struct uroce_txn *txn, uint32_t table)
{
	return (struct tree){txn, table, txn_first_array(txn, table),
			     txn->worker->catalog.tables[table].value_size};
}

static size_t
item_size(const struct tree *tree, const struct txn_tree_node *node)
{
	return TXN_WORD +
	       (node->level != 0 ? TXN_WORD : uroce_align_up(tree->value_size, TXN_WORD));
}

static uint32_t
capacity_of(const struct tree *tree, const struct txn_tree_node *node)
{
	size_t size = node->level != 0 ? TXN_TREE_NODE_SIZE
				       : tree->txn->worker->layout.arrays[tree->array].value_size;

	return (size - sizeof(*node)) / item_size(tree, node);
}

/* An item's first word is its key. In an inner node the second is the child's row. */
static uint64_t *
item_at(const struct tree *tree, const struct txn_tree_node *node, uint32_t position)
{
	return (uint64_t *)(void *)(node->items + position * item_size(tree, node));
}

/* The number of items whose keys are less. */
static uint32_t
count_below(const struct tree *tree, const struct txn_tree_node *node, uint64_t key)
{
	uint32_t low = 0, high = node->count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (*item_at(tree, node, middle) < key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* An inner node's first key is its low fence. */
static uint32_t
child_for(const struct tree *tree, const struct txn_tree_node *node, uint64_t key)
{
	return (key == UINT64_MAX ? node->count : count_below(tree, node, key + 1)) - 1;
}

/* NULL for a free row. A root that has never been written is an empty leaf. */
static const struct txn_tree_node *
node_in(const struct txn_entry *entry)
{
	static const struct txn_tree_node empty = {.high = UINT64_MAX};

	return entry->is_present ? (const void *)entry->value : entry->row == ROOT ? &empty : NULL;
}

static struct txn_cached_node *
cache_for(const struct tree *tree, uint64_t row)
{
	return &tree->txn->worker->cached_nodes[txn_hash(txn_record_id(tree->array, row)) %
						TXN_CACHED_NODES];
}

static const struct txn_tree_node *
cached(const struct tree *tree, uint64_t row)
{
	const struct txn_cached_node *place = cache_for(tree, row);

	return place->record == txn_record_id(tree->array, row) + 1 ? (const void *)place->value
								    : NULL;
}

static void
forget(const struct tree *tree, uint64_t row)
{
	if (cached(tree, row) != NULL)
		cache_for(tree, row)->record = 0;
}

static void
remember(const struct tree *tree, const struct txn_entry *entry)
{
	struct txn_cached_node *place = cache_for(tree, entry->row);

	forget(tree, entry->row);
	if (!entry->is_present || node_in(entry)->level == 0)
		return;
	place->record = txn_record_id(tree->array, entry->row) + 1;
	memcpy(place->value, entry->value, sizeof(place->value));
}

static bool
is_child(const struct txn_tree_node *node, const struct txn_tree_node *parent, uint64_t key)
{
	return node != NULL && node->low <= key && key <= node->high &&
	       (parent == NULL || node->level + 1 == parent->level);
}

/*
 * Finds the node of that level that a key belongs to. It never waits, and returns false if it has
 * wanted a record, or has aborted. Each wrong turn drops a node from the cache, so it ends.
 */
static bool
descend(const struct tree *tree, uint64_t key, uint32_t level, enum uroce_txn_intent intent,
	struct path *path)
{
	uint64_t row = ROOT, parent_row = ROOT;
	bool is_parent_cached = false;

	for (*path = (struct path){0};;) {
		bool is_last = path->parent != NULL && path->parent->level == level + 1;
		bool is_cached = !is_last && cached(tree, row) != NULL &&
				 cached(tree, row)->level > level &&
				 txn_find_record(tree->txn, tree->array, row) == NULL;
		const struct txn_tree_node *node = cached(tree, row);

		if (!is_cached) {
			if ((path->entry = txn_visit(tree->txn, tree->array, row,
						     is_last ? intent : UROCE_TXN_TO_READ)) == NULL)
				return false;
			node = node_in(path->entry);
			if (!is_last && path->parent != (const void *)cache_for(tree, row)->value)
				remember(tree, path->entry);
		}
		if (is_child(node, path->parent, key) && node->level == level)
			return txn_visit(tree->txn, tree->array, row, intent) != NULL;
		if (is_child(node, path->parent, key) && node->level > level) {
			*path = (struct path){.parent = node, child_for(tree, node, key)};
			parent_row = row;
			is_parent_cached = is_cached;
			row = item_at(tree, node, path->position)[1];
			continue;
		}
		forget(tree, is_cached ? row : parent_row);
		if (!is_cached && !is_parent_cached) {
			txn_index_conflict(tree->txn);
			return false;
		}
		*path = (struct path){0};
		row = ROOT;
		is_parent_cached = false;
	}
}

static bool
await_descent(const struct tree *tree, uint64_t key, uint32_t level, enum uroce_txn_intent intent,
	      struct path *path)
{
	while (!descend(tree, key, level, intent, path))
		if (!uroce_txn_fetch_all(tree->txn))
			return false;
	return true;
}

/* Returns NULL after an abort. */
static struct txn_entry *
await_row(const struct tree *tree, uint64_t row, enum uroce_txn_intent intent)
{
	if (txn_visit(tree->txn, tree->array, row, intent) == NULL)
		uroce_txn_fetch_all(tree->txn);
	return txn_visit(tree->txn, tree->array, row, intent);
}

static bool
locate(struct uroce_txn *txn, struct txn_key *key, struct txn_place *place)
{
	const struct tree tree = tree_of(txn, key->table);
	const struct txn_tree_node *leaf;
	struct path path;
	uint32_t at;

	if (!descend(&tree, key->key, 0, UROCE_MIN(key->intent, UROCE_TXN_TO_UPDATE), &path))
		return false;
	leaf = node_in(path.entry);
	at = count_below(&tree, leaf, key->key);
	path.entry->is_signpost = false;
	*place = (struct txn_place){path.entry};
	if (at < leaf->count && *item_at(&tree, leaf, at) == key->key)
		place->value = (uint8_t *)(item_at(&tree, leaf, at) + 1);
	return true;
}

/* The entry must be ready for an update. A failure shows in the transaction. */
static struct txn_tree_node *
edit(const struct tree *tree, struct txn_entry *entry)
{
	struct txn_tree_node *node = (void *)entry->value;
	bool is_new = !entry->is_present;

	uroce_txn_change_record(tree->txn, entry, true);
	if (is_new)
		*node = (struct txn_tree_node){.high = UINT64_MAX};
	return node;
}

static void
copy_node(const struct tree *tree, struct txn_entry *to, const struct txn_entry *from)
{
	memcpy(edit(tree, to), from->value, txn_array_of(tree->txn, from)->value_size);
}

static uint64_t *
open_item(const struct tree *tree, struct txn_tree_node *node, uint32_t at, uint64_t key)
{
	uint64_t *item = item_at(tree, node, at);

	memmove(item_at(tree, node, at + 1), item, (node->count++ - at) * item_size(tree, node));
	*item = key;
	return item + 1;
}

static void
close_item(const struct tree *tree, struct txn_tree_node *node, uint32_t at)
{
	memmove(item_at(tree, node, at), item_at(tree, node, at + 1),
		(--node->count - at) * item_size(tree, node));
}

static struct txn_entry *
allocate(const struct tree *tree)
{
	const struct uroce_txn_worker *worker = tree->txn->worker;

	for (int i = 0; i < ALLOCATION_TRIES; i++) {
		const uint64_t seed[] = {worker->owner, worker->stats.round_trips, tree->txn->index,
					 tree->txn->now.entries, i};
		uint64_t row = 1 + XXH3_64bits(seed, sizeof(seed)) %
					   (worker->layout.arrays[tree->array].rows - 1);
		struct txn_entry *entry = await_row(tree, row, UROCE_TXN_TO_READ);

		if (entry == NULL || !entry->is_present)
			return await_row(tree, row, UROCE_TXN_TO_UPDATE);
	}
	uroce_txn_abort_as_full(tree->txn, tree->table);
	return NULL;
}

/*
 * Splits where neighbouring keys differ in the highest bit, with a bias to the middle half. Keys
 * with a common prefix then stay together, and transactions that use different prefixes seldom
 * share a leaf.
 */
static uint32_t
choose_split(const struct tree *tree, const struct txn_tree_node *node, uint64_t *separator)
{
	uint32_t best = 0;
	int best_score = -1;

	for (uint32_t at = 1; at < node->count; at++) {
		uint64_t key = *item_at(tree, node, at);
		int bit = 63 - __builtin_clzll(key ^ *item_at(tree, node, at - 1));
		int score = bit +
			    (at >= node->count / 4 && at <= node->count * 3 / 4 ? MIDDLE_BIAS : 0);

		if (score < best_score)
			continue;
		best = at;
		best_score = score;
		*separator = node->level != 0 ? key : key >> bit << bit;
	}
	return best;
}

/* The root stays where it is, so its items move down into a new child. */
static void
grow(const struct tree *tree, struct txn_entry *root)
{
	struct txn_entry *child = allocate(tree);
	struct txn_tree_node *node;

	if (child == NULL)
		return;
	copy_node(tree, child, root);
	node = edit(tree, root);
	*node = (struct txn_tree_node){node->level + 1, .high = UINT64_MAX};
	*open_item(tree, node, 0, 0) = child->row;
	remember(tree, root);
}

/* Returns false after an abort. `path` gets the parent, and the node's position there. */
static bool
await_parent(const struct tree *tree, const struct txn_entry *entry, enum uroce_txn_intent intent,
	     struct path *path)
{
	const struct txn_tree_node *node = node_in(entry);

	if (!await_descent(tree, node->low, node->level + 1, intent, path))
		return false;
	path->parent = node_in(path->entry);
	path->position = child_for(tree, path->parent, node->low);
	if (item_at(tree, path->parent, path->position)[1] != entry->row)
		txn_index_conflict(tree->txn);
	return txn_is_active(tree->txn);
}

/* Takes one step towards room in a full node: splits it, or its highest full ancestor. */
static void
split(const struct tree *tree, struct txn_entry *entry)
{
	struct txn_tree_node *left, *right;
	struct txn_entry *sibling;
	uint64_t separator = 0;
	struct path path;

	for (;; entry = path.entry) {
		if (entry->row == ROOT) {
			grow(tree, entry);
			return;
		}
		if (!await_parent(tree, entry, UROCE_TXN_TO_UPDATE, &path))
			return;
		if (path.parent->count < capacity_of(tree, path.parent))
			break;
	}
	if ((sibling = allocate(tree)) == NULL)
		return;
	left = edit(tree, entry);
	right = edit(tree, sibling);
	*right = *left;
	left->count = choose_split(tree, left, &separator);
	left->high = separator - 1;
	right->count -= left->count;
	right->low = separator;
	memcpy(right->items, item_at(tree, left, left->count),
	       right->count * item_size(tree, left));
	*open_item(tree, edit(tree, path.entry), path.position + 1, separator) = sibling->row;
	remember(tree, path.entry);
	remember(tree, entry);
	remember(tree, sibling);
}

static uint8_t *
insert(struct uroce_txn *txn, const struct txn_key *key, struct txn_place place)
{
	const struct tree tree = tree_of(txn, key->table);
	struct path path = {place.entry};
	struct txn_tree_node *leaf;

	while (node_in(path.entry)->count == capacity_of(&tree, node_in(path.entry))) {
		split(&tree, path.entry);
		if (!await_descent(&tree, key->key, 0, UROCE_TXN_TO_UPDATE, &path))
			return NULL;
	}
	leaf = edit(&tree, path.entry);
	return (uint8_t *)open_item(&tree, leaf, count_below(&tree, leaf, key->key), key->key);
}

static void
free_node(const struct tree *tree, struct txn_entry *entry)
{
	uroce_txn_change_record(tree->txn, entry, false);
	forget(tree, entry->row);
}

/* Joins the parent's children at `right` and before it, if they leave room. Returns whether it has.
 */
static bool
join(const struct tree *tree, const struct path *path, uint32_t right)
{
	uint64_t rows[] = {item_at(tree, path->parent, right - 1)[1],
			   item_at(tree, path->parent, right)[1]};
	struct txn_entry *entries[] = {await_row(tree, rows[0], UROCE_TXN_TO_READ),
				       await_row(tree, rows[1], UROCE_TXN_TO_READ)};
	const struct txn_tree_node *first, *second;
	struct txn_tree_node *joined;

	if (entries[0] == NULL || entries[1] == NULL || !txn_is_active(tree->txn))
		return false;
	first = node_in(entries[0]);
	second = node_in(entries[1]);
	if (first == NULL || !is_child(second, path->parent, first->high + 1) ||
	    first->level != second->level) {
		txn_index_conflict(tree->txn);
		return false;
	}
	if (first->count != 0 && second->count != 0 &&
	    first->count + second->count > capacity_of(tree, first) * 3 / 4)
		return false;
	txn_visit(tree->txn, tree->array, rows[0], UROCE_TXN_TO_UPDATE);
	txn_visit(tree->txn, tree->array, rows[1], UROCE_TXN_TO_UPDATE);
	txn_visit(tree->txn, tree->array, path->entry->row, UROCE_TXN_TO_UPDATE);
	if (!uroce_txn_fetch_all(tree->txn))
		return false;
	joined = edit(tree, entries[0]);
	memcpy(item_at(tree, joined, joined->count), second->items,
	       second->count * item_size(tree, second));
	joined->count += second->count;
	joined->high = second->high;
	free_node(tree, entries[1]);
	close_item(tree, edit(tree, path->entry), right);
	remember(tree, entries[0]);
	remember(tree, path->entry);
	return true;
}

/*
 * Tries the sibling with the longer common prefix first, to keep what choose_split() has parted. If
 * the other's is much shorter, it is not tried at all: the head of one queue would then share a
 * leaf with the tail of the queue before it.
 */
static bool
join_a_sibling(const struct tree *tree, const struct path *path, const struct txn_tree_node *node)
{
	bool has_left = path->position != 0, has_right = path->position + 1 < path->parent->count;
	int lead; /* of the right sibling's common prefix over the left one's, in bits */

	if (!has_left || !has_right)
		return (has_left || has_right) && join(tree, path, path->position + has_right);
	lead = __builtin_ctzll(node->low) - __builtin_ctzll(node->high + 1);
	return join(tree, path, path->position + (lead >= 0)) ||
	       (abs(lead) < MIDDLE_BIAS && join(tree, path, path->position + (lead < 0)));
}

static void
shrink(const struct tree *tree, struct txn_entry *root)
{
	while (node_in(root)->level != 0 && node_in(root)->count == 1) {
		struct txn_entry *child =
			await_row(tree, item_at(tree, node_in(root), 0)[1], UROCE_TXN_TO_UPDATE);

		if (child != NULL && !is_child(node_in(child), node_in(root), 0))
			txn_index_conflict(tree->txn);
		if (!txn_is_active(tree->txn))
			return;
		copy_node(tree, root, child);
		free_node(tree, child);
		remember(tree, root);
	}
}

/* A join is tried only at two counts, because each try reads the parent and the siblings. */
static void
remove_key(struct uroce_txn *txn, const struct txn_key *key, struct txn_place place)
{
	const struct tree tree = tree_of(txn, key->table);
	struct txn_tree_node *leaf = edit(&tree, place.entry);
	struct path path = {place.entry};

	close_item(&tree, leaf, count_below(&tree, leaf, key->key));
	while (path.entry->row != ROOT) {
		const struct txn_tree_node *node = node_in(path.entry);

		if ((node->count != capacity_of(&tree, node) / 4 &&
		     node->count > (node->level != 0)) ||
		    !await_parent(&tree, path.entry, UROCE_TXN_TO_READ, &path) ||
		    !join_a_sibling(&tree, &path, node))
			return;
	}
	shrink(&tree, path.entry);
}

const struct txn_index uroce_txn_tree_index = {locate, insert, remove_key};

/* Wants the leaves after this one that the scan will probably need, so that they share a round
 * trip. */
static void
read_ahead(const struct tree *tree, const struct path *path, uint64_t last, uint32_t items)
{
	uint32_t leaves = UROCE_MIN(
		READ_AHEAD, 1 + 2 * (uint64_t)items / capacity_of(tree, node_in(path->entry)));

	for (uint32_t at = path->position + 1;
	     path->parent != NULL && at < path->parent->count && at <= path->position + leaves &&
	     *item_at(tree, path->parent, at) <= last;
	     at++)
		if (txn_visit(tree->txn, tree->array, item_at(tree, path->parent, at)[1],
			      UROCE_TXN_TO_READ) != NULL &&
		    at == path->position + 1)
			return;
}

uint32_t
uroce_txn_scan_tree(struct uroce_txn *txn, uint32_t table, uint64_t first, uint64_t last,
		    uint32_t limit, uint64_t *keys, uint8_t *values)
{
	const struct tree tree = tree_of(txn, table);
	uint32_t found = 0;
	struct path path;

	while (first <= last && found < limit &&
	       await_descent(&tree, first, 0, UROCE_TXN_TO_READ, &path)) {
		const struct txn_tree_node *leaf = node_in(path.entry);

		path.entry->is_signpost = false;
		for (uint32_t at = count_below(&tree, leaf, first);
		     at < leaf->count && found < limit && *item_at(&tree, leaf, at) <= last;
		     at++, found++) {
			if (keys != NULL)
				keys[found] = *item_at(&tree, leaf, at);
			if (values != NULL)
				memcpy(values + (size_t)found * tree.value_size,
				       item_at(&tree, leaf, at) + 1, tree.value_size);
		}
		if (leaf->high >= last || found == limit)
			break;
		read_ahead(&tree, &path, last, limit - found);
		first = leaf->high + 1;
	}
	return found;
}
