/* SPDX-License-Identifier: BSD-3-Clause */

/* The port's addresses, and paths from them to others. */

#include "device/context.h"
#include "wire/lab.h"
#include "wire/parse.h"

#define DEFAULT_HOP_LIMIT 64

uint64_t
uroce_device_guid(const struct uroce_device_conf *conf)
{
	const uint8_t *mac = conf->mac;
	/* The MAC address as a modified EUI-64, like any RoCE adapter's. */
	const uint8_t guid[] = {mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};

	return htobe64(uroce_get64(guid));
}

static const struct uroce_device_conf *
conf_of(const struct uroce_context *context)
{
	return context->vf != NULL ? &context->vf->conf : &context->lane->device->conf;
}

/* A VF's addresses never change. The port's may, so each lane reads a copy of its own. */
static const struct uroce_address *
addresses_of(const struct uroce_lane *lane, const struct uroce_vf *vf, uint32_t *count)
{
	*count = vf != NULL ? vf->conf.address_count : lane->address_count;
	return vf != NULL ? vf->conf.addresses : lane->addresses;
}

int
uroce_cmd_query_port(struct uroce_context *context, const struct uroce_command *command,
		     struct uroce_reply *reply)
{
	const struct uroce_device_conf *conf = conf_of(context);

	reply->port.guid = uroce_device_guid(conf);
	memcpy(reply->port.addresses,
	       addresses_of(context->lane, context->vf, &reply->port.address_count),
	       sizeof(reply->port.addresses));
	reply->port.number = conf->number;
	reply->port.network = context->lane->device->conf.network;
	reply->port.ib = conf->ib;
	reply->port.interface = conf->interface;
	reply->port.has_all_loopback = conf->has_all_loopback;
	reply->port.lane = context->lane->index;
	reply->port.survives_faults = !uroce_mem_is_direct(context->core.mem);
	reply->port.max_qp = context->arenas.process->max_qp;
	/* Programs offer their peer this depth, and an RNIC refuses more than its own. */
	reply->port.max_rd_atomic = conf->faces_rnics ? UROCE_RNIC_RD_ATOMIC : UROCE_MAX_RD_ATOMIC;
	reply->port.mtu = context->lane->core.port_mtu;
	reply->port.link_up = context->link_up;
	reply->port.atomics_global =
		uroce_mem_is_direct(context->core.mem) || context->core.mem->ops->has_cpu_atomics;
	return 0;
}

int
uroce_route_find_address(const struct uroce_address *table, uint32_t count,
			 const struct uroce_address *address, bool exactly)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct uroce_address *own = &table[i];

		if (own->framing == address->framing && own->vlan == address->vlan &&
		    (!exactly || uroce_gid_equal(&own->gid, &address->gid)))
			return (int)i;
	}
	return -1;
}

bool
uroce_route_accepts(const struct uroce_lane *lane, const struct uroce_vf *vf,
		    const struct uroce_packet *pkt)
{
	struct uroce_address dest = {.vlan = pkt->vlan, .framing = pkt->framing};
	uint32_t count;
	const struct uroce_address *addresses = addresses_of(lane, vf, &count);

	uroce_packet_gids(pkt, &(union ibv_gid){0}, &dest.gid);
	return uroce_route_find_address(addresses, count, &dest,
					pkt->hdr.dest_qpn != UROCE_MULTICAST_QPN) >= 0;
}

void
uroce_lane_set_addresses(struct uroce_lane *lane, const struct uroce_address *addresses,
			 uint32_t count)
{
	struct uroce_context *context;
	bool has_changed = count != lane->address_count;

	for (uint32_t i = 0; i < count; i++)
		has_changed |= !uroce_gid_equal(&lane->addresses[i].gid, &addresses[i].gid) ||
			       lane->addresses[i].vlan != addresses[i].vlan;
	memcpy(lane->addresses, addresses, sizeof(lane->addresses));
	lane->address_count = count;
	LIST_FOREACH(context, &lane->contexts, link)
		if (has_changed && context->vf == NULL)
			uroce_raise_event(&context->core, context->core.async, IBV_EVENT_GID_CHANGE,
					  0);
}

