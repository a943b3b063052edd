/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/quota.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"

static const char *const names[UROCE_RESOURCES] = {
	[UROCE_RES_CONNECTIONS] = "connections",
	[UROCE_RES_DESCRIPTORS] = "descriptors (its 'ulimit -n')",
	[UROCE_RES_QPS] = "QPs",
	[UROCE_RES_OBJECTS] = "objects",
	[UROCE_RES_RING_BYTES] = "bytes of rings",
	[UROCE_RES_SHARED_BYTES] = "bytes of shared blocks",
	[UROCE_RES_CM_IDS] = "connection manager ids",
	[UROCE_RES_GROUPS] = "multicast groups",
	[UROCE_RES_EVENTS] = "unread events",
	[UROCE_RES_LANES] = "engines in programs",
	[UROCE_RES_QPN_BLOCKS] = "blocks of QP numbers",
};

int
uroce_quota_take(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount)
{
	uint64_t limit, all, own;
	bool is_within_own;

	if (quota == NULL)
		return 0;
	limit = quota->all->limit[resource];
	all = atomic_fetch_add(&quota->all->used[resource], amount) + amount;
	own = atomic_fetch_add(&quota->used[resource], amount) + amount;
	is_within_own = quota->most[resource] == 0 || own <= quota->most[resource];
	if (is_within_own && all <= limit && (quota->is_operator || own <= limit - all))
		return 0;
	uroce_quota_give(quota, resource, amount);
	if (!is_within_own)
		return uroce_fail(ENOMEM, "this tenant's quota of %" PRIu64 " %s is reached",
				  quota->most[resource], names[resource]);
	if (quota->is_operator)
		return uroce_fail(ENOMEM, "the daemon has its limit of %" PRIu64 " %s", limit,
				  names[resource]);
	return uroce_fail(ENOMEM,
			  "this user's quota is reached: it holds %" PRIu64
			  " of the daemon's limit of %" PRIu64 " %s, and must leave as much free",
			  own - amount, limit, names[resource]);
}

void
uroce_quota_give(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount)
{
	if (quota != NULL) {
		quota->all->used[resource] -= amount;
		quota->used[resource] -= amount;
	}
}
