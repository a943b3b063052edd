/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Posting work requests. A request that can be seen to be wrong is refused here, with a reason. The
 * engine checks the keys, and repeats the other checks because it does not trust the ring.
 */
#include <inttypes.h>

#include "base/names.h"
#include "queue/doorbell.h"
#include "verbs/data_path.h"
#include "verbs/memcheck.h"
#include "verbs/strict.h"

#define SEND_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)

static void
publish(struct uroce_user_qp *qp, struct uroce_ring *queue)
{
	struct uroce_user_context *context = uroce_user_context(qp->ibv.context);

	if (uroce_unlikely(context->is_unseen_by_memcheck))
		(queue == &qp->rq ? uroce_memcheck_define_receives
				  : uroce_memcheck_define_sends)(queue);
	if (!uroce_work_publish(queue))
		return;
	uroce_lock(&context->verbs.context, &context->doorbell_lock);
	uroce_doorbell_ring(&context->doorbells,
			    qp->ibv.qp_num | (queue == &qp->rq ? UROCE_DOORBELL_RECEIVE : 0));
	uroce_unlock(&context->verbs.context, &context->doorbell_lock);
	if (context->backend->wake != NULL)
		context->backend->wake(context->backend);
}

static inline bool
is_signaled(const struct uroce_user_qp *qp, unsigned int send_flags)
{
	return qp->signal_all || (send_flags & IBV_SEND_SIGNALED);
}

/* For a signalled request: false if its completion might not fit in the CQ. */
static bool
reserve_completion(struct uroce_user_qp *qp)
{
	struct uroce_cq_space *space = &uroce_user_cq(qp->ibv.send_cq)->space;

	if (uroce_unlikely(!qp->has_signaled)) {
		qp->has_signaled = true;
		space->sends.depth += qp->sq.capacity;
	}
	return uroce_cq_space_reserve(space, &space->sends, 1,
				      uroce_context_conf(qp->ibv.context)->thread_safe) != 0;
}

static uroce_always_inline int
write_buffers(const struct uroce_user_qp *qp, const struct ibv_send_wr *wr,
	      struct uroce_send_wqe *wqe, const struct uroce_wr_kind *kind)
{
	uint64_t limit = qp->ibv.qp_type == IBV_QPT_UD
				 ? uroce_user_context(qp->ibv.context)->port.mtu
				 : UROCE_MAX_MESSAGE;
	/* Programs set the flag on READs too, and hardware takes no notice. */
	bool inlined = (wr->send_flags & IBV_SEND_INLINE) && (kind->traits & UROCE_WR_GATHERS);
	uint32_t max_sge = kind->traits & UROCE_WR_MASKED ? 1 : qp->cap.max_send_sge;
	uint8_t *at = (uint8_t *)(wqe + 1);
	uint64_t length = 0;

	if (uroce_unlikely((uint32_t)wr->num_sge > max_sge))
		return uroce_fail(EINVAL, "%d SGEs were posted, and the QP takes %u", wr->num_sge,
				  max_sge);
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (uroce_unlikely(length > limit))
		return uroce_fail(EINVAL,
				  "a message of %" PRIu64 " bytes is above the limit of %" PRIu64
				  " for %s",
				  length, limit, uroce_qp_type_name(qp->ibv.qp_type));
	if (uroce_unlikely((kind->traits & UROCE_WR_WORD) && length != sizeof(uint64_t)))
		return uroce_fail(EINVAL, "%s needs a buffer of 8 bytes, not %" PRIu64, kind->name,
				  length);

	if (!inlined) {
		wqe->count = wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			((struct ibv_sge *)at)[i] = wr->sg_list[i];
		return 0;
	}
	if (uroce_unlikely(length > qp->cap.max_inline_data))
		return uroce_fail(EINVAL,
				  "%" PRIu64 " bytes were posted inline, and max_inline_data is %u",
				  length, qp->cap.max_inline_data);
	wqe->flags |= IBV_SEND_INLINE;
	wqe->count = length;
	for (int i = 0; i < wr->num_sge; at += wr->sg_list[i++].length)
		if (wr->sg_list[i].length != 0)
			memcpy(at, (const void *)(uintptr_t)wr->sg_list[i].addr,
			       wr->sg_list[i].length);
	return 0;
}

