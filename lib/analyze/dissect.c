/* SPDX-License-Identifier: BSD-3-Clause */

#include "analyze/dissect.h"

#include "base/compiler.h"
#include "wire/lrh.h"
#include "wire/parse.h"
#include "wire/pause.h"
#include "wire/pcapng.h"

#define MAX_LAYERS 16
#define NEXT_GRE 47
#define VXLAN_PORT 4789
#define MORE_FRAGMENTS 0x2000
#define GRE_CHECKSUM 0x8000
#define GRE_KEY 0x2000
#define GRE_SEQUENCE 0x1000
#define ERSPAN_SESSION 0x03ff

/* EtherTypes, which GRE uses too. */
enum {
	NOTHING_MORE = 0,
	ERSPAN_3 = 0x22eb,
	ETHERNET = 0x6558,
	SERVICE_VLAN = 0x88a8,
	ERSPAN_2 = 0x88be,
	OLD_SERVICE_VLAN = 0x9100,
};

struct cursor {
	const uint8_t *at;
	uint32_t left;
	uint32_t uncaptured; /* bytes of the frame beyond the snap length */
	struct uroce_dissection *dissection;
	enum uroce_dissection_kind kind;
};

/* Consumes `len` bytes and returns them, or NULL if the captured bytes end first. */
static const uint8_t *
pull(struct cursor *cursor, uint32_t len)
{
	if (cursor->left < len)
		return NULL;
	cursor->left -= len;
	cursor->at += len;
	return cursor->at - len;
}

