/* SPDX-License-Identifier: BSD-3-Clause */

/* On RoCE a join asks nobody: the group's GID is its IP address. No IGMP or MLD is sent. */
#include "cma.h"

int
rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
		       void *context)
{
	bool has_flags = mc_join_attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
	struct cma_id *own = CMA_ID(id);
	struct cma_group *group;
	struct uroce_cm_address end;
	int error;

	if (id->verbs == NULL || id->ps != RDMA_PS_UDP ||
	    cma_parse_address(mc_join_attr->addr, &end) != 0 || !uroce_gid_is_multicast(&end.gid))
		return cma_result(uroce_fail(
			EINVAL, "a join needs a bound RDMA_PS_UDP id and a multicast address"));
	group = malloc(sizeof(*group));
	if (group == NULL)
		return cma_result(ENOMEM);
	*group = (struct cma_group){.gid = end.gid,
				    .context = context,
				    .receives = !has_flags ||
						mc_join_attr->join_flags !=
							RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER};
	LIST_INSERT_HEAD(&own->groups, group, link);
	error = cma_call(own, UROCE_CM_DO_RAISE_EVENT, RDMA_CM_EVENT_MULTICAST_JOIN, NULL);
	return cma_result(error != 0 ? error : cma_complete(own));
}

int
rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return rdma_join_multicast_ex(
		id,
		&(struct rdma_cm_join_mc_attr_ex){.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS,
						  .addr = addr},
		context);
}

void
cma_announce_group(struct cma_id *id, struct rdma_cm_event *event)
{
	struct cma_group *group, *oldest = NULL;

	LIST_FOREACH(group, &id->groups, link)
		if (!group->announced)
			oldest = group;
	event->status = -ECANCELED;
	if (oldest != NULL) {
		oldest->announced = true;
		event->param.ud =
			(struct rdma_ud_param){oldest->context, 0, cma_way_to(id, &oldest->gid),
					       UROCE_MULTICAST_QPN, RDMA_UDP_QKEY};
		event->status = id->cm.qp != NULL && oldest->receives
					? -ibv_attach_mcast(id->cm.qp, &oldest->gid, 0)
					: 0;
	}
	if (event->status != 0)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

int
rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	struct cma_group *group;
	struct uroce_cm_address end;
	int error = cma_parse_address(addr, &end);

	if (error != 0)
		return cma_result(error);
	LIST_FOREACH(group, &CMA_ID(id)->groups, link) {
		if (uroce_gid_equal(&group->gid, &end.gid)) {
			if (id->qp != NULL && group->announced && group->receives)
				ibv_detach_mcast(id->qp, &group->gid, 0);
			LIST_REMOVE(group, link);
			free(group);
			return 0;
		}
	}
	return cma_result(uroce_fail(EADDRNOTAVAIL, "the id is not in that group"));
}
