/* SPDX-License-Identifier: BSD-3-Clause */

/* An NVMe-oF target and its host, as the two sides of a measurement. */
#include "bench/measure/nvme.h"

#include "bench/measure/rdma.h"
#include "nvme/server.h"
#include "nvme/setup.h"

#define NQN "bench"

static void
run_server(struct rdma *rdma, struct uroce_fabric *fabric)
{
	static struct nvme_target target = {.port = NVME_PORT, .io_queues = 1};
	const struct nvme_load *load = &rdma->load->nvme;
	struct nvme_namespace_conf conf = {
		{load->file, load->overwrites ? load->span : 0, .is_read_only = !load->overwrites},
		NQN};
	struct nvme_disk_queue *disks = uroce_nvme_disk_queue_open();
	struct nvme_server *server = uroce_nvme_server_create(&target, NULL);
	struct nvme_worker *worker;
	int error = uroce_nvme_target_add(&target, &conf);

	/* A file that is larger than the span keeps its size. */
	if (error == ERANGE && load->file != NULL) {
		conf.disk.size = 0;
		error = uroce_nvme_target_add(&target, &conf);
	}
	side_require(error == 0 && disks != NULL && server != NULL &&
			     (worker = uroce_nvme_worker_create(server, fabric, disks)) != NULL &&
			     uroce_nvme_worker_listen(worker) == 0,
		     "start the target");
	side_barrier(rdma->side);
	while (!side_has_message(rdma->side)) {
		uroce_engine_poll(rdma->engine);
		side_require(uroce_nvme_worker_poll(worker) >= 0, "serve");
	}
	uroce_nvme_worker_destroy(worker);
	uroce_nvme_server_destroy(server);
	uroce_nvme_disk_queue_close(disks);
	side_require(uroce_nvme_target_clear(&target) == 0, "stop the target");
}

void
nvme_side(struct side *side)
{
	struct rdma rdma = {.side = side, .load = side->load};
	struct uroce_fabric *fabric;

	rdma_open_link(&rdma);
	side_require((fabric = uroce_fabric_open(rdma.context)) != NULL, "open a fabric");
	if (side->role == ROLE_SERVER) {
		run_server(&rdma, fabric);
	} else {
		side_barrier(side);
		nvme_run_client(
			side->load, fabric,
			&(struct nvme_initiator_conf){LAUNCHER_SERVER_ADDRESS, NVME_PORT, NQN},
			side->result);
		side_send(side, "", 1);
	}
	uroce_fabric_close(fabric);
	rdma_close_engine(&rdma);
}
