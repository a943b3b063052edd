/* SPDX-License-Identifier: BSD-3-Clause */

/* What all kinds of object share: tables, handles, limits and destruction. */
#include "device/xrc.h"

static const struct {
	const char *name;
	const char *users;
	uint32_t limit;
	uroce_release_fn *release;
} kinds[UROCE_KINDS] = {
	[UROCE_KIND_QP] = {"QP", "multicast groups", UROCE_MAX_LANE_QP, uroce_release_qp},
	[UROCE_KIND_SRQ] = {"SRQ", "QPs", UROCE_MAX_OBJECTS, uroce_release_srq},
	[UROCE_KIND_CQ] = {"CQ", "queues", UROCE_MAX_OBJECTS, uroce_release_cq},
	[UROCE_KIND_CHANNEL] = {"completion channel", "CQs", UROCE_MAX_OBJECTS,
				uroce_release_channel},
	[UROCE_KIND_AH] = {"address handle", "", UROCE_MAX_OBJECTS, uroce_release_ah},
	[UROCE_KIND_KEY] = {"memory key", "windows", UROCE_MAX_KEYS, uroce_release_key},
	[UROCE_KIND_XRCD] = {"XRC domain", "objects", UROCE_MAX_OBJECTS, uroce_release_xrcd},
	[UROCE_KIND_PD] = {"protection domain", "objects", UROCE_MAX_OBJECTS, NULL},
};

static struct uroce_table *
table_of(struct uroce_context *context, enum uroce_kind kind)
{
	struct uroce_table *const tables[UROCE_KINDS] = {
		[UROCE_KIND_QP] = &context->lane->qps, [UROCE_KIND_SRQ] = &context->core.srqs,
		[UROCE_KIND_CQ] = &context->cqs,       [UROCE_KIND_CHANNEL] = &context->channels,
		[UROCE_KIND_AH] = &context->core.ahs,  [UROCE_KIND_KEY] = &context->core.keys,
		[UROCE_KIND_XRCD] = &context->xrcds,   [UROCE_KIND_PD] = &context->pds,
	};

	return tables[kind];
}

/* Only the table of QPs holds other contexts' objects. */
static bool
is_own(const struct uroce_context *context, enum uroce_kind kind, void *object)
{
	return kind != UROCE_KIND_QP || uroce_device_qp_of(object)->owner == context ||
	       uroce_xrc_find_holder(context, object, 0) != NULL;
}

static enum uroce_resource
resource_of(enum uroce_kind kind)
{
	return kind == UROCE_KIND_QP ? UROCE_RES_QPS : UROCE_RES_OBJECTS;
}

void *
uroce_object_find(struct uroce_context *context, enum uroce_kind kind, uint32_t handle)
{
	void *object = kind == UROCE_KIND_QP ? uroce_lane_find_qp(context->lane, handle)
					     : uroce_table_find(table_of(context, kind), handle);

	if (object != NULL && is_own(context, kind, object))
		return object;
	if (handle == 0)
		return uroce_fail_null(EINVAL, "no %s of this context was given", kinds[kind].name);
	return uroce_fail_null(EINVAL, "this context has no %s %#x", kinds[kind].name, handle);
}

/* The next number of the lane's blocks that its table has a slot for; 0 if there is none. */
static uint32_t
next_qpn(const struct uroce_lane *lane)
{
	struct uroce_qpn_blocks *own = lane->qpn_blocks;
	uint32_t numbers = own->count * UROCE_QPN_BLOCK;

	for (uint32_t tried = 0; tried < numbers; tried++, own->next++) {
		uint32_t at = own->next %= numbers;
		uint32_t qpn =
			own->blocks[at / UROCE_QPN_BLOCK] * UROCE_QPN_BLOCK + at % UROCE_QPN_BLOCK;

		if (qpn > UROCE_GSI_QPN && uroce_table_has_slot_for(&lane->qps, qpn))
			return qpn;
	}
	return 0;
}