static int
write_local(const struct uroce_user_qp *qp, const struct ibv_send_wr *wr,
	    struct uroce_send_wqe *wqe)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	wqe->count = 0;
	if (wr->opcode == IBV_WR_LOCAL_INV) {
		wqe->imm = wr->invalidate_rkey;
		return 0;
	}
	if (wr->bind_mw.mw == NULL || wr->bind_mw.mw->context != qp->ibv.context ||
	    (info->mr == NULL && info->length != 0))
		return uroce_fail(EINVAL, "a bind needs a window and a region of the QP's context");
	if (wr->bind_mw.mw->type !=
	    (wqe->flags & UROCE_SEND_BIND_TYPE_1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2))
		return uroce_fail(EINVAL, "a window of type 1 is bound by ibv_bind_mw(), and of "
					  "type 2 by ibv_post_send()");
	wqe->rkey = wr->bind_mw.mw->rkey;
	wqe->imm = wr->bind_mw.rkey;
	wqe->remote_addr = info->addr;
	wqe->bind.length = info->length;
	wqe->bind.lkey = info->mr != NULL ? info->mr->lkey : 0;
	wqe->bind.access = info->mw_access_flags;
	return 0;
}

/* Writes the request's destination and its operands. */
static uroce_always_inline int
write_target(const struct uroce_user_qp *qp, const struct ibv_send_wr *wr,
	     struct uroce_send_wqe *wqe, const struct uroce_wr_kind *kind)
{
	wqe->imm = wr->opcode == IBV_WR_SEND_WITH_INV ? wr->invalidate_rkey : be32toh(wr->imm_data);
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		if (uroce_unlikely(wr->wr.ud.ah == NULL ||
				   wr->wr.ud.ah->context != qp->ibv.context))
			return uroce_fail(EINVAL,
					  "a datagram needs an address handle of the QP's context");
		wqe->target = wr->wr.ud.remote_qpn;
		wqe->ud.ah = wr->wr.ud.ah->handle;
		wqe->ud.qkey = wr->wr.ud.remote_qkey;
		return 0;
	}
	wqe->target = wr->qp_type.xrc.remote_srqn;
	wqe->remote_addr = wr->wr.rdma.remote_addr;
	wqe->rkey = wr->wr.rdma.rkey;
	if (uroce_likely(!(kind->traits & UROCE_WR_RD_ATOMIC)))
		return 0;

	if (uroce_unlikely(qp->no_rd_atomic))
		return uroce_fail(EINVAL, "%s needs a max_rd_atomic of at least 1", kind->name);
	if (uroce_unlikely((kind->traits & UROCE_WR_WORD) &&
			   wr->wr.rdma.remote_addr % sizeof(uint64_t) != 0))
		return uroce_fail(EINVAL, "%s needs an address aligned to 8 bytes, not %#" PRIx64,
				  kind->name, wr->wr.rdma.remote_addr);
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		bool adding = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

		wqe->rkey = wr->wr.atomic.rkey;
		wqe->atomic.swap_add = adding ? wr->wr.atomic.compare_add : wr->wr.atomic.swap;
		wqe->atomic.compare = adding ? 0 : wr->wr.atomic.compare_add;
	}
	return 0;
}

/* On iWARP the device moves a QP to RTS by itself, so the program's side must ask. */
static uroce_cold bool
has_been_connected(struct uroce_user_qp *qp)
{
	struct ibv_qp_attr attr;

	if (!uroce_is_iwarp(qp->ibv.context) ||
	    uroce_query_qp(&qp->ibv, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) != 0)
		return false;
	return attr.qp_state >= IBV_QPS_RTS;
}

/* Fills the ring's next entry, and advances the index if the request is valid. */
static uroce_always_inline int
write_send(struct uroce_user_qp *qp, const struct ibv_send_wr *wr, unsigned int opcode,
	   uint8_t own_flags)
{
	const struct uroce_wr_kind *kind = &uroce_wr_kinds[opcode];
	struct uroce_send_wqe *wqe;
	int error;

	if (uroce_unlikely(qp->ibv.state < IBV_QPS_RTS) && !has_been_connected(qp))
		return uroce_fail(EINVAL, "the QP is in %s, and cannot send before RTS",
				  uroce_qp_state_name(qp->ibv.state));
	if (uroce_unlikely(!uroce_wr_allowed(opcode, qp->ibv.qp_type)))
		return uroce_fail(EINVAL, "a QP of type %s has no %s",
				  uroce_qp_type_name(qp->ibv.qp_type), kind->name);
	if (uroce_unlikely(!uroce_ring_has_room(&qp->sq)))
		return uroce_fail(ENOMEM, "the send queue is full, with %u requests",
				  qp->sq.capacity);

	wqe = uroce_ring_entry(&qp->sq, qp->sq.index);
	wqe->wr_id = wr->wr_id;
	wqe->opcode = opcode;
	wqe->flags = (wr->send_flags & SEND_FLAGS & ~IBV_SEND_INLINE) | own_flags;
	if (uroce_unlikely(kind->traits & UROCE_WR_LOCAL))
		error = write_local(qp, wr, wqe);
	else if ((error = write_target(qp, wr, wqe, kind)) == 0)
		error = write_buffers(qp, wr, wqe, kind);
	if (error == 0 && is_signaled(qp, wr->send_flags) && !reserve_completion(qp))
		return uroce_fail(ENOMEM,
				  "the send CQ has no room for another completion: poll it");
	qp->sq.index += error == 0;
	return error;
}

