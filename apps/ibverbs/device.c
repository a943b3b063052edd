/* SPDX-License-Identifier: BSD-3-Clause */

/* The one device, and what it says of itself. */
#include <stdio.h>

#include "drop_in.h"
#include "verbs/cancel.h"

#define VENDOR_ID 0x020000 /* a locally administered OUI: no vendor's */
#define ODP_CAPS (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_RELIABLE_CAPS \
	(ODP_CAPS | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

static struct {
	struct ibv_device ibv;
	/* Vendors' libraries look here for a pointer that would make the device theirs. */
	uint8_t zeros[64];
	__be64 guid;
} the_device = {.ibv = {.node_type = IBV_NODE_CA,
			.transport_type = IBV_TRANSPORT_IB,
			.name = "uroce0",
			.dev_name = "uverbs0",
			.dev_path = "/sys/class/infiniband_verbs/uverbs0",
			.ibdev_path = "/sys/class/infiniband/uroce0"}};

void
drop_in_tell(const char *call)
{
	UROCE_NO_CANCEL;
	int error = errno;

	fprintf(stderr, "uroce: %s: %s\n", call, uroce_last_error());
	errno = error;
}

void
drop_in_tell_qp(struct ibv_context *context, uint32_t qp_num)
{
	UROCE_NO_CANCEL;
	char reason[UROCE_REASON_SIZE];
	int error = errno;

	uroce_remote_explain_qp(context, qp_num, reason);
	if (*reason != '\0')
		fprintf(stderr, "uroce: QP %#x is in error: %s\n", qp_num, reason);
	errno = error;
}

void
drop_in_explain(const char *call)
{
	if (errno == EHOSTUNREACH || errno == ENETUNREACH || uroce_is_debugging())
		drop_in_tell(call);
}

/* Programs say only "no device found", so the reason is always printed. */
static struct ibv_context *
explain_if_null(const char *call, struct ibv_context *context)
{
	if (context == NULL)
		drop_in_tell(call);
	return context;
}

struct ibv_device **
ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));
	struct ibv_context *context =
		list != NULL ? explain_if_null(__func__, uroce_remote_open_to_query()) : NULL;

	if (context != NULL) {
		__atomic_store_n(&the_device.guid, uroce_user_context(context)->port.guid,
				 __ATOMIC_RELAXED);
		uroce_close_device(context);
		list[0] = &the_device.ibv;
	}
	if (num_devices != NULL)
		*num_devices = context != NULL;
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
	return __atomic_load_n(&the_device.guid, __ATOMIC_RELAXED);
}

int
ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}

int
ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	uroce_query_device(context, attr);
	attr->vendor_id = VENDOR_ID;
	attr->vendor_part_id = 1;
	return 0;
}

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static void
copy_sized(void *to, size_t size, const void *from, size_t our_size)
{
	memset(to, 0, size);
	memcpy(to, from, UROCE_MIN(size, our_size));
}

static int
query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		struct ibv_device_attr_ex *attr, size_t size)
{
	/* No page is ever pinned, so every region is paged on demand. */
	struct ibv_device_attr_ex whole = {
		.odp_caps = {IBV_ODP_SUPPORT,
			     {ODP_RELIABLE_CAPS, ODP_CAPS | IBV_ODP_SUPPORT_WRITE, ODP_CAPS}},
		.xrc_odp_caps = ODP_RELIABLE_CAPS,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = UROCE_SECOND / 1000, /* in kHz: timestamps are nanoseconds */
		.phys_port_cnt_ex = 1,
	};

	if (input != NULL && input->comp_mask != 0)
		return STATUS(uroce_fail(EINVAL, "comp_mask %#x is unknown", input->comp_mask));
	ibv_query_device(context, &whole.orig_attr);
	whole.device_cap_flags_ex = whole.orig_attr.device_cap_flags;
	copy_sized(attr, size, &whole, sizeof(whole));
	return 0;
}

static int
query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr, size_t size)
{
	struct ibv_port_attr whole;
	int error = STATUS(uroce_query_port(context, port_num, &whole));

	if (error == 0)
		copy_sized(attr, size, &whole, sizeof(whole));
	return error;
}

int
ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = explain_if_null(__func__, uroce_open_device());
	struct uroce_user_context *user;

	if (context == NULL)
		return NULL;
	user = uroce_user_context(context);
	user->threaded = true;
	user->room[UROCE_KIND_QP] = sizeof(struct drop_in_qp);
	user->room[UROCE_KIND_CQ] = sizeof(struct drop_in_cq);
	context->device = device;
	/* Programs duplicate it to share the device, and must get as far as that being refused. */
	context->cmd_fd = context->async_fd;
	user->verbs.query_device_ex = query_device_ex;
	user->verbs.query_port = query_port;
	user->verbs.create_qp_ex = drop_in_create_qp_ex;
	user->verbs.create_srq_ex = uroce_create_srq_ex;
	user->verbs.get_srq_num = uroce_get_srq_num;
	user->verbs.open_xrcd = uroce_open_xrcd;
	user->verbs.close_xrcd = uroce_close_xrcd;
	drop_in_install_data_path(&user->verbs);
	drop_in_install_cq_ex(&user->verbs);
	return context;
}

int
ibv_close_device(struct ibv_context *context)
{
	return uroce_close_device(context) == 0 ? 0 : -1;
}
