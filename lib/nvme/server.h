/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Serves a target on RDMA. Each polling thread has a worker, on a fabric of its own. All fabrics
 * are of one device. The first worker also listens, and has the admin queues. An I/O queue goes to
 * the worker that has the fewest.
 */

#ifndef UROCE_NVME_SERVER_H
#define UROCE_NVME_SERVER_H

#include "nvme/target.h"
#include "uroce_fabric.h"

struct nvme_server;
struct nvme_worker;

/* Is told, on any worker's thread, of each host that comes, goes or is refused. */
typedef void nvme_log_fn(const char *line);

/* The target must outlast the server. `log` may be NULL. Returns NULL, with a reason. */
struct nvme_server *uroce_nvme_server_create(struct nvme_target *target, nvme_log_fn *log);
/* After all of its workers. */
void uroce_nvme_server_destroy(struct nvme_server *server);

/* The rest are for the worker's own thread. The disk queue must outlast the worker. */
struct nvme_worker *uroce_nvme_worker_create(struct nvme_server *server,
					     struct uroce_fabric *fabric,
					     struct nvme_disk_queue *disks);
/* Disconnects its hosts, and waits for its disk I/O. The first worker is destroyed last. */
void uroce_nvme_worker_destroy(struct nvme_worker *worker);

/* The first worker's call, once the others exist. Returns 0, or an errno with a reason. */
int uroce_nvme_worker_listen(struct nvme_worker *worker);

/* Returns 0 if it was idle; or a negative errno, with a reason, if the device has gone. */
int uroce_nvme_worker_poll(struct nvme_worker *worker);
/* Sleeps until there is something to poll. Not on an engine that this thread must poll. */
void uroce_nvme_worker_wait(struct nvme_worker *worker, int timeout_ms);

/* The least latency that a bucket of struct nvme_counters holds, in nanoseconds. */
static inline uint64_t
nvme_bucket_start(unsigned int bucket)
{
	return bucket < 4 ? bucket : (uint64_t)(4 + bucket % 4) << (bucket / 4 - 1);
}

static inline unsigned int
nvme_bucket_of(uint64_t ns)
{
	unsigned int shift = 61 - __builtin_clzll(ns | 4);

	return UROCE_MIN(4 * shift + (ns >> shift), NVME_LATENCY_BUCKETS - 1);
}

#endif
