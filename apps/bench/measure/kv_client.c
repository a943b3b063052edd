/* SPDX-License-Identifier: BSD-3-Clause */

/* A closed loop of operations on a store. */
#include <stdlib.h>

#include "bench/measure/dataset.h"

/* Reading the clock for every operation would cost a tenth of the rate. */
#define TIMED_ONE_IN 8

struct client_loop;

/* Holds one operation in flight. When that completes, the slot starts the next. */
struct op_slot {
	struct client_loop *client_loop;
	struct uroce_kv_client *client;
	struct uroce_kv_op op;
	uint64_t *next_key; /* the next key to load into its server */
	uint64_t start_ns;  /* 0 unless this operation is timed */
	uint32_t started;
	uint8_t *values;
	uint64_t keys[UROCE_KV_MAX_ITEMS];
	struct uroce_kv_item items[UROCE_KV_MAX_ITEMS];
};

struct client_loop {
	const struct workload *load;
	struct result *result;
	struct dataset dataset;
	struct histogram histogram;
	double put_chance;
	const struct kv_target *target;
	bool is_loading, is_ending;
	unsigned int running, slot_count;
	struct op_slot slots[];
};

static void
prepare_put(struct op_slot *op_slot, uint64_t key, bool second)
{
	op_slot->keys[0] = key;
	op_slot->items[0].value = dataset_value(&op_slot->client_loop->dataset, key, second);
	op_slot->items[0].len = op_slot->client_loop->load->size;
	op_slot->op.kind = UROCE_KV_PUT;
	op_slot->op.count = 1;
}

static void
start_next(struct op_slot *op_slot)
{
	struct client_loop *client_loop = op_slot->client_loop;
	const struct kv_load *kv = &client_loop->load->kv;
	struct dataset *dataset = &client_loop->dataset;

	if (client_loop->is_loading ? *op_slot->next_key == kv->keys : client_loop->is_ending) {
		client_loop->running--;
		return;
	}
	if (client_loop->is_loading) {
		prepare_put(op_slot, (*op_slot->next_key)++, false);
	} else if (uroce_rng_chance(&dataset->rng, client_loop->put_chance)) {
		prepare_put(op_slot, dataset_draw_key(dataset), op_slot->started % 2);
	} else {
		for (uint32_t i = 0; i < kv->batch; i++)
			op_slot->keys[i] = dataset_draw_key(dataset);
		op_slot->items[0].value = op_slot->values;
		op_slot->op.kind = kv->one_sided ? UROCE_KV_READ : UROCE_KV_GET;
		op_slot->op.count = kv->batch;
	}
	op_slot->start_ns =
		op_slot->started++ % TIMED_ONE_IN == 0 && !client_loop->is_loading ? clock_ns() : 0;
	side_require(uroce_kv_start(op_slot->client, &op_slot->op) == 0, "start an operation");
}

static void
on_done(void *arg, int error)
{
	struct op_slot *op_slot = arg;
	struct client_loop *client_loop = op_slot->client_loop;

	if (op_slot->start_ns != 0)
		histogram_add(&client_loop->histogram, clock_ns() - op_slot->start_ns);
	if (uroce_unlikely(error != 0))
		launcher_fail("%s", uroce_last_error());
	for (uint32_t i = 0; i < op_slot->op.count; i++) {
		const struct uroce_kv_item *item = &op_slot->items[i];

		if (item->error != 0 || (op_slot->op.kind != UROCE_KV_PUT &&
					 !dataset_matches(&client_loop->dataset, op_slot->keys[i],
							  item->value, item->len)))
			client_loop->result->violation =
				"a value that was got is not one that was put";
	}
	client_loop->result->messages += op_slot->op.count;
	start_next(op_slot);
}

static void
run_slots(struct client_loop *client_loop, uint64_t end_ns)
{
	const struct kv_target *target = client_loop->target;

	client_loop->running = client_loop->slot_count;
	for (unsigned int i = 0; i < client_loop->slot_count; i++) {
		client_loop->slots[i].started = 0;
		start_next(&client_loop->slots[i]);
	}
	for (unsigned int polls = 0; client_loop->running != 0; polls++) {
		target->fabric->progress(target->fabric);
		for (unsigned int i = 0; i < target->count; i++)
			uroce_kv_client_poll(target->clients[i]);
		if (polls % 64 == 0 && clock_ns() >= end_ns)
			client_loop->is_ending = true;
	}
}

static void
prepare_slot(struct op_slot *op_slot, uint32_t batch, uint32_t size)
{
	op_slot->op =
		(struct uroce_kv_op){.items = op_slot->items, .done = on_done, .arg = op_slot};
	op_slot->values = malloc((size_t)batch * size + 1);
	if (op_slot->values == NULL)
		launcher_fail("out of memory");
	for (uint32_t i = 0; i < batch; i++)
		op_slot->items[i] =
			(struct uroce_kv_item){&op_slot->keys[i], sizeof(uint64_t),
					       op_slot->values + (size_t)i * size, .room = size};
}

void
kv_run_client(const struct workload *load, struct kv_target *target, struct result *result)
{
	const struct kv_load *kv = &load->kv;
	unsigned int slot_count = target->count * kv->inflight;
	struct client_loop *client_loop =
		calloc(1, sizeof(*client_loop) + slot_count * sizeof(struct op_slot));
	uint64_t *next_keys = calloc(target->count, sizeof(*next_keys));
	double puts = kv->updates * kv->batch;
	struct run run;

	if (client_loop == NULL || next_keys == NULL)
		launcher_fail("out of memory");
	client_loop->target = target;
	client_loop->slot_count = slot_count;
	*result = result_empty();
	client_loop->load = load;
	client_loop->result = result;
	/*
	 * `updates` is a share of records. A put has one record and a get has `batch`, so convert
	 * it.
	 */
	client_loop->put_chance = puts / (puts + 1 - kv->updates);
	dataset_open(&client_loop->dataset, load);
	for (unsigned int i = 0; i < slot_count; i++) {
		client_loop->slots[i].client_loop = client_loop;
		client_loop->slots[i].client = target->clients[i % target->count];
		client_loop->slots[i].next_key = &next_keys[i % target->count];
		prepare_slot(&client_loop->slots[i], kv->batch, load->size);
	}
	client_loop->is_loading = !target->is_loaded;
	if (client_loop->is_loading)
		run_slots(client_loop, UROCE_NEVER);
	client_loop->is_loading = false;
	target->is_loaded = true;
	if (target->on_loaded != NULL)
		target->on_loaded(target->arg);
	result->messages = 0;
	run = run_start(load);
	run_slots(client_loop, run.end_ns);
	result->seconds = run_seconds(&run);
	result_set_rates(result, load->size);
	histogram_report(&client_loop->histogram, 1, result);

	for (unsigned int i = 0; i < slot_count; i++)
		free(client_loop->slots[i].values);
	dataset_close(&client_loop->dataset);
	free(next_keys);
	free(client_loop);
}
