/* SPDX-License-Identifier: BSD-3-Clause */

/* InfiniBand in virtual time: real QPs on a subnet, with its credits, virtual lanes and partitions.
 */
#include <criterion/criterion.h>
#include <uroce.h>

#include "sim/sim.h"
#include "wire/parse.h"

#define HOSTS 10
#define MESSAGE (256 * 1024)
#define GBPS 40

TestSuite(subnet, .timeout = 120);

static struct uroce_sim *sim;
static struct uroce_subnet *subnet;
static struct host {
	struct uroce_sim_host *sim;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t memory[HOSTS][MESSAGE];
} hosts[HOSTS];

static struct uroce_subnet_port *
port_of(unsigned int host)
{
	return uroce_node_end_port(&subnet->hosts[host]);
}

static void
start(void)
{
	sim = uroce_sim_create(1);
	/* A window of 4 MiB and no early retry leave it to the credits alone to hold senders back.
	 */
	for (struct host *host = hosts; host < hosts + HOSTS; host++)
		host->sim = uroce_sim_add_host(
			sim, &(struct uroce_sim_host_conf){"10.0.0.1",
							   "max_inflight_kb=4096 early_retry=0",
							   .link = {GBPS, UROCE_US}});
	cr_assert_not_null(subnet = uroce_sim_make_subnet(sim, 2), "%s", uroce_last_error());
	for (struct host *host = hosts; host < hosts + HOSTS; host++) {
		host->context = uroce_sim_open(host->sim, 0, NULL);
		host->pd = uroce_alloc_pd(host->context);
		host->cq = uroce_create_cq(host->context, 256, NULL, NULL, 0);
		host->mr = uroce_reg_mr_iova(host->pd, host->memory, sizeof(host->memory), 0,
					     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
		memset(host->memory[host - hosts], (int)(host - hosts) + 1, MESSAGE);
	}
}

static void
stop(void)
{
	for (struct host *host = hosts; host < hosts + HOSTS; host++)
		uroce_close_device(host->context);
	uroce_sim_destroy(sim);
}

static void
bring_up(struct ibv_qp *qp, const struct ibv_qp *peer, struct ibv_ah_attr path, uint16_t pkey_index)
{
	struct ibv_qp_attr attr = {IBV_QPS_INIT,
				   .path_mtu = IBV_MTU_4096,
				   .dest_qp_num = peer->qp_num,
				   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				   .ah_attr = path,
				   .pkey_index = pkey_index,
				   .port_num = 1,
				   .timeout = 14};

	cr_assert_eq(uroce_modify_qp(qp, &attr,
				     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					     IBV_QP_ACCESS_FLAGS),
		     0);
	attr.qp_state = IBV_QPS_RTR;
	cr_assert_eq(uroce_modify_qp(qp, &attr,
				     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					     IBV_QP_MIN_RNR_TIMER),
		     0, "%s", uroce_last_error());
	attr.qp_state = IBV_QPS_RTS;
	cr_assert_eq(uroce_modify_qp(qp, &attr,
				     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					     IBV_QP_MAX_QP_RD_ATOMIC),
		     0);
}

/* `path` is from the first to the second. Its LID may be left 0. */
static struct ibv_qp *
connect_hosts(unsigned int from, unsigned int to, struct ibv_ah_attr path, uint16_t pkey_index)
{
	struct ibv_qp *qps[2];

	for (int i = 0; i < 2; i++) {
		const struct host *host = &hosts[i == 0 ? from : to];

		qps[i] = uroce_create_qp(host->pd, &(struct ibv_qp_init_attr){
							   NULL, host->cq, host->cq,
							   .cap = {64, 1, 1, 1, 0}, IBV_QPT_RC, 1});
	}
	path.port_num = 1;
	path.dlid = path.dlid != 0 ? path.dlid : port_of(to)->ib.lid;
	bring_up(qps[0], qps[1], path, pkey_index);
	bring_up(qps[1], qps[0],
		 (struct ibv_ah_attr){.dlid = port_of(from)->ib.lid, path.sl, .port_num = 1},
		 pkey_index);
	return qps[0];
}

static void
post_writes(struct ibv_qp *qp, unsigned int from, unsigned int to, unsigned int count)
{
	struct ibv_sge sge = {(uint64_t)from * MESSAGE, MESSAGE, hosts[from].mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge,
				       1,
				       IBV_WR_RDMA_WRITE,
				       .wr.rdma = {sge.addr, hosts[to].mr->rkey}};

	while (count-- > 0)
		cr_assert_eq(ibv_post_send(qp, &wr, &bad), 0);
}

static int
count_completions(unsigned int host, enum ibv_wc_status status)
{
	struct ibv_wc wc;
	int count = 0;

	while (ibv_poll_cq(hosts[host].cq, 1, &wc) == 1)
		count += wc.status == status;
	return count;
}

static uint64_t
counter(unsigned int host, const char *name)
{
	uint64_t value = 0;

	cr_assert_eq(uroce_query_counter(hosts[host].context, name, &value), 0);
	return value;
}

/* In the switches, where each of a port's lanes has 128 KiB for what comes in. */
static unsigned int
packets_in_switches(void)
{
	uint64_t in = 0, out = 0;

	for (const struct uroce_subnet_node *node = subnet->switches;
	     node < subnet->switches + subnet->switch_count; node++) {
		for (unsigned int i = 1; i <= node->last_port; i++) {
			in += node->ports[i].counters[UROCE_RCV_PACKETS];
			out += node->ports[i].counters[UROCE_XMIT_PACKETS];
		}
	}
	return in - out;
}

Test(subnet, an_incast_drops_nothing_and_fills_its_link, .init = start, .fini = stop)
{
	const uint64_t began_ns = uroce_sim_now(sim);
	unsigned int most_held = 0;
	int completed = 0;
	double gbps;

	for (unsigned int from = 1; from < HOSTS; from++)
		post_writes(connect_hosts(from, 0, (struct ibv_ah_attr){0}, 0), from, 0, 16);
	while (completed < 16 * (HOSTS - 1) && uroce_sim_now(sim) - began_ns < UROCE_SECOND) {
		uroce_sim_run(sim, 10 * UROCE_US);
		most_held = UROCE_MAX(most_held, packets_in_switches());
		for (unsigned int from = 1; from < HOSTS; from++)
			completed += count_completions(from, IBV_WC_SUCCESS);
	}
	gbps = 8.0 * completed * MESSAGE / (double)(uroce_sim_now(sim) - began_ns);
	cr_assert(completed == 16 * (HOSTS - 1) && gbps > 0.98 * GBPS, "%d at %g Gb/s", completed,
		  gbps);
	/* The senders have had 9,216 packets out, and the switches have room for 31 from each link.
	 */
	cr_assert(most_held > 200 && most_held <= 31 * (HOSTS + 1) + 10, "%u", most_held);
	for (unsigned int from = 1; from < HOSTS; from++) {
		cr_assert_eq(counter(from, "retransmits"), 0);
		cr_assert_arr_eq(hosts[0].memory[from], hosts[from].memory[from], MESSAGE);
	}
	cr_assert_eq(port_of(0)->counters[UROCE_RCV_PACKETS], (HOSTS - 1) * 16 * MESSAGE / 4096);
}

Test(subnet, a_stalled_lane_holds_up_no_other, .init = start, .fini = stop)
{
	/* Hosts 2 and 4 are on one switch, and 0 on the other. The last shares the first's lane. */
	struct ibv_qp *stalled = connect_hosts(2, 0, (struct ibv_ah_attr){.sl = 1}, 0);
	struct ibv_qp *beside = connect_hosts(2, 0, (struct ibv_ah_attr){.sl = 2}, 0);
	struct ibv_qp *behind = connect_hosts(2, 4, (struct ibv_ah_attr){.sl = 1}, 0);

	uroce_subnet_stall(port_of(0), 1 << 1);
	post_writes(stalled, 2, 0, 8);
	uroce_sim_run(sim, UROCE_MS);
	post_writes(beside, 2, 0, 5);
	post_writes(behind, 2, 4, 1);
	uroce_sim_run(sim, 400 * UROCE_US);
	cr_assert_eq(count_completions(2, IBV_WC_SUCCESS), 5);
	uroce_subnet_stall(port_of(0), 0);
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(count_completions(2, IBV_WC_SUCCESS), 9);
	cr_assert_eq(counter(2, "retransmits"), 0);
}

Test(subnet, the_manager_routes_round_a_cut_trunk, .init = start, .fini = stop)
{
	struct ibv_qp *qp = connect_hosts(
		1, 2, (struct ibv_ah_attr){.grh.dgid.raw = {0xfe, 0x80}, .is_global = 1}, 0);
	struct uroce_subnet_route before, after;

	cr_assert(uroce_subnet_trace(subnet, 1, 2, &before));
	uroce_management_set_cable(before.ports[1], &(struct uroce_lab_link){true});
	uroce_management_set_cable(before.ports[1]->peer, &(struct uroce_lab_link){true});
	cr_assert(uroce_subnet_trace(subnet, 1, 2, &after) && after.ports[1] != before.ports[1]);
	post_writes(qp, 1, 2, 1);
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(count_completions(1, IBV_WC_SUCCESS), 1);
	cr_assert_eq(after.ports[1]->counters[UROCE_XMIT_PACKETS], MESSAGE / 4096);
}

static void
set_second_pkey(unsigned int host, uint16_t pkey)
{
	port_of(host)->ib.pkeys[1] = pkey;
	uroce_management_set_cable(port_of(host), &port_of(host)->cable);
}

Test(subnet, partitions_are_enforced, .init = start, .fini = stop)
{
	static const struct {
		uint16_t from, to;
		bool passes;
	} cases[] = {{0x8001, 0x8001, true},  {0x0001, 0x8001, true},  {0x8001, 0x0001, true},
		     {0x0001, 0x0001, false}, {0x8001, 0x8002, false}, {0x8000, 0x8000, false},
		     {0x8001, 0, false}};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		uint64_t before = counter(2, "drop_bad_pkey");

		set_second_pkey(1, cases[i].from);
		set_second_pkey(2, cases[i].to);
		post_writes(connect_hosts(1, 2, (struct ibv_ah_attr){0}, 1), 1, 2, 1);
		uroce_sim_run(sim, UROCE_SECOND);
		cr_assert_eq(count_completions(1, cases[i].passes ? IBV_WC_SUCCESS
								  : IBV_WC_RETRY_EXC_ERR),
			     1, "case %zu", i);
		cr_assert_eq(counter(2, "drop_bad_pkey") == before, cases[i].passes);
	}
}

