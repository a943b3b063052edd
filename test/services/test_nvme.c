/* SPDX-License-Identifier: BSD-3-Clause */

/* The NVMe-oF target and the initiator in virtual time, on a disk that forgets what is not flushed.
 */
#include "cluster.h"
#include "nvme/initiator.h"
#include "nvme/server.h"
#include "nvme/setup.h"

#define DISK_SIZE (4 << 20)
#define BLOCK 512
#define BLOCKS (DISK_SIZE / BLOCK)
#define NQN "nqn.test"
#define KEEP_ALIVE_MS 5000
#define REFUSED(status) ((status) | NVME_DO_NOT_RETRY)

enum {
	ON_DISK = 1,
	IN_MEMORY,
	READ_ONLY,
};

static struct disk {
	bool is_stuck, skips_flushes;
	int error;
	uint8_t *cache;
	uint8_t durable[DISK_SIZE];
} disk;

static struct nvme_target target;
static struct nvme_server *server;
static struct nvme_worker *workers[2];
static struct nvme_initiator *host;
static struct uroce_pages pages;
static struct uroce_rng rng;
static char last_line[1024];

static void
execute(struct nvme_io *io)
{
	if ((io->error = disk.error) != 0)
		return;
	MUST(io->offset + io->len <= DISK_SIZE);
	if (io->op == NVME_IO_READ)
		memcpy(io->buffer, disk.cache + io->offset, io->len);
	else if (io->op == NVME_IO_WRITE)
		memcpy(disk.cache + io->offset, io->buffer, io->len);
	else if (io->op != NVME_IO_FLUSH)
		memset(disk.cache + io->offset, 0, io->len);
	if (io->op == NVME_IO_FLUSH && !disk.skips_flushes)
		memcpy(disk.durable, disk.cache, DISK_SIZE);
	if (io->is_fua && !disk.skips_flushes)
		memcpy(disk.durable + io->offset, disk.cache + io->offset, io->len);
}

/* Each completes its I/Os late, and in a random order. */
static struct worker_queue {
	struct nvme_disk_queue queue;
	struct nvme_ios ios;
} queues[2];

static void
submit_for(struct nvme_disk_queue *queue, struct nvme_io *io)
{
	MUST((uintptr_t)io->buffer % NVME_BUFFER_ALIGN == 0);
	if (uroce_rng_chance(&rng, 0.5))
		STAILQ_INSERT_HEAD(&((struct worker_queue *)queue)->ios, io, link);
	else
		STAILQ_INSERT_TAIL(&((struct worker_queue *)queue)->ios, io, link);
}

static void
poll_for(struct nvme_disk_queue *queue, struct nvme_ios *done)
{
	struct nvme_ios *ios = &((struct worker_queue *)queue)->ios;
	struct nvme_io *io = STAILQ_FIRST(ios);

	if (io == NULL || disk.is_stuck || uroce_rng_chance(&rng, 0.5))
		return;
	STAILQ_REMOVE_HEAD(ios, link);
	if (io->disk->memory != NULL)
		uroce_nvme_disk_execute(io);
	else
		execute(io);
	STAILQ_INSERT_TAIL(done, io, link);
}

static int
poll_workers(void)
{
	int work = 0;

	for (int i = 0; i < 2; i++)
		if (workers[i] != NULL)
			work += uroce_nvme_worker_poll(workers[i]);
	return work;
}

static void
keep_line(const char *line)
{
	snprintf(last_line, sizeof(last_line), "%s", line);
}

static struct nvme_initiator *
try_connect(const char *nqn, const char *host_nqn, uint32_t keep_alive_ms)
{
	return uroce_nvme_initiator_open(cluster.fabrics[CLIENT],
					 &(struct nvme_initiator_conf){SERVER_ADDRESS, NVME_PORT,
								       nqn, host_nqn,
								       keep_alive_ms});
}

static void
disconnect(void)
{
	if (host != NULL)
		uroce_nvme_initiator_close(host);
	host = NULL;
}

