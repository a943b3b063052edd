/* SPDX-License-Identifier: BSD-3-Clause */

/* initiator.c brings a controller up, and initiator_queue.c has its queues. */

#ifndef UROCE_NVME_INITIATOR_PVT_H
#define UROCE_NVME_INITIATOR_PVT_H

#include "conn/qp.h"
#include "fabric/cm.h"
#include "nvme/initiator.h"

#define NVME_INITIATOR_TIMEOUT_NS (30 * UROCE_SECOND)
/* A capsule's SEND may complete after its response has come, so there are spare capsules. */
#define NVME_INITIATOR_SLOTS (2 * (NVME_INITIATOR_DEPTH + 1))

/* Its index is its command's id. */
struct nvme_slot {
	struct conn_wr wr; /* first */
	struct nvme_host_queue *queue;
	struct nvme_call *call; /* NULL once its response has come */
	bool is_sending;
};

struct nvme_host_queue {
	struct nvme_initiator *initiator;
	struct rdma_cm_id *id;
	struct conn_qp *qp;
	struct uroce_pages pages; /* the responses, and then the capsules */
	uint32_t in_capsule;	  /* the most data that goes with a command */
	unsigned int outstanding, free_count;
	uint16_t free_slots[NVME_INITIATOR_SLOTS];
	struct nvme_slot slots[NVME_INITIATOR_SLOTS];
};

struct nvme_initiator {
	struct uroce_fabric *fabric;
	struct nvme_initiator_conf conf;
	struct fabric_cm *cm;
	struct conn_group group;
	struct ibv_cq *recv_cq;
	struct nvme_host_queue queues[2];
	struct uroce_failure failure; /* why the controller is lost, if `is_lost` */
	bool is_lost;
	uint64_t completed, completed_at_check, active_ns, keep_alive_ns, check_ns;
	struct nvme_call keep_alive;
	struct uroce_pages scratch; /* for the data of admin commands */
	struct nvme_connect_data names;
	struct nvme_id_controller identity;
};

/* Makes the RDMA connection. Returns 0, or an errno with a reason. */
int uroce_nvme_host_queue_open(struct nvme_initiator *initiator, uint16_t id, uint16_t size);

#endif
