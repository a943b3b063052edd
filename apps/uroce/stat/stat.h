/* SPDX-License-Identifier: BSD-3-Clause */

/* The forms in which 'uroce stat' prints an engine. */

#ifndef UROCE_STAT_STAT_H
#define UROCE_STAT_STAT_H

#include "common/cli.h"
#include "monitor/snapshot.h"

/* The QPs in both snapshots are sorted by number. */
struct stat_view {
	const struct uroce_snapshot *now;
	const struct uroce_snapshot *before; /* for rates; or NULL */
	json_t *nvme;			     /* the reports of the NVMe-oF targets */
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
double stat_gbps(const struct stat_view *view, uint64_t bytes, uint64_t before);
struct stat_rates stat_port_rates(const struct stat_view *view);
struct stat_rates stat_qp_rates(const struct stat_view *view, const struct uroce_qp_report *qp);

void stat_print_table(const struct stat_view *view);
void stat_print_json(const struct stat_view *view);
void stat_print_prometheus(const struct stat_view *view);

/* What each form shares with sharing.c. */
struct cli_text stat_figure(double value, int decimals); /* "-" for NaN */
json_t *stat_counters_json(const struct uroce_counter_list *list, const void *counters);
json_t *stat_addresses_json(const struct uroce_address *addresses, uint32_t count);
void stat_declare(const char *scope, const char *name, bool is_counter, const char *help);

/* sharing.c: the classes, tenants and pipeline in each form. The first returns its lines. */
unsigned int stat_print_sharing(const struct stat_view *view);
void stat_add_sharing(const struct stat_view *view, json_t *object);
void stat_export_sharing(const struct uroce_snapshot *now);

/* nvme.c. The first returns its lines. */
unsigned int stat_print_nvme(const json_t *targets);
void stat_export_nvme(const json_t *targets);

#endif
