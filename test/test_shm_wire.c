/* SPDX-License-Identifier: BSD-3-Clause */

/* Lanes on the shared-memory wire: what one of them can and cannot do to the others. */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/peer.h"
#include "shm_lanes.h"

#define MINUTE (60 * UROCE_SECOND)

static void
open_three(void)
{
	shm_open_lanes(3, SHM_MEMORY);
	for (size_t i = 0; i < SHM_MEMORY; i++)
		shm_memory(1)[i] = 1 + i % 251;
}

TestSuite(shm_wire, .init = open_three, .fini = shm_close_lanes);

static bool
has_arrived(unsigned int lane, size_t length)
{
	return memcmp(shm_memory(1), shm_memory(lane), length) == 0;
}

static void
assert_nothing_was_lost(void)
{
	const struct uroce_counters *counters = shm_counters(1);

	cr_assert_eq(counters->drop_port_stalled + counters->local_ack_timeout_err, 0);
}

Test(shm_wire, a_message_longer_than_the_ring_arrives_with_no_retry)
{
	shm_post_write(shm_connect(1, 2, NULL), 2, SHM_MEMORY);
	shm_run(0);
	cr_assert(shm_completions(1, IBV_WC_SUCCESS) == 1 && has_arrived(2, SHM_MEMORY));
	cr_assert_eq(shm_counters(1)->retransmits, 0);
}

Test(shm_wire, a_full_ring_holds_back_only_the_qps_to_that_peer)
{
	struct ibv_qp *other = shm_connect(1, 3, NULL), *own = shm_connect(1, 1, NULL);

	shm_world.lanes[2].is_stopped = true;
	for (int i = 0; i < 8; i++)
		shm_post_write(shm_connect(1, 2, NULL), 2, SHM_MEMORY);
	shm_run(UROCE_MS);
	cr_assert_lt(shm_counters(1)->tx_bytes,
		     UROCE_SHM_RING_BYTES + 2 * UROCE_BURST * UROCE_MAX_FRAME);
	shm_post_write(other, 3, SHM_MEMORY);
	shm_post_write(own, 1, 64);
	shm_run(0);
	cr_assert(shm_completions(1, IBV_WC_SUCCESS) == 2 && has_arrived(3, SHM_MEMORY));

	shm_run(MINUTE);
	shm_world.lanes[2].is_stopped = false;
	shm_run(0);
	cr_assert(shm_completions(1, IBV_WC_SUCCESS) == 8 && has_arrived(2, SHM_MEMORY));
	assert_nothing_was_lost();
}

Test(shm_wire, a_request_that_a_stopped_peer_has_not_taken_spends_no_retry)
{
	shm_world.lanes[2].is_stopped = true;
	shm_post_write(shm_connect(1, 2, NULL), 2, 64);
	shm_run(MINUTE);
	shm_world.lanes[2].is_stopped = false;
	shm_run(0);
	cr_assert_eq(shm_completions(1, IBV_WC_SUCCESS), 1);
	assert_nothing_was_lost();
}

Test(shm_wire, nor_does_one_that_it_took_just_before_it_stopped)
{
	shm_post_write(shm_connect(1, 2, NULL), 2, 64);
	uroce_shm_loop_pass(&shm_world.lanes[1].shm, shm_world.now_ns);
	/* A pass sends first and then receives, so the ACK is still due. */
	uroce_shm_loop_pass(&shm_world.lanes[2].shm, shm_world.now_ns);
	shm_world.lanes[2].is_stopped = true;
	shm_run(MINUTE);
	cr_assert(has_arrived(2, 64) && shm_completions(1, IBV_WC_SUCCESS) == 0);
	shm_world.lanes[2].is_stopped = false;
	shm_run(0);
	cr_assert_eq(shm_completions(1, IBV_WC_SUCCESS), 1);
	assert_nothing_was_lost();
}

Test(shm_wire, a_qp_that_a_running_peer_has_destroyed_times_out_although_the_ring_is_never_empty)
{
	struct ibv_qp *gone, *orphan = shm_connect(1, 2, &gone), *busy = shm_connect(1, 2, NULL);
	struct ibv_wc wc = {0};

	cr_assert_eq(uroce_destroy_qp(gone), 0);
	shm_post_write(orphan, 2, 64);
	for (int ms = 0; ms < 500 && wc.status == IBV_WC_SUCCESS; ms++) {
		shm_post_write(busy, 2, 64);
		shm_world.now_ns += UROCE_MS;
		uroce_shm_loop_pass(&shm_world.lanes[2].shm, shm_world.now_ns);
		uroce_shm_loop_pass(&shm_world.lanes[1].shm, shm_world.now_ns);
		while (wc.status == IBV_WC_SUCCESS &&
		       ibv_poll_cq(shm_world.lanes[1].cq, 1, &wc) == 1)
			;
	}
	cr_assert(wc.status == IBV_WC_RETRY_EXC_ERR && wc.qp_num == orphan->qp_num);
}

