/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reasons on stderr. An unmodified program cannot call uroce_last_error(), so the drop-in libraries
 * print what it would have learnt. These calls keep errno, and are not cancellation points.
 */

#ifndef UROCE_VERBS_LOG_H
#define UROCE_VERBS_LOG_H

#include "verbs/context.h"

/* Whether UROCE_DEBUG is set. */
bool uroce_is_debugging(void);

/* Prints why `call` has just failed. */
void uroce_print_failure(const char *call);
/* The same, but only if UROCE_DEBUG is set or the network is to blame. */
void uroce_debug_failure(const char *call);

/* Returns `error`, after uroce_debug_failure() if it is one and the context logs errors. */
static inline int
uroce_debug_result(const struct ibv_context *context, const char *call, int error)
{
	if (uroce_unlikely(error != 0) && uroce_context_conf(context)->logs_errors)
		uroce_debug_failure(call);
	return error;
}

/* Prints why a QP is in the error state, if it is and the context logs errors. */
void uroce_log_qp_error(struct ibv_context *context, uint32_t qp_num);

/*
 * Programs print at most a completion's status, which does not say what the cause was. On iWARP the
 * request at fault has mostly completed already, and a flush is all that they see.
 */
static inline void
uroce_log_completion(struct ibv_context *context, const struct ibv_wc *wc)
{
	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS) &&
	    (wc->status != IBV_WC_WR_FLUSH_ERR || uroce_is_iwarp(context)))
		uroce_log_qp_error(context, wc->qp_num);
}

#endif
