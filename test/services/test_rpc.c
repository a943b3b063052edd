/* SPDX-License-Identifier: BSD-3-Clause */

/* Calls between the library's own client and server. */
#include "cluster.h"

enum {
	ECHO,
	GROW, /* replies with as much noise as it is asked for */
	HOLD, /* answers when the test says so */
	MAX_IDS = 1 << 16,
};

static struct {
	uint8_t executions[MAX_IDS]; /* of requests that start with an id */
	unsigned int largest_batch, most_clients_in_a_batch;
	struct uroce_rpc_request *held[4 * UROCE_RPC_MAX_CREDITS];
	unsigned int held_count;
} seen;

static uint8_t reply[UROCE_RPC_MAX_MESSAGE];

static void
echo(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	unsigned int clients = 0;

	seen.largest_batch = UROCE_MAX(seen.largest_batch, count);
	for (unsigned int i = 0; i < count; i++)
		clients += i == 0 || requests[i]->client != requests[i - 1]->client;
	seen.most_clients_in_a_batch = UROCE_MAX(seen.most_clients_in_a_batch, clients);
	for (unsigned int i = 0; i < count; i++) {
		if (requests[i]->len >= sizeof(uint16_t))
			seen.executions[*(const uint16_t *)requests[i]->data]++;
		uroce_rpc_reply(requests[i], requests[i]->data, requests[i]->len);
	}
}

static void
grow(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		uint32_t len = *(const uint32_t *)requests[i]->data;

		uroce_rpc_reply(requests[i], noise(len, UROCE_MIN(len, UROCE_RPC_MAX_MESSAGE)),
				len);
	}
}

static void
hold(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		seen.held[seen.held_count++] = requests[i];
}

static void
release_held(void)
{
	for (; seen.held_count != 0; seen.held_count--) {
		struct uroce_rpc_request *request = seen.held[seen.held_count - 1];

		uroce_rpc_reply(request, request->data, request->len);
	}
}

static const struct uroce_rpc_server_stats *
serve(struct uroce_rpc_server_conf conf)
{
	int lane = conf.sibling != NULL;
	struct uroce_rpc_server *server;

	conf.port = lane == 0 ? SERVICE : 0;
	server = uroce_rpc_server_create(lane ? cluster.second_lane : cluster.fabrics[SERVER],
					 &conf);
	MUST(server != NULL && uroce_rpc_register(server, ECHO, echo, NULL) == 0 &&
	     uroce_rpc_register(server, GROW, grow, NULL) == 0 &&
	     uroce_rpc_register(server, HOLD, hold, NULL) == 0);
	return uroce_rpc_server_stats(cluster.rpc_servers[lane] = server);
}

#define SERVE(...) serve((struct uroce_rpc_server_conf){.port = 0, __VA_ARGS__})
#define CLIENT_OF(...) add_rpc_client((struct uroce_rpc_client_conf){.port = 0, __VA_ARGS__})

static int
call(struct uroce_rpc_client *client, uint16_t handler, const void *data, uint32_t len)
{
	uint32_t room = sizeof(reply);
	int error = uroce_rpc_call(client, &(struct uroce_rpc_call){handler, data, .len = len},
				   reply, &room);

	if (error == 0 && handler == ECHO)
		MUST(room == len && memcmp(reply, data, len) == 0);
	if (error == 0 && handler == GROW)
		MUST(room == *(const uint32_t *)data &&
		     memcmp(reply, noise(room, room), room) == 0);
	return error;
}

struct tally {
	unsigned int good, failed;
	int error;
};

/* Requests are an id, and then noise that is seeded by their length. */
static void
count_reply(void *arg, int error, const void *bytes, uint32_t len)
{
	struct tally *tally = arg;

	if (error == 0 && len > 2)
		MUST(memcmp((const uint8_t *)bytes + 2, noise(len, len), len - 2) == 0);
	tally->good += error == 0;
	tally->failed += error != 0;
	tally->error = error != 0 ? error : tally->error;
}

static int
start(struct uroce_rpc_client *client, uint16_t handler, uint16_t id, uint32_t len,
      struct tally *tally)
{
	return uroce_rpc_start(client, &(struct uroce_rpc_call){handler, &id, noise(len, len), 2,
								len - 2, 0, count_reply, tally});
}

