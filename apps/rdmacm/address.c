/* SPDX-License-Identifier: BSD-3-Clause */

/* From socket addresses to GIDs and ports. */
#include <netdb.h>
#include <stdio.h>

#include "cma.h"

/* For a program that gives no timeout. */
#define USUAL_RESOLVE_MS 3000

int
cma_parse_address(const struct sockaddr *address, struct uroce_cm_address *end)
{
	const struct sockaddr_in *ipv4 = (const void *)address;
	const struct sockaddr_in6 *ipv6 = (const void *)address;

	if (address == NULL || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
		return uroce_fail(EAFNOSUPPORT, "an address must be IPv4 or IPv6");
	end->port = be16toh(ipv4->sin_port);
	if (address->sa_family == AF_INET)
		end->gid = uroce_gid_from_ipv4((const uint8_t *)&ipv4->sin_addr);
	else
		memcpy(&end->gid, &ipv6->sin6_addr, sizeof(end->gid));
	return 0;
}

static void
write_address(struct sockaddr_storage *storage, const struct uroce_cm_address *end)
{
	struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htobe16(end->port)};
	struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htobe16(end->port)};

	memcpy(&ipv4.sin_addr, end->gid.raw + UROCE_GID_IPV4_AT, sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, &end->gid, sizeof(end->gid));
	if (uroce_gid_is_ipv4(&end->gid))
		memcpy(storage, &ipv4, sizeof(ipv4));
	else
		memcpy(storage, &ipv6, sizeof(ipv6));
}

void
cma_publish_route(struct cma_id *id)
{
	const struct uroce_cm_info *route = &id->route;
	struct rdma_addr *addr = &id->cm.route.addr;

	write_address(&addr->src_storage, &route->local);
	if (uroce_gid_is_unspecified(&route->local.gid))
		return;
	id->cm.verbs = id->device;
	id->cm.port_num = 1;
	if (id->cm.pd == NULL)
		id->cm.pd = cma_default_pd();
	addr->addr.ibaddr =
		(struct rdma_ib_addr){route->local.gid, route->remote.gid, UROCE_PKEY_DEFAULT};
	if (uroce_gid_is_unspecified(&route->remote.gid))
		return;
	write_address(&addr->dst_storage, &route->remote);
	id->path = (struct ibv_sa_path_rec){.dgid = route->remote.gid,
					    .sgid = route->local.gid,
					    .traffic_class = route->params.traffic_class,
					    .sl = route->params.service_level,
					    .reversible = 1,
					    .numb_path = 1,
					    .pkey = UROCE_PKEY_DEFAULT,
					    .mtu = route->params.mtu};
	id->cm.route.path_rec = &id->path;
	id->cm.route.num_paths = 1;
}

struct ibv_ah_attr
cma_way_to(const struct cma_id *id, const union ibv_gid *gid)
{
	return (struct ibv_ah_attr){
		.grh = {*gid, id->route.params.flow_label, id->route.gid_index, 64,
			id->route.params.traffic_class},
		.sl = id->route.params.service_level,
		.is_global = 1,
		.port_num = 1,
	};
}

/* The index of `gid`; or, unless `exactly`, of the address to reach it from; or -1. */
static int
find_source(const struct cma_id *id, const union ibv_gid *gid, bool exactly)
{
	const struct uroce_port_info *port = &uroce_user_context(id->device)->port;
	int nearest = uroce_address_nearest(port->addresses, port->address_count, gid);

	return nearest < 0 || (exactly && !uroce_gid_equal(&port->addresses[nearest].gid, gid))
		       ? -1
		       : nearest;
}

static int
bind_to(struct cma_id *id, const struct uroce_cm_address *local)
{
	int index = uroce_gid_is_unspecified(&local->gid) ? 0 : find_source(id, &local->gid, true);
	struct uroce_cm_address before = id->route.local;
	struct uroce_reply reply;
	int error;

	if (index < 0)
		return uroce_fail(EADDRNOTAVAIL, "%s is not one of the device's addresses",
				  uroce_gid_text(&local->gid).text);
	id->route.local = *local;
	error = cma_call(id, UROCE_CM_DO_BIND, id->bind_flags, &reply);
	id->route.local = error == 0 ? reply.cm.local : before;
	if (error == 0) {
		id->bound = true;
		id->route.gid_index = index;
		cma_publish_route(id);
	}
	return error;
}

