/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One side of 'uroce perf --listen' and '--connect', which may run on different hosts. The sides
 * connect through the connection manager, and use a separate RC QP as their control connection.
 */
#include <stdio.h>

#include "bench/measure/rdma.h"
#include "common/port_options.h"

#define SERVICE_PORT 18515
#define CHUNK 4096
#define CHUNKS 8

static struct {
	struct uroce_engine *engine;
	struct ibv_cq *sent, *received;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	/* The latest receive, and how much of it has been read. */
	struct ibv_wc unread;
	uint32_t read_len;
	uint8_t chunks[CHUNKS + 1][CHUNK]; /* the last is for sending */
} control;

static void
post_receive(uint64_t index)
{
	struct ibv_sge sge = {(uintptr_t)control.chunks[index], CHUNK, control.mr->lkey};
	struct ibv_recv_wr *bad;

	side_require(ibv_post_recv(control.qp, &(struct ibv_recv_wr){index, NULL, &sge, 1}, &bad) ==
			     0,
		     "post a receive");
}

static bool
has_completion(struct ibv_cq *cq, struct ibv_wc *wc)
{
	if (ibv_poll_cq(cq, 1, wc) != 1)
		return false;
	if (wc->status != IBV_WC_SUCCESS)
		launcher_fail("the other end has gone: %s", uroce_wc_status_str(wc->status));
	return true;
}

static void
poll_engine(uint64_t since_ns)
{
	if ((control.engine == NULL || uroce_engine_poll(control.engine) == 0) &&
	    clock_ns() - since_ns > SIDE_TIMEOUT_SECONDS * UROCE_SECOND)
		launcher_fail("the other end has not answered for %d seconds",
			      SIDE_TIMEOUT_SECONDS);
}

static void
control_send(const void *bytes, size_t len)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		struct ibv_sge sge = {(uintptr_t)control.chunks[CHUNKS],
				      UROCE_MIN(len - done, CHUNK), control.mr->lkey};
		struct ibv_send_wr wr = {.sg_list = &sge,
					 .num_sge = 1,
					 .opcode = IBV_WR_SEND,
					 .send_flags = IBV_SEND_SIGNALED},
				   *bad;
		struct ibv_wc wc;

		memcpy(control.chunks[CHUNKS], (const uint8_t *)bytes + done, sge.length);
		side_require(ibv_post_send(control.qp, &wr, &bad) == 0, "post a request");
		for (uint64_t since_ns = clock_ns(); !has_completion(control.sent, &wc);)
			poll_engine(since_ns);
	}
}

static bool
control_has_message(void)
{
	if (control.read_len != control.unread.byte_len)
		return true;
	if (!has_completion(control.received, &control.unread))
		return false;
	control.read_len = 0;
	return true;
}

static void
control_receive(void *bytes, size_t len)
{
	for (size_t done = 0, part; done < len; done += part) {
		for (uint64_t since_ns = clock_ns(); !control_has_message();)
			poll_engine(since_ns);
		part = UROCE_MIN(len - done, control.unread.byte_len - control.read_len);
		memcpy((uint8_t *)bytes + done,
		       control.chunks[control.unread.wr_id] + control.read_len, part);
		control.read_len += part;
		if (control.read_len == control.unread.byte_len)
			post_receive(control.unread.wr_id);
	}
	/* Send the ACK now. It must not wait while this side fills or checks a large buffer. */
	for (int pass = 0; control.engine != NULL && pass < 2; pass++)
		uroce_engine_poll(control.engine);
}

static void
connect_control_qp(struct rdma *rdma)
{
	static const struct side_control operations = {control_send, control_receive,
						       control_has_message};
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .cap = {1, CHUNKS, 1, 1, 0}};
	struct ibv_context *context = rdma->context;
	struct ibv_pd *pd = uroce_alloc_pd(context);

	attr.send_cq = control.sent = uroce_create_cq(context, 1, NULL, NULL, 0);
	attr.recv_cq = control.received = uroce_create_cq(context, CHUNKS, NULL, NULL, 0);
	side_require(pd != NULL && (control.qp = uroce_create_qp(pd, &attr)) != NULL &&
			     (control.mr = uroce_reg_mr(pd, control.chunks, sizeof(control.chunks),
							IBV_ACCESS_LOCAL_WRITE)) != NULL,
		     "make a QP");
	if (rdma->peer != NULL) {
		side_require(uroce_connect(control.qp, rdma->peer, rdma->port) == 0, "connect");
	} else {
		side_require((rdma->listener = uroce_listen(context, rdma->port)) != NULL,
			     "listen");
		fputs("uroce perf: waiting for a client\n", stderr);
		side_require(uroce_accept(rdma->listener, control.qp, -1) == 0, "accept");
	}
	/* On iWARP the flows connect through it too. */
	if (rdma->listener != NULL && rdma->engine != NULL) {
		uroce_close_listener(rdma->listener);
		rdma->listener = NULL;
	}
	for (int i = 0; i < CHUNKS; i++)
		post_receive(i);
	rdma->side->control = &operations;
}

