/* SPDX-License-Identifier: BSD-3-Clause */

#include <rte_launch.h>
#include <unistd.h>

#include "base/error.h"
#include "common/backend.h"
#include "nvme/server.h"
#include "uroce/commands.h"
#include "uroce/nvme/report.h"
#include "uroce/nvme/settings.h"

#define SLEEP_MS 500

static_assert(UROCE_MAX_LANES <= NVME_MAX_WORKERS, "each lcore has a worker");

struct lane {
	struct uroce_fabric *fabric;
	struct nvme_disk_queue *disks;
	struct nvme_worker *worker;
};

static struct service {
	struct namespace_list namespaces; /* first */
	struct backend backend;
	struct nvme_target target;
	struct nvme_server *server;
	struct lane lanes[UROCE_MAX_LANES];
	_Atomic unsigned int opened, ended;
	_Atomic bool is_stopping, has_failed;
} self;

#define CLI_STRUCT struct service
/* clang-format off */
static const struct cli_option options[] = {
	{"service", "N", "the port number to serve (4420)", CLI_NUMBER(target.port, 1, UINT16_MAX)},
	{"queues", "N", "the most I/O queues that a host gets (8)",
	 CLI_NUMBER(target.io_queues, 1, NVME_MAX_IO_QUEUES)},
	{.help = "Each --file or --memory adds a namespace. The options after it are its own:\n",
	 CLI_INCLUDE_THROUGH(namespaces_take, namespace_options)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce nvme serve --file PATH [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"Serves files and block devices to NVMe-oF hosts, on every lcore given, until SIGINT or\n"
		"SIGTERM. A Linux host attaches them with 'nvme connect-all -t rdma -a ADDR -s 4420'.\n",
	.options = options,
	.find_section = namespaces_find_section,
	.example = "uroce nvme serve --file disk.img --size 10g --port af_xdp:eth0\n",
};
/* clang-format on */

static void
fail(void)
{
	if (!atomic_exchange(&self.has_failed, true))
		cli_failure("%s", uroce_last_error());
	self.is_stopping = true;
}

/* A line can hold names that a host has chosen. */
static void
log_line(const char *line)
{
	cli_note("%s", cli_escape(line).text);
}

static bool
open_lane(struct lane *lane)
{
	if ((lane->fabric = backend_open_fabric(&self.backend, lane - self.lanes)) == NULL ||
	    (lane->disks = uroce_nvme_disk_queue_open()) == NULL ||
	    (lane->worker = uroce_nvme_worker_create(self.server, lane->fabric, lane->disks)) ==
		    NULL)
		fail();
	self.opened++;
	return lane->worker != NULL;
}

static void
serve(struct lane *lane)
{
	for (unsigned int idle = 0;
	     !atomic_load_explicit(&self.is_stopping, memory_order_relaxed);) {
		int work = uroce_nvme_worker_poll(lane->worker);

		if (work < 0)
			fail();
		else if (lane == self.lanes && cli_stop)
			self.is_stopping = true;
		else if (backend_may_sleep(&self.backend, lane->fabric, work != 0, &idle))
			uroce_nvme_worker_wait(lane->worker, SLEEP_MS);
	}
}

static void
close_lane(struct lane *lane)
{
	if (lane->worker != NULL)
		uroce_nvme_worker_destroy(lane->worker);
	if (lane->disks != NULL)
		uroce_nvme_disk_queue_close(lane->disks);
	if (lane->fabric != NULL)
		backend_close_fabric(&self.backend, lane->fabric);
}

static int
run_sibling(void *lane)
{
	if (open_lane(lane))
		serve(lane);
	close_lane(lane);
	self.ended++;
	return 0;
}

static void
announce(void)
{
	for (unsigned int i = 0; i < self.target.subsystem_count; i++) {
		const struct nvme_subsystem *subsystem = self.target.subsystems[i];

		for (uint32_t index = 0; index < subsystem->namespace_count; index++) {
			const struct nvme_disk *disk = &subsystem->namespaces[index]->disk;

			cli_note("namespace %u of %s is %s: %s%s%s", index + 1, subsystem->nqn,
				 disk->path != NULL ? cli_escape(disk->path).text : "memory",
				 cli_size_text(disk->size).text,
				 disk->is_read_only ? ", read-only" : "",
				 disk->path != NULL && !disk->is_direct ? ", through the page cache"
									: "");
		}
	}
	cli_note("serving on port %u, with %u lcore%s%s", self.target.port, self.backend.lane_count,
		 self.backend.lane_count > 1 ? "s" : "",
		 self.lanes[0].disks->ring_fd < 0 ? "; io_uring is forbidden, so threads do the I/O"
						  : "");
}

/* While it waits for the others, the first lcore's queue may have their frames to send. */
static void
run_lanes(void)
{
	unsigned int launched = 0;

	if (open_lane(self.lanes)) {
		for (unsigned int i = 1; i < self.backend.lane_count; i++)
			launched += rte_eal_remote_launch(run_sibling, &self.lanes[i],
							  self.backend.lcores[i]) == 0;
		while (self.opened != launched + 1)
			uroce_engine_poll(self.backend.engine);
		if (uroce_nvme_worker_listen(self.lanes[0].worker) != 0)
			fail();
		else if (!self.has_failed)
			announce();
		serve(self.lanes);
	}
	while (self.ended != launched)
		uroce_engine_poll(self.backend.engine);
	if (launched != 0)
		rte_eal_mp_wait_lcore();
	close_lane(self.lanes);
}

int
cmd_nvme_serve(int argc, char **argv)
{
	self.target.port = NVME_PORT;
	self.target.io_queues = NVME_DEFAULT_IO_QUEUES;
	cli_expect_end(cli_parse(&syntax, argc, argv, &self));
	namespaces_check(&self.namespaces);
	/* Past 'ulimit -f' a write must fail, and not end the target. */
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	for (unsigned int i = 0; i < self.namespaces.count; i++)
		if (uroce_nvme_target_add(&self.target, &self.namespaces.each[i].conf) != 0)
			return cli_failure("%s", uroce_last_error());
	/* Before EAL, so that its thread is not tied to an lcore's CPU. */
	if (nvme_report_start(&self.target) != 0 ||
	    (self.server = uroce_nvme_server_create(&self.target, log_line)) == NULL)
		return cli_failure("%s", uroce_last_error());
	backend_open(&self.backend, true);
	cli_catch_stop();
	run_lanes();
	backend_close(&self.backend);
	nvme_report_stop();
	uroce_nvme_server_destroy(self.server);
	if (uroce_nvme_target_clear(&self.target) != 0)
		fail();
	return self.has_failed ? CLI_FAILED : CLI_DONE;
}
