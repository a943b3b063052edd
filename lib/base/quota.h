/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How users share what a daemon has. An operator may take whatever is left. Any other user may
 * hold at most as much as it leaves free, so however many take all that they can, some remains.
 *
 * Any thread may call. A NULL quota has no limits, as in an embedded engine.
 */

#ifndef UROCE_BASE_QUOTA_H
#define UROCE_BASE_QUOTA_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum uroce_resource {
	UROCE_RES_CONNECTIONS,
	UROCE_RES_DESCRIPTORS,
	UROCE_RES_QPS,
	UROCE_RES_OBJECTS, /* of every other kind */
	UROCE_RES_RING_BYTES,
	UROCE_RES_SHARED_BYTES,
	UROCE_RES_CM_IDS,
	UROCE_RES_GROUPS,
	UROCE_RES_EVENTS, /* places for unread ones, beyond their rings */
	UROCE_RESOURCES
};

struct uroce_resources {
	uint64_t limit[UROCE_RESOURCES];
	_Atomic uint64_t used[UROCE_RESOURCES];
};

struct uroce_quota {
	struct uroce_resources *all;
	bool is_operator;
	_Atomic uint64_t used[UROCE_RESOURCES];
};

/* Returns 0, or ENOMEM with a reason that names the limit. */
int uroce_quota_take(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount);
void uroce_quota_give(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount);

#endif
