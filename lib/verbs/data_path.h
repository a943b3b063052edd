/* SPDX-License-Identifier: BSD-3-Clause */

/* Posting and polling. Programs reach these calls through the function pointers of a context. */

#ifndef UROCE_VERBS_DATA_PATH_H
#define UROCE_VERBS_DATA_PATH_H

#include "verbs/log.h"
#include "verbs/objects.h"

/* Chooses the context's function pointers for its configuration. */
void uroce_data_path_install(struct ibv_context *context);
/* In a child of fork(): makes posting, polling and arming fail with EIO. */
void uroce_data_path_disable(struct ibv_context *context);

/*
 * After a poll that found a CQ empty, and with no lock held. If the context has lost its device, it
 * also sets EIO and its reason.
 */
enum uroce_idle uroce_poll_idle(struct ibv_context *context);

/* After a poll that returned completions, and with no lock held. */
static inline void
uroce_poll_done(struct ibv_context *context)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;

	if (backend->polled != NULL)
		backend->polled(backend);
}

/* ibv_poll_cq() with all that the context asks for, around a `poll` that takes the CQ's lock. */
static uroce_always_inline int
uroce_poll_with(int (*poll)(struct ibv_cq *cq, int most, struct ibv_wc *wc), struct ibv_cq *cq,
		int most, struct ibv_wc *wc)
{
	int count = poll(cq, most, wc);

	if (count == 0) {
		enum uroce_idle found = uroce_poll_idle(cq->context);

		if (found != UROCE_IDLE_WORKED)
			return found == UROCE_IDLE_GONE ? -EIO : 0;
		count = poll(cq, most, wc);
	}
	for (int i = 0; i < count; i++)
		uroce_log_completion(cq->context, &wc[i]);
	if (count > 0)
		uroce_poll_done(cq->context);
	return count;
}

/* None of the calls below takes the lock of its queue. */
int uroce_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int uroce_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int uroce_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int uroce_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int uroce_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int uroce_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/*
 * uroce_post_send() in steps. Staging writes a request to the send ring, where the device does not
 * see it until it is published. Unstaging takes back those from the ring's index `index` on.
 */
int uroce_stage_send(struct ibv_qp *qp, const struct ibv_send_wr *wr);
int uroce_stage_flush(struct ibv_qp *qp, const struct ibv_send_wr *wr, size_t length,
		      uint32_t feth);
void uroce_publish_sends(struct ibv_qp *qp);
void uroce_unstage_sends(struct ibv_qp *qp, uint32_t index);

/* Whether a QP of that type has every operation of `send_ops_flags`. */
bool uroce_qp_ex_supports(enum ibv_qp_type type, uint64_t send_ops_flags);
/* Gives a new QP the ibv_wr_*() calls. It was allocated with its `batch`. */
void uroce_qp_ex_install(struct uroce_user_qp *qp);

#endif
