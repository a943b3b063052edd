/* SPDX-License-Identifier: BSD-3-Clause */

/* lib/conn on its own: two QPs connected by hand, a loopback connection, and the buffer pool. */
#include "cluster.h"
#include "conn/loopback.h"
#include "conn/pool.h"

#define ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define WORDS 64
#define DEPTH 8
#define MAX_OPS 32

/* Operations go from `local` on the CLIENT machine to `remote` on the target machine. */
static struct {
	enum machine target;
	struct conn_group groups[2];
	struct conn_qp *qps[2];
	struct conn own;
	struct conn_loopback *loopback;
	struct conn *conn;
	struct conn_pool pool;
	uint64_t *local, *remote;
	struct uroce_pages region;
	unsigned int errors, batches_done;
} rig;

static struct ibv_ah_attr
path_to(enum machine machine)
{
	struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};

	MUST(uroce_query_gid(cluster.fabrics[machine]->context, 1, 0, &path.grh.dgid) == 0);
	return path;
}

static void
open_memory(enum machine target)
{
	struct conn_buffer buffer;

	cluster_open(1, 1024);
	rig.target = target;
	MUST(uroce_conn_pool_open(&rig.pool, cluster.fabrics[CLIENT], 1 << 16) == 0);
	MUST(uroce_conn_pool_get(&rig.pool, WORDS * sizeof(uint64_t), &buffer));
	MUST(uroce_pages_map(cluster.fabrics[target], &rig.region, buffer.len, ACCESS, false) == 0);
	rig.local = (void *)buffer.bytes;
	rig.remote = (void *)rig.region.bytes;
}

static int
on_failure(struct conn *conn, const struct conn_qp *qp)
{
	return uroce_fail(ECONNRESET, "%s", uroce_wc_status_str(qp->failure));
}

static void
open_pair(uint32_t silence_ms)
{
	static const enum machine machines[2] = {CLIENT, SERVER};

	open_memory(SERVER);
	for (int i = 0; i < 2; i++) {
		MUST(uroce_conn_group_open(&rig.groups[i], cluster.fabrics[machines[i]],
					   &(struct conn_group_conf){DEPTH + CONN_MAX_PROBES}) ==
		     0);
		rig.qps[i] = uroce_conn_qp_create(&rig.groups[i],
						  &(struct conn_qp_conf){IBV_QPT_RC, DEPTH});
		MUST(rig.qps[i] != NULL);
	}
	for (int i = 0; i < 2; i++) {
		struct conn_params peer = conn_qp_params(rig.qps[1 - i]);
		struct ibv_ah_attr path = path_to(machines[1 - i]);

		MUST(uroce_conn_qp_connect(rig.qps[i], &path, &peer, silence_ms) == 0);
	}
	MUST(uroce_conn_init(rig.conn = &rig.own, MAX_OPS, on_failure) == 0);
}

static void
open_loopback(void)
{
	struct ibv_ah_attr path;

	open_memory(CLIENT);
	path = path_to(CLIENT);
	rig.loopback = uroce_conn_loopback_create(cluster.fabrics[CLIENT], &path, MAX_OPS, 0);
	MUST(rig.loopback != NULL);
	rig.conn = &rig.loopback->conn;
}

/* Closing the cluster fails if any verbs object is left. */
static void
close_all(void)
{
	if (rig.loopback != NULL)
		uroce_conn_loopback_destroy(rig.loopback);
	for (int i = 0; i < 2; i++)
		uroce_conn_group_close(&rig.groups[i]);
	uroce_conn_fini(&rig.own);
	uroce_conn_pool_close(&rig.pool);
	uroce_pages_unmap(cluster.fabrics[rig.target], &rig.region);
	cluster_close();
}

/* Does what a connection's owner does in a poll. */
static bool
is_idle_after_poll(void)
{
	if (rig.loopback != NULL) {
		uroce_conn_loopback_poll(rig.loopback);
	} else {
		uroce_conn_group_poll(&rig.groups[0]);
		uroce_conn_submit(rig.conn, rig.qps[0]);
		uroce_conn_group_flush(&rig.groups[0]);
	}
	return rig.conn->outstanding == 0;
}

static struct conn_op
word_op(enum ibv_wr_opcode opcode, int local, int remote)
{
	return (struct conn_op){opcode,
				conn_pool_sge(&rig.pool, &rig.local[local], sizeof(uint64_t)),
				(uintptr_t)&rig.remote[remote], rig.region.mr->rkey};
}

static void
count_error(struct conn_batch *batch, int error)
{
	rig.errors++;
}

static void
count_batch(struct conn_batch *batch)
{
	rig.batches_done++;
}

