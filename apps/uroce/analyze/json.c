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
add_ends(json_t *object, const char *source_key, const char *dest_key,
	 const struct uroce_hash_key *key)
{
	json_object_set_new(object, source_key, json_string(uroce_gid_text(&key->source).text));
	json_object_set_new(object, dest_key, json_string(uroce_gid_text(&key->dest).text));
}

static json_t *
next_flow(void *arg, size_t index)
{
	const struct uroce_flow **cursor = arg, *flow = *cursor;
	json_t *object;

	if (flow == NULL)
		return NULL;
	*cursor = STAILQ_NEXT(flow, link);
	object = json_object();
	add_ends(object, "source", "dest", &flow->entry.key);
	json_object_update_new(
		object,
		json_pack("{so si so ss si so si so sI sI sI so sf}", "source_qpn",
			  number_or_null(flow->source_qpn, flow->source_qpn != 0), "dest_qpn",
			  flow->entry.key.number, "partner",
			  flow->partner != NULL ? json_integer(flow->partner->index) : json_null(),
			  "type", analyze_service_name(flow), "roce_version",
			  flow->is_infiniband		       ? 0
			  : flow->framing == UROCE_FRAMING_GRH ? 1
							       : 2,
			  "vlan", number_or_null(flow->vlan, flow->vlan != 0), "dscp", flow->dscp,
			  "mtu", number_or_null(flow->mtu, flow->mtu != 0), "first_frame",
			  (json_int_t)flow->first_frame, "packets", (json_int_t)flow->packets,
			  "bytes", (json_int_t)flow->bytes, "goodput_gbps",
			  cli_json_real(analyze_goodput_gbps(flow)), "waited_ms",
			  (double)flow->waited_ns / UROCE_MS));
	for (int counter = 0; counter < UROCE_FLOW_COUNT_KINDS; counter++)
		json_object_set_new(object, uroce_capture_counter_name(counter),
				    json_integer((json_int_t)flow->counters[counter]));
	return object;
}

static json_t *
next_connection(void *arg, size_t index)
{
	const struct uroce_cm_connection **cursor = arg, *connection = *cursor;
	json_t *object;

	if (connection == NULL)
		return NULL;
	*cursor = STAILQ_NEXT(connection, link);
	object = json_object();
	add_ends(object, "client", "server", &connection->entry.key);
	json_object_update_new(
		object,
		json_pack("{si so so si ss so sI sI}", "port", connection->port, "client_qpn",
			  number_or_null(connection->client_qpn, connection->client_qpn != 0),
			  "server_qpn",
			  number_or_null(connection->server_qpn, connection->server_qpn != 0),
			  "requests", connection->requests, "outcome",
			  analyze_outcome_name(connection->outcome), "reason",
			  connection->outcome == UROCE_REJECTED
				  ? json_string(uroce_rejection_text(connection->reason))
				  : json_null(),
			  "first_frame", (json_int_t)connection->first_frame, "last_frame",
			  (json_int_t)connection->last_frame));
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
	const struct uroce_cm_connection *connection = STAILQ_FIRST(&analysis->connections);
	const struct uroce_flow *flow = STAILQ_FIRST(&analysis->flows);
	json_t *findings = json_array(), *warnings = json_array(), *pauses = json_array();
	json_t *object = json_pack("{ss sI sf}", "file", report->name.text, "frames",
				   (json_int_t)analysis->frames, "seconds",
				   (double)(analysis->last_ns - analysis->first_ns) / UROCE_SECOND);

	for (int counter = 0; counter < UROCE_COUNT_KINDS; counter++)
		json_object_set_new(object, uroce_capture_counter_name(counter),
				    json_integer((json_int_t)analysis->counters[counter].count));
	for (size_t priority = 0; priority < UROCE_DIM(analysis->pauses); priority++)
		json_array_append_new(pauses, json_integer((json_int_t)analysis->pauses[priority]));
	for (unsigned int i = 0; i < report->finding_count; i++)
		json_array_append_new(findings, finding_json(&report->findings[i]));
	for (unsigned int i = 0; i < report->warning_count; i++)
		json_array_append_new(warnings, json_string(report->warnings[i].text));
	json_object_update_new(object, json_pack("{so so so}", "pauses_by_priority", pauses,
						 "findings", findings, "warnings", warnings));
	cli_print_json_with(object, (const struct cli_array[]){{"flows", next_flow, &flow},
							       {"cm", next_connection, &connection},
							       {0}});
}
