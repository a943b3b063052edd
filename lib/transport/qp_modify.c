/* SPDX-License-Identifier: BSD-3-Clause */

/* The QP state machine, and the attributes that each transition takes. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/names.h"
#include "transport/roles.h"

#define MTU_SHIFT_BASE 7 /* IBV_MTU_256 is 1 */

#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define KEYS (IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY)
#define RESPONDING (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RETRYING (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RUNNING (IBV_QP_CUR_STATE | KEYS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE)

/* Of each mask, a QP takes only the attributes that its type has. */
struct transition {
	bool legal;
	unsigned int required;
	unsigned int optional;
};

/* Besides these, every state leads to RESET and to ERR, with no attributes. */
static const struct transition transitions[IBV_QPS_ERR + 1][IBV_QPS_ERR + 1] = {
	[IBV_QPS_RESET][IBV_QPS_INIT] = {true, PORT | KEYS, 0},
	[IBV_QPS_INIT][IBV_QPS_INIT] = {true, 0, PORT | KEYS},
	[IBV_QPS_INIT][IBV_QPS_RTR] = {true, PEER | RESPONDING, IBV_QP_PKEY_INDEX | KEYS},
	[IBV_QPS_RTR][IBV_QPS_RTS] = {true, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | RETRYING, RUNNING},
	[IBV_QPS_RTS][IBV_QPS_RTS] = {true, 0, RUNNING},
	[IBV_QPS_RTS][IBV_QPS_SQD] = {true, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
	[IBV_QPS_SQD][IBV_QPS_RTS] = {true, 0, RUNNING},
	[IBV_QPS_SQD][IBV_QPS_SQD] = {true, 0,
				      PORT | KEYS | IBV_QP_AV | IBV_QP_TIMEOUT | RETRYING |
					      RESPONDING | IBV_QP_PATH_MIG_STATE},
	[IBV_QPS_SQE][IBV_QPS_RTS] = {true, 0, IBV_QP_CUR_STATE | KEYS},
};

static unsigned int
attributes_of(enum ibv_qp_type type)
{
	const unsigned int any =
		IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | PORT | IBV_QP_SQ_PSN;
	const unsigned int connected = any | IBV_QP_ACCESS_FLAGS | PEER | IBV_QP_PATH_MIG_STATE;

	if (type == IBV_QPT_UD)
		return any | IBV_QP_QKEY;
	if (type == IBV_QPT_UC)
		return connected;
	return connected | RESPONDING | IBV_QP_TIMEOUT | RETRYING;
}

/* An XRC QP has only one role, and need not be given the other role's attributes. */
static unsigned int
excused_for(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return RESPONDING;
	return type == IBV_QPT_XRC_RECV ? RETRYING : 0;
}

/* The name of the lowest attribute in `mask`. */
static const char *
attribute_name(unsigned int mask)
{
	static const char *const names[] = {
		"STATE",
		"CUR_STATE",
		"EN_SQD_ASYNC_NOTIFY",
		"ACCESS_FLAGS",
		"PKEY_INDEX",
		"PORT",
		"QKEY",
		"AV",
		"PATH_MTU",
		"TIMEOUT",
		"RETRY_CNT",
		"RNR_RETRY",
		"RQ_PSN",
		"MAX_QP_RD_ATOMIC",
		"ALT_PATH",
		"MIN_RNR_TIMER",
		"SQ_PSN",
		"MAX_DEST_RD_ATOMIC",
		"PATH_MIG_STATE",
		"CAP",
		"DEST_QPN",
	};
	unsigned int bit = __builtin_ctz(mask);

	return bit < UROCE_DIM(names) ? names[bit] : "<unknown>";
}

static enum ibv_qp_state
next_state(const struct uroce_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	return mask & IBV_QP_STATE ? attr->qp_state : qp->core.state;
}

static int
check_transition(const struct uroce_qp *qp, enum ibv_qp_state to, unsigned int mask)
{
	const char *from_name = uroce_qp_state_name(qp->core.state),
		   *to_name = uroce_qp_state_name(to);
	struct transition rule = {.legal = to == IBV_QPS_RESET || to == IBV_QPS_ERR};
	unsigned int has = attributes_of(qp->core.type);
	unsigned int missing, extra;

	if (!rule.legal && (unsigned int)to < IBV_QPS_ERR)
		rule = transitions[qp->core.state][to];
	if (!rule.legal)
		return uroce_fail(EINVAL, "a QP cannot go from %s to %s", from_name, to_name);
	if (mask & IBV_QP_ALT_PATH)
		return uroce_fail(EOPNOTSUPP, "IBV_QP_ALT_PATH: alternate paths are not supported");

	missing = rule.required & has & ~excused_for(qp->core.type) & ~mask;
	extra = mask & ~(IBV_QP_STATE | ((rule.required | rule.optional) & has));
	if (missing != 0 || extra != 0)
		return uroce_fail(EINVAL, "%s to %s %s IBV_QP_%s for a QP of type %s", from_name,
				  to_name, missing != 0 ? "needs" : "does not take",
				  attribute_name(missing != 0 ? missing : extra),
				  uroce_qp_type_name(qp->core.type));
	if (qp->draining && to != IBV_QPS_RESET && to != IBV_QPS_ERR)
		return uroce_fail(EBUSY, "the send queue is still draining");
	return 0;
}

static int
check_values(const struct uroce_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	const struct {
		unsigned int attribute;
		uint32_t value, min, max;
	} ranges[] = {
		{IBV_QP_PKEY_INDEX, attr->pkey_index, 0, uroce_qp_transport(qp)->last_pkey_index},
		{IBV_QP_PORT, attr->port_num, 1, 1},
		{IBV_QP_PATH_MTU, attr->path_mtu, IBV_MTU_256, IBV_MTU_4096},
		{IBV_QP_TIMEOUT, attr->timeout, 0, 31},
		{IBV_QP_RETRY_CNT, attr->retry_cnt, 0, 7},
		{IBV_QP_RNR_RETRY, attr->rnr_retry, 0, 7},
		{IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer, 0, 31},
		{IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, 0, UROCE_MAX_RD_ATOMIC},
		{IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, 0, UROCE_MAX_RD_ATOMIC},
		{IBV_QP_DEST_QPN, attr->dest_qp_num, 0, UROCE_24_BITS},
		{IBV_QP_PATH_MIG_STATE, attr->path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_MIGRATED},
	};

	for (size_t i = 0; i < UROCE_DIM(ranges); i++)
		if ((mask & ranges[i].attribute) &&
		    (ranges[i].value < ranges[i].min || ranges[i].value > ranges[i].max))
			return uroce_fail(EINVAL, "IBV_QP_%s is %u, outside %u to %u",
					  attribute_name(ranges[i].attribute), ranges[i].value,
					  ranges[i].min, ranges[i].max);
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->core.state)
		return uroce_fail(EINVAL, "IBV_QP_CUR_STATE is %s, but the QP is in %s",
				  uroce_qp_state_name(attr->cur_qp_state),
				  uroce_qp_state_name(qp->core.state));
	if ((mask & IBV_QP_PATH_MTU) &&
	    1U << (attr->path_mtu + MTU_SHIFT_BASE) > qp->core.lane->port_mtu)
		return uroce_fail(
			EINVAL,
			"path MTU %u is above the port's %u: use less, or raise the link's MTU",
			1U << (attr->path_mtu + MTU_SHIFT_BASE), qp->core.lane->port_mtu);
	return 0;
}

