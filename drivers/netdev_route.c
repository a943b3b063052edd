/* SPDX-License-Identifier: BSD-3-Clause */

/* Next hops, from the kernel's routes and neighbours. */
#include <unistd.h>

#include "drivers/netdev.h"
#include "drivers/netlink.h"
#include "ip/ip.h"

#define DISCARD_PORT 9
#define USABLE (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT | NUD_NOARP)

static int
find_hop(unsigned int interface, const union ibv_gid *source, const union ibv_gid *dest,
	 union ibv_gid *hop)
{
	size_t from = uroce_gid_is_ipv4(dest) ? UROCE_GID_IPV4_AT : 0;
	struct uroce_netlink message;
	struct rtmsg *route = uroce_netlink_begin(&message, RTM_GETROUTE, 0, sizeof(*route));
	char name[IF_NAMESIZE] = "";
	const void *gateway;

	route->rtm_family = uroce_gid_family(dest);
	route->rtm_dst_len = route->rtm_src_len = 8 * (sizeof(*dest) - from);
	uroce_netlink_put_gid(&message, RTA_DST, dest);
	uroce_netlink_put_gid(&message, RTA_SRC, source);
	mnl_attr_put_u32(uroce_netlink_header(&message), RTA_OIF, interface);
	if (uroce_netlink_ask(&message) != 0 || route->rtm_type != RTN_UNICAST) {
		if_indextoname(interface, name);
		return uroce_fail(ENETUNREACH,
				  "the kernel has no route to %s out of %s; to add one: ip route "
				  "add %s via GATEWAY dev %s",
				  uroce_gid_text(dest).text, name, uroce_gid_text(dest).text, name);
	}
	*hop = *dest;
	gateway = uroce_netlink_find(&message, sizeof(*route), RTA_GATEWAY, sizeof(*hop) - from);
	if (gateway != NULL)
		memcpy(hop->raw + from, gateway, sizeof(*hop) - from);
	return 0;
}

/* An empty datagram makes the kernel resolve the next hop, and needs no privilege. */
static void
make_kernel_ask(unsigned int interface, const union ibv_gid *hop)
{
	struct sockaddr_storage address;
	socklen_t len = uroce_socket_address_of(&address, hop, DISCARD_PORT, interface);
	int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return;
	setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, sizeof(interface));
	sendto(fd, "", 0, 0, (struct sockaddr *)&address, len);
	close(fd);
}

int
uroce_netdev_resolve(unsigned int interface, const union ibv_gid *source, const union ibv_gid *dest,
		     uint8_t mac[UROCE_MAC_LEN])
{
	struct uroce_netlink message;
	struct ndmsg *neighbour =
		uroce_netlink_begin(&message, RTM_GETNEIGH, 0, sizeof(*neighbour));
	const void *found = NULL;
	union ibv_gid hop;
	uint16_t state;

	if (find_hop(interface, source, dest, &hop) != 0)
		return ENETUNREACH;
	neighbour->ndm_family = uroce_gid_family(&hop);
	neighbour->ndm_ifindex = (int)interface;
	uroce_netlink_put_gid(&message, NDA_DST, &hop);
	state = uroce_netlink_ask(&message) == 0 ? neighbour->ndm_state : NUD_NONE;
	if (state & USABLE)
		found = uroce_netlink_find(&message, sizeof(*neighbour), NDA_LLADDR, UROCE_MAC_LEN);
	/* Our packets bypass the kernel, so it would never confirm a stale entry by itself. */
	if (state == NUD_STALE || (found == NULL && state != NUD_INCOMPLETE))
		make_kernel_ask(interface, &hop);
	if (found == NULL)
		return uroce_fail_unresolved(&hop);
	memcpy(mac, found, UROCE_MAC_LEN);
	return 0;
}
