/* SPDX-License-Identifier: BSD-3-Clause */

/* What the drop-in librdmacm runs, here between two simulated devices. */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <fcntl.h>

#include "sim/sim.h"
#include "verbs/rdma_cm.h"

struct side {
	struct ibv_pd *pd;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct rdma_cm_event *event; /* the latest, until the next is taken */
};

static struct uroce_sim *sim;
static struct side client, server;
static struct rdma_cm_id *listener;

static void
open_side(struct side *side, const char *address)
{
	struct uroce_sim_host_conf conf = {.addresses = address};
	struct ibv_context *context = uroce_sim_open(uroce_sim_add_host(sim, &conf), 0, NULL);

	uroce_context_configure(context, &uroce_libibverbs_conf);
	side->pd = uroce_alloc_pd(context);
	side->channel = uroce_rdma_create_event_channel(context);
	fcntl(side->channel->fd, F_SETFL, O_NONBLOCK);
	cr_assert_eq(uroce_rdma_create_id(side->pd, side->channel, &side->id, side, RDMA_PS_TCP),
		     0);
}

static void
expect_event(struct side *side, enum rdma_cm_event_type type)
{
	if (side->event != NULL)
		uroce_rdma_ack_cm_event(side->event);
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(uroce_rdma_get_cm_event(side->channel, &side->event), 0);
	cr_assert_eq(side->event->event, type);
}

static void
create_qp(struct side *side)
{
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC};

	cr_assert_eq(uroce_rdma_create_qp(side->id, NULL, &attr), 0, "%s", uroce_last_error());
}

/* The client connects, and the server takes the request and gives it a QP. */
static void
send_request(void)
{
	struct sockaddr_in address = {AF_INET, htons(7471), {inet_addr("192.0.2.2")}};
	struct rdma_conn_param param = {.responder_resources = 2,
					.initiator_depth = 5,
					.retry_count = 10,
					.rnr_retry_count = 3};
	struct uroce_cma_id *id;

	sim = uroce_sim_create(1);
	open_side(&client, "192.0.2.1");
	open_side(&server, "192.0.2.2");
	listener = server.id;
	cr_assert(uroce_cma_bind_addr(uroce_cma_id(listener), (struct sockaddr *)&address) == 0 &&
		  uroce_cma_listen(uroce_cma_id(listener), 0) == 0);
	id = uroce_cma_id(client.id);
	cr_assert_eq(uroce_cma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, "\x68", 1), 0);
	cr_assert_eq(uroce_cma_connect(id, &param), EINVAL);
	cr_assert_eq(uroce_cma_resolve_addr(id, NULL, (struct sockaddr *)&address, 0), 0);
	expect_event(&client, RDMA_CM_EVENT_ADDR_RESOLVED);
	create_qp(&client);
	cr_assert_eq(uroce_cma_connect(id, &param), 0);
	expect_event(&server, RDMA_CM_EVENT_CONNECT_REQUEST);
	server.id = server.event->id;
	cr_assert(server.event->listen_id == listener && server.id->context == &server &&
		  server.id->pd == server.pd);
	create_qp(&server);
}

static void
close_side(struct side *side)
{
	uroce_rdma_destroy_ep(side->id);
	uroce_rdma_destroy_event_channel(side->channel);
	uroce_close_device(side->pd->context);
}

static void
close_both(void)
{
	uroce_rdma_ack_cm_event(client.event);
	uroce_rdma_ack_cm_event(server.event);
	uroce_rdma_destroy_id(listener);
	close_side(&client);
	close_side(&server);
	uroce_sim_destroy(sim);
}

TestSuite(rdma_cm, .timeout = 60, .init = send_request, .fini = close_both);

static struct ibv_qp_attr
attr_of(const struct side *side)
{
	struct ibv_qp_attr attr;

	cr_assert_eq(uroce_query_qp(side->id->qp, &attr, 0, &(struct ibv_qp_init_attr){0}), 0);
	return attr;
}

Test(rdma_cm, both_qps_get_what_was_negotiated)
{
	struct rdma_conn_param param = {.responder_resources = 4,
					.initiator_depth = RDMA_MAX_INIT_DEPTH,
					.rnr_retry_count = 6};
	struct ibv_qp_attr active, passive;

	cr_assert_eq(uroce_rdma_accept(server.id, &param), 0);
	expect_event(&client, RDMA_CM_EVENT_ESTABLISHED);
	expect_event(&server, RDMA_CM_EVENT_ESTABLISHED);
	active = attr_of(&client);
	passive = attr_of(&server);
	cr_assert(active.qp_state == IBV_QPS_RTS && passive.qp_state == IBV_QPS_RTS);
	cr_assert(active.sq_psn == passive.rq_psn && passive.sq_psn == active.rq_psn);
	cr_assert(active.max_rd_atomic == 4 && passive.max_dest_rd_atomic == 4);
	cr_assert(passive.max_rd_atomic == 2 && active.max_dest_rd_atomic == 2);
	cr_assert(active.retry_cnt == 7 && passive.retry_cnt == 7);
	cr_assert(active.rnr_retry == 6 && passive.rnr_retry == 3);
	cr_assert(active.min_rnr_timer == 12 && passive.min_rnr_timer == 12);
	cr_assert_eq(passive.ah_attr.grh.traffic_class, 0x68);
}

Test(rdma_cm, a_rejection_brings_its_data_and_flushes_the_qp)
{
	cr_assert_eq(uroce_cma_reject(uroce_cma_id(server.id), "busy", sizeof("busy")), 0);
	expect_event(&client, RDMA_CM_EVENT_REJECTED);
	cr_assert_eq(client.event->status, UROCE_REJ_CONSUMER_DEFINED);
	cr_assert_str_eq(client.event->param.conn.private_data, "busy");
	cr_assert_eq(attr_of(&client).qp_state, IBV_QPS_ERR);
}
