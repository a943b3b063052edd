/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager as its programs see it, between two simulated devices. */
#include "cm_pair.h"
#include "verbs/objects.h"

TestSuite(cm, .timeout = 120);

Test(cm, a_connection_is_made_and_ended_exactly_once_on_a_bad_network)
{
	for (uint64_t seed = 0; seed < 300; seed++) {
		start(seed, SPACE_TCP, (struct uroce_faults){0.15, 0.2, 0.2, 0.05});
		connect_both();
		/* By one end, by the other, and by both at once. */
		if (seed % 3 != 0)
			step(&client, UROCE_CM_DO_DISCONNECT, "");
		if (seed % 3 != 1)
			step(&server, UROCE_CM_DO_DISCONNECT, "");
		for (int i = 0; i < 2; i++) {
			cr_assert_eq(next_event(i ? &server : &client), UROCE_CM_DISCONNECTED,
				     "seed %d", (int)seed);
			cr_assert_eq(next_event(i ? &server : &client), UROCE_CM_TIMEWAIT_EXIT);
		}
		cr_assert(next_event(&client) == NO_EVENT && next_event(&server) == NO_EVENT,
			  "seed %d", (int)seed);
		stop();
	}
}

Test(cm, a_rej_carries_its_reason_and_its_data)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	step(&server, UROCE_CM_DO_REJECT, "busy");
	cr_assert(next_event(&client) == UROCE_CM_REJECTED &&
		  client.info.status == UROCE_REJ_CONSUMER_DEFINED);
	cr_assert_str_eq((char *)client.info.reject_data, "busy");
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&server, UROCE_CM_DO_DESTROY, "");
	step(&client, UROCE_CM_DO_CONNECT, "");
	cr_assert(next_event(&client) == UROCE_CM_REJECTED &&
		  client.info.status == UROCE_REJ_INVALID_SERVICE_ID);
	stop();
}

Test(cm, a_listener_that_is_a_moment_late_is_still_reached)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&server, UROCE_CM_DO_DESTROY, "");
	step(&client, UROCE_CM_DO_CONNECT, "");
	uroce_sim_run(sim, 20 * UROCE_MS);
	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	act(&server, server.id, UROCE_CM_DO_BIND, 0, (struct uroce_cm_info){.local.port = PORT});
	step(&server, UROCE_CM_DO_LISTEN, "");
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
	stop();
}

Test(cm, a_silent_peer_is_unreachable_but_a_slow_one_is_waited_for)
{
	start(1, SPACE_TCP, (struct uroce_faults){.loss = 1});
	step(&client, UROCE_CM_DO_CONNECT, "");
	cr_assert_eq(next_event(&client), NO_EVENT);
	cr_assert(next_event(&client) == UROCE_CM_UNREACHABLE && client.info.status == -ETIMEDOUT);
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	cr_assert_eq(next_event(&client), NO_EVENT);
	step(&server, UROCE_CM_DO_ACCEPT, "");
	cr_assert_eq(next_event(&client), UROCE_CM_CONNECT_RESPONSE);
	stop();
}

Test(cm, a_peer_that_never_decides_is_given_up_on)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	uroce_sim_run(sim, 60 * UROCE_SECOND);
	cr_assert_eq(next_event(&client), UROCE_CM_UNREACHABLE);
	stop();
}

Test(cm, a_request_keeps_its_data_when_a_rejection_overtakes_its_reader)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&client, UROCE_CM_DO_CONNECT, "hello");
	step(&client, UROCE_CM_DO_DESTROY, "");
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
	cr_assert_str_eq((char *)server.info.params.private_data, "hello");
	cr_assert_eq(next_event(&server), UROCE_CM_REJECTED);
	stop();
}

Test(cm, an_id_that_goes_tells_its_peer)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	step(&client, UROCE_CM_DO_DESTROY, "");
	cr_assert(next_event(&server) == UROCE_CM_REJECTED &&
		  server.info.status == UROCE_REJ_TIMEOUT);
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	connect_both();
	cr_assert_eq(uroce_close_device(client.context), 0);
	client.context = uroce_sim_open(client.host, 0, NULL);
	cr_assert_eq(next_event(&server), UROCE_CM_DISCONNECTED);
	stop();
}

Test(cm, a_datagram_service_is_resolved_under_loss)
{
	for (uint64_t seed = 0; seed < 50; seed++) {
		start(seed, UROCE_CM_PS_UDP, (struct uroce_faults){.loss = 0.2});
		request();
		step(&server, seed % 4 < 2 ? UROCE_CM_DO_ACCEPT : UROCE_CM_DO_REJECT, "");
		cr_assert_eq(next_event(&client),
			     seed % 4 < 2 ? UROCE_CM_ESTABLISHED : UROCE_CM_UNREACHABLE);
		cr_assert(seed % 4 < 2 ? client.info.params.qpn == 0x22
				       : client.info.status == UROCE_SIDR_REJECT);
		stop();
	}
}

