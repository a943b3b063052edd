/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A target's counters, for 'uroce stat'. It may run on an RNIC, with no engine to ask. So it has an
 * abstract socket of its own, on which a thread writes one JSON object to each caller.
 */

#ifndef UROCE_NVME_REPORT_H
#define UROCE_NVME_REPORT_H

#include <jansson.h>
#include <sys/types.h>

#include "nvme/target.h"

extern const char *const nvme_kind_names[NVME_KINDS];

/* The thread runs until the second call. The first returns 0, or an errno with a reason. */
int nvme_report_start(const struct nvme_target *target);
void nvme_report_stop(void);

/* An array of the reports of all targets in this network namespace, or only of that process. */
json_t *nvme_reports_fetch(pid_t pid);

#endif
