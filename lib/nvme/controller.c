/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdlib.h>

#include "nvme/target_pvt.h"

/* For a discovery controller whose host asks for no keep-alive. */
#define DISCOVERY_MS 120000
#define READY_TIMEOUT 30 /* in units of 500 ms */
#define CAP_CONTIGUOUS_QUEUES (UINT64_C(1) << 16)
#define CAP_NVM_COMMANDS (UINT64_C(1) << 37)
/* In the result of a Connect, with the offset of the parameter that is wrong. */
#define IN_DATA (1 << 16)

uint16_t
uroce_nvme_check_fabrics(struct nvme_request *request)
{
	const struct nvme_queue *queue = request->queue;
	uint8_t type = request->command->fctype;

	if (type == NVME_CONNECT) {
		request->len = sizeof(struct nvme_connect_data);
		return NVME_SUCCESS;
	}
	if (queue->id != 0 || (type != NVME_PROPERTY_GET && type != NVME_PROPERTY_SET))
		return NVME_INVALID_OPCODE;
	return queue->controller != NULL ? NVME_SUCCESS : NVME_COMMAND_SEQUENCE_ERROR;
}

static uint16_t
refuse(struct nvme_request *request, uint32_t parameter)
{
	request->result = parameter;
	return NVME_CONNECT_INVALID_PARAMETERS;
}

#define REFUSE_FIELD(request, name) refuse(request, offsetof(struct nvme_command, connect.name))
#define REFUSE_DATA(request, name) \
	refuse(request, IN_DATA | offsetof(struct nvme_connect_data, name))

bool
uroce_nvme_allows_host(const struct nvme_subsystem *subsystem, const char *host_nqn)
{
	for (unsigned int i = 0; i < subsystem->host_count; i++)
		if (strcmp(subsystem->hosts[i], host_nqn) == 0)
			return true;
	return subsystem->host_count == 0;
}

static struct nvme_controller *
find_controller(const struct nvme_target *target, uint16_t id)
{
	struct nvme_controller *controller;

	LIST_FOREACH(controller, &target->controllers, link)
		if (controller->id == id)
			break;
	return controller;
}

/*
 * A host that reconnects sends its unfinished writes again, and then newer ones. A write of its old
 * controller that reached the disk after those would undo them.
 */
static bool
is_still_writing(const struct nvme_target *target, const struct nvme_subsystem *subsystem,
		 const uint8_t *host_id)
{
	const struct nvme_controller *old;

	LIST_FOREACH(old, &target->controllers, link)
		if (!old->has_queue[0] && old->subsystem == subsystem && old->changes != 0 &&
		    memcmp(old->host_id, host_id, sizeof(old->host_id)) == 0)
			return true;
	return false;
}

static void
attach(struct nvme_request *request, struct nvme_controller *controller)
{
	struct nvme_queue *queue = request->queue;

	queue->controller = controller;
	queue->epoch = controller->epoch;
	queue->size = request->command->connect.sqsize + 1;
	queue->has_no_flow_control = request->command->connect.cattr & NVME_CONNECT_NO_FLOW_CONTROL;
	controller->has_queue[queue->id] = true;
	controller->references++;
	request->result = controller->id;
}

static uint16_t
connect_admin(struct nvme_request *request, struct nvme_subsystem *subsystem, uint64_t now_ns)
{
	const struct nvme_connect_data *data = (const struct nvme_connect_data *)request->data;
	struct nvme_target *target = request->queue->target;
	uint32_t kato = request->command->connect.kato;
	struct nvme_controller *controller;

	if (data->cntlid != NVME_ANY_CONTROLLER)
		return REFUSE_DATA(request, cntlid);
	if (subsystem != NULL && !uroce_nvme_allows_host(subsystem, data->hostnqn))
		return NVME_CONNECT_INVALID_HOST;
	if (target->controller_count == NVME_MAX_CONTROLLERS ||
	    is_still_writing(target, subsystem, data->hostid) ||
	    (controller = aligned_alloc(UROCE_CACHE_LINE, sizeof(*controller))) == NULL)
		return NVME_CONNECT_CONTROLLER_BUSY;
	do
		target->last_id = target->last_id % NVME_MAX_CNTLID + 1;
	while (find_controller(target, target->last_id) != NULL);
	*controller = (struct nvme_controller){
		subsystem, target->last_id,
		.keep_alive_ms = kato == 0 && subsystem == NULL ? DISCOVERY_MS : kato,
		.alive_ns = now_ns};
	memcpy(controller->host_id, data->hostid, sizeof(data->hostid));
	memcpy(controller->host_nqn, data->hostnqn, sizeof(data->hostnqn));
	LIST_INSERT_HEAD(&target->controllers, controller, link);
	target->controller_count++;
	attach(request, controller);
	return NVME_SUCCESS;
}

static uint16_t
connect_io(struct nvme_request *request, const struct nvme_subsystem *subsystem)
{
	const struct nvme_connect_data *data = (const struct nvme_connect_data *)request->data;
	const struct nvme_queue *queue = request->queue;
	struct nvme_controller *controller = find_controller(queue->target, data->cntlid);

	if (controller == NULL || !controller->has_queue[0] || controller->subsystem != subsystem)
		return REFUSE_DATA(request, cntlid);
	if (strcmp(controller->host_nqn, data->hostnqn) != 0)
		return REFUSE_DATA(request, hostnqn);
	if (subsystem == NULL || queue->id > queue->target->io_queues)
		return REFUSE_FIELD(request, qid);
	if (controller->csts != NVME_CSTS_READY || (controller->cc & NVME_CC_SHUTDOWN) ||
	    controller->has_queue[queue->id])
		return NVME_COMMAND_SEQUENCE_ERROR;
	attach(request, controller);
	return NVME_SUCCESS;
}

