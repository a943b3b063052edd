/* SPDX-License-Identifier: BSD-3-Clause */

#include "wire/path.h"

#include "wire/parse.h"

#define REPLY_HOPS 64

#define FIRST_SOURCE_PORT 0xc000
#define SOURCE_PORT_BITS 14

static void
init_ipv4(uint8_t *ip, const struct uroce_path_conf *conf)
{
	/* The ID is always 0. The ICRC covers it, and the DF flag too. */
	ip[0] = UROCE_IPV4_NO_OPTIONS;
	ip[UROCE_IPV4_TOS] = conf->traffic_class;
	uroce_put16(ip + UROCE_IPV4_FRAGMENT, UROCE_IPV4_DONT_FRAGMENT);
	ip[UROCE_IPV4_TTL] = conf->hop_limit;
	ip[UROCE_IPV4_PROTOCOL] = UROCE_NEXT_UDP;
	memcpy(ip + UROCE_IPV4_SOURCE, conf->source.gid.raw + UROCE_GID_IPV4_AT, 4);
	memcpy(ip + UROCE_IPV4_DEST, conf->dest.raw + UROCE_GID_IPV4_AT, 4);
}

static void
init_ipv6(uint8_t *ip, const struct uroce_path_conf *conf)
{
	uroce_put32(ip, UINT32_C(6) << 28 | (uint32_t)conf->traffic_class << 20 | conf->flow_label);
	ip[UROCE_IPV6_NEXT] =
		conf->source.framing == UROCE_FRAMING_GRH ? UROCE_NEXT_BTH : UROCE_NEXT_UDP;
	ip[UROCE_IPV6_HOPS] = conf->hop_limit;
	memcpy(ip + UROCE_IPV6_SOURCE, conf->source.gid.raw, sizeof(union ibv_gid));
	memcpy(ip + UROCE_IPV6_DEST, conf->dest.raw, sizeof(union ibv_gid));
}

void
uroce_path_set_priority(struct uroce_path *path, uint8_t priority)
{
	if (path->vlan != 0)
		uroce_put16(path->header + UROCE_ETH_LEN,
			    (priority & 7) << UROCE_VLAN_PRIORITY_SHIFT | path->vlan);
}

uint8_t
uroce_path_class(const struct uroce_path *path)
{
	if (path->framing == UROCE_FRAMING_LRH)
		return 0;
	return uroce_traffic_class(path->header + path->network_at,
				   path->framing == UROCE_FRAMING_IPV4);
}

void
uroce_path_set_class(struct uroce_path *path, uint8_t traffic_class)
{
	uint8_t *network = path->header + path->network_at;

	uroce_set_traffic_class(network, path->framing == UROCE_FRAMING_IPV4, traffic_class);
	path->ipv4_sum = uroce_ipv4_sum(network);
}

void
uroce_path_init(struct uroce_path *path, const struct uroce_path_conf *conf)
{
	static const uint16_t ethertypes[UROCE_FRAMINGS] = {
		[UROCE_FRAMING_IPV4] = UROCE_ETHERTYPE_IPV4,
		[UROCE_FRAMING_IPV6] = UROCE_ETHERTYPE_IPV6,
		[UROCE_FRAMING_GRH] = UROCE_ETHERTYPE_ROCEV1,
	};
	uint8_t *network;

	*path = (struct uroce_path){
		.network_at = UROCE_ETH_LEN,
		.framing = conf->source.framing,
		.route = conf->route,
		.vlan = conf->source.vlan,
	};
	uroce_path_set_pkey(path, UROCE_PKEY_DEFAULT);
	memcpy(path->header, conf->dest_mac, UROCE_MAC_LEN);
	memcpy(path->header + UROCE_ETH_SOURCE, conf->source_mac, UROCE_MAC_LEN);
	if (path->vlan != 0) {
		uroce_put16(path->header + UROCE_ETH_TYPE, UROCE_ETHERTYPE_VLAN);
		uroce_path_set_priority(path, conf->priority);
		path->network_at += UROCE_VLAN_LEN;
	}
	path->bth_at = path->network_at + uroce_network_len(path->framing);
	network = path->header + path->network_at;
	uroce_put16(network - sizeof(uint16_t), ethertypes[path->framing]);

	if (path->framing == UROCE_FRAMING_IPV4) {
		init_ipv4(network, conf);
		path->ipv4_sum = uroce_ipv4_sum(network);
	} else {
		init_ipv6(network, conf);
	}
	if (path->framing != UROCE_FRAMING_GRH)
		uroce_put16(path->header + path->bth_at - UROCE_UDP_LEN + UROCE_UDP_DEST,
			    UROCE_UDP_PORT);
}

void
uroce_path_init_infiniband(struct uroce_path *path, const struct uroce_path_conf *conf,
			   uint16_t slid, uint16_t dlid, uint8_t vl)
{
	bool is_global = conf->source.framing == UROCE_FRAMING_GRH;

	*path = (struct uroce_path){
		.header = {vl << 4, conf->priority << 4 |
					    (is_global ? UROCE_LRH_NEXT_GRH : UROCE_LRH_NEXT_BTH)},
		.network_at = is_global ? UROCE_LRH_LEN : 0,
		.framing = conf->source.framing,
		.route = conf->route,
	};
	path->bth_at = path->network_at + uroce_network_len(path->framing);
	uroce_path_set_pkey(path, UROCE_PKEY_DEFAULT);
	uroce_put16(path->header + UROCE_LRH_DLID, dlid);
	uroce_put16(path->header + UROCE_LRH_SLID, slid);
	if (is_global)
		init_ipv6(path->header + UROCE_LRH_LEN, conf);
}

void
uroce_path_init_reply(struct uroce_path *path, const struct uroce_packet *pkt)
{
	const uint8_t *frame = pkt->network - pkt->network_at;
	struct uroce_path_conf conf = {.source = {.vlan = pkt->vlan, pkt->framing},
				       .hop_limit = REPLY_HOPS,
				       .route = UROCE_ROUTE_WIRE};

	uroce_packet_gids(pkt, &conf.dest, &conf.source.gid);
	memcpy(conf.source_mac, frame, UROCE_MAC_LEN);
	memcpy(conf.dest_mac, frame + UROCE_ETH_SOURCE, UROCE_MAC_LEN);
	uroce_path_init(path, &conf);
}

uint16_t
uroce_source_port(uint32_t flow_label, uint32_t local_qpn, uint32_t remote_qpn)
{
	if (flow_label == 0) {
		uint64_t mix = (uint64_t)local_qpn * remote_qpn;

		mix ^= mix >> 20;
		mix ^= mix >> 40;
		flow_label = mix & UROCE_FLOW_LABEL_MASK;
	}
	return FIRST_SOURCE_PORT | (uint16_t)(flow_label ^ flow_label >> SOURCE_PORT_BITS);
}

void
uroce_path_set_flow(struct uroce_path *path, uint32_t flow_label, uint32_t local_qpn,
		    uint32_t remote_qpn)
{
	if (uroce_framing_is_ip(path->framing))
		uroce_put16(path->header + path->bth_at - UROCE_UDP_LEN,
			    uroce_source_port(flow_label, local_qpn, remote_qpn));
}
