/* SPDX-License-Identifier: BSD-3-Clause */

/* What the experiments share: hosts with a program on each, their QPs, and the network's counters.
 */

#ifndef UROCE_SIM_TESTBED_H
#define UROCE_SIM_TESTBED_H

#include "sim/experiment.h"
#include "uroce.h"

#define UROCE_TESTBED_DEPTH 64 /* of each send queue */

struct uroce_side {
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
};

/* Each returns 0, or an errno with a reason. The first makes the switches. */
int uroce_testbed_open(struct uroce_sim *sim, const struct uroce_experiment *plan);
/*
 * Adds host `number`. `conf` has what is particular to it: its link's delay, and perhaps more. The
 * MR is of `len` bytes at `memory`, which the peers know as address 0.
 */
int uroce_side_open(struct uroce_side *side, struct uroce_sim *sim,
		    const struct uroce_experiment *plan, uint32_t number,
		    struct uroce_sim_host_conf conf, void *memory, size_t len);
/* Joins two sides by a pair of RC QPs. If one of `cqs` is NULL, that QP gets a CQ of its own. */
int uroce_sides_connect(const struct uroce_experiment *plan, uint8_t dscp,
			const struct uroce_side *sides[2], struct ibv_cq *const cqs[2],
			struct ibv_qp *qps[2]);

/* These add to the counts in `results`. */
void uroce_side_count(const struct uroce_side *side, struct uroce_experiment_results *results);
void uroce_testbed_count(struct uroce_sim *sim, struct uroce_experiment_results *results);

/* Sorts the values, of which there is at least one. */
double uroce_percentile(double *values, size_t count, unsigned int percent);

#endif
