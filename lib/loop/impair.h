/* SPDX-License-Identifier: BSD-3-Clause */

/* An impaired link, for tests: faults and delay for the frames that one loop sends. */

#ifndef UROCE_LOOP_IMPAIR_H
#define UROCE_LOOP_IMPAIR_H

#include "loop/faults.h"
#include "loop/wire_ops.h"

/* The most frames that a delay holds back. When it is nearly reached, the sender waits. */
#define UROCE_DELAYED_FRAMES 1024

struct uroce_loop;

/* All zero for a perfect link. */
struct uroce_impairment_conf {
	struct uroce_faults faults;
	uint64_t delay_ns;
	uint64_t seed; /* each lane of a device draws different numbers from it */
};

struct uroce_impairment {
	struct uroce_impairment_conf conf;
	struct uroce_rng rng;
	/* A frame that waits for the next one to overtake it, but no longer than this. */
	struct uroce_buffer *reordered;
	uint64_t reordered_until_ns;
	/* The delayed frames, from the oldest at `head`. */
	uint32_t head, tail;
	struct {
		struct uroce_buffer *buffer;
		uint64_t due_ns;
	} delayed[UROCE_DELAYED_FRAMES];
};

static inline bool
uroce_impairment_is_active(const struct uroce_impairment_conf *conf)
{
	const struct uroce_faults *faults = &conf->faults;

	return faults->loss + faults->reorder + faults->duplicate + faults->corrupt > 0 ||
	       conf->delay_ns != 0;
}

static inline uint32_t
uroce_impairment_delayed(const struct uroce_impairment *link)
{
	return link->tail - link->head;
}

/* Whether another burst might not fit among the delayed frames. */
static inline bool
uroce_impairment_is_full(const struct uroce_impairment *link)
{
	return uroce_impairment_delayed(link) > UROCE_DELAYED_FRAMES - UROCE_IMPAIRED_BURST;
}

void uroce_impairment_init(struct uroce_loop *loop, const struct uroce_impairment_conf *conf);
/* Discards the frames that are held back. */
void uroce_impairment_fini(struct uroce_loop *loop);

/* Changes the chance of loss, between two passes. */
void uroce_impairment_set_loss(struct uroce_loop *loop, double loss);

/*
 * Applies the faults and the delay to a burst that is being sent, in place, and returns its new
 * length. Frames that were held back may join it, so it must be called for an empty burst too.
 */
unsigned int uroce_impair_tx(struct uroce_loop *loop,
			     struct uroce_buffer *buffers[UROCE_IMPAIRED_BURST],
			     unsigned int count);

/*
 * Applies loss alone to a burst from a real network, and returns its new length. The peer there
 * may be an RNIC, which cannot be asked to lose its own frames.
 */
unsigned int uroce_impair_rx(struct uroce_loop *loop, struct uroce_buffer **buffers,
			     unsigned int count);

#endif