static void
start(void)
{
	const struct nvme_namespace_conf confs[] = {
		{{.size = DISK_SIZE}, "nqn.private", .hosts = {"nqn.friend"}, 1},
		{{.size = DISK_SIZE}, NQN},
		{{.size = DISK_SIZE}},
		{{.size = DISK_SIZE, .block_size = 4096, .is_read_only = true}}};
	struct nvme_disk *first;

	cluster_open(1, 1024);
	target = (struct nvme_target){.port = NVME_PORT, .io_queues = 2};
	for (size_t i = 0; i < UROCE_DIM(confs); i++)
		MUST(uroce_nvme_target_add(&target, &confs[i]) == 0);
	first = &target.subsystems[1]->namespaces[0]->disk;
	disk.cache = first->memory;
	first->memory = NULL;
	MUST((server = uroce_nvme_server_create(&target, keep_line)) != NULL);
	for (int i = 0; i < 2; i++) {
		queues[i].queue = (struct nvme_disk_queue){submit_for, poll_for, -1, -1};
		STAILQ_INIT(&queues[i].ios);
		workers[i] = uroce_nvme_worker_create(
			server, i == 0 ? cluster.fabrics[SERVER] : cluster.second_lane,
			&queues[i].queue);
		MUST(workers[i] != NULL);
	}
	MUST(uroce_nvme_worker_listen(workers[0]) == 0);
	cluster.poll_more = poll_workers;
	MUST(uroce_pages_map(cluster.fabrics[CLIENT], &pages, DISK_SIZE,
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				     IBV_ACCESS_REMOTE_WRITE,
			     false) == 0);
	MUST((host = try_connect(NQN, "nqn.host", KEEP_ALIVE_MS)) != NULL);
}

static void
stop(void)
{
	disk.is_stuck = false;
	disconnect();
	uroce_pages_unmap(cluster.fabrics[CLIENT], &pages);
	cluster.poll_more = NULL;
	uroce_nvme_worker_destroy(workers[1]);
	uroce_nvme_worker_destroy(workers[0]);
	MUST(target.controller_count == 0);
	uroce_nvme_server_destroy(server);
	target.subsystems[1]->namespaces[0]->disk.memory = disk.cache;
	MUST(uroce_nvme_target_clear(&target) == 0);
	cluster_close();
}

TestSuite(nvme, .init = start, .fini = stop);

static uint16_t
run(unsigned int queue, struct nvme_command command, uint32_t len, uint64_t *result)
{
	struct nvme_call call = {command, &pages, pages.bytes, len};

	uroce_nvme_initiator_call(host, queue, &call);
	MUST(call.is_done);
	if (result != NULL)
		*result = call.result;
	return call.status;
}

static struct nvme_command
io_command(uint8_t opcode, uint32_t nsid, uint64_t first, uint32_t count)
{
	return (struct nvme_command){opcode, .nsid = nsid, .rw = {first, count - 1}};
}

static uint16_t
transfer(uint8_t opcode, uint32_t nsid, uint64_t first, uint32_t count)
{
	return run(1, io_command(opcode, nsid, first, count), count * BLOCK, NULL);
}

static void
step(void)
{
	MUST(uroce_nvme_initiator_poll(host) >= 0);
	cluster_step();
}

static uint16_t
deallocate(uint32_t nsid, const struct nvme_dsm_range *ranges, uint32_t count)
{
	memcpy(pages.bytes, ranges, count * sizeof(*ranges));
	return run(1,
		   (struct nvme_command){NVME_DATASET_MANAGEMENT, .nsid = nsid, .cdw10 = count - 1,
					 NVME_DSM_DEALLOCATE},
		   count * sizeof(*ranges), NULL);
}

Test(nvme, every_command_matches_a_model_on_a_faulty_network)
{
	static uint8_t models[2][DISK_SIZE];

	cluster_set_faults((struct uroce_faults){0.02, 0.02, 0.02, 0.02});
	for (int i = 0; i < 400; i++) {
		uint32_t count = 1 + uroce_rng_below(&rng, 1 << uroce_rng_below(&rng, 12));
		uint32_t first = uroce_rng_below(&rng, BLOCKS - count + 1), nsid = 1 + i % 2;
		uint8_t *model = models[nsid - 1] + (size_t)first * BLOCK;
		unsigned int kind = uroce_rng_below(&rng, 8);
		size_t len = (size_t)count * BLOCK;

		if (kind < 3) {
			memcpy(pages.bytes, memcpy(model, noise(i, len), len), len);
			MUST(transfer(NVME_WRITE, nsid, first, count) == 0);
		} else if (kind < 6) {
			MUST(transfer(NVME_READ, nsid, first, count) == 0);
			MUST(memcmp(pages.bytes, model, len) == 0);
		} else if (memset(model, 0, len) != NULL && kind == 6) {
			MUST(run(1, io_command(NVME_WRITE_ZEROES, nsid, first, count), 0, NULL) ==
			     0);
		} else {
			MUST(deallocate(nsid,
					(struct nvme_dsm_range[]){
						{0, count / 2, first},
						{0, count - count / 2, first + count / 2}},
					2) == 0);
		}
	}
	cr_assert(memcmp(disk.cache, models[0], DISK_SIZE) == 0);
	cr_assert(memcmp(target.subsystems[1]->namespaces[1]->disk.memory, models[1], DISK_SIZE) ==
		  0);
}

