/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Multicast groups. A group's GID follows from its IP address, and on InfiniBand its LID is one
 * that reaches every port. So a join sends no message. No IGMP or MLD is sent either.
 */
#include "verbs/cma_pvt.h"

struct uroce_cma_group {
	LIST_ENTRY(uroce_cma_group) link; /* newest first */
	union ibv_gid gid;
	void *context; /* the program's, for the event */
	bool reported; /* its event has been taken */
	bool send_only;
};

/* On InfiniBand, an IPv4 group has the GID that RFC 4391 gives it. */
static union ibv_gid
gid_of_group(const struct uroce_cma_id *id, union ibv_gid ip)
{
	static const uint8_t link_local_ipv4[UROCE_GID_IPV4_AT] = {0xff, 0x12, 0x40,
								   0x1b, 0xff, 0xff};

	if (uroce_is_infiniband(id->context) && uroce_gid_is_ipv4(&ip)) {
		memcpy(ip.raw, link_local_ipv4, sizeof(link_local_ipv4));
		ip.raw[UROCE_GID_IPV4_AT] &= 0x0f;
	}
	return ip;
}

int
uroce_cma_join_multicast(struct uroce_cma_id *id, const struct rdma_cm_join_mc_attr_ex *attr,
			 void *context)
{
	struct uroce_cm_address address;
	struct uroce_cma_group *group;

	if (id->cm.verbs == NULL || id->cm.ps != RDMA_PS_UDP ||
	    uroce_cma_parse_sockaddr(attr->addr, &address) != 0 ||
	    !uroce_gid_is_multicast(&address.gid))
		return uroce_fail(EINVAL,
				  "a join needs a bound RDMA_PS_UDP id and a multicast address");
	group = malloc(sizeof(*group));
	if (group == NULL)
		return uroce_fail(ENOMEM, "no memory for a group");
	*group = (struct uroce_cma_group){
		.gid = gid_of_group(id, address.gid),
		.context = context,
		.send_only = (attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) &&
			     attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
	};
	LIST_INSERT_HEAD(&id->groups, group, link);
	return uroce_cma_call(id, UROCE_CM_DO_RAISE_EVENT, RDMA_CM_EVENT_MULTICAST_JOIN, NULL);
}

void
uroce_cma_finish_join(struct uroce_cma_id *id, struct rdma_cm_event *event)
{
	struct uroce_cma_group *group, *oldest = NULL;

	LIST_FOREACH(group, &id->groups, link)
		if (!group->reported)
			oldest = group;
	if (oldest == NULL) {
		/* The program has left the group already. */
		event->status = -ECANCELED;
	} else {
		oldest->reported = true;
		event->param.ud = (struct rdma_ud_param){oldest->context, 0,
							 uroce_cma_ah_attr(id, &oldest->gid),
							 UROCE_MULTICAST_QPN, RDMA_UDP_QKEY};
		if (id->cm.qp != NULL && !oldest->send_only)
			event->status = -uroce_attach_mcast(id->cm.qp, &oldest->gid, 0);
	}
	if (event->status != 0)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

int
uroce_cma_leave_multicast(struct uroce_cma_id *id, const struct sockaddr *address)
{
	struct uroce_cma_group *group;
	struct uroce_cm_address wanted;
	int error = uroce_cma_parse_sockaddr(address, &wanted);

	if (error != 0)
		return error;
	wanted.gid = gid_of_group(id, wanted.gid);
	LIST_FOREACH(group, &id->groups, link) {
		if (uroce_gid_equal(&group->gid, &wanted.gid)) {
			if (id->cm.qp != NULL && group->reported && !group->send_only)
				uroce_detach_mcast(id->cm.qp, &group->gid, 0);
			LIST_REMOVE(group, link);
			free(group);
			return 0;
		}
	}
	return uroce_fail(EADDRNOTAVAIL, "the id is not in that group");
}

void
uroce_cma_free_groups(struct uroce_cma_id *id)
{
	for (struct uroce_cma_group *group = LIST_FIRST(&id->groups), *next; group; group = next) {
		next = LIST_NEXT(group, link);
		free(group);
	}
	LIST_INIT(&id->groups);
}
