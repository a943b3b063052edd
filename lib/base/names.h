/* SPDX-License-Identifier: BSD-3-Clause */

/* The values of verbs enumerations in words, for messages. A value out of range is "unknown". */

#ifndef UROCE_BASE_NAMES_H
#define UROCE_BASE_NAMES_H

#include <infiniband/verbs.h>

const char *uroce_qp_type_name(enum ibv_qp_type type);
const char *uroce_qp_state_name(enum ibv_qp_state state);
const char *uroce_wc_status_name(enum ibv_wc_status status);

#endif
