/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An FPDU is a length, a segment, padding to a multiple of four bytes, and a CRC. With markers, one
 * is put in at every 512th byte of the stream. A marker that falls between two FPDUs belongs to the
 * second. The CRC covers all of the FPDU that comes before it, markers too.
 */
#include <isa-l/crc.h>

#include "iwarp/mpa.h"
#include "wire/headers.h"

#define ALIGNMENT 4
#define BETWEEN_MARKERS (UROCE_MPA_MARKER_INTERVAL - UROCE_MPA_MARKER_LEN)

/* Where an FPDU's markers are. */
struct layout {
	uint32_t plain_len; /* without them */
	uint32_t first;	    /* the bytes before the first */
	uint32_t count;
};

static struct layout
layout_of(const struct uroce_mpa_half *half, uint32_t segment_len)
{
	struct layout layout = {
		uroce_align_up(UROCE_MPA_LENGTH_LEN + segment_len, ALIGNMENT) + UROCE_MPA_CRC_LEN,
		(UROCE_MPA_MARKER_INTERVAL - half->offset) % UROCE_MPA_MARKER_INTERVAL};

	if (uroce_unlikely(half->has_markers) && layout.plain_len > layout.first)
		layout.count = (layout.plain_len - layout.first - 1) / BETWEEN_MARKERS + 1;
	return layout;
}

static uint32_t
stream_len(struct layout layout)
{
	return layout.plain_len + layout.count * UROCE_MPA_MARKER_LEN;
}

/* A marker gives its distance from the length field, or 0 if it comes before that. */
static uint16_t
pointer_of(struct layout layout, uint32_t marker)
{
	uint32_t at = layout.first + marker * UROCE_MPA_MARKER_INTERVAL;

	return layout.first == 0 && marker != 0 ? at - UROCE_MPA_MARKER_LEN : at;
}

/* As it is stored: CRC-32C, least significant byte first. */
static uint32_t
crc_of(uint8_t *fpdu, uint32_t fpdu_len)
{
	return htole32(~crc32_iscsi(fpdu, (int)(fpdu_len - UROCE_MPA_CRC_LEN), UINT32_MAX));
}

static void
advance(struct uroce_mpa_half *half, uint32_t fpdu_len)
{
	half->offset = (half->offset + fpdu_len) % UROCE_MPA_MARKER_INTERVAL;
}

uint32_t
uroce_mpa_mulpdu(const struct uroce_mpa_half *half, uint32_t mss)
{
	uint32_t markers = half->has_markers ? (mss + UROCE_MPA_MARKER_INTERVAL - 1) /
						       UROCE_MPA_MARKER_INTERVAL
					     : 0;

	return mss - mss % ALIGNMENT - UROCE_MPA_LENGTH_LEN - UROCE_MPA_CRC_LEN -
	       markers * UROCE_MPA_MARKER_LEN;
}

uint32_t
uroce_mpa_frame(struct uroce_mpa_half *half, uint8_t *fpdu, uint32_t segment_len)
{
	const struct layout layout = layout_of(half, segment_len);
	uint32_t fpdu_len = stream_len(layout), crc;

	uroce_put16(fpdu, segment_len);
	/* This is the padding, and may run on into the CRC's place. */
	memset(fpdu + UROCE_MPA_LENGTH_LEN + segment_len, 0, ALIGNMENT);
	for (uint32_t marker = layout.count; marker-- > 0;) {
		uint32_t from = layout.first + marker * BETWEEN_MARKERS;
		uint8_t *at = fpdu + layout.first + marker * UROCE_MPA_MARKER_INTERVAL;

		memmove(at + UROCE_MPA_MARKER_LEN, fpdu + from,
			UROCE_MIN(BETWEEN_MARKERS, layout.plain_len - from));
		uroce_put32(at, pointer_of(layout, marker));
	}
	crc = crc_of(fpdu, fpdu_len);
	memcpy(fpdu + fpdu_len - UROCE_MPA_CRC_LEN, &crc, sizeof(crc));
	advance(half, fpdu_len);
	return fpdu_len;
}

static bool
remove_markers(uint8_t *fpdu, struct layout layout)
{
	for (uint32_t marker = 0; marker < layout.count; marker++) {
		uint32_t to = layout.first + marker * BETWEEN_MARKERS;
		const uint8_t *at = fpdu + layout.first + marker * UROCE_MPA_MARKER_INTERVAL;

		/* The first two bytes are reserved, and so are the pointer's two lowest bits. */
		if ((uroce_get16(at + 2) & -ALIGNMENT) != pointer_of(layout, marker))
			return false;
		memmove(fpdu + to, at + UROCE_MPA_MARKER_LEN,
			UROCE_MIN(BETWEEN_MARKERS, layout.plain_len - to));
	}
	return true;
}

enum uroce_mpa_result
uroce_mpa_deframe(struct uroce_mpa_half *half, uint8_t *fpdu, size_t len, uint32_t *fpdu_len)
{
	uint32_t length_at = half->has_markers && half->offset == 0 ? UROCE_MPA_MARKER_LEN : 0, crc;
	struct layout layout;

	if (len < length_at + UROCE_MPA_LENGTH_LEN)
		return UROCE_MPA_INCOMPLETE;
	layout = layout_of(half, uroce_get16(fpdu + length_at));
	*fpdu_len = stream_len(layout);
	if (len < *fpdu_len)
		return UROCE_MPA_INCOMPLETE;
	crc = crc_of(fpdu, *fpdu_len);
	if (uroce_unlikely(memcmp(fpdu + *fpdu_len - UROCE_MPA_CRC_LEN, &crc, sizeof(crc)) != 0))
		return UROCE_MPA_BAD_CRC;
	if (uroce_unlikely(!remove_markers(fpdu, layout)))
		return UROCE_MPA_BAD_MARKER;
	advance(half, *fpdu_len);
	return UROCE_MPA_OK;
}
