/* SPDX-License-Identifier: BSD-3-Clause */

/* An id's addresses: binding, choosing the source, and resolving the destination. */
#include "verbs/cma_pvt.h"
#include "verbs/ipc.h"
#include "verbs/log.h"
#include "verbs/verbs.h"

#define DEFAULT_RESOLVE_MS 3000
#define HOP_LIMIT 64

int
uroce_cma_parse_sockaddr(const struct sockaddr *sockaddr, struct uroce_cm_address *address)
{
	const struct sockaddr_in *ipv4 = (const void *)sockaddr;
	const struct sockaddr_in6 *ipv6 = (const void *)sockaddr;

	if (sockaddr == NULL || (sockaddr->sa_family != AF_INET && sockaddr->sa_family != AF_INET6))
		return uroce_fail(EAFNOSUPPORT, "an address must be IPv4 or IPv6");
	address->port = be16toh(ipv4->sin_port);
	if (sockaddr->sa_family == AF_INET)
		address->gid = uroce_gid_from_ipv4((const uint8_t *)&ipv4->sin_addr);
	else
		memcpy(&address->gid, &ipv6->sin6_addr, sizeof(address->gid));
	return 0;
}

void
uroce_cma_write_sockaddr(struct sockaddr_storage *storage, const struct uroce_cm_address *address)
{
	struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htobe16(address->port)};
	struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htobe16(address->port)};

	memcpy(&ipv4.sin_addr, address->gid.raw + UROCE_GID_IPV4_AT, sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, &address->gid, sizeof(address->gid));
	if (uroce_gid_is_ipv4(&address->gid))
		memcpy(storage, &ipv4, sizeof(ipv4));
	else
		memcpy(storage, &ipv6, sizeof(ipv6));
}

/* The default PD on the id's device; or NULL. */
static struct ibv_pd *
pd_of(const struct uroce_cma_id *id)
{
	return uroce_cma_has_choice(id) ? uroce_user_context(id->context)->cm_pds[id->route.device]
					: id->default_pd;
}

static struct ibv_context *
device_of(const struct uroce_cma_id *id)
{
	return uroce_cma_has_choice(id) ? pd_of(id)->context : id->context;
}

/* In a lab, the ports' GUIDs differ as their hosts' addresses do, in the last byte. */
static void
publish_ports(struct uroce_cma_id *id)
{
	const struct uroce_port_info port = uroce_current_port(device_of(id));
	struct ibv_sa_path_rec *path = &id->path_rec;

	path->slid = htobe16(port.ib.port.lid);
	path->dlid = htobe16(uroce_ib_lid_of(&port.ib, &id->route.remote.gid));
	path->sgid = path->dgid = uroce_ib_gid(&port.ib.port, port.guid);
	if (path->dlid != path->slid)
		path->dgid.raw[sizeof(path->dgid) - 1] =
			id->route.remote.gid.raw[sizeof(path->dgid) - 1];
	id->cm.route.addr.addr.ibaddr.sgid = path->sgid;
	id->cm.route.addr.addr.ibaddr.dgid = path->dgid;
}

void
uroce_cma_publish_route(struct uroce_cma_id *id)
{
	const struct uroce_cm_info *route = &id->route;
	struct rdma_addr *addr = &id->cm.route.addr;

	uroce_cma_write_sockaddr(&addr->src_storage, &route->local);
	if (uroce_gid_is_unspecified(&route->local.gid) || id->bound_to_no_device)
		return;
	id->cm.verbs = device_of(id);
	id->cm.port_num = 1;
	if (id->cm.pd == NULL)
		id->cm.pd = pd_of(id);
	addr->addr.ibaddr =
		(struct rdma_ib_addr){route->local.gid, route->remote.gid, UROCE_PKEY_DEFAULT};
	if (uroce_gid_is_unspecified(&route->remote.gid))
		return;
	uroce_cma_write_sockaddr(&addr->dst_storage, &route->remote);
	id->path_rec = (struct ibv_sa_path_rec){.dgid = route->remote.gid,
						.sgid = route->local.gid,
						.traffic_class = route->params.traffic_class,
						.sl = route->params.service_level,
						.reversible = 1,
						.numb_path = 1,
						.pkey = UROCE_PKEY_DEFAULT,
						.mtu = route->params.mtu};
	if (uroce_is_infiniband(id->context))
		publish_ports(id);
	id->cm.route.path_rec = &id->path_rec;
	id->cm.route.num_paths = 1;
}

struct ibv_ah_attr
uroce_cma_ah_attr(const struct uroce_cma_id *id, const union ibv_gid *dest)
{
	struct ibv_ah_attr attr = {
		.grh = {.dgid = *dest,
			.flow_label = id->route.params.flow_label,
			.sgid_index = id->route.gid_index,
			.hop_limit = HOP_LIMIT,
			.traffic_class = id->route.params.traffic_class},
		.sl = id->route.params.service_level,
		.is_global = 1,
		.port_num = 1,
	};

	if (uroce_is_infiniband(id->context)) {
		const struct uroce_ib_view view = uroce_current_port(device_of(id)).ib;

		attr.dlid = uroce_ib_lid_of(&view, dest);
		attr.is_global = attr.dlid == 0 || uroce_gid_is_multicast(dest);
		attr.grh.sgid_index = 0;
	}
	return attr;
}