static int
stage_masked(struct uroce_user_qp *qp, const struct ibv_send_wr *wr, uint64_t compare_add_mask,
	     uint64_t swap_mask)
{
	bool adding = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct uroce_wqe_masks masks = {adding ? compare_add_mask : swap_mask,
					adding ? 0 : compare_add_mask};
	struct uroce_send_wqe *wqe;
	int error;

	if (!qp->masked_atomics)
		return uroce_fail(EINVAL,
				  "the QP was not created with UROCE_QP_CREATE_MASKED_ATOMICS");
	if (!adding && wr->opcode != IBV_WR_ATOMIC_CMP_AND_SWP)
		return uroce_fail(EINVAL,
				  "a masked atomic is a compare-and-swap or a fetch-and-add");
	error = write_send(qp, wr, adding ? UROCE_WR_MASKED_FETCH_ADD : UROCE_WR_MASKED_CMP_SWAP,
			   0);
	if (error != 0)
		return error;
	wqe = uroce_ring_entry(&qp->sq, qp->sq.index - 1);
	memcpy((struct ibv_sge *)(wqe + 1) + 1, &masks, sizeof(masks));
	return 0;
}

static uroce_always_inline int
stage(struct uroce_user_qp *qp, const struct ibv_send_wr *wr)
{
	const struct uroce_masked_wr *masked = (const struct uroce_masked_wr *)wr;

	/* On a QP without masked atomics the flag is ignored, as programs leave stray bits set. */
	if (uroce_unlikely((wr->send_flags & UROCE_SEND_MASKED) && qp->masked_atomics))
		return stage_masked(qp, wr, masked->compare_add_mask, masked->swap_mask);
	if (uroce_unlikely(wr->opcode > IBV_WR_SEND_WITH_INV && wr->opcode != IBV_WR_ATOMIC_WRITE))
		return uroce_fail(EINVAL, "work request opcode %d is not supported", wr->opcode);
	return write_send(qp, wr, wr->opcode, 0);
}

int
uroce_stage_send(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	int error = uroce_strict_check_send(uroce_user_qp(qp), wr);

	return error != 0 ? error : stage(uroce_user_qp(qp), wr);
}

int
uroce_stage_flush(struct ibv_qp *qp, const struct ibv_send_wr *wr, size_t length, uint32_t feth)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);
	struct uroce_send_wqe *wqe;
	int error = length <= UINT32_MAX ? uroce_strict_check_send(user, wr)
					 : uroce_fail(EINVAL, "a FLUSH covers less than 4 GiB");

	if (error != 0 || (error = write_send(user, wr, UROCE_WR_FLUSH, 0)) != 0)
		return error;
	wqe = uroce_ring_entry(&user->sq, user->sq.index - 1);
	wqe->target = feth;
	wqe->flush_length = length;
	return 0;
}

void
uroce_unstage_sends(struct ibv_qp *qp, uint32_t index)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);

	while (user->sq.index != index) {
		const struct uroce_send_wqe *wqe = uroce_ring_entry(&user->sq, --user->sq.index);

		if (is_signaled(user, wqe->flags))
			uroce_user_cq(qp->send_cq)->space.sends.discarded++;
	}
}

void
uroce_publish_sends(struct ibv_qp *qp)
{
	publish(uroce_user_qp(qp), &uroce_user_qp(qp)->sq);
}

/*
 * The fast path of stage(), in a third of its instructions: plain requests of one buffer on an RC
 * QP in RTS. Returns the first request that is anything else, or that would fail.
 */
static struct ibv_send_wr *
stage_plain(struct uroce_user_qp *qp, struct ibv_send_wr *wr)
{
	const uint32_t last_opcode = qp->no_rd_atomic ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_READ;
	struct uroce_ring sq = qp->sq;

	for (; wr != NULL && (uint32_t)wr->opcode <= last_opcode && wr->num_sge == 1 &&
	       (wr->send_flags & ~IBV_SEND_SIGNALED) == 0 &&
	       wr->sg_list->length <= UROCE_MAX_MESSAGE && uroce_ring_has_room(&sq) &&
	       (!is_signaled(qp, wr->send_flags) || reserve_completion(qp));
	     wr = wr->next) {
		struct uroce_send_wqe *wqe = uroce_ring_entry(&sq, sq.index++);

		wqe->wr_id = wr->wr_id;
		wqe->opcode = wr->opcode;
		wqe->flags = wr->send_flags;
		wqe->count = 1;
		wqe->imm = be32toh(wr->imm_data);
		wqe->rkey = wr->wr.rdma.rkey;
		wqe->remote_addr = wr->wr.rdma.remote_addr;
		*(struct ibv_sge *)(wqe + 1) = *wr->sg_list;
	}
	qp->sq = sq;
	return wr;
}

