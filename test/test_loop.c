/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Two devices whose loops are joined by a wire in plain memory. No DPDK is linked, and time is
 * virtual.
 */
#include <criterion/criterion.h>
#include <pcap/pcap.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/local.h"
#include "host/memfd.h"
#include "loop/capture_file.h"
#include "loop/capture_ring.h"
#include "loop/pass.h"
#include "loop/pcap.h"
#include "memory_wire.h"
#include "monitor/collector.h"
#include "uroce.h"

#define MEMORY (256 * 1024)
#define PACKETS (MEMORY / UROCE_MAX_MTU)
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define STEP_NS (5 * UROCE_US)

TestSuite(loop, .timeout = 120);

struct node {
	struct uroce_device *device;
	struct uroce_loop loops[MEMORY_WIRE_LANES];
	struct memory_wire wires[MEMORY_WIRE_LANES];
	bool frozen; /* it makes no passes */
};

/* A context with one QP, and memory to move. */
struct endpoint {
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t memory[MEMORY];
};

static struct node nodes[2];
static struct endpoint near, far;
static struct uroce_rng rng;
static uint64_t now_ns = UROCE_SECOND;

static uint32_t
draw(void *arg)
{
	return (uint32_t)uroce_rng_next(&rng);
}

static int
resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	uint8_t mac[UROCE_MAC_LEN])
{
	memcpy(mac, (uint8_t[UROCE_MAC_LEN]){0x02, [5] = dest->raw[15]}, UROCE_MAC_LEN);
	return 0;
}

/* Every lane sends to lane 0 of the other node. */
static void
start_node(unsigned int index, unsigned int lanes, struct uroce_loop_conf conf)
{
	struct uroce_device_conf device = {.mac = {0x02, [5] = index + 1},
					   .mtu = UROCE_MAX_MTU,
					   .lanes = lanes,
					   .random = draw,
					   .resolve = resolve};
	struct node *node = &nodes[index];

	cr_assert(uroce_addresses_parse(index == 0 ? "192.0.2.1" : "192.0.2.2", device.addresses,
					&device.address_count) == 0 &&
		  uroce_tuning_parse("", &device.tuning) == 0);
	cr_assert_not_null(node->device = uroce_device_create(&device));
	conf.ops = &memory_wire_ops;
	conf.impairment.seed += index;
	for (unsigned int i = 0; i < lanes; i++) {
		struct memory_wire *wire = &node->wires[i];

		wire->peer = &nodes[!index].wires[0];
		wire->lanes = node->wires;
		wire->index = i;
		wire->slot_count = wire->queue_size = MEMORY_WIRE_SLOTS;
		wire->link_up = true;
		conf.lane = &node->device->lanes[i];
		conf.wire = wire;
		uroce_loop_init(&node->loops[i], &conf);
	}
}

static void
step(uint64_t step_ns)
{
	now_ns += step_ns;
	for (struct node *node = nodes; node < nodes + 2; node++)
		for (unsigned int i = 0; !node->frozen && i < node->device->conf.lanes; i++)
			uroce_loop_pass(&node->loops[i], &memory_wire_ops, now_ns);
}

static void
run_for(uint64_t ns)
{
	for (uint64_t end_ns = now_ns + ns; now_ns < end_ns;)
		step(UROCE_MS);
}

static void
run_command(void *owner, struct uroce_process *process, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	uroce_lane_execute(((struct uroce_loop *)owner)->lane, process, command, reply);
}

static void
open_endpoint(struct endpoint *end, struct uroce_loop *loop, struct uroce_endpoint *address)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1}, .sq_sig_all = 1};
	struct ibv_pd *pd;

	cr_assert_not_null(end->context = uroce_local_open(run_command, NULL, loop, NULL));
	pd = uroce_alloc_pd(end->context);
	end->mr = uroce_reg_mr(pd, end->memory, MEMORY, RIGHTS);
	end->cq = attr.send_cq = attr.recv_cq = uroce_create_cq(end->context, 8, NULL, NULL, 0);
	cr_assert_not_null(end->qp = uroce_create_qp(pd, &attr));
	cr_assert_eq(uroce_query_endpoint(end->qp, 0, address), 0);
}

