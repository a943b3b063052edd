/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>
#include <uuid/uuid.h>

#include "nvme/initiator_pvt.h"

#define REMOTE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define MAX_DISCOVERY_ENTRIES 1024

const char *
uroce_nvme_status_text(uint16_t status)
{
	switch (status & NVME_STATUS_MASK) {
	case NVME_INVALID_NAMESPACE:
		return "there is no such namespace";
	case NVME_WRITE_PROTECTED:
		return "the namespace is read-only";
	case NVME_LBA_OUT_OF_RANGE:
		return "a block is past the end";
	case NVME_CAPACITY_EXCEEDED:
		return "its disk is full";
	case NVME_CONNECT_CONTROLLER_BUSY:
		return "it is busy";
	case NVME_CONNECT_INVALID_PARAMETERS:
		return "it has no such subsystem, or refuses another parameter";
	case NVME_CONNECT_INVALID_HOST:
		return "it does not allow this host";
	case NVME_WRITE_FAULT:
	case NVME_UNRECOVERED_READ_ERROR:
		return "its disk has failed";
	default:
		return "it refuses the command";
	}
}

int
uroce_nvme_initiator_fetch(struct nvme_initiator *initiator, struct nvme_command command,
			   void *data, uint32_t len)
{
	struct nvme_call call = {command, &initiator->scratch, initiator->scratch.bytes, len};
	int error = uroce_nvme_initiator_call(initiator, 0, &call);

	memcpy(data, initiator->scratch.bytes, len);
	return error;
}

static int
connect_queue(struct nvme_initiator *initiator, uint16_t id, uint16_t size)
{
	struct nvme_call call = {
		{NVME_FABRICS, .fctype = NVME_CONNECT,
		 .connect = {0, id, size - 1, .kato = id == 0 ? initiator->conf.keep_alive_ms : 0}},
		&initiator->scratch,
		initiator->scratch.bytes,
		sizeof(initiator->names)};
	int error = uroce_nvme_host_queue_open(initiator, id, size);

	memcpy(call.data, &initiator->names, call.len);
	if (error == 0 && (error = uroce_nvme_initiator_call(initiator, id, &call)) == 0 && id == 0)
		initiator->names.cntlid = call.result;
	return error;
}

static int
property(struct nvme_initiator *initiator, enum nvme_fabrics_type type, enum nvme_property offset,
	 uint64_t *value)
{
	struct nvme_call call = {
		{NVME_FABRICS, .fctype = type, .property = {offset == NVME_CAP, offset, *value}}};
	int error = uroce_nvme_initiator_call(initiator, 0, &call);

	*value = call.result;
	return error;
}

static int
enable(struct nvme_initiator *initiator)
{
	struct uroce_fabric *fabric = initiator->fabric;
	uint64_t deadline_ns = fabric->now_ns(fabric) + NVME_INITIATOR_TIMEOUT_NS, status = 0;
	int error = property(initiator, NVME_PROPERTY_SET, NVME_CC,
			     &(uint64_t){NVME_CC_ENTRY_SIZES | NVME_CC_ENABLE});

	while (error == 0 && !(status & NVME_CSTS_READY))
		error = (status & NVME_CSTS_FATAL) || fabric->now_ns(fabric) > deadline_ns
				? uroce_fail(EIO, "the controller does not become ready")
				: property(initiator, NVME_PROPERTY_GET, NVME_CSTS, &status);
	return error;
}

static int
add_io_queue(struct nvme_initiator *initiator)
{
	const struct nvme_id_controller *identity = &initiator->identity;
	struct nvme_call one_queue = {{NVME_SET_FEATURES, .cdw10 = NVME_FEATURE_QUEUES}};
	uint64_t capabilities = 0;
	int error = property(initiator, NVME_PROPERTY_GET, NVME_CAP, &capabilities);

	if (error != 0 || (error = uroce_nvme_initiator_call(initiator, 0, &one_queue)) != 0)
		return error;
	if ((uint16_t)capabilities < NVME_INITIATOR_DEPTH)
		return uroce_fail(ENOTSUP, "the target's queues have under %d entries",
				  NVME_INITIATOR_DEPTH + 1);
	if ((identity->sgls & NVME_SGLS_IN_CAPSULE) && identity->icdoff == 0 &&
	    identity->ioccsz > 4)
		initiator->queues[1].in_capsule =
			UROCE_MIN(UINT64_C(16) * identity->ioccsz, NVME_INITIATOR_MAX_CAPSULE) -
			sizeof(struct nvme_command);
	return connect_queue(initiator, 1, NVME_INITIATOR_DEPTH + 1);
}

