/* SPDX-License-Identifier: BSD-3-Clause */

/* The keys and values that a store is measured with, and the client that measures uroce's store. */

#ifndef UROCE_MEASURE_DATASET_H
#define UROCE_MEASURE_DATASET_H

#include <string.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "uroce_kv.h"

/*
 * Each key has two possible values. All values are slices of one small pattern, which stays in
 * cache.
 */
#define DATASET_VALUES 4096
#define DATASET_DRAWS (1 << 22)

struct dataset {
	const struct workload *load;
	struct uroce_rng rng;
	uint8_t *pattern;
	uint32_t *draws; /* keys drawn in advance by Zipf's law; or NULL */
	uint32_t drawn;
};

void dataset_open(struct dataset *dataset, const struct workload *load);
void dataset_close(struct dataset *dataset);

static inline uint64_t
dataset_draw_key(struct dataset *dataset)
{
	if (dataset->draws != NULL)
		return dataset->draws[dataset->drawn++ % DATASET_DRAWS];
	return (uroce_rng_next(&dataset->rng) >> 32) * dataset->load->kv.keys >> 32;
}

static inline uint8_t *
dataset_value(const struct dataset *dataset, uint64_t key, bool second)
{
	uint32_t batch = (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 40) * 2 + second;

	return dataset->pattern + batch % DATASET_VALUES * sizeof(uint64_t);
}

static inline bool
dataset_matches(const struct dataset *dataset, uint64_t key, const void *value, size_t len)
{
	return len == dataset->load->size &&
	       (memcmp(value, dataset_value(dataset, key, false), len) == 0 ||
		memcmp(value, dataset_value(dataset, key, true), len) == 0);
}

struct kv_target {
	struct uroce_fabric *fabric;
	struct uroce_kv_client *const *clients; /* one for each server */
	unsigned int count;
	bool is_loaded;
	void (*on_loaded)(void *arg); /* or NULL */
	void *arg;
};

/*
 * Runs the workload against the servers. The first call also puts every key to every server. Calls
 * launcher_fail() on a failure.
 */
void kv_run_client(const struct workload *load, struct kv_target *target, struct result *result);

#endif
