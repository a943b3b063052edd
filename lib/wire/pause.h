/* SPDX-License-Identifier: BSD-3-Clause */

/* Ethernet's flow control: 802.3x for a whole link, and 802.1Qbb (PFC) for priorities. */

#ifndef UROCE_WIRE_PAUSE_H
#define UROCE_WIRE_PAUSE_H

#include <stdbool.h>
#include <string.h>

#include "wire/headers.h"

#define UROCE_ETHERTYPE_MAC_CONTROL 0x8808
#define UROCE_PAUSE_LINK 0x0001
#define UROCE_PAUSE_PRIORITIES 0x0101
#define UROCE_PAUSE_FRAME 60
#define UROCE_PAUSE_QUANTUM_BITS 512

static inline bool
uroce_is_pfc(const uint8_t *frame, uint32_t len)
{
	return len >= UROCE_PAUSE_FRAME &&
	       uroce_get16(frame + UROCE_ETH_TYPE) == UROCE_ETHERTYPE_MAC_CONTROL &&
	       uroce_get16(frame + UROCE_ETH_LEN) == UROCE_PAUSE_PRIORITIES;
}

/* For how many quanta a PFC frame pauses a priority; -1 if it says nothing of that one. */
static inline int
uroce_pause_quanta(const uint8_t *frame, unsigned int priority)
{
	const uint8_t *body = frame + UROCE_ETH_LEN;

	return uroce_get16(body + 2) >> priority & 1 ? uroce_get16(body + 4 + 2 * priority) : -1;
}

/* Builds a PFC frame that pauses `priorities` for `quanta` times 512 bit times. 0 resumes them. */
static inline void
uroce_pause_build(uint8_t frame[UROCE_PAUSE_FRAME], uint8_t priorities, uint16_t quanta)
{
	static const uint8_t addresses[] = {0x01, 0x80, 0xc2, 0, 0, 0x01, 0x02, 0, 0, 0, 0, 0};
	uint8_t *body = frame + UROCE_ETH_LEN;

	memset(frame, 0, UROCE_PAUSE_FRAME);
	memcpy(frame, addresses, sizeof(addresses));
	uroce_put16(frame + UROCE_ETH_TYPE, UROCE_ETHERTYPE_MAC_CONTROL);
	uroce_put16(body, UROCE_PAUSE_PRIORITIES);
	uroce_put16(body + 2, priorities);
	for (int priority = 0; priority < 8; priority++)
		uroce_put16(body + 4 + 2 * priority, priorities >> priority & 1 ? quanta : 0);
}

#endif