static int
bring_up(struct nvme_initiator *initiator)
{
	struct uroce_fabric *fabric = initiator->fabric;
	int error;

	if ((initiator->cm = uroce_fabric_cm_open(fabric)) == NULL)
		return errno;
	initiator->recv_cq =
		fabric->ops->create_cq(fabric->context, NVME_INITIATOR_SLOTS, NULL, NULL, 0);
	if (initiator->recv_cq == NULL)
		return uroce_fabric_fail(fabric, errno, "make a CQ");
	if ((error = uroce_conn_group_open(&initiator->group, fabric,
					   &(struct conn_group_conf){2 * NVME_INITIATOR_SLOTS})) !=
		    0 ||
	    (error = uroce_pages_map(fabric, &initiator->scratch, NVME_IDENTIFY_SIZE, REMOTE_ACCESS,
				     false)) != 0 ||
	    (error = connect_queue(initiator, 0, NVME_ADMIN_QUEUE_SIZE)) != 0 ||
	    (error = enable(initiator)) != 0 ||
	    (error = uroce_nvme_initiator_fetch(
		     initiator, (struct nvme_command){NVME_IDENTIFY, .cdw10 = NVME_CNS_CONTROLLER},
		     &initiator->identity, sizeof(initiator->identity))) != 0)
		return error;
	initiator->keep_alive = (struct nvme_call){{NVME_KEEP_ALIVE},
						   .is_done = initiator->conf.keep_alive_ms != 0};
	return strcmp(initiator->names.subnqn, NVME_DISCOVERY_NQN) != 0 ? add_io_queue(initiator)
									: 0;
}

static struct nvme_initiator *
open_subsystem(struct uroce_fabric *fabric, const struct nvme_initiator_conf *conf, const char *nqn)
{
	struct nvme_initiator *initiator = calloc(1, sizeof(*initiator));
	struct nvme_connect_data *names;
	struct uroce_failure failure;
	int error;

	if (initiator == NULL)
		return uroce_fail_null(ENOMEM, "no memory for an initiator");
	initiator->fabric = fabric;
	initiator->conf = *conf;
	initiator->active_ns = fabric->now_ns(fabric);
	names = &initiator->names;
	names->cntlid = NVME_ANY_CONTROLLER;
	snprintf(names->subnqn, sizeof(names->subnqn), "%s", nqn);
	snprintf(names->hostnqn, sizeof(names->hostnqn), "%s",
		 conf->host_nqn != NULL ? conf->host_nqn : NVME_UUID_NQN);
	if (conf->host_nqn != NULL) {
		uuid_generate_sha1(names->hostid, *uuid_get_template("url"), names->hostnqn,
				   strlen(names->hostnqn));
	} else {
		uuid_generate_random(names->hostid);
		uuid_unparse_lower(names->hostid, names->hostnqn + strlen(NVME_UUID_NQN));
	}
	if ((error = bring_up(initiator)) == 0)
		return initiator;
	uroce_failure_keep(&failure, error);
	uroce_nvme_initiator_close(initiator);
	uroce_failure_raise(&failure);
	return NULL;
}

static int
fetch_record(struct nvme_initiator *discovery, uint64_t index, void *record)
{
	const uint32_t size = sizeof(struct nvme_discovery_entry);

	return uroce_nvme_initiator_fetch(
		discovery,
		(struct nvme_command){
			NVME_GET_LOG_PAGE,
			.log = {NVME_LOG_DISCOVERY, .numd = size / 4 - 1, .offset = index * size}},
		record, size);
}

static int
find_subsystem(struct nvme_initiator *discovery, struct nvme_discovery_entry *entry)
{
	struct nvme_discovery_header header;
	int error = fetch_record(discovery, 0, &header);

	for (uint64_t i = 1; error == 0 && i <= UROCE_MIN(header.numrec, MAX_DISCOVERY_ENTRIES);
	     i++)
		if ((error = fetch_record(discovery, i, entry)) == 0 &&
		    entry->subtype == NVME_SUBTYPE_NVM)
			return 0;
	return error != 0 ? error : uroce_fail(ENOENT, "the target shows this host no subsystem");
}

struct nvme_initiator *
uroce_nvme_initiator_open(struct uroce_fabric *fabric, const struct nvme_initiator_conf *conf)
{
	struct nvme_discovery_entry entry;
	struct nvme_initiator *discovery;
	struct uroce_failure failure;
	int error;

	if (conf->nqn != NULL)
		return open_subsystem(fabric, conf, conf->nqn);
	if ((discovery = open_subsystem(fabric, conf, NVME_DISCOVERY_NQN)) == NULL)
		return NULL;
	uroce_failure_keep(&failure, error = find_subsystem(discovery, &entry));
	uroce_nvme_initiator_close(discovery);
	if (error != 0) {
		uroce_failure_raise(&failure);
		return NULL;
	}
	entry.subnqn[NVME_NQN_MAX_LEN] = '\0';
	return open_subsystem(fabric, conf, entry.subnqn);
}

const struct nvme_id_controller *
uroce_nvme_initiator_identity(const struct nvme_initiator *initiator)
{
	return &initiator->identity;
}

void
uroce_nvme_initiator_close(struct nvme_initiator *initiator)
{
	struct uroce_fabric *fabric = initiator->fabric;

	for (size_t i = UROCE_DIM(initiator->queues); i-- > 0;)
		if (initiator->queues[i].id != NULL)
			initiator->cm->ops->destroy_id(initiator->cm, initiator->queues[i].id);
	/* An embedded engine sends the disconnections when it is next polled. */
	fabric->progress(fabric);
	if (initiator->cm != NULL)
		initiator->cm->ops->close(initiator->cm);
	uroce_conn_group_close(&initiator->group);
	for (size_t i = 0; i < UROCE_DIM(initiator->queues); i++)
		uroce_pages_unmap(fabric, &initiator->queues[i].pages);
	uroce_pages_unmap(fabric, &initiator->scratch);
	if (initiator->recv_cq != NULL)
		fabric->ops->destroy_cq(initiator->recv_cq);
	free(initiator);
}
