/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/vf.h"

#include "device/context.h"

struct uroce_vf *
uroce_vf_create(const struct uroce_device_conf *conf, uint32_t index, uint32_t weight,
		uint32_t mbps)
{
	size_t size = sizeof(struct uroce_vf) + conf->lanes * sizeof(struct uroce_vf_lane);
	struct uroce_vf *vf = aligned_alloc(alignof(struct uroce_vf), size);

	if (vf == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a device");
	memset(vf, 0, size);
	vf->conf = *conf;
	vf->index = index;
	vf->limit.mbps = mbps;
	for (uint32_t i = 0; i < conf->lanes; i++) {
		vf->lanes[i].share.weight = weight;
		vf->lanes[i].share.limit = &vf->limit;
		vf->lanes[i].vf = vf;
	}
	return vf;
}

void
uroce_lane_add_vf(struct uroce_lane *lane, struct uroce_vf *vf)
{
	uroce_qos_add_share(&lane->core.qos, vf->index, &vf->lanes[lane->index].share);
	lane->vfs |= UINT64_C(1) << vf->index;
	lane->core.has_qos = true;
}

void
uroce_lane_remove_vf(struct uroce_lane *lane, const struct uroce_vf *vf)
{
	uroce_qos_remove_share(&lane->core.qos, vf->index);
	lane->vfs &= ~(UINT64_C(1) << vf->index);
	lane->core.has_qos = lane->vfs != 0 || lane->core.qos.conf.has_classes;
}

void
uroce_lane_cut_vf(struct uroce_lane *lane, struct uroce_vf *vf, bool is_cut)
{
	struct uroce_context *context;

	vf->lanes[lane->index].link_is_cut = is_cut;
	LIST_FOREACH(context, &lane->contexts, link)
		uroce_context_follow_link(context);
}

const struct uroce_vf *
uroce_lane_find_vf(const struct uroce_lane *lane, const struct uroce_address *address)
{
	for (uint64_t bits = lane->vfs; bits != 0; bits &= bits - 1) {
		const struct uroce_vf *vf =
			UROCE_CONTAINER_OF(lane->core.qos.shares[__builtin_ctzll(bits)],
					   struct uroce_vf_lane, share)
				->vf;

		if (uroce_route_find_address(vf->conf.addresses, vf->conf.address_count, address,
					     true) >= 0)
			return vf;
	}
	return NULL;
}
