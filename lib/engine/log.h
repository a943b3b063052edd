/* SPDX-License-Identifier: BSD-3-Clause */

/* The line that a QP leaves in DPDK's log when it enters the error state. */

#ifndef UROCE_ENGINE_LOG_H
#define UROCE_ENGINE_LOG_H

#include "engine/engine.h"

#define UROCE_PEER_TEXT 128

struct uroce_log_line {
	uint32_t level;
	char text[2 * UROCE_PEER_TEXT + UROCE_FAILURE_TEXT];
};

/*
 * On the QP's lcore: composes the line. Returns false if there is to be none, because of the log's
 * level, the rate limit, or a log that nobody is reading.
 */
bool uroce_log_compose(struct uroce_engine_lcore *lcore, const struct uroce_core_qp *qp,
		       struct uroce_log_line *line);

/* The same in two steps, for a QP that is in another process. The first suits any thread. */
bool uroce_log_is_wanted(bool on_purpose);
bool uroce_log_compose_report(struct uroce_engine_lcore *lcore,
			      const struct uroce_qp_report *report, bool on_purpose,
			      struct uroce_log_line *line);

/* On any thread. */
void uroce_log_write(const struct uroce_log_line *line);

/* Does both. It is a lane's `on_failure`, whose owner is a struct uroce_engine_lcore. */
void uroce_log_failure(void *owner, const struct uroce_core_qp *qp);

#endif
