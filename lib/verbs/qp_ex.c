/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ibv_wr_*() calls. Each request is collected in a struct ibv_send_wr, and is staged in the
 * send ring when the next one begins. The batch is then published whole, or taken back whole.
 */
#include "verbs/data_path.h"
#include "verbs/log.h"
#include "verbs/verbs.h"
#include "wire/opcode.h"

/* rdma-core 44 lacks IBV_QP_EX_WITH_FLUSH and IBV_FLUSH_MR. */
#define WITH_FLUSH (1 << 11)
#define FLUSH_WHOLE_MR 1

static struct uroce_wr_batch *
batch_of(struct ibv_qp_ex *ex)
{
	return uroce_user_qp(&ex->qp_base)->batch;
}

static void
set_result(struct ibv_qp_ex *ex, int error)
{
	batch_of(ex)->error = uroce_debug_result(ex->qp_base.context, "ibv_wr_complete", error);
}

static void
stage(struct ibv_qp_ex *ex)
{
	struct uroce_wr_batch *batch = batch_of(ex);

	if (batch->has_wr && batch->error == 0)
		set_result(ex, uroce_stage_send(&ex->qp_base, &batch->wr));
	batch->has_wr = false;
}

static struct ibv_send_wr *
begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct uroce_wr_batch *batch = batch_of(ex);

	stage(ex);
	batch->has_wr = true;
	batch->wr = (struct ibv_send_wr){.wr_id = ex->wr_id,
					 .sg_list = batch->sges,
					 .opcode = opcode,
					 .send_flags = ex->wr_flags & ~IBV_SEND_INLINE};
	return &batch->wr;
}

static struct ibv_send_wr *
begin_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t remote_addr)
{
	struct ibv_send_wr *wr = begin(ex, opcode);

	wr->wr.rdma.remote_addr = remote_addr;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void
wr_start(struct ibv_qp_ex *ex)
{
	struct uroce_user_qp *qp = uroce_user_qp(&ex->qp_base);

	uroce_lock(qp->ibv.context, &qp->sq_lock);
	qp->batch->start_index = qp->sq.index;
	qp->batch->has_wr = false;
	qp->batch->error = 0;
}

static void
wr_abort(struct ibv_qp_ex *ex)
{
	struct uroce_user_qp *qp = uroce_user_qp(&ex->qp_base);

	uroce_unstage_sends(&qp->ibv, qp->batch->start_index);
	uroce_unlock(qp->ibv.context, &qp->sq_lock);
}

static int
wr_complete(struct ibv_qp_ex *ex)
{
	struct uroce_user_qp *qp = uroce_user_qp(&ex->qp_base);
	int error;

	stage(ex);
	error = qp->batch->error;
	if (error != 0) {
		wr_abort(ex);
		return error;
	}
	uroce_publish_sends(&qp->ibv);
	uroce_unlock(qp->ibv.context, &qp->sq_lock);
	return 0;
}

static void
wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	/* Staging refuses too high a count before it reads any SGE. */
	batch_of(ex)->wr.num_sge = (int)UROCE_MIN(count, INT32_MAX);
	for (size_t i = 0; i < UROCE_MIN(count, UROCE_MAX_SGE); i++)
		batch_of(ex)->sges[i] = sges[i];
}

static void
wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){addr, length, lkey});
}

static void
wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	struct uroce_wr_batch *batch = batch_of(ex);
	size_t len = 0;

	for (size_t i = 0; i < count; len += buffers[i++].length) {
		if (buffers[i].length > sizeof(batch->inline_data) - len) {
			set_result(ex, uroce_fail(EINVAL, "more than %d bytes were given inline",
						  UROCE_MAX_INLINE));
			return;
		}
		if (buffers[i].length != 0)
			memcpy(batch->inline_data + len, buffers[i].addr, buffers[i].length);
	}
	batch->wr.send_flags |= IBV_SEND_INLINE;
	wr_set_sge(ex, 0, (uintptr_t)batch->inline_data, len);
}

static void
wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){addr, length});
}

static void
wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey)
{
	batch_of(ex)->wr.wr.ud.ah = ah;
	batch_of(ex)->wr.wr.ud.remote_qpn = remote_qpn;
	batch_of(ex)->wr.wr.ud.remote_qkey = remote_qkey;
}

static void
wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t remote_srqn)
{
	batch_of(ex)->wr.qp_type.xrc.remote_srqn = remote_srqn;
}

static void
wr_send(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND);
}

