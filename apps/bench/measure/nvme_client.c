/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The span is divided into units of one I/O. The host keeps the CRC-32 of each, from the latest
 * write or else from a first read, and compares every read with it. No two I/Os share a unit.
 */
#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "bench/measure/nvme.h"
#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "common/cli.h"

#define SECTOR 512
#define REMOTE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
/* With more in flight, only some I/Os are timed, since the clock would slow the others. */
#define TIMED_ONE_IN 8

enum phase {
	PREPARE, /* write each unit, or read it for the first time */
	MEASURE,
	READ_BACK,
};

struct io {
	struct nvme_call call; /* first */
	struct client *client;
	uint64_t unit;
	uint64_t start_ns; /* 0 if it is not timed */
};

struct client {
	const struct workload *load;
	struct result *result;
	struct uroce_fabric *fabric;
	struct nvme_initiator *initiator;
	struct uroce_pages pages;
	struct uroce_rng rng;
	uint32_t blocks; /* in a unit */
	uint64_t unit_count;
	uint32_t *crcs;
	bool *is_busy;
	enum phase phase;
	uint64_t started, now_ns;
	unsigned int depth, in_flight;
	struct run run;
	struct histogram latencies;
	struct io ios[NVME_INITIATOR_DEPTH];
};

/* Each sector differs from any other that has been written, here or before. */
static void
stamp(struct client *client, uint8_t *data)
{
	for (uint32_t at = 0; at < client->load->size; at += SECTOR)
		*(uint64_t *)(data + at) = uroce_rng_next(&client->rng);
}

static uint64_t
choose_unit(struct client *client)
{
	uint64_t unit = client->phase == MEASURE && !client->load->nvme.is_sequential
				? uroce_rng_below(&client->rng, client->unit_count)
				: client->started % client->unit_count;

	while (client->is_busy[unit])
		unit = (unit + 1) % client->unit_count;
	return unit;
}

static void
start_next(struct io *io)
{
	struct client *client = io->client;
	const struct nvme_load *load = &client->load->nvme;
	bool is_measured = client->phase == MEASURE;
	bool is_write = is_measured
				? load->writes != 0 && uroce_rng_chance(&client->rng, load->writes)
				: client->phase == PREPARE && load->overwrites;

	if (is_measured ? !run_continues(&client->run, client->started, client->now_ns)
			: client->started == client->unit_count)
		return;
	client->is_busy[io->unit = choose_unit(client)] = true;
	if (is_write) {
		stamp(client, io->call.data);
		client->crcs[io->unit] = crc32_gzip_refl(0, io->call.data, io->call.len);
	}
	io->call.command =
		(struct nvme_command){is_write ? NVME_WRITE : NVME_READ, .nsid = load->nsid,
				      .rw = {io->unit * client->blocks, client->blocks - 1}};
	io->start_ns = is_measured && (client->depth == 1 || client->started % TIMED_ONE_IN == 0)
			       ? clock_ns()
			       : 0;
	client->started++;
	client->in_flight++;
	uroce_nvme_initiator_start(client->initiator, 1, &io->call);
}

static void
on_done(struct nvme_call *call)
{
	struct io *io = (struct io *)call;
	struct client *client = io->client;
	uint32_t crc;

	if (io->start_ns != 0)
		histogram_add(&client->latencies, (client->now_ns = clock_ns()) - io->start_ns);
	if (uroce_unlikely(call->status != NVME_SUCCESS))
		launcher_fail("block %" PRIu64 " gets status %#x: %s", call->command.rw.slba,
			      call->status & NVME_STATUS_MASK,
			      uroce_nvme_status_text(call->status));
	if (call->command.opcode == NVME_READ) {
		crc = crc32_gzip_refl(0, call->data, call->len);
		if (client->phase == PREPARE)
			client->crcs[io->unit] = crc;
		result_expect(client->result, crc == client->crcs[io->unit]);
	}
	client->is_busy[io->unit] = false;
	client->in_flight--;
	start_next(io);
}

static void
run_phase(struct client *client, enum phase phase)
{
	client->phase = phase;
	client->started = 0;
	for (unsigned int i = 0; i < client->depth; i++)
		start_next(&client->ios[i]);
	while (client->in_flight != 0) {
		int done = uroce_nvme_initiator_poll(client->initiator);

		side_require(done >= 0, "go on");
		if (done == 0 || client->load->nvme.polls_engine)
			client->fabric->progress(client->fabric);
	}
}

static void
measure_namespace(struct client *client)
{
	const struct workload *load = client->load;
	uint8_t mdts = uroce_nvme_initiator_identity(client->initiator)->mdts;
	struct nvme_id_namespace id;
	uint64_t block;

	side_require(uroce_nvme_initiator_fetch(
			     client->initiator,
			     (struct nvme_command){NVME_IDENTIFY, .nsid = load->nvme.nsid}, &id,
			     sizeof(id)) == 0,
		     "identify the namespace");
	block = UINT64_C(1) << id.lbaf[id.flbas % UROCE_DIM(id.lbaf)].lbads % 32;
	if (id.nsze == 0 || block < SECTOR)
		launcher_fail("the subsystem has no namespace %u", load->nvme.nsid);
	if (load->size % block != 0)
		launcher_fail("--size must be a multiple of the namespace's block, %" PRIu64,
			      block);
	if (mdts != 0 && mdts < 20 && load->size > (uint32_t)NVME_PAGE_SIZE << mdts)
		launcher_fail("the target takes at most %s at once",
			      cli_size_text(NVME_PAGE_SIZE << mdts).text);
	client->blocks = load->size / block;
	client->unit_count = UROCE_MIN(id.nsze, load->nvme.span / block) / client->blocks;
	if (client->unit_count < client->depth)
		launcher_fail("the span or the namespace is smaller than --depth times --size");
}

static void
make_buffers(struct client *client)
{
	uint32_t size = client->load->size;

	side_require(uroce_pages_map(client->fabric, &client->pages, (size_t)client->depth * size,
				     REMOTE_ACCESS, true) == 0,
		     "make buffers");
	for (size_t at = 0; at < client->pages.size; at += sizeof(uint64_t))
		*(uint64_t *)(client->pages.bytes + at) = uroce_rng_next(&client->rng);
	for (size_t i = 0; i < client->depth; i++)
		client->ios[i] = (struct io){
			{.pages = &client->pages, client->pages.bytes + i * size, size, on_done},
			client};
	client->crcs = side_alloc(client->unit_count * sizeof(*client->crcs));
	client->is_busy = side_alloc(client->unit_count);
}

void
nvme_run_client(const struct workload *load, struct uroce_fabric *fabric,
		const struct nvme_initiator_conf *conf, struct result *result)
{
	static struct client client;

	client = (struct client){load,
				 result,
				 fabric,
				 uroce_nvme_initiator_open(fabric, conf),
				 .rng = {clock_ns()},
				 .depth = load->nvme.depth};
	side_require(client.initiator != NULL, "connect");
	measure_namespace(&client);
	make_buffers(&client);
	run_phase(&client, PREPARE);
	client.run = run_start(load);
	run_phase(&client, MEASURE);
	result->seconds = run_seconds(&client.run);
	result->messages = client.started;
	result_set_rates(result, load->size);
	histogram_report(&client.latencies, 1, result);
	if (load->nvme.writes != 0)
		run_phase(&client, READ_BACK);
	uroce_nvme_initiator_close(client.initiator);
	uroce_pages_unmap(fabric, &client.pages);
}
