/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * InfiniBand's own link layer. A packet starts with a local route header (LRH), which a GRH may
 * follow, and ends with a variant CRC (VCRC) after its ICRC.
 */

#ifndef UROCE_WIRE_LRH_H
#define UROCE_WIRE_LRH_H

#include "wire/icrc.h"

enum {
	UROCE_LRH_DLID = 2,
	UROCE_LRH_LENGTH = 4, /* in words of four bytes, up to the end of the ICRC */
	UROCE_LRH_SLID = 6,
};

#define UROCE_LRH_VERSION 0x0f	   /* in the first byte, below the VL */
#define UROCE_LRH_NEXT_HEADER 0x03 /* in the second, below the SL */
#define UROCE_LRH_NEXT_BTH 2
#define UROCE_LRH_NEXT_GRH 3
#define UROCE_LRH_LENGTH_MASK 0x07ff

#define UROCE_FIRST_MULTICAST_LID 0xc000
#define UROCE_PERMISSIVE_LID 0xffff
#define UROCE_SERVICE_LEVELS 16
#define UROCE_VLS 16
#define UROCE_MANAGEMENT_VL 15

static inline uint8_t
uroce_lrh_vl(const uint8_t *lrh)
{
	return lrh[0] >> 4;
}

static inline uint8_t
uroce_lrh_sl(const uint8_t *lrh)
{
	return lrh[1] >> 4;
}

static inline bool
uroce_lrh_has_grh(const uint8_t *lrh)
{
	return (lrh[1] & UROCE_LRH_NEXT_HEADER) == UROCE_LRH_NEXT_GRH;
}

static inline uint16_t
uroce_lrh_dlid(const uint8_t *lrh)
{
	return uroce_get16(lrh + UROCE_LRH_DLID);
}

static inline uint16_t
uroce_lrh_slid(const uint8_t *lrh)
{
	return uroce_get16(lrh + UROCE_LRH_SLID);
}

/* In bytes, without the VCRC. */
static inline uint32_t
uroce_lrh_packet_len(const uint8_t *lrh)
{
	return (uroce_get16(lrh + UROCE_LRH_LENGTH) & UROCE_LRH_LENGTH_MASK) * sizeof(uint32_t);
}

/* Returns NULL if the frame is too short for a BTH and both CRCs. It checks nothing else. */
static inline const uint8_t *
uroce_lrh_bth(const struct uroce_frame *frame)
{
	uint32_t at = UROCE_LRH_LEN;

	if (frame->len >= UROCE_LRH_LEN && uroce_lrh_has_grh(frame->data))
		at += UROCE_IPV6_LEN;
	return at + UROCE_BTH_LEN + UROCE_ICRC_LEN + UROCE_VCRC_LEN <= frame->len ? frame->data + at
										  : NULL;
}

static inline bool
uroce_lid_is_multicast(uint16_t lid)
{
	return lid >= UROCE_FIRST_MULTICAST_LID && lid != UROCE_PERMISSIVE_LID;
}

/* The frame ends with its ICRC, and has room for more. */
static inline void
uroce_vcrc_append(struct uroce_frame *frame)
{
	uint16_t vcrc = htole16(uroce_icrc.vcrc(frame->data, frame->len));

	memcpy(frame->data + frame->len, &vcrc, sizeof(vcrc));
	frame->len += UROCE_VCRC_LEN;
}

/* Also false for a length that no packet has. */
static inline bool
uroce_vcrc_ok(const struct uroce_frame *frame)
{
	uint32_t len = frame->len - UROCE_VCRC_LEN;

	return uroce_lrh_bth(frame) != NULL && len % sizeof(uint32_t) == 0 &&
	       uroce_icrc.vcrc(frame->data, len) == (frame->data[len] | frame->data[len + 1] << 8);
}

#endif
