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

/* Programs move a QP to the error state to end its connection, so that is no warning. */
static uint32_t
level_of(bool on_purpose)
{
	return on_purpose ? RTE_LOG_INFO : RTE_LOG_WARNING;
}

bool
uroce_log_is_wanted(bool on_purpose)
{
	return rte_log_can_log(uroce_logtype, level_of(on_purpose));
}

bool
uroce_log_compose_report(struct uroce_engine_lcore *lcore, const struct uroce_qp_report *report,
			 bool on_purpose, struct uroce_log_line *line)
{
	char peer[UROCE_PEER_TEXT] = "";

	if (!may_log(lcore)) {
		uroce_loop_counters(&lcore->loop)->lost_log_lines++;
		return false;
	}
	/* iWARP does not tell the number of the peer's QP. */
	if (!uroce_gid_is_unspecified(&report->dest) && report->dest_qpn == 0)
		snprintf(peer, sizeof(peer), ", to %s", uroce_gid_text(&report->dest).text);
	else if (!uroce_gid_is_unspecified(&report->dest))
		snprintf(peer, sizeof(peer), ", to QP %#x at %s", report->dest_qpn,
			 uroce_gid_text(&report->dest).text);
	line->level = level_of(on_purpose);
	snprintf(line->text, sizeof(line->text), "QP %#x (%s, process %d%s) is in error: %s",
		 report->qpn, uroce_qp_type_name(report->type), report->pid, peer, report->failure);
	return true;
}

bool
uroce_log_compose(struct uroce_engine_lcore *lcore, const struct uroce_core_qp *qp,
		  struct uroce_log_line *line)
{
	struct uroce_qp_report report;

	if (!uroce_log_is_wanted(uroce_qp_failed_on_purpose(qp)))
		return false;
	uroce_qp_report(qp, &report);
	return uroce_log_compose_report(lcore, &report, uroce_qp_failed_on_purpose(qp), line);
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