/*
 * The GID index to reach `dest` from, or -1. Unless `network` is NULL, only addresses with its
 * framing count, and only those on its VLAN if it names one.
 */
static int
find_source(const struct uroce_port_info *port, const union ibv_gid *dest,
	    const struct uroce_address *network)
{
	struct uroce_address candidates[UROCE_MAX_GIDS];
	int indexes[UROCE_MAX_GIDS], count = 0, nearest;

	for (uint32_t i = 0; i < port->address_count; i++) {
		const struct uroce_address *own = &port->addresses[i];

		if (network == NULL || (own->framing == network->framing &&
					(network->vlan == 0 || own->vlan == network->vlan))) {
			candidates[count] = *own;
			indexes[count++] = (int)i;
		}
	}
	nearest = uroce_address_nearest(candidates, count, dest);
	return nearest >= 0 ? indexes[nearest] : -1;
}

/* The index of the GID that answers for a local address; or -1. */
static int
find_own(struct ibv_context *context, const union ibv_gid *gid)
{
	const struct uroce_port_info port = uroce_current_port(context);
	int index = find_source(&port, gid, NULL);
	const union ibv_gid *nearest = &port.addresses[UROCE_MAX(index, 0)].gid;

	if (port.has_all_loopback && uroce_gid_is_loopback(gid) && uroce_gid_is_loopback(nearest))
		return index;
	return uroce_gid_equal(nearest, gid) ? index : -1;
}

static int
refuse_address(const union ibv_gid *gid)
{
	return uroce_fail(EADDRNOTAVAIL, "%s is not one of the device's addresses",
			  uroce_gid_text(gid).text);
}

int
uroce_cma_check_source(const struct uroce_cma_id *id)
{
	return id->bound_to_no_device && !uroce_is_iwarp(id->context)
		       ? refuse_address(&id->route.local.gid)
		       : 0;
}

static int
bind_to(struct uroce_cma_id *id, const struct uroce_cm_address *local)
{
	struct uroce_cm_address before = id->route.local;
	struct uroce_cm_info bound;
	bool is_wildcard = uroce_gid_is_unspecified(&local->gid), has_no_device;
	int index = 0, error;

	if (!is_wildcard && !id->bound)
		uroce_cma_choose_device(id, &local->gid);
	if (!is_wildcard)
		index = find_own(device_of(id), &local->gid);
	has_no_device =
		uroce_gid_is_loopback(&local->gid) && (index < 0 || uroce_is_iwarp(id->context));
	/* On iWARP the kernel decides, and it may have more addresses than the GID table holds. */
	if (index < 0 && (has_no_device || uroce_is_iwarp(id->context)))
		index = 0;
	if (index < 0)
		return refuse_address(&local->gid);
	id->route.local = *local;
	error = uroce_cma_call(
		id, UROCE_CM_DO_BIND,
		id->bind_flags |
			(is_wildcard && uroce_cma_has_choice(id) ? UROCE_CM_ANY_DEVICE : 0),
		&bound);
	id->route.local = error == 0 ? bound.local : before;
	if (error == 0) {
		id->bound = true;
		id->bound_to_no_device = has_no_device;
		id->route.gid_index = index;
		uroce_cma_publish_route(id);
	}
	return error;
}

int
uroce_cma_bind_addr(struct uroce_cma_id *id, const struct sockaddr *local)
{
	struct uroce_cm_address address;
	int error = uroce_cma_parse_sockaddr(local, &address);

	return error != 0 ? error : bind_to(id, &address);
}

int
uroce_cma_bind_port(struct uroce_cma_id *id, uint16_t port)
{
	return bind_to(id, &(struct uroce_cm_address){.port = port});
}

/* A REQ names the path MTU, which is the port's present one. */
static int
set_mtu(struct uroce_cma_id *id)
{
	struct ibv_port_attr attr;
	int error = uroce_query_port(device_of(id), 1, &attr);

	if (error == 0)
		id->route.params.mtu = attr.active_mtu;
	return error;
}

/* `index` may be -1. On iWARP the source is the kernel's choice, unless that needs a scope. */
static void
set_source(struct uroce_cma_id *id, const struct uroce_port_info *port, int index,
	   const union ibv_gid *dest)
{
	id->route.gid_index = UROCE_MAX(index, 0);
	if (!uroce_gid_is_unspecified(&id->route.local.gid))
		return;
	if (uroce_is_iwarp(id->context) && !uroce_gid_is_link_local(dest))
		id->route.local.gid = uroce_cma_kernels_source(dest);
	else if (index >= 0)
		id->route.local.gid = port->addresses[index].gid;
}