int
uroce_qp_check_modify(const struct uroce_core_qp *core, const struct ibv_qp_attr *attr,
		      unsigned int mask)
{
	const struct uroce_qp *qp = uroce_qp_of(core);
	int error = check_transition(qp, next_state(qp, attr, mask), mask);

	return error != 0 ? error : check_values(qp, attr, mask);
}

static int
alloc_resp_res(struct uroce_responder *resp, uint32_t depth)
{
	uint32_t capacity = uroce_round_up_pow2(depth);
	struct uroce_resp_res *resources;

	if (depth <= resp->res_capacity)
		return 0;
	resources = calloc(capacity + 1, sizeof(*resources));
	if (resources == NULL)
		return uroce_fail(ENOMEM, "no memory for %u READs and atomics", depth);
	for (uint32_t i = resp->res_tail - resp->res_count; i != resp->res_tail; i++)
		resources[i & (capacity - 1)] = resp->resources[i & (resp->res_capacity - 1)];
	free(resp->resources);
	resp->resources = resources;
	resp->res_capacity = capacity;
	resp->partial_replay = false;
	return 0;
}

static void
set_attributes(struct uroce_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	struct uroce_requester *req = &qp->req;

	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (mask & IBV_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	if (mask & IBV_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IBV_QP_PATH_MTU)
		qp->mtu_shift = attr->path_mtu + MTU_SHIFT_BASE;
	if (mask & IBV_QP_DEST_QPN)
		qp->dest_qpn = attr->dest_qp_num;
	if (mask & IBV_QP_TIMEOUT)
		qp->timeout = attr->timeout;
	if (mask & IBV_QP_RETRY_CNT)
		req->recovery.retries_left = qp->retry_cnt = attr->retry_cnt;
	if (mask & IBV_QP_RNR_RETRY)
		req->recovery.rnr_retries_left = qp->rnr_retry = attr->rnr_retry;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		qp->min_rnr_timer = attr->min_rnr_timer;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		qp->max_rd_atomic = attr->max_rd_atomic;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) {
		qp->max_dest_rd_atomic = attr->max_dest_rd_atomic;
		/* Soft-RoCE and ConnectX round the agreed depth up, and use all of the result. */
		qp->resp.res_depth = attr->max_dest_rd_atomic != 0
					     ? uroce_round_up_pow2(attr->max_dest_rd_atomic)
					     : 0;
	}
	/* Programs pass random 32-bit numbers as PSNs, and Linux masks them too. */
	if (mask & IBV_QP_RQ_PSN) {
		qp->resp.expected_psn = attr->rq_psn & UROCE_PSN_MASK;
		qp->resp.ack_psn = qp->resp.expected_psn - 1;
	}
	if (mask & IBV_QP_SQ_PSN)
		req->unacked_psn = req->next_psn = req->high_psn = req->end_psn =
			attr->sq_psn & UROCE_PSN_MASK;
}