/* Whether the destination is the port itself. It may become the address that answers for it. */
static bool
leads_here(const struct uroce_device_conf *conf, struct uroce_path_conf *path)
{
	static const uint8_t localhost[] = {127, 0, 0, 1};
	struct uroce_address dest = {path->dest, path->source.vlan, path->source.framing};

	if (uroce_route_find_address(conf->addresses, conf->address_count, &dest, true) >= 0)
		return true;
	if (!conf->has_all_loopback || !uroce_gid_is_loopback(&dest.gid))
		return false;
	dest.gid = uroce_gid_from_ipv4(localhost);
	if (uroce_route_find_address(conf->addresses, conf->address_count, &dest, true) < 0)
		return false;
	path->dest = dest.gid;
	return true;
}

bool
uroce_route_is_own(const struct uroce_device_conf *conf, const union ibv_gid *gid)
{
	return leads_here(conf,
			  &(struct uroce_path_conf){.source.framing = uroce_gid_is_ipv4(gid)
									      ? UROCE_FRAMING_IPV4
									      : UROCE_FRAMING_IPV6,
						    .dest = *gid});
}

/* The MAC address to use if the destination is on this port; or NULL. */
static const uint8_t *
find_on_port(const struct uroce_device_conf *conf, struct uroce_path_conf *path)
{
	if (leads_here(conf, path))
		return conf->mac;
	if (conf->find_on_port == NULL)
		return NULL;
	return conf->find_on_port(conf->port, &(struct uroce_address){path->dest, path->source.vlan,
								      path->source.framing});
}

/* A host that is cut off or killed keeps its MAC address, as it would in a neighbour's cache. */
static int
resolve_in_lab(const struct uroce_device_conf *conf, const union ibv_gid *dest,
	       uint8_t mac[UROCE_MAC_LEN])
{
	unsigned int host = uroce_lab_host(dest->raw[sizeof(*dest) - 1]);
	struct uroce_address hosts = uroce_lab_address(conf->number, host);

	if (host > conf->lab_hosts || !uroce_gid_equal(dest, &hosts.gid))
		return uroce_fail(EHOSTUNREACH, "no host of the lab has %s on the rail of uroce%u",
				  uroce_gid_text(dest).text, conf->number);
	uroce_gid_derive_mac(dest, mac);
	return 0;
}

static int
check_destination(const struct uroce_device_conf *conf, const struct ibv_ah_attr *attr)
{
	const union ibv_gid *dest = &attr->grh.dgid;
	const struct uroce_address *source;

	if (attr->grh.sgid_index >= conf->address_count)
		return uroce_fail(EINVAL, "GID index %u is empty: the port has 0 to %u",
				  attr->grh.sgid_index, conf->address_count - 1);
	source = &conf->addresses[attr->grh.sgid_index];
	if (uroce_address_is_empty(source))
		return uroce_fail(EINVAL, "GID index %u is empty: its address has been removed",
				  attr->grh.sgid_index);
	if (uroce_gid_is_unspecified(dest))
		return uroce_fail(EINVAL, "the destination GID is zero");
	if (source->framing != UROCE_FRAMING_GRH &&
	    uroce_gid_is_ipv4(dest) != uroce_gid_is_ipv4(&source->gid))
		return uroce_fail(ENETUNREACH,
				  "%s cannot be reached from GID %u, %s: one is IPv4 and one IPv6",
				  uroce_gid_text(dest).text, attr->grh.sgid_index,
				  uroce_gid_text(&source->gid).text);
	return 0;
}