/* Half of the numbers stay free, so that none is soon used again. */
bool
uroce_lane_needs_qpns(struct uroce_lane *lane)
{
	return 2 * lane->qps.count >= lane->qpn_blocks->count * UROCE_QPN_BLOCK ||
	       next_qpn(lane) == 0;
}

void *
uroce_object_create(struct uroce_context *context, enum uroce_kind kind, size_t size)
{
	const struct uroce_device_conf *conf = &context->lane->device->conf;
	struct uroce_table *table = table_of(context, kind);
	uint32_t after = kind == UROCE_KIND_KEY ? conf->random(conf->arg) : table->last_id;
	uint32_t id_mask =
		UROCE_TABLE_ID_MASK >> (kind == UROCE_KIND_QP ? context->lane->lane_bits : 0);
	struct uroce_object *object;

	if (table->count == kinds[kind].limit)
		return uroce_fail_null(ENOMEM, "the limit of %u %ss is reached", kinds[kind].limit,
				       kinds[kind].name);
	if (kind == UROCE_KIND_QP && context->lane->qpn_blocks != NULL) {
		after = next_qpn(context->lane) - 1;
		if (after == UINT32_MAX)
			return uroce_fail_null(ENOMEM, "the device has no QP numbers left");
		context->lane->qpn_blocks->next++;
	}
	if (uroce_quota_take(context->arenas.process->quota, resource_of(kind), 1) != 0)
		return NULL;
	object = calloc(1, size);
	if (object != NULL && uroce_table_add_after(table, object, after, id_mask) == 0)
		return object;
	uroce_quota_give(context->arenas.process->quota, resource_of(kind), 1);
	free(object);
	return uroce_fail_null(ENOMEM, "no memory for another %s", kinds[kind].name);
}

void
uroce_object_use(struct uroce_context *context, enum uroce_kind kind, uint32_t handle, int change)
{
	struct uroce_object *object = uroce_table_find(table_of(context, kind), handle);

	if (object != NULL)
		object->users += change;
}

void
uroce_object_destroy(struct uroce_context *context, enum uroce_kind kind, void *object)
{
	if (kinds[kind].release != NULL)
		kinds[kind].release(context, object);
	uroce_table_remove(table_of(context, kind), object);
	uroce_quota_give(context->arenas.process->quota, resource_of(kind), 1);
	free(object);
}

void
uroce_objects_destroy_all(struct uroce_context *context)
{
	struct uroce_region *region;
	void *object;

	UROCE_TABLE_FOREACH(region, &context->core.keys)
		uroce_mw_unbind(region);
	for (enum uroce_kind kind = UROCE_KIND_QP + 1; kind < UROCE_KINDS; kind++) {
		UROCE_TABLE_FOREACH(object, table_of(context, kind))
			uroce_object_destroy(context, kind, object);
		uroce_table_free(table_of(context, kind));
	}
}

int
uroce_cmd_destroy(struct uroce_context *context, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	enum uroce_kind kind = command->kind;
	struct uroce_object *object =
		command->kind < UROCE_KINDS
			? uroce_object_find(context, kind, command->handle)
			: uroce_fail_null(EINVAL, "%u is no kind of object", command->kind);

	if (object == NULL)
		return EINVAL;
	if (object->users != 0)
		return uroce_fail(EBUSY, "the %s is still in use (%s: %u)", kinds[kind].name,
				  kinds[kind].users, object->users);
	if (kind == UROCE_KIND_QP && ((struct uroce_core_qp *)object)->type == IBV_QPT_XRC_RECV) {
		uroce_xrc_let_go(uroce_xrc_find_holder(context, (struct uroce_core_qp *)object,
						       command->cookie));
		return 0;
	}
	if (kind == UROCE_KIND_QP)
		reply->discarded = uroce_qp_outstanding((struct uroce_core_qp *)object);
	uroce_object_destroy(context, kind, object);
	return 0;
}

int
uroce_cmd_create_pd(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_object *pd = uroce_object_create(context, UROCE_KIND_PD, sizeof(*pd));

	if (pd == NULL)
		return ENOMEM;
	reply->handle = pd->id;
	return 0;
}
