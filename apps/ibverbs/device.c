/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The drop-in libibverbs has one device, which is the daemon's. Programs say only "no device found"
 * when it cannot be listed or opened, so the reason is always printed.
 */
#include "verbs/ipc_client.h"
#include "verbs/log.h"

static struct {
	struct ibv_device ibv;
	/* Vendors' libraries look here for a pointer that would make the device theirs. */
	uint8_t zeros[64];
	_Atomic __be64 guid;
} the_device = {.ibv = {.node_type = IBV_NODE_CA,
			.transport_type = IBV_TRANSPORT_IB,
			.name = "uroce0",
			.dev_name = "uverbs0",
			.dev_path = "/sys/class/infiniband_verbs/uverbs0",
			.ibdev_path = "/sys/class/infiniband/uroce0"}};

struct ibv_device **
ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));
	__be64 guid;
	bool found = list != NULL && uroce_ipc_query_guid(&guid) == 0;

	if (found) {
		the_device.guid = guid;
		list[0] = &the_device.ibv;
	} else if (list != NULL) {
		uroce_print_failure(__func__);
	}
	if (num_devices != NULL)
		*num_devices = found;
	return list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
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
	return the_device.guid;
}

/* The index is the kernel's, and no kernel knows this device. */
int
ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = uroce_open_device();

	if (context == NULL) {
		uroce_print_failure(__func__);
		return NULL;
	}
	uroce_context_configure(context, &uroce_libibverbs_conf);
	context->device = device;
	/* Programs dup() this for ibv_import_device(). That call should fail, and not the dup(). */
	context->cmd_fd = context->async_fd;
	return context;
}

int
ibv_close_device(struct ibv_context *context)
{
	return uroce_close_device(context) == 0 ? 0 : -1;
}