static struct slot {
	struct nvme_call call;
	uint32_t acknowledged, at_flush; /* versions of its block */
} slots[16];
static unsigned int lost;

static void
expect_durable(const struct slot *slot, uint32_t version)
{
	lost += *(uint32_t *)(disk.durable + slot->call.command.rw.slba * BLOCK) < version;
}

/* The power could fail at any completion, so each is checked against what would then be left. */
static void
on_written(struct nvme_call *call)
{
	struct slot *slot = (struct slot *)call;

	slot->acknowledged = (*(uint32_t *)call->data)++;
	if (call->command.cdw12 & NVME_FUA)
		expect_durable(slot, slot->acknowledged);
	call->command.cdw12 ^= uroce_rng_chance(&rng, 0.2) ? NVME_FUA : 0;
	uroce_nvme_initiator_start(host, 1, call);
}

static void
count_losses(uint32_t flush_nsid)
{
	for (size_t i = 0; i < UROCE_DIM(slots); i++) {
		uint32_t count = i % 2 != 0 ? 1 : 16;

		slots[i].call =
			(struct nvme_call){io_command(NVME_WRITE, ON_DISK, 16 * i, count), &pages,
					   pages.bytes + i * 16 * BLOCK, count * BLOCK, on_written};
		uroce_nvme_initiator_start(host, 1, &slots[i].call);
	}
	for (int round = 0; round < 30; round++) {
		for (size_t i = 0; i < UROCE_DIM(slots); i++)
			slots[i].at_flush = slots[i].acknowledged;
		MUST(run(1, (struct nvme_command){NVME_FLUSH, .nsid = flush_nsid}, 0, NULL) == 0);
		for (size_t i = 0; i < UROCE_DIM(slots); i++)
			expect_durable(&slots[i], slots[i].at_flush);
	}
	MUST(slots[0].acknowledged > 1);
}

Test(nvme, a_flush_or_fua_completes_only_when_the_data_is_durable)
{
	count_losses(ON_DISK);
	cr_assert_eq(lost, 0);
}

Test(nvme, so_does_a_flush_of_all_namespaces)
{
	count_losses(NVME_ALL_NAMESPACES);
	cr_assert_eq(lost, 0);
}

Test(nvme, that_check_fails_on_a_disk_that_skips_its_flushes)
{
	disk.skips_flushes = true;
	count_losses(ON_DISK);
	cr_assert_gt(lost, 0);
}

