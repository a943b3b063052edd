/* SPDX-License-Identifier: BSD-3-Clause */

/* pthread_cancel() of a thread that is inside the libraries. They must all work afterwards. */
#include "common.h"

#define ROUNDS 12
#define POLLS 2000
#define OWN_REQUEST 1
/* Long enough for the daemon to fall asleep, so that a post has to wake it. */
#define LULL_US 3000

static struct end end;
static struct ibv_srq *srq;
static struct rdma_event_channel *channel;
static void (*activity)(void);
static bool cancels_itself;

static void
write_word(uint64_t wr_id)
{
	REQUIRE(post(end.qp,
		     &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr, 0, 8, wr_id}) == 0);
}

static void
posts(void)
{
	write_word(0);
	await_success(end.cq);
}

static void
polls(void)
{
	for (int i = 0; i < POLLS; i++)
		REQUIRE(ibv_poll_cq(end.cq, 1, &(struct ibv_wc){0}) == 0);
}

static void
registers(void)
{
	REQUIRE(ibv_dereg_mr(register_memory(end.pd, end.mr->addr, END_SIZE)) == 0);
}

static void
makes_objects(void)
{
	struct ibv_comp_channel *made = ibv_create_comp_channel(end.context);
	struct ibv_cq *cq = create_cq(end.context, 1, made);

	REQUIRE(made != NULL && ibv_resize_cq(end.cq, 2 * END_DEPTH) == 0);
	REQUIRE(ibv_destroy_qp(create_qp(end.pd, cq, 1)) == 0 && ibv_destroy_cq(cq) == 0);
	REQUIRE(ibv_destroy_comp_channel(made) == 0);
}

static void
opens(void)
{
	REQUIRE(ibv_close_device(open_device()) == 0);
}

static void
makes_ids(void)
{
	struct rdma_event_channel *made = create_event_channel();

	start_resolving(create_id(made), cm_host, 1, PATIENCE * 1000);
	destroy_id(await_event(made, RDMA_CM_EVENT_ADDR_RESOLVED));
	rdma_destroy_event_channel(made);
}

static void
awaits_cq_event(void)
{
	take_cq_event(end.channel);
}

static void
awaits_async_event(void)
{
	take_async_event(end.context);
}

static void
awaits_cm_event(void)
{
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

/* A cancellation that is already pending acts at the very first cancellation point. */
static int
repeat_activity(void)
{
	if (cancels_itself) {
		usleep(LULL_US);
		pthread_cancel(pthread_self());
	}
	for (;;) {
		activity();
		pthread_testcancel();
	}
	return 0;
}

static void
open_objects(void)
{
	end = open_looped_end();
	srq = create_srq(end.pd);
	channel = create_event_channel();
}

static void
use_everything(void)
{
	struct ibv_qp *qp;

	write_word(OWN_REQUEST);
	while (await_success(end.cq).wr_id != OWN_REQUEST)
		;
	registers();
	makes_objects();
	opens();
	makes_ids();
	qp = raise_cq_event(end.pd, end.cq);
	REQUIRE(take_cq_event(end.channel) == end.cq && ibv_destroy_qp(qp) == 0);
	qp = raise_async_event(srq, end.cq);
	REQUIRE(take_async_event(end.context) == qp && ibv_destroy_qp(qp) == 0);
	start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
	destroy_id(await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
}

/* The argument names what the thread does. */
static void
while_it(void)
{
	static const struct job activities[] = {
		{"posts", posts},
		{"polls", polls},
		{"registers", registers},
		{"makes_objects", makes_objects},
		{"opens", opens},
		{"makes_ids", makes_ids},
		{"awaits_cq_event", awaits_cq_event},
		{"awaits_async_event", awaits_async_event},
		{"awaits_cm_event", awaits_cm_event},
	};
	struct call victim = {repeat_activity};

	for (size_t i = 0; i < DIM(activities); i++)
		if (strcmp(argument, activities[i].name) == 0)
			activity = activities[i].run;
	REQUIRE(activity != NULL);
	open_objects();
	for (int round = 0; round < ROUNDS; round++) {
		cancels_itself = round % 4 == 0;
		start_call(&victim);
		if (!cancels_itself) {
			usleep(round * 300);
			REQUIRE(pthread_cancel(victim.thread) == 0);
		}
		finish_call(&victim);
		use_everything();
	}
}

static struct ibv_cq *doomed_cq;
static struct rdma_cm_id *doomed_id;

static int
destroy_doomed_cq(void)
{
	return ibv_destroy_cq(doomed_cq);
}

static int
destroy_doomed_id(void)
{
	return rdma_destroy_id(doomed_id);
}

/* The library may act on the cancellation, or put it off until the call has returned. */
static void
cancel_sleeper(struct call *call)
{
	start_call(call);
	REQUIRE(falls_asleep(call) && pthread_cancel(call->thread) == 0);
	usleep(50000);
}

/* Destruction waits for events to be acknowledged. */
static void
while_it_destroys(void)
{
	struct call cq_call = {destroy_doomed_cq}, id_call = {destroy_doomed_id};
	struct rdma_cm_event *event;

	open_objects();
	doomed_cq = create_cq(end.context, 1, end.channel);
	REQUIRE(ibv_destroy_qp(raise_cq_event(end.pd, doomed_cq)) == 0);
	REQUIRE(ibv_get_cq_event(end.channel, &doomed_cq, &(void *){NULL}) == 0);
	cancel_sleeper(&cq_call);
	ibv_ack_cq_events(doomed_cq, 1);
	finish_call(&cq_call);
	use_everything();

	doomed_id = start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
	event = take_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	cancel_sleeper(&id_call);
	REQUIRE(rdma_ack_cm_event(event) == 0);
	finish_call(&id_call);
	use_everything();
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"while_it", while_it},
					  {"while_it_destroys", while_it_destroys}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
