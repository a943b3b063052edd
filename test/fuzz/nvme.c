/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Capsules for an NVMe-oF target's admin and I/O queues. Every buffer has its exact size, so that
 * the sanitizer sees an overrun. No I/O may leave its disk, or change one that is read-only.
 */
#include "input.h"
#include "nvme/setup.h"

#define DISK_SIZE (64 * 1024)
#define CAPSULE_SIZE (sizeof(struct nvme_command) + NVME_IN_CAPSULE_SIZE)

static struct nvme_target target = {.port = NVME_PORT, .io_queues = 1};
static struct nvme_queue queues[3];
static struct nvme_connect_data names = {.subnqn = "a", .hostnqn = "b"};

/* `data` is what the host has in the capsule, and in its own memory. */
static void
run(struct nvme_queue *queue, const struct nvme_command *command, uint32_t len, const void *data,
    size_t data_len)
{
	uint8_t *capsule = calloc(1, CAPSULE_SIZE), *buffer = NULL;
	struct nvme_completion completion;
	struct nvme_request request;
	const struct nvme_io *io = &request.io;

	memcpy(capsule, command, sizeof(*command));
	memcpy(capsule + sizeof(*command), data, UROCE_MIN(data_len, NVME_IN_CAPSULE_SIZE));
	uroce_nvme_parse(&request, queue, capsule, len);
	REQUIRE(request.len <= NVME_MAX_TRANSFER);
	if (request.len != 0 && request.data == NULL)
		memcpy(request.data = buffer = calloc(1, request.len), data,
		       UROCE_MIN(data_len, request.len));
	if (request.status == NVME_SUCCESS)
		uroce_nvme_execute(&request, 0);
	for (; io->op != NVME_IO_NONE; uroce_nvme_resume(&request)) {
		REQUIRE(io->offset <= DISK_SIZE && io->len <= DISK_SIZE - io->offset);
		REQUIRE(!io->disk->is_read_only || io->op < NVME_IO_WRITE);
		uroce_nvme_disk_execute(&request.io);
	}
	if (request.status != NVME_SUCCESS)
		uroce_nvme_log_error(&request);
	uroce_nvme_respond(&request, &completion);
	if (command->opcode == NVME_FABRICS && queue->controller != NULL && queue->id == 0)
		names.cntlid = queue->controller->id;
	free(buffer);
	free(capsule);
}

static void
reopen(struct nvme_queue *queue)
{
	uroce_nvme_queue_disconnect(queue);
	uroce_nvme_queue_release(queue);
	*queue = (struct nvme_queue){&target, queue == &queues[1], NVME_ADMIN_QUEUE_SIZE, "::1"};
}

static void
connect_queue(struct nvme_queue *queue, const char *nqn)
{
	struct nvme_connect_data data = names;

	snprintf(data.subnqn, sizeof(data.subnqn), "%s", nqn);
	data.cntlid = queue->id == 0 ? NVME_ANY_CONTROLLER : names.cntlid;
	run(queue,
	    &(struct nvme_command){NVME_FABRICS, NVME_FLAGS_SGL, .fctype = NVME_CONNECT,
				   .sgl = {.keyed_length = sizeof(data), .type = NVME_SGL_KEYED},
				   .connect = {0, queue->id, 7}},
	    sizeof(struct nvme_command), &data, sizeof(data));
	run(queue,
	    &(struct nvme_command){NVME_FABRICS, NVME_FLAGS_SGL, .property = {0, NVME_CC, 1}},
	    sizeof(struct nvme_command), "", 0);
	REQUIRE(queue->controller != NULL);
}

/* Most of a command is valid, so that the fuzzer gets past the first checks. */
static void
send_capsule(struct input *in)
{
	uint8_t choice = take(in, 1);
	struct nvme_queue *queue = &queues[choice % 4 % 3];
	struct nvme_command command = {take(in, 1), NVME_FLAGS_SGL, .nsid = take_near(in, 1)};
	uint32_t len = take_near(in, 512 * take(in, 1));
	struct nvme_connect_data data = names;

	command.sgl = (struct nvme_sgl){take_near(in, 0), .keyed_length = len,
					.type = choice & 4 ? NVME_SGL_KEYED : NVME_SGL_IN_CAPSULE};
	command.rw.slba = take_near(in, 0);
	command.cdw12 = take_near(in, len / 512 - 1);
	for (unsigned int changes = choice >> 3 & 3; changes > 0; changes--)
		((uint8_t *)&command)[take_below(in, sizeof(command))] = take(in, 1);
	if (choice & 32)
		memset(&data, 0, sizeof(data));
	for (unsigned int changes = choice >> 6; changes > 0; changes--)
		((uint8_t *)&data)[take_below(in, sizeof(data))] = take(in, 1);
	if (command.opcode == UINT8_MAX)
		reopen(queue);
	else
		run(queue, &command, take_near(in, sizeof(command) + len) % (CAPSULE_SIZE + 1),
		    &data, sizeof(data));
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = {data, size};

	for (int i = 0; i < 2; i++)
		REQUIRE(uroce_nvme_target_add(
				&target,
				&(struct nvme_namespace_conf){
					{.size = DISK_SIZE, .is_read_only = i}, "a"}) == 0);
	for (size_t i = 0; i < UROCE_DIM(queues); i++) {
		reopen(&queues[i]);
		connect_queue(&queues[i], i < 2 ? "a" : NVME_DISCOVERY_NQN);
	}
	while (in.left != 0)
		send_capsule(&in);
	for (size_t i = 0; i < UROCE_DIM(queues); i++)
		reopen(&queues[i]);
	REQUIRE(target.controller_count == 0 && uroce_nvme_target_clear(&target) == 0);
	return 0;
}
