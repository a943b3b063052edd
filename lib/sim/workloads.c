/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The experiments in which every host both sends and receives. A flow is one WRITE, on a QP that it
 * has to itself while it lasts. It ends with its completion.
 */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "sim/testbed.h"

#define SLICE_NS 500 /* flows start and are seen to end at this interval */
#define LARGEST_FLOW 10000000
#define CQ_SIZE 16384
#define MAX_FLOWS_OF_A_HOST 4096
/* After the last flow has started, or the last step has ended. */
#define PATIENCE_NS (2 * UROCE_SECOND)

/* Within each range, the logarithm of the size is uniform. */
static const struct size_range {
	double share, least, most;
} size_ranges[] = {{0.6, 1000, UROCE_SMALL_FLOW},
		   {0.3, UROCE_SMALL_FLOW, UROCE_LARGE_FLOW},
		   {0.1, UROCE_LARGE_FLOW, LARGEST_FLOW}};

struct connection {
	SLIST_ENTRY(connection) all, idle;
	struct ibv_qp *qp;
	uint32_t to, size;
	uint64_t start_ns;
};

struct host {
	struct uroce_side side;
	struct ibv_cq *cq;
	uint8_t *memory; /* what it sends, and then what it receives */
	uint32_t flows;	 /* that it is sending */
	uint32_t longest_received;
	SLIST_HEAD(, connection) idle[UROCE_MAX_HOSTS];
};

struct samples {
	double *values;
	size_t count;
};

struct bed {
	const struct uroce_experiment *plan;
	struct uroce_experiment_results *results;
	struct uroce_sim *sim;
	uint32_t largest, flows;
	SLIST_HEAD(, connection) connections;
	struct samples small, large;
	/* Of an allreduce: the steps that each host has started, and that each has ended. */
	uint32_t started[UROCE_MAX_HOSTS], ended[UROCE_MAX_HOSTS];
	struct host hosts[UROCE_MAX_HOSTS];
};

static int
open_bed(struct bed *bed)
{
	const struct uroce_experiment *plan = bed->plan;
	int error = (bed->sim = uroce_sim_create(plan->seed)) != NULL
			    ? uroce_testbed_open(bed->sim, plan)
			    : errno;

	for (uint32_t i = 0; error == 0 && i < plan->hosts; i++) {
		struct host *host = &bed->hosts[i];

		if ((host->memory = calloc(2, bed->largest)) == NULL)
			return uroce_fail(ENOMEM, "no memory for %u hosts", plan->hosts);
		for (uint32_t at = 0; at < bed->largest; at++)
			host->memory[at] = 1 + at % 251;
		error = uroce_side_open(
			&host->side, bed->sim, plan, i,
			(struct uroce_sim_host_conf){.link.delay_ns = plan->min_rtt_ns / 4,
						     .leaf = i % UROCE_MAX(plan->leaves, 1)},
			host->memory, (size_t)2 * bed->largest);
		if (error == 0 && (host->cq = uroce_create_cq(host->side.context, CQ_SIZE, NULL,
							      NULL, 0)) == NULL)
			error = errno;
	}
	return error;
}

static void
close_bed(struct bed *bed)
{
	for (struct connection *connection; (connection = SLIST_FIRST(&bed->connections)) != NULL;
	     free(connection))
		SLIST_REMOVE_HEAD(&bed->connections, all);
	for (struct host *host = bed->hosts; host < bed->hosts + bed->plan->hosts; host++) {
		if (host->side.context != NULL)
			uroce_close_device(host->side.context);
		free(host->memory);
	}
	if (bed->sim != NULL)
		uroce_sim_destroy(bed->sim);
	free(bed->small.values);
	free(bed->large.values);
	free(bed);
}

