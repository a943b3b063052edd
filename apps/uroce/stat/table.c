/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "base/names.h"
#include "common/cli.h"
#include "uroce/stat/stat.h"

struct row {
	const struct uroce_qp_report *qp;
	struct stat_rates rates;
};

struct cli_text
stat_figure(double value, int decimals)
{
	struct cli_text out = {"-"};

	if (!isnan(value))
		snprintf(out.text, sizeof(out.text), "%.*f", decimals, value);
	return out;
}

/* Returns the lines printed. `before` may be NULL. */
static unsigned int
print_counters(const struct stat_view *view, const struct uroce_counter_list *list, const void *now,
	       const void *before)
{
	unsigned int lines = 0;

	for (size_t i = 0; i < list->count; i++) {
		uint64_t value = uroce_counter_at(now, i),
			 was = before != NULL ? uroce_counter_at(before, i) : value;

		if (value == 0 && !view->all_counters)
			continue;
		printf("  %-31s%14" PRIu64 "%9s%s  %s\n", list->names[i].name, value,
		       value > was ? cli_count_text(
					     (double)(value - was) * 1e9 /
					     (double)(view->now->time_ns - view->before->time_ns))
					     .text
				   : "",
		       value > was ? "/s" : "  ", view->rows == 0 ? list->names[i].help : "");
		lines++;
	}
	return lines;
}

static unsigned int
print_port(const struct stat_view *view)
{
	const struct uroce_snapshot *now = view->now, *before = view->before;
	struct stat_rates rates = stat_port_rates(view);

	printf("%s %s, in process %d: link %s, MTU %u, %s Gb/s out and %s in\n ",
	       now->network == UROCE_NETWORK_IWARP	  ? "iWARP,"
	       : now->network == UROCE_NETWORK_INFINIBAND ? "InfiniBand port"
							  : "Port",
	       now->network == UROCE_NETWORK_IWARP ? "on TCP" : cli_escape(now->port).text,
	       now->pid, now->link_up ? "up" : "down", now->mtu, stat_figure(rates.tx_gbps, 2).text,
	       stat_figure(rates.rx_gbps, 2).text);
	for (uint32_t i = 0; i < now->address_count; i++)
		printf(" %s", uroce_address_text(&now->addresses[i]).text);
	if (now->device_count > 1)
		printf(" (uroce%u; --device chooses from uroce0 to uroce%u)", now->number,
		       now->device_count - 1);
	fputs("\n\n", stdout);
	return 3 +
	       print_counters(view, &uroce_lcore_counter_list, &now->total,
			      before != NULL ? &before->total : NULL) +
	       print_counters(view, &uroce_port_counter_list, &now->port_counters,
			      before != NULL ? &before->port_counters : NULL);
}

static unsigned int
print_lcores(const struct uroce_snapshot *now)
{
	printf("\n%5s %7s %14s %14s %12s %12s\n", "lcore", "QPs", "tx_packets", "rx_packets",
	       "retransmits", "handed_over");
	for (const struct uroce_lcore_report *lcore = now->lcores;
	     lcore < now->lcores + now->lcore_count; lcore++) {
		const struct uroce_counters *counters = &lcore->counters;

		if (lcore->answered)
			printf("%5u %7u %14" PRIu64 " %14" PRIu64 " %12" PRIu64 " %12" PRIu64 "\n",
			       lcore->lcore, lcore->qp_count, counters->tx_packets,
			       counters->rx_packets, counters->retransmits, counters->handed_over);
		else
			printf("%5u   has not polled for a second; its counters and QPs are left "
			       "out\n",
			       lcore->lcore);
	}
	return 2 + now->lcore_count;
}

/* Sorts failed QPs first, and then the busiest. */
static int
by_interest(const void *left, const void *right)
{
	const struct row *a = left, *b = right;
	double rate_a = fmax(a->rates.tx_gbps + a->rates.rx_gbps, 0),
	       rate_b = fmax(b->rates.tx_gbps + b->rates.rx_gbps, 0);

	if ((*a->qp->failure == '\0') != (*b->qp->failure == '\0'))
		return *a->qp->failure == '\0' ? 1 : -1;
	if (rate_a != rate_b)
		return rate_a < rate_b ? 1 : -1;
	return a->qp->qpn < b->qp->qpn ? -1 : 1;
}

static unsigned int
print_qp(const struct stat_view *view, const struct row *row)
{
	const struct uroce_qp_report *qp = row->qp;
	unsigned int lines = 1;

	printf("0x%06x %-4.4s %-5s %7d %8u %8u %8u %7s %7s %7s %7s %7" PRIu64, qp->qpn,
	       uroce_qp_type_name(qp->type), uroce_qp_state_name(qp->state), qp->pid,
	       qp->unacked_psn, qp->next_psn, qp->expected_psn,
	       stat_figure(row->rates.tx_gbps, 2).text, stat_figure(row->rates.rx_gbps, 2).text,
	       stat_figure(qp->limit_gbps != 0 ? qp->limit_gbps : NAN, 2).text,
	       stat_figure(qp->srtt_ns != 0 ? qp->srtt_ns / 1e3 : NAN, 1).text,
	       qp->counters.retransmits);
	if (!uroce_gid_is_unspecified(&qp->dest))
		printf("  %s 0x%06x", uroce_gid_text(&qp->dest).text, qp->dest_qpn);
	if (qp->tenant != 0)
		printf("  (%s)", view->now->tenants[qp->tenant].info.name);
	putchar('\n');
	if (*qp->failure != '\0') {
		printf("  in error: %s\n", cli_escape(qp->failure).text);
		lines++;
	}
	return lines + (view->details
				? print_counters(view, &uroce_qp_counter_list, &qp->counters, NULL)
				: 0);
}

static void
print_qps(const struct stat_view *view, unsigned int lines)
{
	uint32_t count = view->now->qp_count, shown = 0;
	struct row *rows = calloc(count, sizeof(*rows));

	if (rows == NULL)
		exit(cli_failure("out of memory"));
	for (uint32_t i = 0; i < count; i++)
		rows[i] = (struct row){&view->now->qps[i], stat_qp_rates(view, &view->now->qps[i])};
	qsort(rows, count, sizeof(*rows), by_interest);
	printf("\n%-8s %-4s %-5s %7s %8s %8s %8s %7s %7s %7s %7s %7s  %s\n", "QP", "type", "state",
	       "pid", "unacked", "next", "expected", "tx Gb/s", "rx Gb/s", "limit", "rtt us",
	       "resent", "peer");
	/* Room is kept for the heading, a QP of two lines, the last line and the cursor. */
	while (shown < count && (view->rows == 0 || shown == 0 || lines + 6 <= view->rows))
		lines += print_qp(view, &rows[shown++]);
	if (shown < count)
		printf("and %u more\n", count - shown);
	free(rows);
}

void
stat_print_table(const struct stat_view *view)
{
	unsigned int lines = print_port(view);

	lines += print_lcores(view->now);
	lines += stat_print_sharing(view);
	lines += stat_print_nvme(view->nvme);
	if (view->now->qp_count != 0)
		print_qps(view, lines);
}
