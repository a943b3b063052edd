/* SPDX-License-Identifier: BSD-3-Clause */

/* A kernel interface that the port shares with the kernel: its addresses, link and neighbours. */

#ifndef UROCE_DRIVERS_NETDEV_H
#define UROCE_DRIVERS_NETDEV_H

#include "drivers/port.h"

struct ifreq;

struct uroce_netdev {
	char name[IF_NAMESIZE];
	unsigned int index;
	bool had_carrier; /* before the port touched it */
	/*
	 * A packet socket that is bound to the interface and receives nothing. It holds the
	 * membership that makes the NIC accept all multicast.
	 */
	int membership;
	/*
	 * For each of the port's addresses, a socket on its UDP port 4791; or 0. With it the kernel
	 * sends no ICMP errors for RoCE packets, and no other uroce can take the address.
	 */
	int udp_sockets[UROCE_MAX_GIDS];
};

/*
 * Sets the port's `netdev` and `mac`, and its addresses if it has none. uroce_port_close() undoes
 * it.
 */
int uroce_netdev_open(struct uroce_port *port, const char *name);
void uroce_netdev_close(struct uroce_netdev *netdev);

/* 0 if the interface of that name is this one, the ID of a VLAN on it, and -1 for any other. */
int uroce_netdev_vlan_of(const struct uroce_netdev *netdev, const char *interface);

/* Both are for the address at that index of the GID table. The first fails with a reason. */
int uroce_netdev_take_address(struct uroce_netdev *netdev, uint32_t index,
			      const struct uroce_address *address);
void uroce_netdev_give_up_address(struct uroce_netdev *netdev, uint32_t index);

/* Also calls uroce_port_fail() if the interface is gone. */
struct uroce_link uroce_netdev_read_link(struct uroce_port *port);

/* As `resolve` in struct uroce_device_conf, from the kernel's routes and neighbours. */
int uroce_netdev_resolve(unsigned int interface, const union ibv_gid *source,
			 const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

/* An ioctl on the interface of that name. Returns 0, or an errno with no reason. */
int uroce_netdev_ioctl(const char *name, unsigned long operation, struct ifreq *request);

/* This becomes true up to a second before the kernel starts the queues and sets IFF_RUNNING. */
bool uroce_netdev_has_carrier(const char *name);

/* Calls `visit` for each address of the host's interfaces, until it returns an errno. */
int uroce_host_addresses(int (*visit)(void *arg, const char *interface,
				      const struct uroce_address *address),
			 void *arg);

/* Writes the socket address of a GID and a UDP port, and returns its length. */
socklen_t uroce_socket_address_of(struct sockaddr_storage *storage, const union ibv_gid *gid,
				  uint16_t port, unsigned int interface);

#endif
