/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Lanes on the shared-memory wire, all in this process, with the test in the daemon's place. Each
 * has one context, and the time is the test's to set. A helper that cannot do its work aborts.
 */
#ifndef UROCE_TEST_SHM_LANES_H
#define UROCE_TEST_SHM_LANES_H

#include <uroce.h>

#include "shm/wire_ops.h"

#define SHM_MAX_LANES 4
#define SHM_MEMORY ((size_t)4 << 20)

struct shm_lane {
	struct uroce_shm_loop shm;
	struct uroce_device *device;
	struct uroce_qpn_blocks blocks;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	bool is_stopped; /* shm_run() leaves it out */
};

extern struct shm_world {
	uint64_t now_ns;
	unsigned int count;
	struct shm_lane lanes[SHM_MAX_LANES]; /* by their numbers, from 1. The daemon's is unused */
	struct uroce_shm_directory directory;
	struct uroce_shm_signal signals[UROCE_SHM_LANES];
	uint8_t *links[SHM_MAX_LANES][SHM_MAX_LANES];
} shm_world;

/* Makes lanes 1 to `count`, each with `memory` registered bytes, and links each to the others. */
void shm_open_lanes(unsigned int count, size_t memory);
void shm_close_lanes(void);

/* The memory of the ring from one lane to another. */
uint8_t *shm_ring(unsigned int from, unsigned int to);

/* Has the lanes make passes until none has work, and lets that much time go by. */
void shm_run(uint64_t ns);

struct ibv_qp *shm_create_qp(unsigned int lane, enum ibv_qp_type type);
/* Connects `qp` to `peer`, but not the other way. It has a timeout of 67 ms and one retry. */
void shm_connect_to(struct ibv_qp *qp, struct ibv_qp *peer);
/* Makes and connects a pair of RC QPs. Returns the first lane's, and stores the other's. */
struct ibv_qp *shm_connect(unsigned int lane, unsigned int other, struct ibv_qp **peer);

/* WRITEs the first `length` bytes of the QP's lane to the same place in lane `to`. */
void shm_post_write(struct ibv_qp *qp, unsigned int to, uint32_t length);
/* Takes the lane's completions, and returns how many have that status. No other may be there. */
unsigned int shm_completions(unsigned int lane, enum ibv_wc_status status);

static inline struct uroce_counters *
shm_counters(unsigned int lane)
{
	return uroce_loop_counters(&shm_world.lanes[lane].shm.loop);
}

static inline uint8_t *
shm_memory(unsigned int lane)
{
	return shm_world.lanes[lane].mr->addr;
}

#endif
