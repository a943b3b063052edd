/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Memory regions (MRs) and memory windows (MWs), and the one check that every access goes through.
 */

#ifndef UROCE_CORE_KEYS_H
#define UROCE_CORE_KEYS_H

#include <infiniband/verbs.h>

#include "base/table.h"
#include "core/memory.h"
#include "queue/entry.h"
#include "queue/ring.h"

/* A key is the region's number in its table, followed by a byte that each bind of an MW changes. */
#define UROCE_KEY_TAG_BITS 8
/* An addition to enum ibv_access_flags: the key may be an lkey. Every MR has it, and no MW. */
#define UROCE_ACCESS_LOCAL (UINT32_C(1) << 31)
#define UROCE_ACCESS_LOCAL_WRITE (UROCE_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE)

enum uroce_region_kind {
	UROCE_REGION,
	UROCE_MW_TYPE_1 = IBV_MW_TYPE_1,
	UROCE_MW_TYPE_2 = IBV_MW_TYPE_2,
};

/* An MR or an MW. */
struct uroce_region {
	struct uroce_object object; /* an MR's users are the MWs that are bound to it */
	uint32_t key;
	uint32_t pd;
	uint32_t access; /* 0 for an MW that is not bound */
	uint32_t qpn;	 /* the only QP that may use a bound MW of type 2; otherwise 0 */
	uint64_t iova;	 /* the address by which requests name its first byte */
	uint64_t length;
	uint64_t addr;		     /* the address of that byte in the program */
	struct uroce_region *parent; /* the MR that an MW is bound to */
	enum uroce_region_kind kind;
};

/* The result of checking a key, in the order of the checks. */
enum uroce_key_verdict {
	UROCE_KEY_OK,
	UROCE_KEY_UNKNOWN,
	UROCE_KEY_WRONG_PD,
	UROCE_KEY_LACKS_ACCESS,
	UROCE_KEY_WRONG_QP,
	UROCE_KEY_OUT_OF_RANGE,
};

/*
 * Who asks for access, and for which. It remembers the last region that passed the checks, so it
 * must not be kept across anything that changes an MR or an MW.
 */
struct uroce_accessor {
	const struct uroce_table *keys;
	uint32_t pd;
	uint32_t qpn; /* 0 lets the program itself invalidate an MW of any of its QPs */
	uint32_t access;
	const struct uroce_region *cached; /* NULL at first */
};

static inline struct uroce_region *
uroce_key_find(const struct uroce_table *keys, uint32_t key)
{
	struct uroce_region *region = uroce_table_find(keys, key >> UROCE_KEY_TAG_BITS);

	return region != NULL && region->key == key ? region : NULL;
}

/* Checks an access to `len` bytes at `*addr`, and turns `*addr` into the program's address. */
static uroce_always_inline enum uroce_key_verdict
uroce_key_translate(struct uroce_accessor *who, uint32_t key, uint64_t *addr, uint64_t len)
{
	const struct uroce_region *region = who->cached;
	uint64_t offset;

	if (uroce_unlikely(region == NULL || region->key != key)) {
		region = uroce_key_find(who->keys, key);
		if (uroce_unlikely(region == NULL))
			return UROCE_KEY_UNKNOWN;
		if (uroce_unlikely(region->pd != who->pd))
			return UROCE_KEY_WRONG_PD;
		if (uroce_unlikely((region->access & who->access) != who->access))
			return UROCE_KEY_LACKS_ACCESS;
		if (uroce_unlikely(region->qpn != 0 && region->qpn != who->qpn))
			return UROCE_KEY_WRONG_QP;
		who->cached = region;
	}
	/* An address below the region wraps around to an offset beyond it. */
	offset = *addr - region->iova;
	if (uroce_unlikely(offset > region->length || len > region->length - offset))
		return UROCE_KEY_OUT_OF_RANGE;
	*addr = region->addr + offset;
	return UROCE_KEY_OK;
}

/* The loop of uroce_sges_translate(). */
bool uroce_sges_translate_many(struct uroce_accessor *who, const struct ibv_sge *sges,
			       uint32_t count, struct uroce_spans *spans);

/*
 * Checks at most UROCE_MAX_SGE entries, and gives their buffers as the program's addresses. An
 * empty entry needs no key. The entries may lie in a ring, because each is read only once.
 */
static uroce_always_inline bool
uroce_sges_translate(struct uroce_accessor *who, const struct ibv_sge *sges, uint32_t count,
		     struct uroce_spans *spans)
{
	struct ibv_sge sge;
	uint64_t addr;

	/* With a copy, the caller's accessor can stay in registers. */
	if (uroce_unlikely(count != 1))
		return uroce_sges_translate_many(
			&(struct uroce_accessor){who->keys, who->pd, who->qpn, who->access}, sges,
			count, spans);
	uroce_ring_copy_out(&sge, sges, sizeof(sge));
	addr = sge.addr;
	if (sge.length != 0 &&
	    uroce_key_translate(who, sge.lkey, &addr, sge.length) != UROCE_KEY_OK)
		return false;
	uroce_spans_init_one(spans, addr, sge.length);
	return true;
}

/* Each of these changes nothing when it returns false. */
bool uroce_mw_bind(struct uroce_accessor who, const struct uroce_send_wqe *wqe);
bool uroce_mw_invalidate(struct uroce_accessor who, uint32_t key);

void uroce_mw_unbind(struct uroce_region *mw);

#endif
