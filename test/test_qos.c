/* SPDX-License-Identifier: BSD-3-Clause */

/* Tenants and traffic classes on one simulated port: their shares, and what keeps them apart. */
#include <criterion/criterion.h>
#include <uroce.h>

#include "device/vf.h"
#include "host/local.h"
#include "sim/network.h"
#include "wire/parse.h"
#include "wire/pause.h"

#define LINK_GBPS 10
#define LEN 65536
#define DEPTH 64
#define QKEY 7
#define GRH_LEN 40
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define MAX_PROGRAMS 8
#define MAX_FLOWS 1100
#define DSCP_OF_CLASS(tc) ((tc) << 5)

/* Criterion's assertions are too slow to be made for each request. */
#define must(done) ((done) ? (void)0 : give_up(__LINE__))

TestSuite(qos, .timeout = 400);

struct program {
	struct uroce_vf *vf;
	struct uroce_lane *lane;
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t memory[LEN];
};

/* A QP that posts its request again whenever one completes. */
struct flow {
	struct ibv_qp *qp;
	struct ibv_sge sge;
	struct ibv_send_wr wr;
};

static struct uroce_sim *sim;
static struct uroce_sim_host *shared_host;
static struct program programs[MAX_PROGRAMS], *far;
static struct flow flows[MAX_FLOWS];
static unsigned int program_count, flow_count;

/* What has left the shared port, by the last byte of the source address and by class. */
static struct sent {
	uint64_t by_address[UINT8_MAX + 1], by_class[UROCE_CLASSES];
} sent;

static _Noreturn void
give_up(int line)
{
	cr_assert_fail("line %d: %s", line, uroce_last_error());
	__builtin_unreachable();
}

static void
watch_wire(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_packet pkt;

	must(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK);
	if (from == shared_host) {
		sent.by_address[pkt.network[UROCE_IPV4_SOURCE + 3]] += frame->len;
		sent.by_class[uroce_traffic_class(pkt.network, true) >> 5] += frame->len;
	}
}

static void
run_command(void *owner, struct uroce_process *process, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	const struct program *program = owner;

	process->vf = program->vf;
	program->lane->core.now_ns = uroce_sim_now(sim);
	uroce_lane_execute(program->lane, process, command, reply);
}

static struct program *
open_program(struct uroce_sim_host *host, struct uroce_vf *vf)
{
	struct program *program = &programs[program_count++];

	program->vf = vf;
	program->lane = host->device->lanes;
	must((program->context = uroce_local_open(run_command, NULL, program, NULL)) != NULL);
	program->cq = uroce_create_cq(program->context, DEPTH * MAX_FLOWS, NULL, NULL, 0);
	program->mr = uroce_reg_mr(uroce_alloc_pd(program->context), program->memory, LEN, RIGHTS);
	must(program->cq != NULL && program->mr != NULL);
	return program;
}

static void
start(struct uroce_qos_conf qos)
{
	struct uroce_sim_host_conf conf = {"192.0.2.100", .link = {LINK_GBPS, UROCE_US},
					   .qos = qos};

	sim = uroce_sim_create(1);
	uroce_sim_set_tap(sim, watch_wire, NULL);
	shared_host = uroce_sim_add_host(sim, &conf);
	conf.addresses = "192.0.2.200";
	conf.qos = (struct uroce_qos_conf){0};
	far = open_program(uroce_sim_add_host(sim, &conf), NULL);
}

/* Tenant N has 192.0.2.N. They all have the port's MAC address, by which the switch finds them. */
static struct program *
add_tenant(const char *address, uint32_t weight, uint32_t mbps)
{
	struct uroce_device_conf conf = shared_host->device->conf;
	struct uroce_vf *vf;

	conf.address_count = 1;
	must(uroce_address_parse(address, conf.addresses) == 0);
	must((vf = uroce_vf_create(&conf, program_count, weight, mbps)) != NULL);
	uroce_lane_add_vf(shared_host->device->lanes, vf);
	shared_host->device->conf.addresses[shared_host->device->conf.address_count++] =
		conf.addresses[0];
	return open_program(shared_host, vf);
}

