/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
#include <math.h>

#include "uroce/analyze/analyze.h"
#include "wire/gid.h"

#define DEFAULT_ROWS 20
#define TEXT_WIDTH 96

/* Breaks lines between words, and indents all but the first. */
static void
print_wrapped(const char *lead, const char *text)
{
	int column = printf("%s", lead);

	for (const char *word = text; *word != '\0';) {
		int len = (int)strcspn(word, " ");

		if (word != text && column + 1 + len > TEXT_WIDTH)
			column = printf("\n   ") - 1;
		else if (word != text)
			column += printf(" ");
		column += printf("%.*s", len, word);
		word += len + (word[len] == ' ');
	}
	putchar('\n');
}

static void
print_totals(const struct analyze_report *report)
{
	const struct uroce_analysis *analysis = report->analysis;

	printf("%s: %" PRIu64 " frames in %.4g s\n", report->name.text, analysis->frames,
	       (double)(analysis->last_ns - analysis->first_ns) / UROCE_SECOND);
	for (int step = 0; step < UROCE_COUNT_KINDS; step++) {
		int counter = (UROCE_COUNT_ROCE + step) % UROCE_COUNT_KINDS;

		if (analysis->counters[counter].count != 0)
			printf("  %-20s%12" PRIu64 "\n", uroce_capture_counter_name(counter),
			       analysis->counters[counter].count);
	}
}

static void
print_flow(const struct uroce_flow *flow, const char *lead)
{
	const uint64_t *counters = flow->counters;
	double gbps = analyze_goodput_gbps(flow);
	struct cli_text goodput = {"-"};

	if (flow->bytes != 0 && !isnan(gbps))
		snprintf(goodput.text, sizeof(goodput.text), "%.3g", gbps);
	printf("%-4s %9" PRIu64 " %8s %8s %6" PRIu64 " %7" PRIu64 " %5" PRIu64 " %5" PRIu64
	       " %6" PRIu64 " %5" PRIu64 "  %s%s\n",
	       analyze_service_name(flow), flow->packets, cli_count_text((double)flow->bytes).text,
	       goodput.text, counters[UROCE_COUNT_LOST], counters[UROCE_COUNT_RETRANSMIT],
	       counters[UROCE_COUNT_NAK], counters[UROCE_COUNT_RNR], counters[UROCE_COUNT_MARK],
	       counters[UROCE_COUNT_CNP], lead, uroce_flow_text(flow).text);
}

static void
print_rest(uint32_t shown, uint32_t count)
{
	if (shown < count)
		printf("and %u more, which --all shows\n", count - shown);
}

/* The two directions of a connection are printed together. */
static void
print_flows(const struct analyze_report *report)
{
	const struct uroce_flow **ranked = analyze_rank(report->analysis);
	bool *is_shown = calloc(report->analysis->flow_count, sizeof(*is_shown));
	uint32_t shown = 0;

	if (is_shown == NULL)
		exit(cli_failure("out of memory"));
	printf("\n%-4s %9s %8s %8s %6s %7s %5s %5s %6s %5s  %s\n", "type", "packets", "bytes",
	       "Gb/s", "lost", "resent", "NAKs", "RNR", "marks", "CNPs", "flow");
	for (size_t i = 0; ranked[i] != NULL && (report->all_flows || shown < DEFAULT_ROWS); i++)
		for (const struct uroce_flow *flow = ranked[i];
		     flow != NULL && !is_shown[flow->index]; flow = flow->partner) {
			print_flow(flow, flow == ranked[i] ? "" : "  back: ");
			is_shown[flow->index] = true;
			shown++;
		}
	print_rest(shown, report->analysis->flow_count);
	free(is_shown);
	free(ranked);
}

static void
print_connections(const struct analyze_report *report)
{
	const struct uroce_cm_connection *connection;
	uint32_t shown = 0;

	printf("\n%9s  %-13s%s\n", "frame", "outcome", "connection manager");
	STAILQ_FOREACH(connection, &report->analysis->connections, link) {
		if (!report->all_flows && shown == DEFAULT_ROWS)
			break;
		printf("%9" PRIu64 "  %-13s%s -> %s port %u", connection->first_frame,
		       analyze_outcome_name(connection->outcome),
		       uroce_gid_text(&connection->entry.key.source).text,
		       uroce_gid_text(&connection->entry.key.dest).text, connection->port);
		if (connection->outcome == UROCE_REJECTED)
			printf(": %s", uroce_rejection_text(connection->reason));
		putchar('\n');
		shown++;
	}
	print_rest(shown, report->analysis->connection_count);
}

static void
print_finding(const struct uroce_finding *finding)
{
	const struct uroce_evidence *evidence = &finding->evidence;

	putchar('\n');
	print_wrapped(finding->is_problem ? "Problem: " : "Note: ", finding->text);
	printf("   Frame%s", evidence->frame_count != 1 ? "s" : "");
	for (unsigned int i = 0; i < evidence->frame_count; i++)
		printf("%s %" PRIu64, i != 0 ? "," : "", evidence->frames[i]);
	puts(evidence->frame_count == UROCE_EVIDENCE_FRAMES &&
			     evidence->count > UROCE_EVIDENCE_FRAMES
		     ? ", and more."
		     : ".");
	print_wrapped("   Remedy: ", finding->remedy);
}

void
analyze_print_table(const struct analyze_report *report)
{
	print_totals(report);
	if (report->analysis->flow_count != 0)
		print_flows(report);
	if (report->analysis->connection_count != 0)
		print_connections(report);
	for (unsigned int i = 0; i < report->finding_count; i++)
		print_finding(&report->findings[i]);
	if (report->finding_count == 0)
		puts("\nNothing was found wrong.");
}
