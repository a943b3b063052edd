/* SPDX-License-Identifier: BSD-3-Clause */

#include <criterion/criterion.h>

#include "iwarp/mpa.h"
#include "iwarp/rdmap.h"

static uint32_t
frame_zeros(struct uroce_mpa_half *half, uint8_t *fpdu, uint32_t msn)
{
	const struct uroce_segment send = {UROCE_RDMAP_SEND, true, .msn = msn};
	uint32_t len = uroce_rdmap_build(&send, fpdu + UROCE_MPA_LENGTH_LEN);

	memset(fpdu + UROCE_MPA_LENGTH_LEN + len, 0, 24);
	return uroce_mpa_frame(half, fpdu, len + 24);
}

/* The two FPDUs of section 4.4: Sends of 24 zeros, with a marker in front and one inside. */
Test(mpa, frames_the_examples_of_rfc_5044)
{
	struct uroce_mpa_half half = {.has_markers = true};
	uint8_t fpdu[64];

	cr_assert_eq(frame_zeros(&half, fpdu, 1), 52);
	cr_assert_arr_eq(fpdu, "\0\0\0\0\0\x2a\x41\x43", 8);
	cr_assert_arr_eq(fpdu + 48, "\x52\x23\x99\x83", 4);
	half.offset = 0x1ec;
	cr_assert_eq(frame_zeros(&half, fpdu, 2), 52);
	cr_assert_arr_eq(fpdu + 20, "\0\0\0\x14", 4);
	cr_assert_arr_eq(fpdu + 48, "\x84\x92\x58\x98", 4);
}

Test(mpa, a_segment_survives_markers_at_any_place)
{
	static uint8_t segment[UINT16_MAX], fpdu[UROCE_MPA_MAX_FPDU];

	for (size_t i = 0; i < sizeof(segment); i++)
		segment[i] = i * 7 + i / 251;
	for (uint16_t offset = 0; offset < UROCE_MPA_MARKER_INTERVAL; offset += 4) {
		for (uint32_t len = 0; len <= UINT16_MAX; len += len < 1100 ? 1 : 64435) {
			struct uroce_mpa_half tx = {true, offset}, rx = tx;
			uint32_t sent, taken;

			memcpy(fpdu + UROCE_MPA_LENGTH_LEN, segment, len);
			sent = uroce_mpa_frame(&tx, fpdu, len);
			if (sent > UROCE_MPA_FPDU_LEN(len) ||
			    uroce_mpa_deframe(&rx, fpdu, sent - 1, &taken) !=
				    UROCE_MPA_INCOMPLETE ||
			    uroce_mpa_deframe(&rx, fpdu, sent, &taken) != UROCE_MPA_OK ||
			    taken != sent || rx.offset != tx.offset ||
			    memcmp(fpdu + UROCE_MPA_LENGTH_LEN, segment, len) != 0)
				cr_assert_fail("%u bytes at offset %u", len, offset);
		}
	}
}

Test(mpa, the_longest_segment_fits_in_a_tcp_segment)
{
	static uint8_t fpdu[UROCE_MPA_MAX_FPDU];

	for (uint32_t mss = 536; mss < 9000; mss += 37)
		for (uint16_t offset = 0; offset < UROCE_MPA_MARKER_INTERVAL; offset += 28) {
			struct uroce_mpa_half half = {offset % 3 != 1, offset};

			if (uroce_mpa_frame(&half, fpdu, uroce_mpa_mulpdu(&half, mss)) > mss)
				cr_assert_fail("MSS %u at offset %u", mss, offset);
		}
}

Test(mpa, a_request_is_read_at_any_cut)
{
	const struct uroce_mpa_setup request = {.revision = 2,
						.is_enhanced = true,
						.is_peer_to_peer = true,
						.rtr = UROCE_MPA_RTR_READ,
						.ird = 3,
						.ord = 258,
						2,
						(const uint8_t *)"hi"};
	uint8_t bytes[UROCE_MPA_MAX_SETUP];
	uint32_t len = uroce_mpa_build_setup(&request, bytes), needed;
	struct uroce_mpa_setup read;

	cr_assert_eq(len, 26);
	cr_assert_arr_eq(bytes, "MPA ID Req Frame\x50\x02\0\x06\x80\x03\x41\x02hi", len);
	for (uint32_t cut = 0; cut < len; cut++) {
		cr_assert_eq(uroce_mpa_parse_setup(bytes, cut, false, &read, &needed),
			     UROCE_MPA_INCOMPLETE);
		cr_assert(needed > cut && needed <= len);
	}
	cr_assert_eq(uroce_mpa_parse_setup(bytes, len, false, &read, &needed), UROCE_MPA_OK);
	cr_assert(read.rtr == request.rtr && read.ird == 3 && read.ord == 258 &&
		  read.private_len == 2 && read.private_data == bytes + 24);
	cr_assert_eq(uroce_mpa_parse_setup(bytes, len, true, &read, &needed), UROCE_MPA_BAD_SETUP);
	cr_assert_eq(uroce_mpa_parse_setup((const uint8_t *)"G", 1, false, &read, &needed),
		     UROCE_MPA_BAD_SETUP);
}

Test(mpa, an_initiator_refuses_terms_that_it_cannot_meet)
{
	const struct uroce_mpa_setup request = {
		.revision = 2, true, true, UROCE_MPA_RTR_WRITE, 4, 8};
	struct uroce_mpa_setup reply = {true, .revision = 2, true, true, UROCE_MPA_RTR_WRITE, 2, 6};
	struct uroce_mpa_terms terms;

	cr_assert_eq(uroce_mpa_settle(&request, &reply, &terms), UROCE_MPA_OK);
	cr_assert(terms.is_initiator && terms.ird == 6 && terms.ord == 2);
	reply.ord = 129;
	cr_assert_eq(uroce_mpa_settle(&request, &reply, &terms), UROCE_MPA_IRD_TOO_SMALL);
	reply.ord = 1;
	reply.rtr = UROCE_MPA_RTR_SEND;
	cr_assert_eq(uroce_mpa_settle(&request, &reply, &terms), UROCE_MPA_NO_COMMON_RTR);
}