static void
stop(void)
{
	for (unsigned int i = 0; i < program_count; i++)
		uroce_close_device(programs[i].context);
	for (unsigned int i = 0; i < program_count; i++) {
		if (programs[i].vf != NULL)
			uroce_lane_remove_vf(programs[i].lane, programs[i].vf);
		free(programs[i].vf);
	}
	uroce_sim_destroy(sim);
}

static struct ibv_qp *
create_qp(const struct program *program, enum ibv_qp_type type)
{
	struct ibv_qp *qp = uroce_create_qp(
		program->mr->pd, &(struct ibv_qp_init_attr){.send_cq = program->cq,
							    .recv_cq = program->cq,
							    .cap = {DEPTH, DEPTH, 1, 1, 0},
							    .qp_type = type,
							    .sq_sig_all = 1});

	must(qp != NULL);
	return qp;
}

static struct ibv_ah_attr
path_to(const struct program *to, unsigned int tc, uint8_t service_level)
{
	struct ibv_ah_attr attr = {.grh.traffic_class = DSCP_OF_CLASS(tc),
				   .sl = service_level,
				   .is_global = 1,
				   .port_num = 1};

	must(uroce_query_gid(to->context, 1, 0, &attr.grh.dgid) == 0);
	return attr;
}

/* With the timeout that most programs choose. */
static void
connect_qp(struct ibv_qp *qp, uint32_t dest_qpn, struct ibv_ah_attr path)
{
	struct ibv_qp_attr attr = {IBV_QPS_INIT,
				   .path_mtu = IBV_MTU_4096,
				   .qkey = QKEY,
				   .dest_qp_num = dest_qpn,
				   .qp_access_flags = RIGHTS,
				   .ah_attr = path,
				   .max_rd_atomic = 16,
				   .max_dest_rd_atomic = 16,
				   .port_num = 1,
				   .timeout = 14,
				   .retry_cnt = 7};
	bool is_rc = qp->qp_type == IBV_QPT_RC;

	must(uroce_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				     (is_rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)) == 0);
	attr.qp_state = IBV_QPS_RTR;
	must(uroce_modify_qp(qp, &attr,
			     IBV_QP_STATE | (is_rc ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
							     IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER |
							     IBV_QP_MAX_DEST_RD_ATOMIC
						   : 0)) == 0);
	attr.qp_state = IBV_QPS_RTS;
	must(uroce_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN |
				     (is_rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						      IBV_QP_MAX_QP_RD_ATOMIC
					    : 0)) == 0);
}

static void
post(struct flow *flow)
{
	struct ibv_send_wr *bad;

	must(ibv_post_send(flow->qp, &flow->wr, &bad) == 0);
}

struct traffic {
	enum ibv_wr_opcode opcode;
	uint32_t len, depth;
	unsigned int tc;
	uint8_t service_level;
};

static const struct traffic bulk = {IBV_WR_RDMA_WRITE, LEN, 16};

static struct flow *
add_flow(struct program *from, struct program *to, struct traffic traffic)
{
	struct flow *flow = &flows[flow_count];
	struct ibv_qp *other = create_qp(to, IBV_QPT_RC);

	flow->qp = create_qp(from, IBV_QPT_RC);
	connect_qp(flow->qp, other->qp_num, path_to(to, traffic.tc, traffic.service_level));
	connect_qp(other, flow->qp->qp_num, path_to(from, traffic.tc, traffic.service_level));
	flow->sge = (struct ibv_sge){(uintptr_t)from->memory, traffic.len, from->mr->lkey};
	flow->wr = (struct ibv_send_wr){
		flow_count++,	NULL,
		&flow->sge,	1,
		traffic.opcode, .wr.rdma = {(uintptr_t)to->memory, to->mr->rkey}};
	while (traffic.depth-- > 0)
		post(flow);
	return flow;
}

