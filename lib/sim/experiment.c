/* SPDX-License-Identifier: BSD-3-Clause */

/* The experiments in which senders stream to one receiver. */
#include <errno.h>
#include <stdlib.h>

#include "sim/testbed.h"

#define MESSAGE (64 * 1024)
#define REMOTE_SENDERS 2 /* beside a victim */
/*
 * The interval at which the programs post, and the switch's queue is sampled. It is a multiple of
 * no timer's period, so that the samples do not fall in step with a timer.
 */
#define SLICE_NS 37000
#define RX_RING_SIZE 256 /* a quarter of what a sender may have in flight */

struct flow {
	struct uroce_side sender;
	const struct uroce_side *receiver;
	struct ibv_qp *qp; /* the end that posts requests */
	struct ibv_cq *cq;
	uint32_t outstanding;
	uint64_t done, counted;
	bool failed;
};

struct run {
	const struct uroce_experiment *plan;
	struct uroce_experiment_results *results;
	struct uroce_sim *sim;
	struct uroce_side receiver, victims_receiver;
	struct flow *flows; /* the senders', and then the victim */
	uint32_t flow_count;
	/* The message that all send, and then a receive buffer for each sender. */
	uint8_t *memory;
	double *depths;
};

static int
open_receiver(struct run *run, struct uroce_side *side, uint32_t number)
{
	const struct uroce_experiment *plan = run->plan;
	struct uroce_sim_host_conf conf = {.link.delay_ns = plan->min_rtt_ns / 4};

	if (plan->receiver_gbps > 0) {
		conf.rx_ring_size = RX_RING_SIZE;
		conf.frame_ns = plan->mtu * 8 / plan->receiver_gbps;
	}
	return uroce_side_open(side, run->sim, plan, number, conf, run->memory,
			       (run->flow_count + 1) * (size_t)MESSAGE);
}

static int
open_flow(struct run *run, uint32_t number)
{
	const struct uroce_experiment *plan = run->plan;
	bool is_victim = number == plan->senders;
	uint64_t rtt_ns =
		plan->min_rtt_ns + (is_victim ? 0
					      : (plan->max_rtt_ns - plan->min_rtt_ns) * number /
							UROCE_MAX(plan->senders - 1, 1));
	struct uroce_sim_host_conf conf = {
		.tuning = plan->sender_tuning,
		.link.delay_ns = rtt_ns / 2 - plan->min_rtt_ns / 4,
		.leaf = plan->has_victim ? is_victim || number < REMOTE_SENDERS
					 : (number + 1) % UROCE_MAX(plan->leaves, 1)};
	struct flow *flow = &run->flows[number];
	struct ibv_qp *qps[2];

	flow->receiver = is_victim ? &run->victims_receiver : &run->receiver;
	if (uroce_side_open(&flow->sender, run->sim, plan, number + 1, conf, run->memory,
			    MESSAGE) != 0 ||
	    uroce_sides_connect(plan, is_victim ? plan->victim_dscp : plan->dscp,
				(const struct uroce_side *[]){&flow->sender, flow->receiver},
				(struct ibv_cq *[2]){NULL}, qps) != 0)
		return errno;
	flow->qp = qps[plan->reads];
	flow->cq = flow->qp->send_cq;
	return 0;
}

static int
set_up(struct run *run)
{
	int error = uroce_testbed_open(run->sim, run->plan);

	for (uint32_t at = 0; at < MESSAGE; at++)
		run->memory[at] = 1 + at % 251;
	if (error == 0)
		error = open_receiver(run, &run->receiver, 0);
	if (error == 0 && run->plan->has_victim)
		error = open_receiver(run, &run->victims_receiver, run->flow_count + 1);
	for (uint32_t i = 0; error == 0 && i < run->flow_count; i++)
		error = open_flow(run, i);
	return error;
}

/*
 * Takes the flow's completions and, if it is `active`, refills its send queue. Returns how many
 * messages succeeded.
 */
static uint32_t
poll_and_post(const struct run *run, struct flow *flow, bool active)
{
	uint64_t offset = (flow - run->flows + 1) * MESSAGE;
	bool reads = run->plan->reads;
	struct ibv_sge sge = {reads ? offset : 0, MESSAGE,
			      (reads ? flow->receiver : &flow->sender)->mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				 .wr.rdma = {reads ? 0 : offset,
					     (reads ? &flow->sender : flow->receiver)->mr->rkey}},
			   *bad;
	uint32_t done = 0;
	struct ibv_wc wc;

	for (; ibv_poll_cq(flow->cq, 1, &wc) == 1; flow->outstanding--) {
		flow->failed = flow->failed || wc.status != IBV_WC_SUCCESS;
		done += wc.status == IBV_WC_SUCCESS;
	}
	while (active && !flow->failed && flow->outstanding < UROCE_TESTBED_DEPTH &&
	       ibv_post_send(flow->qp, &wr, &bad) == 0)
		flow->outstanding++;
	flow->done += done;
	return done;
}

