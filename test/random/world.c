/* SPDX-License-Identifier: BSD-3-Clause */

/* Making a random network and its connections, and taking them down. */
#include "world.h"

#include <stdio.h>

#include "wire/icrc.h"
#include "wire/parse.h"
#include "wire/psn.h"

#define NODE_MEMORY (16 << 20)
#define ADDRESSES 4
#define TIMEOUT 10
#define TIMEOUT_NS (UINT64_C(4096) << TIMEOUT)
/* Longer than any frame is on its way. */
#define FLIGHT_NS (50 * UROCE_MS)
/* More than a flow's operations and strays can take. */
#define FLOW_PSNS 4096
#define RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | UROCE_ACCESS_FLUSH_GLOBAL)

struct world world;

uint8_t *
node_alloc(struct node *node, size_t len)
{
	uint8_t *bytes = node->memory + node->used;

	node->used += uroce_align_up(len, sizeof(uint64_t));
	must(node->used <= NODE_MEMORY);
	return bytes;
}

void
fill_random(uint8_t *bytes, size_t len)
{
	for (size_t at = 0; at < len; at += sizeof(uint64_t))
		memcpy(bytes + at, &(uint64_t){uroce_rng_next(&world.rng)},
		       UROCE_MIN(len - at, sizeof(uint64_t)));
}

static void
see_sent(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	/* The ICRC stands for the frame. */
	struct uroce_rng mix = {tally.digest ^ uroce_sim_now(world.sim) << 32 ^
				uroce_get32(frame->data + frame->len - UROCE_ICRC_LEN)};
	struct uroce_packet pkt;

	tally.digest = uroce_rng_next(&mix);
	tally.frames++;
	must(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK);
	model_check_sent(&pkt);
	strays_on_sent(&pkt);
}

static void
see_at_port(void *arg, uint64_t time_ns, const struct uroce_frame *frame, bool outbound)
{
	struct uroce_packet pkt;

	if (!outbound && uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK &&
	    pkt.info->op == UROCE_OP_READ && uroce_icrc_ok(&pkt))
		strays_on_read_arrival(&pkt);
}

static void
create_shared_inbox(struct node *node, struct inbox *inbox, enum ibv_srq_type type)
{
	inbox->node = node;
	inbox->srq = uroce_create_srq_ex(
		node->context, &(struct ibv_srq_init_attr_ex){
				       .attr = {MAX_FLOWS * MAX_OPS, MAX_SGES, 0},
				       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				       .srq_type = type,
				       .pd = node->pd,
				       .xrcd = node->xrcd,
				       .cq = node->cq});
	must(inbox->srq != NULL);
}

