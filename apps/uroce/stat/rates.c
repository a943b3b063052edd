/* SPDX-License-Identifier: BSD-3-Clause */

/* The rates of a port and of a QP, between two snapshots. */
#include <math.h>
#include <stdlib.h>

#include "uroce/stat/stat.h"

int
stat_compare_qpns(const void *left, const void *right)
{
	const struct uroce_qp_report *a = left, *b = right;

	return (a->qpn > b->qpn) - (a->qpn < b->qpn);
}

double
stat_gbps(const struct stat_view *view, uint64_t bytes, uint64_t before)
{
	return bytes >= before ? (double)(bytes - before) * 8 /
					 (double)(view->now->time_ns - view->before->time_ns)
			       : NAN;
}

struct stat_rates
stat_port_rates(const struct stat_view *view)
{
	if (view->before == NULL)
		return (struct stat_rates){NAN, NAN};
	return (struct stat_rates){
		stat_gbps(view, view->now->total.tx_bytes, view->before->total.tx_bytes),
		stat_gbps(view, view->now->total.rx_bytes, view->before->total.rx_bytes)};
}

struct stat_rates
stat_qp_rates(const struct stat_view *view, const struct uroce_qp_report *qp)
{
	const struct uroce_qp_report *before =
		view->before == NULL ? NULL
				     : bsearch(qp, view->before->qps, view->before->qp_count,
					       sizeof(*qp), stat_compare_qpns);

	if (before == NULL)
		return (struct stat_rates){NAN, NAN};
	return (struct stat_rates){
		stat_gbps(view, qp->counters.tx_bytes, before->counters.tx_bytes),
		stat_gbps(view, qp->counters.rx_bytes, before->counters.rx_bytes)};
}
