/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/keys.h"

void
uroce_mw_unbind(struct uroce_region *mw)
{
	if (mw->parent != NULL)
		mw->parent->object.users--;
	mw->parent = NULL;
	mw->access = 0;
	mw->length = 0;
	mw->qpn = 0;
}

/* The region that the bind names, if a window with those rights may cover that range of it. */
static struct uroce_region *
bind_target(const struct uroce_accessor *who, const struct uroce_send_wqe *wqe, uint64_t *addr)
{
	uint32_t needed = UROCE_ACCESS_LOCAL | IBV_ACCESS_MW_BIND;
	struct uroce_region *region = uroce_key_find(who->keys, wqe->bind.lkey);

	if (wqe->bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		needed |= IBV_ACCESS_LOCAL_WRITE;
	*addr = wqe->remote_addr;
	if (!uroce_key_translate(who, wqe->bind.lkey, needed, addr, wqe->bind.length))
		return NULL;
	return region->access & IBV_ACCESS_ZERO_BASED ? NULL : region;
}

bool
uroce_mw_bind(const struct uroce_accessor *who, const struct uroce_send_wqe *wqe)
{
	enum uroce_region_kind kind =
		wqe->flags & UROCE_SEND_BIND_TYPE_1 ? UROCE_MW_TYPE_1 : UROCE_MW_TYPE_2;
	struct uroce_region *mw = uroce_table_find(who->keys, wqe->rkey >> UROCE_KEY_TAG_BITS);
	bool zero_based = wqe->bind.access & IBV_ACCESS_ZERO_BASED;
	struct uroce_region *region = NULL;
	uint64_t addr = 0;

	if (mw == NULL || mw->kind != kind || mw->pd != who->pd)
		return false;
	/* Type 1 is rebound at will, and unbound by an empty bind. Type 2 must be invalidated. */
	if (kind == UROCE_MW_TYPE_1 ? zero_based : mw->parent != NULL || wqe->bind.length == 0)
		return false;
	if (wqe->bind.length != 0) {
		region = bind_target(who, wqe, &addr);
		if (region == NULL)
			return false;
	}

	uroce_mw_unbind(mw);
	mw->key = mw->object.id << UROCE_KEY_TAG_BITS | (uint8_t)wqe->imm;
	if (region != NULL) {
		region->object.users++;
		mw->parent = region;
		mw->access = wqe->bind.access & UROCE_ACCESS_REMOTE;
		mw->qpn = kind == UROCE_MW_TYPE_2 ? who->qpn : 0;
		mw->iova = zero_based ? 0 : wqe->remote_addr;
		mw->length = wqe->bind.length;
		mw->addr = addr;
	}
	return true;
}

bool
uroce_mw_invalidate(const struct uroce_accessor *who, uint32_t key)
{
	struct uroce_region *mw = uroce_key_find(who->keys, key);

	if (mw == NULL || mw->kind != UROCE_MW_TYPE_2 || mw->pd != who->pd ||
	    (mw->qpn != 0 && who->qpn != 0 && mw->qpn != who->qpn))
		return false;
	uroce_mw_unbind(mw);
	return true;
}