static void
create_node(unsigned int index)
{
	static const double rates[] = {10, 25, 100};
	static alignas(8) uint8_t memories[MAX_NODES][NODE_MEMORY];
	struct node *node = &world.nodes[index];
	struct uroce_sim_host_conf conf = {.poison_buffers = true, .capture = {see_at_port}};
	static const char *const algorithms[] = {
		"dcqcn", "connectx", "none", "swift", "timely", "dcqcn read_window=1 ud_control=1"};
	char addresses[128], tuning[256];
	uint64_t draws[5];

	snprintf(addresses, sizeof(addresses),
		 "192.0.2.%1$u 198.51.100.%1$u,vlan=9 2001:db8::%1$u fe80::%1$u,v1", index + 1);
	conf.addresses = addresses;
	must(uroce_addresses_parse(addresses, node->addresses, &(uint32_t){0}) == 0);
	/*
	 * Any mix of peers: some go back N, some run out of room to hold, and some have a tiny
	 * window.
	 */
	for (size_t i = 0; i < UROCE_DIM(draws); i++)
		draws[i] = below(12);
	node->selective = draws[1] > 2;
	snprintf(tuning, sizeof(tuning),
		 "cc=%s selective_recovery=%d held_packets=%d early_retry=%d max_inflight_kb=%d "
		 "rpg_min_rate=1000 fast_paths=%d",
		 algorithms[draws[0] % UROCE_DIM(algorithms)], node->selective,
		 draws[2] < 4 ? 4 * (int)draws[2] : 256, draws[3] < 3 ? (int)draws[3] : 2,
		 draws[4] < 3 ? 1 << 2 * draws[4] : 0, !general_only);
	conf.tuning = tuning;
	conf.lanes = 1 + below(3);
	conf.pass_ns = one_in(2) ? 0 : below(20 * UROCE_US);
	conf.random_bursts = one_in(2);
	conf.restart_resumed_reads = one_in(4);
	conf.link.gbps = rates[below(UROCE_DIM(rates))];
	conf.link.delay_ns = below(one_in(4) ? 100 * UROCE_US : 2 * UROCE_US);
	node->calm = conf.link;
	node->deferred = one_in(2);
	node->memory = memories[index];
	must((node->host = uroce_sim_add_host(world.sim, &conf)) != NULL);
	node->context = uroce_sim_open(node->host, below(conf.lanes),
				       node->deferred ? uroce_sim_mem_init(&node->mem) : NULL);
	if (node->deferred && one_in(2))
		(one_in(2) ? uroce_sim_mem_map_some : uroce_sim_mem_copy_at_once)(&node->mem);
	must(node->context != NULL && (node->pd = uroce_alloc_pd(node->context)) != NULL);
	must((node->cq = uroce_create_cq(node->context, 2 * MAX_FLOWS * MAX_OPS, NULL, NULL, 0)) !=
	     NULL);
	must((node->xrcd = uroce_open_xrcd(node->context, &(struct ibv_xrcd_init_attr){0})) !=
	     NULL);
	/*
	 * Chosen addresses keep this process's own out of the packets, so that a run can be
	 * replayed.
	 */
	must((node->mr = uroce_reg_mr_iova(node->pd, node->memory, NODE_MEMORY, NODE_IOVA,
					   IBV_ACCESS_LOCAL_WRITE)) != NULL);
	create_shared_inbox(node, &node->shared, IBV_SRQT_BASIC);
	create_shared_inbox(node, &node->xrc, IBV_SRQT_XRC);
}

static struct ibv_qp *
create_qp(struct node *node, enum ibv_qp_type type, bool shared)
{
	struct ibv_qp *qp = uroce_create_qp_ex(
		node->context,
		&(struct ibv_qp_init_attr_ex){
			.send_cq = node->cq,
			.recv_cq = node->cq,
			.srq = shared ? node->shared.srq : NULL,
			.cap = {1 + below(MAX_OPS), MAX_OPS, MAX_SGES, MAX_SGES, 200},
			.qp_type = type,
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
				     IBV_QP_INIT_ATTR_CREATE_FLAGS,
			.pd = node->pd,
			.xrcd = node->xrcd,
			.create_flags = type == IBV_QPT_RC ? UROCE_QP_CREATE_MASKED_ATOMICS : 0});

	must(qp != NULL);
	return qp;
}

/* SQD is the one state in which a connected QP's timers and depth can be changed. */
static void
tune(struct ibv_qp *qp, bool endless_rnr)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_SQD, .timeout = TIMEOUT, .min_rnr_timer = 1 + below(12)};
	uint8_t depth = attributes_of(qp).max_rd_atomic;

	/* As Soft-RoCE and ConnectX do. */
	attr.max_rd_atomic = one_in(2) ? uroce_round_up_pow2(depth) : depth;
	attr.rnr_retry = endless_rnr ? 7 : below(4);
	attr.qp_access_flags = attributes_of(qp).qp_access_flags | UROCE_ACCESS_FLUSH_GLOBAL;
	must(uroce_modify_qp(qp, &attr, IBV_QP_STATE) == 0);
	must(uroce_modify_qp(qp, &attr,
			     IBV_QP_TIMEOUT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER |
				     IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_ACCESS_FLAGS) == 0);
	attr.qp_state = IBV_QPS_RTS;
	must(uroce_modify_qp(qp, &attr, IBV_QP_STATE) == 0);
}

