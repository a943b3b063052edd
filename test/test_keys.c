/* SPDX-License-Identifier: BSD-3-Clause */

/* Windows, re-registration, and regions at other addresses than their own. */
#include <sys/mman.h>

#include "talk.h"

#define REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

TestSuite(keys, .timeout = 120);

/* Over bytes 100 to 200 of the memory, or with `len` 0 over nothing. Returns the new key. */
static uint32_t
bind_window(struct ibv_mw *mw, uint64_t len, unsigned int access)
{
	struct ibv_mw_bind_info info = {talk.mr, TALK_IOVA + 100, len, access};
	struct ibv_send_wr wr = {.wr_id = ++talk.last_wr_id,
				 .opcode = IBV_WR_BIND_MW,
				 .send_flags = IBV_SEND_SIGNALED,
				 .bind_mw = {mw, ibv_inc_rkey(mw->rkey), info}},
			   *bad;

	if (mw->type == IBV_MW_TYPE_1) {
		cr_assert_eq(ibv_bind_mw(talk.qp, mw,
					 &(struct ibv_mw_bind){wr.wr_id, IBV_SEND_SIGNALED, info}),
			     0);
		return mw->rkey;
	}
	cr_assert_eq(ibv_post_send(talk.qp, &wr, &bad), 0);
	return mw->rkey = wr.bind_mw.rkey;
}

static void
denied(unsigned int psn, const char *packet, uint32_t key)
{
	inject("%s psn=%u rkey=%u", packet, psn, key);
	expect("NAK_ACCESS psn=%u", psn);
	raises("QP_ACCESS_ERR");
}

Test(keys, a_window_gives_its_own_range_and_rights)
{
	static const char *const outside[] = {"WRITE_ONLY at=99", "WRITE_ONLY at=193",
					      "FETCH_ADD at=104"};

	for (size_t i = 0; i < 2 * UROCE_DIM(outside); i++) {
		talk_start();
		talk.mr = uroce_reg_mr_iova(talk.pd, talk.memory, 1000, TALK_IOVA,
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
		uint32_t key = bind_window(uroce_alloc_mw(talk.pd, 1 + i % 2), 100, REMOTE);

		completes("1 SUCCESS BIND_MW");
		inject("WRITE_ONLY psn=0 at=100 len=100 rkey=%u; READ_REQUEST psn=1 at=192 rkey=%u",
		       key, key);
		expect("READ_ONLY from=192");
		denied(2, outside[i / 2], key);
		cr_assert(talk_untouched(0, 100) && talk_filled(100, 200, TALK_FILL) &&
			  talk_untouched(200, 1000));
		talk_close();
	}
}

Test(keys, type_1_is_rebound_at_will_and_holds_its_region_meanwhile)
{
	talk_start();
	struct ibv_mw *mw = uroce_alloc_mw(talk.pd, IBV_MW_TYPE_1);
	uint32_t old = bind_window(mw, 100, REMOTE);

	cr_assert_neq(bind_window(mw, 50, REMOTE), old);
	completes("1 SUCCESS; 2 SUCCESS");
	refused(EBUSY, "windows", uroce_dereg_mr(talk.mr));
	cr_assert_eq(uroce_rereg_mr(talk.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
		     IBV_REREG_MR_ERR_INPUT);
	bind_window(mw, 0, 0);
	completes("3 SUCCESS");
	denied(0, "WRITE_ONLY at=100", old);
	cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
	talk_close();
}

Test(keys, type_2_ends_by_a_local_or_a_remote_invalidate)
{
	for (int remote = 0; remote < 2; remote++) {
		talk_start();
		uint32_t key = bind_window(uroce_alloc_mw(talk.pd, IBV_MW_TYPE_2), 100,
					   REMOTE | IBV_ACCESS_ZERO_BASED);

		inject("WRITE_ONLY psn=0 va=2 rkey=%u", key);
		cr_assert(talk_filled(102, 110, TALK_FILL));
		if (remote) {
			post("RECV");
			inject("SEND_ONLY_INV psn=1 imm=%u", key);
			completes("1 SUCCESS; 2 SUCCESS RECV inv=%u", key);
		} else {
			post("LOCAL_INV key=%u", key);
			completes("1 SUCCESS; 2 SUCCESS LOCAL_INV");
		}
		denied(1 + remote, "WRITE_ONLY va=2", key);
		cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
		talk_close();
	}
}

Test(keys, type_2_serves_only_the_qp_that_bound_it)
{
	talk_start();
	uint32_t key = bind_window(uroce_alloc_mw(talk.pd, IBV_MW_TYPE_2), 100, REMOTE);

	completes("1 SUCCESS");
	talk.qp = uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
								      .recv_cq = talk.cq,
								      .qp_type = IBV_QPT_RC});
	talk_advance(IBV_QPS_RTS);
	denied(0, "WRITE_ONLY at=100", key);
	talk_close();
}

Test(keys, the_program_can_invalidate_a_window_whose_qp_has_gone)
{
	talk_start();
	uint32_t key = bind_window(uroce_alloc_mw(talk.pd, IBV_MW_TYPE_2), 100, REMOTE);

	completes("1 SUCCESS");
	cr_assert_eq(uroce_destroy_qp(talk.qp), 0);
	talk.qp = uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
								      .recv_cq = talk.cq,
								      .qp_type = IBV_QPT_RC});
	talk_advance(IBV_QPS_RTS);
	post("LOCAL_INV key=%u", key);
	completes("2 SUCCESS");
	cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
	talk_close();
}

