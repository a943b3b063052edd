/* SPDX-License-Identifier: BSD-3-Clause */

/* Senders that stream to one receiver, through the simulated switch, on the real transport. */

#ifndef UROCE_SIM_EXPERIMENT_H
#define UROCE_SIM_EXPERIMENT_H

#include "sim/sim.h"

#define UROCE_MAX_SENDERS 4096
#define UROCE_SAMPLES 200

struct uroce_experiment {
	uint32_t senders;
	double gbps; /* of every link */
	uint32_t mtu;
	uint64_t duration_ns;
	uint64_t min_rtt_ns, max_rtt_ns; /* the senders' round trips are spread between these */
	bool reads;	/* the receiver READs from the senders, instead of being written to */
	bool staggered; /* they start one after another in the first half, and stop so in the second
			 */
	double loss;	/* each way */
	uint8_t dscp;
	double receiver_gbps; /* of payload that it can take; 0 for any amount */
	const char *tuning;
	const char *sender_tuning;	      /* in addition */
	struct uroce_switch_conf switch_conf; /* its headroom is worked out */
	uint64_t seed;
	struct uroce_sim_capture capture;
	bool captures_sender; /* the first one, instead of the receiver */
};

/* Rates and the queue's percentile leave out the first half of the run, unless it is staggered. */
struct uroce_experiment_results {
	double gbps; /* on the receiver's wire */
	double goodput_gbps, min_flow_gbps;
	double fairness; /* Jain's index */
	double queue_p95_kb;
	uint64_t drops, marks, pauses, cnps, retransmits, naks, timeouts, failed_qps;
	uint64_t lost, lost_back; /* to `loss`: on the way to the receiver, and from it */
	bool verified;
	/* Over the whole run. `flow_gbps` has UROCE_SAMPLES for each sender in turn, and is the
	 * caller's to free. */
	double queue_kb[UROCE_SAMPLES];
	double *flow_gbps;
};

/* Returns 0, or an errno with a reason. */
int uroce_experiment_run(const struct uroce_experiment *experiment,
			 struct uroce_experiment_results *results);

#endif
