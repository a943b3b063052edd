/* SPDX-License-Identifier: BSD-3-Clause */

/* The drop-in librdmacm: its symbols, on lib/verbs's rdma_cm.h and cma.h. */

#ifndef UROCE_APPS_RDMACM_DROP_IN_H
#define UROCE_APPS_RDMACM_DROP_IN_H

#include "verbs/rdma_cm.h"

/* Turns 0 or an errno into librdmacm's convention: 0, or -1 with errno set. */
int drop_in_result(int error);

/* The process's default PD on the present daemon's first device. NULL, with a reason. */
struct ibv_pd *drop_in_default_pd(void);

#endif
