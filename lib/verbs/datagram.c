/* SPDX-License-Identifier: BSD-3-Clause */

/* Address handles and multicast groups. */
#include "verbs/objects.h"
#include "verbs/verbs.h"

static struct ibv_ah *
create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr, bool nonblocking)
{
	struct uroce_command command = {.nonblocking = nonblocking,
					.op = UROCE_CMD_CREATE_AH,
					.pd = pd->handle,
					.ah = *attr};
	struct uroce_reply reply;
	struct uroce_user_ah *ah =
		uroce_user_object_create(pd->context, UROCE_KIND_AH, sizeof(*ah), &command, &reply);

	if (ah == NULL)
		return NULL;
	ah->ibv = (struct ibv_ah){pd->context, pd, reply.handle};
	return &ah->ibv;
}

struct ibv_ah *
uroce_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return create_ah(pd, attr, false);
}

struct ibv_ah *
uroce_try_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return create_ah(pd, attr, true);
}

static void
reply_by_lid(const struct ibv_wc *wc, const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	attr->dlid = wc->slid;
	attr->sl = wc->sl;
	attr->is_global = (wc->wc_flags & IBV_WC_GRH) != 0;
	if (attr->is_global)
		attr->grh = (struct ibv_global_route){
			grh->sgid, be32toh(grh->version_tclass_flow) & UROCE_FLOW_LABEL_MASK,
			.traffic_class = uroce_traffic_class((const uint8_t *)grh, false)};
}

int
uroce_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, const struct ibv_wc *wc,
		      const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	const struct uroce_port_info port = uroce_current_port(context);
	const uint8_t *header = (const uint8_t *)grh;
	enum uroce_framing framing = UROCE_FRAMING_IPV4;
	union ibv_gid own;

	*attr = (struct ibv_ah_attr){.is_global = 1, .port_num = port_num};
	if (uroce_is_infiniband(context)) {
		reply_by_lid(wc, grh, attr);
		return 0;
	}
	if (!(wc->wc_flags & IBV_WC_GRH))
		return uroce_fail(EINVAL, "the completion is not a datagram's");
	if (header[0] >> 4 == 6) {
		framing = header[UROCE_IPV6_NEXT] == UROCE_NEXT_BTH ? UROCE_FRAMING_GRH
								    : UROCE_FRAMING_IPV6;
		memcpy(&attr->grh.dgid, header + UROCE_IPV6_SOURCE, sizeof(own));
		memcpy(&own, header + UROCE_IPV6_DEST, sizeof(own));
		attr->grh.traffic_class = (uint8_t)(uroce_get32(header) >> 20);
		attr->grh.flow_label = uroce_get32(header) & UROCE_FLOW_LABEL_MASK;
	} else {
		header += sizeof(*grh) - UROCE_IPV4_LEN;
		attr->grh.dgid = uroce_gid_from_ipv4(header + UROCE_IPV4_SOURCE);
		own = uroce_gid_from_ipv4(header + UROCE_IPV4_DEST);
		attr->grh.traffic_class = header[UROCE_IPV4_TOS];
	}
	/* The reply to a multicast goes from the first address with the same framing and VLAN. */
	for (; attr->grh.sgid_index < port.address_count; attr->grh.sgid_index++) {
		const struct uroce_address *address = &port.addresses[attr->grh.sgid_index];

		if (address->framing == framing && address->vlan == wc->slid &&
		    (uroce_gid_equal(&address->gid, &own) || uroce_gid_is_multicast(&own)))
			return 0;
	}
	return uroce_fail(ENOENT, "the header names %s, which is not one of the port's GIDs",
			  uroce_gid_text(&own).text);
}

struct ibv_ah *
uroce_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return uroce_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) == 0
		       ? uroce_create_ah(pd, &attr)
		       : NULL;
}

int
uroce_destroy_ah(struct ibv_ah *ah)
{
	return uroce_user_object_destroy(ah->context, &uroce_user_ah(ah)->base);
}

static int
change_membership(struct ibv_qp *qp, enum uroce_command_op op, const union ibv_gid *gid)
{
	struct uroce_reply reply;

	return uroce_call(qp->context,
			  &(struct uroce_command){.op = op, .handle = qp->handle, .group = *gid},
			  &reply);
}

int
uroce_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_membership(qp, UROCE_CMD_ATTACH, gid);
}

int
uroce_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_membership(qp, UROCE_CMD_DETACH, gid);
}
