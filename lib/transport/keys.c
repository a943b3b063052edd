/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/keys.h"

void
uroce_window_unbind(struct uroce_region *window)
{
	if (window->parent != NULL)
		window->parent->object.users--;
	window->parent = NULL;
	window->access = 0;
	window->length = 0;
	window->qpn = 0;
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
uroce_window_bind(const struct uroce_accessor *who, const struct uroce_send_wqe *wqe)
{
	enum uroce_region_kind kind =
		wqe->flags & UROCE_SEND_BIND_TYPE_1 ? UROCE_WINDOW_1 : UROCE_WINDOW_2;
	struct uroce_region *window = uroce_table_find(who->keys, wqe->rkey >> UROCE_KEY_TAG_BITS);
	bool zero_based = wqe->bind.access & IBV_ACCESS_ZERO_BASED;
	struct uroce_region *region = NULL;
	uint64_t addr = 0;

	if (window == NULL || window->kind != kind || window->pd != who->pd)
		return false;
	/* Type 1 is rebound at will, and unbound by an empty bind. Type 2 must be invalidated. */
	if (kind == UROCE_WINDOW_1 ? zero_based : window->parent != NULL || wqe->bind.length == 0)
		return false;
	if (wqe->bind.length != 0) {
		region = bind_target(who, wqe, &addr);
		if (region == NULL)
			return false;
	}

	uroce_window_unbind(window);
	window->key = window->object.id << UROCE_KEY_TAG_BITS | (uint8_t)wqe->imm;
	if (region != NULL) {
		region->object.users++;
		window->parent = region;
		window->access = wqe->bind.access & UROCE_ACCESS_REMOTE;
		window->qpn = kind == UROCE_WINDOW_2 ? who->qpn : 0;
		window->iova = zero_based ? 0 : wqe->remote_addr;
		window->length = wqe->bind.length;
		window->addr = addr;
	}
	return true;
}

bool
uroce_window_invalidate(const struct uroce_accessor *who, uint32_t key)
{
	struct uroce_region *window = uroce_key_find(who->keys, key);

	if (window == NULL || window->kind != UROCE_WINDOW_2 || window->pd != who->pd ||
	    (window->qpn != 0 && who->qpn != 0 && window->qpn != who->qpn))
		return false;
	uroce_window_unbind(window);
	return true;
}
