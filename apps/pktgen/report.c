/* SPDX-License-Identifier: BSD-3-Clause */

/* Prints what the generator has sent. */
#include <inttypes.h>

#include "pktgen/pktgen.h"

static void
print_json(const struct pktgen_stream *stream, const struct pktgen_result *result, double seconds)
{
	json_t *defects = json_object();

	for (int i = 0; i < PKTGEN_DEFECT_COUNT; i++)
		if (stream->conf->defects >> i & 1)
			json_object_set_new(defects, pktgen_defect_names[i],
					    json_pack("{sI ss}", "frames",
						      (json_int_t)stream->defects[i], "counter",
						      pktgen_defect_counters[i]));
	cli_print_json(json_pack(
		"{sI sI sI sI so sf sf sf}", "frames", (json_int_t)stream->frames, "unsent",
		(json_int_t)result->unsent, "bytes", (json_int_t)stream->bytes, "messages",
		(json_int_t)stream->messages, "defects", defects, "seconds", seconds, "pps",
		(double)stream->frames / seconds, "gbps", (double)stream->bytes * 8e-9 / seconds));
}

static void
print_table(const struct pktgen_stream *stream, const struct pktgen_result *result, double seconds)
{
	FILE *out = stream->conf->pcap != NULL && strcmp(stream->conf->pcap, "-") == 0 ? stderr
										       : stdout;

	fprintf(out,
		"%" PRIu64 " frames in %.3g s: %s a second, %.3g Gb/s\n%12" PRIu64
		" valid messages\n",
		stream->frames, seconds, cli_count_text((double)stream->frames / seconds).text,
		(double)stream->bytes * 8e-9 / seconds, stream->messages);
	for (int i = 0; i < PKTGEN_DEFECT_COUNT; i++)
		if (stream->conf->defects >> i & 1)
			fprintf(out, "%12" PRIu64 " %-10s for an engine's %s\n", stream->defects[i],
				pktgen_defect_names[i], pktgen_defect_counters[i]);
	if (result->unsent != 0)
		fprintf(out, "%12" PRIu64 " of them all were not taken by the port\n",
			result->unsent);
}

void
pktgen_report(const struct pktgen_stream *stream, const struct pktgen_result *result)
{
	double seconds = (double)UROCE_MAX(result->elapsed_ns, 1) / UROCE_SECOND;

	(stream->conf->json ? print_json : print_table)(stream, result, seconds);
}