/* `near` is on lane 0 of node 0, and `far` on `far_loop`. */
static void
start_with(unsigned int lanes, struct uroce_loop *far_loop, struct uroce_loop_conf conf)
{
	struct uroce_endpoint addresses[2];

	start_node(0, lanes, conf);
	start_node(1, lanes, conf);
	step(STEP_NS);
	open_endpoint(&near, &nodes[0].loops[0], &addresses[0]);
	open_endpoint(&far, far_loop, &addresses[1]);
	cr_assert(uroce_connect_qp(near.qp, &addresses[0], &addresses[1]) == 0 &&
		  uroce_connect_qp(far.qp, &addresses[1], &addresses[0]) == 0);
}

static void
start(struct uroce_loop_conf conf)
{
	start_with(1, &nodes[1].loops[0], conf);
}

/* Also checks that the loops have given every buffer back. */
static void
finish(void)
{
	unsigned int lanes = nodes[0].device->conf.lanes;

	cr_assert(uroce_close_device(near.context) == 0 && uroce_close_device(far.context) == 0);
	for (struct node *node = nodes; node < nodes + 2; node++) {
		for (unsigned int i = 0; i < lanes; i++) {
			uroce_loop_fini(&node->loops[i]);
			memory_wire_empty(&node->wires[i]);
		}
		uroce_device_destroy(node->device);
	}
	for (struct node *node = nodes; node < nodes + 2; node++)
		for (unsigned int i = 0; i < lanes; i++)
			cr_assert_eq(memory_wire_slots_in_use(&node->wires[i]), 0);
}

static const struct uroce_counters *
counters_of(unsigned int node)
{
	return uroce_loop_counters(&nodes[node].loops[0]);
}

/* Has `near` move all of its memory, which gets new contents first, as does that of `far`. */
static void
post(enum ibv_wr_opcode opcode)
{
	struct ibv_sge local = {(uintptr_t)near.memory, MEMORY, near.mr->lkey};
	struct ibv_sge remote = {(uintptr_t)far.memory, MEMORY, far.mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &local,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {remote.addr, far.mr->rkey}},
			   *bad_send;
	struct ibv_recv_wr receive = {.sg_list = &remote, .num_sge = 1}, *bad_receive;

	for (size_t i = 0; i < MEMORY; i++) {
		near.memory[i] = draw(NULL);
		far.memory[i] = ~near.memory[i];
	}
	cr_assert(opcode != IBV_WR_SEND || ibv_post_recv(far.qp, &receive, &bad_receive) == 0);
	cr_assert_eq(ibv_post_send(near.qp, &wr, &bad_send), 0);
}

static enum ibv_wc_status
await(struct endpoint *end, uint64_t step_ns)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(end->cq, 1, &wc) == 0)
		step(step_ns);
	return wc.status;
}

static void
await_transfer(void)
{
	cr_assert_eq(await(&near, STEP_NS), IBV_WC_SUCCESS);
	cr_assert_eq(memcmp(near.memory, far.memory, MEMORY), 0);
}

static void
transfer_every_way(void)
{
	post(IBV_WR_RDMA_WRITE);
	await_transfer();
	post(IBV_WR_RDMA_READ);
	await_transfer();
	post(IBV_WR_SEND);
	await_transfer();
	cr_assert_eq(await(&far, STEP_NS), IBV_WC_SUCCESS);
}

Test(loop, frames_are_built_and_read_in_the_wires_own_memory)
{
	start((struct uroce_loop_conf){0});
	transfer_every_way();
	cr_assert_eq(nodes[0].wires[0].copies + nodes[1].wires[0].copies, 0);
	cr_assert_eq(counters_of(0)->tx_packets, counters_of(1)->rx_packets);
	cr_assert_eq(counters_of(1)->out_of_sequence, 0);
	finish();
}

