/* SPDX-License-Identifier: BSD-3-Clause */

/* Loading a workload's tables, and reading them back for its check. */
#include <unistd.h>

#include "bench/measure/timing.h"
#include "bench/txn/command.h"

/*
 * A batch is the rows of one transaction. A row takes up to ROW_OVERHEAD bytes more than its value.
 */
#define BATCH_ROWS 256
#define BATCH_BYTES (48 * 1024)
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
	uint32_t table;
	uint64_t key, rows;
	struct uroce_failure failure;
};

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
		batch->count +=
			loading->workload->fill(loading->tables, batch->table, loading->key, value);
	}
	if (loading->key == table->rows) {
		loading->table++;
		loading->key = 0;
	}
}

static void
run_loader(void *arg)
{
	struct loading *loading = arg;
	struct batch batch;

	while (loading->table < loading->workload->table_count && loading->failure.error == 0) {
		struct uroce_txn *txn = uroce_txn_begin(loading->worker, UROCE_TXN_FASST);
		int error;

		fill_batch(loading, &batch);
		for (uint32_t i = 0; i < batch.count; i++)
			uroce_txn_want(txn, batch.table, batch.keys[i], 1, UROCE_TXN_TO_INSERT);
		for (uint32_t i = 0; i < batch.count; i++)
			uroce_txn_insert(txn, batch.table, batch.keys[i],
					 batch.values +
						 i * loading->tables[batch.table].value_size);
		if ((error = uroce_txn_commit(txn)) != 0)
			uroce_failure_keep(&loading->failure, error);
		loading->rows += batch.count;
		uroce_txn_yield(loading->worker);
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
	 const struct txn_sizes *sizes, uint32_t replicas)
{
	struct uroce_txn_table tables[UROCE_TXN_MAX_TABLES];
	struct loading loading = {.workload = workload, .tables = tables};
	struct uroce_txn_worker_conf conf = {client->nodes, client->conf.node_count, LOADERS};
	int error;

	workload->lay_out(sizes, tables);
	error = uroce_txn_define(
		client->fabric, conf.nodes, conf.node_count,
		&(struct uroce_txn_schema){tables, workload->table_count, replicas});
	if (error != 0)
		return error;
	if ((loading.worker = uroce_txn_worker_create(client->fabric, &conf)) == NULL)
		return errno;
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
	struct uroce_txn_table tables[UROCE_TXN_MAX_TABLES];
	const struct uroce_txn_schema *schema;
	bool is_same;

	if (worker == NULL)
		return NULL;
	schema = uroce_txn_worker_schema(worker);
	workload->lay_out(&(struct txn_sizes){.scale = 1, .terminals = 1}, tables);
	is_same = schema->table_count == workload->table_count;
	for (uint32_t i = 0; is_same && i < schema->table_count; i++)
		is_same = schema->tables[i].value_size == tables[i].value_size;
	if (is_same)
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
		struct uroce_txn *txn = uroce_txn_begin(audit->worker, UROCE_TXN_FASST);

		uroce_txn_range(txn, batch->table, first, count, batch->keys, batch->values,
				&batch->count);
		error = uroce_txn_commit(txn);
	} while (error == EAGAIN && clock_ns() < give_up_ns);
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
txn_check(struct txn_client *client, const struct txn_workload *workload, struct audit *audit)
{
	*audit = (struct audit){txn_create_worker(
		client->fabric,
		&(struct uroce_txn_worker_conf){client->nodes, client->conf.node_count, 1},
		workload)};
	if (audit->worker == NULL)
		return errno;
	audit->tables = uroce_txn_worker_schema(audit->worker)->tables;
	workload->check(audit);
	if (audit->failure.error == 0)
		uroce_failure_keep(&audit->failure, uroce_txn_check_replicas(audit->worker));
	uroce_txn_worker_destroy(audit->worker);
	if (audit->failure.error != EIO)
		return uroce_failure_raise(&audit->failure);
	audit_require(audit, false, "a backup differs from its primary");
	return 0;
}
