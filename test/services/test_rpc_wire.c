/* SPDX-License-Identifier: BSD-3-Clause */

/* A server and a client, each against packets made by hand. */
#include "cluster.h"
#include "rpc/client.h"

static unsigned int executions;

static void
echo(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	executions += count;
	for (unsigned int i = 0; i < count; i++)
		uroce_rpc_reply(requests[i], requests[i]->data, requests[i]->len);
}

/* A real client opens the session. It is then not polled, and the test sends through its QP. */
static struct uroce_rpc_client *
open_session(void)
{
	struct uroce_rpc_client *client;

	cluster_open(1, 4096);
	cluster.rpc_servers[0] = uroce_rpc_server_create(cluster.fabrics[SERVER],
							 &(struct uroce_rpc_server_conf){SERVICE});
	uroce_rpc_register(cluster.rpc_servers[0], 0, echo, NULL);
	client = add_rpc_client((struct uroce_rpc_client_conf){.credits = 4});
	MUST(uroce_rpc_call(client, &(struct uroce_rpc_call){0, noise(1, 9000), .len = 9000},
			    noise(1, 0), &(uint32_t){9000}) == 0);
	cluster.client_count = 0;
	executions = 0;
	return client;
}

static void
close_session(struct uroce_rpc_client *client)
{
	uroce_rpc_client_destroy(client);
	cluster_close();
}

/* Sends a packet. Returns the header of the packet that comes back, or NULL if none does. */
static const struct rpc_header *
exchange(struct uroce_rpc_client *client, const void *packet, uint32_t len)
{
	struct ibv_wc wc;

	rpc_path_send_control(&client->paths[RPC_PATH_UD], ((const uint8_t *)packet)[1], packet,
			      len);
	uroce_conn_group_flush(&client->queues.group);
	for (uint64_t until_ns = uroce_sim_now(cluster.sim) + 100 * UROCE_US;
	     uroce_sim_now(cluster.sim) < until_ns;)
		cluster_step();
	uroce_conn_group_poll(&client->queues.group);
	if (ibv_poll_cq(client->queues.recv_cq, 1, &wc) == 0)
		return NULL;
	uroce_rpc_repost_receives(&client->queues, &wc, 1);
	return (const void *)rpc_parser_of_send(&client->queues, &wc).at;
}

struct request {
	struct rpc_header header;
	struct rpc_msg_header msg;
	struct rpc_remote_buffer remote;
};

/* The reply's code, or -1 if there is none. */
static int
ask(struct uroce_rpc_client *client, struct rpc_msg_header msg, struct rpc_remote_buffer remote)
{
	struct request request = {client->header, msg, remote};
	const struct request *answer = (const void *)exchange(client, &request, sizeof(request));

	return answer != NULL ? answer->msg.code : -1;
}

Test(rpc_wire, malformed_requests_get_error_replies)
{
	struct uroce_rpc_client *client = open_session();
	const struct rpc_remote_buffer none = {0};

	cr_assert_eq(ask(client, (struct rpc_msg_header){10, 17}, none), EPROTO);
	cr_assert_eq(ask(client, (struct rpc_msg_header){11, UINT32_MAX}, none), EPROTO);
	cr_assert_eq(ask(client, (struct rpc_msg_header){12, RPC_INDIRECT},
			 (struct rpc_remote_buffer){.len = UROCE_RPC_MAX_MESSAGE + 1}),
		     EMSGSIZE);
	cr_assert_eq(ask(client, (struct rpc_msg_header){13, RPC_INDIRECT},
			 (struct rpc_remote_buffer){RPC_STAGING_SIZE - 8, 0, 9}),
		     EPROTO);
	cr_assert_eq(ask(client, (struct rpc_msg_header){14, RPC_INDIRECT},
			 (struct rpc_remote_buffer){UINT64_MAX - 7, 0, 16}),
		     EPROTO);
	cr_assert_eq(ask(client, (struct rpc_msg_header){15, 16, .slot = 4}, none), -1);
	cr_assert_eq(executions, 0);
	cr_assert_eq(ask(client, (struct rpc_msg_header){16, 16}, none), 0);
	cr_assert_eq(ask(client, (struct rpc_msg_header){16, 16}, none), 0, "answered again");
	cr_assert_eq(ask(client, (struct rpc_msg_header){15, 16}, none), -1,
		     "an older one is dropped");
	cr_assert_eq(executions, 1);
	close_session(client);
}

