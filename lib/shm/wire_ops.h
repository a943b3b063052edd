/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The shared-memory wire as a loop's wire. The loop builds and reads frames in private buffers, and
 * the wire copies them to and from the rings. So no other process can change a frame while it is
 * being checked, and a ring's room is free again as soon as its frames have been taken.
 */
#ifndef UROCE_SHM_WIRE_OPS_H
#define UROCE_SHM_WIRE_OPS_H

#include "loop/loop.h"
#include "shm/wire.h"

/* A burst of buffers, as the frames that they hold. */
struct uroce_shm_burst {
	unsigned int used; /* this many at the front are the loop's now, and must be replaced */
	struct uroce_frame frames[UROCE_BURST];
};

struct uroce_shm_loop {
	struct uroce_loop loop;
	/* The two functions below, as they are compiled for the lane's link layer. */
	unsigned int (*pass)(struct uroce_shm_loop *shm, uint64_t now_ns);
	unsigned int (*send)(struct uroce_shm_loop *shm, uint64_t now_ns);
	struct uroce_shm_burst tx, rx;
	struct uroce_buffer *free; /* a stack, so that the buffers in the cache are used first */
	struct uroce_shm_wire wire;
};

/* Sets up all but `wire`. Buffers are allocated as they are needed. */
void uroce_shm_loop_init(struct uroce_shm_loop *shm, struct uroce_lane *lane,
			 const struct uroce_impairment_conf *impairment);
void uroce_shm_loop_fini(struct uroce_shm_loop *shm);

/* As uroce_loop_pass() and uroce_loop_flush(). */
static inline unsigned int
uroce_shm_loop_pass(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return shm->pass(shm, now_ns);
}

static inline unsigned int
uroce_shm_loop_send(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return shm->send(shm, now_ns);
}

#endif
