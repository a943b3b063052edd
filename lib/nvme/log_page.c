/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>

#include "nvme/target_pvt.h"

#define EFFECT_SUPPORTED 0x1
#define EFFECT_CHANGES_BLOCKS 0x2
#define UNKNOWN_LOCATION 0xffff
#define DATA_UNIT (1000 * 512)

enum {
	ADRFAM_IPV4 = 1,
	ADRFAM_IPV6 = 2,
	QPTYPE_CONNECTED = 1,
	PRTYPE_UNSPECIFIED = 1,
	CMS_RDMA_CM = 1,
};

/* Copies as much of a part of the log as the host has asked for. `at` is its place in the log. */
static void
put(const struct nvme_request *request, uint64_t at, const void *part, size_t len)
{
	uint64_t offset = request->command->log.offset;
	uint64_t start = UROCE_MAX(at, offset), end = UROCE_MIN(at + len, offset + request->len);

	if (start < end)
		memcpy(request->data + (start - offset), (const uint8_t *)part + (start - at),
		       end - start);
}

void
uroce_nvme_log_error(const struct nvme_request *request)
{
	struct nvme_controller *controller = request->queue->controller;
	const struct nvme_command *command = request->command;
	uint64_t count;

	if (controller == NULL)
		return;
	count = ++controller->error_count;
	controller->errors[count % NVME_ERROR_ENTRIES] =
		(struct nvme_error_entry){count,
					  request->queue->id,
					  command->cid,
					  request->status << 1,
					  UNKNOWN_LOCATION,
					  request->namespace != NULL ? command->rw.slba : 0,
					  command->opcode != NVME_FABRICS ? command->nsid : 0};
}

/* Each of these writes its log, and returns the log's size. */

static uint64_t
put_errors(const struct nvme_request *request, const struct nvme_controller *controller)
{
	const size_t size = sizeof(*controller->errors);

	for (uint64_t age = 0; age < NVME_ERROR_ENTRIES; age++)
		put(request, age * size,
		    &controller->errors[(controller->error_count - age) % NVME_ERROR_ENTRIES],
		    size);
	return sizeof(controller->errors);
}

static uint64_t
put_health(const struct nvme_request *request, const struct nvme_controller *controller)
{
	const struct nvme_namespace *only = nvme_find_namespace(request);
	struct nvme_health_log log = {.spare = 100, .error_entries = {controller->error_count}};

	for (uint32_t i = 0; i < controller->subsystem->namespace_count; i++) {
		const struct nvme_namespace *namespace = controller->subsystem->namespaces[i];

		if (only != NULL && namespace != only)
			continue;
		log.media_errors.value += namespace->media_errors;
		for (unsigned int worker = 0; worker < NVME_MAX_WORKERS; worker++) {
			const struct nvme_counters *counters = namespace->counters[worker];

			log.reads.value += counters[NVME_KIND_READ].commands;
			log.writes.value += counters[NVME_KIND_WRITE].commands;
			log.units_read.value += counters[NVME_KIND_READ].bytes;
			log.units_written.value += counters[NVME_KIND_WRITE].bytes;
		}
	}
	log.units_read.value = (log.units_read.value + DATA_UNIT - 1) / DATA_UNIT;
	log.units_written.value = (log.units_written.value + DATA_UNIT - 1) / DATA_UNIT;
	put(request, 0, &log, sizeof(log));
	return sizeof(log);
}

static uint64_t
put_firmware(const struct nvme_request *request)
{
	struct {
		uint64_t active_slot;
		char revisions[63][8];
	} log = {1};

	nvme_set_text(log.revisions[0], sizeof(log.revisions[0]), UROCE_VERSION);
	put(request, 0, &log, sizeof(log));
	return sizeof(log);
}