/* The client sends its workload, and the server adopts it. */
static void
share_workload(struct side *side, struct workload *load)
{
	struct {
		char release[32];
		struct workload load;
	} message = {UROCE_VERSION, *load};

	if (side->role == ROLE_CLIENT) {
		side_send(side, &message, sizeof(message));
		return;
	}
	side_receive(side, &message, sizeof(message));
	if (strncmp(message.release, UROCE_VERSION, sizeof(message.release)) != 0 ||
	    !workload_is_valid(&message.load))
		launcher_fail("the client is not uroce perf %s", UROCE_VERSION);
	message.load.pcap = message.load.tuning = NULL;
	*load = message.load;
}

/*
 * A result holds a pointer, so the sides exchange this instead. Other builds of the same release
 * expect this layout.
 */
struct result_message {
	uint64_t messages;
	double seconds, unused_rates[2], p50_us, p99_us;
	uint64_t retransmits, naks;
	double unused[5];
	uint8_t verified, padding[7];
};

static void
exchange_results(struct side *side, struct result *theirs)
{
	const struct result *ours = side->result;
	struct result_message received, sent = {.messages = ours->messages,
						.seconds = ours->seconds,
						.p50_us = ours->metrics[METRIC_P50],
						.p99_us = ours->metrics[METRIC_P99],
						.retransmits = ours->retransmits,
						.naks = ours->naks,
						.verified = ours->violation == NULL};

	side_exchange(side, &sent, &received, sizeof(sent));
	theirs->messages = received.messages;
	theirs->seconds = received.seconds;
	theirs->retransmits = received.retransmits;
	theirs->naks = received.naks;
	result_expect(theirs, received.verified);
	/* Only the client measures latency. */
	if (side->load->latency && side->role == ROLE_SERVER) {
		theirs->metrics[METRIC_P50] = received.p50_us;
		theirs->metrics[METRIC_P99] = received.p99_us;
	}
}

static void
open_port(struct rdma *rdma, struct workload *load, const struct placement *place)
{
	struct uroce_engine_conf conf = place->port->conf;
	struct ibv_port_attr port;

	if (uroce_eal_init_for(conf.port, place->port->lcores, place->port->eal) != 0)
		launcher_fail("%s", uroce_last_error());
	conf.pcap = load->pcap;
	rdma_open_engine(rdma, conf);
	port_print_notice(rdma->engine);
	side_require(uroce_query_port(rdma->context, 1, &port) == 0, "query the port");
	if (place->fit_mtu)
		load->mtu = 128 << port.active_mtu;
	if (place->fit_mtu && load->transport == TRANSPORT_UD)
		load->size = UROCE_MIN(load->size, load->mtu);
}

void
measure_remote(struct workload *load, const struct placement *place, struct result *result)
{
	struct result sides[ROLES] = {result_empty(), result_empty()};
	enum role role = place->peer != NULL ? ROLE_CLIENT : ROLE_SERVER;
	/* The other side may be on this host, and on the same CPU. */
	struct side side = {.role = role, .load = load, .result = &sides[role], .shares_cpu = true};
	struct rdma rdma = {.side = &side, .load = load, .peer = place->peer, .port = SERVICE_PORT};

	if (load->wire == WIRE_TCP)
		rdma_open_iwarp(&rdma);
	else
		open_port(&rdma, load, place);
	control.engine = rdma.engine;
	connect_control_qp(&rdma);
	share_workload(&side, load);
	rdma_run(&rdma);
	exchange_results(&side, &sides[role == ROLE_CLIENT ? ROLE_SERVER : ROLE_CLIENT]);
	/* On a lossy link the last ACK may have to be sent again. */
	for (uint64_t until_ns = clock_ns() + (role == ROLE_CLIENT ? 600 * UROCE_MS : 0);
	     rdma.engine != NULL && clock_ns() < until_ns;)
		uroce_engine_poll(rdma.engine);
	rdma_close_engine(&rdma);
	*result = measure_combine(load, sides);
}