Test(rpc, every_awkward_length_each_way_on_every_transport)
{
	static const uint32_t lengths[] = {
		0,    1,    7,	   8,	  63,	 64,	  65,
		216,  217,  984,   985,	  4056,	 4057,	  4096,
		8152, 8153, 65536, 65537, 99999, 1 << 20, UROCE_RPC_MAX_MESSAGE};
	static const uint32_t mtus[] = {256, 1024, 4096};

	for (int i = 0; i < 9; i++) {
		struct uroce_rpc_client *client;

		cluster_open(i, mtus[i / 3]);
		SERVE(.receive_size = i / 3 == 1 ? 8192 : 0);
		client = CLIENT_OF(.transport = transports[i % 3]);
		for (size_t at = 0; at < UROCE_DIM(lengths); at++) {
			MUST(call(client, GROW, &lengths[at], sizeof(*lengths)) == 0);
			MUST(call(client, ECHO, noise(at, lengths[at]), lengths[at]) == 0);
		}
		cr_assert_eq(uroce_rpc_client_stats(client)->sessions, 1);
		cluster_close();
	}
}

Test(rpc, each_request_executes_once_under_every_fault)
{
	for (int i = 0; i < 6; i++) {
		const struct uroce_rpc_server_stats *stats;
		struct uroce_rpc_client *client;
		struct uroce_rng rng = {i};
		struct tally tally = {0};
		const unsigned int total = 5000;

		memset(&seen, 0, sizeof(seen));
		cluster_open(i, 1024);
		cluster_set_faults((struct uroce_faults){0.05, 0.05, 0.05, 0.05});
		stats = SERVE();
		client = CLIENT_OF(.transport = transports[i % 3], .credits = i < 3 ? 4 : 100);
		for (unsigned int id = 0; id < total; id++) {
			uint32_t len = 2 + uroce_rng_below(&rng, id % 200 == 0 ? 100000 : 300);

			RUN_UNTIL(start(client, ECHO, id, len, &tally) == 0);
		}
		RUN_UNTIL(tally.good + tally.failed == total);
		cluster_run_ms(20);
		cr_assert_eq(tally.good, total, "%s", strerror(tally.error));
		for (unsigned int id = 0; id < total; id++)
			MUST(seen.executions[id] == 1);
		cr_assert_eq(stats->duplicates != 0, transports[i % 3] == UROCE_RPC_UD);
		cluster_close();
	}
}

Test(rpc, a_batch_spans_clients_and_a_lone_request_never_waits)
{
	const struct uroce_rpc_server_stats *stats;
	struct tally tally = {0};
	uint64_t before_ns, batches, packets[2];

	cluster_open(1, 4096);
	stats = SERVE();
	for (int i = 0; i < 6; i++)
		MUST(call(CLIENT_OF(.transport = transports[i % 3]), ECHO, "", 0) == 0);
	before_ns = uroce_sim_now(cluster.sim);
	MUST(call(cluster.rpc_clients[0], ECHO, "", 0) == 0);
	/* Four links of 2 us. */
	cr_assert_lt(uroce_sim_now(cluster.sim) - before_ns, 9 * UROCE_US);
	cr_assert_eq(seen.largest_batch, 1);

	batches = stats->batches;
	cluster.step_ns = 50 * UROCE_US;
	for (int i = 0; i < 6 * 30; i++)
		MUST(start(cluster.rpc_clients[i % 6], ECHO, i, 20, &tally) == 0);
	uroce_query_counter(cluster.fabrics[SERVER]->context, "rx_packets", &packets[0]);
	cluster_step();
	cluster_step();
	uroce_query_counter(cluster.fabrics[SERVER]->context, "rx_packets", &packets[1]);
	RUN_UNTIL(tally.good == 6 * 30);
	cr_assert_eq(packets[1] - packets[0], 6, "a client's 30 requests share a packet");
	cr_assert_eq(stats->batches - batches, 1);
	cr_assert(seen.largest_batch == 6 * 30 && seen.most_clients_in_a_batch == 6);
	cluster_close();
}

