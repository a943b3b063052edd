/* SPDX-License-Identifier: BSD-3-Clause */

/* Packets that must be dropped, each under its own counter. */
#include "talk.h"

#define IP UROCE_ETH_LEN
#define UDP (IP + UROCE_IPV4_LEN)
#define BTH (UDP + UROCE_UDP_LEN)

TestSuite(malformed, .timeout = 60);

static uint64_t
all_drops(void)
{
	const char *name;
	uint64_t total = talk_counter("rx_icrc_encapsulated");

	for (unsigned int i = 0; (name = uroce_counter_name(i, NULL)) != NULL; i++)
		total += strncmp(name, "drop_", 5) == 0 ? talk_counter(name) : 0;
	return total;
}

Test(malformed, each_defect_has_its_counter)
{
	static const struct {
		unsigned int at;
		uint8_t flip;
		bool resealed;
		const char *counter;
	} defects[] = {
		{UROCE_ETH_TYPE + 1, 0x06, true, "drop_not_roce"},
		{IP + UROCE_IPV4_PROTOCOL, 0x17, true, "drop_not_roce"},
		{UDP + UROCE_UDP_DEST, 0x01, true, "drop_not_roce"},
		{IP, 0x03, true, "drop_bad_ip"},
		{IP + UROCE_IPV4_FRAGMENT, 0x20, true, "drop_bad_ip"},
		{IP + UROCE_IPV4_TTL, 0x01, false, "drop_bad_ip"},
		{UDP + UROCE_UDP_LENGTH + 1, 0x04, true, "drop_bad_length"},
		{BTH, UROCE_WRITE_ONLY ^ UROCE_READ_REQUEST, true, "drop_bad_length"},
		{BTH, UROCE_WRITE_ONLY ^ UROCE_CMP_SWAP, true, "drop_bad_length"},
		{BTH + UROCE_BTH_FLAGS, 0x01, true, "drop_bad_version"},
		{BTH, 0x40, true, "drop_bad_opcode"},
		{BTH, UROCE_UC, true, "drop_wrong_service"},
		{BTH + 30, 0x10, false, "rx_icrc_encapsulated"},
		{BTH + UROCE_BTH_PKEY + 1, 0x01, true, "drop_bad_pkey"},
		{BTH + UROCE_BTH_QPN + 1, 0x80, true, "drop_no_qp"},
		{IP + UROCE_IPV4_SOURCE + 3, 0x08, true, "drop_wrong_address"},
		{IP + UROCE_IPV4_DEST + 3, 0x08, true, "drop_wrong_address"},
	};

	talk_start();
	for (size_t i = 0; i < UROCE_DIM(defects); i++) {
		struct uroce_frame *frame = talk_build("WRITE_ONLY ack");
		uint64_t before = talk_counter(defects[i].counter);

		frame->data[defects[i].at] ^= defects[i].flip;
		if (defects[i].resealed)
			talk_reseal(frame);
		inject_frame(frame);
		cr_assert_eq(talk_counter(defects[i].counter), before + 1, "defect %zu", i);
		cr_assert_eq(all_drops(), i + 1);
	}
	cr_assert(talk_untouched(0, TALK_MEMORY));
	talk_close();
}

/* The simulator gives each frame exactly its own bytes, so a sanitizer sees any read past them. */
Test(malformed, every_truncation_and_every_flipped_bit_is_dropped_or_harmless)
{
	static const char *const ends[][2] = {
		{"192.0.2.1", "192.0.2.2"},
		{"2001:db8::1,vlan=5", "2001:db8::2,vlan=5"},
		{"fe80::1,v1", "fe80::2,v1"},
	};

	for (size_t i = 0; i < UROCE_DIM(ends); i++) {
		talk_start(.addresses = ends[i][0], .peer = ends[i][1]);
		uint32_t whole = talk_build("WRITE_ONLY len=5")->len;

		for (uint32_t len = 0; len < whole; len++)
			inject_frame(&(struct uroce_frame){talk_build("WRITE_ONLY len=5")->data,
							   len, 0});
		cr_assert_eq(talk_counter("drop_truncated"), whole);
		cr_assert(talk_untouched(0, TALK_MEMORY));

		for (uint32_t bit = 0; bit < 8 * whole; bit++) {
			struct uroce_frame *frame = talk_build("WRITE_ONLY len=5");

			frame->data[bit / 8] ^= 1 << bit % 8;
			inject_frame(frame);
		}
		/*
		 * Only bits that no checksum covers get through, and the rest are that packet's
		 * duplicates.
		 */
		cr_assert_eq(all_drops() + talk_counter("duplicate_request") + 1, 9 * whole);
		cr_assert(talk_filled(0, 5, TALK_FILL) && talk_untouched(5, TALK_MEMORY));
		talk_skip();
		talk_close();
	}
}

Test(malformed, a_qp_takes_packets_only_between_rtr_and_an_error)
{
	talk_open();
	inject("WRITE_ONLY ack");
	talk_advance(IBV_QPS_INIT);
	inject("WRITE_ONLY ack");
	talk_advance(IBV_QPS_RTS);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	inject("WRITE_ONLY ack");
	cr_assert_eq(talk_counter("drop_qp_state"), 3);
	cr_assert(talk_untouched(0, TALK_MEMORY));
	talk_close();
}
