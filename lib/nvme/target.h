/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An NVMe-oF target's protocol: its subsystems and controllers, and what each command does. It is
 * given capsules and the time, and asks for data and disk I/O. It calls no system, clock or lock.
 *
 * A command takes these steps, which server.h takes for it on RDMA:
 *
 *   uroce_nvme_parse()     checks it, and says how much data moves which way
 *   uroce_nvme_execute()   once `data` has the host's bytes, or room for ours
 *   uroce_nvme_resume()    after each `io` that the step before has asked for
 *   uroce_nvme_respond()   makes its completion
 *
 * Threads: a queue is used by one thread. Reads, writes and the other I/O commands need no lock.
 * For those of which nvme_is_control() is true, and for the calls at the end of this file, the
 * caller holds one lock for the whole target.
 *
 *   command.c     capsules, SGLs, and the steps above
 *   controller.c  Connect, the properties, and a controller's life
 *   admin.c       the admin commands, and features
 *   identify.c    Identify
 *   log_page.c    the log pages, with discovery
 *   io.c          the I/O commands
 */

#ifndef UROCE_NVME_TARGET_H
#define UROCE_NVME_TARGET_H

#include <netinet/in.h>

#include "base/compiler.h"
#include "nvme/disk.h"

#define NVME_MAX_NAMESPACES 256
#define NVME_MAX_CONTROLLERS 1024
#define NVME_MAX_IO_QUEUES 128
#define NVME_MAX_QUEUE_SIZE 128
#define NVME_MDTS 8
#define NVME_MAX_TRANSFER (NVME_PAGE_SIZE << NVME_MDTS)
#define NVME_IN_CAPSULE_SIZE 4096
#define NVME_ERROR_ENTRIES 16
#define NVME_ASYNC_EVENTS 4
#define NVME_MAX_WORKERS 16

enum nvme_kind {
	NVME_KIND_READ,
	NVME_KIND_WRITE,
	NVME_KIND_OTHER,
	NVME_KINDS,
};

/* Each power of two has four buckets. */
#define NVME_LATENCY_BUCKETS 160

/* One thread adds to these, and any may read them. */
struct nvme_counters {
	_Alignas(UROCE_CACHE_LINE) _Atomic uint64_t commands;
	_Atomic uint64_t bytes, errors, total_ns;
	_Atomic uint64_t latencies[NVME_LATENCY_BUCKETS];
};

struct nvme_namespace {
	struct nvme_disk disk;
	struct nvme_subsystem *subsystem;
	uint32_t nsid;
	uint8_t uuid[NVME_UUID_SIZE];
	uint32_t
		keys[NVME_MAX_WORKERS]; /* of its memory, if it has that, on each worker's fabric */
	_Atomic uint64_t media_errors;
	_Atomic int logged_error; /* the errno of its disk that was last logged */
	struct nvme_counters counters[NVME_MAX_WORKERS][NVME_KINDS];
};

struct nvme_subsystem {
	char nqn[NVME_NQN_SIZE];
	char serial[21];
	const char **hosts; /* those that are allowed; with none, all are */
	unsigned int host_count;
	uint32_t namespace_count;
	struct nvme_namespace *namespaces[NVME_MAX_NAMESPACES]; /* each at its id less 1 */
};

struct nvme_controller {
	struct nvme_subsystem *subsystem; /* NULL for discovery */
	uint16_t id;
	uint8_t host_id[NVME_UUID_SIZE];
	char host_nqn[NVME_NQN_SIZE];
	uint32_t cc, csts;
	uint32_t keep_alive_ms; /* 0 for none */
	uint64_t alive_ns;
	uint32_t async_event_config;
	unsigned int async_events; /* requests that are held. No event ever comes */
	bool has_queue[NVME_MAX_IO_QUEUES + 1];
	unsigned int references; /* its queues, of any epoch */
	uint64_t error_count;
	struct nvme_error_entry errors[NVME_ERROR_ENTRIES];
	LIST_ENTRY(nvme_controller) link;

	/* A reset, a shutdown or its end raises this, and so deletes its I/O queues. */
	_Atomic uint32_t epoch;
	struct {
		_Alignas(UROCE_CACHE_LINE) uint32_t bytes;
	} buffered[NVME_MAX_WORKERS];			     /* for each worker's own use */
	_Alignas(UROCE_CACHE_LINE) _Atomic uint32_t changes; /* I/Os in flight that change blocks */
};

/* The first five members do not change once it serves. */
struct nvme_target {
	struct nvme_subsystem *subsystems[NVME_MAX_NAMESPACES];
	unsigned int subsystem_count;
	struct nvme_subsystem *latest; /* the one that has last been given a namespace */
	uint16_t port;
	uint16_t io_queues; /* the most that a controller gets */

	LIST_HEAD(, nvme_controller) controllers;
	_Atomic unsigned int controller_count;
	uint16_t last_id;
};

/* A submission queue with its completion queue: one connection. Its owner sets the first four. */
struct nvme_queue {
	struct nvme_target *target;
	uint16_t id;
	uint16_t size;			/* the most commands that it can hold */
	char address[INET6_ADDRSTRLEN]; /* ours, as the host has reached it */

	struct nvme_controller *controller; /* NULL until its Connect */
	uint32_t epoch;
	uint16_t head;
	bool has_no_flow_control;
};

struct nvme_request {
	struct nvme_queue *queue;
	const struct nvme_command *command; /* the start of its capsule */
	uint16_t status;		    /* enum nvme_status */
	uint64_t result;
	bool is_held; /* it gets no completion */

	/* From parsing. After a failure, `len` is 0. */
	uint32_t len;
	bool is_to_host;
	bool invalidates; /* the SGL's key, with the completion */
	/* Set if the data is in the capsule. Otherwise the caller sets it, unless `len` is 0. */
	uint8_t *data;
	struct nvme_namespace *namespace; /* or NULL */

	struct nvme_io io; /* the caller is to run it, unless its `op` is NVME_IO_NONE */
	uint32_t step;	   /* the next range or namespace, for a command with several I/Os */
};

static inline bool
nvme_is_control(const struct nvme_request *request)
{
	return request->queue->id == 0 || request->command->opcode == NVME_FABRICS;
}

/* Whether a reset, a shutdown or its controller's end has deleted this I/O queue. */
static inline bool
nvme_queue_is_deleted(const struct nvme_queue *queue)
{
	return queue->id != 0 && queue->controller != NULL &&
	       queue->epoch != queue->controller->epoch;
}

/* `capsule` has room for a whole command, of which `len` bytes have come. */
void uroce_nvme_parse(struct nvme_request *request, struct nvme_queue *queue, uint8_t *capsule,
		      uint32_t len);
/* Only after a parse that has succeeded. */
void uroce_nvme_execute(struct nvme_request *request, uint64_t now_ns);
void uroce_nvme_resume(struct nvme_request *request);
void uroce_nvme_respond(const struct nvme_request *request, struct nvme_completion *completion);

/* Adds a request that has failed to its controller's error log. */
void uroce_nvme_log_error(const struct nvme_request *request);
/* Whether the queue's controller has outlived its keep-alive time. */
bool uroce_nvme_queue_has_expired(const struct nvme_queue *queue, uint64_t now_ns);
/* When its connection ends. An admin queue's controller ends with it. */
void uroce_nvme_queue_disconnect(struct nvme_queue *queue);
/* Later, when none of its requests is running. */
void uroce_nvme_queue_release(struct nvme_queue *queue);

#endif
