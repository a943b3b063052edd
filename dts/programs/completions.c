/* SPDX-License-Identifier: BSD-3-Clause */

/* The order of completions, and how they bound posting. */
#include "common.h"

#define EXCHANGES 1000
#define MESSAGE_SIZE 64
#define DEPTH 16
#define THREADS 4
/* Far more requests than any queue and CQ here hold together. */
#define ENDLESS (16 * THREADS * DEPTH)

static struct end client, server;
static bool sleeps;

static struct ibv_wc
next_completion(const struct end *end)
{
	struct ibv_wc wc;
	int count;

	if (!sleeps)
		return await_success(end->cq);
	while ((count = ibv_poll_cq(end->cq, 1, &wc)) == 0) {
		REQUIRE(ibv_req_notify_cq(end->cq, 0) == 0);
		if ((count = ibv_poll_cq(end->cq, 1, &wc)) != 0)
			break;
		take_cq_event(end->channel);
	}
	REQUIRE(count == 1 && wc.status == IBV_WC_SUCCESS);
	return wc;
}

static void
send_message(const struct end *end)
{
	post_receive(end->qp, end->mr, MESSAGE_SIZE, MESSAGE_SIZE, 0);
	REQUIRE(post(end->qp, &(struct request){IBV_WR_SEND, MESSAGE_SIZE, end->mr}) == 0);
}

static int
reply_to_each(void)
{
	for (int i = 0; i < EXCHANGES; i++) {
		while (next_completion(&server).opcode != IBV_WC_RECV)
			;
		send_message(&server);
	}
	return 0;
}

/* An RNIC has sent its ACK before the server's program can see the request. */
static void
send_before_reply(void)
{
	static const char *const ways[] = {"polling", "events"};
	struct call replier = {reply_to_each};

	sleeps = choose(argument, ways, DIM(ways)) == 1;
	client = open_end();
	server = open_peer();
	connect_qps(client.qp, server.qp, &patient_path);
	post_receive(server.qp, server.mr, MESSAGE_SIZE, MESSAGE_SIZE, 0);
	start_call(&replier);
	for (int i = 0; i < EXCHANGES; i++) {
		/* Some requests find the daemon busy, and some find it asleep. */
		usleep(i % 4 * 200);
		send_message(&client);
		REQUIRE(next_completion(&client).opcode == IBV_WC_SEND);
		REQUIRE(next_completion(&client).opcode == IBV_WC_RECV);
	}
	finish_call(&replier);
}

static void
peer_is_gone(void)
{
	const struct path path = {.timeout = 14, .retry_cnt = atoi(argument), .rd_atomic = 1};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

	client = open_end();
	server = open_peer();
	for (size_t i = 0; i < DIM(opcodes); i++) {
		struct ibv_qp *ours = create_qp(client.pd, client.cq, 1),
			      *theirs = create_qp(server.pd, server.cq, 1);

		connect_qps(ours, theirs, &path);
		REQUIRE(ibv_destroy_qp(theirs) == 0);
		REQUIRE(post(ours, &(struct request){opcodes[i], 8, client.mr, server.mr}) == 0);
		REQUIRE(await_completion(client.cq).status == IBV_WC_RETRY_EXC_ERR);
	}
}

struct sender {
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex; /* NULL unless it posts by ibv_wr_*() */
	pthread_t thread;
	uint64_t posted, completed;
};

static struct sender
create_sender(struct ibv_cq *cq, bool extended)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = client.cq,
		.cap = {DEPTH, 1, 1, 1, 0},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = client.pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(client.context, &attr);

	REQUIRE(qp != NULL && attr.cap.max_send_wr == DEPTH);
	connect_qp(qp, gid_of(client.context), qp->qp_num, &patient_path);
	return (struct sender){qp, extended ? ibv_qp_to_qp_ex(qp) : NULL};
}

