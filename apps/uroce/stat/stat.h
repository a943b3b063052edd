/* SPDX-License-Identifier: BSD-3-Clause */

/* The forms in which 'uroce stat' prints an engine. */

#ifndef UROCE_STAT_STAT_H
#define UROCE_STAT_STAT_H

#include "monitor/snapshot.h"

/* The QPs in both snapshots are sorted by number. */
struct stat_view {
	const struct uroce_snapshot *now;
	const struct uroce_snapshot *before; /* for rates; or NULL */
	bool with_qps;
	bool all_counters; /* in a table, those that are 0 too */
	bool details;	   /* in a table, each QP's counters too */
	unsigned int rows; /* the most lines that the table may have; 0 for no limit */
};

struct stat_rates {
	double tx_gbps, rx_gbps;
};

/* Orders two struct uroce_qp_report by number, for qsort(). */
int stat_compare_qpns(const void *left, const void *right);

/* NaN where there is nothing to compare with. */
struct stat_rates stat_port_rates(const struct stat_view *view);
struct stat_rates stat_qp_rates(const struct stat_view *view, const struct uroce_qp_report *qp);

void stat_print_table(const struct stat_view *view);
void stat_print_json(const struct stat_view *view);
void stat_print_prometheus(const struct stat_view *view);

#endif