static void
step(uint64_t until_ns)
{
	uroce_sim_step(sim, until_ns);
	for (unsigned int i = 0; i < program_count; i++) {
		for (struct ibv_wc wc; ibv_poll_cq(programs[i].cq, 1, &wc) == 1;) {
			if (wc.status != IBV_WC_SUCCESS)
				cr_assert_fail("a request failed: %s",
					       uroce_wc_status_str(wc.status));
			if (flows[wc.wr_id].wr.num_sge != 0)
				post(&flows[wc.wr_id]);
		}
	}
}

static uint64_t measured_ns;

static void
run(uint64_t duration_ns)
{
	uint64_t until_ns = uroce_sim_now(sim) + duration_ns;

	sent = (struct sent){0};
	measured_ns = duration_ns;
	while (uroce_sim_now(sim) < until_ns)
		step(until_ns);
}

static void
expect_gbps(uint64_t bytes, double expected, double tolerance)
{
	double gbps = (double)bytes * 8 / (double)measured_ns;

	cr_expect(gbps >= expected * (1 - tolerance) && gbps <= expected * (1 + tolerance),
		  "%g Gb/s, and not %g", gbps, expected);
}

Test(qos, weights_decide_the_shares_and_the_number_of_qps_does_not, .fini = stop)
{
	struct program *first;

	start((struct uroce_qos_conf){0});
	first = add_tenant("192.0.2.1", 1, 0);
	for (int i = 0; i < 1000; i++)
		add_flow(first, far, (struct traffic){IBV_WR_RDMA_WRITE, LEN, 1});
	add_flow(add_tenant("192.0.2.2", 2, 0), far, bulk);
	add_flow(add_tenant("192.0.2.3", 4, 0), far, bulk);
	run(5 * UROCE_MS);
	run(100 * UROCE_MS);
	expect_gbps(sent.by_address[1], LINK_GBPS * 1.0 / 7, 0.03);
	expect_gbps(sent.by_address[2], LINK_GBPS * 2.0 / 7, 0.03);
	expect_gbps(sent.by_address[3], LINK_GBPS * 4.0 / 7, 0.03);
}

Test(qos, shares_are_in_bytes_and_read_responses_count, .fini = stop)
{
	struct program *small;

	start((struct uroce_qos_conf){0});
	small = add_tenant("192.0.2.1", 1, 0);
	for (int i = 0; i < 8; i++)
		add_flow(small, far, (struct traffic){IBV_WR_RDMA_WRITE, 1024, DEPTH});
	add_flow(far, add_tenant("192.0.2.2", 1, 0), (struct traffic){IBV_WR_RDMA_READ, LEN, 16});
	run(5 * UROCE_MS);
	run(50 * UROCE_MS);
	expect_gbps(sent.by_address[1], LINK_GBPS / 2.0, 0.03);
	expect_gbps(sent.by_address[2], LINK_GBPS / 2.0, 0.03);
}

Test(qos, a_tenant_that_was_idle_has_saved_nothing_up, .fini = stop)
{
	struct program *late;

	start((struct uroce_qos_conf){0});
	add_flow(add_tenant("192.0.2.1", 1, 0), far, bulk);
	late = add_tenant("192.0.2.2", 1, 0);
	run(30 * UROCE_MS);
	expect_gbps(sent.by_address[1], LINK_GBPS, 0.02);
	add_flow(late, far, bulk);
	run(10 * UROCE_MS);
	expect_gbps(sent.by_address[1], LINK_GBPS / 2.0, 0.05);
}

Test(qos, a_rate_limit_holds_and_leaves_the_rest_to_others, .fini = stop)
{
	start((struct uroce_qos_conf){0});
	add_flow(add_tenant("192.0.2.1", 100, 100), far, bulk);
	add_flow(add_tenant("192.0.2.2", 100, 3000), far, bulk);
	add_flow(add_tenant("192.0.2.3", 1, 0), far, bulk);
	run(30 * UROCE_MS);
	run(100 * UROCE_MS);
	expect_gbps(sent.by_address[1], 0.1, 0.01);
	expect_gbps(sent.by_address[2], 3, 0.01);
	expect_gbps(sent.by_address[3], LINK_GBPS - 3.1, 0.02);
}