Test(rpc, credits_bound_a_client_and_held_requests_keep_their_bytes)
{
	for (int i = 0; i < 3; i++) {
		struct uroce_rpc_client *client, *other;
		struct tally tally = {0};

		cluster_open(1, 4096);
		SERVE();
		client = CLIENT_OF(.transport = transports[i], .credits = 8);
		other = CLIENT_OF(.transport = transports[i]);
		for (int id = 0; id < 8; id++)
			MUST(start(client, HOLD, id, id % 2 ? 100 + id : 100000 + id, &tally) == 0);
		ASSERT_FAILS(start(client, HOLD, 8, 10, &tally), EAGAIN, "credits");
		RUN_UNTIL(seen.held_count == 8);
		/* Enough to use every receive buffer again. */
		for (int n = 0; n < 1100; n++)
			MUST(call(other, ECHO, noise(n, 200), 200) == 0);
		cr_assert_eq(seen.held_count, 8);
		release_held();
		RUN_UNTIL(tally.good == 8);
		cluster_close();
	}
}

Test(rpc, a_deadline_ends_a_call_and_its_late_reply_is_not_anothers)
{
	for (int i = 0; i < 3; i++) {
		struct uroce_rpc_client *client;
		struct tally late = {0}, next = {0};
		uint64_t start_ms;

		cluster_open(1, 4096);
		SERVE();
		client = CLIENT_OF(.transport = transports[i], .credits = 1, .timeout_ms = 50);
		MUST(call(client, ECHO, "", 0) == 0);
		start_ms = cluster_ms();
		MUST(start(client, HOLD, 1, 30, &late) == 0);
		RUN_UNTIL(late.failed == 1);
		cr_assert(late.error == ETIMEDOUT && cluster_ms() - start_ms - 50 <= 2);
		cr_assert_eq(start(client, ECHO, 2, 40, &next), EAGAIN);
		cluster_run_ms(5);
		release_held();
		RUN_UNTIL(start(client, ECHO, 2, 40000, &next) == 0);
		RUN_UNTIL(next.good == 1);
		cr_assert(late.good == 0 && late.failed == 1 && seen.executions[2] == i + 1);
		cluster_close();
	}
}

Test(rpc, a_call_that_timed_out_unheard_gives_its_credit_back)
{
	struct uroce_rpc_client *client;

	cluster_open(1, 4096);
	SERVE();
	client = CLIENT_OF(.credits = 1, .timeout_ms = 500);
	MUST(call(client, ECHO, "", 0) == 0);
	uroce_sim_link(cluster.hosts[SERVER])->cut = true;
	ASSERT_FAILS(call(client, ECHO, "\1", 2), ETIMEDOUT, "500 ms");
	uroce_sim_link(cluster.hosts[SERVER])->cut = false;
	MUST(call(client, ECHO, "\2", 2) == 0 && seen.executions[1] == 0);
	cluster_close();
}

Test(rpc, an_old_packet_does_not_hide_that_the_lease_has_ended)
{
	struct uroce_rpc_client *client;

	cluster_open(1, 4096);
	SERVE();
	client = CLIENT_OF();
	cluster.client_count = 0;
	MUST(call(client, ECHO, "", 0) == 0);
	cluster_run_ms(1300);
	/* It sends a ping, whose answer waits through the pause. */
	cr_assert_eq(uroce_rpc_client_poll(client), 1);
	cluster_run_ms(6000);
	MUST(call(client, ECHO, "", 0) == 0 && uroce_rpc_client_stats(client)->sessions == 2);
	cluster.client_count = 1;
	cluster_close();
}

