/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's users, and how much there is for them to share. See base/quota.h. */
#include "daemon/daemon_pvt.h"
#include "monitor/monitor.h"

void
uroce_users_init(struct uroce_daemon *daemon)
{
	uint64_t *limit = daemon->resources.limit;

	limit[UROCE_RES_CONNECTIONS] = 1024;
	limit[UROCE_RES_DESCRIPTORS] = daemon->descriptor_limit;
	limit[UROCE_RES_QPS] = (uint64_t)UROCE_MAX_LANE_QP * daemon->lcore_count;
	limit[UROCE_RES_OBJECTS] = UINT64_C(1) << 24;
	limit[UROCE_RES_RING_BYTES] = UINT64_C(256) << 30;
	/* Half of a 47-bit address space. */
	limit[UROCE_RES_SHARED_BYTES] = UINT64_C(64) << 40;
	limit[UROCE_RES_CM_IDS] = UROCE_CM_MAX_IDS;
	limit[UROCE_RES_GROUPS] = (uint64_t)UROCE_MAX_GROUPS * daemon->lcore_count;
	limit[UROCE_RES_EVENTS] = UINT64_C(1) << 25;
}

struct uroce_user *
uroce_user_of(struct uroce_tenant *tenant, uid_t uid)
{
	struct uroce_daemon *daemon = tenant->daemon;
	struct uroce_user *user;

	if (tenant->index != 0)
		return &tenant->user;
	LIST_FOREACH(user, &daemon->users, link)
		if (user->uid == uid)
			return user;
	user = calloc(1, sizeof(*user));
	if (user != NULL) {
		user->uid = uid;
		user->quota.all = &daemon->resources;
		user->quota.is_operator = uroce_is_operator(uid);
		LIST_INSERT_HEAD(&daemon->users, user, link);
	}
	return user;
}