Test(nvme, a_bad_command_gets_its_status_and_touches_no_block)
{
#define RAW(opcode, space, first, blocks, ...) \
	{ \
		opcode, NVME_FLAGS_SGL, .nsid = (space), .sgl = {__VA_ARGS__}, \
					.rw = { first, \
						(blocks)-1 } \
	}
#define IN_CAPSULE(at, len) at, .length = (len), .type = NVME_SGL_IN_CAPSULE
#define KEYED(len) .keyed_length = (len), .type = NVME_SGL_KEYED
	static const struct {
		struct nvme_command command;
		uint32_t len;
		uint16_t status;
	} cases[] = {
		{RAW(NVME_WRITE, 1, 0, 1, IN_CAPSULE(0, 512)), 63, NVME_INVALID_FIELD},
		{{NVME_WRITE, 0, .nsid = 1}, 64, NVME_INVALID_FIELD},
		{{NVME_WRITE, NVME_FLAGS_SGL | 1, .nsid = 1}, 64, NVME_INVALID_FIELD},
		{RAW(0x05, 1, 0, 1, KEYED(512)), 64, NVME_INVALID_OPCODE},
		{RAW(NVME_FABRICS, NVME_PROPERTY_SET, 0, 1, KEYED(0)), 64, NVME_INVALID_OPCODE},
		{RAW(NVME_WRITE, 0, 0, 1, KEYED(512)), 64, NVME_INVALID_NAMESPACE},
		{RAW(NVME_WRITE, 4, 0, 1, KEYED(512)), 64, NVME_INVALID_NAMESPACE},
		{RAW(NVME_WRITE, READ_ONLY, 0, 1, KEYED(4096)), 64, NVME_WRITE_PROTECTED},
		{RAW(NVME_WRITE_ZEROES, READ_ONLY, 0, 1, KEYED(0)), 64, NVME_WRITE_PROTECTED},
		{RAW(NVME_WRITE, 1, BLOCKS - 1, 2, IN_CAPSULE(0, 1024)), 1088,
		 NVME_LBA_OUT_OF_RANGE},
		{RAW(NVME_WRITE, 1, UINT64_MAX, 2, IN_CAPSULE(0, 1024)), 1088,
		 NVME_LBA_OUT_OF_RANGE},
		{RAW(NVME_READ, 2, UINT64_C(1) << 55, 1, KEYED(512)), 64, NVME_LBA_OUT_OF_RANGE},
		{RAW(NVME_WRITE_ZEROES, 1, 1, BLOCKS, KEYED(0)), 64, NVME_LBA_OUT_OF_RANGE},
		{RAW(NVME_WRITE, 1, 0, 4096, KEYED(2 << 20)), 64, NVME_INVALID_FIELD},
		{RAW(NVME_WRITE, 1, 0, 1, KEYED(1024)), 64, NVME_SGL_LENGTH_INVALID},
		{RAW(NVME_WRITE, 1, 0, 2, IN_CAPSULE(0, 1024)), 576, NVME_SGL_LENGTH_INVALID},
		{RAW(NVME_WRITE, 1, 0, 1, IN_CAPSULE(8, 512)), 576, NVME_SGL_LENGTH_INVALID},
		{RAW(NVME_WRITE, 1, 0, 1, IN_CAPSULE(-512, 512)), 576, NVME_SGL_OFFSET_INVALID},
		{RAW(NVME_READ, 1, 0, 1, IN_CAPSULE(0, 512)), 576, NVME_SGL_TYPE_INVALID},
		{RAW(NVME_WRITE, 1, 0, 1, .length = 512, .type = 0x20), 576, NVME_SGL_TYPE_INVALID},
	};
	struct nvme_error_entry errors[2];

	memset(disk.cache, 1, DISK_SIZE);
	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		struct nvme_call call = {cases[i].command, .data = pages.bytes,
					 .raw_len = cases[i].len};

		uroce_nvme_initiator_call(host, 1, &call);
		cr_expect_eq(call.status, REFUSED(cases[i].status), "case %zu: %#x", i,
			     call.status);
	}
	cr_expect_eq(
		deallocate(ON_DISK, (struct nvme_dsm_range[]){{0, 8, 0}, {0, 2, BLOCKS - 1}}, 2),
		REFUSED(NVME_LBA_OUT_OF_RANGE));
	cr_assert_null(memchr(disk.cache, 0, DISK_SIZE));
	MUST(uroce_nvme_initiator_fetch(
		     host,
		     (struct nvme_command){NVME_GET_LOG_PAGE, .log = {NVME_LOG_ERRORS, .numd = 31}},
		     errors, sizeof(errors)) == 0);
	cr_expect_eq(errors[0].count, UROCE_DIM(cases) + 1);
	cr_expect_eq(errors[1].status >> 1, NVME_SGL_TYPE_INVALID);
}

Test(nvme, a_disks_failures_get_their_statuses)
{
	disk.error = ENOSPC;
	cr_expect_eq(transfer(NVME_WRITE, ON_DISK, 0, 1), REFUSED(NVME_CAPACITY_EXCEEDED));
	disk.error = EIO;
	cr_expect_eq(transfer(NVME_WRITE, ON_DISK, 0, 64), REFUSED(NVME_WRITE_FAULT));
	memset(pages.bytes, 7, BLOCK);
	cr_expect_eq(transfer(NVME_READ, ON_DISK, 0, 1), REFUSED(NVME_UNRECOVERED_READ_ERROR));
	cr_expect_eq(pages.bytes[0], 7);
	cr_expect_eq(
		run(1, (struct nvme_command){NVME_FLUSH, .nsid = NVME_ALL_NAMESPACES}, 0, NULL),
		REFUSED(NVME_WRITE_FAULT));
	MUST(run(0, (struct nvme_command){NVME_GET_LOG_PAGE, .log = {NVME_LOG_HEALTH, .numd = 127}},
		 512, NULL) == 0);
	cr_expect_eq(((struct nvme_health_log *)pages.bytes)->media_errors.value, 3);
	disk.error = 0;
	cr_expect_eq(transfer(NVME_READ, ON_DISK, 0, 1), 0);
}