Test(qos, the_lowest_limit_fails_no_qp, .fini = stop)
{
	struct program *slow;

	start((struct uroce_qos_conf){0});
	slow = add_tenant("192.0.2.1", 1, 1);
	for (int i = 0; i < 20; i++)
		add_flow(slow, far, bulk);
	add_flow(far, slow, (struct traffic){IBV_WR_RDMA_WRITE, 64, 1});
	run(10 * UROCE_SECOND);
	expect_gbps(sent.by_address[1], 0.001, 0.01);
}

static const struct uroce_qos_conf three_classes = {
	true, .classes = {[1] = {.weight = 3}, [2] = {.mbps = 500}, [5] = {.is_strict = true}}};

static struct traffic
bulk_in(unsigned int tc)
{
	struct traffic traffic = bulk;

	traffic.tc = tc;
	return traffic;
}

Test(qos, classes_share_by_weight_and_a_limited_one_holds_up_no_other, .fini = stop)
{
	struct program *program;

	start(three_classes);
	program = open_program(shared_host, NULL);
	for (unsigned int tc = 0; tc <= 2; tc++)
		add_flow(program, far, bulk_in(tc));
	run(30 * UROCE_MS);
	run(50 * UROCE_MS);
	expect_gbps(sent.by_class[0], (LINK_GBPS - 0.5) / 4, 0.03);
	expect_gbps(sent.by_class[1], (LINK_GBPS - 0.5) * 3 / 4, 0.03);
	expect_gbps(sent.by_class[2], 0.5, 0.03);
}

Test(qos, a_paused_class_holds_up_no_other, .fini = stop)
{
	/* The longest pause, on this link. */
	const uint64_t pause_ns = UINT16_MAX * UROCE_PAUSE_QUANTUM_BITS / LINK_GBPS;
	uint8_t frame[UROCE_PAUSE_FRAME];
	struct program *program;

	start(three_classes);
	program = open_program(shared_host, NULL);
	add_flow(program, far, bulk_in(0));
	add_flow(program, far, bulk_in(1));
	uroce_pause_build(frame, 1 << 1, UINT16_MAX);
	uroce_sim_inject(shared_host, &(struct uroce_frame){frame, sizeof(frame)});
	run(200 * UROCE_US);
	run(pause_ns - 300 * UROCE_US);
	cr_expect_eq(sent.by_class[1], 0);
	expect_gbps(sent.by_class[0], LINK_GBPS, 0.05);
	run(20 * UROCE_MS);
	expect_gbps(sent.by_class[1], LINK_GBPS * 0.75, 0.05);
}

/* The most bulk that leaves between the post of a small message and its frame. */
static uint64_t
longest_wait(unsigned int tc)
{
	struct program *busy = add_tenant("192.0.2.1", UROCE_MAX_WEIGHT, 0);
	struct flow *small;
	uint64_t longest = 0;

	for (int i = 0; i < 100; i++)
		add_flow(busy, far, bulk_in(i % 2));
	small = add_flow(busy, far,
			 (struct traffic){IBV_WR_RDMA_WRITE, .tc = tc, .service_level = 5});
	small->wr.num_sge = 0;
	for (int i = 0; i < 50; i++) {
		run(UROCE_MS / 3 + i * UROCE_US);
		sent = (struct sent){0};
		post(small);
		while (sent.by_class[tc] == 0)
			step(UROCE_NEVER);
		longest = UROCE_MAX(longest, sent.by_class[0] + sent.by_class[1]);
	}
	return longest;
}

Test(qos, a_small_message_in_a_strict_class_waits_for_at_most_one_burst, .fini = stop)
{
	start(three_classes);
	cr_expect_leq(longest_wait(5), UROCE_BURST * UROCE_MAX_FRAME);
}

Test(qos, the_service_level_can_choose_the_class, .fini = stop)
{
	struct uroce_qos_conf by_level = three_classes;

	by_level.trusts_sl = true;
	start(by_level);
	cr_expect_leq(longest_wait(3), UROCE_BURST * UROCE_MAX_FRAME);
}

