/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion queues. */
#include "base/names.h"
#include "queue/notify.h"
#include "verbs/data_path.h"
#include "verbs/verbs.h"

const char *
uroce_wc_status_str(enum ibv_wc_status status)
{
	return uroce_wc_status_name(status);
}

struct ibv_cq *
uroce_create_cq(struct ibv_context *context, int cqe, void *cq_context,
		struct ibv_comp_channel *channel, int comp_vector)
{
	struct uroce_command command = {.op = UROCE_CMD_CREATE_CQ,
					.cq = {cqe, UROCE_HANDLE_IN(context, channel, channel)}};
	struct uroce_reply reply;
	struct uroce_user_cq *cq;

	if (comp_vector != 0)
		return uroce_fail_null(EINVAL, "comp_vector is %d, but the only one is 0",
				       comp_vector);
	cq = uroce_user_object_create(context, UROCE_KIND_CQ, sizeof(*cq), &command, &reply);
	if (cq == NULL)
		return NULL;
	cq->ring = uroce_map_ring(context, &reply.rings[0]);
	uroce_lock_init(&cq->lock);
	uroce_lock_init(&cq->arm_lock);
	cq->space.capacity = cq->ring.capacity;
	cq->ibv = (struct ibv_cq){
		.context = context,
		.channel = channel,
		.cq_context = cq_context,
		.handle = reply.handle,
		.cqe = (int)cq->ring.capacity,
	};
	if (channel != NULL)
		__atomic_fetch_add(&channel->refcnt, 1, __ATOMIC_RELAXED);
	return &cq->ibv;
}

int
uroce_resize_cq(struct ibv_cq *cq, int cqe)
{
	struct uroce_command command = {
		.op = UROCE_CMD_RESIZE_CQ, .handle = cq->handle, .cq.entries = cqe};
	struct uroce_user_cq *user = uroce_user_cq(cq);
	struct uroce_reply reply;
	int error;

	uroce_lock(cq->context, &user->lock);
	uroce_lock(cq->context, &user->arm_lock);
	error = uroce_call(cq->context, &command, &reply);
	if (error == 0) {
		user->ring = uroce_map_ring(cq->context, &reply.rings[0]);
		user->space.capacity = reply.rings[0].capacity;
		cq->cqe = (int)reply.rings[0].capacity;
	}
	uroce_unlock(cq->context, &user->arm_lock);
	uroce_unlock(cq->context, &user->lock);
	return error;
}

int
uroce_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	struct uroce_command command = {
		.op = UROCE_CMD_MODIFY_CQ, .handle = cq->handle, .moderation = attr->moderate};

	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return uroce_fail(EINVAL, "only IBV_CQ_ATTR_MODERATE can change");
	return uroce_call(cq->context, &command, &(struct uroce_reply){0});
}

int
uroce_destroy_cq(struct ibv_cq *cq)
{
	struct ibv_comp_channel *channel = cq->channel;
	int error = uroce_user_object_destroy(cq->context, &uroce_user_cq(cq)->base);

	if (error == 0 && channel != NULL)
		__atomic_fetch_sub(&channel->refcnt, 1, __ATOMIC_RELAXED);
	return error;
}

int
uroce_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	struct uroce_ring *ring = &uroce_user_cq(cq)->ring;
	/* Read before the tail, so that every completion from before the overrun is seen. */
	bool overrun = atomic_load_explicit(&ring->shared->overrun, memory_order_acquire);
	int waiting = (int)uroce_ring_count(ring);
	struct uroce_wr_counts counts = {0};

	if (waiting == 0 && uroce_unlikely(overrun))
		return -uroce_fail(EOVERFLOW,
				   "the CQ overran its %u entries, and completions were lost",
				   ring->capacity);
	count = UROCE_MIN(count, waiting);
	if (count <= 0)
		return 0;
	for (int i = 0; i < count; i++) {
		const struct uroce_cqe *cqe = uroce_ring_entry(ring, ring->index++);

		wc[i] = cqe->wc;
		uroce_wr_counts_add(&counts, cqe);
	}
	uroce_cq_release(uroce_user_cq(cq), counts);
	return count;
}

void
uroce_cq_clean(struct ibv_cq *cq, uint32_t qp_num)
{
	struct uroce_ring *ring = &uroce_user_cq(cq)->ring;
	struct uroce_wr_counts removed = {0};
	uint32_t first_kept;

	uroce_lock(cq->context, &uroce_user_cq(cq)->lock);
	/* The device may be adding entries, so those that stay move towards the newest. */
	first_kept = ring->index + uroce_ring_count(ring);
	for (uint32_t index = first_kept; index-- != ring->index;) {
		const struct uroce_cqe *cqe = uroce_ring_entry(ring, index);

		if (cqe->wc.qp_num != qp_num)
			memmove(uroce_ring_entry(ring, --first_kept), cqe, sizeof(*cqe));
		else
			uroce_wr_counts_add(&removed, cqe);
	}
	ring->index = first_kept;
	uroce_cq_release(uroce_user_cq(cq), removed);
	uroce_unlock(cq->context, &uroce_user_cq(cq)->lock);
}

int
uroce_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	uroce_notify_arm(&uroce_user_cq(cq)->ring,
			 solicited_only ? UROCE_ARMED_SOLICITED : UROCE_ARMED_ANY);
	return 0;
}
