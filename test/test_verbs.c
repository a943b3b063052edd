/* SPDX-License-Identifier: BSD-3-Clause */

/* Wrong arguments get the errno that verbs programs expect, and a reason. */
#include <sys/mman.h>
#include <unistd.h>

#include "talk.h"
#include "verbs/objects.h"

TestSuite(verbs, .timeout = 120);

static struct ibv_qp *
create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	return uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
								   .recv_cq = talk.cq,
								   .qp_type = type,
								   .cap = cap});
}

Test(verbs, creation_names_what_is_wrong)
{
	talk_open();
	struct ibv_context *other = uroce_sim_open(talk.host, 0, NULL);
	struct ibv_cq *foreign = uroce_create_cq(other, 1, NULL, NULL, 0);

	refused_null(EINVAL, "max_send_wr is 32769",
		     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_wr = 32769}));
	refused_null(EINVAL, "max_recv_wr",
		     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){.max_recv_wr = UINT32_MAX}));
	refused_null(EINVAL, "max_send_sge",
		     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_sge = 17}));
	refused_null(EINVAL, "max_recv_sge",
		     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){.max_recv_sge = 17}));
	refused_null(EINVAL, "max_inline_data is 977, above the limit of 976",
		     create_qp(IBV_QPT_RC, (struct ibv_qp_cap){.max_inline_data = 977}));
	refused_null(EOPNOTSUPP, "raw packet",
		     create_qp(IBV_QPT_RAW_PACKET, (struct ibv_qp_cap){0}));
	refused_null(EINVAL, "QP type 258", create_qp(258, (struct ibv_qp_cap){0}));
	refused_null(EINVAL, "no CQ",
		     uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC}));
	refused_null(EINVAL, "no CQ",
		     uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC,
									 .send_cq = foreign,
									 .recv_cq = foreign}));
	refused_null(EINVAL, "cqe is 0", uroce_create_cq(talk.context, 0, NULL, NULL, 0));
	refused_null(EINVAL, "cqe is 4194305",
		     uroce_create_cq(talk.context, UROCE_MAX_CQE + 1, NULL, NULL, 0));
	refused_null(EINVAL, "comp_vector", uroce_create_cq(talk.context, 1, NULL, NULL, 1));
	refused_null(EINVAL, "max_wr", uroce_create_srq(talk.pd, &(struct ibv_srq_init_attr){0}));
	refused_null(EINVAL, "type 1 or 2", uroce_alloc_mw(talk.pd, 3));
	refused(EINVAL, "no port 2", uroce_query_port(talk.context, 2, &(struct ibv_port_attr){0}));
	refused(EINVAL, "GID index 16", uroce_query_gid(talk.context, 1, 16, &(union ibv_gid){0}));
	refused(EINVAL, "is empty", uroce_query_endpoint(talk.qp, 1, &(struct uroce_endpoint){0}));
	refused(ENOENT, "'nope'", uroce_query_counter(talk.context, "nope", &(uint64_t){0}));
	cr_assert_not_null(create_qp(IBV_QPT_RC, (struct ibv_qp_cap){32768, 32768, 16, 16, 976}));
	cr_assert_eq(uroce_close_device(other), 0);
	talk_close();
}

Test(verbs, registration_checks_the_rights_and_the_mapping)
{
	size_t page = sysconf(_SC_PAGESIZE), size = 64 * page;
	uint8_t *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	talk_open();
	refused_null(EINVAL, "IBV_ACCESS_LOCAL_WRITE",
		     uroce_reg_mr(talk.pd, memory, 8, IBV_ACCESS_REMOTE_WRITE));
	refused_null(EINVAL, "unknown access", uroce_reg_mr(talk.pd, memory, 8, 1 << 12));
	refused_null(EINVAL, "wrap", uroce_reg_mr(talk.pd, memory, SIZE_MAX, 0));
	refused_null(EINVAL, "wrap", uroce_reg_mr_iova(talk.pd, memory, 8, UINT64_MAX - 6, 0));
	refused_null(EFAULT, "not mapped", uroce_reg_mr(talk.pd, NULL, 8, 0));
	cr_assert_not_null(
		uroce_reg_mr(talk.pd, memory, size, TALK_RIGHTS | IBV_ACCESS_RELAXED_ORDERING));

	cr_assert_eq(mprotect(memory + page, page, PROT_READ), 0);
	refused_null(EFAULT, "not writable",
		     uroce_reg_mr(talk.pd, memory + 1, page, IBV_ACCESS_LOCAL_WRITE));
	refused_null(EFAULT, "not writable",
		     uroce_reg_mr(talk.pd, memory, size, IBV_ACCESS_LOCAL_WRITE));
	cr_assert_not_null(uroce_reg_mr(talk.pd, memory, size, IBV_ACCESS_REMOTE_READ));
	uint8_t *empty_file =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);

	refused_null(EFAULT, "beyond its file",
		     uroce_reg_mr(talk.pd, empty_file, page, TALK_RIGHTS));
	refused_null(EFAULT, "beyond its file",
		     uroce_reg_mr(talk.pd, empty_file, size, TALK_RIGHTS));
	cr_assert_eq(munmap(memory + page, page), 0);
	refused_null(EFAULT, "not mapped", uroce_reg_mr(talk.pd, memory, size, 0));
	talk_close();
}

