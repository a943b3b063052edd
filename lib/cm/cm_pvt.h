/* SPDX-License-Identifier: BSD-3-Clause */

/* What the program's calls and the peer's messages share. */

#ifndef UROCE_CM_CM_PVT_H
#define UROCE_CM_CM_PVT_H

#include <errno.h>

#include "base/error.h"
#include "cm/cm.h"
#include "wire/gid.h"

/* Exponents: 4.096 us times two to the power. */
#define UROCE_CM_RESEND_TIMEOUT 17 /* 0.5 s: between two copies of any message */
#define UROCE_CM_TIMEOUT 20	/* 4.3 s, as on Linux: times the retries, how long a REQ is tried */
#define UROCE_CM_MRA_TIMEOUT 24 /* what an MRA asks for: 69 s */
#define UROCE_CM_TIMEWAIT_TIMEOUT 19
#define UROCE_CM_RETRIES 15

/*
 * A lost message is soon sent again, but a peer that is busy is waited for as long as it expects.
 * Returns how many resends take as long as `retries` at that timeout.
 */
static inline uint32_t
uroce_cm_resends(uint32_t timeout, uint32_t retries)
{
	return ((retries + 1) << (timeout - UROCE_CM_RESEND_TIMEOUT)) - 1;
}

static inline bool
uroce_cm_is_datagram(const struct uroce_cm_id *id)
{
	return id->port_space == UROCE_CM_PS_UDP;
}

/* Whether an id that is bound to `bound` hears what is sent to `gid`. */
static inline bool
uroce_cm_address_matches(const union ibv_gid *bound, uint32_t bind_flags, const union ibv_gid *gid)
{
	if (!uroce_gid_is_unspecified(bound))
		return uroce_gid_equal(bound, gid);
	return uroce_gid_is_ipv4(bound) == uroce_gid_is_ipv4(gid) ||
	       (!uroce_gid_is_ipv4(bound) && !(bind_flags & UROCE_CM_AFONLY));
}

/* Tries again to resolve the id's path, and either raises the outcome or waits. */
void uroce_cm_try_to_resolve(struct uroce_cm *cm, struct uroce_cm_id *id);
void uroce_cm_resend(struct uroce_cm *cm, const struct uroce_cm_id *id);
void uroce_cm_start_timer(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t exponent);
/* Enters a state that waits for nothing. */
void uroce_cm_enter_state(struct uroce_cm_id *id, enum uroce_cm_state state);
void uroce_cm_raise_event(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event);
/* Ends the exchange, and stays for a while to answer duplicates. */
void uroce_cm_enter_timewait(struct uroce_cm *cm, struct uroce_cm_id *id);

#endif