static struct flow *
create_flow(struct node *from, struct node *to, struct ibv_qp *qp, struct ibv_qp *peer,
	    const struct uroce_endpoint *remote)
{
	struct flow *flow = &world.flows[world.flow_count++];
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	bool zero_based = one_in(4);

	must(uroce_query_qp(qp, &attr, 0, &init) == 0);
	flow->from = from;
	flow->to = to;
	flow->qp = qp;
	flow->peer = peer;
	flow->mtu = 128 << attr.path_mtu;
	flow->gid_index = remote->gid_index;
	flow->first_psn = attr.sq_psn;
	flow->depth = init.cap.max_send_wr;
	flow->reliable = qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_SEND;
	flow->planned = below(MAX_OPS + 1);
	flow->own = (struct inbox){.node = to, .qp = peer};
	flow->inbox = qp->qp_type == IBV_QPT_XRC_SEND ? &to->xrc
		      : peer->srq != NULL	      ? &to->shared
						      : &flow->own;
	flow->ah = uroce_create_ah(
		from->pd,
		&(struct ibv_ah_attr){.grh = {.dgid = remote->gid, .sgid_index = remote->gid_index},
				      .is_global = 1,
				      .port_num = 1});

	flow->target = node_alloc(to, TARGET_ROOM);
	flow->initial = node_alloc(to, TARGET_ROOM);
	flow->model = node_alloc(to, TARGET_ROOM);
	fill_random(flow->initial, TARGET_ROOM);
	memcpy(flow->target, flow->initial, TARGET_ROOM);
	memcpy(flow->model, flow->initial, TARGET_ROOM);
	flow->target_iova = zero_based ? 0 : below(UINT64_C(1) << 60) * 8;
	flow->target_mr =
		uroce_reg_mr_iova(to->pd, flow->target, TARGET_ROOM, flow->target_iova + zero_based,
				  RIGHTS | (zero_based ? IBV_ACCESS_ZERO_BASED : 0));
	must(flow->ah != NULL && flow->target_mr != NULL);
	if (qp->qp_type == IBV_QPT_RC && !zero_based)
		must((flow->window = uroce_alloc_mw(to->pd, IBV_MW_TYPE_2)) != NULL);
	return flow;
}

static void
plan_doom(struct flow *flow)
{
	/* This one has the most ways to happen. */
	enum doom doom = flow->to->deferred && one_in(3) ? DOOM_REMOTE_FAULT : 1 + below(DOOMS - 1);
	struct node *faulty = doom == DOOM_LOCAL_FAULT ? flow->from : flow->to;

	if (flow->planned == 0 || (doom == DOOM_NO_RECEIVE && flow->inbox != &flow->own))
		return;
	if (doom == DOOM_LOCAL_FAULT || doom == DOOM_REMOTE_FAULT) {
		if (!faulty->deferred || faulty->mem.bad_to != 0)
			return;
		/*
		 * Nothing else comes here. A local fault moves the range to its buffer, once that
		 * exists.
		 */
		faulty->mem.bad_from = (uintptr_t)flow->target + TARGET_LEN;
		faulty->mem.bad_to = (uintptr_t)flow->target + TARGET_LEN + sizeof(uint64_t);
	}
	flow->doom = doom;
	flow->doom_at = below(flow->planned);
}

static void
connect_qps(struct ibv_qp *qps[2], unsigned int gid_index, const uint32_t psns[2],
	    struct uroce_endpoint ends[2])
{
	for (int i = 0; i < 2; i++) {
		must(uroce_query_endpoint(qps[i], gid_index, &ends[i]) == 0);
		ends[i].psn = psns[i] & UROCE_PSN_MASK;
		/*
		 * Only many packets in flight leave room for a stray response that is out of reach.
		 */
		ends[i].mtu = IBV_MTU_256 + (world.has_strays && one_in(3) ? 0 : below(5));
		ends[i].rd_atomic = 1 + below(16);
	}
	for (int i = 0; i < 2; i++)
		must(uroce_connect_qp(qps[i], &ends[i], &ends[1 - i]) == 0);
}