static uint64_t
put_effects(const struct nvme_request *request)
{
	static const struct {
		uint32_t admin[256], io[256], reserved[512];
	} log = {
		.admin = {[NVME_GET_LOG_PAGE] = EFFECT_SUPPORTED,
			  [NVME_IDENTIFY] = EFFECT_SUPPORTED,
			  [NVME_ABORT] = EFFECT_SUPPORTED,
			  [NVME_SET_FEATURES] = EFFECT_SUPPORTED,
			  [NVME_GET_FEATURES] = EFFECT_SUPPORTED,
			  [NVME_ASYNC_EVENT_REQUEST] = EFFECT_SUPPORTED,
			  [NVME_KEEP_ALIVE] = EFFECT_SUPPORTED},
		.io = {[NVME_FLUSH] = EFFECT_SUPPORTED,
		       [NVME_READ] = EFFECT_SUPPORTED,
		       [NVME_WRITE] = EFFECT_SUPPORTED | EFFECT_CHANGES_BLOCKS,
		       [NVME_WRITE_ZEROES] = EFFECT_SUPPORTED | EFFECT_CHANGES_BLOCKS,
		       [NVME_DATASET_MANAGEMENT] = EFFECT_SUPPORTED | EFFECT_CHANGES_BLOCKS},
	};

	put(request, 0, &log, sizeof(log));
	return sizeof(log);
}

/* A host is shown the subsystems that allow it, at the address by which it has reached us. */
static uint64_t
put_discovery(const struct nvme_request *request, const struct nvme_controller *controller)
{
	const struct nvme_queue *queue = request->queue;
	struct nvme_discovery_header header = {.genctr = 1};
	struct nvme_discovery_entry entry = {NVME_TRTYPE_RDMA,
					     strchr(queue->address, ':') != NULL ? ADRFAM_IPV6
										 : ADRFAM_IPV4,
					     NVME_SUBTYPE_NVM,
					     .portid = 1,
					     .cntlid = NVME_ANY_CONTROLLER,
					     .asqsz = NVME_ADMIN_QUEUE_SIZE,
					     .qptype = QPTYPE_CONNECTED,
					     .prtype = PRTYPE_UNSPECIFIED,
					     .cms = CMS_RDMA_CM};
	char port[sizeof("65535")];

	snprintf(port, sizeof(port), "%u", queue->target->port);
	nvme_set_text(entry.trsvcid, sizeof(entry.trsvcid), port);
	nvme_set_text(entry.traddr, sizeof(entry.traddr), queue->address);
	for (unsigned int i = 0; i < queue->target->subsystem_count; i++) {
		const struct nvme_subsystem *subsystem = queue->target->subsystems[i];

		memcpy(entry.subnqn, subsystem->nqn, sizeof(entry.subnqn));
		if (uroce_nvme_allows_host(subsystem, controller->host_nqn))
			put(request, sizeof(header) + header.numrec++ * sizeof(entry), &entry,
			    sizeof(entry));
	}
	put(request, 0, &header, sizeof(header));
	return sizeof(header) + header.numrec * sizeof(entry);
}

uint16_t
uroce_nvme_get_log_page(struct nvme_request *request)
{
	const struct nvme_controller *controller = request->queue->controller;
	const struct nvme_command *command = request->command;
	uint8_t page = command->log.lid;
	uint64_t size;

	if (page == NVME_LOG_ERRORS)
		size = put_errors(request, controller);
	else if (page == NVME_LOG_EFFECTS)
		size = put_effects(request);
	else if (page == NVME_LOG_FIRMWARE)
		size = put_firmware(request);
	else if (page == NVME_LOG_DISCOVERY && controller->subsystem == NULL)
		size = put_discovery(request, controller);
	else if (page != NVME_LOG_HEALTH || controller->subsystem == NULL)
		return NVME_INVALID_LOG_PAGE;
	else if (command->nsid != 0 && command->nsid != NVME_ALL_NAMESPACES &&
		 nvme_find_namespace(request) == NULL)
		return NVME_INVALID_NAMESPACE;
	else
		size = put_health(request, controller);
	return command->log.offset % sizeof(uint32_t) == 0 && command->log.offset <= size
		       ? NVME_SUCCESS
		       : NVME_INVALID_FIELD;
}
