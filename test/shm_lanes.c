/* SPDX-License-Identifier: BSD-3-Clause */

#include "shm_lanes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "host/local.h"

#define MUST(condition) \
	((condition) ? (void)0 \
		     : (fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, \
				#condition, uroce_last_error()), \
			abort()))
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define STEP_NS UROCE_MS
#define MAX_PASSES 100000

struct shm_world shm_world;
static uint32_t random_state;

static uint32_t
next_random(void *arg)
{
	return random_state = random_state * 1664525 + 1013904223;
}

static void
execute(void *lane, struct uroce_process *process, const struct uroce_command *command,
	struct uroce_reply *reply)
{
	uroce_lane_execute(lane, process, command, reply);
}

/* Two lanes have each link, so shm_close_lanes() frees them. */
static void
keep_link(struct uroce_shm_wire *wire, void *memory)
{
}

static void
wake_nobody(struct uroce_shm_wire *wire)
{
}

static void *
map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static void
open_lane(unsigned int id, size_t memory)
{
	static const struct uroce_shm_hooks hooks = {NULL, keep_link, wake_nobody};
	struct uroce_device_conf conf = {.mtu = UROCE_MAX_MTU, .lanes = 1, .random = next_random};
	struct shm_lane *lane = &shm_world.lanes[id];

	MUST(uroce_addresses_parse("127.0.0.1", conf.addresses, &conf.address_count) == 0);
	MUST(uroce_tuning_parse("max_inflight_kb=4096 early_retry=1 held_packets=64",
				&conf.tuning) == 0);
	MUST((lane->device = uroce_device_create(&conf)) != NULL);
	lane->blocks = (struct uroce_qpn_blocks){1, 0, {id}};
	lane->device->lanes->qpn_blocks = &lane->blocks;
	shm_world.directory.owners[id] = id;
	uroce_shm_loop_init(&lane->shm, lane->device->lanes, &(struct uroce_impairment_conf){0});
	uroce_shm_wire_init(&lane->shm.wire, lane->device->lanes, id, &shm_world.directory,
			    shm_world.signals, &hooks);
	MUST((lane->context = uroce_local_open(execute, NULL, lane->device->lanes, NULL)) != NULL);
	MUST((lane->pd = uroce_alloc_pd(lane->context)) != NULL);
	MUST((lane->cq = uroce_create_cq(lane->context, 1024, NULL, NULL, 0)) != NULL);
	MUST((lane->mr = uroce_reg_mr(lane->pd, calloc(1, memory), memory, RIGHTS)) != NULL);
	lane->is_stopped = false;
}

void
shm_open_lanes(unsigned int count, size_t memory)
{
	random_state = 0;
	shm_world.now_ns = UROCE_SECOND;
	shm_world.count = count;
	for (unsigned int id = 1; id <= count; id++) {
		open_lane(id, memory);
		for (unsigned int other = 1; other < id; other++) {
			uint8_t *link = shm_world.links[other][id] = map(UROCE_SHM_LINK_BYTES);

			MUST(uroce_shm_link(&shm_world.lanes[id].shm.wire, other, link, false));
			MUST(uroce_shm_link(&shm_world.lanes[other].shm.wire, id, link, false));
		}
	}
	shm_run(0);
}

void
shm_close_lanes(void)
{
	for (unsigned int id = 1; id <= shm_world.count; id++) {
		struct shm_lane *lane = &shm_world.lanes[id];
		void *memory = lane->mr->addr;

		MUST(uroce_close_device(lane->context) == 0);
		free(memory);
		uroce_shm_wire_unlink_all(&lane->shm.wire);
		uroce_shm_loop_fini(&lane->shm);
		uroce_device_destroy(lane->device);
		for (unsigned int other = 1; other < id; other++)
			munmap(shm_world.links[other][id], UROCE_SHM_LINK_BYTES);
	}
}

uint8_t *
shm_ring(unsigned int from, unsigned int to)
{
	return from < to ? shm_world.links[from][to]
			 : shm_world.links[to][from] + UROCE_SHM_RING_BYTES;
}

static void
settle(void)
{
	/* A pass that only frees room, or only unblocks a QP, reports no work. */
	for (unsigned int quiet = 0, passes = 0; quiet < 3; passes++) {
		unsigned int work = 0;

		MUST(passes < MAX_PASSES);
		for (unsigned int id = 1; id <= shm_world.count; id++)
			if (!shm_world.lanes[id].is_stopped)
				work += uroce_shm_loop_pass(&shm_world.lanes[id].shm,
							    shm_world.now_ns);
		quiet = work == 0 ? quiet + 1 : 0;
	}
}

void
shm_run(uint64_t ns)
{
	uint64_t until_ns = shm_world.now_ns + ns;

	for (settle(); shm_world.now_ns < until_ns; settle())
		shm_world.now_ns = UROCE_MIN(shm_world.now_ns + STEP_NS, until_ns);
}

struct ibv_qp *
shm_create_qp(unsigned int lane, enum ibv_qp_type type)
{
	const struct shm_lane *own = &shm_world.lanes[lane];
	struct ibv_qp *qp =
		uroce_create_qp(own->pd, &(struct ibv_qp_init_attr){.send_cq = own->cq,
								    .recv_cq = own->cq,
								    .cap = {512, 512, 1, 1},
								    .qp_type = type,
								    .sq_sig_all = true});

	MUST(qp != NULL);
	return qp;
}

void
shm_connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct uroce_endpoint local, remote;

	MUST(uroce_query_endpoint(qp, 0, &local) == 0 &&
	     uroce_query_endpoint(peer, 0, &remote) == 0);
	local.psn = remote.psn = 0;
	MUST(uroce_connect_qp(qp, &local, &remote) == 0);
	if (qp->qp_type != IBV_QPT_RC)
		return;
	MUST(uroce_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE) ==
	     0);
	MUST(uroce_modify_qp(
		     qp,
		     &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD, .timeout = 14, .retry_cnt = 1},
		     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT) == 0);
	MUST(uroce_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE) ==
	     0);
}

struct ibv_qp *
shm_connect(unsigned int lane, unsigned int other, struct ibv_qp **peer)
{
	struct ibv_qp *qp = shm_create_qp(lane, IBV_QPT_RC),
		      *far = shm_create_qp(other, IBV_QPT_RC);

	shm_connect_to(qp, far);
	shm_connect_to(far, qp);
	if (peer != NULL)
		*peer = far;
	return qp;
}

void
shm_post_write(struct ibv_qp *qp, unsigned int to, uint32_t length)
{
	const struct ibv_mr *own = shm_world.lanes[qp->qp_num / UROCE_QPN_BLOCK].mr;
	const struct ibv_mr *far = shm_world.lanes[to].mr;
	struct ibv_send_wr wr = {.sg_list =
					 &(struct ibv_sge){(uintptr_t)own->addr, length, own->lkey},
				 .num_sge = 1,
				 .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {(uintptr_t)far->addr, far->rkey}};

	MUST(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL}) == 0);
}

unsigned int
shm_completions(unsigned int lane, enum ibv_wc_status status)
{
	unsigned int count = 0;
	struct ibv_wc wc;

	for (; ibv_poll_cq(shm_world.lanes[lane].cq, 1, &wc) == 1; count++)
		MUST(wc.status == status);
	return count;
}
