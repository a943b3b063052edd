/* SPDX-License-Identifier: BSD-3-Clause */

/* The store through its client, with the values on the server and on a passive host. */
#include "cluster.h"
#include "kv/store.h"

static uint8_t got[UROCE_KV_MAX_VALUE];
static struct uroce_kv_client *client;
static struct uroce_kv_item item;

static void
open_store(bool on_host, struct uroce_kv_store_conf conf, enum uroce_rpc_transport transport)
{
	cluster_open(1, 1024);
	if (on_host) {
		start_host(conf.memory != 0 ? conf.memory : 64 << 20);
		conf.host = HOST_ADDRESS;
	}
	start_store(conf, 1);
	client = add_kv_client((struct uroce_rpc_client_conf){.transport = transport});
}

#define OPEN(on_host, ...) \
	open_store(on_host, (struct uroce_kv_store_conf){.host = NULL, __VA_ARGS__}, UROCE_RPC_UD)

static int
run(enum uroce_kv_kind kind, const char *key, const void *value, uint32_t len, uint64_t version)
{
	item = (struct uroce_kv_item){key, strlen(key), value != NULL ? (void *)value : got,
				      len, sizeof(got), version};
	return uroce_kv_run(client, kind, &item, 1);
}

#define PUT(key, text) run(UROCE_KV_PUT, key, text, strlen(text), 0)
#define GET(key) run(UROCE_KV_GET, key, NULL, 0, 0)
#define READ(key) run(UROCE_KV_READ, key, NULL, 0, 0)
#define IS(text) (item.len == strlen(text) && memcmp(got, text, item.len) == 0)

Test(kv, any_bytes_of_any_length)
{
	static const uint32_t key_lens[] = {0, 1, 8, 23, 24, 25, 39, 40, 41, 255};
	static const uint32_t lens[] = {0, 1, 15, 16, 17, 32, 33, 40, 41, 5000, UROCE_KV_MAX_VALUE};

	for (int i = 0; i < 4; i++) {
		open_store(i == 3, (struct uroce_kv_store_conf){100}, transports[i % 3]);
		for (size_t n = 0; n < UROCE_DIM(key_lens) * UROCE_DIM(lens); n++) {
			uint32_t len = lens[n / UROCE_DIM(key_lens)];
			uint8_t key[UROCE_KV_MAX_KEY] = {0};

			if (len == UROCE_KV_MAX_VALUE && n % 3 != 1)
				continue;
			item = (struct uroce_kv_item){key, key_lens[n % UROCE_DIM(key_lens)],
						      noise(n, len), len, len};
			MUST(uroce_kv_run(client, UROCE_KV_PUT, &item, 1) == 0);
			item.value = got;
			for (int kind = UROCE_KV_GET; kind <= (i == 3 ? 0 : UROCE_KV_READ);
			     kind++) {
				memset(got, 0, len);
				MUST(uroce_kv_run(client, kind, &item, 1) == 0);
				MUST(item.len == len && memcmp(got, noise(n, len), len) == 0);
			}
		}
		cr_assert_eq(uroce_kv_server_stats(cluster.kv_servers[0])->keys,
			     UROCE_DIM(key_lens));
		cr_assert_eq(uroce_kv_client_stats(client)->fallbacks, 0);
		cluster_close();
	}
}

Test(kv, keys_that_differ_only_at_their_ends_are_apart)
{
	char key[64];

	OPEN(false, .keys = 2000);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < 2000; i++) {
			snprintf(key, sizeof(key), "%0*d", i % 2 ? 30 : 60, i);
			if (round == 0)
				MUST(PUT(key, key + 24) == 0);
			else if (round == 1)
				MUST(READ(key) == 0 && IS(key + 24) && GET(key) == 0 &&
				     IS(key + 24));
			else
				MUST(run(UROCE_KV_DELETE, key, NULL, 0, 0) == 0 &&
				     READ(key) == ENOENT);
		}
	}
	cr_assert_eq(uroce_kv_client_stats(client)->fallbacks, 0);
	cluster_close();
}

