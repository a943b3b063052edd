/* SPDX-License-Identifier: BSD-3-Clause */

/* What a program sees of transactions, in every protocol. */
#include "txn/node.h"
#include "txn_rig.h"

#define NUMBER(value) (&(int64_t){value})

static void
use_table(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol, enum table table)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, protocol);
	uint64_t keys[8];
	int64_t values[8];
	uint32_t found;

	ASSERT_FAILS(uroce_txn_read(txn, table, 3, values), ENOENT, "no key 3");
	MUST(uroce_txn_write(txn, table, 3, NUMBER(1)) == ENOENT);
	MUST(uroce_txn_delete(txn, table, UINT64_MAX) == ENOENT);
	for (int key = 3; key < 7; key++)
		MUST(uroce_txn_insert(txn, table, key, NUMBER(key * 10)) == 0);
	ASSERT_FAILS(uroce_txn_insert(txn, table, 3, NUMBER(0)), EEXIST, "key 3 already");
	MUST(uroce_txn_read(txn, table, 4, values) == 0 && values[0] == 40);
	MUST(uroce_txn_commit(txn) == 0);

	txn = uroce_txn_begin(worker, protocol);
	MUST(uroce_txn_write(txn, table, 3, NUMBER(99)) == 0 && uroce_txn_abort(txn) == 0);

	txn = uroce_txn_begin(worker, protocol);
	MUST(uroce_txn_delete(txn, table, 4) == 0 &&
	     uroce_txn_write(txn, table, 5, NUMBER(5)) == 0);
	MUST(uroce_txn_commit(txn) == 0);

	txn = uroce_txn_begin(worker, protocol);
	MUST(uroce_txn_range(txn, table, 0, 8, keys, values, &found) == 0 && found == 3);
	MUST(memcmp(keys, (uint64_t[]){3, 5, 6}, 3 * sizeof(*keys)) == 0);
	MUST(memcmp(values, (int64_t[]){30, 5, 60}, 3 * sizeof(*values)) == 0);
	for (uint32_t i = 0; i < found; i++)
		MUST(uroce_txn_delete(txn, table, keys[i]) == 0);
	MUST(uroce_txn_commit(txn) == 0);
}

Test(txn, every_call_in_every_protocol_on_every_kind_of_cluster)
{
	for (uint32_t kind = 0; kind < 12; kind++) {
		struct uroce_txn_worker *worker;

		rig_open((struct rig_conf){kind % 3 + 1, kind % 3 + 1, kind / 3 % 2});
		worker = WORKER(.plain_atomics = kind / 6);
		for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
			use_table(worker, protocol, ACCOUNTS);
			use_table(worker, protocol, NAMES);
		}
		MUST(uroce_txn_check_replicas(worker) == 0);
		cr_assert_eq(uroce_txn_node_stats(cluster.nodes[0])->loopback_ops != 0,
			     rig.loopback);
		cluster_close();
	}
}

Test(txn, every_call_on_every_kind_of_table_in_every_format)
{
	for (int i = 0; i < 4 * ALL_PROTOCOLS; i++) {
		rig_open((struct rig_conf){i % 2 * 2 + 1, i % 2 * 2 + 1, .protocol = i / 4, true});
		struct uroce_txn_worker *worker = WORKER(.plain_atomics = i / 2 % 2);

		for (int again = 0; again < 2; again++) {
			use_table(worker, i / 4, ACCOUNTS);
			use_table(worker, i / 4, NAMES);
			use_table(worker, i / 4, TREE);
		}
		MUST(uroce_txn_check_replicas(worker) == 0);
		cluster_close();
	}
}

Test(txn, a_phantom_aborts_the_reader_of_its_range)
{
	rig_open((struct rig_conf){2});
	struct uroce_txn_worker *reader = WORKER(0), *writer = WORKER(0);

	for (int i = 0; i < 2 * PROTOCOLS; i++) {
		struct uroce_txn *txn = uroce_txn_begin(reader, i / 2);
		uint32_t found;

		MUST(uroce_txn_range(txn, i % 2, i * 5, 5, NULL, NULL, &found) == 0 && found == 0);
		MUST(uroce_txn_insert(txn, ACCOUNTS, 1000, NUMBER(found)) == 0);
		set(writer, i % 2, i * 5 + 2, 1);
		ASSERT_FAILS(uroce_txn_commit(txn), EAGAIN, "conflict");
		MUST(get(writer, ACCOUNTS, 1000) == -1);
	}
	cluster_close();
}

