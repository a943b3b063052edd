/* SPDX-License-Identifier: BSD-3-Clause */

/* Frames from hardware adapters and Soft-RoCE, in the directory that UROCE_CAPTURES names. */
#include <criterion/criterion.h>

#include "captures.h"
#include "wire/lrh.h"
#include "wire/pcapng.h"

static unsigned int
count_roce_frames(const char *name)
{
	const struct uroce_frame *frame;
	unsigned int roce = 0;

	for (unsigned int number = 1; (frame = captured(name, number)) != NULL; number++) {
		struct uroce_packet pkt;
		enum uroce_parse_result result = uroce_parse(frame->data, frame->len, &pkt);

		if (result == UROCE_PARSE_NOT_ROCE)
			continue;
		cr_assert(result == UROCE_PARSE_OK && uroce_icrc_ok(&pkt),
			  "%s, frame %u: result %d", name, number, result);
		roce++;
	}
	return roce;
}

Test(captures, every_roce_frame_parses_and_has_a_good_icrc, .timeout = 60)
{
	/*
	 * The counts are fixed, so that a frame cannot pass by being mistaken for something else.
	 */
	static const struct {
		const char *name;
		unsigned int frames;
	} files[] = {
		{"hw-cx4lx-cnp", 1},
		{"hw-mlx-rocev1-write-ack", 2},
		{"hw-mlx-vlan-cm-send-ack", 5},
		{"mixed-cx4-rxe-write-ack", 4},
		{"synthetic-uc-ipv4-ipv6", 2},
		{"rxe-cm", 96},
		{"rxe-rping", 65},
		{"rxe-pingpong-rc", 20},
		{"rxe-pingpong-uc", 10},
		{"rxe-pingpong-ud", 10},
		{"rxe-send-bw", 20},
		{"rxe-write-bw", 20},
		{"rxe-read-bw", 20},
		{"rxe-atomic-bw", 10},
	};
	for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++)
		cr_assert_eq(count_roce_frames(files[i].name), files[i].frames, "%s",
			     files[i].name);
}

Test(captures, every_infiniband_packet_parses_and_has_both_crcs, .timeout = 60)
{
	unsigned int count = 0, global = 0;

	for (const struct uroce_frame *record;
	     (record = captured("native-infiniband-erf", count + 1)) != NULL; count++) {
		const struct uroce_frame frame = {record->data + ERF_HEADER_LEN,
						  uroce_get16(record->data + ERF_WIRE_LENGTH)};
		struct uroce_packet pkt;

		cr_assert_eq(uroce_parse_infiniband(frame.data, frame.len, &pkt), UROCE_PARSE_OK,
			     "packet %u", count + 1);
		cr_assert(uroce_icrc_ok(&pkt) && uroce_vcrc_ok(&frame), "packet %u", count + 1);
		global += pkt.framing == UROCE_FRAMING_GRH;
	}
	cr_assert(count == 43 && global == 6);
}
