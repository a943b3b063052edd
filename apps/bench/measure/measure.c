/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/measure.h"

#include <errno.h>
#include <math.h>

#include "base/limits.h"
#include "bench/measure/side.h"

const char *const metric_units[] = {[METRIC_GBPS] = "Gb/s",
				    [METRIC_MOPS] = "M/s",
				    [METRIC_P50] = "us",
				    [METRIC_P99] = "us",
				    [METRIC_REQUESTER_GBPS] = "Gb/s",
				    [METRIC_RESPONDER_GBPS] = "Gb/s"};

bool
workload_is_sane(const struct workload *load)
{
	return load->op <= OP_FAA && load->transport <= TRANSPORT_UD &&
	       load->size <= UROCE_MAX_MESSAGE && load->mtu >= 256 && load->mtu <= UROCE_MAX_MTU &&
	       load->qps <= UROCE_MAX_QP && load->idle_qps <= UROCE_MAX_QP &&
	       load->chain <= WORKLOAD_MAX_CHAIN && load->background == 0 &&
	       (!workload_is_atomic(load) || load->size == sizeof(uint64_t)) &&
	       !(load->latency && load->op == OP_WRITE && load->size == 0);
}

void
outcome_set_rates(const struct workload *load, struct outcome *outcome)
{
	outcome->mops = (double)outcome->messages / outcome->seconds / 1e6;
	outcome->gbps = outcome->mops * load->size * 8 / 1e3;
}

void
outcome_combine(const struct workload *load, const struct outcome ends[2], struct outcome *outcome)
{
	*outcome = ends[END_CLIENT];
	outcome->messages += ends[END_SERVER].messages;
	outcome->retransmits += ends[END_SERVER].retransmits;
	outcome->naks += ends[END_SERVER].naks;
	outcome->verified =
		outcome->verified && ends[END_SERVER].verified && outcome->messages != 0;
	if (load->stack == STACK_KV) {
		outcome->server_busy = ends[END_SERVER].server_busy;
		outcome->bytes_per_key = ends[END_SERVER].bytes_per_key;
	} else if (load->latency) {
		outcome->gbps = outcome->mops = NAN;
	} else {
		outcome_set_rates(load, outcome);
		outcome->p50_us = outcome->p99_us = NAN;
	}
}

int
measure(const struct workload *load, struct outcome *outcome)
{
	static end_fn *const stacks[] = {[STACK_UROCE] = rdma_end,
					 [STACK_BARE] = bare_end,
					 [STACK_TCP] = tcp_end,
					 [STACK_KV] = kv_end,
					 [STACK_MEMCACHED] = memcached_end,
					 [STACK_SOLO] = solo_end,
					 [STACK_COPY] = copy_end};
	struct outcome ends[2];
	int error = pair_run(stacks[load->stack], load, ends);

	if (error == 0)
		outcome_combine(load, ends, outcome);
	return error;
}

int
measure_verified(const struct workload *load, struct outcome *outcome)
{
	int error = measure(load, outcome);

	return error != 0 || outcome->verified
		       ? error
		       : uroce_fail(EIO, "the bytes that arrived differ from those sent");
}

int
measure_metric(const struct workload *load, enum metric metric, double *value)
{
	struct outcome outcome;
	int error = measure_verified(load, &outcome);

	if (error != 0)
		return error;
	if (metric == METRIC_MOPS)
		*value = outcome.mops;
	else if (metric == METRIC_P50 || metric == METRIC_P99)
		*value = metric == METRIC_P50 ? outcome.p50_us : outcome.p99_us;
	else if (metric == METRIC_GBPS || load->stack != STACK_SOLO)
		*value = outcome.gbps;
	else
		*value = load->size * 8e-9 * outcome.cycles_per_second /
			 outcome.cycles_per_message[metric == METRIC_RESPONDER_GBPS];
	return 0;
}