Test(kv, versions_only_rise_and_decide_swaps)
{
	for (int on_host = 0; on_host < 2; on_host++) {
		uint64_t first, second;

		OPEN(on_host);
		ASSERT_FAILS(GET("k"), ENOENT, "no such key");
		cr_assert_eq(run(UROCE_KV_DELETE, "k", NULL, 0, 0), ENOENT);
		cr_assert(run(UROCE_KV_SWAP, "k", "x", 1, 5) == EEXIST && item.version == 0);
		MUST(run(UROCE_KV_SWAP, "k", "a", 1, 0) == 0);
		first = item.version;
		cr_assert(run(UROCE_KV_SWAP, "k", "x", 1, 0) == EEXIST && item.version == first);
		MUST(run(UROCE_KV_SWAP, "k", "b", 1, first) == 0);
		cr_assert_gt(second = item.version, first);
		cr_assert_eq(run(UROCE_KV_DELETE_IF, "k", NULL, 0, first), EEXIST);
		MUST(GET("k") == 0 && IS("b") && item.version == second);
		MUST(run(UROCE_KV_DELETE_IF, "k", NULL, 0, second) == 0 && GET("k") == ENOENT);
		MUST(PUT("k", "c") == 0 && item.version > second);
		cluster_close();
	}
}

Test(kv, a_multi_get_is_one_request_unless_its_reply_is_too_long)
{
	static struct uroce_kv_item items[UROCE_KV_MAX_ITEMS];
	static uint8_t values[UROCE_KV_MAX_ITEMS][50000], keys[UROCE_KV_MAX_ITEMS];

	for (int i = 0; i < 6; i++) {
		uint32_t len = i % 2 ? sizeof(*values) : 32;
		enum uroce_kv_kind kind = i >= 4 ? UROCE_KV_READ : UROCE_KV_GET;
		const struct uroce_rpc_client_stats *stats;
		uint64_t calls;

		OPEN(i / 2 == 1);
		for (int n = 0; n < UROCE_KV_MAX_ITEMS; n++) {
			keys[n] = n;
			items[n] = (struct uroce_kv_item){&keys[n], 1, noise(n, len), len,
							  len - (n == 9)};
			MUST(n % 10 == 3 || uroce_kv_run(client, UROCE_KV_PUT, &items[n], 1) == 0);
			items[n].value = values[n];
		}
		calls = (stats = uroce_rpc_client_stats(uroce_kv_client_rpc(client)))->calls;
		MUST(uroce_kv_run(client, kind, items, UROCE_KV_MAX_ITEMS) == 0);
		for (int n = 0; n < UROCE_KV_MAX_ITEMS; n++) {
			MUST(items[n].error == (n % 10 == 3 ? ENOENT : n == 9 ? EMSGSIZE : 0));
			MUST(items[n].error != 0 || memcmp(values[n], noise(n, len), len) == 0);
		}
		cr_assert_eq(items[9].len, len);
		cr_assert_eq(stats->calls - calls, kind == UROCE_KV_GET && i % 2 ? 6 : 1);
		cluster_close();
	}
}

Test(kv, a_full_store_refuses_and_loses_nothing)
{
	for (int on_host = 0; on_host < 2; on_host++) {
		OPEN(on_host, .keys = 3, .memory = 8192);
		MUST(PUT("a", "1") == 0 && run(UROCE_KV_PUT, "b", noise(1, 4096), 4096, 0) == 0);
		ASSERT_FAILS(run(UROCE_KV_PUT, "b", noise(2, 5000), 5000, 0), ENOSPC, "8 KiB");
		MUST(PUT("c", "3") == 0);
		/* More often than there is room for, should a refusal keep its extent. */
		for (int i = 0; i < 200; i++)
			ASSERT_FAILS(run(UROCE_KV_PUT, "d", noise(3, 99), 99, 0), ENOSPC,
				     "its 3 keys");
		MUST(GET("b") == 0 && memcmp(got, noise(1, 4096), 4096) == 0);
		for (int i = 0; i < 200; i++)
			MUST(run(UROCE_KV_PUT, "b", noise(i, 1000), 1000, 0) == 0);
		MUST(run(UROCE_KV_DELETE, "c", NULL, 0, 0) == 0 && PUT("d", "4") == 0);
		MUST(GET("a") == 0 && IS("1"));
		cluster_close();
	}
}

