/* SPDX-License-Identifier: BSD-3-Clause */

/* Requests to the kernel's routing socket. */

#ifndef UROCE_DRIVERS_NETLINK_H
#define UROCE_DRIVERS_NETLINK_H

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <stdalign.h>

#include "wire/gid.h"

struct uroce_netlink {
	alignas(struct nlmsghdr) char bytes[4096];
};

static inline struct nlmsghdr *
uroce_netlink_header(struct uroce_netlink *message)
{
	return (struct nlmsghdr *)message->bytes;
}

/* Starts a request. Returns its fixed part, of `size` zeroed bytes. */
void *uroce_netlink_begin(struct uroce_netlink *message, uint16_t type, uint16_t flags,
			  size_t size);
void uroce_netlink_put_gid(struct uroce_netlink *message, uint16_t type, const union ibv_gid *gid);

/* Sends the request, and replaces it with the reply. Returns 0, or an errno with no reason. */
int uroce_netlink_ask(struct uroce_netlink *message);

/*
 * Finds an attribute in a reply whose fixed part has `size` bytes. Returns NULL unless there is one
 * of that type with `len` bytes.
 */
const void *uroce_netlink_find(struct uroce_netlink *message, size_t size, uint16_t type,
			       size_t len);

static inline uint8_t
uroce_gid_family(const union ibv_gid *gid)
{
	return uroce_gid_is_ipv4(gid) ? AF_INET : AF_INET6;
}

#endif
