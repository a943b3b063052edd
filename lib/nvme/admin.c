/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/target_pvt.h"

#define FEATURE_SAVE (UINT32_C(1) << 31)
#define NOT_ABORTED 1

uint16_t
uroce_nvme_check_admin(struct nvme_request *request)
{
	const struct nvme_command *command = request->command;

	/* A host goes on with keep-alives while it resets the controller. */
	if (!(request->queue->controller->csts & NVME_CSTS_READY) &&
	    command->opcode != NVME_KEEP_ALIVE)
		return NVME_COMMAND_SEQUENCE_ERROR;
	switch (command->opcode) {
	case NVME_IDENTIFY:
		request->len = NVME_IDENTIFY_SIZE;
		return NVME_SUCCESS;
	case NVME_GET_LOG_PAGE:
		if (command->log.numd >= NVME_MAX_TRANSFER / sizeof(uint32_t))
			return NVME_INVALID_FIELD;
		request->len = (command->log.numd + 1) * sizeof(uint32_t);
		return NVME_SUCCESS;
	case NVME_SET_FEATURES:
	case NVME_GET_FEATURES:
		/* No feature here has data. */
		return command->sgl.keyed_length == 0 ? NVME_SUCCESS : NVME_INVALID_FIELD;
	case NVME_ABORT:
	case NVME_ASYNC_EVENT_REQUEST:
	case NVME_KEEP_ALIVE:
		return NVME_SUCCESS;
	default:
		return NVME_INVALID_OPCODE;
	}
}

static uint16_t
get_feature(struct nvme_request *request, const struct nvme_controller *controller)
{
	uint32_t queues = request->queue->target->io_queues - 1;

	switch ((uint8_t)request->command->cdw10) {
	case NVME_FEATURE_QUEUES:
		request->result = queues << 16 | queues;
		return NVME_SUCCESS;
	case NVME_FEATURE_KEEP_ALIVE:
		request->result = controller->keep_alive_ms;
		return NVME_SUCCESS;
	case NVME_FEATURE_ASYNC_EVENTS:
		request->result = controller->async_event_config;
		return NVME_SUCCESS;
	case NVME_FEATURE_WRITE_CACHE:
		request->result = true;
		return NVME_SUCCESS;
	case NVME_FEATURE_ARBITRATION:
	case NVME_FEATURE_POWER:
	case NVME_FEATURE_TEMPERATURE:
	case NVME_FEATURE_ERROR_RECOVERY:
	case NVME_FEATURE_ATOMICITY:
		return NVME_SUCCESS;
	default:
		return NVME_INVALID_FIELD;
	}
}

static uint16_t
set_feature(struct nvme_request *request, struct nvme_controller *controller, uint64_t now_ns)
{
	const struct nvme_command *command = request->command;
	uint8_t feature = command->cdw10;
	uint16_t status;

	if (command->cdw10 & FEATURE_SAVE)
		return NVME_FEATURE_NOT_SAVEABLE;
	if (feature == NVME_FEATURE_KEEP_ALIVE) {
		controller->keep_alive_ms = command->cdw11;
		controller->alive_ns = now_ns;
	} else if (feature == NVME_FEATURE_ASYNC_EVENTS) {
		controller->async_event_config = command->cdw11;
	}
	status = get_feature(request, controller);
	if (status != NVME_SUCCESS || feature == NVME_FEATURE_QUEUES ||
	    request->result == command->cdw11)
		return status;
	request->result = 0;
	return NVME_FEATURE_NOT_CHANGEABLE;
}

uint16_t
uroce_nvme_execute_admin(struct nvme_request *request, uint64_t now_ns)
{
	struct nvme_controller *controller = request->queue->controller;

	if (request->len != 0)
		memset(request->data, 0, request->len);
	switch (request->command->opcode) {
	case NVME_IDENTIFY:
		return uroce_nvme_identify(request);
	case NVME_GET_LOG_PAGE:
		return uroce_nvme_get_log_page(request);
	case NVME_GET_FEATURES:
		return get_feature(request, controller);
	case NVME_SET_FEATURES:
		return set_feature(request, controller, now_ns);
	case NVME_ABORT:
		request->result = NOT_ABORTED;
		return NVME_SUCCESS;
	case NVME_ASYNC_EVENT_REQUEST:
		request->is_held = controller->async_events < NVME_ASYNC_EVENTS;
		controller->async_events += request->is_held;
		return request->is_held ? NVME_SUCCESS : NVME_ASYNC_EVENT_LIMIT;
	default:
		controller->alive_ns = now_ns;
		return NVME_SUCCESS;
	}
}
