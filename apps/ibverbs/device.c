/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The list of devices: the daemon's, and then the machine's RNICs. Programs say only "no device
 * found" when ours cannot be listed or opened, so the reason is always printed.
 */
#include <stdio.h>

#include "rnic.h"
#include "verbs/ipc_client.h"
#include "verbs/log.h"
#include "verbs/strict.h"

/* More than the size of rdma-core's struct verbs_ex_private, in pointers. */
#define PRIVATE_SLOTS 256

static struct own_device {
	struct ibv_device ibv;
	/* Vendors' libraries look here for a pointer that would make the device theirs. */
	uint8_t zeros[64];
	_Atomic __be64 guid;
} own_devices[UROCE_MAX_DEVICES];

__attribute__((constructor)) static void
name_devices(void)
{
	for (unsigned int i = 0; i < UROCE_MAX_DEVICES; i++) {
		struct ibv_device *device = &own_devices[i].ibv;

		uroce_device_set_network(device, UROCE_NETWORK_ROCE);
		snprintf(device->name, sizeof(device->name), UROCE_DEVICE_PREFIX "%u", i);
		snprintf(device->ibdev_path, sizeof(device->ibdev_path),
			 UROCE_SYSFS_CLASS "/" UROCE_DEVICE_PREFIX "%u", i);
	}
}

/* A member is written only if it changes, since other threads may be reading it. */
static void
update_device(struct own_device *own, const struct uroce_device_identity *found)
{
	struct ibv_device *device = &own->ibv;
	char node[sizeof("uverbs4294967295")];

	own->guid = found->guid;
	if ((device->transport_type == IBV_TRANSPORT_IWARP) !=
	    (found->offer.network == UROCE_NETWORK_IWARP))
		uroce_device_set_network(device, found->offer.network);
	snprintf(node, sizeof(node), "uverbs%u", found->offer.uverbs_index);
	if (strcmp(node, device->dev_name) != 0) {
		snprintf(device->dev_path, sizeof(device->dev_path), UROCE_SYSFS_VERBS "/%s", node);
		memcpy(device->dev_name, node, sizeof(node));
	}
}

/* Returns how many. */
static int
find_own_devices(struct ibv_device **devices)
{
	struct uroce_device_identity found = {.offer.device_count = 1};
	uint32_t count = 0;

	for (; count < UROCE_MIN(found.offer.device_count, UROCE_MAX_DEVICES); count++) {
		if (uroce_ipc_identify(count, &found) != 0) {
			uroce_print_failure("ibv_get_device_list");
			break;
		}
		update_device(&own_devices[count], &found);
		devices[count] = &own_devices[count].ibv;
	}
	return (int)count;
}

/*
 * After the NULL that ends the list comes rdma-core's own list, which keeps its devices alive.
 * Nothing may come before the list, since programs such as qperf give it to free().
 */
struct ibv_device **
ibv_get_device_list(int *num_devices)
{
	int rnic_count = 0, count = 0;
	struct ibv_device **rnics = rnic_load() ? RNIC(ibv_get_device_list)(&rnic_count) : NULL;
	struct ibv_device **list = calloc(UROCE_MAX_DEVICES + rnic_count + 2, sizeof(void *));

	if (list != NULL) {
		count = find_own_devices(list);
		for (int i = 0; i < rnic_count; i++)
			list[count++] = rnics[i];
		list[count + 1] = (void *)rnics;
	} else if (rnics != NULL) {
		RNIC(ibv_free_device_list)(rnics);
	}
	if (num_devices != NULL)
		*num_devices = count;
	return list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
	int count = 0;

	if (list == NULL)
		return;
	while (list[count] != NULL)
		count++;
	if (list[count + 1] != NULL)
		RNIC(ibv_free_device_list)((void *)list[count + 1]);
	free(list);
}

const char *
ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

__be64
ibv_get_device_guid(struct ibv_device *device)
{
	RNIC_FORWARD(ibv_get_device_guid, (device));
	return UROCE_CONTAINER_OF(device, struct own_device, ibv)->guid;
}

/* The index is the kernel's, and no kernel knows our device. */
int
ibv_get_device_index(struct ibv_device *device)
{
	RNIC_FORWARD(ibv_get_device_index, (device));
	return -1;
}

static void
refuse_unknown_verb(void)
{
	fputs("uroce: the program has called a verb of a later rdma-core on uroce"
	      ", which lacks it. A debugger's backtrace names it: turn that feature off, or update "
	      "uroce\n",
	      stderr);
	abort();
}

/*
 * A verb that is newer than uroce runs in rdma-core's library. That finds the provider's function
 * in the context's private table, whose layout and types we cannot know.
 */
static struct verbs_ex_private *
private_table(void)
{
	__extension__ static void (*const table[PRIVATE_SLOTS])(void) = {
		[0 ... PRIVATE_SLOTS - 1] = refuse_unknown_verb};

	return (struct verbs_ex_private *)table;
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct uroce_context_conf conf = uroce_libibverbs_conf;
	struct ibv_context *context;

	RNIC_FORWARD(ibv_open_device, (device));
	context = uroce_strict_from_environment(&conf) == 0 ? uroce_open_device_named(device->name)
							    : NULL;
	if (context == NULL) {
		uroce_print_failure(__func__);
		return NULL;
	}
	uroce_context_configure(context, &conf);
	uroce_user_context(context)->verbs.priv = private_table();
	context->device = device;
	/* Programs dup() this for ibv_import_device(). That call should fail, and not the dup(). */
	context->cmd_fd = context->async_fd;
	return context;
}

int
ibv_close_device(struct ibv_context *context)
{
	RNIC_FORWARD(ibv_close_device, (context));
	return uroce_close_device(context) == 0 ? 0 : -1;
}