static int
ask_raw(const void *request, uint32_t len)
{
	return uroce_rpc_call(uroce_kv_client_rpc(client),
			      &(struct uroce_rpc_call){UROCE_KV_HANDLER, request, .len = len}, got,
			      &(uint32_t){sizeof(got)});
}

Test(kv, malformed_and_oversized_requests_are_refused)
{
	for (int on_host = 0; on_host < 2; on_host++) {
		uint8_t *big = noise(1, UROCE_RPC_MAX_MESSAGE), many[2 + 129] = {KV_GET, 129};
		struct uroce_rng rng = {1};

		OPEN(on_host);
		MUST(PUT("kept", "value") == 0);
		ASSERT_FAILS(ask_raw("", 0), EPROTO, "not one of");
		ASSERT_FAILS(ask_raw("\x09", 1), EPROTO, "not one of");
		ASSERT_FAILS(ask_raw("\x01\x00", 2), EPROTO, "1 to 128");
		ASSERT_FAILS(ask_raw("\x01\x01\x05key", 6), EPROTO, "exactly");
		ASSERT_FAILS(ask_raw("\x01\x01\x02key", 6), EPROTO, "exactly");
		ASSERT_FAILS(ask_raw(many, sizeof(many)), EPROTO, "1 to 128");
		ASSERT_FAILS(ask_raw(&(struct kv_write_request){KV_PUT, .key_len = 1}, 16), EPROTO,
			     "not one of");
		memcpy(big, &(struct kv_write_request){KV_PUT}, sizeof(struct kv_write_request));
		ASSERT_FAILS(ask_raw(big, UROCE_RPC_MAX_MESSAGE), EMSGSIZE, "1048576");
		ASSERT_FAILS(run(UROCE_KV_PUT, "k", big, UROCE_KV_MAX_VALUE + 1, 0), EMSGSIZE,
			     "1048576");
		item.key_len = 256;
		ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_GET, &item, 1), EMSGSIZE, "255");
		ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_PUT, &item, 2), EINVAL, "a write 1");
		for (int i = 0; i < 5000; i++) {
			uint8_t request[40];

			for (size_t at = 0; at < sizeof(request); at++)
				request[at] = uroce_rng_below(&rng, 5);
			MUST(ask_raw(request, i % 41) == 0 || errno == EPROTO);
		}
		MUST(GET("kept") == 0 && IS("value"));
		cluster_close();
	}
}

Test(kv, a_small_record_takes_one_read_and_no_request)
{
	const char *value = "thirty-two bytes of value, here.";
	uint64_t requests;

	OPEN(false);
	MUST(PUT("8 bytes!", value) == 0 && READ("absent") == ENOENT);
	requests = uroce_rpc_server_stats(uroce_kv_server_rpc(cluster.kv_servers[0]))->requests;
	MUST(READ("8 bytes!") == 0 && IS(value));
	cr_assert_eq(uroce_kv_client_stats(client)->reads, 2);
	cr_assert_eq(uroce_rpc_server_stats(uroce_kv_server_rpc(cluster.kv_servers[0]))->requests,
		     requests);
	cluster_close();
}

/* Any one byte is another value's, as if the READ had met a write halfway. */
Test(kv, a_torn_read_is_never_believed)
{
	const struct uroce_kv_client_stats *stats;

	OPEN(false);
	stats = uroce_kv_client_stats(client);
	for (uint32_t len = 30; len < 20000; len *= 17) {
		struct kv_key key = kv_key_of("k", 1, cluster.store->seed);
		struct kv_snapshot snapshot;
		uint8_t *value;

		MUST(run(UROCE_KV_PUT, "k", noise(1, len), len, 0) == 0);
		MUST(kv_store_find(cluster.store, &key, &snapshot));
		value = (uint8_t *)kv_value_in(snapshot.line,
					       kv_snapshot_extent(cluster.store, &snapshot));
		for (uint32_t at = 0; at < len + 8; at += 1 + (at < len - 50 ? len / 40 : 0)) {
			uint8_t *byte = at < len ? value + at
						 : (uint8_t *)&snapshot.line->version + at - len;
			uint64_t fallbacks = stats->fallbacks;

			*byte ^= 1;
			MUST(READ("k") == 0 && stats->fallbacks == fallbacks + 1);
			*byte ^= 1;
			MUST(READ("k") == 0 && stats->fallbacks == fallbacks + 1);
		}
	}
	cluster_close();
}

