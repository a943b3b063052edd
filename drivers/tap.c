/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/tap.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>

#include "drivers/netdev.h"
#include "drivers/netlink.h"

#define CREATE (NLM_F_ACK | NLM_F_CREATE)
#define LAST_RESORT 100000 /* a metric above any that a network manager gives */

static int
refuse_if_taken(void *arg, const char *interface, const struct uroce_address *kernels)
{
	const struct uroce_port *port = arg;

	for (uint32_t i = 0; i < port->address_count; i++)
		if (uroce_gid_equal(&port->addresses[i].gid, &kernels->gid) &&
		    !uroce_gid_is_link_local(&kernels->gid))
			return uroce_fail(EADDRINUSE,
					  "%s is in use on %s: give --ip another address, or run: "
					  "ip address del %s/%u dev %s",
					  uroce_gid_text(&kernels->gid).text, interface,
					  uroce_gid_text(&kernels->gid).text, kernels->prefix,
					  interface);
	return 0;
}

static struct nlmsghdr *
begin_link(struct uroce_netlink *message, uint16_t flags, const char *name)
{
	struct ifinfomsg *link = uroce_netlink_begin(message, RTM_NEWLINK, flags, sizeof(*link));

	link->ifi_flags = link->ifi_change = IFF_UP;
	mnl_attr_put_strz(uroce_netlink_header(message), IFLA_IFNAME, name);
	return uroce_netlink_header(message);
}

static int
bring_up(const char *name, const uint8_t *mac, uint32_t mtu)
{
	struct uroce_netlink message;
	struct nlmsghdr *header = begin_link(&message, NLM_F_ACK, name);

	mnl_attr_put(header, IFLA_ADDRESS, UROCE_MAC_LEN, mac);
	mnl_attr_put_u32(header, IFLA_MTU, mtu);
	return uroce_netlink_ask(&message);
}

/* Returns its index, or 0. */
static unsigned int
add_vlan(const char *tap, uint16_t vlan)
{
	struct uroce_netlink message;
	struct nlattr *info, *data;
	struct nlmsghdr *header;
	char name[2 * IF_NAMESIZE];

	snprintf(name, sizeof(name), "%.10s.%u", tap, vlan);
	header = begin_link(&message, CREATE | NLM_F_EXCL, name);
	mnl_attr_put_u32(header, IFLA_LINK, if_nametoindex(tap));
	info = mnl_attr_nest_start(header, IFLA_LINKINFO);
	mnl_attr_put_strz(header, IFLA_INFO_KIND, "vlan");
	data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
	mnl_attr_put_u16(header, IFLA_VLAN_ID, vlan);
	mnl_attr_nest_end(header, data);
	mnl_attr_nest_end(header, info);
	uroce_netlink_ask(&message);
	return if_nametoindex(name);
}

static int
add_address(unsigned int interface, const struct uroce_address *address)
{
	struct uroce_netlink message;
	struct ifaddrmsg *entry =
		uroce_netlink_begin(&message, RTM_NEWADDR, CREATE | NLM_F_REPLACE, sizeof(*entry));

	/* IFA_F_NODAD, because the engine does its own duplicate address detection. */
	*entry = (struct ifaddrmsg){uroce_gid_family(&address->gid), address->prefix, IFA_F_NODAD,
				    0, interface};
	uroce_netlink_put_gid(&message, IFA_LOCAL, &address->gid);
	return uroce_netlink_ask(&message);
}

static int
add_route(unsigned int interface, const union ibv_gid *gateway)
{
	struct uroce_netlink message;
	struct rtmsg *route =
		uroce_netlink_begin(&message, RTM_NEWROUTE, CREATE | NLM_F_APPEND, sizeof(*route));

	*route = (struct rtmsg){.rtm_family = uroce_gid_family(gateway),
				.rtm_table = RT_TABLE_MAIN,
				.rtm_protocol = RTPROT_STATIC,
				.rtm_type = RTN_UNICAST};
	uroce_netlink_put_gid(&message, RTA_GATEWAY, gateway);
	mnl_attr_put_u32(uroce_netlink_header(&message), RTA_OIF, interface);
	mnl_attr_put_u32(uroce_netlink_header(&message), RTA_PRIORITY, LAST_RESORT);
	return uroce_netlink_ask(&message);
}

static int
give_address(const char *tap, const struct uroce_address *address, const char *gateways)
{
	unsigned int interface =
		address->vlan != 0 ? add_vlan(tap, address->vlan) : if_nametoindex(tap);
	int error = interface != 0 ? add_address(interface, address) : EOPNOTSUPP;
	struct uroce_address hops[UROCE_MAX_GIDS];
	uint32_t count = 0;

	if (gateways != NULL)
		uroce_addresses_parse(gateways, hops, &count);
	for (uint32_t i = 0; error == 0 && i < count; i++)
		if (uroce_address_is_on_link(address, &hops[i].gid))
			error = add_route(interface, &hops[i].gid);
	return error == EEXIST ? 0 : error;
}

int
uroce_tap_open(struct uroce_port *port, const char *name, uint32_t mtu, const char *gateways)
{
	struct ifreq request = {.ifr_flags = (short)(IFF_TAP | IFF_NO_PI | IFF_TUN_EXCL)};
	int error = uroce_host_addresses(refuse_if_taken, port);

	if (error != 0)
		return error;
	if (snprintf(request.ifr_name, IF_NAMESIZE, "%s", name) >= IF_NAMESIZE)
		return uroce_fail(EINVAL, "a tap's name is at most %d bytes", IF_NAMESIZE - 1);
	port->tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);
	error = port->tap < 0 || ioctl(port->tap, TUNSETIFF, &request) != 0
			? errno
			: bring_up(request.ifr_name, port->mac, mtu);
	if (error != 0)
		return uroce_fail(error,
				  "cannot make the tap %s (%s): run as root, name another with "
				  "--tap, or do without by --tap none",
				  name, strerror(error));
	for (uint32_t i = 0; i < port->address_count; i++)
		if (port->addresses[i].prefix != 0 &&
		    (error = give_address(request.ifr_name, &port->addresses[i], gateways)) != 0)
			uroce_port_add_notice(
				port,
				"%s has RDMA but no TCP: the kernel did not put it on %s (%s)",
				uroce_gid_text(&port->addresses[i].gid).text, request.ifr_name,
				strerror(error));
	return 0;
}
