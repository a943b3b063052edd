/* SPDX-License-Identifier: BSD-3-Clause */

/* A packet's transport headers in host order: what the parser fills and the builder reads. */

#ifndef UROCE_WIRE_PACKET_H
#define UROCE_WIRE_PACKET_H

#include <stdbool.h>
#include <stdint.h>

#include "wire/headers.h"
#include "wire/opcode.h"

/* An Ethernet frame, without its FCS; or an InfiniBand packet. */
struct uroce_frame {
	uint8_t *data;
	uint32_t len;
	uint32_t route; /* for a frame to send: a set of enum uroce_route */
};

/* The fields after `payload_len` are valid only if the opcode has the header named beside them. */
struct uroce_headers {
	uint8_t opcode;
	bool solicited;
	bool ack_req;
	uint32_t dest_qpn;
	uint32_t psn;
	uint32_t payload_len; /* without the pad */

	uint32_t qkey; /* DETH */
	uint32_t src_qpn;
	union {
		uint32_t srqn; /* XRCETH */
		uint32_t feth; /* enum uroce_feth. No packet has both */
	};
	uint32_t rkey; /* RETH, AtomicETH */
	uint64_t va;
	uint32_t dma_len; /* RETH */
	uint32_t imm;	  /* ImmDt, IETH */
	uint32_t msn;	  /* AETH */
	uint8_t syndrome;
	uint64_t original; /* AtomicAckETH */
	uint64_t swap_add; /* AtomicETH */
	uint64_t compare;
	uint64_t swap_mask; /* masked atomics */
	uint64_t compare_mask;
};

/* A received packet. It points into its frame. */
struct uroce_packet {
	struct uroce_headers hdr;
	const struct uroce_opcode_info *info;
	const uint8_t *network; /* the IP header or GRH; or the LRH, if it has neither */
	const uint8_t *payload;
	uint32_t covered_len; /* from `network` to the ICRC */
	uint16_t vlan;	      /* 0 when untagged */
	uint16_t pkey;
	uint8_t priority; /* the VLAN tag's, or the service level */
	uint8_t framing;
	uint8_t network_at;
	bool congested; /* its ECN field says Congestion Experienced */
};

/* From the link header to the ICRC. */
static inline uint32_t
uroce_packet_frame_len(const struct uroce_packet *pkt)
{
	return pkt->network_at + pkt->covered_len + UROCE_ICRC_LEN;
}

#endif
