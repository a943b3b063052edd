/* SPDX-License-Identifier: BSD-3-Clause */

/* uroce_connect() and uroce_accept(), against a peer that asks for unusual parameters. */
#include "cm_pair.h"
#include "verbs/objects.h"

static const struct uroce_cm_params unusual = {.qpn = 0x22,
					       .psn = 0xabcdef,
					       .responder_resources = 3,
					       .initiator_depth = 40,
					       .retry_count = 1,
					       .rnr_retry_count = 2,
					       .mtu = IBV_MTU_1024,
					       .ack_timeout = 9,
					       .traffic_class = 0x68,
					       .flow_label = 5};
static struct uroce_cm_params received; /* by the peer */
static enum uroce_cm_action reply_to_req;

TestSuite(connect, .timeout = 60);

/* Stands in for the engine that a blocking call polls, and plays the server. */
static bool
play_server(struct uroce_backend *backend)
{
	if (event_within(&server, UROCE_MS) == UROCE_CM_CONNECT_REQUEST) {
		received = server.info.params;
		cr_assert_eq(act(&server, server.id, reply_to_req, 0,
				 (struct uroce_cm_info){.params = unusual}),
			     0);
	}
	return true;
}

static bool
play_client(struct uroce_backend *backend)
{
	if (event_within(&client, UROCE_MS) == UROCE_CM_CONNECT_RESPONSE) {
		received = client.info.params;
		step(&client, UROCE_CM_DO_ESTABLISH, "");
	}
	return true;
}

static struct ibv_qp *
create_qp(struct ibv_context *context, bool (*play_peer)(struct uroce_backend *backend))
{
	struct ibv_cq *cq = uroce_create_cq(context, 1, NULL, NULL, 0);

	uroce_user_context(context)->backend->poll_engine = play_peer;
	return uroce_create_qp(
		uroce_alloc_pd(context),
		&(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC});
}

/* The depths, the PSNs and the MTU are negotiated. The rest is as uroce_connect_qp() sets it. */
static void
check_qp(struct ibv_qp *qp, enum ibv_mtu mtu)
{
	struct ibv_qp_attr attr;

	cr_assert_eq(uroce_query_qp(qp, &attr, 0, &(struct ibv_qp_init_attr){0}), 0);
	cr_assert(attr.qp_state == IBV_QPS_RTS && attr.path_mtu == mtu);
	cr_assert(attr.dest_qp_num == unusual.qpn && attr.sq_psn == unusual.psn);
	cr_assert(received.qpn == qp->qp_num && attr.rq_psn == received.psn);
	cr_assert(attr.max_rd_atomic == 3 && attr.max_dest_rd_atomic == 16);
	cr_assert(attr.timeout == 16 && attr.retry_cnt == 7 && attr.rnr_retry == 7 &&
		  attr.min_rnr_timer == 8);
	cr_assert(attr.ah_attr.grh.traffic_class == 0 && attr.ah_attr.grh.flow_label == 0);
}

Test(connect, a_client_survives_rejections_and_keeps_its_own_retries)
{
	char address[sizeof(uroce_gid_text(&server.gid).text)];
	struct ibv_qp *qp;

	start(1, SPACE_TCP, (struct uroce_faults){0});
	memcpy(address, uroce_gid_text(&server.gid).text, sizeof(address));
	qp = create_qp(client.context, play_server);
	cr_assert_eq(uroce_connect(qp, "nowhere", PORT), EINVAL);
	cr_assert_eq(uroce_connect(qp, address, PORT + 1), ECONNREFUSED);
	cr_assert(strstr(uroce_last_error(), "nothing listens") != NULL);
	reply_to_req = UROCE_CM_DO_REJECT;
	cr_assert_eq(uroce_connect(qp, address, PORT), ECONNREFUSED);
	cr_assert(strstr(uroce_last_error(), "reason 28") != NULL);

	reply_to_req = UROCE_CM_DO_ACCEPT;
	cr_assert_eq(uroce_connect(qp, address, PORT), 0, "%s", uroce_last_error());
	check_qp(qp, IBV_MTU_4096);
	cr_assert(received.responder_resources == 16 && received.initiator_depth == 16 &&
		  received.retry_count == 7 && received.rnr_retry_count == 7 &&
		  received.ack_timeout == 16 && received.flow_label == 0);
	cr_assert_eq(next_event(&server), UROCE_CM_ESTABLISHED);
	cr_assert_eq(uroce_destroy_qp(qp), 0);
	cr_assert_eq(next_event(&server), UROCE_CM_DISCONNECTED);
	stop();
}

Test(connect, so_does_a_server_whose_connection_outlives_its_listener)
{
	struct uroce_cm_info route = {.params = unusual};
	struct uroce_listener *own;
	struct ibv_qp *qp;

	start(1, SPACE_TCP, (struct uroce_faults){0});
	cr_assert(uroce_listen(server.context, PORT) == NULL && errno == EADDRINUSE);
	own = uroce_listen(server.context, PORT + 1);
	qp = create_qp(server.context, play_client);
	cr_assert_eq(uroce_accept(own, qp, 0), ETIMEDOUT);

	route.local.gid = client.gid;
	route.remote = (struct uroce_cm_address){server.gid, PORT + 1};
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_CONNECT, 0, route), 0);
	cr_assert_eq(uroce_accept(own, qp, -1), 0, "%s", uroce_last_error());
	check_qp(qp, unusual.mtu);
	cr_assert(received.responder_resources == 16 && received.initiator_depth == 3 &&
		  received.rnr_retry_count == 7);
	uroce_close_listener(own);
	cr_assert_eq(next_event(&client), NO_EVENT);
	cr_assert_eq(uroce_destroy_qp(qp), 0);
	cr_assert_eq(next_event(&client), UROCE_CM_DISCONNECTED);
	stop();
}