Test(shm_wire, a_peer_that_has_gone_fails_the_qps_that_waited_for_it)
{
	shm_world.lanes[2].is_stopped = true;
	shm_post_write(shm_connect(1, 2, NULL), 2, SHM_MEMORY);
	shm_run(UROCE_SECOND);
	uroce_shm_unlink(&shm_world.lanes[1].shm.wire, 2);
	shm_run(UROCE_SECOND);
	cr_assert_eq(shm_completions(1, IBV_WC_RETRY_EXC_ERR), 1);
}

/* The daemon does not answer a lane that it takes to have the link already. */
static bool
ask_in_vain(struct uroce_shm_wire *wire, uint16_t peer)
{
	return true;
}

Test(shm_wire, so_does_a_peer_that_has_corrupted_its_ring)
{
	static struct uroce_shm_hooks hooks;
	struct uroce_shm_peer *peer = shm_world.lanes[1].shm.wire.by_id[2];

	hooks = *shm_world.lanes[1].shm.wire.hooks;
	hooks.request_link = ask_in_vain;
	shm_world.lanes[1].shm.wire.hooks = &hooks;
	shm_world.lanes[2].is_stopped = true;
	shm_post_write(shm_connect(1, 2, NULL), 2, SHM_MEMORY);
	shm_run(0);
	*uroce_shm_header_at(&peer->rx) = peer->rx.tag | (UROCE_MAX_FRAME + 1);
	shm_run(UROCE_SECOND);
	cr_assert(shm_completions(1, IBV_WC_RETRY_EXC_ERR) == 1 &&
		  shm_counters(1)->drop_bad_length == 1);
}

Test(shm_wire, the_last_frames_of_a_peer_that_has_gone_are_still_received)
{
	shm_world.lanes[2].is_stopped = true;
	shm_post_write(shm_connect(1, 2, NULL), 2, 500000);
	shm_run(0);
	uroce_shm_unlink(&shm_world.lanes[2].shm.wire, 1);
	shm_world.lanes[2].is_stopped = false;
	shm_run(0);
	cr_assert(has_arrived(2, 500000));
	cr_assert_null(shm_world.lanes[2].shm.wire.by_id[1]);
}

Test(shm_wire, a_lane_cannot_pose_as_the_peer_of_a_connected_qp)
{
	struct ibv_qp *victim, *impostor = shm_create_qp(1, IBV_QPT_RC);
	struct ibv_qp *true_peer = shm_connect(3, 2, &victim);

	shm_connect_to(impostor, victim);
	shm_post_write(impostor, 2, 64);
	shm_run(0);
	cr_assert(shm_counters(2)->drop_wrong_address == 1 && shm_memory(2)[0] == 0);
	shm_post_write(true_peer, 2, 64);
	shm_run(0);
	cr_assert_eq(shm_completions(3, IBV_WC_SUCCESS), 1);
}

static struct ibv_qp *
datagram_qp(unsigned int lane, unsigned int receives)
{
	const struct ibv_mr *mr = shm_world.lanes[lane].mr;
	struct ibv_qp *qp = shm_create_qp(lane, IBV_QPT_UD);
	struct ibv_recv_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)mr->addr, 8192, mr->lkey},
				 .num_sge = 1};

	shm_connect_to(qp, qp);
	while (receives-- > 0)
		cr_assert_eq(ibv_post_recv(qp, &wr, &(struct ibv_recv_wr *){NULL}), 0);
	return qp;
}

static void
post_datagrams(struct ibv_qp *qp, const struct ibv_qp *to, unsigned int count, uint32_t qkey)
{
	const struct ibv_mr *mr = shm_world.lanes[1].mr;
	struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1};
	struct ibv_send_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)mr->addr, 4096, mr->lkey},
				 .num_sge = 1,
				 .opcode = IBV_WR_SEND,
				 .wr.ud = {NULL, to->qp_num, qkey}};

	cr_assert_eq(uroce_query_gid(qp->context, 1, 0, &attr.grh.dgid), 0);
	wr.wr.ud.ah = uroce_create_ah(qp->pd, &attr);
	while (count-- > 0)
		cr_assert_eq(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL}), 0);
}

Test(shm_wire, a_datagram_must_name_a_qp_of_its_sender)
{
	struct ibv_qp *sender = datagram_qp(1, 0), *receiver = datagram_qp(2, 2);

	post_datagrams(sender, receiver, 1, UROCE_DEFAULT_QKEY);
	shm_run(0);
	cr_assert_eq(shm_completions(2, IBV_WC_SUCCESS), 1);
	shm_world.directory.owners[1] = 3;
	post_datagrams(sender, receiver, 1, UROCE_DEFAULT_QKEY);
	shm_run(0);
	cr_assert(shm_completions(2, IBV_WC_SUCCESS) == 0 &&
		  shm_counters(2)->drop_wrong_address == 1);
}