int
uroce_cma_set_destination(struct uroce_cma_id *id, const char *address, uint16_t port)
{
	const struct uroce_port_info own = uroce_current_port(id->context);
	struct uroce_address dest;
	int index, error;

	if (uroce_address_parse(address, &dest) != 0)
		return EINVAL;
	index = find_source(&own, &dest.gid, &dest);
	if (index < 0 && !uroce_is_iwarp(id->context))
		return uroce_fail(ENETUNREACH,
				  "the port has no address on the same kind of network as %s",
				  uroce_gid_text(&dest.gid).text);
	if ((error = set_mtu(id)) != 0 || (error = uroce_cma_bind_port(id, 0)) != 0)
		return error;
	set_source(id, &own, index, &dest.gid);
	id->route.remote = (struct uroce_cm_address){dest.gid, port};
	uroce_cma_publish_route(id);
	return 0;
}

/* The device raises the event. Until then the id keeps the destination out of its route. */
static int
start_resolving(struct uroce_cma_id *id, struct uroce_cm_address remote, int timeout_ms)
{
	const struct uroce_port_info port = uroce_current_port(device_of(id));
	struct uroce_cm_info *route = &id->route;
	int index = uroce_gid_is_unspecified(&route->local.gid)
			    ? find_source(&port, &remote.gid, NULL)
			    : (int)route->gid_index;
	struct uroce_cma_id with_destination;
	int error;

	if ((error = uroce_cma_check_source(id)) != 0 || (error = set_mtu(id)) != 0)
		return error;
	id->bound_to_no_device = false;
	/* If the port has no address of that family, the device finds no way from GID 0 either. */
	errno = 0;
	set_source(id, &port, index, &remote.gid);
	if (errno == EMFILE)
		return uroce_fail(EMFILE, UROCE_REASON_NO_DESCRIPTOR);
	/* As with sockets, the wildcard as a destination means this machine. */
	if (uroce_gid_is_unspecified(&remote.gid) && !uroce_gid_is_unspecified(&route->local.gid))
		remote.gid = route->local.gid;
	/* As Linux derives it, so that both ends choose the same UDP source port. */
	route->params.flow_label = (31 * route->local.port + remote.port) & UROCE_FLOW_LABEL_MASK;
	id->resolving = remote;
	id->cm.route.num_paths = 0;
	with_destination = (struct uroce_cma_id){
		.context = id->context, .handle = id->handle, .route = *route};
	with_destination.route.remote = remote;
	return uroce_cma_call(&with_destination, UROCE_CM_DO_RESOLVE,
			      timeout_ms > 0 ? timeout_ms : DEFAULT_RESOLVE_MS, NULL);
}

int
uroce_cma_resolve_addr(struct uroce_cma_id *id, const struct sockaddr *local,
		       const struct sockaddr *remote, int timeout_ms)
{
	struct uroce_cm_address source = {0}, dest;
	int error = uroce_cma_parse_sockaddr(remote, &dest);

	if (error == 0 && local != NULL && local->sa_family != AF_UNSPEC)
		error = uroce_cma_parse_sockaddr(local, &source);
	if (error == 0 && !id->bound)
		error = bind_to(id, &source);
	if (error == 0 && uroce_gid_is_unspecified(&id->route.local.gid))
		uroce_cma_choose_device(id, &dest.gid);
	return error != 0 ? error : start_resolving(id, dest, timeout_ms);
}

/*
 * Programs say only that the address was not resolved. The event carries no reason, so this gets
 * one by asking for an address handle to the same destination.
 */
static void
log_unresolved(const struct uroce_cma_id *id)
{
	struct ibv_ah_attr attr = uroce_cma_ah_attr(id, &id->resolving.gid);
	struct ibv_ah *ah;

	attr.dlid = 0;
	attr.is_global = 1;
	ah = uroce_try_create_ah(pd_of(id), &attr);
	if (ah != NULL)
		uroce_destroy_ah(ah);
	else
		uroce_print_failure("rdma_resolve_addr");
}

void
uroce_cma_finish_resolving(struct uroce_cma_id *id, int status)
{
	if (status == 0 && id->cm.route.num_paths == 0) {
		id->route.remote = id->resolving;
		uroce_cma_publish_route(id);
	}
	if (status != 0 && id->default_pd != NULL && !uroce_is_iwarp(id->context) &&
	    uroce_context_conf(id->context)->logs_errors)
		log_unresolved(id);
}

bool
uroce_cma_is_resolved(struct uroce_cma_id *id)
{
	struct uroce_cm_info info;

	/* A program may go on without having taken the event. */
	if (id->cm.route.num_paths == 0 && !uroce_gid_is_unspecified(&id->resolving.gid) &&
	    uroce_cma_call(id, UROCE_CM_DO_QUERY, 0, &info) == 0 && info.status == 0)
		uroce_cma_finish_resolving(id, 0);
	return id->cm.route.num_paths != 0;
}

/* RoCE has no subnet administrator to ask for a path, so only the event remains to be given. */
int
uroce_cma_resolve_route(struct uroce_cma_id *id)
{
	if (!uroce_cma_is_resolved(id))
		return uroce_fail(EINVAL, "the address has not been resolved");
	return uroce_cma_call(id, UROCE_CM_DO_RAISE_EVENT, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);
}
