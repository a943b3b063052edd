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
workload_is_valid(const struct workload *load)
{
	return load->op <= OP_FAA && load->transport <= TRANSPORT_UD &&
	       load->size <= UROCE_MAX_MESSAGE && load->mtu >= 256 && load->mtu <= UROCE_MAX_MTU &&
	       load->qps <= UROCE_MAX_QP && load->idle_qps <= UROCE_MAX_QP &&
	       load->chain <= WORKLOAD_MAX_CHAIN && load->background == 0 &&
	       (!workload_is_atomic(load) || load->size == sizeof(uint64_t)) &&
	       !(load->latency && load->op == OP_WRITE && load->size == 0);
}

void
result_set_rates(const struct workload *load, struct result *result)
{
	result->mops = (double)result->messages / result->seconds / 1e6;
	result->gbps = result->mops * load->size * 8 / 1e3;
}

void
result_combine(const struct workload *load, const struct result sides[2], struct result *result)
{
	*result = sides[SIDE_CLIENT];
	result->messages += sides[SIDE_SERVER].messages;
	result->retransmits += sides[SIDE_SERVER].retransmits;
	result->naks += sides[SIDE_SERVER].naks;
	result->verified = result->verified && sides[SIDE_SERVER].verified && result->messages != 0;
	if (load->stack == STACK_KV) {
		result->server_busy = sides[SIDE_SERVER].server_busy;
		result->bytes_per_key = sides[SIDE_SERVER].bytes_per_key;
	} else if (load->latency) {
		result->gbps = result->mops = NAN;
	} else {
		result_set_rates(load, result);
		result->p50_us = result->p99_us = NAN;
	}
}

int
measure(const struct workload *load, struct result *result)
{
	static side_fn *const stacks[] = {[STACK_UROCE] = rdma_side,
					  [STACK_BARE] = bare_side,
					  [STACK_TCP] = tcp_side,
					  [STACK_KV] = kv_side,
					  [STACK_MEMCACHED] = memcached_side,
					  [STACK_SINGLE_CORE] = single_core_side,
					  [STACK_COPY] = copy_side};
	struct result sides[2];
	int error = pair_run(stacks[load->stack], load, sides);

	if (error == 0)
		result_combine(load, sides, result);
	return error;
}

int
measure_verified(const struct workload *load, struct result *result)
{
	int error = measure(load, result);

	return error != 0 || result->verified
		       ? error
		       : uroce_fail(EIO, "the bytes that arrived differ from those sent");
}

int
measure_metric(const struct workload *load, enum metric metric, double *value)
{
	struct result result;
	int error = measure_verified(load, &result);

	if (error != 0)
		return error;
	if (metric == METRIC_MOPS)
		*value = result.mops;
	else if (metric == METRIC_P50 || metric == METRIC_P99)
		*value = metric == METRIC_P50 ? result.p50_us : result.p99_us;
	else if (metric == METRIC_GBPS || load->stack != STACK_SINGLE_CORE)
		*value = result.gbps;
	else
		*value = load->size * 8e-9 * result.cycles_per_second /
			 result.cycles_per_message[metric == METRIC_RESPONDER_GBPS];
	return 0;
}
