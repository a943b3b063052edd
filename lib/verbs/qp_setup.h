/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The attributes that take a QP from RESET through INIT and RTR to RTS. uroce_connect_qp(), the
 * connection manager's client and the fabrics all get them from here.
 */

#ifndef UROCE_VERBS_QP_SETUP_H
#define UROCE_VERBS_QP_SETUP_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The encodings are those of struct ibv_qp_attr. */
#define UROCE_ACK_TIMEOUT_268_MS 16
#define UROCE_RNR_TIMER_160_US 8
#define UROCE_RNR_TIMER_640_US 12
#define UROCE_MAX_RETRY_COUNT 7 /* as a count of RNR retries, it means "for ever" */

/* The READs and atomics in flight that uroce.h asks for. A ConnectX accepts no more. */
#define UROCE_DEFAULT_RD_ATOMIC 16

/* How long an RC QP waits, and how often it tries again. */
struct uroce_qp_retries {
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
};

/* What uroce.h promises for uroce_connect_qp(). A caller that departs from it says why. */
#define UROCE_DEFAULT_RETRIES \
	((struct uroce_qp_retries){.timeout = UROCE_ACK_TIMEOUT_268_MS, \
				   .retry_cnt = UROCE_MAX_RETRY_COUNT, \
				   .rnr_retry = UROCE_MAX_RETRY_COUNT, \
				   .min_rnr_timer = UROCE_RNR_TIMER_160_US})

/* Each transition reads only the members that it needs for the QP's type. */
struct uroce_qp_setup {
	/* For INIT. A connected QP grants its peer every remote right that the device has. */
	uint8_t port_num;
	bool no_atomics;   /* the device has none, and may refuse to grant them */
	bool grants_flush; /* only uroce's own devices are known to take that flag */
	uint32_t qkey;

	/* For RTR and RTS. */
	struct ibv_ah_attr path;
	enum ibv_mtu mtu;
	uint32_t dest_qpn;
	uint32_t rq_psn, sq_psn;
	uint8_t responder_resources; /* the peer's READs and atomics in flight */
	uint8_t initiator_depth;     /* our own */
	struct uroce_qp_retries retries;
};

/* Fills in `attr` for the transition into INIT, RTR or RTS, and returns its mask. */
int uroce_qp_setup_attr(const struct uroce_qp_setup *setup, enum ibv_qp_type type,
			enum ibv_qp_state state, struct ibv_qp_attr *attr);

/* uroce_modify_qp(), or the ibv_modify_qp() of an RNIC. */
typedef int uroce_modify_qp_fn(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask);

/* Takes the QP into each state from `first` to `last`. Returns 0, or the first failure's errno. */
int uroce_qp_setup_apply(const struct uroce_qp_setup *setup, struct ibv_qp *qp,
			 enum ibv_qp_state first, enum ibv_qp_state last,
			 uroce_modify_qp_fn *modify);

/* A random starting PSN. Returns 0, or an errno with a reason. */
int uroce_random_psn(uint32_t *psn);

#endif