Test(txn, a_transaction_does_not_conflict_with_its_own_inserts)
{
	for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
		rig_open((struct rig_conf){2});
		struct uroce_txn_worker *worker = WORKER(0);
		struct uroce_txn *txn = uroce_txn_begin(worker, protocol);
		uint32_t found;

		MUST(uroce_txn_range(txn, NAMES, 1000, 300, NULL, NULL, &found) == 0);
		uroce_txn_want(txn, NAMES, 0, NAME_COUNT / 2, UROCE_TXN_TO_INSERT);
		for (int key = 0; key < NAME_COUNT; key++)
			uroce_txn_insert(txn, NAMES, key, NULL);
		MUST(uroce_txn_commit(txn) == 0 && get(worker, NAMES, 5) == 0);
		cluster_close();
	}
}

Test(txn, write_skew_is_refused_between_any_two_protocols)
{
	rig_open((struct rig_conf){2});
	struct uroce_txn_worker *workers[] = {WORKER(0), WORKER(0)};

	for (int pair = 0; pair < PROTOCOLS * PROTOCOLS; pair++) {
		struct uroce_txn *txns[2];
		int commits = 0;

		set(workers[0], ACCOUNTS, 0, 1);
		set(workers[0], ACCOUNTS, 1, 1);
		txns[0] = uroce_txn_begin(workers[0], pair / PROTOCOLS);
		txns[1] = uroce_txn_begin(workers[1], pair % PROTOCOLS);
		for (int i = 0; i < 2; i++)
			uroce_txn_read(txns[i], ACCOUNTS, 1 - i, NULL);
		for (int i = 0; i < 2; i++)
			uroce_txn_write(txns[i], ACCOUNTS, i, NUMBER(0));
		for (int i = 0; i < 2; i++)
			commits += uroce_txn_commit(txns[i]) == 0;
		MUST(commits < 2);
		MUST(get(workers[0], ACCOUNTS, 0) + get(workers[0], ACCOUNTS, 1) == 2 - commits);
	}
	cluster_close();
}

/* Of the commit of a transaction that has read `count` records, and written as many others. */
static uint64_t
doorbells_for(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol, uint32_t count)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, protocol);
	uint64_t before;

	uroce_txn_want(txn, ACCOUNTS, 1000, count, UROCE_TXN_TO_READ);
	uroce_txn_want(txn, ACCOUNTS, 0, count, UROCE_TXN_TO_INSERT);
	for (uint32_t key = 0; key < count; key++)
		if (uroce_txn_insert(txn, ACCOUNTS, key, NUMBER(1)) == EEXIST)
			uroce_txn_write(txn, ACCOUNTS, key, NUMBER(1));
	before = uroce_txn_worker_stats(worker)->doorbells;
	MUST(uroce_txn_commit(txn) == 0);
	return uroce_txn_worker_stats(worker)->doorbells - before;
}

Test(txn, a_commit_of_ford_rings_three_doorbells_to_a_node_and_farm_one_for_each_step)
{
	rig_open((struct rig_conf){3, 3});
	struct uroce_txn_worker *worker = WORKER(0);

	set(worker, ACCOUNTS, 0, 0);
	cr_assert_eq(doorbells_for(worker, UROCE_TXN_FORD, 3), 3 * 3);
	cr_assert_eq(doorbells_for(worker, UROCE_TXN_FORD, 512), 3 * 3);
	/*
	 * For each record a lock, a validation, three writes and an unlock; then the log and the
	 * commit records.
	 */
	cr_assert_eq(doorbells_for(worker, UROCE_TXN_FARM, 10), 10 * 6 + 2 * 3);
	cluster_close();
}

Test(txn, limits_have_errors_of_their_own_and_commit_nothing)
{
	rig_open((struct rig_conf){2, 2});
	struct uroce_txn_worker *worker = WORKER(0);
	struct uroce_txn *txn;
	uint64_t key;

	for (int i = 0; i < 5 * PROTOCOLS; i++) {
		static const int errors[] = {ENOSPC, ENOSPC, E2BIG, E2BIG, EINVAL};
		static const char *const words[] = {"no room for key 2000", "made for 60 keys",
						    "1024 records", "63 KiB", "no table 3"};
		int kind = i % 5;

		txn = uroce_txn_begin(worker, i / 5);
		MUST(uroce_txn_insert(txn, ACCOUNTS, 0, NUMBER(1)) == 0);
		if (kind == 0)
			uroce_txn_insert(txn, ACCOUNTS, ACCOUNT_COUNT, NUMBER(1));
		for (key = 0; kind == 1 && uroce_txn_insert(txn, NAMES, key, NUMBER(1)) == 0;)
			key++;
		MUST(kind != 1 || key >= NAME_COUNT);
		if (kind == 2)
			uroce_txn_want(txn, ACCOUNTS, 0, UINT32_MAX, UROCE_TXN_TO_READ);
		for (key = 0; kind == 3 && key < 16; key++)
			uroce_txn_insert(txn, PAGES, key, noise(key, UROCE_TXN_MAX_VALUE));
		if (kind == 4)
			uroce_txn_read(txn, 3, 0, NULL);
		MUST(uroce_txn_begin(worker, UROCE_TXN_FORD) == NULL && errno == EBUSY);
		ASSERT_FAILS(uroce_txn_commit(txn), errors[kind], words[kind]);
		MUST(get(worker, ACCOUNTS, 0) == -1 && get(worker, NAMES, 0) == -1 &&
		     get(worker, PAGES, 0) == -1);
	}
	cluster_close();
}

