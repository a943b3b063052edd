/* SPDX-License-Identifier: BSD-3-Clause */

#include "wire/parse.h"

#include "base/compiler.h"
#include "wire/gid.h"
#include "wire/lrh.h"
#include "wire/predict.h"

/* Lengths come from the headers, never from the frame: Ethernet pads short ones. */
static enum uroce_parse_result
parse_ipv4(const uint8_t *ip, uint32_t available, uint32_t *len)
{
	if (uroce_unlikely(available < UROCE_IPV4_LEN))
		return UROCE_PARSE_TRUNCATED;
	if (uroce_unlikely(ip[UROCE_IPV4_PROTOCOL] != UROCE_NEXT_UDP))
		return UROCE_PARSE_NOT_ROCE;
	if (uroce_unlikely(ip[0] != UROCE_IPV4_NO_OPTIONS ||
			   (uroce_get16(ip + UROCE_IPV4_FRAGMENT) & UROCE_IPV4_IS_FRAGMENT) != 0 ||
			   uroce_ipv4_sum(ip) != 0xffff))
		return UROCE_PARSE_BAD_IP;
	*len = uroce_get16(ip + UROCE_IPV4_LENGTH);
	return UROCE_PARSE_OK;
}

static enum uroce_parse_result
parse_ipv6(const uint8_t *ip, uint32_t available, uint8_t next_header, uint32_t *len)
{
	if (available < UROCE_IPV6_LEN)
		return UROCE_PARSE_TRUNCATED;
	if (ip[UROCE_IPV6_NEXT] != next_header)
		return UROCE_PARSE_NOT_ROCE;
	if (ip[0] >> 4 != 6)
		return UROCE_PARSE_BAD_IP;
	*len = UROCE_IPV6_LEN + uroce_get16(ip + UROCE_IPV6_LENGTH);
	return UROCE_PARSE_OK;
}

/* Everything before the BTH. `*len` counts from the network header to the end of the ICRC. */
static uroce_always_inline enum uroce_parse_result
parse_network(const uint8_t *frame, uint32_t available, struct uroce_packet *pkt, uint32_t *len)
{
	enum uroce_parse_result result;
	uint32_t at = UROCE_ETH_LEN;
	uint16_t tag = 0;
	uint16_t type;

	if (uroce_unlikely(available < UROCE_ETH_LEN + UROCE_VLAN_LEN))
		return UROCE_PARSE_TRUNCATED;
	type = uroce_get16(frame + UROCE_ETH_TYPE);
	if (type == UROCE_ETHERTYPE_VLAN) {
		tag = uroce_get16(frame + UROCE_ETH_LEN);
		type = uroce_get16(frame + UROCE_ETH_TYPE + UROCE_VLAN_LEN);
		at += UROCE_VLAN_LEN;
	}
	pkt->vlan = tag & UROCE_VLAN_ID_MASK;
	pkt->priority = tag >> UROCE_VLAN_PRIORITY_SHIFT;
	pkt->network = frame + at;
	pkt->network_at = at;
	available -= at;

	if (uroce_likely(type == UROCE_ETHERTYPE_IPV4)) {
		pkt->framing = UROCE_FRAMING_IPV4;
		result = parse_ipv4(pkt->network, available, len);
	} else if (type == UROCE_ETHERTYPE_IPV6) {
		pkt->framing = UROCE_FRAMING_IPV6;
		result = parse_ipv6(pkt->network, available, UROCE_NEXT_UDP, len);
	} else if (type == UROCE_ETHERTYPE_ROCEV1) {
		pkt->framing = UROCE_FRAMING_GRH;
		result = parse_ipv6(pkt->network, available, UROCE_NEXT_BTH, len);
	} else {
		return UROCE_PARSE_NOT_ROCE;
	}
	if (uroce_unlikely(result != UROCE_PARSE_OK))
		return result;

	if (pkt->framing != UROCE_FRAMING_GRH) {
		uint32_t udp_at = uroce_network_len(pkt->framing) - UROCE_UDP_LEN;

		if (uroce_unlikely(available < udp_at + UROCE_UDP_LEN))
			return UROCE_PARSE_TRUNCATED;
		if (uroce_unlikely(uroce_get16(pkt->network + udp_at + UROCE_UDP_DEST) !=
				   UROCE_UDP_PORT))
			return UROCE_PARSE_NOT_ROCE;
		if (uroce_unlikely(udp_at + uroce_get16(pkt->network + udp_at + UROCE_UDP_LENGTH) !=
				   *len))
			return UROCE_PARSE_BAD_LENGTH;
	}
	return uroce_likely(*len <= available) ? UROCE_PARSE_OK : UROCE_PARSE_TRUNCATED;
}

