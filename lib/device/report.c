/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/report.h"

#include "device/context.h"
#include "wire/psn.h"

#define COPY_COUNTER(name, help) report->counters.name = qp->stats->name;

/* From a copy of the view, so that looking changes nothing. */
static uint32_t
entries_in(struct uroce_ring ring)
{
	return ring.capacity != 0 ? uroce_ring_count(&ring) : 0;
}

void
uroce_qp_report(const struct uroce_qp *qp, struct uroce_qp_report *report)
{
	const struct uroce_context *context =
		UROCE_CONTAINER_OF(qp->context, struct uroce_context, core);

	/* The padding too, since this leaves the process. */
	memset(report, 0, sizeof(*report));
	report->qpn = qp->qpn;
	report->dest_qpn = qp->dest_qpn;
	report->dest = qp->ah_attr.grh.dgid;
	report->lane = context->lane->index;
	report->pid = context->arenas.process->pid;
	report->uid = context->arenas.process->uid;
	report->type = qp->type;
	report->state = qp->state;
	report->mtu = 1 << qp->mtu_shift;
	report->unacked_psn = qp->req.unacked_psn & UROCE_PSN_MASK;
	report->next_psn = qp->req.next_psn & UROCE_PSN_MASK;
	report->expected_psn = qp->resp.expected_psn & UROCE_PSN_MASK;
	report->sends = entries_in(qp->req.sq);
	report->receives = qp->rq != NULL ? entries_in(qp->rq->ring) : 0;
	report->srtt_ns = qp->req.srtt_ns;
	report->limit_gbps = qp->flow.rate * 8;
	UROCE_QP_COUNTERS(COPY_COUNTER)
	uroce_qp_explain(qp, report->failure);
}

unsigned int
uroce_lane_report(const struct uroce_lane *lane, uint32_t *slot, struct uroce_qp_report *reports,
		  unsigned int room)
{
	const struct uroce_qp *qp;
	unsigned int count = 0;

	while (count < room && (qp = uroce_table_next(&lane->qps, slot)) != NULL)
		uroce_qp_report(qp, &reports[count++]);
	return count;
}