Test(subnet, an_unknown_lid_is_counted_by_the_switch, .init = start, .fini = stop)
{
	post_writes(connect_hosts(1, 2, (struct ibv_ah_attr){.dlid = 999}, 0), 1, 2, 1);
	uroce_sim_run(sim, UROCE_SECOND);
	cr_assert_eq(count_completions(1, IBV_WC_RETRY_EXC_ERR), 1);
	cr_assert_geq(port_of(1)->peer->counters[UROCE_RCV_SWITCH_RELAY_ERRORS], MESSAGE / 4096);
	cr_assert_eq(counter(2, "rx_packets"), 0);
}

static uint8_t first_bytes[UROCE_MAX_FRAME];
static struct uroce_frame first = {first_bytes};

static void
keep_first(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	if (first.len == 0)
		memcpy(first.data, frame->data, first.len = frame->len);
}

Test(subnet, a_bad_crc_is_counted_by_the_port_that_checks_it, .init = start, .fini = stop)
{
	uroce_sim_set_tap(sim, keep_first, NULL);
	post_writes(connect_hosts(1, 2, (struct ibv_ah_attr){0}, 0), 1, 2, 1);
	uroce_sim_run(sim, UROCE_MS);
	first.data[100] ^= 1;
	uroce_subnet_send(&subnet->hosts[1], &first);
	uroce_sim_inject(hosts[2].sim, &first);
	/* With the VCRC made anew, only the receiver's ICRC shows the fault. */
	uroce_vcrc_append(&(struct uroce_frame){first.data, first.len - UROCE_VCRC_LEN});
	uroce_subnet_send(&subnet->hosts[1], &first);
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(port_of(1)->peer->counters[UROCE_RCV_ERRORS], 1);
	cr_assert(counter(2, "drop_bad_vcrc") == 1 && counter(2, "rx_icrc_encapsulated") == 1);
	cr_assert_eq(counter(2, "duplicate_request"), 0);
}
