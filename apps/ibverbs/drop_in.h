/* SPDX-License-Identifier: BSD-3-Clause */

/* libibverbs on the daemon. It adds to lib/verbs the locks that threaded programs count on. */

#ifndef UROCE_APPS_IBVERBS_DROP_IN_H
#define UROCE_APPS_IBVERBS_DROP_IN_H

#include "verbs/ipc_client.h"
#include "verbs/objects.h"

/* verbs.h makes macros of these names, which call the functions defined here. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* These two start where the verbs object does, and run on into the room behind it. */
struct drop_in_qp {
	struct ibv_qp_ex ex;
	pthread_mutex_t sending;
	pthread_mutex_t receiving;
	bool extended;

	/* Between ibv_wr_start() and its end. */
	uint32_t start_index;
	int error;
	bool building;
	struct ibv_send_wr wr;
	struct ibv_sge sges[UROCE_MAX_SGE];
	uint8_t inline_data[UROCE_MAX_INLINE];
};

struct drop_in_cq {
	struct ibv_cq_ex ex;
	struct uroce_cqe current;
	pthread_mutex_t arming; /* not the poller's lock, which is held between ibv_start_poll() and
				   its end */
};

/* Each fills in its file's part of a new context. */
void drop_in_install_data_path(struct verbs_context *verbs);
void drop_in_install_cq_ex(struct verbs_context *verbs);

/* After a poll that found nothing: 0, or -EIO. */
int drop_in_idle(struct ibv_context *context);

struct ibv_qp *drop_in_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

/* Prints why `call` has just failed. errno is kept. */
void drop_in_tell(const char *call);
/* The same, if UROCE_DEBUG is set or the network is to blame. */
void drop_in_explain(const char *call);

/* Prints why a QP is in the error state, if it is: programs tell only a status, if that. */
void drop_in_tell_qp(struct ibv_context *context, uint32_t qp_num);

static inline void
drop_in_notice(struct ibv_context *context, const struct ibv_wc *wc)
{
	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS) && wc->status != IBV_WC_WR_FLUSH_ERR)
		drop_in_tell_qp(context, wc->qp_num);
}

#define EXPLAINED(failed, result) \
	__extension__({ \
		__typeof__(result) result_ = (result); \
		if (failed(result_)) \
			drop_in_explain(__func__); \
		result_; \
	})
#define IS_NULL(pointer) ((pointer) == NULL)
#define IS_ERROR(number) ((number) != 0)
#define OBJECT(call) EXPLAINED(IS_NULL, call)
#define STATUS(call) EXPLAINED(IS_ERROR, call)

#endif