static void
add_capture_point(struct cursor *cursor, uint64_t place)
{
	cursor->dissection->capture_point =
		(cursor->dissection->capture_point + place + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint16_t
type_of_ip(const struct cursor *cursor)
{
	return cursor->left != 0 && *cursor->at >> 4 == 6 ? UROCE_ETHERTYPE_IPV6
							  : UROCE_ETHERTYPE_IPV4;
}

/* Each parse_ function consumes one header, and returns the EtherType of the next. */

static uint16_t parse_lrh(struct cursor *cursor);

static uint16_t
parse_erf(struct cursor *cursor)
{
	const uint8_t *header = pull(cursor, ERF_HEADER_LEN),
		      *more = header != NULL ? header + ERF_TYPE : NULL;

	while (more != NULL && (*more & ERF_HAS_EXTENSION))
		more = pull(cursor, ERF_EXTENSION_LEN);
	if (more == NULL)
		return NOTHING_MORE;
	if ((header[ERF_TYPE] & ~ERF_HAS_EXTENSION) == ERF_TYPE_INFINIBAND)
		return parse_lrh(cursor);
	cursor->kind = UROCE_DISSECTED_UNKNOWN_LINK;
	return NOTHING_MORE;
}

static uint16_t
parse_link(struct cursor *cursor, uint32_t link_type)
{
	const uint8_t *header;

	switch (link_type) {
	case PCAPNG_LINK_ETHERNET:
		return ETHERNET;
	case PCAPNG_LINK_ERF:
		return parse_erf(cursor);
	case PCAPNG_LINK_INFINIBAND:
		return parse_lrh(cursor);
	case PCAPNG_LINK_COOKED:
		if ((header = pull(cursor, 16)) == NULL)
			return NOTHING_MORE;
		add_capture_point(cursor, uroce_get32(header));
		return uroce_get16(header + 14);
	case PCAPNG_LINK_COOKED2:
		if ((header = pull(cursor, 20)) == NULL)
			return NOTHING_MORE;
		add_capture_point(cursor, uroce_get64(header + 4));
		return uroce_get16(header);
	case PCAPNG_LINK_NULL:
	case PCAPNG_LINK_LOOP:
		return pull(cursor, 4) != NULL ? type_of_ip(cursor) : NOTHING_MORE;
	case PCAPNG_LINK_RAW:
	case PCAPNG_LINK_IPV4:
	case PCAPNG_LINK_IPV6:
		return type_of_ip(cursor);
	default:
		cursor->kind = UROCE_DISSECTED_UNKNOWN_LINK;
		return NOTHING_MORE;
	}
}

static uint16_t
parse_ethernet(struct cursor *cursor)
{
	const uint8_t *header = pull(cursor, UROCE_ETH_LEN);

	cursor->dissection->pkt.vlan = cursor->dissection->pkt.priority = 0;
	return header != NULL ? uroce_get16(header + UROCE_ETH_TYPE) : NOTHING_MORE;
}

/* With QinQ, the inner tag is the host's, so each tag overwrites the one before. */
static uint16_t
parse_vlan(struct cursor *cursor)
{
	const uint8_t *tag = pull(cursor, UROCE_VLAN_LEN);

	if (tag == NULL)
		return NOTHING_MORE;
	cursor->dissection->pkt.vlan = uroce_get16(tag) & UROCE_VLAN_ID_MASK;
	cursor->dissection->pkt.priority = uroce_get16(tag) >> UROCE_VLAN_PRIORITY_SHIFT;
	add_capture_point(cursor, cursor->dissection->pkt.vlan);
	return uroce_get16(tag + 2);
}

/*
 * ERSPAN type I has no header of its own. It is told from type II by its lack of a sequence number.
 */
static uint16_t
parse_gre(struct cursor *cursor)
{
	const uint8_t *header = pull(cursor, 4);
	uint16_t flags, type;

	if (header == NULL)
		return NOTHING_MORE;
	flags = uroce_get16(header);
	type = uroce_get16(header + 2);
	if (pull(cursor, 4 * __builtin_popcount(flags & (GRE_CHECKSUM | GRE_KEY | GRE_SEQUENCE))) ==
	    NULL)
		return NOTHING_MORE;
	if (type != ERSPAN_2 && type != ERSPAN_3)
		return type;
	/* A mirror may truncate frames without giving their original length. */
	cursor->uncaptured = UINT16_MAX;
	if (type == ERSPAN_2 && !(flags & GRE_SEQUENCE))
		return ETHERNET;
	header = pull(cursor, type == ERSPAN_2 ? 8 : 12);
	if (header == NULL || (type == ERSPAN_3 && (header[11] & 1) && pull(cursor, 8) == NULL))
		return NOTHING_MORE;
	add_capture_point(cursor, (uroce_get16(header + 2) & ERSPAN_SESSION) << 1 |
					  (type == ERSPAN_3 && (header[11] & 8)));
	return ETHERNET;
}

static uint16_t
parse_pause(struct cursor *cursor)
{
	const uint8_t *header = pull(cursor, 4), *times;
	uint16_t *paused = &cursor->dissection->paused;

	/* A time of zero ends a pause. */
	if (header != NULL && uroce_get16(header) == UROCE_PAUSE_LINK &&
	    uroce_get16(header + 2) != 0)
		*paused = UROCE_PAUSED_LINK;
	if (header != NULL && uroce_get16(header) == UROCE_PAUSE_PRIORITIES &&
	    (times = pull(cursor, 16)) != NULL)
		for (int priority = 0; priority < 8; priority++)
			if (uroce_get16(times + 2 * priority) != 0)
				*paused |= header[3] & 1 << priority;
	if (*paused != 0)
		cursor->kind = UROCE_DISSECTED_PAUSE;
	return NOTHING_MORE;
}

/* The cursor is at the network header, which says that the packet has `len` bytes. */
static enum uroce_dissection_kind
parse_roce(const struct cursor *cursor, enum uroce_framing framing, uint32_t len)
{
	struct uroce_dissection *dissection = cursor->dissection;

	if (len > (uint64_t)cursor->left + cursor->uncaptured)
		return UROCE_DISSECTED_MALFORMED;
	dissection->captured = UROCE_MIN(cursor->left, len);
	dissection->pkt.framing = framing;
	dissection->pkt.network = cursor->at;
	if (dissection->captured < len &&
	    dissection->captured < uroce_network_len(framing) + UROCE_BTH_LEN)
		return UROCE_DISSECTED_TRUNCATED;
	/* The parser reads the extension headers whether or not they were captured. */
	if (dissection->captured < len && dissection->captured < sizeof(dissection->headers)) {
		memset(dissection->headers, 0, sizeof(dissection->headers));
		dissection->pkt.network =
			memcpy(dissection->headers, cursor->at, dissection->captured);
	}
	return uroce_parse_transport(&dissection->pkt, len) == UROCE_PARSE_OK
		       ? UROCE_DISSECTED_ROCE
		       : UROCE_DISSECTED_MALFORMED;
}

static uint16_t
parse_ip(struct cursor *cursor, enum uroce_framing framing)
{
	bool is_ipv4 = framing == UROCE_FRAMING_IPV4;
	const uint8_t *ip = cursor->at;
	uint32_t head = UROCE_IPV6_LEN, len, fragment = 0, port = 0;
	uint8_t next;

	if (cursor->left < (is_ipv4 ? UROCE_IPV4_LEN : UROCE_IPV6_LEN) ||
	    ip[0] >> 4 != (is_ipv4 ? 4 : 6))
		return NOTHING_MORE;
	next = ip[is_ipv4 ? UROCE_IPV4_PROTOCOL : UROCE_IPV6_NEXT];
	len = is_ipv4 ? uroce_get16(ip + UROCE_IPV4_LENGTH)
		      : head + uroce_get16(ip + UROCE_IPV6_LENGTH);
	if (is_ipv4) {
		head = (ip[0] & 0x0f) * 4;
		fragment = uroce_get16(ip + UROCE_IPV4_FRAGMENT) & UROCE_IPV4_IS_FRAGMENT;
	}
	if (fragment & ~MORE_FRAGMENTS)
		return NOTHING_MORE;
	add_capture_point(cursor, ip[is_ipv4 ? UROCE_IPV4_TTL : UROCE_IPV6_HOPS]);
	if (next == UROCE_NEXT_UDP && cursor->left >= head + 4)
		port = uroce_get16(ip + head + UROCE_UDP_DEST);

	if (framing == UROCE_FRAMING_GRH ? next == UROCE_NEXT_BTH : port == UROCE_UDP_PORT) {
		if (fragment != 0)
			cursor->kind = UROCE_DISSECTED_FRAGMENT;
		else if (is_ipv4 && head != UROCE_IPV4_LEN)
			cursor->kind = UROCE_DISSECTED_MALFORMED;
		else
			cursor->kind = parse_roce(cursor, framing, len);
		return NOTHING_MORE;
	}
	add_capture_point(cursor,
			  uroce_get32(ip + (is_ipv4 ? UROCE_IPV4_SOURCE : UROCE_IPV6_DEST - 4)));
	if (port == VXLAN_PORT)
		return pull(cursor, head + UROCE_UDP_LEN + 8) != NULL ? ETHERNET : NOTHING_MORE;
	return next == NEXT_GRE && pull(cursor, head) != NULL ? parse_gre(cursor) : NOTHING_MORE;
}

/* A packet with a wrong VCRC counts as one with a wrong ICRC: its receiver drops either. */
static uint16_t
parse_lrh(struct cursor *cursor)
{
	const uint8_t *lrh = cursor->at;
	uint32_t len;

	if (cursor->left < UROCE_LRH_LEN || (lrh[1] & UROCE_LRH_NEXT_HEADER) < UROCE_LRH_NEXT_BTH)
		return NOTHING_MORE;
	len = uroce_lrh_packet_len(lrh);
	cursor->dissection->is_infiniband = true;
	cursor->dissection->has_bad_vcrc =
		cursor->left >= len + UROCE_VCRC_LEN &&
		!uroce_vcrc_ok(&(struct uroce_frame){(uint8_t *)lrh, len + UROCE_VCRC_LEN});
	if (uroce_lrh_has_grh(lrh))
		return pull(cursor, UROCE_LRH_LEN) != NULL ? UROCE_ETHERTYPE_ROCEV1 : NOTHING_MORE;
	cursor->kind = parse_roce(cursor, UROCE_FRAMING_LRH, len);
	return NOTHING_MORE;
}

static uint16_t
parse_layer(struct cursor *cursor, uint16_t type)
{
	switch (type) {
	case ETHERNET:
		return parse_ethernet(cursor);
	case UROCE_ETHERTYPE_VLAN:
	case SERVICE_VLAN:
	case OLD_SERVICE_VLAN:
		return parse_vlan(cursor);
	case UROCE_ETHERTYPE_IPV4:
		return parse_ip(cursor, UROCE_FRAMING_IPV4);
	case UROCE_ETHERTYPE_IPV6:
		return parse_ip(cursor, UROCE_FRAMING_IPV6);
	case UROCE_ETHERTYPE_ROCEV1:
		return parse_ip(cursor, UROCE_FRAMING_GRH);
	case UROCE_ETHERTYPE_MAC_CONTROL:
		return parse_pause(cursor);
	default:
		return NOTHING_MORE;
	}
}

enum uroce_dissection_kind
uroce_dissect(const struct uroce_captured *frame, struct uroce_dissection *dissection)
{
	struct cursor cursor = {frame->data, frame->captured,
				frame->len - UROCE_MIN(frame->len, frame->captured), dissection};
	uint16_t type;

	dissection->capture_point = dissection->paused = 0;
	dissection->is_infiniband = dissection->has_bad_vcrc = false;
	dissection->pkt = (struct uroce_packet){0};
	add_capture_point(&cursor, frame->interface);
	type = parse_link(&cursor, frame->link_type);
	for (int layer = 0; layer < MAX_LAYERS && type != NOTHING_MORE; layer++)
		type = parse_layer(&cursor, type);
	return cursor.kind;
}
