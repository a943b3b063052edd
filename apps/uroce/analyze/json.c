/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>

#include "uroce/analyze/analyze.h"
#include "wire/gid.h"

static json_t *
number_or_null(uint64_t value, bool known)
{
	return known ? json_integer((json_int_t)value) : json_null();
}

static void
add_ends(json_t *object, const char *source_key, const char *dest_key, const struct uroce_key *key)
{
	json_object_set_new(object, source_key, json_string(uroce_gid_text(&key->source).text));
	json_object_set_new(object, dest_key, json_string(uroce_gid_text(&key->dest).text));
}

static json_t *
next_flow(void *arg, size_t index)
{
	const struct uroce_trace **cursor = arg, *trace = *cursor;
	json_t *flow;

	if (trace == NULL)
		return NULL;
	*cursor = STAILQ_NEXT(trace, link);
	flow = json_object();
	add_ends(flow, "source", "dest", &trace->keyed.key);
	json_object_update_new(
		flow, json_pack("{so si so ss si so si so sI sI sI so sf}", "source_qpn",
				number_or_null(trace->source_qpn, trace->source_qpn != 0),
				"dest_qpn", trace->keyed.key.number, "partner",
				trace->partner != NULL ? json_integer(trace->partner->index)
						       : json_null(),
				"type", analyze_service_name(trace), "roce_version",
				trace->framing == UROCE_FRAMING_GRH ? 1 : 2, "vlan",
				number_or_null(trace->vlan, trace->vlan != 0), "dscp", trace->dscp,
				"mtu", number_or_null(trace->mtu, trace->mtu != 0), "first_frame",
				(json_int_t)trace->first_frame, "packets",
				(json_int_t)trace->packets, "bytes", (json_int_t)trace->bytes,
				"goodput_gbps", cli_json_real(analyze_goodput_gbps(trace)),
				"waited_ms", (double)trace->waited_ns / UROCE_MS));
	for (int tally = 0; tally < UROCE_TALLIES_OF_FLOW; tally++)
		json_object_set_new(flow, uroce_tally_name(tally),
				    json_integer((json_int_t)trace->tallies[tally]));
	return flow;
}

static json_t *
next_exchange(void *arg, size_t index)
{
	const struct uroce_exchange **cursor = arg, *exchange = *cursor;
	json_t *object;

	if (exchange == NULL)
		return NULL;
	*cursor = STAILQ_NEXT(exchange, link);
	object = json_object();
	add_ends(object, "client", "server", &exchange->keyed.key);
	json_object_update_new(
		object, json_pack("{si so so si ss so sI sI}", "port", exchange->port, "client_qpn",
				  number_or_null(exchange->client_qpn, exchange->client_qpn != 0),
				  "server_qpn",
				  number_or_null(exchange->server_qpn, exchange->server_qpn != 0),
				  "requests", exchange->requests, "outcome",
				  analyze_outcome_name(exchange->outcome), "reason",
				  exchange->outcome == UROCE_REJECTED
					  ? json_string(uroce_rejection_text(exchange->reason))
					  : json_null(),
				  "first_frame", (json_int_t)exchange->first_frame, "last_frame",
				  (json_int_t)exchange->last_frame));
	return object;
}

static json_t *
finding_json(const struct uroce_finding *finding)
{
	json_t *frames = json_array();

	for (unsigned int i = 0; i < finding->evidence.frame_count; i++)
		json_array_append_new(frames,
				      json_integer((json_int_t)finding->evidence.frames[i]));
	return json_pack("{ss sb sI so ss ss}", "kind", finding->kind, "problem",
			 finding->is_problem, "count", (json_int_t)finding->evidence.count,
			 "frames", frames, "text", finding->text, "remedy", finding->remedy);
}

void
analyze_print_json(const struct analyze_report *report)
{
	const struct uroce_analysis *analysis = report->analysis;
	const struct uroce_exchange *exchange = STAILQ_FIRST(&analysis->exchanges);
	const struct uroce_trace *trace = STAILQ_FIRST(&analysis->traces);
	json_t *findings = json_array(), *warnings = json_array(), *pauses = json_array();
	json_t *object = json_pack("{ss sI sf}", "file", report->name.text, "frames",
				   (json_int_t)analysis->frames, "seconds",
				   (double)(analysis->last_ns - analysis->first_ns) / UROCE_SECOND);

	for (int tally = 0; tally < UROCE_TALLIES; tally++)
		json_object_set_new(object, uroce_tally_name(tally),
				    json_integer((json_int_t)analysis->tallies[tally].count));
	for (size_t priority = 0; priority < UROCE_DIM(analysis->pauses); priority++)
		json_array_append_new(pauses, json_integer((json_int_t)analysis->pauses[priority]));
	for (unsigned int i = 0; i < report->finding_count; i++)
		json_array_append_new(findings, finding_json(&report->findings[i]));
	for (unsigned int i = 0; i < report->warning_count; i++)
		json_array_append_new(warnings, json_string(report->warnings[i].text));
	json_object_update_new(object, json_pack("{so so so}", "pauses_by_priority", pauses,
						 "findings", findings, "warnings", warnings));
	cli_print_json_with(object, (const struct cli_array[]){{"flows", next_flow, &trace},
							       {"cm", next_exchange, &exchange},
							       {0}});
}
