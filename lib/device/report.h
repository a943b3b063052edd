/* SPDX-License-Identifier: BSD-3-Clause */

/* Reports on a lane's QPs, for an operator. */

#ifndef UROCE_DEVICE_REPORT_H
#define UROCE_DEVICE_REPORT_H

#include "device/device.h"
#include "transport/qp.h"

void uroce_qp_report(const struct uroce_core_qp *qp, struct uroce_qp_report *report);
/*
 * Reports up to `room` QPs from `*slot`, which starts at 0 and is moved on, and returns how many.
 * If QPs are created between two calls, others may be left out or come twice.
 */
unsigned int uroce_lane_report(const struct uroce_lane *lane, uint32_t *slot,
			       struct uroce_qp_report *reports, unsigned int room);

#endif
