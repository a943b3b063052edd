/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/netlink.h"

#include <errno.h>

void *
uroce_netlink_begin(struct uroce_netlink *message, uint16_t type, uint16_t flags, size_t size)
{
	struct nlmsghdr *header;

	memset(message, 0, sizeof(*message));
	header = mnl_nlmsg_put_header(message->bytes);
	header->nlmsg_type = type;
	header->nlmsg_flags = NLM_F_REQUEST | flags;
	return mnl_nlmsg_put_extra_header(header, size);
}

void
uroce_netlink_put_gid(struct uroce_netlink *message, uint16_t type, const union ibv_gid *gid)
{
	size_t from = uroce_gid_is_ipv4(gid) ? UROCE_GID_IPV4_AT : 0;

	mnl_attr_put(uroce_netlink_header(message), type, sizeof(*gid) - from, gid->raw + from);
}

int
uroce_netlink_ask(struct uroce_netlink *message)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	const struct nlmsghdr *header = uroce_netlink_header(message);
	int error = 0;

	if (socket == NULL)
		return errno;
	if (mnl_socket_sendto(socket, header, header->nlmsg_len) < 0 ||
	    mnl_socket_recvfrom(socket, message->bytes, sizeof(message->bytes)) < 0)
		error = errno;
	else if (header->nlmsg_type == NLMSG_ERROR)
		error = -((const struct nlmsgerr *)mnl_nlmsg_get_payload(header))->error;
	mnl_socket_close(socket);
	return error;
}

const void *
uroce_netlink_find(struct uroce_netlink *message, size_t size, uint16_t type, size_t len)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, uroce_netlink_header(message), size)
		if (mnl_attr_get_type(attribute) == type &&
		    mnl_attr_get_payload_len(attribute) == len)
			return mnl_attr_get_payload(attribute);
	return NULL;
}
