/* SPDX-License-Identifier: BSD-3-Clause */

#include "sim/experiment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "uroce.h"

#define MESSAGE (64 * 1024)
#define DEPTH 64
#define READ_DEPTH 16
/*
 * The interval at which the programs post, and the switch's queue is sampled. It is a multiple of
 * no timer's period, so that the samples do not fall in step with a timer.
 */
#define SLICE_NS 37000
#define RX_RING_SIZE 256 /* a quarter of what a sender may have in flight */
/* What a NIC takes at once, and so may still send after a pause. */
#define BURST_BYTES 16384
#define TIMEOUT_67_MS 14
#define ACCESS_FLAGS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct side {
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
};

struct flow {
	struct side sender;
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
	struct side receiver;
	struct flow *flows;
	/* The message that all send, and then a receive buffer for each sender. */
	uint8_t *memory;
	double *depths;
};

static int
open_side(struct run *run, struct side *side, uint32_t number, uint64_t delay_ns)
{
	const struct uroce_experiment *plan = run->plan;
	char address[32], tuning[1024];
	struct uroce_sim_host_conf conf = {
		.addresses = address,
		.tuning = tuning,
		.mtu = plan->mtu,
		.burst = BURST_BYTES / plan->mtu,
		.link = {plan->gbps, delay_ns, .faults.loss = plan->loss},
	};

	snprintf(address, sizeof(address), "10.0.%u.%u", (number + 1) / 256, (number + 1) % 256);
	snprintf(tuning, sizeof(tuning), "%s %s", plan->tuning,
		 number != 0 && plan->sender_tuning != NULL ? plan->sender_tuning : "");
	if (number == plan->captures_sender)
		conf.capture = plan->capture;
	if (number == 0 && plan->receiver_gbps > 0) {
		conf.rx_ring_size = RX_RING_SIZE;
		conf.frame_ns = plan->mtu * 8 / plan->receiver_gbps;
	}
	if ((side->host = uroce_sim_add_host(run->sim, &conf)) == NULL ||
	    (side->context = uroce_sim_open(side->host, 0, NULL)) == NULL ||
	    (side->pd = uroce_alloc_pd(side->context)) == NULL)
		return errno;
	/*
	 * A fixed IOVA keeps this process's addresses out of the packets, so that a seed gives the
	 * same frames on every run.
	 */
	side->mr = uroce_reg_mr_iova(side->pd, run->memory,
				     (number == 0 ? plan->senders + 1 : 1) * (size_t)MESSAGE, 0,
				     ACCESS_FLAGS);
	return side->mr != NULL ? 0 : errno;
}

static int
connect_qp(const struct uroce_experiment *plan, struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct uroce_endpoint local = {.mtu = IBV_MTU_256 + __builtin_ctz(plan->mtu / 256),
				       .rd_atomic = READ_DEPTH},
			      remote = local;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_SQD,
		.timeout = TIMEOUT_67_MS,
		.ah_attr = {.grh.traffic_class = plan->dscp << 2, .is_global = 1, .port_num = 1}};

	remote.qp_num = peer->qp_num;
	uroce_query_gid(peer->context, 1, 0, &remote.gid);
	attr.ah_attr.grh.dgid = remote.gid;
	if (uroce_connect_qp(qp, &local, &remote) != 0 ||
	    uroce_modify_qp(qp, &attr, IBV_QP_STATE) != 0 ||
	    uroce_modify_qp(qp, &attr, IBV_QP_TIMEOUT | IBV_QP_AV) != 0)
		return errno;
	attr.qp_state = IBV_QPS_RTS;
	return uroce_modify_qp(qp, &attr, IBV_QP_STATE);
}

static int
open_flow(struct run *run, struct flow *flow)
{
	const struct side *sides[] = {&flow->sender, &run->receiver};
	struct ibv_qp *qps[2];

	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq = uroce_create_cq(sides[i]->context, DEPTH, NULL, NULL, 0);

		qps[i] = uroce_create_qp(sides[i]->pd,
					 &(struct ibv_qp_init_attr){.send_cq = cq,
								    .recv_cq = cq,
								    .cap = {DEPTH, 0, 1, 0, 0},
								    .qp_type = IBV_QPT_RC,
								    .sq_sig_all = 1});
		if (qps[i] == NULL)
			return errno;
	}
	flow->qp = qps[run->plan->reads];
	flow->cq = flow->qp->send_cq;
	return connect_qp(run->plan, qps[0], qps[1]) != 0 ? errno
							  : connect_qp(run->plan, qps[1], qps[0]);
}

static int
set_up(struct run *run)
{
	const struct uroce_experiment *plan = run->plan;
	struct uroce_switch_conf *conf = &uroce_sim_switch(run->sim)->conf;
	uint64_t receiver_ns = plan->min_rtt_ns / 4;
	int error = open_side(run, &run->receiver, 0, receiver_ns);

	*conf = plan->switch_conf;
	/*
	 * PFC's headroom must hold what is in flight when a pause is sent, what is sent until the
	 * pause arrives, and one more burst.
	 */
	conf->headroom = (uint64_t)(plan->gbps / 8 * (double)plan->max_rtt_ns) + BURST_BYTES +
			 3 * UROCE_MAX_FRAME;
	for (uint32_t at = 0; at < MESSAGE; at++)
		run->memory[at] = 1 + at % 251;
	for (uint32_t i = 0; error == 0 && i < plan->senders; i++) {
		uint64_t rtt_ns = plan->min_rtt_ns + (plan->max_rtt_ns - plan->min_rtt_ns) * i /
							     UROCE_MAX(plan->senders - 1, 1);

		error = open_side(run, &run->flows[i].sender, i + 1, rtt_ns / 2 - receiver_ns);
		if (error == 0)
			error = open_flow(run, &run->flows[i]);
	}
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
			      (reads ? run->receiver : flow->sender).mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				 .wr.rdma = {reads ? 0 : offset,
					     (reads ? flow->sender : run->receiver).mr->rkey}},
			   *bad;
	uint32_t done = 0;
	struct ibv_wc wc;

	for (; ibv_poll_cq(flow->cq, 1, &wc) == 1; flow->outstanding--) {
		flow->failed = flow->failed || wc.status != IBV_WC_SUCCESS;
		done += wc.status == IBV_WC_SUCCESS;
	}
	while (active && !flow->failed && flow->outstanding < DEPTH &&
	       ibv_post_send(flow->qp, &wr, &bad) == 0)
		flow->outstanding++;
	flow->done += done;
	return done;
}