Test(qos, without_classes_it_waits_longer, .fini = stop)
{
	start((struct uroce_qos_conf){0});
	cr_expect_gt(longest_wait(5), 10 * UROCE_BURST * UROCE_MAX_FRAME);
}

static struct ibv_qp *
create_receiver(struct program *program)
{
	struct ibv_qp *qp = create_qp(program, IBV_QPT_UD);
	struct ibv_sge sge = {(uintptr_t)program->memory, LEN, program->mr->lkey};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

	connect_qp(qp, 0, (struct ibv_ah_attr){0});
	must(ibv_post_recv(qp, &wr, &bad) == 0);
	return qp;
}

static void
send_datagram(struct ibv_qp *qp, struct ibv_ah_attr path, uint32_t dest_qpn)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND,
				 .wr.ud = {uroce_create_ah(qp->pd, &path), dest_qpn, QKEY}},
			   *bad;

	must(wr.wr.ud.ah != NULL && ibv_post_send(qp, &wr, &bad) == 0);
	uroce_sim_run(sim, UROCE_MS);
}

static uint64_t
counter_of(const struct program *program, const char *name)
{
	uint64_t value;

	must(uroce_query_counter(program->context, name, &value) == 0);
	return value;
}

Test(qos, each_datagram_is_in_the_class_of_its_address_handle, .fini = stop)
{
	const struct uroce_qos *qos;
	struct ibv_qp *qp;

	start(three_classes);
	qos = &shared_host->device->lanes->core.qos;
	qp = create_receiver(open_program(shared_host, NULL));
	send_datagram(qp, path_to(far, 5, 0), 2);
	send_datagram(qp, path_to(far, 1, 0), 2);
	send_datagram(qp, path_to(far, 5, 0), 2);
	cr_expect_eq(qos->classes[0].sent.tx_packets, 0);
	cr_expect_eq(qos->classes[1].sent.tx_packets, 1);
	cr_expect_eq(qos->classes[5].sent.tx_packets, 2);
}

Test(qos, a_tenant_has_only_its_own_addresses_packets_and_counters, .fini = stop)
{
	struct ibv_qp *sender, *blues, *reds;
	struct program *blue, *red;
	struct ibv_ah_attr path;
	struct ibv_wc wc;

	start((struct uroce_qos_conf){0});
	blue = add_tenant("192.0.2.1", 1, 0);
	red = add_tenant("192.0.2.2", 1, 0);
	sender = create_receiver(far);
	blues = create_receiver(blue);
	reds = create_receiver(red);
	path = path_to(far, 0, 0);
	path.grh.sgid_index = 1;
	cr_expect_null(uroce_create_ah(red->mr->pd, &path));

	send_datagram(sender, path_to(blue, 0, 0), reds->qp_num);
	cr_expect_eq(ibv_poll_cq(red->cq, 1, &wc), 0);
	send_datagram(sender, path_to(blue, 0, 0), blues->qp_num);
	cr_expect(ibv_poll_cq(blue->cq, 1, &wc) == 1 && wc.byte_len == GRH_LEN);
	cr_expect_eq(counter_of(blue, "rx_packets"), 1);
	cr_expect_eq(counter_of(red, "rx_packets"), 0);
}

Test(qos, multicast_stays_on_its_vlan, .fini = stop)
{
	struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};
	struct program *same, *other;
	struct ibv_wc wc;

	start((struct uroce_qos_conf){0});
	same = add_tenant("192.0.2.1", 1, 0);
	other = add_tenant("192.0.2.2,vlan=5", 1, 0);
	path.grh.dgid = uroce_gid_from_ipv4((const uint8_t[]){239, 1, 1, 1});
	must(uroce_attach_mcast(create_receiver(same), &path.grh.dgid, 0) == 0);
	must(uroce_attach_mcast(create_receiver(other), &path.grh.dgid, 0) == 0);
	send_datagram(create_receiver(far), path, UROCE_MULTICAST_QPN);
	cr_expect_eq(ibv_poll_cq(same->cq, 1, &wc), 1);
	cr_expect_eq(ibv_poll_cq(other->cq, 1, &wc), 0);
}
