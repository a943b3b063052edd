/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/qp_ops.h"

#include <errno.h>

#include "base/error.h"
#include "base/names.h"
#include "iwarp/qp.h"

static int
check_ib_type(enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD ||
	    type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		return 0;
	return uroce_fail(type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER ? EOPNOTSUPP
									       : EINVAL,
			  "QP type %u (%s) is not supported", type, uroce_qp_type_name(type));
}

const struct uroce_qp_ops uroce_ib_qp_ops = {
	.size = &uroce_qp_size,
	.check_type = check_ib_type,
	.init = uroce_qp_init,
	.fini = uroce_qp_fini,
	.check_modify = uroce_qp_check_modify,
	.modify = uroce_qp_modify,
	.query = uroce_qp_query,
	.describe = uroce_qp_describe,
	.explain = uroce_qp_explain,
	.has_had_traffic = uroce_qp_has_had_traffic,
	.failed_on_purpose = uroce_qp_failed_on_purpose,
	.doorbell = uroce_qp_doorbell,
	.commit = uroce_ib_commit,
};

static int
check_iwarp_type(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? 0
				  : uroce_fail(EOPNOTSUPP, "iWARP has only RC QPs, and no %s",
					       uroce_qp_type_name(type));
}

static int
modify_iwarp(struct uroce_core_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
	     const struct uroce_path *path)
{
	uroce_iwarp_qp_modify(qp, attr, mask);
	return 0;
}

static void
describe_iwarp(const struct uroce_core_qp *qp, struct uroce_qp_report *report)
{
	struct ibv_qp_attr attr;

	uroce_iwarp_qp_query(qp, &attr);
	report->dest = attr.ah_attr.grh.dgid;
	report->counters = *uroce_iwarp_qp_counters(qp);
	uroce_iwarp_qp_explain(qp, report->failure);
}

static bool
has_had_iwarp_traffic(const struct uroce_core_qp *qp)
{
	const struct uroce_qp_counters *counters = uroce_iwarp_qp_counters(qp);

	return counters->tx_packets != 0 || counters->rx_packets != 0;
}

const struct uroce_qp_ops uroce_iwarp_qp_ops = {
	.size = &uroce_iwarp_qp_size,
	.check_type = check_iwarp_type,
	.init = uroce_iwarp_qp_init,
	.fini = uroce_iwarp_qp_fini,
	.check_modify = uroce_iwarp_qp_check_modify,
	.modify = modify_iwarp,
	.query = uroce_iwarp_qp_query,
	.describe = describe_iwarp,
	.explain = uroce_iwarp_qp_explain,
	.has_had_traffic = has_had_iwarp_traffic,
	.failed_on_purpose = uroce_iwarp_qp_failed_on_purpose,
	.doorbell = uroce_iwarp_qp_doorbell,
	.commit = uroce_cq_publish_all,
};
