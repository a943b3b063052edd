/* SPDX-License-Identifier: BSD-3-Clause */

/* The result of a measurement, whatever was measured: RDMA, TCP, a store or transactions. */

#ifndef UROCE_BENCH_RESULT_H
#define UROCE_BENCH_RESULT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

enum metric {
	METRIC_GBPS,
	METRIC_MOPS, /* millions of messages a second */
	METRIC_P50,  /* latencies, in microseconds */
	METRIC_P99,

	/* Only if the workload asks: a cache line's time between the two cores, in nanoseconds. */
	METRIC_DISTANCE_BEFORE,
	METRIC_DISTANCE_AFTER,

	/* Only with both engines on one core. Each pair is indexed by enum role. */
	METRIC_REQUESTER_CYCLES, /* for a message */
	METRIC_RESPONDER_CYCLES,
	METRIC_REQUESTER_GBPS, /* the rate that the side would reach with a core to itself */
	METRIC_RESPONDER_GBPS,
	METRIC_TSC_HZ,

	/* Only for a store whose server the measurement started. */
	METRIC_SERVER_BUSY, /* the share of the server's time that went on passes with work */
	METRIC_BYTES_PER_KEY,

	/* Only for transactions. */
	METRIC_KTPS, /* thousands of commits a second */
	METRIC_ABORT_RATE,
	METRIC_ROUND_TRIPS,	  /* for a commit */
	METRIC_DOORBELLS,	  /* for a commit */
	METRIC_ATOMICS,		  /* for a commit */
	METRIC_LOCK_REQUESTS,	  /* for a commit */
	METRIC_READER_ABORT_RATE, /* if the workload tells its readers apart */
	METRIC_SETTLE_MS,	  /* from a move of the hot set to aura's last new plan */
	METRIC_FAILOVER_MS, /* the longest time without a commit, if the configuration has changed
			     */
	METRIC_LOST_COMMITS,

	METRICS
};

/* Each is NULL for a metric that is never printed under a key, or with a unit. */
extern const struct metric_names {
	const char *json_key, *unit;
} metric_names[METRICS];

struct result {
	uint64_t messages; /* that arrived; for a store, records; for transactions, commits */
	double seconds;
	uint64_t retransmits, naks;
	double metrics[METRICS]; /* NaN if not measured */
	/*
	 * NULL if every check of the data held. Otherwise a string literal that says what was
	 * wrong.
	 */
	const char *violation;
};

#define RESULT_WRONG_BYTES "the bytes that arrived differ from those sent"

/* A result with nothing counted, nothing measured and nothing wrong. */
struct result result_empty(void);

/* Notes the outcome of comparing received bytes with those that were sent. */
static inline void
result_expect(struct result *result, bool bytes_are_right)
{
	if (uroce_unlikely(!bytes_are_right))
		result->violation = RESULT_WRONG_BYTES;
}

/* Adds the counts of `other`, and takes from it each metric and violation that `result` lacks. */
void result_merge(struct result *result, const struct result *other);

/* Sets the message rate and the bandwidth from `messages` and `seconds`. */
void result_set_rates(struct result *result, uint32_t message_size);

/* Adds the listed metrics to a JSON object, under their keys. The list ends with METRICS. */
void result_add_json(json_t *object, const struct result *result, const enum metric *metrics);

#endif
