/* SPDX-License-Identifier: BSD-3-Clause */

/* The host's side of a measurement of an NVMe-oF target. */

#ifndef UROCE_MEASURE_NVME_H
#define UROCE_MEASURE_NVME_H

#include "bench/measure/measure.h"
#include "nvme/initiator.h"

/* Connects, runs the load and disconnects. It calls launcher_fail() if it cannot go on. */
void nvme_run_client(const struct workload *load, struct uroce_fabric *fabric,
		     const struct nvme_initiator_conf *conf, struct result *result);

#endif