Test(loop, a_wire_with_little_room_slows_the_sender_and_loses_nothing)
{
	start((struct uroce_loop_conf){0});
	for (struct node *node = nodes; node < nodes + 2; node++) {
		node->wires[0].slot_count = 5;
		node->wires[0].queue_size = 2;
	}
	transfer_every_way();
	cr_assert_eq(counters_of(0)->drop_port_stalled + counters_of(1)->out_of_sequence, 0);
	finish();
}

Test(loop, data_survives_every_fault)
{
	start((struct uroce_loop_conf){.impairment = {{0.02, 0.02, 0.02, 0.02}, 30 * UROCE_US, 1}});
	for (int round = 0; round < 8; round++)
		transfer_every_way();
	cr_assert_gt(counters_of(0)->drop_on_purpose, 0);
	cr_assert_gt(nodes[0].wires[0].copies, 0);
	cr_assert_gt(counters_of(1)->rx_icrc_encapsulated, 0);
	/* These frames are still delayed when the loop ends. */
	post(IBV_WR_RDMA_WRITE);
	step(STEP_NS);
	cr_assert(uroce_loop_has_unsent(&nodes[0].loops[0]));
	finish();
}

Test(loop, a_reordered_frame_is_overtaken_and_not_lost)
{
	start((struct uroce_loop_conf){.impairment.faults.reorder = 0.1});
	transfer_every_way();
	run_for(UROCE_MS);
	cr_assert_gt(counters_of(1)->out_of_sequence, 0);
	cr_assert_eq(counters_of(0)->tx_packets, counters_of(1)->rx_packets);
	finish();
}

Test(loop, a_delay_holds_every_frame_back)
{
	start((struct uroce_loop_conf){.impairment.delay_ns = 10 * STEP_NS});
	post(IBV_WR_RDMA_WRITE);
	for (int i = 0; i < 10; i++)
		step(STEP_NS);
	cr_assert(counters_of(0)->tx_packets != 0 && counters_of(1)->rx_packets == 0);
	step(STEP_NS);
	cr_assert_gt(counters_of(1)->rx_packets, 0);
	await_transfer();
	finish();
}

Test(loop, a_network_has_other_traffic_and_loses_frames_on_the_way_in_too)
{
	start((struct uroce_loop_conf){.is_network = true});
	memory_wire_inject(&nodes[1].wires[0], (uint8_t[60]){0}, 60);
	uroce_impairment_set_loss(&nodes[1].loops[0], 1);
	post(IBV_WR_RDMA_WRITE);
	step(STEP_NS);
	step(STEP_NS);
	cr_assert_eq(counters_of(1)->other_traffic, 1);
	cr_assert(counters_of(1)->drop_on_purpose != 0 && counters_of(1)->rx_packets == 0);
	uroce_impairment_set_loss(&nodes[1].loops[0], 0);
	await_transfer();
	finish();
}

Test(loop, loss_that_is_asked_for_later_allows_early_retries)
{
	uint64_t start_ns;

	start((struct uroce_loop_conf){0});
	nodes[0].loops[0].lane->transport.tuning.early_retry = UROCE_EARLY_AFTER_LOSS;
	uroce_impairment_set_loss(&nodes[0].loops[0], 1);
	post(IBV_WR_RDMA_WRITE);
	run_for(5 * UROCE_MS);
	cr_assert(counters_of(0)->drop_on_purpose != 0 && counters_of(1)->rx_packets == 0);
	uroce_impairment_set_loss(&nodes[0].loops[0], 1e-9);
	start_ns = now_ns;
	await_transfer();
	/* The QP's timeout is 67 ms. */
	cr_assert_lt(now_ns - start_ns, 30 * UROCE_MS);
	finish();
}

