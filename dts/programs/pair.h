/* SPDX-License-Identifier: BSD-3-Clause */

/* Two processes with a connected RC QP each: a job, and a child that it has made. */
#ifndef UROCE_DTS_PROGRAMS_PAIR_H
#define UROCE_DTS_PROGRAMS_PAIR_H

#include "common.h"

struct pair {
	struct end end;
	struct ibv_mr far; /* the other's region, as far as a request needs it */
	int socket;	   /* to the other */
	pid_t child;
};

/*
 * Runs `run` in a child, which then exits with 0. The child opens its device with UROCE_ENGINE set
 * to PEER_ENGINE, if that is set. `path` is for both QPs.
 */
struct pair start_pair(void (*run)(struct pair *pair), const struct path *path);
/* Tells the other of a region, and learns of the other's. Both call it. */
void exchange_regions(struct pair *pair, const struct ibv_mr *ours);
/* Waits until the other has called it too. */
void meet(const struct pair *pair);
/* Waits for the child, which must have exited with 0. */
void finish_pair(const struct pair *pair);

/* Posts a request between the starts of the two regions. */
void post_far(const struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length);
/* WRITEs new bytes, READs them back and compares. */
void check_far(const struct pair *pair);

#endif
