/* SPDX-License-Identifier: BSD-3-Clause */

/* The experiments of 'uroce sim'. */

#ifndef UROCE_SIM_EXPERIMENT_H
#define UROCE_SIM_EXPERIMENT_H

#include "sim/sim.h"

#define UROCE_MAX_SENDERS 4096
#define UROCE_MAX_HOSTS 64
#define UROCE_SAMPLES 200
#define UROCE_TRUNK_NS UROCE_US	 /* the delay of a link between switches */
#define UROCE_SMALL_FLOW 10000	 /* bytes, at most */
#define UROCE_LARGE_FLOW 1000000 /* at least */

struct uroce_experiment {
	uint32_t senders;
	double gbps; /* of every link */
	uint32_t mtu;
	uint64_t duration_ns;
	uint64_t min_rtt_ns,
		max_rtt_ns; /* the senders' round trips within a leaf are spread between these */
	bool reads;	    /* the receiver READs from the senders, instead of being written to */
	/*
	 * The senders start one after another in the first half of the run, and stop one after
	 * another in the second.
	 */
	bool staggered;
	double loss; /* the probability of loss, each way */
	uint8_t dscp;
	/* The payload rate that the receiver can take; 0 for no limit. */
	double receiver_gbps;
	const char *tuning;
	const char *sender_tuning;	      /* further settings, for the senders only */
	struct uroce_switch_conf switch_conf; /* the experiment sets its `headroom` */
	uint64_t seed;
	struct uroce_sim_capture capture;
	bool captures_sender;	 /* capture at the first sender, instead of the receiver */
	uint32_t leaves, spines; /* hosts are dealt to the leaves in turn; 0 leaves is one switch */
	/*
	 * Two senders are on the second leaf, and the rest beside the receiver. One more flow, the
	 * victim, joins two other hosts on the same two leaves.
	 */
	bool has_victim;
	uint8_t victim_dscp;

	/* For uroce_workload_run(). With `allreduce_bytes` 0, it is a mix of flows at that `load`.
	 */
	uint32_t hosts;
	uint32_t allreduce_bytes;
	double load; /* the share of each host's link that the payloads need */
};

/* Rates and the queue's percentile leave out the first half of the run, unless it is staggered. */
struct uroce_experiment_results {
	double gbps; /* on the receiver's wire */
	double goodput_gbps, min_flow_gbps;
	double fairness; /* Jain's index */
	double queue_p95_kb;
	uint64_t drops, marks, pauses, cnps, retransmits, naks, timeouts, failed_qps;
	/* Frames lost to `loss`: towards the receiver, and from it. */
	uint64_t lost, lost_back;
	bool verified;
	double victim_gbps;
	/* Of uroce_workload_run(). A figure with no flow behind it is NaN. */
	uint64_t flows;
	double small_p50_us, small_p99_us, large_p50_gbps, allreduce_ms;
	/*
	 * Time series over the whole run. `flow_gbps` holds UROCE_SAMPLES values for each sender in
	 * turn, and the caller frees it.
	 */
	double queue_kb[UROCE_SAMPLES];
	double *flow_gbps;
};

/* Both return 0, or an errno with a reason. In the first, senders stream to one receiver. */
int uroce_experiment_run(const struct uroce_experiment *experiment,
			 struct uroce_experiment_results *results);
int uroce_workload_run(const struct uroce_experiment *experiment,
		       struct uroce_experiment_results *results);

#endif
