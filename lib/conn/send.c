/* SPDX-License-Identifier: BSD-3-Clause */

/* The data path of a group: send buffers, posting WRs in chains, and completing them. */
#include "conn/qp.h"

#define POLL_BATCH 64
#define DRAIN_NS (200 * UROCE_MS)

static void
free_send_buffer(struct conn_wr *wr, enum ibv_wc_status status)
{
	STAILQ_INSERT_HEAD(&wr->qp->group->free_send_buffers, wr, link);
}

static uroce_cold bool
add_slab(struct conn_group *group)
{
	struct conn_slab *slab =
		group->slab_count < CONN_MAX_SLABS ? calloc(1, sizeof(*slab)) : NULL;
	/* The extra line keeps the buffers' first lines from sharing a cache set. */
	size_t stride = group->send_buffer_size + UROCE_CACHE_LINE;

	if (slab == NULL || uroce_pages_map(group->fabric, &slab->pages, CONN_SLAB_BUFFERS * stride,
					    0, group->slab_count == 0) != 0) {
		free(slab);
		return false;
	}
	group->slabs[group->slab_count++] = slab;
	for (size_t i = 0; i < CONN_SLAB_BUFFERS; i++) {
		struct conn_wr *wr = &slab->wrs[i];

		wr->done = free_send_buffer;
		wr->sge.addr = (uintptr_t)slab->pages.bytes + i * stride;
		wr->sge.lkey = slab->pages.mr->lkey;
		STAILQ_INSERT_TAIL(&group->free_send_buffers, wr, link);
	}
	return true;
}

struct conn_wr *
uroce_conn_send_buffer_get(struct conn_group *group)
{
	struct conn_wr *wr;

	if (uroce_unlikely(STAILQ_EMPTY(&group->free_send_buffers)) && !add_slab(group))
		return NULL;
	wr = STAILQ_FIRST(&group->free_send_buffers);
	STAILQ_REMOVE_HEAD(&group->free_send_buffers, link);
	wr->sge.length = 0;
	return wr;
}

static void
complete_first(struct conn_qp *qp, struct conn_wrs *list, enum ibv_wc_status status)
{
	struct conn_wr *wr = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	qp->completed_total++;
	wr->done(wr, status);
}

/* Posts up to `room` of the queued WRs. */
static void
post_chain(struct conn_qp *qp, uint32_t room)
{
	struct ibv_send_wr *first = NULL, **next = &first, *last = NULL, *bad = NULL;
	struct conn_wr *wr;

	for (wr = STAILQ_FIRST(&qp->queued); wr != NULL && room-- > 0; wr = STAILQ_NEXT(wr, link)) {
		last = *next = &wr->wr;
		next = &last->next;
		last->wr_id = (uintptr_t)wr;
		last->sg_list = &wr->sge;
		last->num_sge = wr->sge.length != 0;
		last->send_flags = (last->send_flags & UROCE_SEND_MASKED) |
				   (wr->is_signalled ? IBV_SEND_SIGNALED : 0);
	}
	if (last == NULL)
		return;
	last->next = NULL;
	last->send_flags |= IBV_SEND_SIGNALED;
	qp->group->doorbells++;
	if (ibv_post_send(qp->ibv, first, &bad) == 0)
		bad = NULL;
	else
		qp->failure = IBV_WC_GENERAL_ERR;
	for (; first != bad; first = first->next) {
		wr = STAILQ_FIRST(&qp->queued);
		STAILQ_REMOVE_HEAD(&qp->queued, link);
		STAILQ_INSERT_TAIL(&qp->posted, wr, link);
		qp->posted_count++;
		qp->group->in_flight++;
	}
}

void
uroce_conn_group_flush(struct conn_group *group)
{
	struct conn_qp *qp;

	while ((qp = STAILQ_FIRST(&group->to_flush)) != NULL) {
		STAILQ_REMOVE_HEAD(&group->to_flush, flush_link);
		qp->needs_flush = false;
		if (uroce_likely(qp->failure == IBV_WC_SUCCESS))
			post_chain(qp, qp->depth - UROCE_MIN(qp->posted_count, qp->depth));
		while (uroce_unlikely(qp->failure != IBV_WC_SUCCESS) && !STAILQ_EMPTY(&qp->queued))
			complete_first(qp, &qp->queued, IBV_WC_WR_FLUSH_ERR);
	}
}

void
uroce_conn_qp_probe(struct conn_qp *qp)
{
	struct conn_wr *probe;

	if (qp->failure != IBV_WC_SUCCESS || qp->posted_count >= qp->depth + CONN_MAX_PROBES ||
	    (probe = uroce_conn_send_buffer_get(qp->group)) == NULL)
		return;
	conn_wr_set_rdma(probe, IBV_WR_RDMA_WRITE, 0, 0);
	probe->qp = qp;
	qp->queued_total++;
	STAILQ_INSERT_HEAD(&qp->queued, probe, link);
	post_chain(qp, 1);
	/* If the post has failed, the next flush completes the probe. */
	conn_qp_schedule_flush(qp);
}

/* A completion also stands for the unsignalled WRs before it, which have succeeded. */
static void
handle_completion(const struct ibv_wc *wc)
{
	const struct conn_wr *last = (const struct conn_wr *)(uintptr_t)wc->wr_id;
	struct conn_qp *qp = last->qp;
	bool more;

	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS) && qp->failure == IBV_WC_SUCCESS)
		qp->failure = wc->status;
	do {
		more = STAILQ_FIRST(&qp->posted) != last;
		qp->posted_count--;
		qp->group->in_flight--;
		complete_first(qp, &qp->posted, more ? IBV_WC_SUCCESS : wc->status);
	} while (more);
	if (!STAILQ_EMPTY(&qp->queued))
		conn_qp_schedule_flush(qp);
}

unsigned int
uroce_conn_group_poll(struct conn_group *group)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = group->in_flight != 0 ? ibv_poll_cq(group->send_cq, POLL_BATCH, wcs) : 0;

	for (int i = 0; i < count; i++)
		handle_completion(&wcs[i]);
	return UROCE_MAX(count, 0);
}

void
uroce_conn_group_drain(struct conn_group *group)
{
	struct uroce_fabric *fabric = group->fabric;
	uint64_t deadline_ns = fabric->now_ns(fabric) + DRAIN_NS;

	uroce_conn_group_flush(group);
	while (group->in_flight != 0 && fabric->now_ns(fabric) < deadline_ns) {
		fabric->progress(fabric);
		uroce_conn_group_poll(group);
		uroce_conn_group_flush(group);
	}
}