static void
create_connection(void)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC,	   IBV_QPT_RC, IBV_QPT_RC,
						 IBV_QPT_XRC_SEND, IBV_QPT_UC, IBV_QPT_UD};
	enum ibv_qp_type type = types[below(UROCE_DIM(types))];
	unsigned int first = below(world.node_count), gid_index = below(ADDRESSES);
	struct node *nodes[] = {&world.nodes[first],
				&world.nodes[(first + !one_in(10)) % world.node_count]};
	struct uroce_endpoint ends[2];
	struct ibv_qp *qps[2];
	uint32_t psns[2];
	struct flow *flow;

	for (int i = 0; i < 2; i++) {
		qps[i] = create_qp(nodes[i],
				   i == 1 && type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type,
				   type == IBV_QPT_RC && one_in(4));
		psns[i] = one_in(2) ? -below(200) : below(UINT32_MAX);
	}
	connect_qps(qps, gid_index, psns, ends);
	flow = create_flow(nodes[0], nodes[1], qps[0], qps[1], &ends[1]);
	if (type != IBV_QPT_XRC_SEND) {
		flow->reverse = create_flow(nodes[1], nodes[0], qps[1], qps[0], &ends[0]);
		flow->reverse->reverse = flow;
	}
	if (!flow->reliable)
		return;
	if (one_in(3))
		plan_doom(flow);
	flow->may_reconnect = flow->doom == DOOM_NONE && one_in(4);
	tune(qps[0], flow->doom != DOOM_NO_RECEIVE);
	tune(qps[1], true);
}

/* Checks what the flow has done, and starts it afresh from the target as it now is. */
static void
restart_flow(struct flow *flow, bool waits)
{
	struct ibv_qp_attr attr = attributes_of(flow->qp);

	model_check_flow(flow);
	must(flow->own.completed == flow->own.posted);
	memcpy(flow->initial, flow->target, TARGET_ROOM);
	memcpy(flow->model, flow->target, TARGET_ROOM);
	memset(flow->ops, 0, sizeof(flow->ops));
	flow->planned -= flow->posted;
	flow->posted = flow->done = flow->succeeded = flow->arrived = flow->own.owed = 0;
	flow->failed = flow->ending = flow->draining = flow->has_old_stray = false;
	flow->quiet_until_ns = waits ? uroce_sim_now(world.sim) + FLIGHT_NS : 0;
	flow->mtu = 128 << attr.path_mtu;
	flow->first_psn = attr.sq_psn;
	if (flow->window == NULL)
		return;
	must(uroce_dealloc_mw(flow->window) == 0);
	must((flow->window = uroce_alloc_mw(flow->to->pd, IBV_MW_TYPE_2)) != NULL);
	flow->window_state = WINDOW_FREE;
	flow->window_key = 0;
}

static void
move_qps(struct ibv_qp *qps[2], enum ibv_qp_state state)
{
	for (int i = 0; i < 2; i++)
		must(uroce_modify_qp(qps[i], &(struct ibv_qp_attr){.qp_state = state},
				     IBV_QP_STATE) == 0);
}

/*
 * No responder can tell an old packet that comes just when its PSN is due. So the new PSNs are
 * either far from the old ones, or just out of reach before them, and then unused until every old
 * packet has arrived.
 */
void
world_reconnect(struct flow *flow)
{
	struct flow *flows[] = {flow, flow->reverse != NULL ? flow->reverse : flow};
	struct ibv_qp *qps[] = {flow->qp, flow->peer};
	struct uroce_endpoint ends[2];
	bool near = one_in(2);
	uint32_t psns[2];

	for (int i = 0; i < 2; i++) {
		psns[i] = near ? flows[i]->first_psn - UROCE_OOO_MAX_GAP - 1 - below(32)
			       : flows[i]->first_psn + FLOW_PSNS +
					  below(UROCE_PSN_MASK - 2 * FLOW_PSNS);
		flows[i]->ending = true;
	}
	move_qps(qps, IBV_QPS_ERR);
	model_poll(flow->from);
	model_poll(flow->to);
	move_qps(qps, IBV_QPS_RESET);
	connect_qps(qps, flow->gid_index, psns, ends);
	tune(qps[0], true);
	tune(qps[1], true);
	restart_flow(flow, near);
	if (flow->reverse != NULL)
		restart_flow(flow->reverse, near);
	flow->may_reconnect = false;
	tally.mishaps[RECONNECTION]++;
}

