/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An engine's counters and QPs at one moment. It holds no pointers, so another process can read it.
 */

#ifndef UROCE_MONITOR_SNAPSHOT_H
#define UROCE_MONITOR_SNAPSHOT_H

#include "device/report.h"
#include "loop/port_counters.h"

#define UROCE_PORT_NAME_SIZE 128

struct uroce_lcore_report {
	uint32_t lcore;
	/* If not, it is stuck or is not being polled, and `counters` are the last that it gave. */
	uint32_t answered;
	uint32_t qp_count;
	struct uroce_counters counters;
};

struct uroce_snapshot {
	uint64_t time_ns; /* on CLOCK_MONOTONIC */
	int32_t pid;
	uint32_t link_up;
	uint32_t mtu;
	uint32_t address_count;
	uint32_t lcore_count;
	uint32_t qp_count; /* in `qps` */
	char port[UROCE_PORT_NAME_SIZE];
	struct uroce_address addresses[UROCE_MAX_GIDS];
	struct uroce_port_counters port_counters;
	struct uroce_counters total;
	struct uroce_lcore_report lcores[UROCE_MAX_LANES];
	struct uroce_qp_report qps[];
};

/* The names of the members of a structure of counters, in their order. */
struct uroce_counter_list {
	size_t count;
	const struct uroce_counter_name {
		const char *name, *help;
	} * names;
};

extern const struct uroce_counter_list uroce_port_counter_list, uroce_lcore_counter_list,
	uroce_qp_counter_list;

/* Member number `index` of such a structure. */
static inline uint64_t
uroce_counter_at(const void *counters, size_t index)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)counters + index * sizeof(value), sizeof(value));
	return value;
}

#endif