Test(rpc, bad_calls_get_their_reasons)
{
	struct uroce_rpc_client *client;
	uint32_t len = 10;

	cluster_open(1, 4096);
	SERVE(.max_clients = 1);
	client = CLIENT_OF();
	ASSERT_FAILS(call(client, 9, "", 0), ENOSYS, "no handler 9");
	ASSERT_FAILS(call(client, 60000, "", 0), ENOSYS, "no handler 60000");
	ASSERT_FAILS(call(client, ECHO, reply, UROCE_RPC_MAX_MESSAGE + 1), EMSGSIZE, "1114112");
	ASSERT_FAILS(call(client, GROW, &(uint32_t){UROCE_RPC_MAX_MESSAGE + 1}, 4), EMSGSIZE,
		     "reply");
	ASSERT_FAILS(uroce_rpc_call(client, &(struct uroce_rpc_call){ECHO, reply, .len = 11}, reply,
				    &len),
		     EMSGSIZE, "room for 10");
	cr_assert_eq(len, 11);
	ASSERT_FAILS(call(CLIENT_OF(), ECHO, "", 0), EUSERS, "limit of 1 clients");
	ASSERT_FAILS(call(add_rpc_client((struct uroce_rpc_client_conf){.port = 9}), ECHO, "", 0),
		     ECONNREFUSED, "192.0.2.1 port 9: no server listens");
	ASSERT_FAILS(call(CLIENT_OF(.address = "192.0.2.99"), ECHO, "", 0), EHOSTUNREACH,
		     "192.0.2.99");
	ASSERT_FAILS(call(CLIENT_OF(.address = "nowhere"), ECHO, "", 0), EINVAL, "nowhere");
	ASSERT_FAILS(uroce_rpc_register(cluster.rpc_servers[0], ECHO, echo, NULL), EEXIST,
		     "already");
	cr_assert_null(uroce_rpc_server_create(cluster.fabrics[SERVER],
					       &(struct uroce_rpc_server_conf){SERVICE}));
	cr_assert_eq(errno, EADDRINUSE);
	MUST(call(client, ECHO, "still there", 11) == 0);
	cluster_close();
}

Test(rpc, a_client_that_vanishes_is_forgotten_and_one_that_idles_is_not)
{
	for (int i = 0; i < 3; i++) {
		const struct uroce_rpc_server_stats *stats;
		struct uroce_rpc_client *gone, *idle, *asleep;
		struct tally tally = {0};

		cluster_open(1, 4096);
		stats = SERVE();
		idle = CLIENT_OF(.transport = transports[i]);
		gone = CLIENT_OF(.transport = transports[i]);
		asleep = CLIENT_OF(.transport = transports[i]);
		MUST(call(idle, ECHO, "", 0) == 0 && call(asleep, ECHO, noise(1, 9999), 9999) == 0);
		MUST(start(gone, HOLD, 1, 70000, &tally) == 0);
		RUN_UNTIL(seen.held_count == 1);
		uroce_sim_link(cluster.hosts[OTHER_CLIENT])->cut = true;
		cluster.rpc_clients[2] = NULL;
		cluster_run_ms(4900);
		cr_assert_eq(stats->clients, 3);
		cluster_run_ms(500);
		cr_assert(stats->clients == 1 && stats->expired == 2);
		cr_assert_eq(tally.error, ECONNRESET);
		release_held();
		cluster_run_ms(20000);

		uroce_sim_link(cluster.hosts[OTHER_CLIENT])->cut = false;
		cluster.rpc_clients[2] = asleep;
		for (int n = 0; n < 3; n++)
			MUST(call(cluster.rpc_clients[n], ECHO, noise(n, 9999), 9999) == 0);
		cr_assert_eq(uroce_rpc_client_stats(idle)->sessions, 1);
		cr_assert_eq(uroce_rpc_client_stats(asleep)->sessions, 2);
		uroce_rpc_client_destroy(idle);
		cluster.rpc_clients[0] = NULL;
		cluster_run_ms(2);
		cr_assert_eq(stats->clients, 2, "a goodbye needs no lease");
		cluster_close();
	}
}

Test(rpc, a_restart_is_noticed)
{
	for (int i = 0; i < 6; i++) {
		struct uroce_rpc_client *client;
		struct tally tally = {0};

		cluster_open(1, 4096);
		SERVE();
		client = CLIENT_OF(.transport = transports[i % 3]);
		MUST(call(client, ECHO, "", 0) == 0);
		if (i < 3) {
			MUST(start(client, HOLD, 1, 10, &tally) == 0);
			RUN_UNTIL(seen.held_count == 1);
			seen.held_count = 0;
		}
		uroce_rpc_server_destroy(cluster.rpc_servers[0]);
		SERVE();
		cluster_run_ms(7000);
		cr_assert_eq(tally.error, i < 3 ? ECONNRESET : 0);
		ASSERT_FAILS(call(client, ECHO, "ab", 2), ESTALE, "restarted");
		cr_assert_eq(uroce_rpc_server_stats(cluster.rpc_servers[0])->requests, 0);
		MUST(call(client, ECHO, "ab", 2) == 0);
		cluster_close();
	}
}

