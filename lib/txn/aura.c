/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Aura, built from a description of it and from Lotus: two-phase locking, with the locks in the
 * workers and not in the records. A transaction locks what it reads too, so it needs no atomic and
 * no validation. A call is sent to the worker that owns most of its locks, where they cost no
 * message.
 */
#include "txn/owners.h"

/* A new plan may be waiting for another transaction of the same thread, or for a dead worker's
 * lease. */
#define PLAN_WAIT_NS (100 * UROCE_MS)

static uint32_t
group_of(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return txn_group_of(txn_array_of(txn, entry), entry->row);
}

static uint32_t
owner_of(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return txn->worker->owners->plan.groups[group_of(txn, entry)] % UROCE_TXN_MAX_OWNERS;
}

static uint32_t
holder_of(const struct uroce_txn *txn)
{
	return txn->worker->owners->self * UROCE_TXN_MAX_INFLIGHT + txn->index;
}

static enum txn_lock_mode
mode_for(const struct txn_entry *entry)
{
	return entry->intent == UROCE_TXN_TO_READ ? TXN_SHARED : TXN_EXCLUSIVE;
}

static struct txn_sample
sample_of(struct uroce_txn *txn)
{
	struct txn_sample sample = {0};

	FOR_EACH_ENTRY(entry, txn) {
		uint32_t at = 0;

		for (sample.groups[sample.count] = group_of(txn, entry);
		     sample.groups[at] != sample.groups[sample.count];)
			at++;
		if ((sample.count += at == sample.count) == UROCE_DIM(sample.groups))
			break;
	}
	return sample;
}

static bool
await_plan(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;
	uint64_t give_up_ns = 0;

	if (worker->owners == NULL && uroce_txn_open_owners(worker) != 0)
		txn_set_aborted(txn, errno);
	while (uroce_txn_check_session(txn) && !txn_can_start_under_plan(worker)) {
		give_up_ns = give_up_ns != 0 ? give_up_ns : worker_now_ns(worker) + PLAN_WAIT_NS;
		uroce_txn_await(worker, NULL);
		if (worker->owners->refusal.error == EUSERS)
			txn_set_aborted(txn, uroce_failure_raise(&worker->owners->refusal));
		else if (worker_now_ns(worker) > give_up_ns)
			txn_conflict(txn, "a conflict: the locks are being dealt out again");
	}
	return txn_is_active(txn);
}

/* A call goes to the owner of most of the groups that it has first asked for. */
static bool
start(struct uroce_txn *txn)
{
	struct txn_owners *owners;
	uint8_t home;

	if (!await_plan(txn))
		return false;
	owners = txn->worker->owners;
	if (txn->now.can_be_routed && owners->plan.owner_count > 1) {
		const struct txn_sample sample = sample_of(txn);

		if ((home = uroce_txn_home_of(&sample, owners->plan.groups, &(uint32_t){0})) !=
		    owners->self) {
			txn->now.route = home + 1;
			txn_conflict(txn, "another worker is going to run the call");
			txn->failure.error = EREMOTE;
			return false;
		}
	}
	txn->more.plan = owners->plan.number;
	owners->users++;
	return true;
}

/* Calls those owners at once: for the wanted locks, or to release all. Returns whether all agreed.
 */
