/* SPDX-License-Identifier: BSD-3-Clause */

/* Clients race on a few keys, under faults; each key's history must be linearizable. */
#include "cluster.h"
#include "history.h"

#define KEYS 3
#define RACERS 9
#define EVENTS 1500 /* of each key, at most */
#define LONGEST 40000

struct racer {
	struct uroce_kv_client *client;
	struct uroce_kv_item items[2];
	struct event *events[2];
	uint32_t count;
	/* What it last learnt of each key, for its swaps. */
	uint32_t values[KEYS];
	uint64_t versions[KEYS];
	uint8_t buffers[2][LONGEST];
};

static const uint8_t keys[KEYS] = {0, 1, 2};

static struct {
	struct racer racers[RACERS];
	struct event events[KEYS][EVENTS];
	size_t counts[KEYS];
	struct uroce_rng rng;
	uint64_t clock;
	uint32_t last_value;
	unsigned int running;
	bool one_sided;
} race;

/* A value is its number, and then noise. Some fit a line, and some take many packets. */
static uint32_t
length_of(uint32_t value)
{
	return value % 3 == 0 ? 4 + value % 30 : value % 3 == 1 ? 100 : LONGEST - value % 9000;
}

static uint32_t
value_in(const struct uroce_kv_item *item)
{
	uint32_t value;

	if (item->error == ENOENT)
		return HISTORY_ABSENT;
	memcpy(&value, item->value, sizeof(value));
	MUST(item->error == 0 && item->len == length_of(value) &&
	     memcmp((uint8_t *)item->value + 4, noise(value, item->len), item->len - 4) == 0);
	return value;
}

static void start_next(struct racer *racer);

static void
on_done(void *arg, int error)
{
	struct racer *racer = arg;

	MUST(error == 0);
	for (uint32_t i = 0; i < racer->count; i++) {
		const struct uroce_kv_item *item = &racer->items[i];
		struct event *event = racer->events[i];
		uint8_t key = *(const uint8_t *)item->key;

		event->end = ++race.clock;
		event->succeeded = item->error == 0;
		if (event->kind == EVENT_GET)
			event->seen = value_in(item);
		if (event->kind != EVENT_SWAP || event->succeeded) {
			racer->values[key] =
				event->kind == EVENT_GET ? event->seen : event->written;
			racer->versions[key] = item->version;
		}
	}
	start_next(racer);
}

static void
start_next(struct racer *racer)
{
	static const enum event_kind kinds[] = {EVENT_GET, EVENT_GET,  EVENT_GET,  EVENT_PUT,
						EVENT_PUT, EVENT_SWAP, EVENT_SWAP, EVENT_DELETE};
	static const enum uroce_kv_kind operations[] = {UROCE_KV_GET, UROCE_KV_PUT, UROCE_KV_DELETE,
							UROCE_KV_SWAP};
	bool only_reads = race.one_sided && racer - race.racers >= 2 * RACERS / 3;
	enum event_kind kind = kinds[only_reads ? 0 : uroce_rng_below(&race.rng, UROCE_DIM(kinds))];
	uint32_t key = uroce_rng_below(&race.rng, KEYS);

	if (race.counts[0] == EVENTS || race.counts[1] == EVENTS || race.counts[2] == EVENTS) {
		race.running--;
		return;
	}
	racer->count = kind == EVENT_GET ? 1 + uroce_rng_below(&race.rng, 2) : 1;
	for (uint32_t i = 0; i < racer->count; i++, key = (key + 1) % KEYS) {
		uint32_t value = kind == EVENT_PUT || kind == EVENT_SWAP ? ++race.last_value : 0;

		racer->events[i] = &race.events[key][race.counts[key]++];
		*racer->events[i] =
			(struct event){kind, racer->values[key], value, .start = ++race.clock};
		racer->items[i] =
			(struct uroce_kv_item){&keys[key],	 1,	  racer->buffers[i],
					       length_of(value), LONGEST, racer->versions[key]};
		memcpy(mempcpy(racer->buffers[i], &value, 4), noise(value, length_of(value)),
		       length_of(value) - 4);
	}
	MUST(uroce_kv_start(racer->client,
			    &(struct uroce_kv_op){only_reads ? UROCE_KV_READ : operations[kind],
						  racer->items, racer->count, 0, on_done, racer}) ==
	     0);
}

static void
run_race(uint64_t seed, bool on_host)
{
	memset(&race, 0, sizeof(race));
	race.rng.state = seed;
	race.one_sided = !on_host;
	cluster_open(seed, 1024);
	if (on_host)
		start_host(4 << 20);
	start_store((struct uroce_kv_store_conf){KEYS, 4 << 20, on_host ? HOST_ADDRESS : NULL}, 2);
	/* A racer that lost its hello would miss the whole race. */
	for (int i = 0; i < RACERS; i++) {
		race.racers[i].client = add_kv_client(
			(struct uroce_rpc_client_conf){.transport = transports[i % 3]});
		MUST(uroce_kv_run(race.racers[i].client, on_host ? UROCE_KV_GET : UROCE_KV_READ,
				  &(struct uroce_kv_item){keys, 1}, 1) == ENOENT);
	}
	cluster_set_faults((struct uroce_faults){0.05, seed % 2 * 0.02, seed % 2 * 0.02});
	for (; race.running < RACERS; race.running++)
		start_next(&race.racers[race.running]);
	while (race.running != 0) {
		uroce_kv_rotate_keys(cluster.store);
		cluster_step();
	}
	for (int key = 0; key < KEYS; key++)
		cr_assert(history_is_linearizable(race.events[key], race.counts[key]),
			  "key %d of seed %d", key, (int)seed);
	for (int lane = 0; lane < 2; lane++)
		cr_assert_gt(uroce_kv_server_stats(cluster.kv_servers[lane])->writes, 0);
}

Test(histories, with_one_sided_readers_under_loss)
{
	uint64_t torn_reads = 0;

	for (uint64_t seed = 1; seed <= 6; seed++) {
		run_race(seed, false);
		for (int i = 0; i < RACERS; i++)
			torn_reads += uroce_kv_client_stats(race.racers[i].client)->torn_reads;
		cluster_close();
	}
	cr_assert_gt(torn_reads, 0, "no READ met a write");
}

Test(histories, on_a_passive_host_under_loss)
{
	for (uint64_t seed = 1; seed <= 4; seed++) {
		run_race(seed, true);
		cluster_close();
	}
}

Test(histories, the_check_finds_a_stale_read_and_a_double_swap)
{
	const struct event swaps[] = {{EVENT_SWAP, 0, 1, true, 1, 4},
				      {EVENT_SWAP, 0, 2, true, 2, 3}};
	const struct event flicker[] = {{EVENT_PUT, 0, 1, true, 1, 9},
					{EVENT_GET, 1, 0, true, 2, 3},
					{EVENT_GET, 0, 0, true, 4, 5}};
	struct event *events = race.events[0], *first = NULL, *last = NULL;

	cr_assert(!history_is_linearizable(swaps, 2) && history_is_linearizable(swaps, 1));
	cr_assert(!history_is_linearizable(flicker, 3) && history_is_linearizable(flicker, 2));
	run_race(1, false);
	for (struct event *event = events; event < events + race.counts[0]; event++) {
		if (event->kind == EVENT_GET && event->seen != HISTORY_ABSENT) {
			first = first != NULL && first->end < event->end ? first : event;
			last = event;
		}
	}
	cr_assert_not_null(last);
	last->seen = first->seen;
	cr_assert_not(history_is_linearizable(events, race.counts[0]));
	cluster_close();
}
