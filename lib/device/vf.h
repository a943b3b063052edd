/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A virtual function (VF), as in SR-IOV: one tenant's device on a shared port. It has addresses, a
 * MAC address, counters and a share of the link of its own. Its contexts can name no other source
 * address, and get only the packets that are for its own.
 *
 * VFs share the device's lanes, and so its QP numbers. A context with no VF is the port's own.
 */

#ifndef UROCE_DEVICE_VF_H
#define UROCE_DEVICE_VF_H

#include "device/device.h"

struct uroce_vf {
	struct uroce_device_conf conf; /* only its `ib` changes */
	uint32_t index;		       /* from 1, and below UROCE_MAX_TENANTS */
	struct uroce_rate_limit limit;
	void *owner;
	/* Each belongs to its lane. */
	struct uroce_vf_lane {
		alignas(UROCE_CACHE_LINE) struct uroce_share share;
		const struct uroce_vf *vf;
		bool link_is_cut;
	} lanes[];
};

/* `conf` is a changed copy of the device's. On failure: NULL, with a reason. free() frees it. */
struct uroce_vf *uroce_vf_create(const struct uroce_device_conf *conf, uint32_t index,
				 uint32_t weight, uint32_t mbps);

/* Every lane must have the VF before a context uses it. Its contexts are closed before it goes. */
void uroce_lane_add_vf(struct uroce_lane *lane, struct uroce_vf *vf);
void uroce_lane_remove_vf(struct uroce_lane *lane, const struct uroce_vf *vf);

/* Tells the VF's programs that its link is down, or is as the port's again. No frame is stopped. */
void uroce_lane_cut_vf(struct uroce_lane *lane, struct uroce_vf *vf, bool is_cut);

/* The VF that has exactly that address; or NULL. */
const struct uroce_vf *uroce_lane_find_vf(const struct uroce_lane *lane,
					  const struct uroce_address *address);

#endif