static uint16_t
connect_queue(struct nvme_request *request, uint64_t now_ns)
{
	const struct nvme_connect_data *data = (const struct nvme_connect_data *)request->data;
	const struct nvme_command *command = request->command;
	const struct nvme_queue *queue = request->queue;
	struct nvme_subsystem *subsystem = NULL;

	if (queue->controller != NULL)
		return NVME_COMMAND_SEQUENCE_ERROR;
	if (command->connect.recfmt != 0)
		return NVME_CONNECT_INCOMPATIBLE_FORMAT;
	if (command->connect.qid != queue->id)
		return REFUSE_FIELD(request, qid);
	if (command->connect.sqsize == 0 || command->connect.sqsize >= queue->size)
		return REFUSE_FIELD(request, sqsize);
	if (*data->hostnqn == '\0' || strnlen(data->hostnqn, NVME_NQN_SIZE) > NVME_NQN_MAX_LEN)
		return REFUSE_DATA(request, hostnqn);
	for (unsigned int i = 0; i < queue->target->subsystem_count; i++)
		if (strncmp(queue->target->subsystems[i]->nqn, data->subnqn, NVME_NQN_SIZE) == 0)
			subsystem = queue->target->subsystems[i];
	if (subsystem == NULL &&
	    memcmp(data->subnqn, NVME_DISCOVERY_NQN, sizeof(NVME_DISCOVERY_NQN)) != 0)
		return REFUSE_DATA(request, subnqn);
	return queue->id == 0 ? connect_admin(request, subsystem, now_ns)
			      : connect_io(request, subsystem);
}

static void
delete_io_queues(struct nvme_controller *controller)
{
	controller->epoch++;
	memset(controller->has_queue + 1, 0, sizeof(controller->has_queue) - sizeof(bool));
}

/* A shutdown flushes the disks, and its command completes when uroce_nvme_resume() has ended it. */
static void
configure(struct nvme_request *request, struct nvme_controller *controller, uint32_t cc)
{
	uint32_t raised = cc & ~controller->cc, lowered = controller->cc & ~cc;

	controller->cc = cc;
	if (raised & NVME_CC_ENABLE)
		controller->csts = cc & NVME_CC_MODES ? NVME_CSTS_FATAL : NVME_CSTS_READY;
	if (lowered & NVME_CC_ENABLE) {
		controller->csts = controller->async_events = 0;
		delete_io_queues(controller);
	}
	if (raised & NVME_CC_SHUTDOWN) {
		delete_io_queues(controller);
		uroce_nvme_flush_next(request);
		if (request->io.op == NVME_IO_NONE)
			controller->csts |= NVME_CSTS_SHUT_DOWN;
	}
}

static uint16_t
access_property(struct nvme_request *request, struct nvme_controller *controller)
{
	const struct nvme_command *command = request->command;
	uint32_t offset = command->property.offset;

	if (command->property.is_wide != (offset == NVME_CAP) ||
	    (command->fctype == NVME_PROPERTY_SET && offset != NVME_CC))
		return NVME_INVALID_FIELD;
	if (command->fctype == NVME_PROPERTY_SET)
		configure(request, controller, command->property.value);
	else if (offset == NVME_CAP)
		request->result = (NVME_MAX_QUEUE_SIZE - 1) | CAP_CONTIGUOUS_QUEUES |
				  READY_TIMEOUT << 24 | CAP_NVM_COMMANDS;
	else if (offset == NVME_VS)
		request->result = NVME_VERSION;
	else if (offset == NVME_CC || offset == NVME_CSTS)
		request->result = offset == NVME_CC ? controller->cc : controller->csts;
	else
		return NVME_INVALID_FIELD;
	return NVME_SUCCESS;
}

uint16_t
uroce_nvme_execute_fabrics(struct nvme_request *request, uint64_t now_ns)
{
	return request->command->fctype == NVME_CONNECT
		       ? connect_queue(request, now_ns)
		       : access_property(request, request->queue->controller);
}

bool
uroce_nvme_queue_has_expired(const struct nvme_queue *queue, uint64_t now_ns)
{
	const struct nvme_controller *controller = queue->controller;

	return queue->id == 0 && controller != NULL && controller->keep_alive_ms != 0 &&
	       now_ns > controller->alive_ns + controller->keep_alive_ms * UROCE_MS;
}

void
uroce_nvme_queue_disconnect(struct nvme_queue *queue)
{
	if (queue->controller == NULL || nvme_queue_is_deleted(queue))
		return;
	queue->controller->has_queue[queue->id] = false;
	if (queue->id == 0)
		delete_io_queues(queue->controller);
}

void
uroce_nvme_queue_release(struct nvme_queue *queue)
{
	struct nvme_controller *controller = queue->controller;

	queue->controller = NULL;
	if (controller == NULL || --controller->references != 0)
		return;
	LIST_REMOVE(controller, link);
	queue->target->controller_count--;
	free(controller);
}
