/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a device asks of a QP, whichever transport it has. All QPs of a lane have the same one, so a
 * burst of doorbells looks the table up once. transport/qp.h describes each operation.
 */

#ifndef UROCE_DEVICE_QP_OPS_H
#define UROCE_DEVICE_QP_OPS_H

#include "transport/qp.h"

struct uroce_qp_ops {
	const size_t *size;
	/* Returns 0, or an errno with a reason if the transport has no such QPs. */
	int (*check_type)(enum ibv_qp_type type);
	int (*init)(struct uroce_core_qp *qp);
	void (*fini)(struct uroce_core_qp *qp);
	int (*check_modify)(const struct uroce_core_qp *qp, const struct ibv_qp_attr *attr,
			    unsigned int mask);
	int (*modify)(struct uroce_core_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      const struct uroce_path *path);
	void (*query)(const struct uroce_core_qp *qp, struct ibv_qp_attr *attr);
	void (*describe)(const struct uroce_core_qp *qp, struct uroce_qp_report *report);
	void (*explain)(const struct uroce_core_qp *qp, char text[UROCE_FAILURE_TEXT]);
	bool (*has_had_traffic)(const struct uroce_core_qp *qp);
	bool (*failed_on_purpose)(const struct uroce_core_qp *qp);
	void (*doorbell)(struct uroce_core_qp *qp, bool receive_queue);
	/* Ends a burst of doorbells. */
	void (*commit)(struct uroce_core_lane *lane);
};

extern const struct uroce_qp_ops uroce_ib_qp_ops, uroce_iwarp_qp_ops;

static inline void
uroce_ib_commit(struct uroce_core_lane *lane)
{
	if (uroce_unlikely(!SLIST_EMPTY(&lane->dirty)))
		uroce_transport_commit(UROCE_CONTAINER_OF(lane, struct uroce_transport, core));
}

#endif
