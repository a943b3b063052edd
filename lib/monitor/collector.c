/* SPDX-License-Identifier: BSD-3-Clause */

#include "monitor/collector.h"

#include <unistd.h>

#include "device/context.h"
#include "loop/call.h"
#include "loop/clock.h"

/* A loop spends a few microseconds on reporting this many. */
#define QPS_AT_ONCE 64

void
uroce_collector_init(struct uroce_collector *collector, uroce_describe_port_fn *describe_port,
		     void *arg)
{
	*collector = (struct uroce_collector){PTHREAD_MUTEX_INITIALIZER, describe_port, arg,
					      .device_count = 1};
}

void
uroce_collector_add(struct uroce_collector *collector, struct uroce_loop *loop, unsigned int lcore)
{
	collector->lanes[collector->lane_count++] = (struct uroce_collected_lane){loop, lcore};
}

void
uroce_collector_set_tenant(struct uroce_collector *collector, unsigned int index,
			   const struct uroce_tenant_info *info)
{
	pthread_mutex_lock(&collector->lock);
	collector->tenants[index] = *info;
	pthread_mutex_unlock(&collector->lock);
}

unsigned int
uroce_collector_find_tenant(struct uroce_collector *collector, const char *name, uint64_t serial,
			    struct uroce_tenant_info *info)
{
	unsigned int index = UROCE_MAX_TENANTS;

	pthread_mutex_lock(&collector->lock);
	while (--index != 0) {
		*info = collector->tenants[index];
		if (info->serial != 0 &&
		    (name != NULL ? strncasecmp(info->name, name, sizeof(info->name)) == 0
				  : info->serial == serial))
			break;
	}
	pthread_mutex_unlock(&collector->lock);
	return index;
}

static void
add_sent(struct uroce_class_counters *sum, const struct uroce_class_counters *part)
{
	sum->tx_packets += part->tx_packets;
	sum->tx_bytes += part->tx_bytes;
}

struct reporting {
	struct uroce_snapshot *snapshot;
	struct uroce_lcore_report *report;
	unsigned int tenant; /* 0 for the whole device */
};

static void
report_tenants(const struct uroce_lane *lane, const struct reporting *reporting)
{
	const struct uroce_context *context;

	for (uint64_t bits = lane->vfs; bits != 0; bits &= bits - 1) {
		unsigned int index = __builtin_ctzll(bits);
		const struct uroce_share *share = lane->core.qos.shares[index];
		struct uroce_tenant_report *tenant = &reporting->snapshot->tenants[index];

		tenant->link_is_cut =
			UROCE_CONTAINER_OF(share, struct uroce_vf_lane, share)->link_is_cut;
		uroce_counters_add(&tenant->counters, &share->counters);
		for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++)
			add_sent(&tenant->sent[tc], &share->sent[tc]);
		if (index == reporting->tenant)
			reporting->report->counters = share->counters;
	}
	LIST_FOREACH(context, &lane->contexts, link) {
		if (context->vf == NULL)
			continue;
		reporting->snapshot->tenants[context->vf->index].qp_count += context->qp_count;
		if (context->vf->index == reporting->tenant)
			reporting->report->qp_count += context->qp_count;
	}
}

static void
report_counters(struct uroce_loop *loop, void *arg)
{
	const struct reporting *reporting = arg;
	struct uroce_snapshot *snapshot = reporting->snapshot;
	const struct uroce_qos *qos = &loop->lane->core.qos;

	if (reporting->tenant == 0) {
		reporting->report->qp_count = loop->lane->qps.count;
		reporting->report->counters = *uroce_loop_counters(loop);
	}
	if (loop->lane->vfs != 0)
		report_tenants(loop->lane, reporting);
	snapshot->has_classes = qos->conf.has_classes;
	for (unsigned int tc = 0; qos->conf.has_classes && tc < UROCE_CLASSES; tc++) {
		snapshot->classes[tc].conf = qos->conf.classes[tc];
		snapshot->classes[tc].pauses += qos->classes[tc].pauses;
		add_sent(&snapshot->classes[tc].sent, &qos->classes[tc].sent);
	}
	if (loop->stage == NULL || reporting->tenant != 0)
		return;
	snapshot->pipeline = *loop->stage->names;
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++)
		snapshot->pipeline_counters[i] += loop->stage->counters[i];
}

static void
collect(struct uroce_collector *collector, unsigned int tenant, struct uroce_snapshot *snapshot)
{
	struct uroce_more_lanes *more = collector->more;

	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->pid = getpid();
	snapshot->device_count = collector->device_count;
	snapshot->lcore_count = collector->lane_count;
	pthread_mutex_lock(&collector->lock);
	for (unsigned int i = 0; i < collector->lane_count; i++) {
		struct uroce_lcore_report *report = &snapshot->lcores[i];
		struct uroce_collected_lane *lane = &collector->lanes[i];

		report->lcore = lane->lcore;
		report->answered = uroce_loop_call(lane->loop, report_counters,
						   &(struct reporting){snapshot, report, tenant});
		/* A loop that does not answer keeps its last figures, so that no total falls. */
		if (tenant == 0 && report->answered)
			lane->last = report->counters;
		else if (tenant == 0)
			report->counters = lane->last;
		if (i == 0 && more != NULL)
			more->add_counters(more, tenant, &report->counters, &report->qp_count);
		uroce_counters_add(&snapshot->total, &report->counters);
	}
	for (unsigned int i = 1; i < UROCE_MAX_TENANTS; i++) {
		struct uroce_tenant_report *report = &snapshot->tenants[i];

		report->info = collector->tenants[i];
		if (report->info.serial != 0 && more != NULL)
			more->add_counters(more, i, &report->counters, &report->qp_count);
	}
	snapshot->time_ns = uroce_system_ns(CLOCK_MONOTONIC);
	collector->describe_port(collector->arg, snapshot);
	pthread_mutex_unlock(&collector->lock);
}

void
uroce_collect_counters(struct uroce_collector *collector, struct uroce_snapshot *snapshot)
{
	collect(collector, 0, snapshot);
}

void
uroce_collect_tenant(struct uroce_collector *collector, unsigned int tenant,
		     struct uroce_snapshot *snapshot)
{
	const struct uroce_tenant_report *own = &snapshot->tenants[tenant];

	collect(collector, tenant, snapshot);
	snapshot->network = collector->lanes[0].loop->lane->device->conf.network;
	if (tenant == 0)
		return;
	for (unsigned int i = 0; i < UROCE_MAX_TENANTS; i++)
		if (i != tenant)
			memset(&snapshot->tenants[i], 0, sizeof(*own));
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++)
		snapshot->classes[tc].sent = own->sent[tc];
	snapshot->number = own->info.number;
	snapshot->device_count = own->info.device_count;
	snapshot->link_up &= !own->link_is_cut;
	snapshot->address_count = own->info.address_count;
	memcpy(snapshot->addresses, own->info.addresses, sizeof(snapshot->addresses));
	snapshot->port_counters = (struct uroce_port_counters){0};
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
