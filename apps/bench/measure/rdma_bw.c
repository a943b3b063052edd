/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Measures bandwidth and message rate, by keeping every flow's send queue full.
 *
 * The side that gets a message's completion checks its stamp, and for a sample of messages every
 * byte. An RC WRITE has no completion at the server, so the server compares its whole buffer after
 * each round. A round is the whole run, or with `check_all` one pass over the buffer.
 */
#include "bench/measure/rdma.h"

#define SAMPLE_PERIOD 251
#define POSTS_PER_PASS 32
#define DRAIN_PASSES 256 /* more than it takes to empty any port's ring */
#define DRAIN_NS (5 * UROCE_MS)

static bool
is_sampled(const struct rdma *rdma, uint64_t number)
{
	return rdma->load->check_all || number % SAMPLE_PERIOD == 0;
}

static uint32_t
next_slot(const struct rdma *rdma, uint32_t slot)
{
	return slot + 1 == rdma->slots ? 0 : slot + 1;
}

static void
fill_source(struct rdma *rdma)
{
	pattern_fill(rdma->buffer, rdma_offset(rdma, rdma->qps, 0), 0);
}

struct client {
	struct rdma *rdma;
	struct run run;
	uint64_t posted;
	uint64_t round_end; /* the round ends when each flow has posted this many */
	uint32_t in_flight; /* chains */
	/* A queue of flows. A flow is in it once for each chain that it has room to post. */
	uint32_t *ready;
	uint32_t ready_mask, ready_head, ready_tail;
	struct ibv_send_wr wrs[WORKLOAD_MAX_CHAIN];
	struct ibv_sge sges[WORKLOAD_MAX_CHAIN];
};

/*
 * Stamps a buffer that is sent. Overwrites one that is to be filled, so that old data cannot pass.
 */
static void
prepare_slot(const struct rdma *rdma, uint8_t *message, uint64_t number)
{
	if (rdma->load->op == OP_READ && is_sampled(rdma, number))
		memset(message, 0, rdma->load->size);
	else
		stamp_put(message, rdma->load->size, rdma->load->op >= OP_READ ? ~number : number);
}

static uint32_t
post_chain(struct client *client, uint32_t index)
{
	struct rdma *rdma = client->rdma;
	struct flow *flow = &rdma->flows[index];
	uint32_t count = UROCE_MIN(rdma->chain, UROCE_MIN(client->run.iters - client->posted,
							  client->round_end - flow->posted));
	struct ibv_send_wr *last = &client->wrs[count - (count != 0)];

	if (count == 0)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		size_t offset = rdma_offset(rdma, index, flow->slot);

		prepare_slot(rdma, rdma->buffer + offset, flow->posted);
		rdma_set_addresses(rdma, &client->wrs[i], index, flow->posted++, offset, offset);
		client->wrs[i].imm_data = flow->slot;
		flow->slot = next_slot(rdma, flow->slot);
	}
	last->wr_id = (uint64_t)count << 32 | index;
	last->send_flags = IBV_SEND_SIGNALED;
	last->next = NULL;
	rdma_post(rdma, index, client->wrs);
	last->send_flags = 0;
	last->next = last + 1;
	client->posted += count;
	client->in_flight++;
	return count;
}

static void
check_responses(struct rdma *rdma, uint32_t index, uint32_t count)
{
	const struct flow *flow = &rdma->flows[index];
	uint32_t slot = flow->completed % rdma->slots, size = rdma->load->size;

	for (uint64_t number = flow->completed; number < flow->completed + count; number++) {
		size_t offset = rdma_offset(rdma, index, slot);

		if (workload_is_atomic(rdma->load))
			rdma_expect(rdma, stamp_matches(rdma->buffer + offset, size, number));
		else
			rdma_expect(rdma,
				    pattern_matches(rdma->buffer + offset,
						    is_sampled(rdma, number) ? size
									     : UROCE_MIN(size, 8),
						    offset));
		slot = next_slot(rdma, slot);
	}
}