Test(shm_wire, only_a_privileged_lane_may_use_a_controlled_qkey)
{
	struct ibv_qp *qps[] = {datagram_qp(1, 0), datagram_qp(2, 2)};

	for (int i = 0; i < 2; i++)
		cr_assert_eq(uroce_modify_qp(qps[i], &(struct ibv_qp_attr){.qkey = 0x80000001},
					     IBV_QP_QKEY),
			     0);
	for (unsigned int privileged = 0; privileged < 2; privileged++) {
		shm_world.lanes[2].shm.wire.by_id[1]->is_privileged = privileged;
		post_datagrams(qps[0], qps[1], 1, 0x80000001);
		shm_run(0);
		cr_assert_eq(shm_completions(2, IBV_WC_SUCCESS), privileged);
	}
}

Test(shm_wire, datagrams_wait_for_a_stopped_peer_only_for_a_while_and_are_kept_for_it)
{
	struct ibv_qp *sender = datagram_qp(1, 0);

	shm_world.lanes[2].is_stopped = true;
	post_datagrams(sender, datagram_qp(2, 400), 400, UROCE_DEFAULT_QKEY);
	post_datagrams(sender, datagram_qp(3, 1), 1, UROCE_DEFAULT_QKEY);
	shm_run(100 * UROCE_MS);
	cr_assert_eq(shm_completions(3, IBV_WC_SUCCESS), 0);
	shm_run(UROCE_SECOND);
	cr_assert_eq(shm_completions(3, IBV_WC_SUCCESS), 1);
	shm_world.lanes[2].is_stopped = false;
	shm_run(0);
	cr_assert_eq(shm_completions(2, IBV_WC_SUCCESS), 400);
}

Test(shm_wire, a_quiet_peer_is_heard_by_its_signal_or_if_that_is_overwritten_soon_after)
{
	struct uroce_shm_wire *wire = &shm_world.lanes[2].shm.wire;
	struct ibv_qp *qp = shm_connect(1, 2, NULL);

	for (int overwritten = 0; overwritten < 2; overwritten++) {
		uint32_t word = shm_world.signals[2].word;

		cr_assert(uroce_shm_listen(wire) && uroce_shm_is_listening(wire));
		shm_post_write(qp, 2, 64);
		uroce_shm_loop_pass(&shm_world.lanes[1].shm, shm_world.now_ns);
		cr_assert_neq(shm_world.signals[2].word, word);
		if (overwritten)
			shm_world.signals[2].word = word;
		shm_run(overwritten ? UROCE_SECOND / 2 : 0);
		cr_assert_eq(shm_completions(1, IBV_WC_SUCCESS), 1);
	}
}

static size_t
resident_bytes(uint8_t *ring)
{
	static unsigned char pages[UROCE_SHM_RING_BYTES / 4096];
	size_t page = sysconf(_SC_PAGESIZE), bytes = 0;

	cr_assert_eq(mincore(ring, UROCE_SHM_RING_BYTES, pages), 0);
	for (size_t i = 0; i < UROCE_SHM_RING_BYTES / page; i++)
		bytes += (pages[i] & 1) * page;
	return bytes;
}

/* qemu-user accepts MADV_REMOVE, and does nothing. */
static bool
system_removes_pages(void)
{
	uint8_t *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool is_removed;

	cr_assert_neq(page, MAP_FAILED);
	*page = 1;
	cr_assert_eq(madvise(page, 1, MADV_REMOVE), 0);
	is_removed = *page == 0;
	munmap(page, 1);
	return is_removed;
}

Test(shm_wire, a_ring_gives_its_memory_back_once_the_lane_has_many_peers)
{
	struct uroce_shm_wire *wire = &shm_world.lanes[1].shm.wire;
	struct ibv_qp *qp = shm_connect(1, 2, NULL);

	shm_post_write(qp, 2, SHM_MEMORY);
	shm_run(0);
	cr_assert_gt(resident_bytes(shm_ring(1, 2)), UROCE_SHM_RING_BYTES / 2);
	wire->destinations += 254;
	uroce_shm_trim(wire);
	memset(shm_memory(2), 0, SHM_MEMORY);
	shm_post_write(qp, 2, SHM_MEMORY);
	shm_run(0);
	cr_assert(shm_completions(1, IBV_WC_SUCCESS) == 2 && has_arrived(2, SHM_MEMORY));
	uroce_shm_trim(wire);
	if (!system_removes_pages())
		cr_skip_test("this system ignores MADV_REMOVE");
	cr_assert_leq(resident_bytes(shm_ring(1, 2)),
		      uroce_align_up(UROCE_SHM_MIN_RING_BYTES, sysconf(_SC_PAGESIZE)));
}
