/* SPDX-License-Identifier: BSD-3-Clause */

/* Device memory. A software device's is the program's own, which the program does not address. */
#include <inttypes.h>

#include "verbs/objects.h"
#include "verbs/verbs.h"

/* As on a ConnectX, so that what is copied here can be copied there. */
#define COPY_ALIGNMENT 4
#define LEAST_LOG_ALIGNMENT 6
#define MOST_LOG_ALIGNMENT 12

static int
check_range(const struct uroce_user_dm *dm, uint64_t offset, size_t length)
{
	if (offset <= dm->length && length <= dm->length - offset)
		return 0;
	return uroce_fail(EFAULT,
			  "%zu bytes at %" PRIu64 " are not within the %zu of device memory",
			  length, offset, dm->length);
}

static int
check_copy(const struct uroce_user_dm *dm, uint64_t offset, size_t length)
{
	if (check_range(dm, offset, length) != 0)
		return EFAULT;
	if (offset % COPY_ALIGNMENT != 0 || length % COPY_ALIGNMENT != 0)
		return uroce_fail(EINVAL, "device memory is copied in aligned words of %d bytes",
				  COPY_ALIGNMENT);
	return 0;
}

static int
copy_to(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = check_copy(uroce_user_dm(dm), offset, length);

	if (error == 0)
		memcpy(uroce_user_dm(dm)->bytes + offset, from, length);
	return error;
}

static int
copy_from(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int error = check_copy(uroce_user_dm(dm), offset, length);

	if (error == 0)
		memcpy(to, uroce_user_dm(dm)->bytes + offset, length);
	return error;
}

struct ibv_dm *
uroce_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	_Atomic size_t *allocated = &uroce_user_context(context)->device_memory;
	struct uroce_user_dm *dm = NULL;
	size_t alignment;

	if (attr->length == 0 || attr->length > UROCE_MAX_DEVICE_MEMORY ||
	    attr->log_align_req > MOST_LOG_ALIGNMENT || attr->comp_mask != 0)
		return uroce_fail_null(EINVAL,
				       "device memory has 1 to %d bytes, aligned to at most %d",
				       UROCE_MAX_DEVICE_MEMORY, 1 << MOST_LOG_ALIGNMENT);
	alignment = (size_t)1 << UROCE_MAX(attr->log_align_req, LEAST_LOG_ALIGNMENT);
	if (atomic_fetch_add(allocated, attr->length) + attr->length <= UROCE_MAX_DEVICE_MEMORY)
		dm = uroce_user_object_create(context, UROCE_KIND_LOCAL,
					      sizeof(*dm) + alignment + attr->length, NULL, NULL);
	if (dm == NULL) {
		*allocated -= attr->length;
		return uroce_fail_null(ENOMEM, "a context has only %d bytes of device memory",
				       UROCE_MAX_DEVICE_MEMORY);
	}
	dm->length = attr->length;
	dm->bytes = (uint8_t *)uroce_align_up((uintptr_t)(dm + 1), alignment);
	dm->ibv = (struct ibv_dm){context, copy_to, copy_from};
	return &dm->ibv;
}

int
uroce_free_dm(struct ibv_dm *dm)
{
	struct uroce_user_dm *own = uroce_user_dm(dm);

	if (own->users != 0)
		return uroce_fail(EBUSY, "the device memory is still in use (regions: %u)",
				  own->users);
	uroce_user_context(dm->context)->device_memory -= own->length;
	return uroce_user_object_destroy(dm->context, &own->base);
}

/* It is paged on demand, since nothing of an RNIC's own memory would be pinned. */
struct ibv_mr *
uroce_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
		unsigned int access)
{
	struct uroce_user_dm *own = uroce_user_dm(dm);
	struct ibv_mr *mr;

	if (dm->context != pd->context || !(access & IBV_ACCESS_ZERO_BASED) ||
	    check_range(own, offset, length) != 0)
		return uroce_fail_null(EINVAL, "a region of device memory lies within it, is of "
					       "its context, and needs IBV_ACCESS_ZERO_BASED");
	mr = uroce_reg_mr(pd, own->bytes + offset, length, (int)access | IBV_ACCESS_ON_DEMAND);
	if (mr == NULL)
		return NULL;
	mr->addr = NULL;
	uroce_user_mr(mr)->dm = own;
	own->users++;
	return mr;
}