static void
take_completions(struct client *client)
{
	struct rdma *rdma = client->rdma;
	struct ibv_wc wcs[RDMA_POLL_BATCH];
	int count = rdma_poll(rdma, wcs);

	for (int i = 0; i < count; i++) {
		uint32_t index = (uint32_t)wcs[i].wr_id, messages = wcs[i].wr_id >> 32;

		if (rdma->load->op >= OP_READ)
			check_responses(rdma, index, messages);
		rdma->flows[index].completed += messages;
		client->ready[client->ready_tail++ & client->ready_mask] = index;
		client->in_flight--;
	}
}

/* Returns whether the run goes on. */
static bool
run_round(struct client *client)
{
	struct rdma *rdma = client->rdma;
	bool more = true;

	client->ready_head = client->ready_tail = 0;
	while (client->ready_tail < rdma->qps * (rdma->depth / rdma->chain)) {
		client->ready[client->ready_tail] = client->ready_tail % rdma->qps;
		client->ready_tail++;
	}
	while (client->in_flight != 0 || (more && client->ready_head != client->ready_tail)) {
		uint32_t posted = 0;

		while (more && client->ready_head != client->ready_tail && posted < POSTS_PER_PASS)
			posted += post_chain(
				client, client->ready[client->ready_head++ & client->ready_mask]);
		if (posted != 0)
			more = run_continues(&client->run, client->posted, clock_ns());
		take_completions(client);
	}
	return more;
}

/* Tells the server how much each flow has sent, and waits while it checks. */
static void
end_round(struct rdma *rdma, uint64_t *counts, bool more)
{
	for (uint32_t i = 0; i < rdma->qps; i++)
		counts[i] = rdma->flows[i].posted;
	side_send(rdma->side, &more, sizeof(more));
	side_send(rdma->side, counts, rdma->qps * sizeof(*counts));
	rdma_receive_message(rdma, &more, sizeof(more));
}

void
rdma_bandwidth_client(struct rdma *rdma)
{
	const struct workload *load = rdma->load;
	bool checks_each_pass =
		load->check_all && load->op == OP_WRITE && !rdma_uses_receives(load);
	struct client *client = side_alloc(sizeof(*client));
	uint64_t *counts = side_alloc(rdma->qps * sizeof(*counts));
	bool more = true;

	client->rdma = rdma;
	client->ready_mask = uroce_round_up_pow2(rdma->qps * (rdma->depth / rdma->chain)) - 1;
	client->ready = side_alloc((client->ready_mask + 1) * sizeof(*client->ready));
	for (uint32_t i = 0; i < rdma->chain; i++) {
		rdma_prepare(rdma, &client->wrs[i], &client->sges[i]);
		client->wrs[i].next = &client->wrs[i + 1];
	}
	if (load->op < OP_READ)
		fill_source(rdma);
	side_barrier(rdma->side);

	client->run = run_start(load);
	while (more) {
		client->round_end = checks_each_pass ? client->round_end + rdma->slots : UINT64_MAX;
		more = run_round(client);
		rdma_await_delivery(rdma);
		rdma->side->result->seconds = run_seconds(&client->run);
		end_round(rdma, counts, more);
	}
	if (!rdma_uses_receives(load))
		rdma->side->result->messages = client->posted;
}

/* Posts `count` of the flow's next receives, as one chain. */
static void
post_receives(struct rdma *rdma, uint32_t index, int count)
{
	struct flow *flow = &rdma->flows[index];
	size_t offsets[RDMA_POLL_BATCH];

	for (int i = 0; i < count; i++) {
		offsets[i] = rdma_offset(rdma, index, flow->slot);
		if (rdma->load->op == OP_SEND && is_sampled(rdma, flow->posted))
			memset(rdma->buffer + offsets[i], 0, rdma->load->size);
		flow->slot = next_slot(rdma, flow->slot);
		flow->posted++;
	}
	rdma_post_receives(rdma, index, offsets, count);
}