Test(nvme, a_wrong_key_ends_the_queue_and_writes_nothing)
{
	struct nvme_call call = {RAW(NVME_WRITE, 1, 0, 16, 0, KEYED(16 * BLOCK)), .raw_len = 64};

	memset(disk.cache, 1, DISK_SIZE);
	cr_expect_eq(uroce_nvme_initiator_call(host, 1, &call), ECONNRESET);
	cluster_run_ms(200);
	cr_assert_null(memchr(disk.cache, 0, DISK_SIZE));
	cr_expect(strstr(last_line, "has lost queue 1") != NULL, "%s", last_line);
}

Test(nvme, only_allowed_hosts_see_and_enter_a_subsystem)
{
	disconnect();
	cr_assert_null(try_connect("nqn.absent", NULL, 0));
	cr_expect(strstr(uroce_last_error(), "0x182") && strstr(last_line, "no such subsystem"));
	cr_assert_null(try_connect("nqn.private", "nqn.stranger", 0));
	cr_expect(strstr(uroce_last_error(), "0x184") && strstr(last_line, "nqn.stranger at 192"));
	MUST((host = try_connect(NULL, "nqn.stranger", 0)) != NULL);
	cr_expect_str_eq(uroce_nvme_initiator_identity(host)->subnqn, NQN);
	disconnect();
	MUST((host = try_connect(NULL, "nqn.friend", 0)) != NULL);
	cr_expect_str_eq(uroce_nvme_initiator_identity(host)->subnqn, "nqn.private");
}

Test(nvme, a_host_that_vanishes_is_forgotten_at_its_keep_alive_time)
{
	uint64_t silent_ms;

	for (uint64_t until = cluster_ms() + 3 * KEEP_ALIVE_MS; cluster_ms() < until;)
		step();
	MUST(run(0, (struct nvme_command){NVME_KEEP_ALIVE}, 0, NULL) == 0);
	cluster_run_ms(1);
	uroce_sim_link(cluster.hosts[CLIENT])->cut = true;
	silent_ms = cluster_ms();
	RUN_UNTIL(strstr(last_line, "no keep-alive") != NULL);
	silent_ms = cluster_ms() - silent_ms;
	cr_expect(silent_ms >= KEEP_ALIVE_MS - 2 && silent_ms <= KEEP_ALIVE_MS + 200);
	RUN_UNTIL(target.controller_count == 0);
}

Test(nvme, so_is_one_that_asked_for_no_keep_alive_but_only_if_it_has_gone)
{
	disconnect();
	MUST((host = try_connect(NQN, NULL, 0)) != NULL);
	cluster_run_ms(100000);
	MUST(transfer(NVME_READ, IN_MEMORY, 0, 1) == 0);
	cluster_run_ms(1);
	uroce_sim_link(cluster.hosts[CLIENT])->cut = true;
	cluster_run_ms(70000);
	cr_expect(target.controller_count == 0 && strstr(last_line, "retries ran out") != NULL);
}

Test(nvme, a_host_cannot_return_while_a_write_of_its_old_controller_is_on_the_disk)
{
	struct nvme_call call = {io_command(NVME_WRITE, ON_DISK, 0, 1), &pages, pages.bytes, BLOCK};

	disk.is_stuck = true;
	uroce_nvme_initiator_start(host, 1, &call);
	while (STAILQ_EMPTY(&queues[1].ios))
		step();
	disconnect();
	cluster_run_ms(1000);
	cr_assert_null(try_connect(NQN, "nqn.host", 0));
	cr_expect(strstr(uroce_last_error(), "busy") != NULL);
	MUST((host = try_connect(NQN, "nqn.other", 0)) != NULL);
	disconnect();
	disk.is_stuck = false;
	cluster_run_ms(50);
	MUST((host = try_connect(NQN, "nqn.host", 0)) != NULL);
}