static uroce_always_inline enum uroce_parse_result
parse_transport(struct uroce_packet *pkt, uint32_t len)
{
	uint32_t bth_at = uroce_network_len(pkt->framing), overhead;
	const struct uroce_opcode_info *info;
	const uint8_t *bth;
	if (uroce_unlikely(len < bth_at + UROCE_BTH_LEN + UROCE_ICRC_LEN || len % 4 != 0))
		return UROCE_PARSE_BAD_LENGTH;

	bth = pkt->network + bth_at;
	info = &uroce_opcodes[bth[0]];
	if (uroce_unlikely(bth[UROCE_BTH_FLAGS] & UROCE_BTH_VERSION))
		return UROCE_PARSE_BAD_VERSION;
	if (uroce_unlikely(info->op == UROCE_OP_NONE))
		return UROCE_PARSE_BAD_OPCODE;
	overhead = bth_at + info->header_len + ((bth[UROCE_BTH_FLAGS] >> UROCE_BTH_PAD_SHIFT) & 3) +
		   UROCE_ICRC_LEN;
	if (uroce_unlikely(len < overhead || (len > overhead && !(info->flags & UROCE_F_PAYLOAD))))
		return UROCE_PARSE_BAD_LENGTH;

	pkt->info = info;
	pkt->congested = (uroce_traffic_class(pkt->network, pkt->framing == UROCE_FRAMING_IPV4) &
			  UROCE_ECN_BITS) == UROCE_ECN_BITS;
	pkt->payload = bth + info->header_len;
	pkt->covered_len = len - UROCE_ICRC_LEN;
	pkt->pkey = uroce_get16(bth + UROCE_BTH_PKEY);
	/* Hardware sets reserved bits beside the QP number and the PSN. */
	pkt->hdr.opcode = bth[0];
	pkt->hdr.solicited = bth[UROCE_BTH_FLAGS] & UROCE_BTH_SOLICITED;
	pkt->hdr.dest_qpn = uroce_get32(bth + UROCE_BTH_QPN) & UROCE_24_BITS;
	pkt->hdr.ack_req = uroce_get32(bth + UROCE_BTH_PSN) & UROCE_BTH_ACK_REQ;
	pkt->hdr.psn = uroce_get32(bth + UROCE_BTH_PSN) & UROCE_24_BITS;
	pkt->hdr.payload_len = len - overhead;
	uroce_parse_extensions(bth + UROCE_BTH_LEN, info->flags, &pkt->hdr);
	return UROCE_PARSE_OK;
}

enum uroce_parse_result
uroce_parse(const uint8_t *frame, uint32_t frame_len, struct uroce_packet *pkt)
{
	uint32_t len;
	enum uroce_parse_result result = parse_network(frame, frame_len, pkt, &len);

	return uroce_likely(result == UROCE_PARSE_OK) ? parse_transport(pkt, len) : result;
}

enum uroce_parse_result
uroce_parse_transport(struct uroce_packet *pkt, uint32_t len)
{
	enum uroce_parse_result result = parse_transport(pkt, len);

	pkt->congested =
		pkt->framing != UROCE_FRAMING_LRH && result == UROCE_PARSE_OK && pkt->congested;
	return result;
}

enum uroce_parse_result
uroce_parse_infiniband(const uint8_t *frame, uint32_t frame_len, struct uroce_packet *pkt)
{
	uint32_t len = frame_len - UROCE_VCRC_LEN, global_len = 0;
	enum uroce_parse_result result;

	if (frame_len < UROCE_LRH_LEN || uroce_lrh_packet_len(frame) > len)
		return UROCE_PARSE_TRUNCATED;
	if (uroce_lrh_packet_len(frame) != len)
		return UROCE_PARSE_BAD_LENGTH;
	if (frame[0] & UROCE_LRH_VERSION)
		return UROCE_PARSE_BAD_VERSION;
	if ((frame[1] & UROCE_LRH_NEXT_HEADER) < UROCE_LRH_NEXT_BTH)
		return UROCE_PARSE_NOT_ROCE;
	pkt->vlan = 0;
	pkt->priority = uroce_lrh_sl(frame);
	pkt->framing = uroce_lrh_has_grh(frame) ? UROCE_FRAMING_GRH : UROCE_FRAMING_LRH;
	pkt->network_at = uroce_lrh_has_grh(frame) ? UROCE_LRH_LEN : 0;
	pkt->network = frame + pkt->network_at;
	len -= pkt->network_at;
	if (pkt->framing == UROCE_FRAMING_GRH) {
		if ((result = parse_ipv6(pkt->network, len, UROCE_NEXT_BTH, &global_len)) !=
		    UROCE_PARSE_OK)
			return result;
		if (global_len != len)
			return UROCE_PARSE_BAD_LENGTH;
	}
	return uroce_parse_transport(pkt, len);
}

bool
uroce_is_roce(const uint8_t *frame, uint32_t len)
{
	struct uroce_packet pkt;
	enum uroce_parse_result result = parse_network(frame, len, &pkt, &(uint32_t){0});

	return result != UROCE_PARSE_NOT_ROCE && result != UROCE_PARSE_BAD_IP;
}

void
uroce_packet_gids(const struct uroce_packet *pkt, union ibv_gid *source, union ibv_gid *dest)
{
	if (pkt->framing == UROCE_FRAMING_IPV4) {
		*source = uroce_gid_from_ipv4(pkt->network + UROCE_IPV4_SOURCE);
		*dest = uroce_gid_from_ipv4(pkt->network + UROCE_IPV4_DEST);
	} else if (pkt->framing == UROCE_FRAMING_LRH) {
		*source = uroce_gid_from_lid(uroce_lrh_slid(pkt->network));
		*dest = uroce_gid_from_lid(uroce_lrh_dlid(pkt->network));
	} else {
		memcpy(source, pkt->network + UROCE_IPV6_SOURCE, sizeof(*source));
		memcpy(dest, pkt->network + UROCE_IPV6_DEST, sizeof(*dest));
	}
}