void
world_create(uint64_t seed)
{
	memset(&world, 0, sizeof(world));
	world.seed = world.rng.state = seed;
	must((world.sim = uroce_sim_create(uroce_rng_next(&world.rng))) != NULL);
	uroce_sim_set_tap(world.sim, see_sent, NULL);
	world.usual_len = one_in(3) ? 1 + below(256) : 0;
	if (one_in(2))
		uroce_sim_switch(world.sim)->conf =
			(struct uroce_switch_conf){.kmin = 1000, .kmax = 20000, .pmax = 0.5};
	world.stormy = !one_in(4);
	world.has_strays = one_in(3);
	world.node_count = 2 + below(MAX_NODES - 1);
	for (unsigned int i = 0; i < world.node_count; i++)
		create_node(i);
	for (uint64_t count = 1 + below(MAX_FLOWS / 2); count > 0; count--)
		create_connection();
	if (one_in(20)) {
		world.severed = &world.nodes[0];
		world.sever_at_ns = uroce_sim_now(world.sim) + below(UROCE_MS);
	}
}

static double
random_chance(void)
{
	return one_in(3) ? 0 : (double)below(one_in(4) ? 400 : 60) / 1000;
}

static void
make_stormy(struct uroce_sim_link *link)
{
	link->faults.loss = random_chance();
	link->faults.reorder = random_chance();
	link->faults.duplicate = random_chance();
	link->faults.corrupt = random_chance();
	link->reorder_ns = below(one_in(4) ? 2 * TIMEOUT_NS : 20 * UROCE_US);
	link->burst = random_chance() / 10;
	link->burst_frames = below(40);
	link->cut = one_in(16);
}

/*
 * A storm lasts under three timeouts and a calm at least three, so seven retries always see a QP
 * through. Any failure that was not planned is then a fault of the transport, and never bad luck.
 */
static void
change_weather(uint64_t now_ns)
{
	world.storm_now = world.stormy && !world.storm_now;
	world.weather_until_ns =
		now_ns + (world.storm_now ? 1 + below(3 * TIMEOUT_NS) : 3 * TIMEOUT_NS);
	for (unsigned int i = 0; i < world.node_count; i++) {
		*uroce_sim_link(world.nodes[i].host) = world.nodes[i].calm;
		if (world.storm_now)
			make_stormy(uroce_sim_link(world.nodes[i].host));
	}
}

void
world_run(uint64_t duration_ns)
{
	uint64_t now_ns = uroce_sim_now(world.sim);

	if (now_ns >= world.weather_until_ns)
		change_weather(now_ns);
	if (world.severed != NULL && now_ns >= world.sever_at_ns)
		uroce_sim_link(world.severed->host)->cut = true;
	uroce_sim_run(world.sim, UROCE_MIN(duration_ns, world.weather_until_ns - now_ns));
}

/* One object at a time: a count of users that has leaked makes one of these fail. */
void
world_destroy(void)
{
	for (struct flow *flow = world.flows; flow < world.flows + world.flow_count; flow++) {
		must(uroce_destroy_qp(flow->qp) == 0 &&
		     (flow->reverse != NULL || uroce_destroy_qp(flow->peer) == 0));
		must(flow->window == NULL || uroce_dealloc_mw(flow->window) == 0);
		must(uroce_dereg_mr(flow->target_mr) == 0 && uroce_destroy_ah(flow->ah) == 0);
	}
	for (struct node *node = world.nodes; node < world.nodes + world.node_count; node++) {
		must(uroce_destroy_srq(node->shared.srq) == 0 &&
		     uroce_destroy_srq(node->xrc.srq) == 0);
		must(uroce_close_xrcd(node->xrcd) == 0 && uroce_destroy_cq(node->cq) == 0);
		must(uroce_dereg_mr(node->mr) == 0 && uroce_dealloc_pd(node->pd) == 0);
		must(uroce_close_device(node->context) == 0 && node->mem.count == 0);
	}
	uroce_sim_destroy(world.sim);
}