int
uroce_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);
	uint32_t before = user->sq.index;
	int error = 0;

	if (qp->qp_type == IBV_QPT_RC && qp->state == IBV_QPS_RTS && user->cap.max_send_sge != 0)
		wr = stage_plain(user, wr);
	for (; wr != NULL; wr = wr->next) {
		error = stage(user, wr);
		if (uroce_unlikely(error != 0)) {
			*bad_wr = wr;
			break;
		}
	}
	if (user->sq.index != before)
		publish(user, &user->sq);
	return error;
}

int
uroce_post_masked_atomic(struct ibv_qp *qp, const struct ibv_send_wr *wr, uint64_t compare_add_mask,
			 uint64_t swap_mask)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);
	int error = wr->next == NULL
			    ? stage_masked(user, wr, compare_add_mask, swap_mask)
			    : uroce_fail(EINVAL, "this call takes one masked atomic, and no chain");

	if (error == 0)
		publish(user, &user->sq);
	return error;
}

int
uroce_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info},
	};
	int error = uroce_strict_check_send(user, &wr);

	if (error == 0)
		error = write_send(user, &wr, IBV_WR_BIND_MW, UROCE_SEND_BIND_TYPE_1);
	if (error == 0) {
		mw->rkey = wr.bind_mw.rkey;
		publish(user, &user->sq);
	}
	return error;
}

static uroce_always_inline int
write_receives(struct uroce_ring *ring, uint32_t max_sge, struct ibv_recv_wr *wr,
	       struct ibv_recv_wr **bad_wr)
{
	for (; wr != NULL; wr = wr->next) {
		struct uroce_recv_wqe *wqe;

		if (uroce_unlikely((uint32_t)wr->num_sge > max_sge)) {
			*bad_wr = wr;
			return uroce_fail(EINVAL, "%d SGEs were posted, and the queue takes %u",
					  wr->num_sge, max_sge);
		}
		if (uroce_unlikely(!uroce_ring_has_room(ring))) {
			*bad_wr = wr;
			return uroce_fail(ENOMEM, "the receive queue is full, with %u requests",
					  ring->capacity);
		}
		wqe = uroce_ring_entry(ring, ring->index++);
		wqe->wr_id = wr->wr_id;
		wqe->count = wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			((struct ibv_sge *)(wqe + 1))[i] = wr->sg_list[i];
	}
	return 0;
}

/* Takes back all but the first `kept` receives of the chain `wr`, which starts at index `first`. */
static uroce_cold int
take_back_receives(struct uroce_ring *ring, uint32_t first, uint32_t kept, struct ibv_recv_wr *wr,
		   struct ibv_recv_wr **bad_wr)
{
	for (ring->index = first + kept; kept > 0; kept--)
		wr = wr->next;
	*bad_wr = wr;
	return uroce_fail(ENOMEM, "the receive CQ has no room for another completion: poll it");
}

int
uroce_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct uroce_user_qp *user = uroce_user_qp(qp);
	uint32_t first = user->rq.index, kept;
	struct uroce_cq_space *space;
	int error;

	if (uroce_unlikely(user->rq.capacity == 0 || qp->state == IBV_QPS_RESET)) {
		*bad_wr = wr;
		return uroce_fail(EINVAL,
				  user->rq.capacity == 0
					  ? "the QP has no receive queue: post to an SRQ"
					  : "the QP is in RESET, and takes receives from INIT on");
	}
	space = &uroce_user_cq(qp->recv_cq)->space;
	if (uroce_unlikely(!user->has_received)) {
		user->has_received = true;
		space->receives.depth += user->rq.capacity;
	}
	error = write_receives(&user->rq, user->cap.max_recv_sge, wr, bad_wr);
	kept = uroce_cq_space_reserve(space, &space->receives, user->rq.index - first,
				      uroce_context_conf(qp->context)->thread_safe);
	if (uroce_unlikely(first + kept != user->rq.index))
		error = take_back_receives(&user->rq, first, kept, wr, bad_wr);
	publish(user, &user->rq);
	return error;
}

int
uroce_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct uroce_user_srq *user = uroce_user_srq(srq);
	int error = write_receives(&user->ring, user->max_sge, wr, bad_wr);

	if (uroce_unlikely(uroce_user_context(srq->context)->is_unseen_by_memcheck))
		uroce_memcheck_define_receives(&user->ring);
	uroce_ring_publish(&user->ring);
	return error;
}