static uint64_t
configure(uint32_t cc)
{
	uint64_t status;

	MUST(run(0, (struct nvme_command){NVME_FABRICS, .property = {0, NVME_CC, cc}}, 0, NULL) ==
	     0);
	MUST(run(0,
		 (struct nvme_command){NVME_FABRICS, .fctype = NVME_PROPERTY_GET,
				       .property = {0, NVME_CSTS}},
		 0, &status) == 0);
	return status;
}

Test(nvme, a_shutdown_flushes_and_a_reset_deletes_the_io_queues)
{
	const uint32_t enabled = NVME_CC_ENTRY_SIZES | NVME_CC_ENABLE;

	pages.bytes[0] = 9;
	MUST(transfer(NVME_WRITE, ON_DISK, 0, 1) == 0 && disk.durable[0] == 0);
	cr_expect_eq(configure(enabled | NVME_CC_NORMAL_SHUTDOWN),
		     NVME_CSTS_READY | NVME_CSTS_SHUT_DOWN);
	cr_expect_eq(disk.durable[0], 9);
	cr_expect_eq(transfer(NVME_WRITE, ON_DISK, 0, 1), NVME_ABORTED_QUEUE_DELETED);
	cr_expect_eq(configure(0), 0);
	cr_expect_eq(run(0, (struct nvme_command){NVME_IDENTIFY}, 4096, NULL),
		     REFUSED(NVME_COMMAND_SEQUENCE_ERROR));
	cr_expect_eq(configure(enabled), NVME_CSTS_READY);
	cr_expect_eq(transfer(NVME_WRITE, ON_DISK, 0, 1), NVME_ABORTED_QUEUE_DELETED);
}

Test(nvme, a_full_queue_of_large_transfers_waits_for_buffers)
{
	static struct nvme_call calls[NVME_INITIATOR_DEPTH];
	const uint32_t len = 256 * 1024;

	memcpy(disk.cache, noise(1, len), len);
	for (size_t i = 0; i < UROCE_DIM(calls); i++) {
		calls[i] = (struct nvme_call){io_command(NVME_READ, ON_DISK, 0, len / BLOCK),
					      &pages, pages.bytes + i % 16 * len, len};
		uroce_nvme_initiator_start(host, 1, &calls[i]);
	}
	for (size_t i = 0; i < UROCE_DIM(calls); i++) {
		while (!calls[i].is_done)
			step();
		MUST(calls[i].status == 0 && memcmp(calls[i].data, disk.cache, len) == 0);
	}
	/* And its host leaves while most of them wait. */
	disk.is_stuck = true;
	for (size_t i = 0; i < UROCE_DIM(calls); i++)
		uroce_nvme_initiator_start(host, 1, &calls[i]);
	step();
	cluster_run_ms(10);
	disconnect();
	cluster_run_ms(1000);
	disk.is_stuck = false;
	RUN_UNTIL(target.controller_count == 0);
}

Test(nvme, hosts_that_hold_on_to_buffers_leave_room_for_others)
{
	static struct nvme_call calls[12][16];
	struct nvme_initiator *hogs[UROCE_DIM(calls)];

	disk.is_stuck = true;
	for (size_t i = 0; i < UROCE_DIM(hogs); i++) {
		MUST((hogs[i] = try_connect(NQN, NULL, 0)) != NULL);
		for (size_t at = 0; at < UROCE_DIM(*calls); at++) {
			calls[i][at] = (struct nvme_call){io_command(NVME_READ, ON_DISK, 0, 2048),
							  &pages, pages.bytes, 2048 * BLOCK};
			uroce_nvme_initiator_start(hogs[i], 1, &calls[i][at]);
		}
		uroce_nvme_initiator_poll(hogs[i]);
		cluster_run_ms(1);
	}
	MUST(transfer(NVME_WRITE, IN_MEMORY, 0, 128) == 0);
	for (size_t i = 0; i < UROCE_DIM(hogs); i++)
		uroce_nvme_initiator_close(hogs[i]);
}

Test(nvme, latency_buckets_hold_what_they_say)
{
	for (uint64_t ns = 0; ns < UROCE_SECOND * 1000; ns += 1 + ns / 7)
		MUST(nvme_bucket_start(nvme_bucket_of(ns)) <= ns &&
		     ns < nvme_bucket_start(nvme_bucket_of(ns) + 1));
}