static void
wr_send_imm(struct ibv_qp_ex *ex, __be32 imm_data)
{
	begin(ex, IBV_WR_SEND_WITH_IMM)->imm_data = imm_data;
}

static void
wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void
wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void
wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr)
{
	begin_remote(ex, IBV_WR_RDMA_READ, rkey, remote_addr);
}

static void
wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE, rkey, remote_addr);
}

static void
wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, __be32 imm_data)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr)->imm_data = imm_data;
}

static void
wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, const void *word)
{
	begin_remote(ex, IBV_WR_ATOMIC_WRITE, rkey, remote_addr);
	wr_set_inline_data(ex, (void *)word, sizeof(uint64_t));
}

/* It has no buffers, so it is staged at once. */
static void
wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, size_t len, uint8_t type,
	 uint8_t level)
{
	const struct ibv_send_wr *wr = begin_remote(ex, UROCE_WR_FLUSH, rkey, remote_addr);

	batch_of(ex)->has_wr = false;
	if (batch_of(ex)->error != 0)
		return;
	if (type == 0 || (type & ~(UROCE_FETH_GLOBAL | UROCE_FETH_PERSISTENT)) ||
	    level > FLUSH_WHOLE_MR)
		set_result(ex,
			   uroce_fail(EINVAL, "no FLUSH has type %#x and level %u", type, level));
	else
		set_result(ex, uroce_stage_flush(&ex->qp_base, wr, len,
						 type | (level != 0 ? UROCE_FETH_WHOLE_MR : 0)));
}

static void
wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, uint64_t compare,
		  uint64_t swap)
{
	struct ibv_send_wr *wr = begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP);

	wr->wr.atomic.remote_addr = remote_addr;
	wr->wr.atomic.compare_add = compare;
	wr->wr.atomic.swap = swap;
	wr->wr.atomic.rkey = rkey;
}

static void
wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, uint64_t add)
{
	wr_atomic_cmp_swp(ex, rkey, remote_addr, add, 0);
	batch_of(ex)->wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void
wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
	   const struct ibv_mw_bind_info *bind_info)
{
	struct ibv_send_wr *wr = begin(ex, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *bind_info;
}

/* Bit n of the flags stands for work request opcode n, up to SEND with invalidate. */
bool
uroce_qp_ex_supports(enum ibv_qp_type type, uint64_t send_ops_flags)
{
	uint64_t supported =
		uroce_wr_allowed(IBV_WR_ATOMIC_WRITE, type) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0;

	if (uroce_wr_allowed(UROCE_WR_FLUSH, type))
		supported |= WITH_FLUSH;
	for (unsigned int opcode = 0; opcode <= IBV_WR_SEND_WITH_INV; opcode++)
		if (uroce_wr_allowed(opcode, type))
			supported |= UINT64_C(1) << opcode;
	return (send_ops_flags & ~supported) == 0;
}

void
uroce_qp_ex_install(struct uroce_user_qp *qp)
{
	struct ibv_qp base = qp->ibv;

	qp->extended = true;
	qp->ex = (struct ibv_qp_ex){
		.qp_base = base,
		.wr_start = wr_start,
		.wr_abort = wr_abort,
		.wr_complete = wr_complete,
		.wr_set_sge = wr_set_sge,
		.wr_set_sge_list = wr_set_sge_list,
		.wr_set_inline_data = wr_set_inline_data,
		.wr_set_inline_data_list = wr_set_inline_data_list,
		.wr_set_ud_addr = wr_set_ud_addr,
		.wr_set_xrc_srqn = wr_set_xrc_srqn,
		.wr_send = wr_send,
		.wr_send_imm = wr_send_imm,
		.wr_send_inv = wr_send_inv,
		.wr_local_inv = wr_local_inv,
		.wr_rdma_read = wr_rdma_read,
		.wr_rdma_write = wr_rdma_write,
		.wr_rdma_write_imm = wr_rdma_write_imm,
		.wr_atomic_write = wr_atomic_write,
		.wr_atomic_cmp_swp = wr_atomic_cmp_swp,
		.wr_atomic_fetch_add = wr_atomic_fetch_add,
		.wr_bind_mw = wr_bind_mw,
	};
	qp->later.wr_flush = wr_flush;
}

struct ibv_qp_ex *
uroce_qp_to_qp_ex(struct ibv_qp *qp)
{
	return uroce_user_qp(qp)->extended ? &uroce_user_qp(qp)->ex : NULL;
}
