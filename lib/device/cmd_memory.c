/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory regions and memory windows. */
#include <inttypes.h>

#include "device/context.h"

#define KNOWN_ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | UROCE_ACCESS_REMOTE | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | \
	 UROCE_ACCESS_FLUSH_GLOBAL)

/* Applies the `changes` of a command to `region`, and checks the whole of the result. */
static int
describe(struct uroce_context *context, struct uroce_region *region,
	 const struct uroce_command *command, uint32_t changes)
{
	uint32_t access = command->region.access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE;

	if (changes & IBV_REREG_MR_CHANGE_PD) {
		if (uroce_object_find(context, UROCE_KIND_PD, command->pd) == NULL)
			return EINVAL;
		region->pd = command->pd;
	}
	if (changes & IBV_REREG_MR_CHANGE_ACCESS) {
		if (access & UROCE_ACCESS_FLUSH_PERSISTENT)
			return uroce_fail(EOPNOTSUPP, "no memory is persistent: a FLUSH can only "
						      "make it globally visible");
		if (access & ~(uint32_t)KNOWN_ACCESS)
			return uroce_fail(EINVAL, "unknown access flags %#x",
					  access & ~(uint32_t)KNOWN_ACCESS);
		if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
		    !(access & IBV_ACCESS_LOCAL_WRITE))
			return uroce_fail(
				EINVAL,
				"remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
		if (region->access & ~access & IBV_ACCESS_ZERO_BASED)
			region->iova = region->addr;
		region->access = access | UROCE_ACCESS_LOCAL;
	}
	if (changes & IBV_REREG_MR_CHANGE_TRANSLATION) {
		region->addr = command->region.addr;
		region->length = command->region.length;
		region->iova = command->region.iova;
	}
	if (region->access & IBV_ACCESS_ZERO_BASED)
		region->iova = 0;
	if (region->length != 0 &&
	    region->length - 1 > UINT64_MAX - UROCE_MAX(region->addr, region->iova))
		return uroce_fail(
			EINVAL, "%" PRIu64 " bytes from %#" PRIx64 " wrap around the address space",
			region->length, UROCE_MAX(region->addr, region->iova));
	return 0;
}

static int
add_key(struct uroce_context *context, const struct uroce_region *wanted, struct uroce_reply *reply)
{
	const struct uroce_device_conf *conf = &context->lane->device->conf;
	struct uroce_region *region = uroce_object_create(context, UROCE_KIND_KEY, sizeof(*region));

	if (region == NULL)
		return ENOMEM;
	reply->handle = region->object.id;
	reply->key = region->object.id << UROCE_KEY_TAG_BITS | (uint8_t)conf->random(conf->arg);
	*region = *wanted;
	region->object.id = reply->handle;
	region->key = reply->key;
	uroce_object_use(context, UROCE_KIND_PD, region->pd, 1);
	return 0;
}

int
uroce_cmd_register(struct uroce_context *context, const struct uroce_command *command,
		   struct uroce_reply *reply)
{
	struct uroce_region region = {.kind = UROCE_REGION};
	int error = describe(context, &region, command, IBV_REREG_MR_FLAGS_SUPPORTED);

	return error != 0 ? error : add_key(context, &region, reply);
}

int
uroce_cmd_reregister(struct uroce_context *context, const struct uroce_command *command,
		     struct uroce_reply *reply)
{
	struct uroce_region *region = uroce_object_find(context, UROCE_KIND_KEY, command->handle);
	struct uroce_region changed;
	int error;

	if (region == NULL || region->kind != UROCE_REGION)
		return uroce_fail(EINVAL, "this context has no region %#x", command->handle);
	if (region->object.users != 0)
		return uroce_fail(EBUSY, "%u windows are bound to the region",
				  region->object.users);
	changed = *region;
	error = describe(context, &changed, command, command->region.changes);
	if (error != 0)
		return error;
	uroce_object_use(context, UROCE_KIND_PD, region->pd, -1);
	uroce_object_use(context, UROCE_KIND_PD, changed.pd, 1);
	*region = changed;
	return 0;
}

int
uroce_cmd_translate(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_accessor who = {&context->core.keys, command->pd, 0,
				     command->region.access | UROCE_ACCESS_LOCAL};

	reply->addr = command->region.iova;
	if (uroce_key_translate(&who, command->handle, &reply->addr, command->region.length) ==
	    UROCE_KEY_OK)
		return 0;
	return uroce_fail(EFAULT,
			  "the lkey %#x is not of this PD, does not cover %" PRIu64
			  " bytes at %#" PRIx64 ", or lacks the access flags %#x",
			  command->handle, command->region.length, command->region.iova,
			  command->region.access);
}

int
uroce_cmd_create_mw(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	if (command->mw_type != UROCE_MW_TYPE_1 && command->mw_type != UROCE_MW_TYPE_2)
		return uroce_fail(EINVAL, "a window is of type 1 or 2, not %u", command->mw_type);
	if (uroce_object_find(context, UROCE_KIND_PD, command->pd) == NULL)
		return EINVAL;
	return add_key(context, &(struct uroce_region){.pd = command->pd, .kind = command->mw_type},
		       reply);
}

void
uroce_release_key(struct uroce_context *context, void *object)
{
	struct uroce_region *region = object;

	uroce_mw_unbind(region);
	uroce_object_use(context, UROCE_KIND_PD, region->pd, -1);
}
