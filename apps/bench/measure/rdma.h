/* SPDX-License-Identifier: BSD-3-Clause */

/* One side of a measurement of uroce. It uses only the public API, as any program would. */

#ifndef UROCE_MEASURE_RDMA_H
#define UROCE_MEASURE_RDMA_H

#include <uroce_engine.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "common/pattern.h"

#define RDMA_GRH_LEN 40
#define RDMA_POLL_BATCH 64

/*
 * A flow is a QP and its part of the buffer. That part has `slots` slots, and message n uses slot n
 * % slots.
 */
struct flow {
	struct ibv_qp *qp;
	uint32_t remote_qpn;
	uint32_t slot;	      /* of the next message to post */
	uint32_t oldest_slot; /* of the next receive to complete */
	uint64_t posted;
	uint64_t completed;
};

struct rdma {
	struct side *side;
	const struct workload *load;
	struct uroce_engine *engine; /* NULL on iWARP, where polling a CQ runs the engine */
	/* On iWARP: the server's listener, and where the client finds it. */
	struct uroce_listener *listener;
	const char *peer;
	uint16_t port;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_ah *ah;
	struct flow *flows; /* the busy flows, then the idle ones, then the background flow */
	uint32_t qps;
	uint32_t chain;
	uint32_t depth; /* messages in flight on a flow: a multiple of `chain` */
	uint32_t slots;
	uint32_t grh_len; /* the room for a GRH before the message in each slot */
	size_t stride;
	uint8_t *buffer; /* has the same layout on both sides */
	uint32_t lkey;
	struct {
		uint64_t buffer;
		uint32_t rkey;
	} remote;
	uint64_t idle_since_ns;
	uint32_t idle_passes;
};

static inline size_t
rdma_offset(const struct rdma *rdma, uint32_t flow, uint32_t slot)
{
	return ((size_t)flow * rdma->slots + slot) * rdma->stride + rdma->grh_len;
}

static inline void
rdma_expect(struct rdma *rdma, bool ok)
{
	result_expect(rdma->side->result, ok);
}

/*
 * Whether the server posts receives. A UC WRITE carries an immediate, so that the server can count
 * it.
 */
static inline bool
rdma_uses_receives(const struct workload *load)
{
	return load->op == OP_SEND || (load->transport == TRANSPORT_UC && !load->latency);
}

/* A side opens its engine, runs the workload, and closes the engine. */
void rdma_open_engine(struct rdma *rdma, struct uroce_engine_conf conf);
void rdma_open_iwarp(struct rdma *rdma);
void rdma_run(struct rdma *rdma);
/* Starts DPDK, and calls rdma_open_engine() for the link that joins the two sides. */
void rdma_open_link(struct rdma *rdma);
void rdma_close_engine(struct rdma *rdma);

/* Runs one pass of the engine. Returns whether it is known to have done any work. */
static inline bool
rdma_run_engine(const struct rdma *rdma)
{
	return rdma->engine != NULL && uroce_engine_poll(rdma->engine) != 0;
}

/* Runs one pass of the engine and returns its completions. A failed completion ends the process. */
int rdma_poll(struct rdma *rdma, struct ibv_wc wcs[RDMA_POLL_BATCH]);

/*
 * Fills in a work request for the workload's operation, except for what rdma_set_addresses() sets.
 */
void rdma_prepare(const struct rdma *rdma, struct ibv_send_wr *wr, struct ibv_sge *sge);

/* Makes `wr` the flow's message `number`. `local` and `remote` are offsets into the two buffers. */
static inline void
rdma_set_addresses(const struct rdma *rdma, struct ibv_send_wr *wr, uint32_t flow, uint64_t number,
		   size_t local, size_t remote)
{
	wr->sg_list->addr = (uintptr_t)rdma->buffer + local;
	if (rdma->load->transport == TRANSPORT_UD) {
		wr->wr.ud.remote_qpn = rdma->flows[flow].remote_qpn;
	} else if (workload_is_atomic(rdma->load)) {
		/* Each flow increments its own word, so its message n finds the value n there. */
		wr->wr.atomic.remote_addr = rdma->remote.buffer + rdma_offset(rdma, flow, 0);
		wr->wr.atomic.compare_add = rdma->load->op == OP_CAS ? number : 1;
		wr->wr.atomic.swap = number + 1;
	} else {
		wr->wr.rdma.remote_addr = rdma->remote.buffer + remote;
	}
}

static inline void
rdma_post(struct rdma *rdma, uint32_t flow, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	side_require(ibv_post_send(rdma->flows[flow].qp, wr, &bad) == 0, "post a request");
}

/* The receive's wr_id is the flow's index. */
void rdma_post_receive(struct rdma *rdma, uint32_t flow, size_t offset);
/* The same for up to RDMA_POLL_BATCH receives, as one chain. */
void rdma_post_receives(struct rdma *rdma, uint32_t flow, const size_t *offsets, int count);

/* On iWARP a request completes when TCP has it. This waits until the server has had them all. */
void rdma_await_delivery(struct rdma *rdma);

/* Keeps the engine running until the other side's control message has come, and reads that. */
void rdma_receive_message(struct rdma *rdma, void *bytes, size_t len);

void rdma_bandwidth_client(struct rdma *rdma);
void rdma_bandwidth_server(struct rdma *rdma);
void rdma_latency_client(struct rdma *rdma);
void rdma_latency_server(struct rdma *rdma);

#endif
