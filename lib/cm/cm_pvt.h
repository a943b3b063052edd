/* SPDX-License-Identifier: BSD-3-Clause */

/* What the program's calls (output.c) and the peer's messages (input.c) share. */

#ifndef UROCE_CM_CM_PVT_H
#define UROCE_CM_CM_PVT_H

#include <errno.h>

#include "base/error.h"
#include "cm/cm.h"
#include "wire/gid.h"

/* A timeout n stands for 4.096 us times two to the power of n, as in the messages. */
#define UROCE_CM_RESEND_TIMEOUT 17 /* 0.5 s: between two copies of any message */
/* 4.3 s, as on Linux. A REQ is resent for this long, times its retries. */
#define UROCE_CM_TIMEOUT 20
#define UROCE_CM_MRA_TIMEOUT 24 /* what an MRA asks for: 69 s */
#define UROCE_CM_TIMEWAIT_TIMEOUT 19
#define UROCE_CM_RETRIES 15

/*
 * We resend more often than the timeout in a message says, so that a loss is soon mended, but we
 * give up no sooner. Returns the number of resends that last as long as `retries` at `timeout`.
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

/* Whether an id that is bound to `bound` receives what is sent to `gid`. */
static inline bool
uroce_cm_address_matches(const union ibv_gid *bound, uint32_t bind_flags, const union ibv_gid *gid)
{
	if (!uroce_gid_is_unspecified(bound))
		return uroce_gid_equal(bound, gid);
	return uroce_gid_is_ipv4(bound) == uroce_gid_is_ipv4(gid) ||
	       (!uroce_gid_is_ipv4(bound) && !(bind_flags & UROCE_CM_AFONLY));
}

/* Tries to resolve the id's path. It raises the outcome, or starts the timer for another try. */
void uroce_cm_try_to_resolve(struct uroce_cm *cm, struct uroce_cm_id *id);
void uroce_cm_resend(struct uroce_cm *cm, const struct uroce_cm_id *id);
void uroce_cm_start_timer(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t exponent);
/* Enters a state that has no timer. */
void uroce_cm_enter_state(struct uroce_cm_id *id, enum uroce_cm_state state);
void uroce_cm_raise_event(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event);
/* Ends the exchange. The id stays for a while to reply to duplicates. */
void uroce_cm_enter_timewait(struct uroce_cm *cm, struct uroce_cm_id *id);

#endif
