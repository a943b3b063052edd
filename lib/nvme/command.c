/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>

#include "nvme/target_pvt.h"

#define NO_FLOW_CONTROL_HEAD 0xffff
/* The low bits of an opcode give the direction of its data. */
#define TO_HOST 0x2

static uint16_t
check_sgl(struct nvme_request *request, uint8_t *capsule, uint32_t capsule_len)
{
	const struct nvme_sgl *sgl = &request->command->sgl;
	uint32_t in_capsule = capsule_len - sizeof(struct nvme_command);

	if (sgl->type == NVME_SGL_KEYED || sgl->type == NVME_SGL_KEYED_INVALIDATE) {
		request->invalidates =
			sgl->type == NVME_SGL_KEYED_INVALIDATE && sgl->keyed_length != 0;
		return sgl->keyed_length == request->len ? NVME_SUCCESS : NVME_SGL_LENGTH_INVALID;
	}
	/* Some hosts leave the descriptor of a command with no data all zeros. */
	if (request->len == 0 && sgl->length == 0 && sgl->type <= NVME_SGL_IN_CAPSULE)
		return NVME_SUCCESS;
	if (sgl->type != NVME_SGL_IN_CAPSULE || request->is_to_host)
		return NVME_SGL_TYPE_INVALID;
	if (sgl->address > in_capsule)
		return NVME_SGL_OFFSET_INVALID;
	if (sgl->length != request->len || sgl->length > in_capsule - sgl->address)
		return NVME_SGL_LENGTH_INVALID;
	/* Only at offset 0 is the data aligned for a disk. */
	request->data = capsule + sizeof(struct nvme_command);
	if (sgl->address != 0)
		memmove(request->data, request->data + sgl->address, sgl->length);
	return NVME_SUCCESS;
}

static uint16_t
check(struct nvme_request *request)
{
	const struct nvme_command *command = request->command;
	const struct nvme_queue *queue = request->queue;

	if (command->flags != NVME_FLAGS_SGL)
		return NVME_INVALID_FIELD;
	request->is_to_host =
		((command->opcode == NVME_FABRICS ? command->fctype : command->opcode) & 3) ==
		TO_HOST;
	if (command->opcode == NVME_FABRICS)
		return uroce_nvme_check_fabrics(request);
	if (queue->controller == NULL)
		return NVME_COMMAND_SEQUENCE_ERROR;
	return queue->id == 0 ? uroce_nvme_check_admin(request) : uroce_nvme_check_io(request);
}

void
uroce_nvme_parse(struct nvme_request *request, struct nvme_queue *queue, uint8_t *capsule,
		 uint32_t len)
{
	*request = (struct nvme_request){queue, (const struct nvme_command *)capsule};
	if (uroce_unlikely(len < sizeof(struct nvme_command))) {
		memset(capsule + len, 0, sizeof(struct nvme_command) - len);
		request->status = NVME_INVALID_FIELD;
	} else if ((request->status = check(request)) == NVME_SUCCESS) {
		request->status = check_sgl(request, capsule, len);
	}
	if (uroce_unlikely(request->status != NVME_SUCCESS))
		request->len = 0;
}

static bool
changes_file(const struct nvme_io *io)
{
	return io->op >= NVME_IO_WRITE && io->disk->memory == NULL;
}

/*
 * A change is counted first, and then its queue is checked. So once a controller has ended and has
 * no changes, none will start: see is_still_writing() in controller.c.
 */
static void
begin_io(struct nvme_request *request)
{
	struct nvme_controller *controller = request->queue->controller;

	if (!changes_file(&request->io))
		return;
	controller->changes++;
	if (uroce_unlikely(nvme_queue_is_deleted(request->queue))) {
		controller->changes--;
		request->io.op = NVME_IO_NONE;
		request->status = NVME_ABORTED_QUEUE_DELETED;
	}
}

void
uroce_nvme_execute(struct nvme_request *request, uint64_t now_ns)
{
	if (request->command->opcode == NVME_FABRICS)
		request->status = uroce_nvme_execute_fabrics(request, now_ns);
	else if (request->queue->id == 0)
		request->status = uroce_nvme_execute_admin(request, now_ns);
	else
		request->status = uroce_nvme_execute_io(request);
	begin_io(request);
}

static uint16_t
status_of(const struct nvme_io *io)
{
	if (io->error == ENOSPC || io->error == EDQUOT || io->error == EFBIG)
		return NVME_CAPACITY_EXCEEDED;
	if (io->error == ENOMEM)
		return NVME_INTERNAL_ERROR;
	UROCE_CONTAINER_OF(io->disk, struct nvme_namespace, disk)->media_errors++;
	return io->op == NVME_IO_READ ? NVME_UNRECOVERED_READ_ERROR : NVME_WRITE_FAULT;
}

void
uroce_nvme_resume(struct nvme_request *request)
{
	struct nvme_controller *controller = request->queue->controller;
	enum nvme_io_op op = request->io.op;

	if (changes_file(&request->io))
		controller->changes--;
	if (uroce_unlikely(request->io.error != 0))
		request->status = status_of(&request->io);
	request->io.op = NVME_IO_NONE;
	/* One disk's failure does not keep the others from being flushed. */
	if (op == NVME_IO_FLUSH && request->namespace == NULL)
		uroce_nvme_flush_next(request);
	else if (request->status == NVME_SUCCESS &&
		 request->command->opcode == NVME_DATASET_MANAGEMENT)
		uroce_nvme_deallocate_next(request);
	begin_io(request);
	if (request->queue->id == 0 && request->io.op == NVME_IO_NONE)
		controller->csts |=
			request->status == NVME_SUCCESS ? NVME_CSTS_SHUT_DOWN : NVME_CSTS_FATAL;
}

static bool
may_pass(uint16_t status)
{
	return status == NVME_SUCCESS || status == NVME_INTERNAL_ERROR ||
	       status == NVME_ABORTED_QUEUE_DELETED || status == NVME_CONNECT_CONTROLLER_BUSY;
}

void
uroce_nvme_respond(const struct nvme_request *request, struct nvme_completion *completion)
{
	struct nvme_queue *queue = request->queue;

	if (++queue->head >= queue->size)
		queue->head = 0;
	*completion = (struct nvme_completion){
		request->result, queue->has_no_flow_control ? NO_FLOW_CONTROL_HEAD : queue->head,
		queue->id, request->command->cid,
		(request->status | (may_pass(request->status) ? 0 : NVME_DO_NOT_RETRY)) << 1};
}