static void
summarize(const struct run *run, double counted_ns)
{
	struct uroce_experiment_results *results = run->results;
	double squares = 0;

	uroce_testbed_count(run->sim, results);
	uroce_side_count(&run->receiver, results);
	results->lost_back = uroce_sim_totals(run->receiver.host).lost;
	results->min_flow_gbps = run->plan->gbps;
	results->verified = true;
	for (uint32_t i = 0; i < run->flow_count; i++) {
		const struct flow *flow = &run->flows[i];
		double gbps = (double)flow->counted * MESSAGE * 8 / counted_ns;

		results->lost += uroce_sim_totals(flow->sender.host).lost;
		uroce_side_count(&flow->sender, results);
		results->failed_qps += flow->failed;
		if (flow->done != 0 &&
		    memcmp(run->memory, run->memory + (i + 1) * (size_t)MESSAGE, MESSAGE) != 0)
			results->verified = false;
		if (i == run->plan->senders) {
			results->victim_gbps = gbps;
			continue;
		}
		results->goodput_gbps += gbps;
		squares += gbps * gbps;
		results->min_flow_gbps = UROCE_MIN(results->min_flow_gbps, gbps);
	}
	if (squares > 0)
		results->fairness = results->goodput_gbps * results->goodput_gbps /
				    (squares * run->plan->senders);
}

static void
measure(struct run *run, uint64_t slices)
{
	const struct uroce_experiment *plan = run->plan;
	struct uroce_experiment_results *results = run->results;
	uint64_t first = plan->staggered ? 0 : slices / 2, each = slices / UROCE_SAMPLES;
	uint64_t slice_ns = plan->duration_ns / slices;
	double busy_ns = 0;

	for (uint32_t i = 0; !plan->staggered && i < run->flow_count; i++)
		poll_and_post(run, &run->flows[i], true);
	for (uint64_t slice = 0; slice < slices; slice++) {
		uint64_t step = slice * (2 * plan->senders - 1) / slices;

		if (slice == first)
			busy_ns = uroce_sim_totals(run->receiver.host).downlink_ns;
		uroce_sim_run(run->sim, slice_ns);
		run->depths[slice] = (double)uroce_sim_totals(run->receiver.host).queued / 1024;
		results->queue_kb[slice / each] += run->depths[slice] / (double)each;
		for (uint32_t i = 0; i < run->flow_count; i++) {
			uint32_t done = poll_and_post(
				run, &run->flows[i],
				!plan->staggered || (step >= i && step < plan->senders + i));

			results->flow_gbps[i * UROCE_SAMPLES + slice / each] +=
				(double)done * MESSAGE * 8 / (double)(each * slice_ns);
			run->flows[i].counted += slice >= first ? done : 0;
		}
	}
	results->queue_p95_kb = uroce_percentile(run->depths + first, slices - first, 95);
	results->gbps = plan->gbps * (uroce_sim_totals(run->receiver.host).downlink_ns - busy_ns) /
			(double)((slices - first) * slice_ns);
	summarize(run, (double)((slices - first) * slice_ns));
}

int
uroce_experiment_run(const struct uroce_experiment *experiment,
		     struct uroce_experiment_results *results)
{
	uint64_t slices = (experiment->duration_ns / SLICE_NS / UROCE_SAMPLES + 1) * UROCE_SAMPLES;
	uint32_t flows = experiment->senders + experiment->has_victim;
	struct run run = {
		.plan = experiment,
		.results = results,
		.sim = uroce_sim_create(experiment->seed),
		.flows = calloc(flows, sizeof(*run.flows)),
		.flow_count = flows,
		.memory = calloc(flows + 1, MESSAGE),
		.depths = calloc(slices, sizeof(double)),
	};
	int error;

	*results = (struct uroce_experiment_results){
		.flow_gbps = calloc(flows, UROCE_SAMPLES * sizeof(double))};
	if (run.sim == NULL || run.flows == NULL || run.memory == NULL || run.depths == NULL ||
	    results->flow_gbps == NULL)
		error = uroce_fail(ENOMEM, "no memory for %u senders", experiment->senders);
	else if ((error = set_up(&run)) == 0)
		measure(&run, slices);
	for (uint32_t i = 0; run.flows != NULL && i < flows && run.flows[i].sender.context != NULL;
	     i++)
		uroce_close_device(run.flows[i].sender.context);
	if (run.receiver.context != NULL)
		uroce_close_device(run.receiver.context);
	if (run.victims_receiver.context != NULL)
		uroce_close_device(run.victims_receiver.context);
	if (run.sim != NULL)
		uroce_sim_destroy(run.sim);
	free(run.flows);
	free(run.memory);
	free(run.depths);
	return error;
}
