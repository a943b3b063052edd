/* SPDX-License-Identifier: BSD-3-Clause */

#include "monitor/collector.h"

#include <unistd.h>

#include "device/context.h"
#include "loop/call.h"
#include "loop/clock.h"

/* A loop spends a few microseconds on reporting this many. */
#define QPS_AT_ONCE 64

#define ADD(name, help) snapshot->total.name += report->counters.name;

void
uroce_collector_init(struct uroce_collector *collector, uroce_describe_port_fn *describe_port,
		     void *arg)
{
	*collector = (struct uroce_collector){PTHREAD_MUTEX_INITIALIZER, describe_port, arg};
}

void
uroce_collector_add(struct uroce_collector *collector, struct uroce_loop *loop, unsigned int lcore)
{
	collector->lanes[collector->lane_count++] = (struct uroce_collected_lane){loop, lcore};
}

static void
report_counters(struct uroce_loop *loop, void *arg)
{
	struct uroce_lcore_report *report = arg;

	report->qp_count = loop->lane->qps.count;
	report->counters = *uroce_loop_counters(loop);
}

void
uroce_collect_counters(struct uroce_collector *collector, struct uroce_snapshot *snapshot)
{
	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->pid = getpid();
	snapshot->lcore_count = collector->lane_count;
	pthread_mutex_lock(&collector->lock);
	for (unsigned int i = 0; i < collector->lane_count; i++) {
		struct uroce_lcore_report *report = &snapshot->lcores[i];
		struct uroce_collected_lane *lane = &collector->lanes[i];

		/*
		 * A loop that does not answer keeps its last figures, so that no total ever falls.
		 */
		report->lcore = lane->lcore;
		report->counters = lane->last;
		report->answered = uroce_loop_call(lane->loop, report_counters, report);
		lane->last = report->counters;
		if (i == 0 && collector->more != NULL)
			collector->more->add_counters(collector->more, report);
		UROCE_COUNTERS(ADD)
	}
	snapshot->time_ns = uroce_system_ns(CLOCK_MONOTONIC);
	collector->describe_port(collector->arg, snapshot);
	pthread_mutex_unlock(&collector->lock);
}

struct batch {
	uint32_t slot; /* where the next batch starts in the lane's table of QPs */
	unsigned int count;
	struct uroce_qp_report reports[QPS_AT_ONCE];
};

static void
report_batch(struct uroce_loop *loop, void *arg)
{
	struct batch *batch = arg;

	batch->count = uroce_lane_report(loop->lane, &batch->slot, batch->reports, QPS_AT_ONCE);
}

void
uroce_collect_qps(struct uroce_collector *collector, uroce_qp_report_fn *visit, void *arg)
{
	struct batch batch;

	for (unsigned int i = 0; i < collector->lane_count; i++) {
		batch.slot = 0;
		batch.count = QPS_AT_ONCE;
		while (batch.count == QPS_AT_ONCE &&
		       uroce_loop_call(collector->lanes[i].loop, report_batch, &batch))
			for (unsigned int at = 0; at < batch.count; at++)
				if (!visit(arg, &batch.reports[at]))
					return;
	}
	if (collector->more != NULL)
		collector->more->visit_qps(collector->more, visit, arg);
}

/* Ends the walk at the QP that `arg` names, and copies its report there. */
static bool
skip_others(void *arg, const struct uroce_qp_report *report)
{
	struct uroce_qp_report *wanted = arg;

	if (report->qpn == wanted->qpn)
		*wanted = *report;
	return wanted->type == 0;
}

/* The report's `type` stays 0 if the lane has no such QP. */
static void
report_one(struct uroce_loop *loop, void *arg)
{
	struct uroce_qp_report *report = arg;
	const struct uroce_core_qp *qp = uroce_lane_find_qp(loop->lane, report->qpn);

	if (qp != NULL)
		uroce_qp_report(qp, report);
}

bool
uroce_collect_qp(struct uroce_collector *collector, uint32_t qpn, struct uroce_qp_report *report)
{
	*report = (struct uroce_qp_report){.qpn = qpn};
	for (unsigned int i = 0; i < collector->lane_count && report->type == 0; i++)
		uroce_loop_call(collector->lanes[i].loop, report_one, report);
	if (report->type == 0 && collector->more != NULL)
		collector->more->visit_qps(collector->more, skip_others, report);
	return report->type != 0;
}
