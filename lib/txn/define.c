/* SPDX-License-Identifier: BSD-3-Clause */

/* Defining the tables. */
#include "txn/worker.h"

#define DEFAULT_VERSIONS 4

int
uroce_txn_take_addresses(const struct uroce_txn_address *nodes, uint32_t count,
			 struct txn_address *taken)
{
	if (count < 1 || count > UROCE_TXN_MAX_NODES)
		return uroce_fail(EINVAL, "there are 1 to %d nodes, not %u", UROCE_TXN_MAX_NODES,
				  count);
	for (uint32_t i = 0; i < count; i++) {
		if (nodes[i].address == NULL || strlen(nodes[i].address) >= sizeof(taken->address))
			return uroce_fail(EINVAL, "node %u has no address, or too long a one", i);
		taken[i] = (struct txn_address){.port = nodes[i].port != 0 ? nodes[i].port
									   : UROCE_TXN_PORT};
		memcpy(taken[i].address, nodes[i].address, strlen(nodes[i].address));
		for (uint32_t j = 0; j < i; j++)
			if (memcmp(&taken[i], &taken[j], sizeof(*taken)) == 0)
				return uroce_fail(EINVAL, "%s is given twice, as nodes %u and %u",
						  nodes[i].address, j, i);
	}
	return 0;
}

static struct txn_catalog_table
catalog_table(const struct uroce_txn_table *table, struct uroce_txn_table_options options)
{
	struct txn_catalog_table defined = {
		table->rows,	  table->value_size,  UROCE_MAX(table->block, 1),
		table->is_hashed, options.is_ordered, options.format,
		options.versions};

	if (options.format == UROCE_TXN_VERSIONED && options.versions == 0)
		defined.versions = DEFAULT_VERSIONS;
	memcpy(defined.cell_sizes, options.cell_sizes, sizeof(defined.cell_sizes));
	return defined;
}

static int
build_catalog(const struct uroce_txn_address *nodes, uint32_t node_count,
	      const struct uroce_txn_schema *schema, const struct uroce_txn_options *options,
	      struct txn_catalog *catalog)
{
	struct txn_layout layout;

	*catalog = (struct txn_catalog){uroce_random64() | 1, node_count,
					UROCE_MAX(schema->replicas, 1), schema->table_count,
					options->spare_count};
	for (uint32_t i = 0; i < UROCE_MIN(schema->table_count, UROCE_TXN_MAX_TABLES); i++)
		catalog->tables[i] = catalog_table(&schema->tables[i],
						   options->tables != NULL
							   ? options->tables[i]
							   : (struct uroce_txn_table_options){0});
	if (uroce_txn_take_addresses(nodes, node_count, catalog->nodes) != 0 ||
	    uroce_txn_compute_layout(catalog, &layout) != 0)
		return EINVAL;
	if (options->spare_count != 0 &&
	    (options->spares == NULL ||
	     uroce_txn_take_addresses(options->spares, options->spare_count, catalog->spares) != 0))
		return uroce_fail(EINVAL,
				  "a spare has no address, or too long a one, or is given twice");
	for (uint32_t i = 0; i < node_count * options->spare_count; i++)
		if (memcmp(&catalog->nodes[i % node_count], &catalog->spares[i / node_count],
			   sizeof(*catalog->nodes)) == 0)
			return uroce_fail(EINVAL, "node %u is given as a spare too",
					  i % node_count);
	return 0;
}

/* `origin` is NULL if the reply is empty. */
static int
call_node(struct uroce_rpc_client *client, enum txn_handler handler, const void *bytes,
	  uint32_t len, uint64_t *origin)
{
	return client == NULL
		       ? errno
		       : uroce_rpc_call(client,
					&(struct uroce_rpc_call){handler, bytes, .len = len},
					origin, &(uint32_t){origin != NULL ? sizeof(*origin) : 0});
}

/* Failover is safe only if all nodes have the same store. */
static int
check_members(struct uroce_rpc_client **clients, const struct txn_catalog *catalog)
{
	uint64_t origins[UROCE_TXN_MAX_NODES] = {0};
	struct txn_identity node = {catalog->generation};
	bool is_shared = true;
	int error = 0;

	for (; error == 0 && node.index < catalog->node_count; node.index++) {
		error = call_node(clients[node.index], TXN_CHECK_MEMBERS, &node, sizeof(node),
				  &origins[node.index]);
		is_shared &= origins[node.index] != 0 && origins[node.index] == origins[0];
	}
	for (node.index = 0; error == 0 && is_shared && node.index < catalog->node_count;
	     node.index++)
		error = call_node(clients[node.index], TXN_ENABLE, &node, sizeof(node), NULL);
	return error;
}

/* The spares come last, when no node of an earlier definition is left to recruit them again. */
static int
send_definition(struct uroce_fabric *fabric, struct uroce_rpc_client **clients,
		struct txn_definition *definition)
{
	const struct txn_catalog *catalog = &definition->catalog;
	int error = 0;

	for (uint32_t i = 0; error == 0 && i < catalog->node_count + catalog->spare_count; i++) {
		const struct txn_address *at = i < catalog->node_count
						       ? &catalog->nodes[i]
						       : &catalog->spares[i - catalog->node_count];

		definition->is_spare = i >= catalog->node_count;
		definition->self = definition->is_spare ? 0 : i;
		if (clients[i] == NULL)
			clients[i] = uroce_rpc_client_create(
				fabric, &(struct uroce_rpc_client_conf){at->address, at->port,
									.credits = 1});
		error = call_node(clients[i], TXN_DEFINE, definition, sizeof(*definition), NULL);
		if (error != 0 && definition->is_spare)
			uroce_set_error(error, "spare %u: %s", i - catalog->node_count,
					uroce_last_error());
	}
	return error;
}

int
uroce_txn_define_with(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		      uint32_t node_count, const struct uroce_txn_schema *schema,
		      const struct uroce_txn_options *options)
{
	struct uroce_rpc_client *clients[UROCE_TXN_MAX_NODES + UROCE_TXN_MAX_SPARES] = {0};
	struct txn_definition definition = {.is_dry_run = true};
	struct uroce_failure failure;
	int error = build_catalog(nodes, node_count, schema,
				  options != NULL ? options : &(struct uroce_txn_options){0},
				  &definition.catalog);

	/* A dry run comes first, so that no node is emptied unless all accept the definition. */
	if (error == 0)
		error = send_definition(fabric, clients, &definition);
	definition.is_dry_run = false;
	if (error == 0)
		error = send_definition(fabric, clients, &definition);
	uroce_failure_keep(&failure,
			   error != 0 ? error : check_members(clients, &definition.catalog));
	for (uint32_t i = 0; i < UROCE_DIM(clients); i++)
		if (clients[i] != NULL)
			uroce_rpc_client_destroy(clients[i]);
	return uroce_failure_raise(&failure);
}

int
uroce_txn_define(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		 uint32_t node_count, const struct uroce_txn_schema *schema)
{
	return uroce_txn_define_with(fabric, nodes, node_count, schema, NULL);
}
