/* SPDX-License-Identifier: BSD-3-Clause */

/* Multicast groups. Each lane knows only its own members, and is given every multicast frame. */
#include "device/context.h"
#include "wire/parse.h"

struct uroce_group {
	LIST_ENTRY(uroce_group) link;
	union ibv_gid gid;
	struct uroce_quota *quota; /* of the user that made it */
	uint32_t count;
	struct uroce_core_qp *members[UROCE_MAX_GROUP_QPS];
};

static struct uroce_group *
find_group(const struct uroce_lane *lane, const union ibv_gid *gid)
{
	struct uroce_group *group;

	LIST_FOREACH(group, &lane->groups, link)
		if (uroce_gid_equal(&group->gid, gid))
			break;
	return group;
}

/* The QP's place among the members, or their count. */
static uint32_t
place_of(const struct uroce_group *group, const struct uroce_core_qp *qp)
{
	uint32_t place = 0;

	while (place < group->count && group->members[place] != qp)
		place++;
	return place;
}

static bool
leave(struct uroce_lane *lane, struct uroce_group *group, struct uroce_core_qp *qp)
{
	uint32_t place = place_of(group, qp);

	if (place == group->count)
		return false;
	group->members[place] = group->members[--group->count];
	qp->object.users--;
	if (group->count == 0) {
		LIST_REMOVE(group, link);
		lane->group_count--;
		uroce_quota_give(group->quota, UROCE_RES_GROUPS, 1);
		free(group);
	}
	return true;
}

void
uroce_groups_leave_all(struct uroce_lane *lane, struct uroce_core_qp *qp)
{
	struct uroce_group *next;

	for (struct uroce_group *group = LIST_FIRST(&lane->groups); qp->object.users != 0;
	     group = next) {
		next = LIST_NEXT(group, link);
		leave(lane, group, qp);
	}
}

int
uroce_cmd_attach(struct uroce_context *context, const struct uroce_command *command,
		 struct uroce_reply *reply)
{
	struct uroce_core_qp *qp = uroce_object_find(context, UROCE_KIND_QP, command->handle);
	struct uroce_lane *lane = context->lane;
	struct uroce_group *group = find_group(lane, &command->group);

	if (qp == NULL)
		return EINVAL;
	if (qp->type != IBV_QPT_UD)
		return uroce_fail(EINVAL, "only a UD QP can join a group");
	if (!uroce_gid_is_multicast(&command->group))
		return uroce_fail(EINVAL, "%s is not a multicast address",
				  uroce_gid_text(&command->group).text);
	if (group == NULL) {
		if (lane->group_count == UROCE_MAX_GROUPS ||
		    (group = calloc(1, sizeof(*group))) == NULL)
			return uroce_fail(ENOMEM, "no room for another group; the limit is %d",
					  UROCE_MAX_GROUPS);
		group->quota = context->arenas.process->quota;
		if (uroce_quota_take(group->quota, UROCE_RES_GROUPS, 1) != 0) {
			free(group);
			return ENOMEM;
		}
		group->gid = command->group;
		LIST_INSERT_HEAD(&lane->groups, group, link);
		lane->group_count++;
	}
	if (place_of(group, qp) != group->count)
		return 0;
	if (group->count == UROCE_MAX_GROUP_QPS)
		return uroce_fail(ENOMEM, "the limit of %d QPs in a group is reached",
				  UROCE_MAX_GROUP_QPS);
	group->members[group->count++] = qp;
	qp->object.users++;
	return 0;
}

int
uroce_cmd_detach(struct uroce_context *context, const struct uroce_command *command,
		 struct uroce_reply *reply)
{
	struct uroce_core_qp *qp = uroce_object_find(context, UROCE_KIND_QP, command->handle);
	struct uroce_group *group = find_group(context->lane, &command->group);

	if (qp == NULL || group == NULL || !leave(context->lane, group, qp))
		return uroce_fail(EINVAL, "the QP is not in the group %s",
				  uroce_gid_text(&command->group).text);
	return 0;
}

/*
 * A lab's switch sends each host a copy, which it addresses to that host. The frame as it was built
 * is only for the sender's own host.
 */
static bool
reaches(const struct uroce_lane *lane, const struct uroce_vf *vf, const struct uroce_packet *pkt)
{
	const struct uroce_device_conf *conf = vf != NULL ? &vf->conf : &lane->device->conf;
	const uint8_t *frame = pkt->network - pkt->network_at;

	if (!uroce_route_accepts(lane, vf, pkt))
		return false;
	return conf->lab_hosts == 0 || memcmp(frame[0] & 1 ? frame + UROCE_ETH_SOURCE : frame,
					      conf->mac, UROCE_MAC_LEN) == 0;
}

void
uroce_groups_input(struct uroce_lane *lane, const struct uroce_packet *pkt)
{
	const struct uroce_group *group;
	union ibv_gid source, gid;

	uroce_packet_gids(pkt, &source, &gid);
	group = find_group(lane, &gid);
	if (group == NULL) {
		lane->core.counters.drop_no_qp++;
		return;
	}
	/* The batch may be suspended in any step, and the group may change meanwhile. */
	for (uint32_t i = 0; group != NULL && i < group->count;) {
		struct uroce_core_qp *member = group->members[i];

		if (lane->vfs != 0 && !reaches(lane, uroce_context_of_qp(member)->vf, pkt)) {
			i++;
		} else if (uroce_batch_excludes(&lane->core, member->context)) {
			uroce_transport_commit(&lane->transport);
		} else {
			i++;
			if (member->context->suspended)
				lane->core.counters.drop_no_buffer++;
			else if (uroce_is_behind_lrh(pkt->network_at) &&
				 !uroce_qp_is_in_partition(member, pkt))
				lane->core.counters.drop_bad_pkey++;
			else
				uroce_qp_input(member, pkt);
		}
		if (lane->core.isolates_contexts)
			group = find_group(lane, &gid);
	}
}