Test(txn, the_largest_transaction_commits)
{
	static uint8_t page[UROCE_TXN_MAX_VALUE];

	for (int i = 0; i < 2 * PROTOCOLS; i++) {
		rig_open((struct rig_conf){i % 2 * 2 + 1, i % 2 * 2 + 1, i % 2});
		struct uroce_txn_worker *worker = WORKER(0);
		struct uroce_txn *txn = uroce_txn_begin(worker, i / 2);

		uroce_txn_want(txn, ACCOUNTS, 0, UROCE_TXN_MAX_RECORDS - 48, UROCE_TXN_TO_UPDATE);
		uroce_txn_want(txn, PAGES, 0, 48, UROCE_TXN_TO_READ);
		for (int key = 0; key < 15; key++)
			uroce_txn_insert(txn, PAGES, key, noise(key, sizeof(page)));
		MUST(uroce_txn_commit(txn) == 0);
		txn = uroce_txn_begin(worker, i / 2);
		for (int key = 0; key < 15; key++)
			MUST(uroce_txn_read(txn, PAGES, key, page) == 0 &&
			     memcmp(page, noise(key, sizeof(page)), sizeof(page)) == 0);
		MUST(uroce_txn_commit(txn) == 0 && uroce_txn_check_replicas(worker) == 0);
		cluster_close();
	}
}

static int
define(uint32_t nodes, uint32_t replicas, struct uroce_txn_table table)
{
	return uroce_txn_define(cluster.fabrics[CLIENT], node_addresses, nodes,
				&(struct uroce_txn_schema){&table, 1, replicas});
}

static int
try_worker(const struct uroce_txn_address *nodes, uint32_t count)
{
	return uroce_txn_worker_create(cluster.fabrics[CLIENT],
				       &(struct uroce_txn_worker_conf){nodes, count, 1}) == NULL
		       ? errno
		       : 0;
}

Test(txn, a_bad_definition_or_worker_is_refused_and_the_data_stays)
{
	const struct uroce_txn_address first = node_addresses[0], second = node_addresses[1];

	rig_open((struct rig_conf){2});
	struct uroce_txn_worker *worker = WORKER(0);

	set(worker, ACCOUNTS, 1, 7);
	ASSERT_FAILS(define(2, 1, (struct uroce_txn_table){1}), EBUSY, "has 1 workers");
	pause_worker(worker);
	uroce_txn_worker_destroy(worker);
	ASSERT_FAILS(define(2, 3, (struct uroce_txn_table){1}), EINVAL, "not 3 on 2");
	ASSERT_FAILS(define(2, 1, (struct uroce_txn_table){1, 4073}), EINVAL, "4072");
	ASSERT_FAILS(define(2, 1, (struct uroce_txn_table){1 << 30}), ENOSPC, "node 0 has 64");
	ASSERT_FAILS(define(3, 1, (struct uroce_txn_table){1}), ECONNREFUSED, "11421");
	ASSERT_FAILS(define(2, 1, (struct uroce_txn_table){9, 8, 2, true}), EINVAL, "no blocks");
	ASSERT_FAILS(try_worker(&first, 1), EINVAL, "node 0 of 2");
	ASSERT_FAILS(try_worker((struct uroce_txn_address[]){second, first}, 2), EINVAL,
		     "as node 1");
	ASSERT_FAILS(try_worker((struct uroce_txn_address[]){first, first}, 2), EINVAL, "twice");
	RUN_UNTIL(joined_workers() == 0);
	for (int i = 0; i < 6; i++)
		MUST(get(WORKER(0), ACCOUNTS, 1) == 7);
	ASSERT_FAILS(try_worker(node_addresses, 2), EUSERS, "6 workers");
	cluster_close();
}

static int
tell(struct uroce_rpc_client *client, enum txn_handler handler, const void *bytes, uint32_t len)
{
	return uroce_rpc_call(client, &(struct uroce_rpc_call){handler, bytes, .len = len}, NULL,
			      &(uint32_t){0});
}

