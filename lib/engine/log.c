/* SPDX-License-Identifier: BSD-3-Clause */

/* The line that a QP leaves in DPDK's log when it enters the error state. */
#include <poll.h>
#include <rte_log.h>
#include <unistd.h>

#include "base/names.h"
#include "device/report.h"
#include "engine/worker.h"
#include "transport/qp.h"

/* An lcore logs this many lines at once, and then ten a second. */
#define BURST_LINES 100
#define LINE_NS (100 * UROCE_MS)

RTE_LOG_REGISTER(uroce_logtype, uroce, WARNING)

/* A log that nobody reads must not stop the lcore, nor end the process by SIGPIPE. */
static bool
may_log(struct uroce_worker *worker)
{
	uint64_t now_ns = worker->lane->transport.now_ns;
	struct pollfd log = {STDERR_FILENO, POLLOUT, 0};

	if (worker->logged_ns >= now_ns + BURST_LINES * LINE_NS || poll(&log, 1, 0) != 1 ||
	    log.revents != POLLOUT)
		return false;
	worker->logged_ns = UROCE_MAX(worker->logged_ns, now_ns) + LINE_NS;
	return true;
}

void
uroce_log_line(uint32_t level, const char *line)
{
	rte_log(level, uroce_logtype, "uroce: %s\n", line);
}

void
uroce_worker_log_failure(void *owner, const struct uroce_qp *qp)
{
	/* Programs end every connection that way. */
	uint32_t level = qp->stats->failure.cause == UROCE_FAILED_ON_PURPOSE ? RTE_LOG_INFO
									     : RTE_LOG_WARNING;
	struct uroce_worker *worker = owner;
	struct uroce_qp_report report;
	char peer[128] = "", line[2 * sizeof(peer) + UROCE_FAILURE_TEXT];

	if (!rte_log_can_log(uroce_logtype, level))
		return;
	if (!may_log(worker)) {
		worker->lane->transport.counters.lost_log_lines++;
		return;
	}
	uroce_qp_report(qp, &report);
	if (!uroce_gid_is_unspecified(&report.dest))
		snprintf(peer, sizeof(peer), ", to QP %#x at %s", report.dest_qpn,
			 uroce_gid_text(&report.dest).text);
	snprintf(line, sizeof(line), "QP %#x (%s, process %d%s) is in error: %s", report.qpn,
		 uroce_qp_type_name(report.type), report.pid, peer, report.failure);
	if (worker->engine->pass_line != NULL)
		worker->engine->pass_line(worker->engine->pass_line_arg, level, line);
	else
		uroce_log_line(level, line);
}