Test(loop, frames_between_qps_of_one_device_stay_off_the_wire)
{
	start_with(1, &nodes[0].loops[0], (struct uroce_loop_conf){.is_isolated = true});
	transfer_every_way();
	cr_assert_eq(nodes[1].wires[0].arrived.tail, 0);
	finish();
}

Test(loop, a_frame_that_arrives_on_the_wrong_lane_is_handed_over)
{
	start_with(2, &nodes[1].loops[1], (struct uroce_loop_conf){0});
	nodes[1].wires[0].queue_size = 3;
	transfer_every_way();
	cr_assert_eq(counters_of(1)->handed_over, counters_of(0)->tx_packets);
	cr_assert_eq(counters_of(1)->rx_packets + counters_of(1)->drop_handover_full, 0);
	finish();
}

Test(loop, a_stalled_peer_costs_no_retry_until_it_is_taken_to_have_hung)
{
	start((struct uroce_loop_conf){.sees_peer = true});
	nodes[0].wires[0].queue_size = 8;
	nodes[1].frozen = true;
	post(IBV_WR_RDMA_WRITE);
	run_for(4 * UROCE_SECOND);
	cr_assert_eq(nodes[0].loops[0].peer, UROCE_PEER_STALLED);
	nodes[1].frozen = false;
	await_transfer();
	cr_assert_eq(counters_of(0)->drop_port_stalled, 0);

	nodes[1].frozen = true;
	post(IBV_WR_RDMA_WRITE);
	cr_assert_eq(await(&near, UROCE_MS), IBV_WC_RETRY_EXC_ERR);
	cr_assert_gt(counters_of(0)->drop_port_stalled, 0);
	finish();
}