int
rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	struct uroce_cm_address local;
	int error = cma_parse_address(addr, &local);

	return cma_result(error != 0 ? error : bind_to(CMA_ID(id), &local));
}

/* Programs say only that the address was not resolved, so the network's reason is printed. */
static void
explain_failure(const struct cma_id *id)
{
	struct ibv_ah_attr attr = cma_way_to(id, &id->resolving.gid);
	struct ibv_ah *ah = uroce_try_create_ah(cma_default_pd(), &attr);

	if (ah != NULL)
		ibv_destroy_ah(ah);
	else
		fprintf(stderr, "uroce: rdma_resolve_addr: %s\n", uroce_last_error());
}

void
cma_finish_resolving(struct cma_id *id, int status)
{
	if (status != 0) {
		explain_failure(id);
	} else if (id->cm.route.num_paths == 0) {
		id->route.remote = id->resolving;
		cma_publish_route(id);
	}
}

/* The daemon raises the event. Returns 0 or an errno. */
static int
start_resolving(struct cma_id *id, struct uroce_cm_address remote, int timeout_ms)
{
	const struct uroce_port_info *port = &uroce_user_context(id->device)->port;
	struct uroce_cm_info *route = &id->route;
	int index = uroce_gid_is_unspecified(&route->local.gid)
			    ? find_source(id, &remote.gid, false)
			    : (int)route->gid_index;
	struct cma_id asking = {.handle = id->handle, .device = id->device};
	struct ibv_port_attr link;

	if (uroce_query_port(id->device, 1, &link) != 0)
		return errno;
	/* With no address of that family, the daemon finds the destination unreachable from any. */
	route->gid_index = UROCE_MAX(index, 0);
	if (index >= 0)
		route->local.gid = port->addresses[index].gid;
	/* As with sockets, "any" as a destination is this host. */
	if (index >= 0 && uroce_gid_is_unspecified(&remote.gid))
		remote.gid = route->local.gid;
	route->params.mtu = link.active_mtu;
	/* As Linux derives it, so that both ends choose the same UDP source port. */
	route->params.flow_label = (31 * route->local.port + remote.port) & UROCE_FLOW_LABEL_MASK;
	id->resolving = remote;
	id->cm.route.num_paths = 0;
	/* Another thread may take the event at once, so the id is not touched after the call. */
	asking.route = *route;
	asking.route.remote = remote;
	return cma_call(&asking, UROCE_CM_DO_RESOLVE,
			timeout_ms > 0 ? timeout_ms : USUAL_RESOLVE_MS, NULL);
}

int
rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		  int timeout_ms)
{
	struct uroce_cm_address local = {0}, remote;
	struct cma_id *own = CMA_ID(id);
	int error = cma_parse_address(dst_addr, &remote);

	if (error == 0 && src_addr != NULL && src_addr->sa_family != AF_UNSPEC)
		error = cma_parse_address(src_addr, &local);
	if (error == 0 && !own->bound)
		error = bind_to(own, &local);
	if (error == 0)
		error = start_resolving(own, remote, timeout_ms);
	return cma_result(error != 0 ? error : cma_complete(own));
}

bool
cma_is_resolved(struct cma_id *id)
{
	struct uroce_reply reply;

	/* A program may go on without having taken the event. */
	if (id->cm.route.num_paths == 0 && !uroce_gid_is_unspecified(&id->resolving.gid) &&
	    cma_call(id, UROCE_CM_DO_QUERY, 0, &reply) == 0 && reply.cm.status == 0)
		cma_finish_resolving(id, 0);
	return id->cm.route.num_paths != 0;
}

int
rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	int error = !cma_is_resolved(CMA_ID(id))
			    ? uroce_fail(EINVAL, "the address has not been resolved")
			    : cma_call(CMA_ID(id), UROCE_CM_DO_RAISE_EVENT,
				       RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);

	return cma_result(error != 0 ? error : cma_complete(CMA_ID(id)));
}

__be16
rdma_get_src_port(struct rdma_cm_id *id)
{
	return htobe16(CMA_ID(id)->route.local.port);
}

__be16
rdma_get_dst_port(struct rdma_cm_id *id)
{
	return htobe16(CMA_ID(id)->route.remote.port);
}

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
		return cma_result(uroce_fail(EINVAL, "there is nothing to look up"));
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
	return cma_result(copied ? 0 : ENOMEM);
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