static void
check_arrival(struct rdma *rdma, const struct ibv_wc *wc)
{
	uint32_t index = wc->wr_id, size = rdma->load->size;
	struct flow *flow = &rdma->flows[index];
	uint32_t slot = rdma->load->op == OP_SEND ? flow->oldest_slot : wc->imm_data % rdma->slots;
	const uint8_t *message = rdma->buffer + rdma_offset(rdma, index, slot);
	uint64_t number = flow->completed;

	/*
	 * UC and UD may lose messages, so the stamp gives the message's number. A message too short
	 * for a whole stamp has no body to check.
	 */
	if (rdma->load->transport != TRANSPORT_RC)
		memcpy(&number, message, sizeof(number));
	rdma_expect(rdma,
		    wc->byte_len == rdma->grh_len + size && stamp_matches(message, size, number));
	if (is_sampled(rdma, flow->completed++))
		rdma_expect(rdma, body_matches(message, size,
					       rdma_offset(rdma, index, number % rdma->slots)));
	rdma->side->result->messages++;
	flow->oldest_slot = next_slot(rdma, flow->oldest_slot);
}

/* Returns whether any message had arrived. */
static bool
serve_once(struct rdma *rdma)
{
	struct ibv_wc wcs[RDMA_POLL_BATCH];
	int count = rdma_poll(rdma, wcs);

	for (int i = 0, first = 0; i < count; i++) {
		check_arrival(rdma, &wcs[i]);
		if (i + 1 == count || wcs[i + 1].wr_id != wcs[i].wr_id) {
			post_receives(rdma, wcs[i].wr_id, i + 1 - first);
			first = i + 1;
		}
	}
	return count != 0;
}

/*
 * Each slot must hold the last message that was written to it. It is then wiped for the next round.
 */
static void
check_writes(struct rdma *rdma, uint32_t index, uint64_t sent)
{
	struct flow *flow = &rdma->flows[index];
	uint32_t size = rdma->load->size;

	for (uint64_t number = sent - UROCE_MIN(sent - flow->completed, rdma->slots); number < sent;
	     number++) {
		size_t offset = rdma_offset(rdma, index, number % rdma->slots);

		rdma_expect(rdma, stamp_matches(rdma->buffer + offset, size, number) &&
					  body_matches(rdma->buffer + offset, size, offset));
		memset(rdma->buffer + offset, 0, size);
	}
	flow->completed = sent;
}

/*
 * Waits for the last UC or UD packets, which nothing acknowledges. It counts passes as well as
 * time, because the process may be off the CPU for the whole time.
 */
static void
drain(struct rdma *rdma)
{
	uint64_t until_ns = clock_ns() + DRAIN_NS;

	for (unsigned int passes = 0; passes < DRAIN_PASSES || clock_ns() < until_ns; passes++)
		serve_once(rdma);
}

static void
check_round(struct rdma *rdma, const uint64_t *counts)
{
	const struct workload *load = rdma->load;

	if (load->transport != TRANSPORT_RC) {
		drain(rdma);
		return;
	}
	/* On iWARP a progress thread may have received messages that are yet to be polled. */
	while (rdma->engine == NULL && serve_once(rdma))
		;
	for (uint32_t i = 0; i < rdma->qps; i++) {
		if (load->op == OP_SEND)
			rdma_expect(rdma, rdma->flows[i].completed == counts[i]);
		else if (load->op == OP_WRITE)
			check_writes(rdma, i, counts[i]);
		else if (workload_is_atomic(load))
			rdma_expect(rdma, stamp_matches(rdma->buffer + rdma_offset(rdma, i, 0),
							sizeof(uint64_t), counts[i]));
	}
}

void
rdma_bandwidth_server(struct rdma *rdma)
{
	uint64_t *counts = side_alloc(rdma->qps * sizeof(*counts));
	bool more = true;

	if (rdma->load->op == OP_READ)
		fill_source(rdma);
	for (uint32_t i = 0; rdma_uses_receives(rdma->load) && i < rdma->qps * rdma->depth; i++)
		post_receives(rdma, i / rdma->depth, 1);
	/*
	 * A memif ring takes no frame until its receiver has polled it. Datagrams would wait in the
	 * client, which may then be off its CPU for all the time that drain() waits.
	 */
	serve_once(rdma);
	side_barrier(rdma->side);

	while (more) {
		while (!side_has_message(rdma->side))
			serve_once(rdma);
		side_receive(rdma->side, &more, sizeof(more));
		side_receive(rdma->side, counts, rdma->qps * sizeof(*counts));
		check_round(rdma, counts);
		side_send(rdma->side, &more, sizeof(more));
	}
}
