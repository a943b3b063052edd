/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/keys.h"

bool
uroce_sges_translate_many(struct uroce_accessor *who, const struct ibv_sge *sges, uint32_t count,
			  struct uroce_spans *spans)
{
	spans->total = 0;
	spans->count = 0;
	spans->in_ring = false;
	for (uint32_t i = 0; i < count; i++) {
		struct ibv_sge sge;
		uint64_t addr;

		uroce_ring_copy_out(&sge, &sges[i], sizeof(sge));
		if (sge.length == 0)
			continue;
		addr = sge.addr;
		if (uroce_key_translate(who, sge.lkey, &addr, sge.length) != UROCE_KEY_OK)
			return false;
		spans->span[spans->count++] = (struct uroce_span){addr, sge.length};
		spans->total += sge.length;
	}
	return true;
}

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

/* The MR that the bind names, if an MW with those rights may cover that range of it; or NULL. */
static struct uroce_region *
bind_target(struct uroce_accessor who, const struct uroce_send_wqe *wqe, uint64_t *addr)
{
	struct uroce_region *region = uroce_key_find(who.keys, wqe->bind.lkey);

	who.access = UROCE_ACCESS_LOCAL | IBV_ACCESS_MW_BIND;
	if (wqe->bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		who.access |= IBV_ACCESS_LOCAL_WRITE;
	*addr = wqe->remote_addr;
	if (uroce_key_translate(&who, wqe->bind.lkey, addr, wqe->bind.length) != UROCE_KEY_OK)
		return NULL;
	return region->access & IBV_ACCESS_ZERO_BASED ? NULL : region;
}

bool
uroce_mw_bind(struct uroce_accessor who, const struct uroce_send_wqe *wqe)
{
	enum uroce_region_kind kind =
		wqe->flags & UROCE_SEND_BIND_TYPE_1 ? UROCE_MW_TYPE_1 : UROCE_MW_TYPE_2;
	struct uroce_region *mw = uroce_table_find(who.keys, wqe->rkey >> UROCE_KEY_TAG_BITS);
	bool zero_based = wqe->bind.access & IBV_ACCESS_ZERO_BASED;
	struct uroce_region *region = NULL;
	uint64_t addr = 0;

	if (mw == NULL || mw->kind != kind || mw->pd != who.pd)
		return false;
	/* Type 1 may be bound again at any time, and an empty bind unbinds it. Type 2 may not. */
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
		mw->qpn = kind == UROCE_MW_TYPE_2 ? who.qpn : 0;
		mw->iova = zero_based ? 0 : wqe->remote_addr;
		mw->length = wqe->bind.length;
		mw->addr = addr;
	}
	return true;
}

bool
uroce_mw_invalidate(struct uroce_accessor who, uint32_t key)
{
	struct uroce_region *mw = uroce_key_find(who.keys, key);

	if (mw == NULL || mw->kind != UROCE_MW_TYPE_2 || mw->pd != who.pd ||
	    (mw->qpn != 0 && who.qpn != 0 && mw->qpn != who.qpn))
		return false;
	uroce_mw_unbind(mw);
	return true;
}
