/* SPDX-License-Identifier: BSD-3-Clause */

/* rdma_getaddrinfo(), which translates to and from getaddrinfo(). */
#include <netdb.h>

#include "drop_in.h"

static bool
copy_address(struct sockaddr **to, socklen_t *to_len, const struct sockaddr *from, socklen_t len)
{
	if (from == NULL || len == 0 || *to != NULL)
		return true;
	*to = calloc(1, UROCE_MAX(len, sizeof(struct sockaddr_storage)));
	*to_len = len;
	return *to != NULL && memcpy(*to, from, len) != NULL;
}

int
rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		 struct rdma_addrinfo **res)
{
	const struct rdma_addrinfo *given = hints != NULL ? hints : &(struct rdma_addrinfo){0};
	bool datagram = given->ai_qp_type == IBV_QPT_UD || given->ai_port_space == RDMA_PS_UDP,
	     passive = given->ai_flags & RAI_PASSIVE;
	struct addrinfo *found = NULL,
			wanted = {
				.ai_flags =
					(passive ? AI_PASSIVE : 0) |
					(given->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
				.ai_family = given->ai_family,
				.ai_socktype = datagram ? SOCK_DGRAM : SOCK_STREAM,
			};
	struct rdma_addrinfo *info;
	bool copied;
	int error;

	if (node == NULL && service == NULL && hints == NULL)
		return drop_in_result(uroce_fail(EINVAL, "there is nothing to look up"));
	if ((node != NULL || service != NULL) &&
	    (error = getaddrinfo(node, service, &wanted, &found)) != 0)
		return error;
	*res = info = calloc(1, sizeof(*info));
	copied = info != NULL &&
		 (found == NULL || copy_address(passive ? &info->ai_src_addr : &info->ai_dst_addr,
						passive ? &info->ai_src_len : &info->ai_dst_len,
						found->ai_addr, found->ai_addrlen)) &&
		 copy_address(&info->ai_src_addr, &info->ai_src_len, given->ai_src_addr,
			      given->ai_src_len) &&
		 copy_address(&info->ai_dst_addr, &info->ai_dst_len, given->ai_dst_addr,
			      given->ai_dst_len);
	if (copied) {
		info->ai_flags = given->ai_flags;
		info->ai_family = found != NULL ? found->ai_family : given->ai_family;
		info->ai_qp_type = given->ai_qp_type != 0 ? given->ai_qp_type
				   : datagram		  ? IBV_QPT_UD
							  : IBV_QPT_RC;
		info->ai_port_space = given->ai_port_space != 0 ? given->ai_port_space
				      : datagram		? RDMA_PS_UDP
								: RDMA_PS_TCP;
	} else {
		rdma_freeaddrinfo(info);
	}
	if (found != NULL)
		freeaddrinfo(found);
	return drop_in_result(copied ? 0 : ENOMEM);
}

void
rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	for (struct rdma_addrinfo *next; res != NULL; res = next) {
		next = res->ai_next;
		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res);
	}
}
