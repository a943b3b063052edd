/* SPDX-License-Identifier: BSD-3-Clause */

/* What a lane tells an operator of its QPs. It holds no pointers, and no keys but a refused one. */

#ifndef UROCE_DEVICE_REPORT_H
#define UROCE_DEVICE_REPORT_H

#include "device/device.h"
#include "transport/failure.h"

struct uroce_qp_report {
	uint32_t qpn, dest_qpn;
	union ibv_gid dest; /* zero until it is connected */
	uint32_t lane;
	int32_t pid; /* of its program; 0 if that is not known */
	uint32_t uid;
	uint8_t type, state;
	uint16_t mtu;
	uint32_t unacked_psn, next_psn, expected_psn;
	uint32_t sends, receives; /* posted and not completed; the second may be an SRQ's */
	uint32_t srtt_ns;	  /* smoothed; 0 until it is measured */
	double limit_gbps;	  /* by congestion control; 0 for none */
	struct uroce_qp_counters counters;
	char failure[UROCE_FAILURE_TEXT];
};

void uroce_qp_report(const struct uroce_qp *qp, struct uroce_qp_report *report);
/*
 * Reports up to `room` QPs from `*slot`, which starts at 0 and is moved on, and returns how many.
 * If QPs are created between two calls, others may be left out or come twice.
 */
unsigned int uroce_lane_report(const struct uroce_lane *lane, uint32_t *slot,
			       struct uroce_qp_report *reports, unsigned int room);

#endif
