/* SPDX-License-Identifier: BSD-3-Clause */

#include "monitor/snapshot.h"

#define NAME(name, help) {#name, help},

static const struct uroce_counter_name port_names[] = {UROCE_PORT_COUNTERS(NAME)};
static const struct uroce_counter_name lcore_names[] = {UROCE_COUNTERS(NAME)};

const struct uroce_counter_list uroce_port_counter_list = {UROCE_DIM(port_names), port_names};
const struct uroce_counter_list uroce_lcore_counter_list = {UROCE_DIM(lcore_names), lcore_names};
/* A QP's counters are the first of an lcore's. */
const struct uroce_counter_list uroce_qp_counter_list = {
	sizeof(struct uroce_qp_counters) / sizeof(uint64_t), lcore_names};
