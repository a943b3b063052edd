/* SPDX-License-Identifier: BSD-3-Clause */

#include "sim/testbed.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define READ_DEPTH 16
/* What a NIC takes at once, and so may still send after a pause. */
#define BURST_BYTES 16384
#define TIMEOUT_67_MS 14
#define ACCESS_FLAGS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

int
uroce_testbed_open(struct uroce_sim *sim, const struct uroce_experiment *plan)
{
	struct uroce_switch_conf conf = plan->switch_conf;
	int error = uroce_sim_set_topology(
		sim, &(struct uroce_sim_topology){UROCE_MAX(plan->leaves, 1),
						  plan->spines,
						  {plan->gbps, UROCE_TRUNK_NS}});

	/*
	 * PFC's headroom must hold what is in flight when a pause is sent, what is sent until the
	 * pause arrives, and one more burst.
	 */
	conf.headroom = (uint64_t)(plan->gbps / 8 *
				   (double)UROCE_MAX(plan->max_rtt_ns, 2 * UROCE_TRUNK_NS)) +
			BURST_BYTES + 3 * UROCE_MAX_FRAME;
	for (uint32_t i = 0; i < uroce_sim_switch_count(sim); i++)
		uroce_sim_switch(sim)[i].conf = conf;
	return error;
}

int
uroce_side_open(struct uroce_side *side, struct uroce_sim *sim, const struct uroce_experiment *plan,
		uint32_t number, struct uroce_sim_host_conf conf, void *memory, size_t len)
{
	char address[32], tuning[1024];

	snprintf(address, sizeof(address), "10.0.%u.%u", (number + 1) / 256, (number + 1) % 256);
	snprintf(tuning, sizeof(tuning), "%s %s", plan->tuning,
		 conf.tuning != NULL ? conf.tuning : "");
	conf.addresses = address;
	conf.tuning = tuning;
	conf.mtu = plan->mtu;
	conf.burst = BURST_BYTES / plan->mtu;
	conf.link.gbps = plan->gbps;
	conf.link.faults.loss = plan->loss;
	if (number == plan->captures_sender)
		conf.capture = plan->capture;
	if ((side->host = uroce_sim_add_host(sim, &conf)) == NULL ||
	    (side->context = uroce_sim_open(side->host, 0, NULL)) == NULL ||
	    (side->pd = uroce_alloc_pd(side->context)) == NULL)
		return errno;
	/*
	 * A fixed IOVA keeps this process's addresses out of the packets, so that a seed gives the
	 * same frames on every run.
	 */
	side->mr = uroce_reg_mr_iova(side->pd, memory, len, 0, ACCESS_FLAGS);
	return side->mr != NULL ? 0 : errno;
}

static int
connect_qp(const struct uroce_experiment *plan, uint8_t dscp, struct ibv_qp *qp,
	   const struct ibv_qp *peer)
{
	struct uroce_endpoint local = {.mtu = IBV_MTU_256 + __builtin_ctz(plan->mtu / 256),
				       .rd_atomic = READ_DEPTH},
			      remote = local;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_SQD,
		.timeout = TIMEOUT_67_MS,
		.ah_attr = {.grh.traffic_class = dscp << 2, .is_global = 1, .port_num = 1}};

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

int
uroce_sides_connect(const struct uroce_experiment *plan, uint8_t dscp,
		    const struct uroce_side *sides[2], struct ibv_cq *const cqs[2],
		    struct ibv_qp *qps[2])
{
	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq = cqs[i] != NULL
					    ? cqs[i]
					    : uroce_create_cq(sides[i]->context,
							      UROCE_TESTBED_DEPTH, NULL, NULL, 0);

		qps[i] = uroce_create_qp(
			sides[i]->pd,
			&(struct ibv_qp_init_attr){.send_cq = cq,
						   .recv_cq = cq,
						   .cap = {UROCE_TESTBED_DEPTH, 0, 1, 0, 0},
						   .qp_type = IBV_QPT_RC,
						   .sq_sig_all = 1});
		if (qps[i] == NULL)
			return errno;
	}
	return connect_qp(plan, dscp, qps[0], qps[1]) != 0 ? errno
							   : connect_qp(plan, dscp, qps[1], qps[0]);
}

static uint64_t
counter(const struct uroce_side *side, const char *name)
{
	uint64_t value = 0;

	uroce_query_counter(side->context, name, &value);
	return value;
}

void
uroce_side_count(const struct uroce_side *side, struct uroce_experiment_results *results)
{
	results->drops += uroce_sim_totals(side->host).overflows;
	results->cnps += counter(side, "np_cnp_sent");
	results->retransmits += counter(side, "retransmits");
	results->naks += counter(side, "rx_naks");
	results->timeouts +=
		counter(side, "local_ack_timeout_err") + counter(side, "roce_adp_retrans");
}

void
uroce_testbed_count(struct uroce_sim *sim, struct uroce_experiment_results *results)
{
	for (uint32_t i = 0; i < uroce_sim_switch_count(sim); i++) {
		const struct uroce_switch *sw = &uroce_sim_switch(sim)[i];

		results->drops += sw->drops;
		results->marks += sw->marks;
		results->pauses += sw->pauses;
	}
}

static int
by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

double
uroce_percentile(double *values, size_t count, unsigned int percent)
{
	qsort(values, count, sizeof(*values), by_value);
	return values[count * percent / 100];
}