static void
keep_error(void *arg, int error, const void *bytes, uint32_t len)
{
	*(int *)arg = error;
}

static int
transfer(enum ibv_wr_opcode opcode, const struct kv_layout *layout)
{
	struct uroce_rpc_client *rpc = uroce_kv_client_rpc(client);
	struct uroce_pages pages;
	int error = -1;

	MUST(uroce_pages_map(cluster.fabrics[CLIENT], &pages, 64, IBV_ACCESS_LOCAL_WRITE, false) ==
	     0);
	uroce_rpc_transfer(
		rpc, &(struct uroce_rpc_transfer){opcode,
						  {(uintptr_t)pages.bytes, 64, pages.mr->lkey},
						  layout->addr,
						  layout->rkey,
						  keep_error,
						  &error});
	RUN_UNTIL(error != -1);
	uroce_pages_unmap(cluster.fabrics[CLIENT], &pages);
	return error;
}

Test(kv, the_stores_key_is_read_only_and_rotates_under_traffic)
{
	struct kv_layout old;
	uint64_t sessions;

	OPEN(false);
	MUST(PUT("k", "v") == 0 && ask_raw(&(uint8_t){KV_DESCRIBE}, 1) == 0);
	memcpy(&old, got, sizeof(old));
	cr_assert_eq(transfer(IBV_WR_RDMA_WRITE, &old), ECONNRESET);
	cr_assert_eq(transfer(IBV_WR_RDMA_READ, &old), 0);
	sessions = uroce_rpc_client_stats(uroce_kv_client_rpc(client))->sessions;
	for (uint64_t until_ms = cluster_ms() + 15000; cluster_ms() < until_ms; cluster_run_ms(7)) {
		uroce_kv_rotate_keys(cluster.store);
		MUST(READ("k") == 0 && IS("v"));
	}
	cr_assert_geq(uroce_kv_server_stats(cluster.kv_servers[0])->rotations, 4);
	cr_assert_eq(uroce_kv_client_stats(client)->fallbacks, 0);
	cr_assert_eq(uroce_rpc_client_stats(uroce_kv_client_rpc(client))->sessions, sessions);
	cr_assert_eq(transfer(IBV_WR_RDMA_READ, &old), ECONNRESET);
	MUST(READ("k") == 0 && IS("v"));
	cluster_close();
}

Test(kv, a_restart_is_told_once_and_old_versions_are_void)
{
	for (int i = 0; i < 4; i++) {
		enum uroce_kv_kind kind = i % 2 ? UROCE_KV_READ : UROCE_KV_GET;
		uint64_t version;
		int error;

		OPEN(false);
		MUST(PUT("k", "v") == 0 && READ("k") == 0);
		version = item.version;
		stop_store();
		start_store((struct uroce_kv_store_conf){0}, 1);
		cluster_run_ms(i < 2 ? 0 : 10000);
		error = run(kind, "k", NULL, 0, 0);
		if (error == ECONNRESET && i < 2)
			error = run(kind, "k", NULL, 0, 0);
		ASSERT_FAILS(error, ESTALE, "restarted");
		cr_assert_eq(run(kind, "k", NULL, 0, 0), ENOENT);
		MUST(PUT("k", "w") == 0 && item.version != version && READ("k") == 0 && IS("w"));
		cluster_close();
	}
}

static void
count_good(void *arg, int error)
{
	MUST(error == 0);
	++*(int *)arg;
}

