/* SPDX-License-Identifier: BSD-3-Clause */

/* Prometheus's text format. Each lcore reports its own counters, which Prometheus can add up. */
#include <inttypes.h>

#include "base/names.h"
#include "common/cli.h"
#include "uroce/stat/stat.h"

void
stat_declare(const char *scope, const char *name, bool is_counter, const char *help)
{
	const char *ending = is_counter ? "_total" : "";

	printf("# HELP uroce_%s%s%s %s\n# TYPE uroce_%s%s%s %s\n", scope, name, ending, help, scope,
	       name, ending, is_counter ? "counter" : "gauge");
}

/* cli_escape() removes line breaks, so only quotes and backslashes are left to escape. */
static void
print_label(const char *name, const char *value)
{
	struct cli_line plain = cli_escape(value);

	printf("%s=\"", name);
	for (const char *at = plain.text; *at != '\0'; at++)
		printf(*at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	putchar('"');
}

static void
print_port(const struct uroce_snapshot *now)
{
	const struct uroce_counter_list *list = &uroce_port_counter_list;

	stat_declare("port_", "up", false, "whether the link is up");
	fputs("uroce_port_up{", stdout);
	print_label("port", now->port);
	printf("} %u\n", now->link_up);
	for (size_t i = 0; i < list->count; i++) {
		stat_declare("port_", list->names[i].name, true, list->names[i].help);
		printf("uroce_port_%s_total %" PRIu64 "\n", list->names[i].name,
		       uroce_counter_at(&now->port_counters, i));
	}
}

/* An lcore that has not answered has no samples: zeros would look like a restart. */
static void
print_lcores(const struct uroce_snapshot *now)
{
	const struct uroce_lcore_report *end = now->lcores + now->lcore_count, *lcore;
	const struct uroce_counter_list *list = &uroce_lcore_counter_list;

	stat_declare("lcore_", "up", false, "whether the lcore answered");
	for (lcore = now->lcores; lcore < end; lcore++)
		printf("uroce_lcore_up{lcore=\"%u\"} %u\n", lcore->lcore, lcore->answered);
	stat_declare("", "qps", false, "QPs that exist");
	for (lcore = now->lcores; lcore < end; lcore++)
		if (lcore->answered)
			printf("uroce_qps{lcore=\"%u\"} %u\n", lcore->lcore, lcore->qp_count);
	for (size_t i = 0; i < list->count; i++) {
		stat_declare("", list->names[i].name, true, list->names[i].help);
		for (lcore = now->lcores; lcore < end; lcore++)
			if (lcore->answered)
				printf("uroce_%s_total{lcore=\"%u\"} %" PRIu64 "\n",
				       list->names[i].name, lcore->lcore,
				       uroce_counter_at(&lcore->counters, i));
	}
}

static void
print_qps(const struct uroce_snapshot *now)
{
	const struct uroce_qp_report *end = now->qps + now->qp_count, *qp;
	const struct uroce_counter_list *list = &uroce_qp_counter_list;

	stat_declare("qp_", "info", false, "a QP's state, program and peer");
	for (qp = now->qps; qp < end; qp++)
		printf("uroce_qp_info{qpn=\"%#x\",transport=\"%s\",state=\"%s\",pid=\"%d\",dest=\"%"
		       "s\",dest_qpn=\"%#x\"} 1\n",
		       qp->qpn, uroce_qp_type_name(qp->type), uroce_qp_state_name(qp->state),
		       qp->pid, uroce_gid_text(&qp->dest).text, qp->dest_qpn);
	stat_declare("qp_", "round_trip_seconds", false, "smoothed");
	for (qp = now->qps; qp < end; qp++)
		if (qp->srtt_ns != 0)
			printf("uroce_qp_round_trip_seconds{qpn=\"%#x\"} %g\n", qp->qpn,
			       qp->srtt_ns / 1e9);
	stat_declare("qp_", "limit_bytes_per_second", false,
		     "the rate that congestion control allows");
	for (qp = now->qps; qp < end; qp++)
		if (qp->limit_gbps != 0)
			printf("uroce_qp_limit_bytes_per_second{qpn=\"%#x\"} %g\n", qp->qpn,
			       qp->limit_gbps * 1e9 / 8);
	for (size_t i = 0; i < list->count; i++) {
		stat_declare("qp_", list->names[i].name, true, list->names[i].help);
		for (qp = now->qps; qp < end; qp++)
			printf("uroce_qp_%s_total{qpn=\"%#x\"} %" PRIu64 "\n", list->names[i].name,
			       qp->qpn, uroce_counter_at(&qp->counters, i));
	}
}

void
stat_print_prometheus(const struct stat_view *view)
{
	print_port(view->now);
	print_lcores(view->now);
	stat_export_sharing(view->now);
	stat_export_nvme(view->nvme);
	if (view->now->qp_count != 0)
		print_qps(view->now);
}