Test(rpc, overload_is_refused_and_passes)
{
	struct uroce_rpc_client *client;
	struct tally tally = {0};
	uint32_t len = 1 << 20;

	cluster_open(1, 4096);
	SERVE(.memory = 3 << 20);
	client = CLIENT_OF(.transport = UROCE_RPC_RC);
	for (int id = 0; id < 10; id++)
		MUST(start(client, HOLD, id, len, &tally) == 0);
	RUN_UNTIL(seen.held_count != 0);
	cluster_run_ms(100);
	/* The staging buffer, of which held requests keep their part, pushes back first. */
	cr_assert_eq(seen.held_count, 4);
	ASSERT_FAILS(call(CLIENT_OF(), ECHO, "", 0), ENOBUFS, "overloaded");
	while (tally.good + tally.failed < 10) {
		release_held();
		cluster_step();
	}
	cr_assert(tally.failed != 0 && tally.error == ENOBUFS);
	cluster_run_ms(2000);
	for (int i = 0; i < 20; i++)
		MUST(call(cluster.rpc_clients[0], GROW, &len, sizeof(len)) == 0);
	cluster_close();
}

Test(rpc, a_request_that_finds_no_memory_is_refused_before_its_handler_sees_it)
{
	static const uint32_t lengths[] = {2, 100, 3000, 8000, 100000};

	for (size_t i = 0; i < 3 * UROCE_DIM(lengths); i++) {
		uint32_t len = lengths[i / 3];
		struct uroce_rpc_client *client;
		struct tally tally = {0};

		cluster_open(1, 4096);
		SERVE(.receive_size = 8192);
		client = CLIENT_OF(.transport = transports[i % 3], .credits = 1);
		/* The session now has all its parts. */
		MUST(call(client, ECHO, noise(1, 9000), 9000) == 0);
		cluster.allocation_failure = 1;
		RUN_UNTIL(start(client, HOLD, 1, len, &tally) == 0);
		RUN_UNTIL(tally.failed == 1);
		cr_assert(tally.error == ENOBUFS && seen.held_count == 0);
		cluster.allocation_failure = 0;
		RUN_UNTIL(start(client, HOLD, 2, len, &tally) == 0);
		RUN_UNTIL(seen.held_count == 1);
		release_held();
		RUN_UNTIL(tally.good == 1);
		cluster_close();
	}
}

static struct tally tallies[1000];

static void
call_again(void *arg, int error, const void *bytes, uint32_t len)
{
	struct tally *tally = arg;

	count_reply(arg, error, bytes, len);
	if (error == 0)
		uroce_rpc_start(cluster.rpc_clients[tally - tallies],
				&(struct uroce_rpc_call){ECHO, .done = call_again, .arg = arg});
}

Test(rpc, a_thousand_clients_share_two_lcores_and_none_starves)
{
	const struct uroce_rpc_server_stats *stats[2];
	unsigned int least = UINT32_MAX, most = 0;

	cluster_open(1, 4096);
	stats[0] = SERVE();
	stats[1] = SERVE(.sibling = cluster.rpc_servers[0]);
	for (int i = 0; i < 1000; i++)
		MUST(call(CLIENT_OF(.transport = transports[i % 10 < 8 ? 0 : i % 10 - 7],
				    .credits = 16),
			  ECHO, "", 0) == 0);
	cr_assert(stats[0]->clients == 500 && stats[1]->clients == 500);
	cluster.step_ns = 50 * UROCE_US;
	/* One in four asks for sixteen times as much as the others. */
	for (int i = 0; i < 1000; i++)
		for (int n = 0; n < (i % 4 == 0 ? 16 : 1); n++)
			call_again(&tallies[i], 0, NULL, 0);
	memset(tallies, 0, sizeof(tallies));
	cluster_run_ms(100);
	for (int i = 0; i < 1000; i++) {
		MUST(tallies[i].failed == 0);
		least = UROCE_MIN(least, tallies[i].good);
		most = UROCE_MAX(most, tallies[i].good);
	}
	cr_assert(least >= 30 && most <= 5 * least, "from %u to %u calls", least, most);
	cluster_close();
}
