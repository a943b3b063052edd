/* SPDX-License-Identifier: BSD-3-Clause */

#include "cm_pair.h"

#include "verbs/objects.h"

struct uroce_sim *sim;
struct side client, server;
uint32_t listener;

int
act(struct side *side, uint32_t id, enum uroce_cm_action action, uint32_t value,
    struct uroce_cm_info info)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id,
		.cm = {action, uroce_user_channel(side->channel)->base.handle, value, info}};
	struct uroce_reply reply;
	int error = uroce_call(side->context, &command, &reply);

	side->info = reply.cm;
	if (action == UROCE_CM_DO_CREATE)
		side->id = reply.handle;
	return error;
}

void
step(struct side *side, enum uroce_cm_action action, const char *text)
{
	struct uroce_cm_info info = {.local.gid = side->gid,
				     .remote = {server.gid, PORT},
				     .params = {.qpn = side == &client ? 0x11 : 0x22,
						.psn = 0xabcdef,
						.mtu = IBV_MTU_1024,
						.private_len = strlen(text)}};

	memcpy(info.params.private_data, text, strlen(text));
	cr_assert_eq(act(side, side->id, action, 0, info), 0, "%s", uroce_last_error());
}

unsigned int
event_within(struct side *side, uint64_t duration_ns)
{
	uint64_t until_ns = uroce_sim_now(sim) + duration_ns;
	struct uroce_event event;

	while (uroce_events_poll(uroce_user_channel(side->channel)->events, &event) != 0)
		if (!uroce_sim_step(sim, until_ns))
			return NO_EVENT;
	side->id = event.cookie;
	step(side, UROCE_CM_DO_QUERY, "");
	return event.type;
}

unsigned int
next_event(struct side *side)
{
	return event_within(side, 60 * UROCE_SECOND);
}

void
open_side(struct side *side, const char *address, struct uroce_faults faults)
{
	side->host = uroce_sim_add_host(
		sim, &(struct uroce_sim_host_conf){.addresses = address,
						   .link = {.delay_ns = 1000,
							    .faults = faults,
							    .reorder_ns = 700 * UROCE_MS}});
	side->context = uroce_sim_open(side->host, 0, NULL);
	side->channel = uroce_create_comp_channel(side->context);
	uroce_query_gid(side->context, 1, 0, &side->gid);
}

void
create_ids(uint32_t space)
{
	act(&server, 0, UROCE_CM_DO_CREATE, space, server.info);
	listener = server.id;
	cr_assert_eq(act(&server, listener, UROCE_CM_DO_BIND, 0,
			 (struct uroce_cm_info){.local.port = PORT}),
		     0);
	step(&server, UROCE_CM_DO_LISTEN, "");
	act(&client, 0, UROCE_CM_DO_CREATE, space, client.info);
	step(&client, UROCE_CM_DO_BIND, "");
}

void
start(uint64_t seed, uint32_t space, struct uroce_faults faults)
{
	sim = uroce_sim_create(seed);
	open_side(&client, seed % 2 ? "192.0.2.1" : "fd00::1", faults);
	open_side(&server, seed % 2 ? "192.0.2.2" : "fd00::2", faults);
	create_ids(space);
}

void
stop(void)
{
	cr_assert(uroce_close_device(client.context) == 0 &&
		  uroce_close_device(server.context) == 0);
	uroce_sim_run(sim, 80 * UROCE_SECOND);
	cr_assert_not(uroce_sim_step(sim, UROCE_NEVER));
	uroce_sim_destroy(sim);
}

void
request(void)
{
	step(&client, UROCE_CM_DO_CONNECT, "hello");
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
	cr_assert(server.info.listener == listener && server.info.local.port == PORT &&
		  uroce_gid_equal(&server.info.remote.gid, &client.gid));
	cr_assert_str_eq((char *)server.info.params.private_data, "hello");
}

void
connect_both(void)
{
	request();
	cr_assert(server.info.params.qpn == 0x11 && server.info.params.psn == 0xabcdef &&
		  server.info.params.private_len == 56);
	step(&server, UROCE_CM_DO_ACCEPT, "welcome");
	cr_assert_eq(next_event(&client), UROCE_CM_CONNECT_RESPONSE);
	cr_assert(client.info.params.qpn == 0x22 &&
		  strcmp((char *)client.info.params.private_data, "welcome") == 0);
	step(&client, UROCE_CM_DO_ESTABLISH, "");
	cr_assert_eq(next_event(&server), UROCE_CM_ESTABLISHED);
}