Test(kv, a_reader_that_pauses_across_a_rotation_breaks_nothing)
{
	int done = 0;

	OPEN(false);
	MUST(run(UROCE_KV_PUT, "k", noise(1, 500), 500, 0) == 0 && READ("k") == 0);
	MUST(uroce_kv_start(client, &(struct uroce_kv_op){UROCE_KV_READ, &item, 1, 0, count_good,
							  &done}) == 0);
	uroce_kv_client_poll(client);
	cluster.client_count = 0;
	uroce_kv_rotate_keys(cluster.store);
	cluster_run_ms(3600);
	cluster.client_count = 1;
	RUN_UNTIL(done == 1);
	cr_assert_eq(uroce_rpc_client_stats(uroce_kv_client_rpc(client))->sessions, 1);
	cluster_close();
}

Test(kv, a_client_with_many_large_gets_leaves_room_for_others)
{
	static struct uroce_kv_item items[20];
	struct uroce_kv_client *greedy;
	int done = 0;

	cluster_open(1, 4096);
	cluster.store = uroce_kv_store_create(&(struct uroce_kv_store_conf){0});
	cluster.kv_servers[0] =
		uroce_kv_server_create(cluster.fabrics[SERVER], cluster.store,
				       &(struct uroce_rpc_server_conf){SERVICE, .memory = 5 << 20});
	client = add_kv_client((struct uroce_rpc_client_conf){0});
	greedy = add_kv_client((struct uroce_rpc_client_conf){0});
	MUST(run(UROCE_KV_PUT, "k", noise(1, sizeof(got)), sizeof(got), 0) == 0);
	for (int i = 0; i < 20; i++) {
		items[i] = (struct uroce_kv_item){"k", 1, got, 0, sizeof(got)};
		uroce_kv_start(greedy, &(struct uroce_kv_op){UROCE_KV_GET, &items[i], 1, 0,
							     count_good, &done});
	}
	RUN_UNTIL(done != 0);
	/* The greedy client is not polled meanwhile. */
	MUST(GET("k") == 0 && done < 5);
	RUN_UNTIL(done == 20);
	cluster_close();
}

static void
count_cancelled(void *arg, int error)
{
	*(int *)arg += error == ECANCELED;
}

Test(kv, destroying_a_client_ends_each_operation_once)
{
	for (int steps = 0; steps < 2; steps++) {
		struct uroce_kv_item items[12];
		int cancelled = 0;

		OPEN(false);
		MUST(READ("k") == ENOENT);
		uroce_sim_link(cluster.hosts[SERVER])->cut = true;
		for (int i = 0; i < 12; i++) {
			items[i] = (struct uroce_kv_item){"k", 1, got, i * 3000};
			MUST(uroce_kv_start(client, &(struct uroce_kv_op){i % 3, &items[i], 1, 0,
									  count_cancelled,
									  &cancelled}) == 0);
		}
		cluster_run_ms(steps);
		cluster_close();
		cr_assert_eq(cancelled, 12);
	}
}

static void
reply_with_noise(void *len, struct uroce_rpc_request **requests, unsigned int count)
{
	static const uint8_t ones[] = {[0 ... 63] = 0x7f};

	for (unsigned int i = 0; i < count; i++)
		uroce_rpc_reply(requests[i], ones, *(uint32_t *)len);
}

Test(kv, a_server_that_is_no_store_is_not_believed)
{
	static const uint32_t lens[] = {0, 3, 64};
	uint32_t len;

	cluster_open(1, 1024);
	cluster.rpc_servers[0] = uroce_rpc_server_create(
		cluster.fabrics[SERVER], &(struct uroce_rpc_server_conf){.port = SERVICE});
	uroce_rpc_register(cluster.rpc_servers[0], UROCE_KV_HANDLER, reply_with_noise, &len);
	client = add_kv_client((struct uroce_rpc_client_conf){0});
	for (size_t i = 0; i < UROCE_DIM(lens); i++) {
		len = lens[i];
		ASSERT_FAILS(GET("key"), EPROTO, "not a store's");
		ASSERT_FAILS(PUT("key", "value"), EPROTO, "not a store's");
	}
	cluster_close();
}
