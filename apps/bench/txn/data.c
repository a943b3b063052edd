/* SPDX-License-Identifier: BSD-3-Clause */

/* Loading a workload's tables, and reading them back for its check. */
#include <unistd.h>

#include "bench/measure/timing.h"
#include "bench/txn/command.h"

/*
 * A batch is the rows of one transaction. A row takes up to ROW_OVERHEAD bytes more than its value.
 */
#define BATCH_ROWS 256
#define BATCH_BYTES (32 * 1024)
#define ROW_OVERHEAD 104
#define LOADERS 4
/* How long the nodes may take to free a dead worker's locks, after its lease has expired. */
#define RECOVERY_NS (25 * UROCE_SECOND)

struct batch {
	uint32_t table, count;
	uint64_t keys[BATCH_ROWS];
	_Alignas(uint64_t) uint8_t values[BATCH_BYTES];
};

struct loading {
	struct uroce_txn_worker *worker;
	const struct txn_workload *workload;
	const struct uroce_txn_table *tables;
	enum uroce_txn_protocol protocol;
	uint32_t table;
	uint64_t key, rows;
	bool is_index_busy; /* batches of a hashed or an ordered table would conflict */
	struct uroce_failure failure;
};

enum uroce_txn_format
txn_format_for(int protocol)
{
	return protocol == UROCE_TXN_MOTOR || protocol == UROCE_TXN_SNAPSHOT ? UROCE_TXN_VERSIONED
	       : protocol == UROCE_TXN_CREST				     ? UROCE_TXN_CELLS
	       : protocol == UROCE_TXN_AURA				     ? UROCE_TXN_OWNED
									     : UROCE_TXN_PLAIN;
}

/* For loads and checks. */
static enum uroce_txn_protocol
protocol_for(const struct uroce_txn_worker *worker)
{
	static const enum uroce_txn_protocol protocols[] = {UROCE_TXN_FASST, UROCE_TXN_MOTOR,
							    UROCE_TXN_CREST, UROCE_TXN_AURA};

	return protocols[uroce_txn_worker_table_options(worker, 0)->format];
}

static uint32_t
rows_in_batch(const struct uroce_txn_table *table)
{
	return UROCE_MIN(BATCH_ROWS, BATCH_BYTES / (table->value_size + ROW_OVERHEAD));
}

static void
fill_batch(struct loading *loading, struct batch *batch)
{
	const struct uroce_txn_table *table = &loading->tables[loading->table];

	batch->table = loading->table;
	batch->count = 0;
	/* Try only so many keys, so that the worker is still polled where few keys have rows. */
	for (uint64_t end = UROCE_MIN(table->rows, loading->key + UINT16_MAX);
	     loading->key < end && batch->count < rows_in_batch(table); loading->key++) {
		void *value = memset(batch->values + batch->count * table->value_size, 0,
				     table->value_size);

		batch->keys[batch->count] = loading->key;
		batch->count += loading->workload->fill == NULL ||
				loading->workload->fill(loading->tables, batch->table,
							&batch->keys[batch->count], value);
	}
	if (loading->key == table->rows) {
		loading->table++;
		loading->key = 0;
	}
}

static int
insert_batch(const struct loading *loading, const struct batch *batch)
{
	struct uroce_txn *txn = uroce_txn_begin(loading->worker, loading->protocol);

	for (uint32_t i = 0; i < batch->count; i++)
		uroce_txn_want(txn, batch->table, batch->keys[i], 1, UROCE_TXN_TO_INSERT);
	for (uint32_t i = 0; i < batch->count; i++)
		uroce_txn_insert(txn, batch->table, batch->keys[i],
				 batch->values + i * loading->tables[batch->table].value_size);
	return uroce_txn_commit(txn);
}

static void
run_loader(void *arg)
{
	struct loading *loading = arg;
	struct batch batch;

	for (; loading->table < loading->workload->table_count && loading->failure.error == 0;
	     uroce_txn_yield(loading->worker)) {
		bool has_index =
			loading->tables[loading->table].is_hashed ||
			uroce_txn_worker_table_options(loading->worker, loading->table)->is_ordered;
		int error;

		if (has_index && loading->is_index_busy)
			continue;
		loading->is_index_busy |= has_index;
		fill_batch(loading, &batch);
		while ((error = insert_batch(loading, &batch)) == EAGAIN)
			uroce_txn_yield(loading->worker);
		if (error != 0)
			uroce_failure_keep(&loading->failure, error);
		loading->is_index_busy &= !has_index;
		loading->rows += batch.count;
	}
}

/*
 * On a terminal, progress is one line that is erased at the end. Otherwise it is a line each
 * second.
 */
static void
load_with_progress(struct uroce_fabric *fabric, struct loading *loading)
{
	bool is_terminal = isatty(STDERR_FILENO);
	uint64_t period_ns = is_terminal ? 100 * UROCE_MS : UROCE_SECOND,
		 next_ns = clock_ns() + period_ns;

	for (; uroce_txn_worker_poll(loading->worker) != 0; fabric->progress(fabric)) {
		if (clock_ns() < next_ns || loading->table == loading->workload->table_count)
			continue;
		next_ns += period_ns;
		fprintf(stderr, "loading table %u of %u, %2.0f%%; %" PRIu64 " rows%s",
			loading->table + 1, loading->workload->table_count,
			100.0 * (double)loading->key / (double)loading->tables[loading->table].rows,
			loading->rows, is_terminal ? "\033[K\r" : "\n");
	}
	if (is_terminal)
		fputs("\033[K", stderr);
}