Test(loop, the_lane_follows_the_link)
{
	struct ibv_port_attr port;

	start((struct uroce_loop_conf){0});
	nodes[0].wires[0].link_up = false;
	post(IBV_WR_RDMA_WRITE);
	run_for(2 * UROCE_MS);
	cr_assert(uroce_query_port(near.context, 1, &port) == 0 && port.state == IBV_PORT_DOWN);
	nodes[0].wires[0].link_up = true;
	await_transfer();
	cr_assert(uroce_query_port(near.context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);
	finish();
}

/* Reads either format back with libpcap. Every frame must have been cut to `snap`. */
static uint64_t
count_frames(FILE *file, uint32_t snap)
{
	char error[PCAP_ERRBUF_SIZE];
	struct pcap_pkthdr *header;
	const u_char *bytes;
	uint64_t count = 0;
	pcap_t *reader;

	rewind(file);
	cr_assert_not_null(reader = pcap_fopen_offline(file, error), "%s", error);
	cr_assert_eq(pcap_datalink(reader), DLT_EN10MB);
	for (; pcap_next_ex(reader, &header, &bytes) == 1; count++)
		cr_assert(header->caplen == UROCE_MIN(header->len, snap) && bytes[0] == 0x02);
	pcap_close(reader);
	return count;
}

/* Gives node 0 a capture ring, which is left for uroce_loop_fini() to close. */
static void
start_ring(struct uroce_capture_reader *reader, const struct uroce_capture_filter *filter)
{
	struct uroce_loop *loop = &nodes[0].loops[0];
	int fd;
	void *memory = uroce_memfd_create(UROCE_CAPTURE_RING_BYTES, true, &fd);

	cr_assert_not_null(memory);
	uroce_capture_ring_close(uroce_loop_set_capture(
		loop, UROCE_CAPTURE_RING, uroce_capture_ring_open(fd, loop->lane, filter)));
	close(fd);
	uroce_capture_reader_init(reader, memory, UROCE_CAPTURE_RING_BYTES, filter->snap);
}

static uint64_t
read_ring(struct uroce_capture_reader *reader, uint32_t snap)
{
	FILE *file = tmpfile();

	uroce_pcapng_begin(file, false, snap);
	while (uroce_capture_reader_next(reader, file))
		continue;
	uroce_pcapng_end(file, 0, uroce_capture_reader_missed(reader));
	munmap(reader->memory, UROCE_CAPTURE_RING_BYTES);
	return count_frames(file, snap);
}

Test(loop, a_file_and_a_ring_capture_the_same_frames_before_the_faults)
{
	struct uroce_loop *loop = &nodes[0].loops[0];
	struct uroce_capture_reader reader;
	FILE *file = tmpfile();
	uint64_t frames;

	start((struct uroce_loop_conf){.impairment.faults.loss = 0.05});
	uroce_loop_set_capture(loop, UROCE_CAPTURE_FILE,
			       uroce_capture_file_open(fdopen(dup(fileno(file)), "w"), false));
	start_ring(&reader, &(struct uroce_capture_filter){128});
	transfer_every_way();
	frames = counters_of(0)->tx_packets + counters_of(0)->rx_packets;
	cr_assert_gt(counters_of(0)->drop_on_purpose, 0);
	cr_assert_eq(
		uroce_capture_file_close(uroce_loop_set_capture(loop, UROCE_CAPTURE_FILE, NULL)),
		0);
	cr_assert_eq(count_frames(file, UROCE_MAX_FRAME), frames);
	cr_assert_eq(read_ring(&reader, 128), frames);
	finish();
}

Test(loop, a_ring_takes_only_the_qps_of_its_filter)
{
	struct uroce_capture_reader reader;

	start((struct uroce_loop_conf){0});
	start_ring(&reader, &(struct uroce_capture_filter){128, 1, {near.qp->qp_num}});
	transfer_every_way();
	cr_assert_eq(read_ring(&reader, 128),
		     counters_of(0)->tx_packets + counters_of(0)->rx_packets);
	start_ring(&reader, &(struct uroce_capture_filter){128, 1, {near.qp->qp_num ^ 1}});
	transfer_every_way();
	cr_assert_eq(read_ring(&reader, 128), 0);
	finish();
}

struct collection {
	struct uroce_snapshot *snapshot;
	struct uroce_qp_report qp;
	atomic_bool done;
};

static void
describe_no_port(void *arg, struct uroce_snapshot *snapshot)
{
}

static void *
collect(void *arg)
{
	static struct uroce_collector collector;
	struct collection *collection = arg;

	uroce_collector_init(&collector, describe_no_port, NULL);
	uroce_collector_add(&collector, &nodes[0].loops[0], 7);
	/* A call gives up after a second, which a starved test may exceed. */
	do
		uroce_collect_counters(&collector, collection->snapshot);
	while (!collection->snapshot->lcores[0].answered);
	while (!uroce_collect_qp(&collector, near.qp->qp_num, &collection->qp))
		continue;
	collection->done = true;
	return NULL;
}

Test(loop, another_thread_collects_counters_through_the_mailbox)
{
	static struct uroce_snapshot snapshot;
	struct collection collection = {&snapshot};
	pthread_t thread;

	start((struct uroce_loop_conf){0});
	post(IBV_WR_RDMA_WRITE);
	await_transfer();
	cr_assert_eq(pthread_create(&thread, NULL, collect, &collection), 0);
	while (!collection.done)
		step(1);
	pthread_join(thread, NULL);
	cr_assert(snapshot.total.tx_packets == PACKETS && snapshot.lcores[0].lcore == 7);
	cr_assert_eq(collection.qp.dest_qpn, far.qp->qp_num);
	finish();
}

static void
must_not_run(struct uroce_loop *loop, void *arg)
{
	cr_assert_fail("a call ran after its caller had given up");
}

Test(loop, a_call_to_a_loop_that_is_stopping_is_withdrawn)
{
	start((struct uroce_loop_conf){0});
	nodes[0].loops[0].stopping = true;
	cr_assert_not(uroce_loop_call(&nodes[0].loops[0], must_not_run, NULL));
	step(STEP_NS);
	finish();
}