/* WRITEs the region's first word to its second. Returns false if the queue is full. */
static bool
try_write(struct sender *sender, bool signalled)
{
	const struct ibv_mr *mr = client.mr;
	int error;

	if (sender->qp_ex == NULL) {
		error = post(sender->qp, &(struct request){IBV_WR_RDMA_WRITE, 8, mr, mr, 0, 8,
							   sender->posted, !signalled});
	} else {
		ibv_wr_start(sender->qp_ex);
		sender->qp_ex->wr_id = sender->posted;
		sender->qp_ex->wr_flags = signalled ? IBV_SEND_SIGNALED : 0;
		ibv_wr_rdma_write(sender->qp_ex, mr->rkey, (uintptr_t)mr->addr + 8);
		ibv_wr_set_sge(sender->qp_ex, mr->lkey, (uintptr_t)mr->addr, 8);
		error = ibv_wr_complete(sender->qp_ex);
	}
	REQUIRE(error == 0 || error == ENOMEM);
	sender->posted += error == 0;
	return error == 0;
}

/* Slowly, so that the device has finished with each request by the time of the next. */
static void *
post_until_full(void *pointer)
{
	struct sender *sender = pointer;

	for (; try_write(sender, true); usleep(300))
		REQUIRE(sender->posted - sender->completed < ENDLESS);
	return NULL;
}

/* Each request must complete once, in its QP's order. Returns how many there were. */
static int
drain(struct ibv_cq *cq, struct sender *senders, int count)
{
	int total = 0;

	for (int i = 0; i < count; i++)
		total += senders[i].posted - senders[i].completed;
	for (int i = 0; i < total; i++) {
		struct ibv_wc wc = await_success(cq);
		struct sender *sender = senders;

		while (sender->qp->qp_num != wc.qp_num)
			REQUIRE(++sender < senders + count);
		REQUIRE(wc.wr_id == sender->completed++);
	}
	REQUIRE(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0);
	REQUIRE(!is_readable(client.context->async_fd));
	return total;
}

static bool
is_extended(void)
{
	static const char *const ways[] = {"ibv_post_send", "ibv_wr"};

	return choose(argument, ways, DIM(ways)) == 1;
}

static void
fill_queues(int count)
{
	struct sender senders[THREADS];
	struct ibv_cq *cq;

	client = open_end();
	cq = create_cq(client.context, count * DEPTH, NULL);
	for (int i = 0; i < count; i++)
		senders[i] = create_sender(cq, is_extended());
	for (int round = 0; round < 5; round++) {
		for (struct sender *one = senders; one < senders + count; one++)
			REQUIRE(pthread_create(&one->thread, NULL, post_until_full, one) == 0);
		for (struct sender *one = senders; one < senders + count; one++)
			REQUIRE(pthread_join(one->thread, NULL) == 0);
		REQUIRE(drain(cq, senders, count) >= count * DEPTH);
	}
}

static void
fills_one_queue(void)
{
	fill_queues(1);
}

static void
fills_queues_on_one_cq(void)
{
	fill_queues(THREADS);
}

/* An RNIC would refuse these two programs, but those that grew up on software devices do this. */
static void
post_without_polling(bool signalled)
{
	struct sender sender;
	struct ibv_cq *cq;
	uint64_t *words;

	client = open_end();
	words = client.mr->addr;
	cq = create_cq(client.context, signalled ? 2 * ENDLESS : DEPTH, NULL);
	sender = create_sender(cq, is_extended());
	while (sender.posted < ENDLESS) {
		words[0] = sender.posted + 1;
		while (!try_write(&sender, signalled))
			usleep(100);
		while (__atomic_load_n(&words[1], __ATOMIC_ACQUIRE) != sender.posted)
			usleep(20);
	}
	if (!signalled)
		sender.completed = sender.posted;
	drain(cq, &sender, 1);
}

static void
never_signals(void)
{
	post_without_polling(false);
}

static void
polls_late(void)
{
	post_without_polling(true);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"send_before_reply", send_before_reply},
		{"peer_is_gone", peer_is_gone},
		{"fills_one_queue", fills_one_queue},
		{"fills_queues_on_one_cq", fills_queues_on_one_cq},
		{"never_signals", never_signals},
		{"polls_late", polls_late},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
