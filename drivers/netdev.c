/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/netdev.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/if_vlan.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int
control(unsigned long operation, void *argument)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error = ioctl(fd, operation, argument) == 0 ? 0 : errno;

	close(fd);
	return error;
}

int
uroce_netdev_ioctl(const char *name, unsigned long operation, struct ifreq *request)
{
	if (snprintf(request->ifr_name, sizeof(request->ifr_name), "%s", name) >= IF_NAMESIZE)
		return ENODEV;
	return control(operation, request);
}

bool
uroce_netdev_has_carrier(const char *name)
{
	struct ethtool_value carrier = {.cmd = ETHTOOL_GLINK};
	struct ifreq request = {.ifr_data = (char *)&carrier};

	return uroce_netdev_ioctl(name, SIOCETHTOOL, &request) == 0 && carrier.data != 0;
}

static union ibv_gid
gid_in(const struct sockaddr *address, int family)
{
	union ibv_gid gid;

	if (family == AF_INET)
		return uroce_gid_from_ipv4(
			(const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr);
	memcpy(&gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(gid));
	return gid;
}

int
uroce_host_addresses(int (*visit)(void *arg, const char *interface,
				  const struct uroce_address *address),
		     void *arg)
{
	struct ifaddrs *all;
	int error = 0;

	if (getifaddrs(&all) != 0)
		return uroce_fail(errno, "cannot list the host's addresses: %s", strerror(errno));
	for (const struct ifaddrs *one = all; one != NULL && error == 0; one = one->ifa_next) {
		int family = one->ifa_addr != NULL ? one->ifa_addr->sa_family : AF_UNSPEC;
		struct uroce_address address = {.framing = family == AF_INET ? UROCE_FRAMING_IPV4
									     : UROCE_FRAMING_IPV6};
		char interface[IF_NAMESIZE];
		union ibv_gid mask;

		if (family != AF_INET && family != AF_INET6)
			continue;
		address.gid = gid_in(one->ifa_addr, family);
		mask = gid_in(one->ifa_netmask, family);
		for (size_t i = family == AF_INET ? UROCE_GID_IPV4_AT : 0; i < sizeof(mask); i++)
			address.prefix += __builtin_popcount(mask.raw[i]);
		/* An address with a label is listed under eth0:label. */
		snprintf(interface, sizeof(interface), "%.*s", (int)strcspn(one->ifa_name, ":"),
			 one->ifa_name);
		address.interface = if_nametoindex(interface);
		error = visit(arg, interface, &address);
	}
	freeifaddrs(all);
	return error;
}

int
uroce_netdev_vlan_of(const struct uroce_netdev *netdev, const char *interface)
{
	struct vlan_ioctl_args args = {.cmd = GET_VLAN_REALDEV_NAME_CMD};

	if (if_nametoindex(interface) == netdev->index)
		return 0;
	snprintf(args.device1, sizeof(args.device1), "%s", interface);
	if (control(SIOCGIFVLAN, &args) != 0 || if_nametoindex(args.u.device2) != netdev->index)
		return -1;
	args.cmd = GET_VLAN_VID_CMD;
	return control(SIOCGIFVLAN, &args) == 0 ? args.u.VID : -1;
}

/* IPv4 comes first and link-local last, so that GID 0 is the one that most peers can reach. */
static int
rank(const struct uroce_address *address)
{
	return uroce_gid_is_link_local(&address->gid) ? 2 : address->framing != UROCE_FRAMING_IPV4;
}

static int
adopt(void *arg, const char *interface, const struct uroce_address *address)
{
	struct uroce_port *port = arg;
	int vlan = uroce_netdev_vlan_of(port->netdev, interface);
	uint32_t at = port->address_count;

	if (vlan < 0)
		return 0;
	if (at == UROCE_MAX_GIDS)
		return uroce_fail(EINVAL, "%s has more than %d addresses: choose some with --ip",
				  port->netdev->name, UROCE_MAX_GIDS);
	for (port->address_count++; at > 0 && rank(&port->addresses[at - 1]) > rank(address); at--)
		port->addresses[at] = port->addresses[at - 1];
	port->addresses[at] = *address;
	port->addresses[at].vlan = vlan;
	return 0;
}

socklen_t
uroce_socket_address_of(struct sockaddr_storage *storage, const union ibv_gid *gid, uint16_t port,
			unsigned int interface)
{
	struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
	struct sockaddr_in6 ipv6 = {
		.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = interface};
	bool is_ipv4 = uroce_gid_is_ipv4(gid);
	socklen_t len = is_ipv4 ? sizeof(ipv4) : sizeof(ipv6);

	memcpy(&ipv4.sin_addr, gid->raw + UROCE_GID_IPV4_AT, sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, gid, sizeof(*gid));
	memcpy(storage, is_ipv4 ? (void *)&ipv4 : &ipv6, len);
	return len;
}

static int
bind_roce_port(const union ibv_gid *gid, unsigned int interface, int *fd)
{
	struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
	struct sockaddr_storage local;
	socklen_t len = uroce_socket_address_of(&local, gid, UROCE_UDP_PORT, interface);

	*fd = socket(local.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	/* The address may be the engine's alone, or still tentative. */
	if (*fd >= 0 && setsockopt(*fd, SOL_IP, IP_FREEBIND, &(int){1}, sizeof(int)) == 0 &&
	    setsockopt(*fd, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all)) == 0 &&
	    bind(*fd, (struct sockaddr *)&local, len) == 0)
		return 0;
	if (errno != EADDRINUSE)
		return uroce_fail(errno, "cannot bind to %s: %s", uroce_gid_text(gid).text,
				  strerror(errno));
	return uroce_fail(EADDRINUSE,
			  "UDP port %d of %s is in use: stop the other uroce, or delete "
			  "Soft-RoCE's link (see 'rdma link')",
			  UROCE_UDP_PORT, uroce_gid_text(gid).text);
}

static int
share(void *arg, const char *interface, const struct uroce_address *kernels)
{
	struct uroce_port *port = arg;
	struct uroce_netdev *netdev = port->netdev;

	for (struct uroce_address *own = port->addresses;
	     own < port->addresses + port->address_count; own++) {
		if (!uroce_gid_equal(&own->gid, &kernels->gid) || own->interface != 0)
			continue;
		if (uroce_netdev_vlan_of(netdev, interface) != own->vlan) {
			if (uroce_gid_is_link_local(&own->gid))
				continue;
			return uroce_fail(EADDRINUSE,
					  "%s is in use on %s: make that the port, or give --ip "
					  "another address or the right vlan=",
					  uroce_gid_text(&own->gid).text, interface);
		}
		own->interface = kernels->interface;
	}
	return 0;
}

int
uroce_netdev_take_address(struct uroce_netdev *netdev, uint32_t index,
			  const struct uroce_address *address)
{
	int error = 0;

	if (address->framing != UROCE_FRAMING_GRH)
		error = bind_roce_port(&address->gid,
				       address->interface != 0 ? address->interface : netdev->index,
				       &netdev->udp_sockets[index]);
	if (error != 0)
		uroce_netdev_give_up_address(netdev, index);
	return error;
}

void
uroce_netdev_give_up_address(struct uroce_netdev *netdev, uint32_t index)
{
	if (netdev->udp_sockets[index] > 0)
		close(netdev->udp_sockets[index]);
	netdev->udp_sockets[index] = 0;
}

int
uroce_netdev_open(struct uroce_port *port, const char *name)
{
	struct uroce_netdev *netdev = port->netdev = calloc(1, sizeof(*netdev));
	struct packet_mreq groups = {.mr_ifindex = (int)if_nametoindex(name),
				     .mr_type = port->for_switch ? PACKET_MR_PROMISC
								 : PACKET_MR_ALLMULTI};
	const struct sockaddr_ll link = {.sll_family = AF_PACKET, .sll_ifindex = groups.mr_ifindex};
	struct ifreq request;
	int error;

	if (netdev == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	netdev->index = groups.mr_ifindex;
	netdev->membership = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	if (netdev->membership < 0 ||
	    setsockopt(netdev->membership, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &groups,
		       sizeof(groups)) != 0 ||
	    bind(netdev->membership, (const struct sockaddr *)&link, sizeof(link)) != 0 ||
	    if_indextoname(netdev->index, netdev->name) == NULL ||
	    uroce_netdev_ioctl(netdev->name, SIOCGIFHWADDR, &request) != 0)
		return uroce_fail(errno,
				  "cannot use the interface '%s': %s; 'uroce doctor' says more",
				  name, strerror(errno));
	memcpy(port->mac, request.ifr_hwaddr.sa_data, UROCE_MAC_LEN);
	netdev->had_carrier = uroce_netdev_has_carrier(netdev->name);
	if (port->for_switch)
		return 0;
	if (port->address_count == 0 && (error = uroce_host_addresses(adopt, port)) != 0)
		return error;
	if (port->address_count == 0)
		return uroce_fail(
			EADDRNOTAVAIL,
			"%s has no address: give --ip, or run: ip address add ADDRESS/LEN dev %s",
			name, name);
	error = uroce_host_addresses(share, port);
	for (uint32_t i = 0; error == 0 && i < port->address_count; i++)
		error = uroce_netdev_take_address(netdev, i, &port->addresses[i]);
	return error;
}

void
uroce_netdev_close(struct uroce_netdev *netdev)
{
	if (netdev == NULL)
		return;
	for (uint32_t i = 0; i < UROCE_MAX_GIDS; i++)
		uroce_netdev_give_up_address(netdev, i);
	close(netdev->membership);
	free(netdev);
}

/*
 * The kernel unbinds every socket from an interface that leaves the namespace. That shows even if
 * another has taken its name and index since.
 */
static bool
is_gone(const struct uroce_netdev *netdev)
{
	struct sockaddr_ll link = {0};

	return getsockname(netdev->membership, (struct sockaddr *)&link,
			   &(socklen_t){sizeof(link)}) == 0 &&
	       link.sll_ifindex != (int)netdev->index;
}

struct uroce_link
uroce_netdev_read_link(struct uroce_port *port)
{
	struct ifreq request = {.ifr_ifindex = (int)port->netdev->index};
	int fd = port->netdev->membership;
	struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
	struct uroce_link link;
	bool up;

	if (is_gone(port->netdev))
		uroce_port_fail(
			port,
			"the interface %s was deleted, or moved to another namespace: start "
			"uroce again once it is back",
			port->netdev->name);
	/* By its index, since it may have been renamed. */
	up = ioctl(fd, SIOCGIFNAME, &request) == 0 && ioctl(fd, SIOCGIFFLAGS, &request) == 0 &&
	     (request.ifr_flags & IFF_RUNNING);
	if (ioctl(fd, SIOCGIFMTU, &request) != 0)
		return (struct uroce_link){false, port->mtu + UROCE_LINK_OVERHEAD};
	link = (struct uroce_link){.up = up, .mtu = request.ifr_mtu};
	link.is_coming_up = !up && uroce_netdev_has_carrier(request.ifr_name);
	request.ifr_data = (char *)&settings;
	/* Virtual interfaces make their speed up, and some say 10 Mb/s. */
	if (ioctl(fd, SIOCETHTOOL, &request) == 0 &&
	    (int32_t)ethtool_cmd_speed(&settings) >= SPEED_1000)
		link.mbps = ethtool_cmd_speed(&settings);
	return link;
}
