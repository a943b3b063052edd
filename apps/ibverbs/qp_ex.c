/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ibv_wr_*() calls. Each request is gathered as a struct ibv_send_wr and staged in the ring
 * when the next begins; the batch is published whole, or taken back whole.
 */
#include "drop_in.h"

#define QP(ex) ((struct drop_in_qp *)(ex))

static void
stage(struct drop_in_qp *qp)
{
	if (qp->building && qp->error == 0)
		qp->error = STATUS(uroce_stage_send(&qp->ex.qp_base, &qp->wr));
	qp->building = false;
}

static struct ibv_send_wr *
begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct drop_in_qp *qp = QP(ex);

	stage(qp);
	qp->building = true;
	qp->wr = (struct ibv_send_wr){.wr_id = ex->wr_id,
				      .sg_list = qp->sges,
				      .opcode = opcode,
				      .send_flags = ex->wr_flags & ~IBV_SEND_INLINE};
	return &qp->wr;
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
	pthread_mutex_lock(&QP(ex)->sending);
	QP(ex)->start_index = uroce_user_qp(&ex->qp_base)->sq.index;
	QP(ex)->building = false;
	QP(ex)->error = 0;
}

static void
wr_abort(struct ibv_qp_ex *ex)
{
	uroce_unstage_sends(&ex->qp_base, QP(ex)->start_index);
	pthread_mutex_unlock(&QP(ex)->sending);
}

static int
wr_complete(struct ibv_qp_ex *ex)
{
	int error;

	stage(QP(ex));
	error = QP(ex)->error;
	if (error != 0) {
		wr_abort(ex);
		return error;
	}
	uroce_publish_sends(&ex->qp_base);
	pthread_mutex_unlock(&QP(ex)->sending);
	return 0;
}

static void
wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	/* Staging refuses a count that is too high before it looks at any. */
	QP(ex)->wr.num_sge = (int)UROCE_MIN(count, INT32_MAX);
	for (size_t i = 0; i < UROCE_MIN(count, UROCE_MAX_SGE); i++)
		QP(ex)->sges[i] = sges[i];
}

static void
wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){addr, length, lkey});
}

static void
wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	struct drop_in_qp *qp = QP(ex);
	size_t len = 0;

	for (size_t i = 0; i < count; len += buffers[i++].length) {
		if (buffers[i].length > sizeof(qp->inline_data) - len) {
			qp->error = STATUS(uroce_fail(
				EINVAL, "more than %d bytes were given inline", UROCE_MAX_INLINE));
			return;
		}
		if (buffers[i].length != 0)
			memcpy(qp->inline_data + len, buffers[i].addr, buffers[i].length);
	}
	qp->wr.send_flags |= IBV_SEND_INLINE;
	wr_set_sge(ex, 0, (uintptr_t)qp->inline_data, len);
}

static void
wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){addr, length});
}

static void
wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey)
{
	QP(ex)->wr.wr.ud.ah = ah;
	QP(ex)->wr.wr.ud.remote_qpn = remote_qpn;
	QP(ex)->wr.wr.ud.remote_qkey = remote_qkey;
}

static void
wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t remote_srqn)
{
	QP(ex)->wr.qp_type.xrc.remote_srqn = remote_srqn;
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
	QP(ex)->wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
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

/* Bit n of the flags is work request opcode n, but for atomic write. */
static bool
has_operations(enum ibv_qp_type type, uint64_t flags)
{
	for (unsigned int bit = 0; bit < 64; bit++) {
		bool atomic_write = UINT64_C(1) << bit == IBV_QP_EX_WITH_ATOMIC_WRITE;

		if ((flags >> bit & 1) &&
		    (bit > IBV_WR_SEND_WITH_INV
			     ? !atomic_write || !uroce_wr_allowed(IBV_WR_ATOMIC_WRITE, type)
			     : !uroce_wr_allowed(bit, type)))
			return false;
	}
	return true;
}

struct ibv_qp *
drop_in_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	static const struct ibv_qp_ex operations = {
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
	uint32_t mask = attr->comp_mask;
	struct ibv_qp *qp;

	if ((mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && attr->qp_type <= IBV_QPT_XRC_SEND &&
	    !has_operations(attr->qp_type, attr->send_ops_flags))
		return OBJECT(uroce_fail_null(
			EOPNOTSUPP,
			"send_ops_flags names an operation that this type of QP lacks"));
	attr->comp_mask &= ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	qp = OBJECT(uroce_create_qp_ex(context, attr));
	attr->comp_mask = mask;
	if (qp != NULL && (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
		memcpy(qp + 1, &operations.qp_base + 1, sizeof(operations) - sizeof(*qp));
		QP(qp)->extended = true;
	}
	return qp;
}

struct ibv_qp_ex *
ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return QP(qp)->extended ? &QP(qp)->ex : NULL;
}