Test(cm, wrong_calls_are_refused)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_CONNECT, 0,
			 (struct uroce_cm_info){.params.private_len = 57}),
		     EINVAL);
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_ACCEPT, 0, (struct uroce_cm_info){0}),
		     EINVAL);
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_DISCONNECT, 0, (struct uroce_cm_info){0}),
		     EINVAL);
	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	cr_assert_eq(act(&server, server.id, UROCE_CM_DO_BIND, 0,
			 (struct uroce_cm_info){.local = {server.gid, PORT}}),
		     EADDRINUSE);
	stop();
}

Test(cm, a_full_backlog_delays_a_connection_and_does_not_fail_it)
{
	uint32_t second;

	start(1, SPACE_TCP, (struct uroce_faults){0});
	cr_assert_eq(act(&server, listener, UROCE_CM_DO_LISTEN, 1, (struct uroce_cm_info){0}), 0);
	step(&client, UROCE_CM_DO_CONNECT, "first");
	act(&client, 0, UROCE_CM_DO_CREATE, SPACE_TCP, client.info);
	second = client.id;
	step(&client, UROCE_CM_DO_BIND, "");
	step(&client, UROCE_CM_DO_CONNECT, "second");
	cr_assert_eq(next_event(&client), NO_EVENT);

	/* Reading the first request makes room, which the second finds when it is sent again. */
	cr_assert_eq(event_within(&server, 0), UROCE_CM_CONNECT_REQUEST);
	cr_assert_str_eq((char *)server.info.params.private_data, "first");
	cr_assert_eq(event_within(&server, 0), NO_EVENT);
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
	cr_assert_str_eq((char *)server.info.params.private_data, "second");
	step(&server, UROCE_CM_DO_ACCEPT, "");
	cr_assert(next_event(&client) == UROCE_CM_CONNECT_RESPONSE && client.id == second);
	stop();
}

Test(cm, communication_ids_differ_between_two_starts_and_do_not_count_up)
{
	uint32_t first[2];

	for (unsigned int run = 0; run < 2; run++) {
		start(run, SPACE_TCP, (struct uroce_faults){0});
		first[run] = client.id;
		cr_assert_eq(act(&client, 0, UROCE_CM_DO_CREATE, SPACE_TCP, client.info), 0);
		cr_assert_gt(llabs((long long)client.id - first[run]), 1000);
		stop();
	}
	cr_assert_neq(first[0], first[1]);
}

#define RESOLVE_TIMEOUT_MS 2000

/* Stands in for the client's neighbour table. */
static struct {
	int result;
	unsigned int lookups;
} neighbour;

static int
look_up(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	uint8_t mac[UROCE_MAC_LEN])
{
	cr_assert(uroce_gid_equal(dest, &server.gid));
	neighbour.lookups++;
	memcpy(mac, server.host->device->conf.mac, UROCE_MAC_LEN);
	return neighbour.result;
}

/* Has the client resolve an address that does not answer yet. */
static void
begin_resolving(void)
{
	client.host->device->conf.resolve = look_up;
	neighbour.result = EINPROGRESS;
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_RESOLVE, RESOLVE_TIMEOUT_MS,
			 (struct uroce_cm_info){.remote = {server.gid, PORT}}),
		     0);
	cr_assert_eq(client.info.status, -EINPROGRESS);
}

Test(cm, resolving_ends_at_its_timeout_and_can_be_tried_again)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	begin_resolving();
	cr_assert_eq(event_within(&client, (RESOLVE_TIMEOUT_MS - 1) * UROCE_MS), NO_EVENT);
	cr_assert_eq(event_within(&client, 100 * UROCE_MS), UROCE_CM_ADDR_ERROR);
	cr_assert_eq(client.info.status, -ETIMEDOUT);
	cr_assert_eq(next_event(&client), NO_EVENT);

	begin_resolving();
	cr_assert_eq(event_within(&client, UROCE_SECOND), NO_EVENT);
	neighbour.result = 0;
	cr_assert_eq(event_within(&client, 100 * UROCE_MS), UROCE_CM_ADDR_RESOLVED);
	cr_assert_eq(client.info.status, 0);
	connect_both();
	stop();
}

Test(cm, resolving_ends_early_when_there_is_no_route)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	begin_resolving();
	neighbour.result = ENETUNREACH;
	cr_assert_eq(event_within(&client, 100 * UROCE_MS), UROCE_CM_ADDR_ERROR);
	cr_assert_eq(client.info.status, -ENETUNREACH);
	stop();
}

Test(cm, an_id_that_is_destroyed_while_it_resolves_is_gone_at_once)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	begin_resolving();
	uroce_sim_run(sim, 10 * UROCE_MS);
	cr_assert_gt(neighbour.lookups, 1);
	step(&client, UROCE_CM_DO_DESTROY, "");
	cr_assert_eq(client.host->device->lanes[0].cm->ids.count, 0);
	neighbour.lookups = 0;
	cr_assert_eq(next_event(&client), NO_EVENT);
	cr_assert_eq(neighbour.lookups, 0);
	stop();
}
