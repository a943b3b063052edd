/* SPDX-License-Identifier: BSD-3-Clause */

/* What a bad link does to frames. A loop, the simulator and the live switch all use this. */

#ifndef UROCE_LOOP_FAULTS_H
#define UROCE_LOOP_FAULTS_H

#include "base/rng.h"

/* The probability of each fault. Every frame draws for each of them, independently. */
struct uroce_faults {
	double loss;
	double reorder;
	double duplicate;
	double corrupt;
};

struct uroce_fate {
	bool lost;
	bool late;
	bool duplicated;
};

/* Draws the faults of one frame. If it is to be corrupted, this flips one bit of it, anywhere. */
static inline struct uroce_fate
uroce_faults_apply(const struct uroce_faults *faults, struct uroce_rng *rng, uint8_t *frame,
		   uint32_t len)
{
	struct uroce_fate fate;

	if (uroce_rng_chance(rng, faults->corrupt)) {
		uint64_t bit = uroce_rng_below(rng, UINT64_C(8) * len);

		frame[bit / 8] ^= 1 << bit % 8;
	}
	fate.lost = uroce_rng_chance(rng, faults->loss);
	fate.late = uroce_rng_chance(rng, faults->reorder);
	fate.duplicated = uroce_rng_chance(rng, faults->duplicate);
	return fate;
}

#endif
