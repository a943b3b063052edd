/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/log.h"

#include <poll.h>
#include <rte_log.h>
#include <unistd.h>

#include "base/names.h"
#include "transport/qp.h"

/* An lcore logs this many lines at once, and then ten a second. */
#define BURST_LINES 100
#define LINE_NS (100 * UROCE_MS)

RTE_LOG_REGISTER(uroce_logtype, uroce, WARNING)

/* A log that nobody reads must neither block the lcore nor end the process by SIGPIPE. */
static bool
may_log(struct uroce_engine_lcore *lcore)
{
	uint64_t now_ns = uroce_loop_now(&lcore->loop);
	struct pollfd log = {STDERR_FILENO, POLLOUT, 0};

	if (lcore->logged_ns >= now_ns + BURST_LINES * LINE_NS || poll(&log, 1, 0) != 1 ||
	    log.revents != POLLOUT)
		return false;
	lcore->logged_ns = UROCE_MAX(lcore->logged_ns, now_ns) + LINE_NS;
	return true;
}

bool
uroce_log_compose(struct uroce_engine_lcore *lcore, const struct uroce_core_qp *qp,
		  struct uroce_log_line *line)
{
	struct uroce_qp_report report;
	char peer[UROCE_PEER_TEXT] = "";

	/* Programs move a QP to the error state to end its connection, so that is no warning. */
	line->level = uroce_qp_failed_on_purpose(qp) ? RTE_LOG_INFO : RTE_LOG_WARNING;
	if (!rte_log_can_log(uroce_logtype, line->level))
		return false;
	if (!may_log(lcore)) {
		uroce_loop_counters(&lcore->loop)->lost_log_lines++;
		return false;
	}
	uroce_qp_report(qp, &report);
	if (!uroce_gid_is_unspecified(&report.dest))
		snprintf(peer, sizeof(peer), ", to QP %#x at %s", report.dest_qpn,
			 uroce_gid_text(&report.dest).text);
	snprintf(line->text, sizeof(line->text), "QP %#x (%s, process %d%s) is in error: %s",
		 report.qpn, uroce_qp_type_name(report.type), report.pid, peer, report.failure);
	return true;
}

void
uroce_log_write(const struct uroce_log_line *line)
{
	rte_log(line->level, uroce_logtype, "uroce: %s\n", line->text);
}

void
uroce_log_failure(void *owner, const struct uroce_core_qp *qp)
{
	struct uroce_log_line line;

	if (uroce_log_compose(owner, qp, &line))
		uroce_log_write(&line);
}
