/* SPDX-License-Identifier: BSD-3-Clause */

/* A port on an InfiniBand subnet: paths by LID, and what a subnet manager changes. */
#include "device/context.h"

/* IP addresses and ports' GIDs name hosts, as they do by IPoIB and a path query on hardware. */
static int
find_lid(const struct uroce_device_conf *conf, const union ibv_gid *dest, uint16_t *lid)
{
	unsigned int host = uroce_lab_host(dest->raw[sizeof(*dest) - 1]);
	const struct uroce_address hosts = uroce_lab_address(conf->number, host);
	bool is_known = uroce_gid_is_multicast(dest) ||
			dest->global.subnet_prefix == htobe64(conf->ib.port.prefix);

	if (conf->lab_hosts != 0)
		is_known |= host <= conf->lab_hosts && uroce_gid_equal(dest, &hosts.gid);
	else
		is_known |= uroce_route_is_own(conf, dest);
	if (!is_known)
		return uroce_fail(EHOSTUNREACH, "no port of the subnet has the address %s",
				  uroce_gid_text(dest).text);
	*lid = uroce_ib_lid_of(&conf->ib, dest);
	return *lid != 0 ? 0
			 : uroce_fail(EHOSTUNREACH, "no subnet manager has given %s a LID",
				      uroce_gid_text(dest).text);
}

int
uroce_route_by_lid(const struct uroce_device_conf *conf, const struct ibv_ah_attr *attr,
		   struct uroce_path_conf *path_conf, struct uroce_path *path)
{
	const struct uroce_ib_port *port = &conf->ib.port;
	uint16_t dlid = attr->dlid;
	bool is_global = attr->is_global;

	if (port->lid == 0)
		return uroce_fail(
			ENETUNREACH,
			"the port has no LID yet: start a subnet manager, such as opensm");
	if (dlid == 0 && !is_global)
		return uroce_fail(EINVAL, "ah_attr.dlid is 0: give the LID of the peer's port");
	if (attr->sl >= UROCE_SERVICE_LEVELS)
		return uroce_fail(EINVAL, "ah_attr.sl is %u, outside 0 to %d", attr->sl,
				  UROCE_SERVICE_LEVELS - 1);
	if (dlid == 0) {
		if (find_lid(conf, &attr->grh.dgid, &dlid) != 0)
			return errno;
		is_global = uroce_lid_is_multicast(dlid);
	} else if (is_global && attr->grh.sgid_index != 0) {
		return uroce_fail(EINVAL, "GID index %u is empty: the port has only GID 0",
				  attr->grh.sgid_index);
	}
	if (uroce_lid_is_multicast(dlid) && !is_global)
		return uroce_fail(EINVAL,
				  "LID %#x is a group's, so it needs is_global and the group's GID",
				  dlid);
	path_conf->source = (struct uroce_address){uroce_ib_gid(port, uroce_device_guid(conf)),
						   .framing = is_global ? UROCE_FRAMING_GRH
									: UROCE_FRAMING_LRH};
	if (uroce_lid_is_multicast(dlid))
		path_conf->route |= UROCE_ROUTE_LOCAL;
	else if (uroce_ib_port_has_lid(port, dlid))
		path_conf->route = UROCE_ROUTE_LOCAL;
	uroce_path_init_infiniband(path, path_conf,
				   port->lid | (attr->src_path_bits & ((1 << port->lmc) - 1)), dlid,
				   port->vl_of_sl[attr->sl]);
	return 0;
}

void
uroce_lane_follow_subnet(struct uroce_lane *lane, const struct uroce_ib_port *before)
{
	const struct uroce_ib_port *now = &lane->device->conf.ib.port;
	const struct {
		bool has_happened;
		enum ibv_event_type type;
	} events[] = {
		{now->lid != before->lid, IBV_EVENT_LID_CHANGE},
		{now->sm_lid != before->sm_lid, IBV_EVENT_SM_CHANGE},
		{now->prefix != before->prefix, IBV_EVENT_GID_CHANGE},
		{memcmp(now->pkeys, before->pkeys, sizeof(now->pkeys)) != 0, IBV_EVENT_PKEY_CHANGE},
	};
	struct uroce_context *context;

	lane->transport.last_pkey_index = UROCE_PKEYS - 1;
	lane->transport.path_bits = (1 << now->lmc) - 1;
	for (size_t i = 0; i < UROCE_DIM(events); i++)
		LIST_FOREACH(context, &lane->contexts, link)
			if (events[i].has_happened)
				uroce_raise_event(&context->core, context->core.async,
						  events[i].type, 0);
	uroce_lane_set_link(lane, now->state == IBV_PORT_ACTIVE, lane->core.port_mtu);
}