Test(rpc_wire, unknown_sessions_are_told_why)
{
	struct uroce_rpc_client *client = open_session();
	struct request request = {client->header, {99, 16}};
	struct rpc_hello hello = {{RPC_VERSION + 1, RPC_HELLO, .token = 5}};
	const struct rpc_hello_reply *reply;

	request.header.token++;
	cr_assert_eq(exchange(client, &request, sizeof(request))->kind, RPC_RESET);
	reply = (const void *)exchange(client, &hello, sizeof(hello));
	cr_assert(reply->error == EPROTONOSUPPORT && strstr(reply->reason, "version 1"));
	hello.header.version = RPC_VERSION;
	reply = (const void *)exchange(client, &hello, sizeof(hello) - 1);
	cr_assert(reply->error == EPROTO && reply->header.token == 5);
	cr_assert_eq(executions, 0);
	cr_assert_eq(uroce_rpc_server_stats(cluster.rpc_servers[0])->clients, 1);
	close_session(client);
}

Test(rpc_wire, mangled_packets_harm_no_other_client)
{
	struct uroce_rpc_client *client = open_session();
	struct uroce_rng rng = {1};

	for (uint64_t i = 0; i < 20000; i++) {
		union {
			struct request request;
			struct rpc_hello hello;
			uint8_t bytes[128];
		} packet = {
			{client->header, {i + 10, i % 3 ? 16 : RPC_INDIRECT, i % 4}, {8, 0, 8}}};

		if (i % 50 == 0)
			packet.hello =
				(struct rpc_hello){{RPC_VERSION, RPC_HELLO, .token = i % 900},
						   {i / 50 % 8, IBV_MTU_1024, 1},
						   2};
		for (int flips = 0; flips < 3; flips++)
			packet.bytes[uroce_rng_below(&rng, 64)] = uroce_rng_next(&rng);
		/* An RPC_CLOSE, or a high `done_below`, would end the test early. */
		if (packet.request.header.kind == RPC_CLOSE)
			continue;
		packet.request.header.done_below = 0;
		packet.request.msg.number = i + 10;
		exchange(client, &packet, i % 7 == 0 ? 2 + uroce_rng_below(&rng, 126) : 64);
	}
	cr_assert_gt(executions, 1000);
	cr_assert_eq(cluster.server_error, 0);
	MUST(uroce_rpc_call(
		     add_rpc_client((struct uroce_rpc_client_conf){.transport = UROCE_RPC_RC}),
		     &(struct uroce_rpc_call){0}, NULL, &(uint32_t){0}) == 0);
	close_session(client);
}

static uint8_t old_reply[UROCE_MAX_FRAME];
static struct uroce_frame old_frame = {old_reply};

static void
capture_reply(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	if (from == cluster.hosts[SERVER] && memmem(frame->data, frame->len, "old!", 4) != NULL)
		memcpy(old_reply, frame->data, old_frame.len = frame->len);
}

static void
keep_reply(void *arg, int error, const void *reply, uint32_t len)
{
	MUST(error == 0);
	memcpy(arg, reply, len);
}

Test(rpc_wire, an_earlier_sessions_reply_is_not_taken_for_a_new_one)
{
	struct uroce_rpc_client *client = open_session();
	char text[5] = "";
	struct uroce_rpc_call call = {0, "old!", .len = 4, .done = keep_reply, .arg = text};
	uint64_t number = client->last_number;

	uroce_sim_set_tap(cluster.sim, capture_reply, NULL);
	MUST(uroce_rpc_call(client, &call, text, &(uint32_t){4}) == 0 && old_frame.len != 0);
	uroce_rpc_close_client_session(client);
	MUST(uroce_rpc_call(client, &(struct uroce_rpc_call){0}, NULL, &(uint32_t){0}) == 0);
	/*
	 * The same QP, slot and number, as after the client's own restart: only the token differs.
	 */
	client->last_number = number;
	call.data = "new!";
	text[0] = '\0';
	MUST(uroce_rpc_start(client, &call) == 0);
	uroce_rpc_client_poll(client);
	uroce_sim_inject(cluster.hosts[CLIENT], &old_frame);
	uroce_sim_run(cluster.sim, 100 * UROCE_US);
	cr_assert_gt(uroce_rpc_client_poll(client), 0);
	cr_assert_str_eq(text, "");
	client->slots[0].done = NULL;
	close_session(client);
}