static int
by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static uint64_t
counter(const struct side *side, const char *name)
{
	uint64_t value = 0;

	uroce_query_counter(side->context, name, &value);
	return value;
}

static void
add_recovery(struct uroce_experiment_results *results, const struct side *side)
{
	results->retransmits += counter(side, "retransmits");
	results->naks += counter(side, "rx_naks");
	results->timeouts +=
		counter(side, "local_ack_timeout_err") + counter(side, "roce_adp_retrans");
}

static void
summarize(const struct run *run, double counted_ns)
{
	const struct uroce_switch *sw = uroce_sim_switch(run->sim);
	struct uroce_experiment_results *results = run->results;
	double squares = 0;

	results->drops = sw->drops + uroce_sim_totals(run->receiver.host).overflows;
	results->marks = sw->marks;
	results->pauses = sw->pauses;
	results->cnps = counter(&run->receiver, "np_cnp_sent");
	results->lost_back = uroce_sim_totals(run->receiver.host).lost;
	add_recovery(results, &run->receiver);
	results->min_flow_gbps = run->plan->gbps;
	results->verified = true;
	for (uint32_t i = 0; i < run->plan->senders; i++) {
		const struct flow *flow = &run->flows[i];
		double gbps = (double)flow->counted * MESSAGE * 8 / counted_ns;

		results->goodput_gbps += gbps;
		squares += gbps * gbps;
		results->min_flow_gbps = UROCE_MIN(results->min_flow_gbps, gbps);
		results->lost += uroce_sim_totals(flow->sender.host).lost;
		add_recovery(results, &flow->sender);
		results->failed_qps += flow->failed;
		if (flow->done != 0 &&
		    memcmp(run->memory, run->memory + (i + 1) * (size_t)MESSAGE, MESSAGE) != 0)
			results->verified = false;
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

	for (uint32_t i = 0; !plan->staggered && i < plan->senders; i++)
		poll_and_post(run, &run->flows[i], true);
	for (uint64_t slice = 0; slice < slices; slice++) {
		uint64_t step = slice * (2 * plan->senders - 1) / slices;

		if (slice == first)
			busy_ns = uroce_sim_totals(run->receiver.host).downlink_ns;
		uroce_sim_run(run->sim, slice_ns);
		run->depths[slice] = (double)uroce_sim_totals(run->receiver.host).queued / 1024;
		results->queue_kb[slice / each] += run->depths[slice] / (double)each;
		for (uint32_t i = 0; i < plan->senders; i++) {
			uint32_t done = poll_and_post(
				run, &run->flows[i],
				!plan->staggered || (step >= i && step < plan->senders + i));

			results->flow_gbps[i * UROCE_SAMPLES + slice / each] +=
				(double)done * MESSAGE * 8 / (double)(each * slice_ns);
			run->flows[i].counted += slice >= first ? done : 0;
		}
	}
	qsort(run->depths + first, slices - first, sizeof(double), by_value);
	results->queue_p95_kb = run->depths[first + (slices - first) * 95 / 100];
	results->gbps = plan->gbps * (uroce_sim_totals(run->receiver.host).downlink_ns - busy_ns) /
			(double)((slices - first) * slice_ns);
	summarize(run, (double)((slices - first) * slice_ns));
}

int
uroce_experiment_run(const struct uroce_experiment *experiment,
		     struct uroce_experiment_results *results)
{
	uint64_t slices = (experiment->duration_ns / SLICE_NS / UROCE_SAMPLES + 1) * UROCE_SAMPLES;
	struct run run = {
		.plan = experiment,
		.results = results,
		.sim = uroce_sim_create(experiment->seed),
		.flows = calloc(experiment->senders, sizeof(*run.flows)),
		.memory = calloc(experiment->senders + 1, MESSAGE),
		.depths = calloc(slices, sizeof(double)),
	};
	int error;

	*results = (struct uroce_experiment_results){
		.flow_gbps = calloc(experiment->senders, UROCE_SAMPLES * sizeof(double))};
	if (run.sim == NULL || run.flows == NULL || run.memory == NULL || run.depths == NULL ||
	    results->flow_gbps == NULL)
		error = uroce_fail(ENOMEM, "no memory for %u senders", experiment->senders);
	else if ((error = set_up(&run)) == 0)
		measure(&run, slices);
	for (uint32_t i = 0;
	     run.flows != NULL && i < experiment->senders && run.flows[i].sender.context != NULL;
	     i++)
		uroce_close_device(run.flows[i].sender.context);
	if (run.receiver.context != NULL)
		uroce_close_device(run.receiver.context);
	if (run.sim != NULL)
		uroce_sim_destroy(run.sim);
	free(run.flows);
	free(run.memory);
	free(run.depths);
	return error;
}
