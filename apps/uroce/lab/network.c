/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The kernel's side of a lab's network, which carries everything but RDMA. Each rail is a bridge on
 * the head, with a veth pair to each host. No interface has IPv6, and no route leads out.
 *
 * Every host has a permanent neighbour entry for every other. A cut replaces the MAC address in
 * one with nobody's, so that packets vanish in that one direction, and nothing tells the sender.
 */
#include <fcntl.h>
#include <linux/veth.h>
#include <sched.h>
#include <unistd.h>

#include "drivers/netlink.h"
#include "uroce/lab/lab.h"

#define LINK_MTU 9000
#define CREATE (NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK)

static int
ask(struct uroce_netlink *message, const char *what)
{
	int error = uroce_netlink_ask(message);

	if (error == EOPNOTSUPP)
		return uroce_fail(error, "cannot %s: the kernel needs the modules veth and bridge",
				  what);
	return error == 0 ? 0 : uroce_fail(error, "cannot %s: %s", what, strerror(error));
}

static int
enter(const struct lab *lab, unsigned int host)
{
	if (setns(lab->hosts[host].network, CLONE_NEWNET) == 0)
		return 0;
	return uroce_fail(errno, "cannot enter a network namespace: %s", strerror(errno));
}

/* Returns `error`, unless the way back fails. */
static int
leave(const struct lab *lab, int error)
{
	return enter(lab, UROCE_LAB_HEAD) != 0 ? errno : error;
}

/* The host's end of a link is named for its rail, and the bridge's end for both. */
static struct cli_text
link_name(unsigned int rail, unsigned int host)
{
	struct cli_text name;

	snprintf(name.text, sizeof(name.text), "h%u-eth%u", host, rail);
	return name;
}

static void
begin_link(struct uroce_netlink *message, uint16_t type, const char *name, bool is_up)
{
	struct ifinfomsg *link = uroce_netlink_begin(message, type, NLM_F_ACK, sizeof(*link));

	link->ifi_change = IFF_UP;
	link->ifi_flags = is_up ? IFF_UP : 0;
	mnl_attr_put_strz(uroce_netlink_header(message), IFLA_IFNAME, name);
}

/* Adds what makes the link a veth pair, whose other end is on the head. */
static void
put_peer(struct nlmsghdr *header, const struct lab *lab, unsigned int rail, unsigned int host)
{
	struct nlattr *data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
	struct nlattr *peer = mnl_attr_nest_start(header, VETH_INFO_PEER);

	mnl_nlmsg_put_extra_header(header, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(header, IFLA_IFNAME, link_name(rail, host).text);
	mnl_attr_put_u32(header, IFLA_MTU, LINK_MTU);
	mnl_attr_put_u32(header, IFLA_NET_NS_FD, lab->hosts[UROCE_LAB_HEAD].network);
	mnl_attr_nest_end(header, peer);
	mnl_attr_nest_end(header, data);
}

static int
add_interface(const struct lab *lab, unsigned int rail, unsigned int host)
{
	struct uroce_netlink message;
	struct ifinfomsg *link = uroce_netlink_begin(&message, RTM_NEWLINK, CREATE, sizeof(*link));
	struct nlmsghdr *header = uroce_netlink_header(&message);
	uint8_t mac[UROCE_MAC_LEN];
	char name[IF_NAMESIZE];
	struct nlattr *info;

	link->ifi_index = UROCE_LAB_INTERFACE + (int)rail;
	link->ifi_change = link->ifi_flags = IFF_UP;
	snprintf(name, sizeof(name), "eth%u", rail);
	uroce_lab_mac(rail, host, mac);
	mnl_attr_put_strz(header, IFLA_IFNAME, name);
	mnl_attr_put_u32(header, IFLA_MTU, LINK_MTU);
	mnl_attr_put(header, IFLA_ADDRESS, sizeof(mac), mac);
	info = mnl_attr_nest_start(header, IFLA_LINKINFO);
	mnl_attr_put_strz(header, IFLA_INFO_KIND, host == UROCE_LAB_HEAD ? "bridge" : "veth");
	if (host != UROCE_LAB_HEAD)
		put_peer(header, lab, rail, host);
	mnl_attr_nest_end(header, info);
	return ask(&message, "make an interface");
}

static int
add_address(unsigned int rail, unsigned int host)
{
	struct uroce_address own = uroce_lab_address(rail, host);
	struct uroce_netlink message;
	struct ifaddrmsg *address =
		uroce_netlink_begin(&message, RTM_NEWADDR, CREATE, sizeof(*address));

	*address = (struct ifaddrmsg){AF_INET, own.prefix, .ifa_index = UROCE_LAB_INTERFACE + rail};
	uroce_netlink_put_gid(&message, IFA_LOCAL, &own.gid);
	return ask(&message, "add an address");
}

static int
set_neighbour(unsigned int rail, unsigned int host, bool is_reachable)
{
	struct uroce_address address = uroce_lab_address(rail, host);
	uint8_t mac[UROCE_MAC_LEN] = {0x02};
	struct uroce_netlink message;
	struct ndmsg *neighbour =
		uroce_netlink_begin(&message, RTM_NEWNEIGH,
				    NLM_F_CREATE | NLM_F_REPLACE | NLM_F_ACK, sizeof(*neighbour));

	*neighbour = (struct ndmsg){AF_INET, .ndm_ifindex = UROCE_LAB_INTERFACE + (int)rail,
				    .ndm_state = NUD_PERMANENT};
	if (is_reachable)
		uroce_lab_mac(rail, host, mac);
	uroce_netlink_put_gid(&message, NDA_DST, &address.gid);
	mnl_attr_put(uroce_netlink_header(&message), NDA_LLADDR, sizeof(mac), mac);
	return ask(&message, "set a neighbour");
}

/* In the host's namespace. At first it reaches nobody. */
static int
set_up_host(struct lab *lab, unsigned int host)
{
	/* A kernel without IPv6 lacks the file, and needs nothing. */
	int no_ipv6 = open("/proc/sys/net/ipv6/conf/default/disable_ipv6", O_WRONLY | O_CLOEXEC);
	struct lab_host *own = &lab->hosts[host];
	struct uroce_netlink message;
	int error;

	if (no_ipv6 >= 0) {
		(void)!write(no_ipv6, "1", 1);
		close(no_ipv6);
	}
	*own = (struct lab_host){.network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)};
	begin_link(&message, RTM_SETLINK, "lo", true);
	error = ask(&message, "bring lo up");
	for (unsigned int rail = 0; error == 0 && rail < lab->state->rail_count; rail++) {
		if ((error = add_interface(lab, rail, host)) == 0)
			error = add_address(rail, host);
		for (unsigned int other = 0; error == 0 && other <= lab->state->host_count; other++)
			error = other != host ? set_neighbour(rail, other, false) : 0;
		own->unreachable[rail] = UINT64_MAX;
	}
	return error;
}

