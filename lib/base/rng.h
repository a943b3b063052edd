/* SPDX-License-Identifier: BSD-3-Clause */

/* Random numbers that a seed replays. */

#ifndef UROCE_BASE_RNG_H
#define UROCE_BASE_RNG_H

#include <stdbool.h>
#include <stdint.h>

/* SplitMix64: any seed is good, and the same seed gives the same numbers. */
struct uroce_rng {
	uint64_t state;
};

static inline uint64_t
uroce_rng_next(struct uroce_rng *rng)
{
	uint64_t z = rng->state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

/* `bound` is not 0. */
static inline uint64_t
uroce_rng_below(struct uroce_rng *rng, uint64_t bound)
{
	return uroce_rng_next(rng) % bound;
}

static inline bool
uroce_rng_chance(struct uroce_rng *rng, double probability)
{
	return probability > 0 && (double)(uroce_rng_next(rng) >> 11) * 0x1p-53 < probability;
}

#endif