#define NEW_BATCH ((struct conn_batch){count_error, count_batch})

static void
add(struct conn_batch *batch, struct conn_op op)
{
	MUST(uroce_conn_batch_add(batch, rig.conn, &op) == 0);
}

static void
check_every_operation(void)
{
	struct conn_op fetch_add = word_op(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
	struct conn_op cas = word_op(IBV_WR_ATOMIC_CMP_AND_SWP, 2, 0);
	struct conn_op masked = word_op(IBV_WR_ATOMIC_CMP_AND_SWP, 3, 0);
	struct conn_batch batch = NEW_BATCH;

	rig.local[0] = 40;
	fetch_add.compare_add = 2;
	cas.compare_add = 42;
	cas.swap = 7;
	masked.swap = masked.swap_mask = masked.compare_add_mask = 0x100;
	add(&batch, word_op(IBV_WR_RDMA_WRITE, 0, 0));
	add(&batch, fetch_add);
	add(&batch, cas);
	add(&batch, masked);
	add(&batch, word_op(IBV_WR_RDMA_READ, 4, 0));
	RUN_UNTIL(is_idle_after_poll());
	cr_assert_arr_eq(rig.local, ((uint64_t[]){40, 40, 42, 7, 0x107}), 5 * sizeof(uint64_t));
	cr_assert(rig.batches_done == 1 && rig.errors == 0 && batch.error == 0);
}

Test(conn, a_batch_runs_in_order_under_one_doorbell)
{
	open_pair(0);
	check_every_operation();
	cr_assert_eq(rig.groups[0].doorbells, 1);
	close_all();
}

Test(conn, only_the_last_operation_of_each_batch_is_signalled)
{
	struct conn_batch batches[2] = {NEW_BATCH, NEW_BATCH};

	open_pair(0);
	for (int i = 0; i < 6; i++)
		add(&batches[i / 3], word_op(IBV_WR_RDMA_WRITE, i, i));
	is_idle_after_poll();
	cluster_run_ms(1);
	cr_assert_eq(uroce_conn_group_poll(&rig.groups[0]), 2);
	cr_assert(rig.batches_done == 2 && rig.groups[0].doorbells == 1);
	close_all();
}

Test(conn, operations_wait_for_the_send_queue_and_are_refused_past_the_limit)
{
	struct conn_batch batch = NEW_BATCH;
	struct conn_op extra;

	open_pair(0);
	for (int i = 0; i < MAX_OPS; i++) {
		cr_assert(conn_has_room(rig.conn, MAX_OPS - i));
		rig.local[i] = i + 1;
		add(&batch, word_op(IBV_WR_RDMA_WRITE, i, i));
	}
	extra = word_op(IBV_WR_RDMA_READ, 0, 0);
	cr_assert_not(conn_has_room(rig.conn, 1));
	ASSERT_FAILS(uroce_conn_batch_add(&batch, rig.conn, &extra), EAGAIN, "too many");
	RUN_UNTIL(is_idle_after_poll());
	cr_assert_arr_eq(rig.remote, rig.local, MAX_OPS * sizeof(uint64_t));
	cr_assert(rig.batches_done == 1 && batch.error == 0);
	cr_assert_eq(rig.groups[0].doorbells, MAX_OPS / DEPTH);
	close_all();
}

/* The first WRITE is executed, the second has a bad key, and the rest are flushed. */
static void
check_a_failure(int count, unsigned int errors)
{
	struct conn_batch batch = NEW_BATCH;

	rig.local[0] = 1;
	for (int i = 0; i < count; i++) {
		struct conn_op op = word_op(IBV_WR_RDMA_WRITE, 0, i);

		op.rkey += i == 1;
		add(&batch, op);
	}
	RUN_UNTIL(is_idle_after_poll());
	cr_assert(rig.remote[0] == 1 && rig.remote[1] == 0 && rig.remote[count - 1] == 0);
	cr_assert(rig.errors == errors && rig.batches_done == 1 && batch.error == ECONNRESET);
	rig.errors = rig.batches_done = 0;
}

Test(conn, a_failure_ends_every_later_operation_once)
{
	open_pair(0);
	check_a_failure(2 * DEPTH, 2 * DEPTH - 1);
	cr_assert_eq(rig.qps[0]->failure, IBV_WC_REM_ACCESS_ERR);
	close_all();
}

static void
start_again(void *arg, int error, const void *local, uint32_t len)
{
	MUST(error == ESTALE && strcmp(uroce_last_error(), "a reason") == 0);
	uroce_set_error(EIO, "something else");
	add(arg, word_op(IBV_WR_RDMA_READ, 0, 0));
}

Test(conn, cancelling_spares_what_the_callbacks_start)
{
	struct conn_batch batch = NEW_BATCH;
	struct conn_op op;

	open_pair(0);
	op = word_op(IBV_WR_RDMA_READ, 0, 0);
	for (int i = 0; i < MAX_OPS; i++)
		MUST(uroce_conn_start(rig.conn, &op, start_again, &batch) == 0);
	uroce_conn_cancel(rig.conn, uroce_conn_count_waiting(rig.conn),
			  &(struct uroce_failure){ESTALE, "a reason"});
	cr_assert_eq(batch.outstanding, MAX_OPS);
	RUN_UNTIL(is_idle_after_poll());
	cr_assert(rig.batches_done == 1 && rig.errors == 0);
	close_all();
}

Test(conn, a_probe_recovers_a_lost_last_packet_long_before_the_timeout)
{
	struct conn_batch batch = NEW_BATCH;

	cluster_tuning = "early_retry=0";
	open_pair(60000);
	add(&batch, word_op(IBV_WR_RDMA_WRITE, 0, 0));
	uroce_sim_link(cluster.hosts[CLIENT])->cut = true;
	is_idle_after_poll();
	cluster_run_ms(1);
	uroce_sim_link(cluster.hosts[CLIENT])->cut = false;
	for (int tick = 0; tick < 2; tick++) {
		cr_assert_not(is_idle_after_poll());
		uroce_conn_group_tick(&rig.groups[0]);
		cluster_run_ms(CONN_TICK_MS);
	}
	cr_assert(is_idle_after_poll() && batch.error == 0);
	close_all();
}

Test(conn, a_closed_qp_is_freed_only_after_its_operations_have_ended)
{
	struct conn_batch batch = NEW_BATCH;

	open_pair(0);
	add(&batch, word_op(IBV_WR_RDMA_READ, 0, 0));
	is_idle_after_poll();
	uroce_conn_qp_close(rig.qps[0]);
	for (int tick = 0; tick < 3; tick++)
		uroce_conn_group_tick(&rig.groups[0]);
	cr_assert_not(LIST_EMPTY(&rig.groups[0].closing));
	uroce_conn_group_drain(&rig.groups[0]);
	uroce_conn_group_tick(&rig.groups[0]);
	cr_assert(LIST_EMPTY(&rig.groups[0].closing) && batch.error == ECONNRESET);
	close_all();
}

Test(conn, a_loopback_connection_replaces_its_qp_after_a_failure)
{
	open_loopback();
	/* The QP is its own responder, so it fails before it can acknowledge the first WRITE. */
	check_a_failure(3, 3);
	check_every_operation();
	close_all();
}

Test(conn, destroying_a_loopback_connection_cancels_posted_and_waiting_operations)
{
	struct conn_batch batch = NEW_BATCH;

	open_loopback();
	add(&batch, word_op(IBV_WR_RDMA_READ, 0, 0));
	is_idle_after_poll();
	add(&batch, word_op(IBV_WR_RDMA_READ, 1, 1));
	close_all();
	cr_assert(rig.errors == 2 && rig.batches_done == 1 && batch.error == ECANCELED);
}

Test(conn, a_pool_refuses_when_full_and_takes_each_buffer_back_once)
{
	struct conn_buffer buffers[4] = {0}, whole = {0};
	struct conn_pool pool;

	cluster_open(1, 1024);
	MUST(uroce_conn_pool_open(&pool, cluster.fabrics[CLIENT], 4096) == 0);
	for (int i = 0; i < 4; i++) {
		cr_assert(uroce_conn_pool_get(&pool, 1000, &buffers[i]));
		cr_assert_eq((uintptr_t)buffers[i].bytes % UROCE_CACHE_LINE, 0);
		memset(buffers[i].bytes, i, buffers[i].len);
	}
	cr_assert(!uroce_conn_pool_get(&pool, 1, &whole) && whole.bytes == NULL);
	for (int i = 0; i < 4; i++) {
		cr_assert(buffers[i].bytes[0] == i && buffers[i].bytes[999] == i);
		uroce_conn_pool_put(&pool, &buffers[i]);
		uroce_conn_pool_put(&pool, &buffers[i]);
	}
	cr_assert(uroce_conn_pool_get(&pool, 4096, &whole) && whole.bytes == pool.pages.bytes);
	cr_assert_not(uroce_conn_pool_get(&pool, 1, &buffers[0]));
	uroce_conn_pool_close(&pool);
	cr_assert_not(conn_pool_is_open(&pool));
	cluster_close();
}