Test(keys, a_bad_bind_or_invalidate_fails)
{
	for (int fault = 0; fault < 7; fault++) {
		talk_start();
		struct ibv_mw *mw = uroce_alloc_mw(
			fault == 0 ? uroce_alloc_pd(talk.context) : talk.pd, IBV_MW_TYPE_2);

		if (fault == 1 || fault == 2)
			talk.mr = uroce_reg_mr_iova(talk.pd, talk.memory, 1000, TALK_IOVA,
						    fault == 1 ? IBV_ACCESS_LOCAL_WRITE
							       : IBV_ACCESS_MW_BIND);
		if (fault == 3) {
			bind_window(mw, 100, REMOTE);
			completes("SUCCESS");
		}
		if (fault < 5)
			bind_window(mw, fault == 4 ? TALK_MEMORY : 100, REMOTE);
		else
			post("LOCAL_INV key=%u",
			     fault == 5 ? talk.mr->rkey
					: uroce_alloc_mw(talk.pd, IBV_MW_TYPE_1)->rkey);
		completes("MW_BIND_ERR");
		cr_assert_eq(talk_state(), IBV_QPS_ERR);
		talk_close();
	}
}

Test(keys, a_window_is_no_lkey_and_local_requests_complete_in_their_turn)
{
	talk_start();
	post("SEND_INV key=5");
	uint32_t key = bind_window(uroce_alloc_mw(talk.pd, IBV_MW_TYPE_2), 100, REMOTE);

	post("LOCAL_INV key=%u fence", key);
	expect("SEND_ONLY_INV imm=5");
	completes(NOTHING);
	/* The bind has happened, and the fenced invalidate has not. */
	inject("WRITE_ONLY psn=0 at=100 rkey=%u ack; ACK psn=0", key);
	expect("ACK");
	completes("1 SUCCESS; 2 SUCCESS; 3 SUCCESS");
	post("SEND at=100 lkey=%u",
	     bind_window(uroce_alloc_mw(talk.pd, IBV_MW_TYPE_1), 100, REMOTE));
	completes("4 SUCCESS; 5 LOC_PROT_ERR");
	talk_close();
}

Test(keys, reregistration_changes_range_rights_and_domain_or_nothing)
{
	talk_start();
	struct ibv_pd *other = uroce_alloc_pd(talk.context);
	uintptr_t moved = (uintptr_t)talk.memory + 1000;

	cr_assert_eq(uroce_rereg_mr(talk.mr,
				    IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS,
				    NULL, talk.memory, 1, IBV_ACCESS_REMOTE_WRITE),
		     IBV_REREG_MR_ERR_INPUT);
	inject("WRITE_ONLY psn=0 at=8");
	cr_assert_eq(uroce_rereg_mr(talk.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				    talk.memory + 1000, 8, 0),
		     0);
	inject("WRITE_ONLY psn=1 va=%zu", moved);
	cr_assert(talk_filled(8, 16, TALK_FILL) && talk_filled(1000, 1008, TALK_FILL));
	cr_assert_eq(uroce_rereg_mr(talk.mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0), 0);
	refused(EBUSY, "in use", uroce_dealloc_pd(other));
	cr_assert_eq(uroce_rereg_mr(talk.mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS,
				    talk.pd, NULL, 0, IBV_ACCESS_REMOTE_READ),
		     0);
	cr_assert_eq(uroce_dealloc_pd(other), 0);
	inject("READ_REQUEST psn=2 va=%zu; WRITE_ONLY psn=3 va=%zu", moved, moved);
	expect("READ_ONLY from=1000; NAK_ACCESS psn=3");
	raises("QP_ACCESS_ERR");
	talk_close();
}

Test(keys, an_atomic_needs_its_memory_aligned_and_not_only_its_address)
{
	talk_start();
	talk.mr = uroce_reg_mr(talk.pd, talk.memory + 4, 64, TALK_RIGHTS | IBV_ACCESS_ZERO_BASED);
	inject("READ_REQUEST psn=0 va=0; FETCH_ADD psn=1 va=0 add=1");
	expect("READ_ONLY from=4; NAK_INVALID psn=1");
	raises("QP_REQ_ERR");
	talk_close();
}

Test(keys, a_sparse_region_of_64_gibibytes)
{
	size_t size = (size_t)64 << 30;
	uint8_t *sparse = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	talk_start();
	talk.mr = uroce_reg_mr(talk.pd, sparse, size, TALK_RIGHTS | IBV_ACCESS_ZERO_BASED);
	cr_assert_not_null(talk.mr, "%s", uroce_last_error());
	inject("WRITE_ONLY psn=0 va=%zu", size - 8);
	cr_assert_eq(sparse[size - 1], TALK_FILL);
	talk_close();
}

Test(keys, a_hundred_thousand_regions)
{
	static struct ibv_mr *regions[100000];

	talk_start();
	for (size_t i = 0; i < UROCE_DIM(regions); i++)
		cr_assert_not_null(regions[i] =
					   uroce_reg_mr_iova(talk.pd, talk.memory + i % TALK_MEMORY,
							     1, i, TALK_RIGHTS));
	for (size_t i = 0; i < UROCE_DIM(regions); i += 2)
		cr_assert_eq(uroce_dereg_mr(regions[i]), 0);
	for (size_t i = 1, psn = 0; i < UROCE_DIM(regions); i += 998) {
		inject("READ_REQUEST psn=%zu va=%zu dma=1 rkey=%u", psn++, i, regions[i]->rkey);
		expect("READ_ONLY from=%zu", i % TALK_MEMORY);
	}
	talk_close();
}
