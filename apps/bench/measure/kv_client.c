/* SPDX-License-Identifier: BSD-3-Clause */

/* A closed loop of operations on a store. */
#include <math.h>
#include <stdlib.h>

#include "bench/measure/dataset.h"

/* Reading the clock for every operation would cost a tenth of the rate. */
#define TIMED_ONE_IN 8

struct driver;

/* One operation after another. */
struct stream {
	struct driver *driver;
	struct uroce_kv_client *client;
	struct uroce_kv_op op;
	uint64_t *next_key; /* to load, of its server */
	uint64_t start_ns;  /* 0 unless this operation is timed */
	uint32_t started;
	uint8_t *values;
	uint64_t keys[UROCE_KV_MAX_ITEMS];
	struct uroce_kv_item items[UROCE_KV_MAX_ITEMS];
};

struct driver {
	const struct workload *load;
	struct outcome *outcome;
	struct records records;
	struct histogram histogram;
	double put_chance;
	const struct kv_target *target;
	bool is_loading, is_ending;
	unsigned int running, stream_count;
	struct stream streams[];
};

static void
prepare_put(struct stream *stream, uint64_t key, bool second)
{
	stream->keys[0] = key;
	stream->items[0].value = records_value(&stream->driver->records, key, second);
	stream->items[0].len = stream->driver->load->size;
	stream->op.kind = UROCE_KV_PUT;
	stream->op.count = 1;
}

static void
start_next(struct stream *stream)
{
	struct driver *driver = stream->driver;
	const struct kv_load *kv = &driver->load->kv;
	struct records *records = &driver->records;

	if (driver->is_loading ? *stream->next_key == kv->keys : driver->is_ending) {
		driver->running--;
		return;
	}
	if (driver->is_loading) {
		prepare_put(stream, (*stream->next_key)++, false);
	} else if (uroce_rng_chance(&records->rng, driver->put_chance)) {
		prepare_put(stream, records_draw(records), stream->started % 2);
	} else {
		for (uint32_t i = 0; i < kv->batch; i++)
			stream->keys[i] = records_draw(records);
		stream->items[0].value = stream->values;
		stream->op.kind = kv->one_sided ? UROCE_KV_READ : UROCE_KV_GET;
		stream->op.count = kv->batch;
	}
	stream->start_ns =
		stream->started++ % TIMED_ONE_IN == 0 && !driver->is_loading ? clock_ns() : 0;
	end_require(uroce_kv_start(stream->client, &stream->op) == 0, "start an operation");
}

static void
on_done(void *arg, int error)
{
	struct stream *stream = arg;
	struct driver *driver = stream->driver;

	if (stream->start_ns != 0)
		histogram_add(&driver->histogram, clock_ns() - stream->start_ns);
	if (uroce_unlikely(error != 0))
		end_fail("%s", uroce_last_error());
	for (uint32_t i = 0; i < stream->op.count; i++) {
		const struct uroce_kv_item *item = &stream->items[i];

		if (item->error != 0 ||
		    (stream->op.kind != UROCE_KV_PUT &&
		     !records_match(&driver->records, stream->keys[i], item->value, item->len)))
			driver->outcome->verified = false;
	}
	driver->outcome->messages += stream->op.count;
	start_next(stream);
}

static void
run_streams(struct driver *driver, uint64_t end_ns)
{
	const struct kv_target *target = driver->target;

	driver->running = driver->stream_count;
	for (unsigned int i = 0; i < driver->stream_count; i++) {
		driver->streams[i].started = 0;
		start_next(&driver->streams[i]);
	}
	for (unsigned int polls = 0; driver->running != 0; polls++) {
		target->fabric->progress(target->fabric);
		for (unsigned int i = 0; i < target->count; i++)
			uroce_kv_client_poll(target->clients[i]);
		if (polls % 64 == 0 && clock_ns() >= end_ns)
			driver->is_ending = true;
	}
}

static void
prepare_stream(struct stream *stream, uint32_t batch, uint32_t size)
{
	stream->op = (struct uroce_kv_op){.items = stream->items, .done = on_done, .arg = stream};
	stream->values = malloc((size_t)batch * size + 1);
	if (stream->values == NULL)
		end_fail("out of memory");
	for (uint32_t i = 0; i < batch; i++)
		stream->items[i] =
			(struct uroce_kv_item){&stream->keys[i], sizeof(uint64_t),
					       stream->values + (size_t)i * size, .room = size};
}

void
kv_drive(const struct workload *load, struct kv_target *target, struct outcome *outcome)
{
	const struct kv_load *kv = &load->kv;
	unsigned int stream_count = target->count * kv->inflight;
	struct driver *driver = calloc(1, sizeof(*driver) + stream_count * sizeof(struct stream));
	uint64_t *next_keys = calloc(target->count, sizeof(*next_keys));
	double puts = kv->updates * kv->batch;
	struct run run;

	if (driver == NULL || next_keys == NULL)
		end_fail("out of memory");
	driver->target = target;
	driver->stream_count = stream_count;
	*outcome = (struct outcome){.verified = true, .server_busy = NAN, .bytes_per_key = NAN};
	driver->load = load;
	driver->outcome = outcome;
	/* The share of updates is of records, and a get has many. */
	driver->put_chance = puts / (puts + 1 - kv->updates);
	records_open(&driver->records, load);
	for (unsigned int i = 0; i < stream_count; i++) {
		driver->streams[i].driver = driver;
		driver->streams[i].client = target->clients[i % target->count];
		driver->streams[i].next_key = &next_keys[i % target->count];
		prepare_stream(&driver->streams[i], kv->batch, load->size);
	}
	driver->is_loading = !target->is_loaded;
	if (driver->is_loading)
		run_streams(driver, UROCE_NEVER);
	driver->is_loading = false;
	target->is_loaded = true;
	if (target->on_loaded != NULL)
		target->on_loaded(target->arg);
	outcome->messages = 0;
	run = run_start(load);
	run_streams(driver, run.end_ns);
	outcome->seconds = run_seconds(&run);
	outcome_set_rates(load, outcome);
	histogram_report(&driver->histogram, 1, outcome);

	for (unsigned int i = 0; i < stream_count; i++)
		free(driver->streams[i].values);
	records_close(&driver->records);
	free(next_keys);
	free(driver);
}
