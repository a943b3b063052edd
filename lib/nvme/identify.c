/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/target_pvt.h"

#define CMIC_SEVERAL_CONTROLLERS 0x2
#define CTRATT_WIDE_HOST_ID 0x1
#define FRMW_ONE_READ_ONLY_SLOT 0x3
#define LPA_PER_NAMESPACE_EFFECTS_OFFSETS 0x7
#define ONCS_DEALLOCATE_WRITE_ZEROES 0xc
#define VWC_PRESENT_FLUSHES_ALL 0x7
#define DLFEAT_READS_ZEROES_WRITE_ZEROES_DEALLOCATES 0x9
#define DESCRIPTOR_UUID 3

enum {
	IO_CONTROLLER = 1,
	DISCOVERY_CONTROLLER,
};

static void
identify_controller(const struct nvme_controller *controller, struct nvme_id_controller *id)
{
	const struct nvme_subsystem *subsystem = controller->subsystem;
	const char *nqn = subsystem != NULL ? subsystem->nqn : NVME_DISCOVERY_NQN;

	nvme_set_text(id->sn, sizeof(id->sn), subsystem != NULL ? subsystem->serial : "");
	nvme_set_text(id->mn, sizeof(id->mn), "uroce");
	nvme_set_text(id->fr, sizeof(id->fr), UROCE_VERSION);
	memcpy(id->subnqn, nqn, strlen(nqn));
	id->mdts = NVME_MDTS;
	id->cntlid = controller->id;
	id->ver = NVME_VERSION;
	id->ctratt = CTRATT_WIDE_HOST_ID;
	id->cntrltype = subsystem != NULL ? IO_CONTROLLER : DISCOVERY_CONTROLLER;
	id->aerl = NVME_ASYNC_EVENTS - 1;
	id->frmw = FRMW_ONE_READ_ONLY_SLOT;
	id->lpa = LPA_PER_NAMESPACE_EFFECTS_OFFSETS;
	id->elpe = NVME_ERROR_ENTRIES - 1;
	id->kas = 1;
	id->maxcmd = NVME_MAX_QUEUE_SIZE;
	id->sgls = NVME_SGLS_SUPPORTED | NVME_SGLS_KEYED | NVME_SGLS_IN_CAPSULE;
	if (subsystem == NULL)
		return;
	id->cmic = CMIC_SEVERAL_CONTROLLERS;
	id->sqes = 0x11 * __builtin_ctz(sizeof(struct nvme_command));
	id->cqes = 0x11 * __builtin_ctz(sizeof(struct nvme_completion));
	id->nn = subsystem->namespace_count;
	id->oncs = ONCS_DEALLOCATE_WRITE_ZEROES;
	id->vwc = VWC_PRESENT_FLUSHES_ALL;
	id->ioccsz = (sizeof(struct nvme_command) + NVME_IN_CAPSULE_SIZE) / 16;
	id->iorcsz = sizeof(struct nvme_completion) / 16;
	id->msdbd = 1;
}

static void
identify_namespace(const struct nvme_namespace *namespace, struct nvme_id_namespace *id)
{
	id->nsze = id->ncap = id->nuse = namespace->disk.size / namespace->disk.block_size;
	id->nmic = true;
	id->dlfeat = DLFEAT_READS_ZEROES_WRITE_ZEROES_DEALLOCATES;
	id->nsattr = namespace->disk.is_read_only;
	id->lbaf[0].lbads = __builtin_ctz(namespace->disk.block_size);
}

uint16_t
uroce_nvme_identify(struct nvme_request *request)
{
	const struct nvme_controller *controller = request->queue->controller;
	const struct nvme_namespace *namespace = nvme_find_namespace(request);
	uint32_t nsid = request->command->nsid, *list = (uint32_t *)request->data;
	uint8_t cns = request->command->cdw10;

	if (cns == NVME_CNS_CONTROLLER) {
		identify_controller(controller, (struct nvme_id_controller *)request->data);
	} else if (controller->subsystem == NULL || cns > NVME_CNS_DESCRIPTORS) {
		return NVME_INVALID_FIELD;
	} else if (cns == NVME_CNS_ACTIVE_NAMESPACES) {
		while (nsid < controller->subsystem->namespace_count)
			*list++ = ++nsid;
	} else if (namespace == NULL) {
		return NVME_INVALID_NAMESPACE;
	} else if (cns == NVME_CNS_NAMESPACE) {
		identify_namespace(namespace, (struct nvme_id_namespace *)request->data);
	} else {
		*list = DESCRIPTOR_UUID | NVME_UUID_SIZE << 8;
		memcpy(list + 1, namespace->uuid, NVME_UUID_SIZE);
	}
	return NVME_SUCCESS;
}
