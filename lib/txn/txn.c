/* SPDX-License-Identifier: BSD-3-Clause */

/* A transaction's beginning and its end. */
#include "txn/owners.h"

#define CONTENTION_EWMA_WEIGHT 64 /* in transactions */

static const struct txn_protocol *const protocols[] = {
	[UROCE_TXN_HYBRID] = &uroce_txn_hybrid, [UROCE_TXN_FARM] = &uroce_txn_farm,
	[UROCE_TXN_FORD] = &uroce_txn_ford,	[UROCE_TXN_FASST] = &uroce_txn_fasst,
	[UROCE_TXN_MOTOR] = &uroce_txn_motor,	[UROCE_TXN_SNAPSHOT] = &uroce_txn_snapshot,
	[UROCE_TXN_CREST] = &uroce_txn_crest,	[UROCE_TXN_AURA] = &uroce_txn_aura,
};

struct uroce_txn *
uroce_txn_begin_among(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol,
		      uint32_t first, uint32_t end)
{
	if (protocol >= UROCE_DIM(protocols))
		return uroce_fail_null(EINVAL, "protocol %d is unknown", protocol);
	for (struct uroce_txn *txn = txn_at(worker, first); txn < txn_at(worker, end); txn++) {
		if (txn->protocol != NULL)
			continue;
		txn->protocol = protocols[protocol];
		txn->failure.error = 0;
		txn->now = (struct txn_progress){0};
		txn->more = (struct txn_extras){0};
		if (worker->has_given_up)
			txn->failure = worker->lost;
		return txn;
	}
	return uroce_fail_null(EBUSY, "the worker has its %u transactions in flight", end - first);
}

struct uroce_txn *
uroce_txn_begin(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol)
{
	return uroce_txn_begin_among(worker, protocol, 0, worker->conf.inflight);
}

static void
report(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;
	uint32_t count = 0;

	FOR_EACH_ENTRY(entry, txn) {
		const struct txn_array *array = txn_array_of(txn, entry);
		const struct txn_catalog_table *table = &worker->catalog.tables[array->table];
		uint32_t cell = entry->array - worker->layout.first_arrays[array->table];

		if (entry->is_fetched && !entry->is_signpost &&
		    !(table->is_hashed && array->is_index))
			worker->accesses[count++] = (struct uroce_txn_access){
				table->cell_sizes[1] != 0 ? entry->key * UROCE_TXN_MAX_CELLS + cell
							  : entry->key,
				entry->word & TXN_VERSION, array->table, entry->is_written};
	}
	for (const struct txn_key *key = txn->keys; key < txn->keys + txn->now.keys; key++)
		if (key->has_no_slot && !key->is_counted_as_written)
			worker->accesses[count++] =
				(struct uroce_txn_access){key->key, 0, key->table};
	worker->conf.on_commit(worker->conf.arg, worker->accesses, count);
}

/* Releases the locks that are still held, and frees the transaction. */
static void
end(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;
	bool has_conflicted = txn->failure.error == EAGAIN || txn->failure.error == ESTALE;

	(txn->protocol->release != NULL ? txn->protocol->release : uroce_txn_unlock)(txn);
	FOR_EACH_ENTRY(entry, txn)
		txn->buckets[txn_hash(txn_id_of(entry)) % TXN_BUCKETS] = NULL;
	for (const struct txn_key *key = txn->keys; key < txn->keys + txn->now.keys; key++)
		txn->key_buckets[txn_hash(txn_record_id(key->table, key->key)) % TXN_BUCKETS] =
			NULL;
	worker->stats.conflicts += has_conflicted;
	worker->contention += ((has_conflicted || txn->now.has_waited) - worker->contention) /
			      CONTENTION_EWMA_WEIGHT;
	txn->protocol = NULL;
}

static void
commit_reads(struct uroce_txn *txn)
{
	(txn->protocol->commit_reads != NULL ? txn->protocol->commit_reads
					     : uroce_txn_confirm_reads)(txn);
	/* A node that has been removed could still answer a READ, but no survivor renews a lease.
	 */
	while (txn->worker->config.number != 0 && uroce_txn_check_session(txn) &&
	       !uroce_txn_has_leases(txn->worker))
		uroce_txn_await(txn->worker, NULL);
}

int
uroce_txn_commit(struct uroce_txn *txn)
{
	bool has_committed;

	if (txn_is_active(txn) && txn->now.log_bytes != 0) {
		if (uroce_txn_take_id(txn))
			txn->protocol->commit(txn);
	} else if (txn_is_active(txn) && txn->now.session != 0) {
		commit_reads(txn);
	}
	has_committed = txn_is_active(txn) || txn->now.was_recovered_as_committed;
	txn->worker->stats.commits += has_committed;
	if (has_committed) {
		txn->failure.error = 0;
		if (txn->worker->conf.on_commit != NULL)
			report(txn);
	}
	end(txn);
	return has_committed ? 0 : uroce_failure_raise(&txn->failure);
}

int
uroce_txn_abort(struct uroce_txn *txn)
{
	end(txn);
	return txn->worker->has_given_up ? uroce_failure_raise(&txn->worker->lost) : 0;
}

void
uroce_txn_set_procedure(struct uroce_txn_worker *worker, uroce_txn_procedure *procedure, void *arg)
{
	worker->procedure = procedure;
	worker->procedure_arg = arg;
}

int
uroce_txn_run_procedure(struct uroce_txn *txn, void *data, uint32_t len)
{
	uint64_t copy[UROCE_TXN_MAX_DATA / sizeof(uint64_t)];
	int error;

	if (len != 0)
		memcpy(copy, data, len);
	if (txn->worker->procedure(txn->worker->procedure_arg, txn, copy, len) ||
	    !txn_is_active(txn))
		error = uroce_txn_commit(txn);
	else if ((error = uroce_txn_abort(txn)) == 0)
		error = uroce_fail(ECANCELED, "the procedure has rolled back");
	if (len != 0 && (error == 0 || error == ECANCELED))
		memcpy(data, copy, len);
	return error;
}

int
uroce_txn_call(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol, void *data,
	       uint32_t len)
{
	int error = EREMOTE;

	if (worker->procedure == NULL)
		return uroce_fail(EINVAL, "the worker has been given no procedure");
	if (len > UROCE_TXN_MAX_DATA)
		return uroce_fail(EINVAL, "a call has at most %d bytes of data, not %u",
				  UROCE_TXN_MAX_DATA, len);
	/* If the owner has no room for the call, it runs here after all. */
	for (bool can_be_routed = true; error == EREMOTE; can_be_routed = false) {
		struct uroce_txn *txn = uroce_txn_begin(worker, protocol);

		if (txn == NULL)
			return errno;
		txn->now.can_be_routed = can_be_routed;
		error = uroce_txn_run_procedure(txn, data, len);
		if (error == EREMOTE)
			error = uroce_txn_route_call(worker, txn->now.route - 1, data, len);
	}
	return error;
}