Test(verbs, what_is_in_use_is_not_destroyed)
{
	talk_open(.srq = true);
	refused(EBUSY, "protection domain is still in use", uroce_dealloc_pd(talk.pd));
	refused(EBUSY, "CQ is still in use", uroce_destroy_cq(talk.cq));
	refused(EBUSY, "SRQ is still in use", uroce_destroy_srq(talk.srq));
	refused(EBUSY, "channel is still in use", uroce_destroy_comp_channel(talk.channel));
	cr_assert(uroce_destroy_qp(talk.qp) == 0 && uroce_destroy_srq(talk.srq) == 0 &&
		  uroce_destroy_ah(talk.ah) == 0);
	cr_assert(uroce_dereg_mr(talk.mr) == 0 && uroce_dealloc_pd(talk.pd) == 0);
	talk_close();
}

Test(verbs, a_bad_request_is_refused_at_once_and_the_qp_goes_on)
{
	talk_open();
	refused(EINVAL, "RESET", try_post("RECV"));
	talk_advance(IBV_QPS_RTR);
	refused(EINVAL, "in RTR", try_post("SEND"));
	talk_advance(IBV_QPS_RTS);
	refused(EINVAL, "6 SGEs", try_post("SEND sges=6"));
	refused(EINVAL, "5 SGEs", try_post("RECV sges=5"));
	refused(EINVAL, "max_inline_data is 80", try_post("SEND len=81 inline"));
	refused(EINVAL, "2147483649 bytes", try_post("WRITE len=0x80000001"));
	refused(EINVAL, "aligned to 8 bytes, not 0x8004", try_post("FAA va=0x8004"));
	refused(EINVAL, "aligned", try_post("ATOMIC_WRITE va=0x8001"));
	refused(EINVAL, "8 bytes, not 4", try_post("CAS len=4"));
	refused(EINVAL, "opcode 10", try_post("TSO"));
	refused(EINVAL, "UROCE_QP_CREATE_MASKED_ATOMICS", try_post("FAA masked"));
	/* A chain is posted up to its first bad request. */
	refused(EINVAL, "aligned", try_post("SEND; CAS va=1; WRITE"));
	expect("SEND_ONLY psn=0");
	cr_assert_eq(talk_state(), IBV_QPS_RTS);
	talk_close();
}

Test(verbs, a_read_needs_some_depth)
{
	talk_open();
	talk.attr.max_rd_atomic = 0;
	talk_advance(IBV_QPS_RTS);
	refused(EINVAL, "max_rd_atomic", try_post("READ"));
	talk_close();
}

Test(verbs, a_full_queue_says_so_until_there_is_room)
{
	talk_start();
	for (int i = 0; i < 16; i++)
		post("SEND quiet; RECV");
	refused(ENOMEM, "send queue is full", try_post("SEND"));
	refused(ENOMEM, "receive queue is full", try_post("RECV"));
	inject("ACK psn=0; SEND_ONLY psn=0");
	post("SEND; RECV");
	completes("2 SUCCESS RECV");
	cr_assert_eq(talk_skip(), 17);
	talk_close();
}

Test(verbs, a_chain_rings_one_doorbell_and_a_rung_queue_rings_no_more)
{
	talk_start();
	const struct uroce_ring *doorbells = &uroce_user_context(talk.context)->doorbells;

	post("SEND; SEND; SEND; RECV");
	post("SEND");
	cr_assert_eq(doorbells->index, 1);
	cr_assert_eq(talk_skip(), 4);
	post("SEND");
	cr_assert_eq(doorbells->index, 2);
	expect("psn=4");
	talk_close();
}

Test(verbs, the_engine_checks_again_what_the_ring_says)
{
	static const struct {
		struct uroce_send_wqe forged;
		const char *status;
	} cases[] = {
		{{.opcode = 200}, "LOC_QP_OP_ERR"},
		{{.opcode = IBV_WR_SEND, .count = 60000}, "LOC_QP_OP_ERR"},
		{{.opcode = IBV_WR_SEND, .count = 60000, .flags = IBV_SEND_INLINE},
		 "LOC_QP_OP_ERR"},
		{{.opcode = IBV_WR_RDMA_READ, .count = 8, .flags = IBV_SEND_INLINE},
		 "LOC_QP_OP_ERR"},
		{{.opcode = UROCE_WR_MASKED_FETCH_ADD, .count = 1}, "LOC_QP_OP_ERR"},
		{{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD}, "LOC_LEN_ERR"},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("SEND");
		*(struct uroce_send_wqe *)uroce_ring_entry(&uroce_user_qp(talk.qp)->sq, 0) =
			cases[i].forged;
		completes("%s", cases[i].status);
		talk_close();
	}
}

Test(verbs, keys_do_not_count_up)
{
	unsigned int near = 0;

	talk_open();
	for (uint32_t i = 0, last = talk.mr->rkey; i < 100; i++) {
		uint32_t key = uroce_reg_mr(talk.pd, talk.memory, 8, 0)->rkey;

		near += key - last < 1 << 16;
		last = key;
	}
	cr_assert_eq(near, 0);
	talk_close();
}
