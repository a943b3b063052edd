/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/follow.h"

#include <linux/rtnetlink.h>
#include <unistd.h>

#include "drivers/netdev.h"

struct update {
	struct uroce_port *port;
	bool is_kernels[UROCE_MAX_GIDS]; /* for each of the port's addresses */
	struct uroce_failure failure;
};

int
uroce_follow_open(void)
{
	const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
					   .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

	if (fd >= 0 && bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) != 0) {
		close(fd);
		return -1;
	}
	return fd;
}

/* Makes the port's form of one of the kernel's addresses. False if it is not for this port. */
static bool
translate(const struct uroce_port *port, const char *interface, struct uroce_address *address)
{
	int vlan = port->netdev != NULL ? uroce_netdev_vlan_of(port->netdev, interface) : 0;

	address->vlan = vlan;
	if (port->netdev == NULL)
		address->prefix = 0;
	return vlan >= 0;
}

/* The index of the port's equal address, or `address_count`. */
static uint32_t
index_of(const struct uroce_port *port, const struct uroce_address *address)
{
	uint32_t index = 0;

	while (index < port->address_count &&
	       (port->addresses[index].vlan != address->vlan ||
		!uroce_gid_equal(&port->addresses[index].gid, &address->gid)))
		index++;
	return index;
}

static int
mark(void *arg, const char *interface, const struct uroce_address *kernels)
{
	struct update *update = arg;
	struct uroce_address address = *kernels;
	uint32_t index;

	if (translate(update->port, interface, &address) &&
	    (index = index_of(update->port, &address)) < update->port->address_count) {
		update->is_kernels[index] = true;
		update->port->addresses[index].interface = address.interface;
	}
	return 0;
}

static void
remove_at(struct uroce_port *port, uint32_t index)
{
	if (port->driver->filter_address != NULL)
		port->driver->filter_address(port, &port->addresses[index], false);
	if (port->netdev != NULL)
		uroce_netdev_give_up_address(port->netdev, index);
	port->addresses[index] = UROCE_EMPTY_ADDRESS;
}

static int
add_at(struct uroce_port *port, uint32_t index, const struct uroce_address *address)
{
	int error = 0;

	if (index == UROCE_MAX_GIDS)
		return uroce_fail(ENOSPC, "a port has at most %d addresses, so it lacks %s",
				  UROCE_MAX_GIDS, uroce_gid_text(&address->gid).text);
	if (port->netdev != NULL)
		error = uroce_netdev_take_address(port->netdev, index, address);
	if (error == 0 && port->driver->filter_address != NULL &&
	    (error = port->driver->filter_address(port, address, true)) != 0)
		uroce_netdev_give_up_address(port->netdev, index);
	if (error == 0) {
		port->addresses[index] = *address;
		port->address_count = UROCE_MAX(port->address_count, index + 1);
	}
	return error;
}

static int
add_if_new(void *arg, const char *interface, const struct uroce_address *kernels)
{
	struct update *update = arg;
	struct uroce_port *port = update->port;
	struct uroce_address address = *kernels;
	int error;

	if (!translate(port, interface, &address) ||
	    index_of(port, &address) < port->address_count || uroce_gid_is_loopback(&address.gid))
		return 0;
	error = add_at(port, index_of(port, &UROCE_EMPTY_ADDRESS), &address);
	if (error != 0)
		uroce_failure_keep(&update->failure, error);
	return 0;
}

/* A local port has these two even while the loopback interface is down. */
static bool
is_permanent(const struct uroce_address *address)
{
	return uroce_gid_is_loopback(&address->gid) || IN6_IS_ADDR_LOOPBACK(&address->gid);
}

int
uroce_follow_update(struct uroce_port *port, int watch)
{
	struct update update = {port};
	int error;

	/* The messages only say that something has changed. Some may have been lost. */
	while (recv(watch, NULL, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
		;
	if ((error = uroce_host_addresses(mark, &update)) != 0)
		return error;
	for (uint32_t i = 0; i < port->address_count; i++)
		if (!update.is_kernels[i] && !uroce_address_is_empty(&port->addresses[i]) &&
		    !is_permanent(&port->addresses[i]))
			remove_at(port, i);
	error = uroce_host_addresses(add_if_new, &update);
	return error != 0 ? error : uroce_failure_raise(&update.failure);
}

static int
find_interface(void *arg, const char *interface, const struct uroce_address *kernels)
{
	struct uroce_address *wanted = arg;

	if (uroce_gid_equal(&wanted->gid, &kernels->gid))
		wanted->interface = kernels->interface;
	return 0;
}

uint32_t
uroce_port_interface(const struct uroce_port *port)
{
	struct uroce_address first = port->addresses[0];

	if (port->netdev != NULL)
		return port->netdev->index;
	uroce_host_addresses(find_interface, &first);
	return first.interface;
}