int
lab_network_open(struct lab *lab)
{
	return set_up_host(lab, UROCE_LAB_HEAD);
}

int
lab_network_add(struct lab *lab, unsigned int host)
{
	lab->hosts[host].network = -1;
	if (unshare(CLONE_NEWNET) != 0)
		return uroce_fail(
			errno, "cannot make a network namespace (%s): see user.max_net_namespaces",
			strerror(errno));
	return leave(lab, set_up_host(lab, host));
}

/* The namespace may linger, for its closing sockets. A restarted host needs the names at once. */
void
lab_network_remove(struct lab *lab, unsigned int host)
{
	struct uroce_netlink message;

	for (unsigned int rail = 0; rail < lab->state->rail_count; rail++) {
		begin_link(&message, RTM_DELLINK, link_name(rail, host).text, false);
		uroce_netlink_ask(&message);
	}
	if (lab->hosts[host].network >= 0)
		close(lab->hosts[host].network);
	lab->hosts[host] = (struct lab_host){.network = -1};
}

static int
update_carrier(struct lab *lab, unsigned int rail, unsigned int host)
{
	bool is_plugged = !lab_is_unplugged(lab->state, rail, host);
	struct uroce_netlink message;

	if (host == UROCE_LAB_HEAD || lab->hosts[host].is_plugged[rail] == is_plugged)
		return 0;
	lab->hosts[host].is_plugged[rail] = is_plugged;
	begin_link(&message, RTM_SETLINK, link_name(rail, host).text, is_plugged);
	mnl_attr_put_u32(uroce_netlink_header(&message), IFLA_MASTER, UROCE_LAB_INTERFACE + rail);
	return ask(&message, "change a link");
}

static int
update_neighbours(struct lab *lab, unsigned int rail, unsigned int host)
{
	uint64_t *unreachable = &lab->hosts[host].unreachable[rail];
	int error = 0;

	for (unsigned int other = 0; error == 0 && other <= lab->state->host_count; other++) {
		bool is_cut = lab_is_cut(lab->state, rail, host, other);

		if (other == host || is_cut == lab_has(*unreachable, other))
			continue;
		*unreachable ^= UINT64_C(1) << other;
		if ((error = enter(lab, host)) == 0)
			error = leave(lab, set_neighbour(rail, other, !is_cut));
	}
	return error;
}

int
lab_network_update(struct lab *lab)
{
	int error = 0;

	for (unsigned int host = 0; host <= lab->state->host_count; host++)
		for (unsigned int rail = 0;
		     error == 0 && lab->hosts[host].network > 0 && rail < lab->state->rail_count;
		     rail++)
			if ((error = update_neighbours(lab, rail, host)) == 0)
				error = update_carrier(lab, rail, host);
	return error;
}