static void
enter(struct uroce_qp *qp, enum ibv_qp_state state)
{
	if (state == IBV_QPS_RESET) {
		uroce_qp_reset(qp);
	} else if (state == IBV_QPS_ERR) {
		uroce_qp_abort(qp, &(struct uroce_qp_failure){UROCE_FAILED_ON_PURPOSE});
	} else {
		qp->draining = state == IBV_QPS_SQD && qp->core.state == IBV_QPS_RTS;
		qp->core.state = state;
		uroce_qp_mark_dirty(&qp->core);
		if (state == IBV_QPS_RTS)
			uroce_requester_wake(qp);
	}
}

int
uroce_qp_modify(struct uroce_core_qp *core, const struct ibv_qp_attr *attr, unsigned int mask,
		const struct uroce_path *path)
{
	struct uroce_qp *qp = uroce_qp_of(core);

	if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) &&
	    alloc_resp_res(&qp->resp, attr->max_dest_rd_atomic) != 0)
		return ENOMEM;
	set_attributes(qp, attr, mask);
	if (mask & IBV_QP_AV) {
		qp->stats->ah_attr = attr->ah_attr;
		qp->path = *path;
		qp->path.route = uroce_qp_route(qp, path);
		uroce_qp_classify(qp, path, attr->ah_attr.sl);
		uroce_path_set_flow(&qp->path, attr->ah_attr.grh.flow_label, qp->core.qpn,
				    qp->dest_qpn);
		uroce_congestion_choose(qp, &qp->path, attr->ah_attr.sl);
	}
	uroce_congestion_on_modify(qp);
	qp->drain_event = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
	enter(qp, next_state(qp, attr, mask));
	uroce_transport_commit(uroce_qp_transport(qp));
	return 0;
}

uint16_t
uroce_qp_pkey_index(const struct uroce_core_qp *core)
{
	return uroce_qp_of(core)->pkey_index;
}

void
uroce_qp_set_pkey(struct uroce_core_qp *core, uint16_t pkey)
{
	uroce_path_set_pkey(&uroce_qp_of(core)->path, pkey);
}

void
uroce_qp_query(const struct uroce_core_qp *core, struct ibv_qp_attr *attr)
{
	const struct uroce_qp *qp = uroce_qp_of(core);

	*attr = (struct ibv_qp_attr){
		.qp_state = qp->core.state,
		.cur_qp_state = qp->core.state,
		.path_mtu = qp->mtu_shift - MTU_SHIFT_BASE,
		.qkey = qp->qkey,
		.pkey_index = qp->pkey_index,
		.rq_psn = qp->resp.expected_psn & UROCE_PSN_MASK,
		.sq_psn = qp->req.high_psn & UROCE_PSN_MASK,
		.dest_qp_num = uroce_qp_dest_qpn(core),
		.qp_access_flags = qp->access,
		.cap = qp->core.cap,
		.ah_attr = qp->stats->ah_attr,
		.sq_draining = qp->draining,
		.max_rd_atomic = qp->max_rd_atomic,
		.max_dest_rd_atomic = qp->max_dest_rd_atomic,
		.min_rnr_timer = qp->min_rnr_timer,
		.port_num = 1,
		.timeout = qp->timeout,
		.retry_cnt = qp->retry_cnt,
		.rnr_retry = qp->rnr_retry,
	};
}
