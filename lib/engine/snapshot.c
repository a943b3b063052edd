/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/snapshot.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "device/context.h"

/* An lcore spends some microseconds on these. */
#define QPS_AT_ONCE 64

#define NAME(name, help) {#name, help},
#define ADD(name, help) snapshot->total.name += lcore->counters.name;

static const struct uroce_counter_name port_names[] = {UROCE_PORT_COUNTERS(NAME)};
static const struct uroce_counter_name lcore_names[] = {UROCE_COUNTERS(NAME)};

const struct uroce_counter_list uroce_port_counter_list = {UROCE_DIM(port_names), port_names};
const struct uroce_counter_list uroce_lcore_counter_list = {UROCE_DIM(lcore_names), lcore_names};
const struct uroce_counter_list uroce_qp_counter_list = {
	sizeof(struct uroce_qp_counters) / sizeof(uint64_t), lcore_names};

static void
report_lcore(struct uroce_worker *worker, void *arg)
{
	struct uroce_lcore_report *lcore = arg;

	lcore->qp_count = worker->lane->qps.count;
	lcore->counters = worker->lane->transport.counters;
}

void
uroce_snapshot_take(struct uroce_engine *engine, struct uroce_snapshot *snapshot)
{
	static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
	struct uroce_port *port = engine->port;
	struct timespec now;

	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->pid = getpid();
	snapshot->link_up = uroce_port_is_up(port);
	snapshot->mtu = port->mtu;
	snapshot->address_count = port->address_count;
	snapshot->lcore_count = engine->worker_count;
	memcpy(snapshot->port, engine->port_name, sizeof(snapshot->port));
	memcpy(snapshot->addresses, port->addresses, sizeof(snapshot->addresses));
	pthread_mutex_lock(&counting);
	for (unsigned int i = 0; i < engine->worker_count; i++) {
		struct uroce_lcore_report *lcore = &snapshot->lcores[i];
		struct uroce_worker *worker = &engine->workers[i];

		/* A silent lcore keeps its last figures, so that no total ever falls. */
		lcore->lcore = worker->lcore;
		lcore->counters = worker->reported;
		lcore->answered = uroce_worker_ask(worker, report_lcore, lcore);
		worker->reported = lcore->counters;
		UROCE_COUNTERS(ADD)
	}
	clock_gettime(CLOCK_MONOTONIC, &now);
	snapshot->time_ns = now.tv_sec * UROCE_SECOND + now.tv_nsec;
	snapshot->port_counters = uroce_port_count(port);
	pthread_mutex_unlock(&counting);
}

struct batch {
	uint32_t slot;
	unsigned int count;
	struct uroce_qp_report reports[QPS_AT_ONCE];
};

static void
report_batch(struct uroce_worker *worker, void *arg)
{
	struct batch *batch = arg;

	batch->count = uroce_lane_report(worker->lane, &batch->slot, batch->reports, QPS_AT_ONCE);
}

void
uroce_snapshot_walk_qps(struct uroce_engine *engine, uroce_qp_report_fn *visit, void *arg)
{
	struct batch batch;

	for (unsigned int i = 0; i < engine->worker_count; i++) {
		batch.slot = 0;
		batch.count = QPS_AT_ONCE;
		while (batch.count == QPS_AT_ONCE &&
		       uroce_worker_ask(&engine->workers[i], report_batch, &batch))
			for (unsigned int at = 0; at < batch.count; at++)
				if (!visit(arg, &batch.reports[at]))
					return;
	}
}

/* `type` stays 0 if there is no such QP. */
static void
report_one(struct uroce_worker *worker, void *arg)
{
	struct uroce_qp_report *report = arg;
	const struct uroce_qp *qp = uroce_lane_find_qp(worker->lane, report->qpn);

	if (qp != NULL)
		uroce_qp_report(qp, report);
}

bool
uroce_snapshot_find_qp(struct uroce_engine *engine, uint32_t qpn, struct uroce_qp_report *report)
{
	*report = (struct uroce_qp_report){.qpn = qpn};
	for (unsigned int i = 0; i < engine->worker_count && report->type == 0; i++)
		uroce_worker_ask(&engine->workers[i], report_one, report);
	return report->type != 0;
}
