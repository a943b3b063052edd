/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/target_pvt.h"

static bool
is_inside(const struct nvme_disk *disk, uint64_t first, uint64_t count)
{
	uint64_t blocks = disk->size >> __builtin_ctz(disk->block_size);

	return first <= blocks && count <= blocks - first;
}

static uint32_t
range_count(const struct nvme_command *command)
{
	return (uint8_t)command->cdw10 + 1;
}

uint16_t
uroce_nvme_check_io(struct nvme_request *request)
{
	const struct nvme_command *command = request->command;
	uint8_t opcode = command->opcode;
	const struct nvme_disk *disk;

	if (opcode > NVME_READ && opcode != NVME_WRITE_ZEROES && opcode != NVME_DATASET_MANAGEMENT)
		return NVME_INVALID_OPCODE;
	if (nvme_queue_is_deleted(request->queue))
		return NVME_ABORTED_QUEUE_DELETED;
	if (opcode == NVME_FLUSH && command->nsid == NVME_ALL_NAMESPACES)
		return NVME_SUCCESS;
	if ((request->namespace = nvme_find_namespace(request)) == NULL)
		return NVME_INVALID_NAMESPACE;
	disk = &request->namespace->disk;
	if (opcode == NVME_FLUSH)
		return NVME_SUCCESS;
	if (opcode != NVME_READ && disk->is_read_only)
		return NVME_WRITE_PROTECTED;
	if (opcode == NVME_DATASET_MANAGEMENT) {
		request->len = range_count(command) * sizeof(struct nvme_dsm_range);
		/* Linux may send room for all 256 ranges, however many it has used. */
		if (command->sgl.keyed_length <= NVME_PAGE_SIZE)
			request->len = UROCE_MAX(request->len, command->sgl.keyed_length);
		return NVME_SUCCESS;
	}
	if (!is_inside(disk, command->rw.slba, command->rw.nlb + 1))
		return NVME_LBA_OUT_OF_RANGE;
	if (opcode != NVME_WRITE_ZEROES)
		request->len = (command->rw.nlb + 1) * disk->block_size;
	return request->len <= NVME_MAX_TRANSFER ? NVME_SUCCESS : NVME_INVALID_FIELD;
}

static void
ask(struct nvme_request *request, enum nvme_io_op op, uint64_t first, uint64_t count)
{
	struct nvme_disk *disk = &request->namespace->disk;

	request->io = (struct nvme_io){disk, op, .offset = first * disk->block_size,
				       .len = count * disk->block_size, .buffer = request->data};
}

void
uroce_nvme_flush_next(struct nvme_request *request)
{
	const struct nvme_subsystem *subsystem = request->queue->controller->subsystem;

	if (subsystem != NULL && request->step < subsystem->namespace_count)
		request->io = (struct nvme_io){&subsystem->namespaces[request->step++]->disk,
					       NVME_IO_FLUSH};
}

void
uroce_nvme_deallocate_next(struct nvme_request *request)
{
	const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->data;

	while (request->io.op == NVME_IO_NONE && request->step < range_count(request->command)) {
		const struct nvme_dsm_range *range = &ranges[request->step++];

		if (range->nlb != 0)
			ask(request, NVME_IO_DEALLOCATE, range->slba, range->nlb);
	}
}

/* All ranges are checked first, so that a command which is refused has changed nothing. */
static uint16_t
manage_dataset(struct nvme_request *request)
{
	const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->data;

	for (uint32_t i = 0; i < range_count(request->command); i++)
		if (!is_inside(&request->namespace->disk, ranges[i].slba, ranges[i].nlb))
			return NVME_LBA_OUT_OF_RANGE;
	if (request->command->cdw11 & NVME_DSM_DEALLOCATE)
		uroce_nvme_deallocate_next(request);
	return NVME_SUCCESS;
}

uint16_t
uroce_nvme_execute_io(struct nvme_request *request)
{
	const struct nvme_command *command = request->command;
	enum nvme_io_op op = command->opcode == NVME_READ ? NVME_IO_READ : NVME_IO_WRITE;

	if (command->opcode == NVME_DATASET_MANAGEMENT)
		return manage_dataset(request);
	if (command->opcode == NVME_WRITE_ZEROES)
		op = command->cdw12 & NVME_DEALLOCATE_ZEROES ? NVME_IO_DEALLOCATE
							     : NVME_IO_WRITE_ZEROES;
	if (request->namespace == NULL) {
		uroce_nvme_flush_next(request);
	} else if (command->opcode == NVME_FLUSH) {
		ask(request, NVME_IO_FLUSH, 0, 0);
	} else {
		ask(request, op, command->rw.slba, command->rw.nlb + 1);
		request->io.is_fua = command->cdw12 & NVME_FUA;
	}
	return NVME_SUCCESS;
}
