/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/report.h"

#include "device/context.h"

/* It takes a copy of the ring's view, so that counting changes nothing. */
static uint32_t
entries_in(struct uroce_ring ring)
{
	return ring.capacity != 0 ? uroce_ring_count(&ring) : 0;
}

void
uroce_qp_report(const struct uroce_core_qp *qp, struct uroce_qp_report *report)
{
	const struct uroce_context *context = uroce_context_of_qp(qp);

	/* The padding is cleared too, because the report leaves the process. */
	memset(report, 0, sizeof(*report));
	report->qpn = qp->qpn;
	report->lane = context->lane->index;
	report->pid = context->arenas.process->pid;
	report->uid = context->arenas.process->uid;
	report->tenant = context->vf != NULL ? context->vf->index : 0;
	report->traffic_class = qp->tc;
	report->type = qp->type;
	report->state = qp->state;
	report->sends = entries_in(qp->sq);
	report->receives = qp->rq != NULL ? entries_in(qp->rq->ring) : 0;
	context->lane->qp_ops->describe(qp, report);
}

unsigned int
uroce_lane_report(const struct uroce_lane *lane, uint32_t *slot, struct uroce_qp_report *reports,
		  unsigned int room)
{
	const struct uroce_core_qp *qp;
	unsigned int count = 0;

	while (count < room && (qp = uroce_table_next(&lane->qps, slot)) != NULL)
		uroce_qp_report(qp, &reports[count++]);
	return count;
}