/* As when one of them is named 127.0.0.1, which the simulator does not have. */
Test(txn, a_node_that_would_take_itself_for_another_lets_no_worker_in)
{
	const struct txn_definition definition = {
		{7,
		 2,
		 1,
		 1,
		 .tables = {{1, 8, 1}},
		 {{SERVER_ADDRESS, UROCE_TXN_PORT}, {SERVER_ADDRESS, UROCE_TXN_PORT}}}};

	rig_open((struct rig_conf){2});
	struct uroce_rpc_client *client =
		add_rpc_client((struct uroce_rpc_client_conf){.port = UROCE_TXN_PORT});

	MUST(tell(client, TXN_DEFINE, &definition, sizeof(definition)) == 0);
	ASSERT_FAILS(tell(client, TXN_CHECK_MEMBERS, &(struct txn_identity){7},
			  sizeof(struct txn_identity)),
		     ENXIO, "node 0 cannot reach node 1");
	ASSERT_FAILS(try_worker(node_addresses, 2), ENODATA, "no tables");
	cluster_close();
}

Test(txn, a_node_recovers_a_worker_over_its_loopback_qp_with_no_session_to_itself)
{
	rig_open((struct rig_conf){1, 1, .loopback = true});
	const struct uroce_rpc_server_stats *rpc = uroce_rpc_server_stats(cluster.nodes[0]->rpc);
	const struct uroce_txn_node_stats *stats = uroce_txn_node_stats(cluster.nodes[0]);
	struct uroce_txn_worker *worker = WORKER(0);

	MUST(uroce_txn_insert(uroce_txn_begin(worker, UROCE_TXN_FASST), ACCOUNTS, 0, NULL) == 0);
	cr_assert(stats->loopback_ops == 1 && rpc->clients == 1);
	pause_worker(worker);
	uroce_txn_worker_destroy(worker);
	RUN_UNTIL(stats->recoveries == 1);
	cr_assert(stats->freed_locks == 1 && stats->loopback_ops == 2 && rpc->clients == 0);
	cluster_close();
}

static int
execute(struct uroce_rpc_client *client, uint32_t worker_slot, struct txn_wire_op op, uint32_t cut)
{
	struct {
		struct txn_batch_header batch;
		struct txn_wire_op op;
		uint64_t payload;
	} request = {{worker_slot}, op, 1};
	uint8_t reply[64];

	return uroce_rpc_call(
		client,
		&(struct uroce_rpc_call){TXN_EXECUTE, &request, .len = sizeof(request) - cut},
		reply, &(uint32_t){sizeof(reply)});
}

Test(txn, malformed_batches_are_refused_and_a_damaged_record_is_noticed)
{
	struct txn_join_reply reply;
	struct uroce_txn *txn;

	rig_open((struct rig_conf){2, 2});
	struct uroce_txn_worker *worker = WORKER(0);
	struct uroce_rpc_client *client =
		add_rpc_client((struct uroce_rpc_client_conf){.port = UROCE_TXN_PORT});
	struct txn_wire_op write = {0, TXN_WORD, TXN_WRITE};

	ASSERT_FAILS(execute(client, 0, write, 0), ECONNRESET, "has not joined");
	MUST(uroce_rpc_call(client,
			    &(struct uroce_rpc_call){TXN_JOIN, &(struct txn_worker_id){0},
						     .len = sizeof(struct txn_worker_id)},
			    &reply, &(uint32_t){sizeof(reply)}) == 0);
	for (uint32_t cut = 1; cut < sizeof(write) + TXN_WORD; cut++)
		ASSERT_FAILS(execute(client, 1, write, cut), EPROTO, "malformed");
	ASSERT_FAILS(execute(client, 1, (struct txn_wire_op){-8, 8, TXN_WRITE}, 0), EPROTO,
		     "region");
	ASSERT_FAILS(execute(client, 1, (struct txn_wire_op){0, 8, TXN_WRITE, 3}, 0), EPROTO,
		     "region");
	ASSERT_FAILS(execute(client, 1, (struct txn_wire_op){0, 8, 9}, 0), EPROTO, "malformed");
	set(worker, ACCOUNTS, 0, 5);
	MUST(uroce_txn_check_replicas(worker) == 0 && execute(client, 1, write, 0) == 0);
	uroce_txn_read(txn = uroce_txn_begin(worker, UROCE_TXN_FARM), ACCOUNTS, 0, NULL);
	ASSERT_FAILS(uroce_txn_commit(txn), EAGAIN, "changed as it was read");
	ASSERT_FAILS(uroce_txn_check_replicas(worker), EIO, "differs");
	cluster_close();
}
