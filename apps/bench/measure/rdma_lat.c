/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Measures latency, with one message in flight, on each flow in turn. The server echoes a SEND or a
 * WRITE from the slot where it arrived. Every byte is compared, outside the timed part.
 */
#include <errno.h>

#include "bench/measure/rdma.h"

enum {
	OUT_SLOT,
	BACK_SLOT
};

struct ping {
	struct rdma *rdma;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	uint32_t arrivals; /* completions that has_arrived() has not yet reported */
};

static bool
is_echoed(const struct workload *load)
{
	return load->op <= OP_WRITE;
}

/*
 * The value of a WRITE's last byte, which the other side polls. Consecutive messages differ in it.
 */
static uint8_t
marker(const struct flow *flow)
{
	return flow->completed % UINT8_MAX + 1;
}

static void
post_background(struct rdma *rdma)
{
	size_t offset = rdma_offset(rdma, rdma->qps, 0);
	struct ibv_sge sge = {(uintptr_t)rdma->buffer + offset, rdma->load->background, rdma->lkey};
	struct ibv_send_wr wr = {
		.wr_id = UINT64_MAX,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {rdma->remote.buffer + offset, rdma->remote.rkey},
	};

	rdma_post(rdma, rdma->qps + rdma->load->idle_qps, &wr);
}

/* Whether the flow's next message is in `slot`. */
static bool
has_arrived(struct ping *ping, uint32_t index, uint32_t slot)
{
	struct rdma *rdma = ping->rdma;
	struct ibv_wc wcs[RDMA_POLL_BATCH];
	int count = rdma_poll(rdma, wcs);

	for (int i = 0; i < count; i++) {
		if (uroce_unlikely(wcs[i].wr_id == UINT64_MAX))
			post_background(rdma);
		else
			ping->arrivals++;
	}
	if (rdma->load->op == OP_WRITE)
		return rdma->buffer[rdma_offset(rdma, index, slot) + rdma->load->size - 1] ==
		       marker(&rdma->flows[index]);
	if (ping->arrivals == 0)
		return false;
	ping->arrivals--;
	return true;
}

/*
 * Echoed requests are unsignalled. The engine frees their queue entries when they are acknowledged.
 */
static void
post(struct ping *ping, uint32_t index, uint32_t local_slot, uint32_t remote_slot)
{
	struct rdma *rdma = ping->rdma;
	struct ibv_send_wr *bad;

	rdma_set_addresses(rdma, &ping->wr, index, rdma->flows[index].completed,
			   rdma_offset(rdma, index, local_slot),
			   rdma_offset(rdma, index, remote_slot));
	while (uroce_unlikely(ibv_post_send(rdma->flows[index].qp, &ping->wr, &bad) != 0)) {
		side_require(errno == ENOMEM, "post a request");
		rdma_run_engine(rdma);
	}
}

static uint64_t
round_trip(void *arg, uint64_t number)
{
	struct ping *ping = arg;
	struct rdma *rdma = ping->rdma;
	const struct workload *load = rdma->load;
	uint32_t index = number % rdma->qps;
	size_t out_at = rdma_offset(rdma, index, OUT_SLOT),
	       back_at = rdma_offset(rdma, index, BACK_SLOT);
	uint8_t *out = rdma->buffer + out_at, *back = rdma->buffer + back_at;
	struct flow *flow = &rdma->flows[index];
	uint64_t start_ns, ns;

	memset(back, load->op == OP_WRITE ? 0 : UINT8_MAX, load->size);
	if (load->op != OP_READ)
		stamp_put(out, load->size, flow->completed);
	if (load->op == OP_WRITE)
		out[load->size - 1] = marker(flow);
	if (load->op == OP_SEND)
		rdma_post_receive(rdma, index, back_at);

	start_ns = clock_ns();
	post(ping, index, is_echoed(load) ? OUT_SLOT : BACK_SLOT, OUT_SLOT);
	while (!has_arrived(ping, index, BACK_SLOT))
		;
	ns = clock_ns() - start_ns;

	rdma_expect(rdma, memcmp(out, back, load->size) == 0);
	flow->completed++;
	return ns;
}

static void
prepare(struct ping *ping, bool fills)
{
	struct rdma *rdma = ping->rdma;

	rdma_prepare(rdma, &ping->wr, &ping->sge);
	ping->wr.send_flags = is_echoed(rdma->load) ? 0 : IBV_SEND_SIGNALED;
	if (fills)
		pattern_fill(rdma->buffer, rdma_offset(rdma, rdma->qps, 0), 0);
}

void
rdma_latency_client(struct rdma *rdma)
{
	struct ping ping = {.rdma = rdma};
	char done = 0;

	prepare(&ping, true);
	side_barrier(rdma->side);
	if (rdma->load->background != 0)
		post_background(rdma);
	time_round_trips(rdma->load, rdma->side->result, is_echoed(rdma->load) ? 2 : 1, round_trip,
			 &ping);
	side_send(rdma->side, &done, sizeof(done));
	rdma_receive_message(rdma, &done, sizeof(done));
}

void
rdma_latency_server(struct rdma *rdma)
{
	bool receives = rdma->load->op == OP_SEND;
	struct ping ping = {.rdma = rdma};
	uint32_t index = 0;
	char done;

	prepare(&ping, rdma->load->op == OP_READ);
	/*
	 * Each flow has two receives for the same slot, so that one is posted while the other is
	 * echoed.
	 */
	for (uint32_t i = 0; receives && i < 2 * rdma->qps; i++)
		rdma_post_receive(rdma, i / 2, rdma_offset(rdma, i / 2, OUT_SLOT));
	side_barrier(rdma->side);
	while (!side_has_message(rdma->side)) {
		if (!has_arrived(&ping, index, OUT_SLOT))
			continue;
		post(&ping, index, OUT_SLOT, BACK_SLOT);
		rdma_run_engine(rdma);
		if (receives)
			rdma_post_receive(rdma, index, rdma_offset(rdma, index, OUT_SLOT));
		rdma->flows[index].completed++;
		index = index + 1 == rdma->qps ? 0 : index + 1;
	}
	side_receive(rdma->side, &done, sizeof(done));
	side_send(rdma->side, &done, sizeof(done));
}
