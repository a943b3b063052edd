/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Prints a frame, in hex, for every opcode and payload length that test_wire.py checks. The
 * arguments are the source address and the destination.
 */
#include <stdio.h>

#include "wire/build.h"
#include "wire/icrc.h"

static void
print_frame(const struct uroce_path *path, uint8_t opcode, uint32_t payload_len)
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_frame frame = {.data = memset(bytes, 0xee, sizeof(bytes))};
	struct uroce_headers hdr = {
		.opcode = opcode,
		.solicited = payload_len & 1,
		.ack_req = payload_len & 2,
		.dest_qpn = 0x0a0b0c,
		.psn = 0xd1d2d3,
		.payload_len = payload_len,
		.qkey = 0x11121314,
		.src_qpn = 0x151617,
		.srqn = 0x212223,
		.rkey = 0x31323334,
		.va = 0x4142434445464748,
		.dma_len = 0x51525354,
		.imm = 0x61626364,
		.msn = 0x717273,
		.syndrome = 0x1f,
		.original = 0x0102030405060708,
		.swap_add = 0x1112131415161718,
		.compare = 0x2122232425262728,
		.swap_mask = 0x3132333435363738,
		.compare_mask = 0x5152535455565758,
	};
	uint8_t *payload;

	/* The whole region, and global visibility. */
	if (uroce_opcodes[opcode].flags & UROCE_F_FETH)
		hdr.feth = 0x11;
	payload = uroce_build(&frame, path, &hdr);

	for (uint32_t i = 0; i < payload_len; i++)
		payload[i] = 0x80 | i;
	uroce_icrc_generate(&frame, path->network_at, path->framing);
	printf("%u %u ", opcode, payload_len);
	for (uint32_t i = 0; i < frame.len; i++)
		printf("%02x", bytes[i]);
	putchar('\n');
}

int
main(int argc, char **argv)
{
	static const uint32_t lengths[] = {0, 1, 2, 3, 32, 33, 1022, 1023, 4096};
	struct uroce_path_conf conf = {.source_mac = {2, 0, 0, 0, 0, 1},
				       .dest_mac = {2, 0, 0, 0, 0, 2},
				       .flow_label = 0x5ba59,
				       .traffic_class = 0x68,
				       .hop_limit = 63,
				       .priority = 3};
	struct uroce_address dest;
	struct uroce_path path;

	if (argc != 3 || uroce_address_parse(argv[1], &conf.source) != 0 ||
	    uroce_address_parse(argv[2], &dest) != 0)
		return 2;
	conf.dest = dest.gid;
	uroce_path_init(&path, &conf);
	uroce_path_set_flow(&path, conf.flow_label, 0, 0);
	for (unsigned int opcode = 0; opcode < 256; opcode++) {
		const struct uroce_opcode_info *info = &uroce_opcodes[opcode];

		if (info->op == UROCE_OP_NONE || info->op == UROCE_OP_UNSUPPORTED ||
		    info->op == UROCE_OP_CNP)
			continue;
		for (size_t i = 0; i < (info->flags & UROCE_F_PAYLOAD ? UROCE_DIM(lengths) : 1);
		     i++)
			print_frame(&path, opcode, lengths[i]);
	}
	return 0;
}
