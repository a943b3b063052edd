/* SPDX-License-Identifier: BSD-3-Clause */

/* The exported calls. Each is that of lib/verbs, under librdmacm's convention for failure. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>

#include "apps/ibverbs/rnic.h"
#include "drop_in.h"
#include "verbs/cancel.h"
#include "verbs/log.h"

int
drop_in_result(int error)
{
	if (error == 0)
		return 0;
	/* A wait that finds no event, or that a signal ends, is no failure to log. */
	if (error != EAGAIN && error != EINTR && uroce_is_debugging()) {
		UROCE_NO_CANCEL;

		fprintf(stderr, "uroce: librdmacm: %s (%s)\n", strerror(error), uroce_last_error());
	}
	errno = error;
	return -1;
}

/* `pd` may be NULL. */
static int
check_pd(struct ibv_pd *pd)
{
	if (pd == NULL || !RNIC_IS_FOR(pd))
		return 0;
	return uroce_fail(
		EINVAL,
		"the PD is an RNIC's, and the connection manager serves only uroce's devices");
}

struct rdma_event_channel *
rdma_create_event_channel(void)
{
	struct ibv_pd *pd = drop_in_default_pd();

	return pd != NULL ? uroce_rdma_create_event_channel(pd->context) : NULL;
}

void
rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	uroce_rdma_destroy_event_channel(channel);
}

int
rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
	       enum rdma_port_space ps)
{
	struct ibv_pd *pd = drop_in_default_pd();

	return drop_in_result(pd != NULL ? uroce_rdma_create_id(pd, channel, id, context, ps)
					 : ENODEV);
}

int
rdma_destroy_id(struct rdma_cm_id *id)
{
	uroce_rdma_destroy_id(id);
	return 0;
}

int
rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	return drop_in_result(uroce_rdma_migrate_id(id, channel));
}

int
rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	return drop_in_result(
		uroce_cma_set_option(uroce_cma_id(id), level, optname, optval, optlen));
}

int
rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return drop_in_result(uroce_rdma_get_cm_event(channel, event));
}

int
rdma_ack_cm_event(struct rdma_cm_event *event)
{
	uroce_rdma_ack_cm_event(event);
	return 0;
}

int
rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return drop_in_result(uroce_cma_bind_addr(uroce_cma_id(id), addr));
}

int
rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		  int timeout_ms)
{
	return drop_in_result(uroce_rdma_complete(
		id, uroce_cma_resolve_addr(uroce_cma_id(id), src_addr, dst_addr, timeout_ms)));
}

int
rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return drop_in_result(uroce_rdma_complete(id, uroce_cma_resolve_route(uroce_cma_id(id))));
}

__be16
rdma_get_src_port(struct rdma_cm_id *id)
{
	return htobe16(uroce_cma_id(id)->route.local.port);
}

__be16
rdma_get_dst_port(struct rdma_cm_id *id)
{
	return htobe16(uroce_cma_id(id)->route.remote.port);
}

int
rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return drop_in_result(uroce_cma_listen(uroce_cma_id(id), backlog));
}

int
rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return drop_in_result(
		uroce_rdma_complete(id, uroce_cma_connect(uroce_cma_id(id), conn_param)));
}

int
rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return drop_in_result(uroce_rdma_accept(id, conn_param));
}

int
rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return drop_in_result(uroce_cma_reject(uroce_cma_id(id), private_data, private_data_len));
}

int
rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return drop_in_result(
		uroce_cma_reject_ece(uroce_cma_id(id), private_data, private_data_len));
}

int
rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return drop_in_result(uroce_cma_set_local_ece(uroce_cma_id(id), ece));
}

int
rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return drop_in_result(uroce_cma_get_remote_ece(uroce_cma_id(id), ece));
}

int
rdma_establish(struct rdma_cm_id *id)
{
	return drop_in_result(uroce_cma_establish(uroce_cma_id(id)));
}

int
rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return drop_in_result(uroce_cma_notify(uroce_cma_id(id), event));
}

int
rdma_disconnect(struct rdma_cm_id *id)
{
	return drop_in_result(uroce_rdma_disconnect(id));
}

int
rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
		       void *context)
{
	return drop_in_result(uroce_rdma_complete(
		id, uroce_cma_join_multicast(uroce_cma_id(id), mc_join_attr, context)));
}

int
rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	struct rdma_cm_join_mc_attr_ex attr = {.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS,
					       .addr = addr};

	return rdma_join_multicast_ex(id, &attr, context);
}

int
rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return drop_in_result(uroce_cma_leave_multicast(uroce_cma_id(id), addr));
}

int
rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	return drop_in_result(uroce_cma_init_qp_attr(uroce_cma_id(id), qp_attr, qp_attr_mask));
}

int
rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return drop_in_result(check_pd(pd) != 0 ? EINVAL
						: uroce_rdma_create_qp(id, pd, qp_init_attr));
}

int
rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	if ((qp_init_attr->comp_mask & IBV_QP_INIT_ATTR_PD) && check_pd(qp_init_attr->pd) != 0)
		return drop_in_result(EINVAL);
	return drop_in_result(uroce_rdma_create_qp_ex(id, qp_init_attr));
}

void
rdma_destroy_qp(struct rdma_cm_id *id)
{
	uroce_rdma_destroy_qp(id);
}

int
rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) && check_pd(attr->pd) != 0)
		return drop_in_result(EINVAL);
	return drop_in_result(uroce_rdma_create_srq_ex(id, attr));
}

int
rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		attr->srq_context, attr->attr, IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC, pd};
	int result = rdma_create_srq_ex(id, &extended);

	attr->attr = extended.attr;
	return result;
}

void
rdma_destroy_srq(struct rdma_cm_id *id)
{
	uroce_rdma_destroy_srq(id);
}

int
rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
	       struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_pd *default_pd = drop_in_default_pd();

	if (check_pd(pd) != 0)
		return drop_in_result(EINVAL);
	return drop_in_result(default_pd != NULL
				      ? uroce_rdma_create_ep(default_pd, id, res, pd, qp_init_attr)
				      : ENODEV);
}

void
rdma_destroy_ep(struct rdma_cm_id *id)
{
	uroce_rdma_destroy_ep(id);
}

int
rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	return drop_in_result(uroce_rdma_get_request(listen, id));
}

const char *
rdma_event_str(enum rdma_cm_event_type event)
{
#define NAMED(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
	static const char *const names[] = {
		NAMED(ADDR_RESOLVED),  NAMED(ADDR_ERROR),      NAMED(ROUTE_RESOLVED),
		NAMED(ROUTE_ERROR),    NAMED(CONNECT_REQUEST), NAMED(CONNECT_RESPONSE),
		NAMED(CONNECT_ERROR),  NAMED(UNREACHABLE),     NAMED(REJECTED),
		NAMED(ESTABLISHED),    NAMED(DISCONNECTED),    NAMED(DEVICE_REMOVAL),
		NAMED(MULTICAST_JOIN), NAMED(MULTICAST_ERROR), NAMED(ADDR_CHANGE),
		NAMED(TIMEWAIT_EXIT),
	};
#undef NAMED

	return (unsigned int)event < UROCE_DIM(names) ? names[event] : "unknown event";
}