static bool
call_owners(struct uroce_txn *txn, uint32_t mask, enum txn_owner_handler handler)
{
	struct uroce_txn_worker *worker = txn->worker;
	const struct txn_owner_header header = {txn->more.plan, holder_of(txn)};
	struct txn_wait waits[UROCE_TXN_MAX_OWNERS];
	bool answers[UROCE_TXN_MAX_OWNERS], all_agree = true;

	for (uint32_t left = mask; left != 0; left &= left - 1) {
		uint32_t owner = __builtin_ctz(left), count = 0;
		const struct txn_peer *peer = uroce_txn_peer_of(worker, owner);

		FOR_EACH_WANTED(entry, txn)
		if (handler == TXN_ACQUIRE && owner_of(txn, entry) == owner)
			worker->request[count++] =
				txn_id_of(entry) << 1 | (mode_for(entry) == TXN_EXCLUSIVE);
		waits[owner].reply = &answers[owner];
		waits[owner].len = sizeof(*answers);
		uroce_txn_start_call(peer != NULL ? peer->rpc : NULL,
				     (struct uroce_rpc_call){handler, &header, worker->request,
							     sizeof(header),
							     count * sizeof(uint64_t)},
				     &waits[owner]);
		worker->stats.lock_requests += handler == TXN_ACQUIRE;
	}
	worker->stats.round_trips += mask != 0;
	for (uint32_t left = mask; left != 0; left &= left - 1) {
		uint32_t owner = __builtin_ctz(left);

		if (waits[owner].count != 0)
			uroce_txn_await(worker, &waits[owner].count);
		if (waits[owner].failure.error != 0) {
			if (handler == TXN_ACQUIRE)
				txn_set_aborted(txn, uroce_fail(EAGAIN,
								"a worker that owns some of the "
								"locks does not answer: %s",
								waits[owner].failure.reason));
			worker->owners->has_lost_locks |= txn_has_plan(worker, txn->more.plan);
			txn->more.owners &= ~(1U << owner);
		}
		all_agree &= waits[owner].failure.error == 0 && answers[owner];
	}
	return all_agree;
}

static bool
acquire(struct uroce_txn *txn)
{
	struct txn_owners *owners = txn->worker->owners;
	uint32_t others = 0;

	FOR_EACH_WANTED(entry, txn)
	{
		entry->granted = mode_for(entry);
		if (owner_of(txn, entry) != (uint32_t)owners->self)
			others |= 1U << owner_of(txn, entry);
		else if (!uroce_txn_grant(&owners->locks, holder_of(txn), txn_id_of(entry),
					  entry->granted))
			return false;
	}
	txn->more.owners |= others;
	return call_owners(txn, others, TXN_ACQUIRE);
}

static void
fetch(struct uroce_txn *txn)
{
	if (txn->more.plan == 0 && !start(txn))
		return;
	if (!acquire(txn))
		txn_conflict(txn, "a conflict: a record is locked");
	if (!uroce_txn_check_session(txn))
		return;
	FOR_EACH_WANTED(entry, txn)
	if (!entry->is_fetched)
		uroce_txn_add_read(txn, entry);
	uroce_txn_round_trip(txn);
}

/*
 * No lock is freed by a WRITE, so all copies can be written at once. But a node that is being
 * filled relies on a primary's lock bit while its backups change, so then that is set too.
 */
static void
commit(struct uroce_txn *txn)
{
	bool marks = txn->worker->has_filling_node;

	FOR_EACH_ENTRY(entry, txn)
		if (marks && entry->is_written)
			uroce_txn_add_word_op(txn, entry, TXN_WRITE)->word =
				entry->word | txn->worker->owner;
	if (marks) {
		uroce_txn_log_and_install(txn);
		return;
	}
	uroce_txn_add_log(txn);
	if (__builtin_popcount(txn->logged_nodes) > 1 && !uroce_txn_round_trip(txn))
		return;
	uroce_txn_add_commit_records(txn);
	uroce_txn_add_backups(txn);
	uroce_txn_add_primaries(txn, true);
	uroce_txn_round_trip(txn);
}

static void
commit_reads(struct uroce_txn *txn)
{
}

/* If it is cut off, its commit may be half done. Its locks then last until the nodes have recovered
 * it. */
static void
release(struct uroce_txn *txn)
{
	struct txn_owners *owners = txn->worker->owners;
	struct txn_plan_request *request;

	if (txn->more.plan == 0)
		return;
	if (!txn_is_cut_off(txn)) {
		request = &owners->next_request;
		if (request->sample_count < UROCE_DIM(request->samples))
			request->samples[request->sample_count++] = sample_of(txn);
		uroce_txn_revoke(&owners->locks, holder_of(txn));
		call_owners(txn, txn->more.owners, TXN_RELEASE);
	}
	owners->users--;
}

const struct txn_protocol uroce_txn_aura = {
	TXN_ONE_SIDED, UROCE_TXN_OWNED, .locks_early = true, fetch, commit, commit_reads, release};
