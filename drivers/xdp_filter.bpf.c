/* SPDX-License-Identifier: BSD-3-Clause */

/* Sends the port's frames to its sockets, and leaves every other to the kernel. */
#include "xdp_filter.h"

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>
#include <stdbool.h>
/* These need the kernel's types. */
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define ROCE_PORT 4791
#define ETH_P_ROCEV1 0x8915
#define IS_FRAGMENT 0x3fff
#define SOLICITATION 135
#define ADVERTISEMENT 136

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, UROCE_XDP_QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, UROCE_XDP_ADDRESSES);
	__type(key, struct uroce_xdp_address);
	__type(value, __u32);
} addresses SEC(".maps");

struct tag {
	__be16 control;
	__be16 type;
};

struct arp {
	__u8 kinds_and_operation[8];
	__u8 sender_mac[ETH_ALEN];
	__u8 sender[4];
	__u8 target_mac[ETH_ALEN];
	__u8 target[4];
};

struct discovery {
	__u8 type;
	__u8 rest[7];
	__u8 target[16];
};

static __always_inline __u32
owner_of(const struct uroce_xdp_address *key)
{
	const __u32 *owner = bpf_map_lookup_elem(&addresses, key);

	return owner != NULL ? *owner : UROCE_XDP_NOBODY;
}

static __always_inline __u32
owner_of_ipv4(const void *address, __u32 vlan)
{
	struct uroce_xdp_address key = {.gid = {[10] = 0xff, 0xff}, .vlan = vlan};

	__builtin_memcpy(key.gid + 12, address, 4);
	return owner_of(&key);
}

static __always_inline __u32
owner_of_ipv6(const void *address, __u32 vlan)
{
	struct uroce_xdp_address key = {.vlan = vlan};

	__builtin_memcpy(key.gid, address, sizeof(key.gid));
	return owner_of(&key);
}

static __always_inline bool
is_roce(const struct udphdr *udp, const void *end)
{
	return (const void *)(udp + 1) <= end && udp->dest == bpf_htons(ROCE_PORT);
}

static __always_inline bool
takes_ipv4(const struct iphdr *ip, const void *end, __u32 vlan)
{
	__u32 owner;

	if ((const void *)(ip + 1) > end)
		return false;
	owner = owner_of_ipv4(&ip->daddr, vlan);
	if (ip->protocol == IPPROTO_UDP && ip->ihl == sizeof(*ip) / 4 &&
	    !(ip->frag_off & bpf_htons(IS_FRAGMENT)) && is_roce((const void *)(ip + 1), end))
		return owner != UROCE_XDP_NOBODY || IN_MULTICAST(bpf_ntohl(ip->daddr));
	return owner == UROCE_XDP_ENGINE;
}

/* RoCEv1's header has the same shape. */
static __always_inline bool
takes_ipv6(const struct ipv6hdr *ip, const void *end, __u32 vlan, bool is_grh)
{
	const struct discovery *discovery = (const void *)(ip + 1);
	__u32 owner;

	if ((const void *)(ip + 1) > end)
		return false;
	owner = owner_of_ipv6(&ip->daddr, vlan);
	if (is_grh || (ip->nexthdr == IPPROTO_UDP && is_roce((const void *)(ip + 1), end)))
		return owner != UROCE_XDP_NOBODY || ip->daddr.s6_addr[0] == 0xff;
	if (owner == UROCE_XDP_NOBODY && ip->nexthdr == IPPROTO_ICMPV6 &&
	    (const void *)(discovery + 1) <= end &&
	    (discovery->type == SOLICITATION || discovery->type == ADVERTISEMENT))
		owner = owner_of_ipv6(discovery->target, vlan);
	return owner == UROCE_XDP_ENGINE;
}

static __always_inline bool
takes(const struct ethhdr *ethernet, const void *end)
{
	const struct tag *tag = (const void *)(ethernet + 1);
	const void *network = tag;
	const struct arp *arp;
	__u32 vlan = 0;
	__u16 type;

	if ((const void *)(tag + 1) > end)
		return false;
	type = bpf_ntohs(ethernet->h_proto);
	if (type == ETH_P_8021Q) {
		vlan = bpf_ntohs(tag->control) & 0xfff;
		type = bpf_ntohs(tag->type);
		network = tag + 1;
	}
	if (type == ETH_P_IP)
		return takes_ipv4(network, end, vlan);
	if (type == ETH_P_IPV6 || type == ETH_P_ROCEV1)
		return takes_ipv6(network, end, vlan, type == ETH_P_ROCEV1);
	arp = network;
	return type == ETH_P_ARP && (const void *)(arp + 1) <= end &&
	       (owner_of_ipv4(arp->target, vlan) == UROCE_XDP_ENGINE ||
		owner_of_ipv4(arp->sender, vlan) == UROCE_XDP_ENGINE);
}

SEC("xdp")
int
uroce_filter(struct xdp_md *frame)
{
	if (!takes((const void *)(long)frame->data, (const void *)(long)frame->data_end))
		return XDP_PASS;
	return (int)bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
}

const char licence[] SEC("license") = "Dual BSD/GPL";
