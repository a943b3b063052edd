/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/result.h"

#include <math.h>

#include "common/cli.h"

const struct metric_names metric_names[METRICS] = {
	[METRIC_GBPS] = {"gbps", "Gb/s"},
	[METRIC_MOPS] = {"mops", "M/s"},
	[METRIC_P50] = {"p50_us", "us"},
	[METRIC_P99] = {"p99_us", "us"},
	[METRIC_REQUESTER_GBPS] = {NULL, "Gb/s"},
	[METRIC_RESPONDER_GBPS] = {NULL, "Gb/s"},
	[METRIC_SERVER_BUSY] = {"server_busy"},
	[METRIC_BYTES_PER_KEY] = {"bytes_per_key"},
	[METRIC_KTPS] = {"ktps"},
	[METRIC_ABORT_RATE] = {"abort_rate"},
	[METRIC_ROUND_TRIPS] = {"round_trips_per_commit"},
	[METRIC_DOORBELLS] = {"doorbells_per_commit"},
	[METRIC_ATOMICS] = {"atomics_per_commit"},
	[METRIC_LOCK_REQUESTS] = {"lock_requests_per_commit"},
	[METRIC_READER_ABORT_RATE] = {"reader_abort_rate"},
	[METRIC_SETTLE_MS] = {"settle_ms"},
	[METRIC_FAILOVER_MS] = {"failover_ms"},
};

struct result
result_empty(void)
{
	struct result result = {0};

	for (int i = 0; i < METRICS; i++)
		result.metrics[i] = NAN;
	return result;
}

void
result_merge(struct result *result, const struct result *other)
{
	result->messages += other->messages;
	result->retransmits += other->retransmits;
	result->naks += other->naks;
	for (int i = 0; i < METRICS; i++)
		if (isnan(result->metrics[i]))
			result->metrics[i] = other->metrics[i];
	if (result->violation == NULL)
		result->violation = other->violation;
}

void
result_set_rates(struct result *result, uint32_t message_size)
{
	result->metrics[METRIC_MOPS] = (double)result->messages / result->seconds / 1e6;
	result->metrics[METRIC_GBPS] = result->metrics[METRIC_MOPS] * message_size * 8 / 1e3;
}

void
result_add_json(json_t *object, const struct result *result, const enum metric *metrics)
{
	for (; *metrics != METRICS; metrics++)
		json_object_set_new(object, metric_names[*metrics].json_key,
				    cli_json_real(result->metrics[*metrics]));
}
