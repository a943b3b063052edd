/* SPDX-License-Identifier: BSD-3-Clause */

/* Header prediction may accept only what the parser accepts, and must yield the same headers. */
#include "talk.h"
#include "wire/parse.h"
#include "wire/predict.h"

#define MODEL "WRITE_ONLY len=5"

TestSuite(predict, .timeout = 60);

static struct uroce_packet model;

static void
start(const char *address, const char *peer)
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	const struct uroce_frame *frame;

	talk_start(.addresses = address, .peer = peer);
	frame = talk_build(MODEL);
	cr_assert_eq(uroce_parse(memcpy(bytes, frame->data, frame->len), frame->len, &model),
		     UROCE_PARSE_OK);
}

static void
require_the_same_reading(const struct uroce_frame *frame)
{
	struct uroce_packet guess = model, parsed;
	union ibv_gid gids[4];

	uroce_parse_predicted(&guess, frame, model.info->flags);
	cr_assert_eq(uroce_parse(frame->data, frame->len, &parsed), UROCE_PARSE_OK);
	uroce_packet_gids(&model, &gids[0], &gids[1]);
	uroce_packet_gids(&parsed, &gids[2], &gids[3]);
	cr_assert_arr_eq(&gids[0], &gids[2], 2 * sizeof(gids[0]));
#define SAME(field) (guess.field == parsed.field)
	cr_assert(SAME(info) && SAME(payload) && SAME(covered_len) && SAME(vlan) && SAME(pkey) &&
		  SAME(congested) && SAME(hdr.solicited) && SAME(hdr.ack_req) &&
		  SAME(hdr.dest_qpn) && SAME(hdr.psn) && SAME(hdr.payload_len) && SAME(hdr.va) &&
		  SAME(hdr.rkey) && SAME(hdr.dma_len));
}

Test(predict, every_flipped_bit_is_noticed_or_read_as_the_parser_reads_it)
{
	static const char *const ends[][2] = {
		{"192.0.2.1", "192.0.2.2"},
		{"192.0.2.1,vlan=5", "192.0.2.2,vlan=5"},
		{"2001:db8::1,vlan=5", "2001:db8::2,vlan=5"},
		{"fe80::1,v1", "fe80::2,v1"},
	};

	for (size_t i = 0; i < UROCE_DIM(ends); i++) {
		unsigned int passed = 0;

		start(ends[i][0], ends[i][1]);
		for (uint32_t bit = 0; bit < 8 * uroce_packet_frame_len(&model); bit++) {
			struct uroce_frame *frame = talk_build(MODEL);

			frame->data[bit / 8] ^= 1 << bit % 8;
			if (uroce_count_predicted(&model, frame, 1) == 1) {
				require_the_same_reading(frame);
				passed++;
			}
		}
		cr_assert_geq(passed, 8 * (4 + UROCE_RETH_LEN + 5));
		talk_close();
	}
}

Test(predict, the_ip_id_may_change_if_the_checksum_matches)
{
	struct uroce_frame *frame;

	start("192.0.2.1", "192.0.2.2");
	frame = talk_build(MODEL);
	uroce_put16(frame->data + UROCE_ETH_LEN + UROCE_IPV4_ID, 7);
	cr_assert_eq(uroce_count_predicted(&model, frame, 1), 0);
	talk_reseal(frame);
	cr_assert_eq(uroce_count_predicted(&model, frame, 1), 1);
	require_the_same_reading(frame);
	frame->len--;
	cr_assert_eq(uroce_count_predicted(&model, frame, 1), 0);
	talk_close();
}
