/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How a daemon's resources are shared among its users. An operator (root, or the daemon's own user)
 * may take whatever is free. Any other user may hold at most as much as it leaves free. So some
 * always remains, however many users take all that they can.
 *
 * Any thread may call these functions. A NULL quota has no limits, as in an embedded engine.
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
	UROCE_RES_OBJECTS, /* verbs objects other than QPs */
	UROCE_RES_RING_BYTES,
	UROCE_RES_SHARED_BYTES,
	UROCE_RES_CM_IDS,
	UROCE_RES_GROUPS,
	UROCE_RES_EVENTS, /* slots for unread events that overflow their rings */
	UROCE_RES_LANES,  /* engines in programs */
	UROCE_RES_QPN_BLOCKS,
	UROCE_RESOURCES
};

/* The daemon's limits, and what all users hold together. */
struct uroce_resources {
	uint64_t limit[UROCE_RESOURCES];
	_Atomic uint64_t used[UROCE_RESOURCES];
};

/* What one user holds. */
struct uroce_quota {
	struct uroce_resources *all;
	bool is_operator;
	uint64_t most[UROCE_RESOURCES]; /* a tenant's own limits; 0 for none */
	_Atomic uint64_t used[UROCE_RESOURCES];
};

/* Charges `amount` to the user. Returns 0, or ENOMEM with a reason that names the limit. */
int uroce_quota_take(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount);
void uroce_quota_give(struct uroce_quota *quota, enum uroce_resource resource, uint64_t amount);

#endif
