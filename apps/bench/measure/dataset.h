/* SPDX-License-Identifier: BSD-3-Clause */

/* The keys and values that stores are measured with, and the client that measures ours. */

#ifndef UROCE_MEASURE_RECORDS_H
#define UROCE_MEASURE_RECORDS_H

#include <string.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "uroce_kv.h"

/* A key has two values, each a piece of the pattern, which stays in the cache. */
#define RECORDS_PIECES 4096
#define RECORDS_DRAWS (1 << 22)

struct records {
	const struct workload *load;
	struct uroce_rng rng;
	uint8_t *pattern;
	uint32_t *draws; /* by Zipf's law, made beforehand; or NULL */
	uint32_t drawn;
};

void records_open(struct records *records, const struct workload *load);
void records_close(struct records *records);

static inline uint64_t
records_draw(struct records *records)
{
	if (records->draws != NULL)
		return records->draws[records->drawn++ % RECORDS_DRAWS];
	return (uroce_rng_next(&records->rng) >> 32) * records->load->kv.keys >> 32;
}

static inline uint8_t *
records_value(const struct records *records, uint64_t key, bool second)
{
	uint32_t piece = (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 40) * 2 + second;

	return records->pattern + piece % RECORDS_PIECES * sizeof(uint64_t);
}

static inline bool
records_match(const struct records *records, uint64_t key, const void *value, size_t len)
{
	return len == records->load->size &&
	       (memcmp(value, records_value(records, key, false), len) == 0 ||
		memcmp(value, records_value(records, key, true), len) == 0);
}

struct kv_target {
	struct uroce_fabric *fabric;
	struct uroce_kv_client *const *clients; /* one for each server */
	unsigned int count;
	bool is_loaded;
	void (*on_loaded)(void *arg); /* or NULL */
	void *arg;
};

/* Puts every key to every server, the first time, and measures. Calls end_fail() on a failure. */
void kv_drive(const struct workload *load, struct kv_target *target, struct outcome *outcome);

#endif