int
txn_load(struct txn_client *client, const struct txn_workload *workload,
	 const struct txn_sizes *sizes, enum uroce_txn_format format, uint32_t replicas)
{
	struct txn_tables made = {0};
	struct loading loading = {.workload = workload, .tables = made.tables};
	struct uroce_txn_worker_conf conf = {client->nodes, client->conf.node_count, LOADERS};
	uint32_t count = workload->table_count + (client->kill_after_seconds != 0);
	int error;

	workload->lay_out(sizes, &made);
	made.tables[workload->table_count] =
		(struct uroce_txn_table){(uint64_t)TXN_MAX_TERMINALS, sizeof(uint64_t)};
	for (struct uroce_txn_table_options *options = made.options; options < made.options + count;
	     options++) {
		options->format = format;
		options->versions = format == UROCE_TXN_VERSIONED ? options->versions : 0;
		if (format != UROCE_TXN_CELLS)
			memset(options->cell_sizes, 0, sizeof(options->cell_sizes));
	}
	error = uroce_txn_define_with(client->fabric, conf.nodes, conf.node_count,
				      &(struct uroce_txn_schema){made.tables, count, replicas},
				      &(struct uroce_txn_options){made.options,
								  conf.nodes + conf.node_count,
								  client->spare_count});
	if (error != 0)
		return error;
	if ((loading.worker = uroce_txn_worker_create(client->fabric, &conf)) == NULL)
		return errno;
	if (replicas > 1 && !client->has_own_nodes &&
	    uroce_txn_worker_stats(loading.worker)->configuration == 0)
		fputs("uroce txn: the nodes do not share a --store, so they have no failover\n",
		      stderr);
	loading.protocol = protocol_for(loading.worker);
	for (int i = 0; error == 0 && i < LOADERS; i++)
		error = uroce_txn_spawn(loading.worker, run_loader, &loading);
	uroce_failure_keep(&loading.failure, error);
	load_with_progress(client->fabric, &loading);
	uroce_txn_worker_destroy(loading.worker);
	return uroce_failure_raise(&loading.failure);
}

struct uroce_txn_worker *
txn_create_worker(struct uroce_fabric *fabric, const struct uroce_txn_worker_conf *conf,
		  const struct txn_workload *workload)
{
	struct uroce_txn_worker *worker = uroce_txn_worker_create(fabric, conf);
	struct txn_tables made = {0};
	const struct uroce_txn_schema *schema;
	bool is_same;

	if (worker == NULL)
		return NULL;
	schema = uroce_txn_worker_schema(worker);
	workload->lay_out(&(struct txn_sizes){.scale = 1, .terminals = 1}, &made);
	/* The ledger may follow. */
	is_same = schema->table_count - workload->table_count <= 1;
	for (uint32_t i = 0; is_same && i < workload->table_count; i++)
		is_same = schema->tables[i].value_size == made.tables[i].value_size;
	/* Those of one table differ only in its size. */
	if (is_same && (workload->table_count > 1 || schema->tables->rows == made.tables->rows))
		return worker;
	uroce_txn_worker_destroy(worker);
	return uroce_fail_null(EINVAL, "the nodes hold the tables of another --workload");
}

static int
read_batch(struct audit *audit, uint64_t first, uint32_t count, struct batch *batch)
{
	uint64_t give_up_ns = clock_ns() +
			      uroce_txn_worker_stats(audit->worker)->lease_ms * UROCE_MS +
			      RECOVERY_NS;
	int error;

	do {
		struct uroce_txn *txn = uroce_txn_begin(audit->worker, audit->protocol);

		uroce_txn_range(txn, batch->table, first, count, batch->keys, batch->values,
				&batch->count);
		error = uroce_txn_commit(txn);
	} while ((error == EAGAIN || error == ESTALE) && clock_ns() < give_up_ns);
	return error;
}

void
audit_rows(struct audit *audit, uint32_t table, uint64_t first, uint64_t count,
	   void (*visit)(void *arg, uint64_t key, const void *value), void *arg)
{
	uint32_t step = rows_in_batch(&audit->tables[table]);
	struct batch batch;

	batch.table = table;
	for (uint64_t done = 0; done < count && audit->failure.error == 0; done += step) {
		uroce_failure_keep(
			&audit->failure,
			read_batch(audit, first + done, UROCE_MIN(step, count - done), &batch));
		for (uint32_t i = 0; audit->failure.error == 0 && i < batch.count; i++)
			visit(arg, batch.keys[i],
			      batch.values + i * audit->tables[table].value_size);
	}
}

int
txn_check(struct txn_client *client, const struct txn_workload *workload,
	  const uint64_t *acknowledged, struct audit *audit)
{
	*audit = (struct audit){txn_create_worker(
		client->fabric,
		&(struct uroce_txn_worker_conf){client->nodes, client->conf.node_count, 1},
		workload)};
	if (audit->worker == NULL)
		return errno;
	audit->tables = uroce_txn_worker_schema(audit->worker)->tables;
	audit->protocol = protocol_for(audit->worker);
	if (acknowledged != NULL)
		audit->lost_commits = ledger_audit(audit, workload->table_count, acknowledged);
	workload->check(audit);
	if (audit->failure.error == 0) {
		do
			uroce_failure_keep(&audit->failure,
					   uroce_txn_check_replicas(audit->worker));
		while (audit->failure.error == EAGAIN);
	}
	uroce_txn_worker_destroy(audit->worker);
	if (audit->failure.error != EIO)
		return uroce_failure_raise(&audit->failure);
	audit_require(audit, false, "a backup differs from its primary");
	return 0;
}
