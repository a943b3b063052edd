/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory regions and windows, and the check that every access to them goes through. */

#ifndef UROCE_TRANSPORT_KEYS_H
#define UROCE_TRANSPORT_KEYS_H

#include <infiniband/verbs.h>

#include "base/table.h"
#include "queue/entry.h"
#include "queue/ring.h"
#include "transport/memory.h"

/* A key is its table's number for the region, and a byte that a window changes at each bind. */
#define UROCE_KEY_TAG_BITS 8
#define UROCE_ACCESS_REMOTE \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
/* Beside enum ibv_access_flags: may serve as an lkey. Every region has it, and no window. */
#define UROCE_ACCESS_LOCAL (UINT32_C(1) << 31)

enum uroce_region_kind {
	UROCE_REGION,
	UROCE_MW_TYPE_1 = IBV_MW_TYPE_1,
	UROCE_MW_TYPE_2 = IBV_MW_TYPE_2,
};

struct uroce_region {
	struct uroce_object object; /* its users are the windows bound to it */
	uint32_t key;
	uint32_t pd;
	uint32_t access; /* none, for a window that is not bound */
	uint32_t qpn;	 /* the only QP that may use a bound window of type 2; else 0 */
	uint64_t iova;	 /* the address by which requests name its first byte */
	uint64_t length;
	uint64_t addr;		     /* that byte in the program */
	struct uroce_region *parent; /* of a bound window */
	enum uroce_region_kind kind;
};

/* Who asks for access. */
struct uroce_accessor {
	const struct uroce_table *keys;
	uint32_t pd;
	uint32_t qpn; /* by which a peer's request came; 0 lets the program invalidate any window */
};

static inline struct uroce_region *
uroce_key_find(const struct uroce_table *keys, uint32_t key)
{
	struct uroce_region *region = uroce_table_find(keys, key >> UROCE_KEY_TAG_BITS);

	return region != NULL && region->key == key ? region : NULL;
}

/* Checks key, domain and rights. NULL if one is wrong. */
static inline const struct uroce_region *
uroce_key_open(const struct uroce_accessor *who, uint32_t key, uint32_t access)
{
	const struct uroce_region *region = uroce_key_find(who->keys, key);

	if (uroce_unlikely(region == NULL || region->pd != who->pd ||
			   (region->access & access) != access ||
			   (region->qpn != 0 && region->qpn != who->qpn)))
		return NULL;
	return region;
}

/* Checks bounds, and turns `*addr` into the program's address. */
static inline bool
uroce_region_translate(const struct uroce_region *region, uint64_t *addr, uint64_t len)
{
	/* An address below the region wraps to an offset beyond it. */
	uint64_t offset = *addr - region->iova;

	if (uroce_unlikely(offset > region->length || len > region->length - offset))
		return false;
	*addr = region->addr + offset;
	return true;
}

static inline bool
uroce_key_translate(const struct uroce_accessor *who, uint32_t key, uint32_t access, uint64_t *addr,
		    uint64_t len)
{
	const struct uroce_region *region = uroce_key_open(who, key, access);

	return region != NULL && uroce_region_translate(region, addr, len);
}

/* The latest key of a loop during which no region or window changes. */
struct uroce_key_cache {
	struct uroce_accessor who;
	uint32_t access;
	const struct uroce_region *region; /* NULL at first */
};

static uroce_always_inline bool
uroce_cached_translate(struct uroce_key_cache *cache, uint32_t key, uint64_t *addr, uint64_t len)
{
	if (uroce_unlikely(cache->region == NULL || cache->region->key != key) &&
	    (cache->region = uroce_key_open(&cache->who, key, cache->access)) == NULL)
		return false;
	return uroce_region_translate(cache->region, addr, len);
}

/* Checks at most UROCE_MAX_SGE entries, which may lie in a ring: each is read once. */
static inline bool
uroce_sges_translate(const struct uroce_accessor *who, const struct ibv_sge *sges, uint32_t count,
		     uint32_t access, struct uroce_spans *spans)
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
		if (!uroce_key_translate(who, sge.lkey, access | UROCE_ACCESS_LOCAL, &addr,
					 sge.length))
			return false;
		spans->span[spans->count++] = (struct uroce_span){addr, sge.length};
		spans->total += sge.length;
	}
	return true;
}

/* Each changes nothing when it returns false. */
bool uroce_mw_bind(const struct uroce_accessor *who, const struct uroce_send_wqe *wqe);
bool uroce_mw_invalidate(const struct uroce_accessor *who, uint32_t key);

void uroce_mw_unbind(struct uroce_region *window);

#endif