int
uroce_route_resolve(const struct uroce_device_conf *conf, const struct ibv_ah_attr *attr,
		    struct uroce_path *path)
{
	uint8_t traffic_class = attr->grh.traffic_class & ~UROCE_ECN_BITS;
	struct uroce_path_conf path_conf = {
		.dest = attr->grh.dgid,
		.flow_label = attr->grh.flow_label & UROCE_FLOW_LABEL_MASK,
		/* ECT promises to slow down when asked, so only a QP that can do so sets it. */
		.traffic_class = traffic_class != 0 ? traffic_class : conf->dscp << 2,
		.hop_limit = attr->grh.hop_limit != 0 ? attr->grh.hop_limit : DEFAULT_HOP_LIMIT,
		.priority = attr->sl != 0 ? attr->sl : conf->priority,
		.route = UROCE_ROUTE_WIRE,
	};
	const uint8_t *mac;
	int error;

	if (conf->network != UROCE_NETWORK_INFINIBAND && !attr->is_global)
		return uroce_fail(
			EINVAL,
			"RoCE has no LIDs: set is_global, and give the peer's GID in grh.dgid");
	if (attr->port_num != 1)
		return uroce_fail(EINVAL, "ah_attr.port_num is %u, but the only port is 1",
				  attr->port_num);
	if (conf->network == UROCE_NETWORK_INFINIBAND)
		return uroce_route_by_lid(conf, attr, &path_conf, path);
	if ((error = check_destination(conf, attr)) != 0)
		return error;
	path_conf.source = conf->addresses[attr->grh.sgid_index];
	memcpy(path_conf.source_mac, conf->mac, UROCE_MAC_LEN);
	if (uroce_gid_is_multicast(&path_conf.dest)) {
		uroce_gid_multicast_mac(&path_conf.dest, path_conf.dest_mac);
		path_conf.route |= UROCE_ROUTE_LOCAL;
	} else if ((mac = find_on_port(conf, &path_conf)) != NULL) {
		memcpy(path_conf.dest_mac, mac, UROCE_MAC_LEN);
		path_conf.route = UROCE_ROUTE_LOCAL;
	} else if (conf->lab_hosts != 0) {
		error = resolve_in_lab(conf, &path_conf.dest, path_conf.dest_mac);
	} else {
		error = conf->resolve(conf->arg, &path_conf.source, &path_conf.dest,
				      path_conf.dest_mac);
	}
	if (error == 0)
		uroce_path_init(path, &path_conf);
	return error;
}

int
uroce_route_refuse_remote(const union ibv_gid *dest)
{
	return uroce_fail(ENETUNREACH,
			  "a local port reaches only its own addresses, and %s is not one on this "
			  "network or VLAN",
			  uroce_gid_text(dest).text);
}

int
uroce_route_of_command(struct uroce_context *context, const struct ibv_ah_attr *attr,
		       struct uroce_path *path)
{
	struct uroce_process *process = context->arenas.process;

	return process->ops->resolve != NULL ? process->ops->resolve(process, attr, path)
					     : uroce_route_resolve(conf_of(context), attr, path);
}

int
uroce_cmd_create_ah(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_path path;
	struct uroce_ah *ah;
	int error;

	if (context->lane->qp_ops->check_type(IBV_QPT_UD) != 0)
		return EOPNOTSUPP;
	if (uroce_object_find(context, UROCE_KIND_PD, command->pd) == NULL)
		return EINVAL;
	error = uroce_route_of_command(context, &command->ah, &path);
	if (error != 0)
		return error;
	ah = uroce_object_create(context, UROCE_KIND_AH, sizeof(*ah));
	if (ah == NULL)
		return ENOMEM;
	ah->pd = command->pd;
	ah->path = path;
	ah->service_level = command->ah.sl;
	ah->flow_label = command->ah.grh.flow_label & UROCE_FLOW_LABEL_MASK;
	uroce_object_use(context, UROCE_KIND_PD, ah->pd, 1);
	reply->handle = ah->object.id;
	return 0;
}

void
uroce_release_ah(struct uroce_context *context, void *object)
{
	uroce_object_use(context, UROCE_KIND_PD, ((struct uroce_ah *)object)->pd, -1);
}