/* An idle QP keeps what its algorithm has learnt, as a program's pool of connections would. */
static struct connection *
take_connection(struct bed *bed, struct host *host, uint32_t to)
{
	struct connection *connection = SLIST_FIRST(&host->idle[to]);
	struct ibv_qp *qps[2];

	if (connection != NULL) {
		SLIST_REMOVE_HEAD(&host->idle[to], idle);
		return connection;
	}
	if (host->flows == MAX_FLOWS_OF_A_HOST)
		return uroce_fail_null(
			ENOBUFS, "a host has %d flows at once: the network cannot carry this load",
			MAX_FLOWS_OF_A_HOST);
	if (uroce_sides_connect(bed->plan, bed->plan->dscp,
				(const struct uroce_side *[]){&host->side, &bed->hosts[to].side},
				(struct ibv_cq *[]){host->cq, bed->hosts[to].cq}, qps) != 0)
		return NULL;
	if ((connection = calloc(1, sizeof(*connection))) == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a flow");
	connection->qp = qps[0];
	connection->to = to;
	SLIST_INSERT_HEAD(&bed->connections, connection, all);
	return connection;
}

static int
start_flow(struct bed *bed, uint32_t from, uint32_t to, uint32_t size)
{
	struct host *host = &bed->hosts[from];
	struct connection *connection = take_connection(bed, host, to);
	struct ibv_send_wr wr = {(uintptr_t)connection,
				 .sg_list = &(struct ibv_sge){0, size, host->side.mr->lkey},
				 .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {bed->largest, bed->hosts[to].side.mr->rkey}},
			   *bad;

	if (connection == NULL)
		return errno;
	connection->size = size;
	connection->start_ns = uroce_sim_now(bed->sim);
	host->flows++;
	bed->flows++;
	return ibv_post_send(connection->qp, &wr, &bad);
}

static int
add_sample(struct samples *samples, double value)
{
	double *values = samples->values;

	if ((samples->count & (samples->count + 1)) == 0 &&
	    (values = reallocarray(values, 2 * samples->count + 1, sizeof(value))) == NULL)
		return uroce_fail(ENOMEM, "no memory for the flows' times");
	samples->values = values;
	values[samples->count++] = value;
	return 0;
}

static int
end_flow(struct bed *bed, struct host *host, struct connection *connection, bool has_failed)
{
	double us = (double)(uroce_sim_now(bed->sim) - connection->start_ns) / UROCE_US;
	uint32_t *longest = &bed->hosts[connection->to].longest_received;

	host->flows--;
	bed->flows--;
	bed->results->failed_qps += has_failed;
	if (has_failed)
		return 0;
	bed->results->flows++;
	bed->ended[host - bed->hosts]++;
	*longest = UROCE_MAX(*longest, connection->size);
	SLIST_INSERT_HEAD(&host->idle[connection->to], connection, idle);
	return connection->size <= UROCE_SMALL_FLOW ? add_sample(&bed->small, us)
	       : connection->size >= UROCE_LARGE_FLOW
		       ? add_sample(&bed->large, connection->size * 8 / us / 1000)
		       : 0;
}

static int
run_slice(struct bed *bed)
{
	struct ibv_wc wc;
	int error = 0;

	uroce_sim_run(bed->sim, SLICE_NS);
	for (struct host *host = bed->hosts; host < bed->hosts + bed->plan->hosts; host++)
		while (error == 0 && host->flows != 0 && ibv_poll_cq(host->cq, 1, &wc) == 1)
			error = end_flow(bed, host, (void *)(uintptr_t)wc.wr_id,
					 wc.status != IBV_WC_SUCCESS);
	return error;
}

static double
draw_fraction(struct uroce_rng *rng)
{
	return (double)(uroce_rng_next(rng) >> 11) * 0x1p-53;
}

static uint32_t
draw_size(struct uroce_rng *rng)
{
	const struct size_range *range = size_ranges;

	for (double left = draw_fraction(rng);
	     range + 1 < size_ranges + UROCE_DIM(size_ranges) && (left -= range->share) >= 0;)
		range++;
	return (uint32_t)(range->least * pow(range->most / range->least, draw_fraction(rng)));
}

/* Flows arrive at random, between random hosts. The same seed gives every algorithm the same ones.
 */
static int
run_mix(struct bed *bed)
{
	const struct uroce_experiment *plan = bed->plan;
	struct uroce_rng rng = {~plan->seed};
	double mean_size = 0, arrival_ns = 0;
	int error = 0;

	for (const struct size_range *range = size_ranges;
	     range < size_ranges + UROCE_DIM(size_ranges); range++)
		mean_size += range->share * (range->most - range->least) /
			     log(range->most / range->least);
	for (uint64_t ns = 0; error == 0 && (ns < plan->duration_ns || bed->flows != 0);
	     ns += SLICE_NS) {
		while (error == 0 && arrival_ns <= (double)ns && ns < plan->duration_ns) {
			uint32_t from = uroce_rng_below(&rng, plan->hosts),
				 to = (from + 1 + uroce_rng_below(&rng, plan->hosts - 1)) %
				      plan->hosts;

			error = start_flow(bed, from, to, draw_size(&rng));
			arrival_ns -= log(1 - draw_fraction(&rng)) * mean_size * 8 /
				      (plan->load * plan->gbps * plan->hosts);
		}
		if (ns > plan->duration_ns + PATIENCE_NS)
			return uroce_fail(ETIMEDOUT,
					  "%u flows had not ended 2 s after the last one started",
					  bed->flows);
		error = error != 0 ? error : run_slice(bed);
	}
	return error;
}

/* In each step a host passes one part on to the next host, once it has had the last part from the
 * one before. */
static int
run_allreduce(struct bed *bed)
{
	uint32_t hosts = bed->plan->hosts, steps = 2 * (hosts - 1);
	uint64_t start_ns = uroce_sim_now(bed->sim);
	int error = 0;

	while (error == 0 && bed->results->flows < (uint64_t)steps * hosts &&
	       bed->results->failed_qps == 0) {
		for (uint32_t i = 0; error == 0 && i < hosts; i++) {
			if (bed->started[i] == steps || bed->hosts[i].flows != 0 ||
			    bed->ended[(i + hosts - 1) % hosts] < bed->started[i])
				continue;
			bed->started[i]++;
			error = start_flow(bed, i, (i + 1) % hosts, bed->largest);
		}
		error = error != 0 ? error : run_slice(bed);
	}
	bed->results->allreduce_ms =
		bed->results->failed_qps == 0
			? (double)(uroce_sim_now(bed->sim) - start_ns) / UROCE_MS
			: NAN;
	return error;
}

static double
percentile_of(struct samples *samples, unsigned int percent)
{
	return samples->count != 0 ? uroce_percentile(samples->values, samples->count, percent)
				   : NAN;
}

static void
summarize(struct bed *bed)
{
	struct uroce_experiment_results *results = bed->results;

	results->small_p50_us = percentile_of(&bed->small, 50);
	results->small_p99_us = percentile_of(&bed->small, 99);
	results->large_p50_gbps = percentile_of(&bed->large, 50);
	results->verified = true;
	for (const struct host *host = bed->hosts; host < bed->hosts + bed->plan->hosts; host++) {
		results->verified &= memcmp(host->memory, host->memory + bed->largest,
					    host->longest_received) == 0;
		uroce_side_count(&host->side, results);
	}
	uroce_testbed_count(bed->sim, results);
}

int
uroce_workload_run(const struct uroce_experiment *experiment,
		   struct uroce_experiment_results *results)
{
	struct bed *bed = calloc(1, sizeof(*bed));
	struct uroce_failure failure;
	int error;

	*results = (struct uroce_experiment_results){0};
	if (bed == NULL)
		return uroce_fail(ENOMEM, "no memory for the hosts");
	bed->plan = experiment;
	bed->results = results;
	bed->largest = experiment->allreduce_bytes != 0
			       ? (experiment->allreduce_bytes - 1) / experiment->hosts + 1
			       : LARGEST_FLOW;
	if ((error = open_bed(bed)) == 0 &&
	    (error = experiment->allreduce_bytes != 0 ? run_allreduce(bed) : run_mix(bed)) == 0)
		summarize(bed);
	uroce_failure_keep(&failure, error);
	close_bed(bed);
	return uroce_failure_raise(&failure);
}
