/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/setup.h"

#include <stdio.h>
#include <uuid/uuid.h>

#include "fabric/fabric.h"

#define DEFAULT_BLOCK_SIZE 512

static int
check_room(const struct nvme_target *target, const struct nvme_namespace *namespace)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < target->subsystem_count; i++) {
		const struct nvme_subsystem *subsystem = target->subsystems[i];

		for (uint32_t other = 0; other < subsystem->namespace_count; other++, count++)
			if (uuid_compare(subsystem->namespaces[other]->uuid, namespace->uuid) == 0)
				return uroce_fail(
					EEXIST,
					"namespace %u of %s and a later one have one file or UUID",
					other + 1, subsystem->nqn);
	}
	return count < NVME_MAX_NAMESPACES
		       ? 0
		       : uroce_fail(ENOSPC, "a target has at most %d namespaces",
				    NVME_MAX_NAMESPACES);
}

/* The serial number comes from the name, and so is the same after a restart. */
static struct nvme_subsystem *
find_subsystem(struct nvme_target *target, const char *nqn)
{
	struct nvme_subsystem *subsystem;
	uuid_t hash;

	for (unsigned int i = 0; i < target->subsystem_count; i++)
		if (strcmp(target->subsystems[i]->nqn, nqn) == 0)
			return target->subsystems[i];
	if ((subsystem = calloc(1, sizeof(*subsystem))) == NULL)
		return NULL;
	snprintf(subsystem->nqn, sizeof(subsystem->nqn), "%s", nqn);
	uuid_generate_sha1(hash, *uuid_get_template("url"), nqn, strlen(nqn));
	for (size_t i = 0; i < sizeof(subsystem->serial) / 2; i++)
		snprintf(subsystem->serial + 2 * i, sizeof("ff"), "%02x", hash[i]);
	return target->subsystems[target->subsystem_count++] = subsystem;
}

static int
join_subsystem(struct nvme_target *target, struct nvme_namespace *namespace,
	       const struct nvme_namespace_conf *conf)
{
	char own_nqn[NVME_NQN_SIZE] = NVME_UUID_NQN;
	struct nvme_subsystem *subsystem = target->latest;
	const char **hosts = NULL;

	uuid_unparse_lower(namespace->uuid, own_nqn + strlen(own_nqn));
	if (conf->nqn != NULL || subsystem == NULL)
		subsystem = find_subsystem(target, conf->nqn != NULL ? conf->nqn : own_nqn);
	if (subsystem != NULL)
		hosts = reallocarray(subsystem->hosts, subsystem->host_count + conf->host_count + 1,
				     sizeof(*hosts));
	if (hosts == NULL)
		return uroce_fail(ENOMEM, "no memory for a subsystem");
	memcpy(hosts + subsystem->host_count, conf->hosts, conf->host_count * sizeof(*hosts));
	subsystem->hosts = hosts;
	subsystem->host_count += conf->host_count;
	subsystem->namespaces[subsystem->namespace_count++] = namespace;
	namespace->nsid = subsystem->namespace_count;
	namespace->subsystem = target->latest = subsystem;
	return 0;
}

int
uroce_nvme_target_add(struct nvme_target *target, const struct nvme_namespace_conf *conf)
{
	struct nvme_namespace *namespace = aligned_alloc(UROCE_CACHE_LINE, sizeof(*namespace));
	struct uroce_failure failure;
	int error;

	if (namespace == NULL)
		return uroce_fail(ENOMEM, "no memory for a namespace");
	*namespace = (struct nvme_namespace){conf->disk};
	namespace->disk.block_size =
		conf->disk.block_size != 0 ? conf->disk.block_size : DEFAULT_BLOCK_SIZE;
	if ((error = uroce_nvme_disk_open(&namespace->disk)) != 0) {
		free(namespace);
		return error;
	}
	if (conf->uuid == NULL || uuid_parse(conf->uuid, namespace->uuid) != 0)
		uuid_copy(namespace->uuid, namespace->disk.uuid);
	if ((error = check_room(target, namespace)) == 0 &&
	    (error = join_subsystem(target, namespace, conf)) == 0)
		return 0;
	uroce_failure_keep(&failure, error);
	uroce_nvme_disk_close(&namespace->disk);
	free(namespace);
	return uroce_failure_raise(&failure);
}

int
uroce_nvme_target_clear(struct nvme_target *target)
{
	int error = 0;

	while (target->subsystem_count != 0) {
		struct nvme_subsystem *subsystem = target->subsystems[--target->subsystem_count];

		for (uint32_t i = 0; i < subsystem->namespace_count; i++) {
			int failure = uroce_nvme_disk_close(&subsystem->namespaces[i]->disk);

			error = failure != 0 ? failure : error;
			free(subsystem->namespaces[i]);
		}
		free(subsystem->hosts);
		free(subsystem);
	}
	target->latest = NULL;
	return error;
}
