/* SPDX-License-Identifier: BSD-3-Clause */

/* An engine's counters and QPs, gathered from its lcores. It holds no pointers. */

#ifndef UROCE_ENGINE_SNAPSHOT_H
#define UROCE_ENGINE_SNAPSHOT_H

#include "device/report.h"
#include "engine/worker.h"

struct uroce_lcore_report {
	uint32_t lcore;
	uint32_t answered; /* if not, it is stuck or not polled, and the rest is 0 */
	uint32_t qp_count;
	struct uroce_counters counters;
};

struct uroce_snapshot {
	uint64_t time_ns; /* CLOCK_MONOTONIC */
	int32_t pid;
	uint32_t link_up;
	uint32_t mtu;
	uint32_t address_count;
	uint32_t lcore_count;
	uint32_t qp_count; /* that follow */
	char port[UROCE_PORT_NAME_SIZE];
	struct uroce_address addresses[UROCE_MAX_GIDS];
	struct uroce_port_counters port_counters;
	struct uroce_counters total;
	struct uroce_lcore_report lcores[UROCE_MAX_LANES];
	struct uroce_qp_report qps[];
};

/* Returns false to have no more. */
typedef bool uroce_qp_report_fn(void *arg, const struct uroce_qp_report *report);

/*
 * For threads that are no worker. Each lcore answers between two passes, a few QPs at a time, so
 * the parts are of slightly different moments. The first leaves `qp_count` 0.
 */
void uroce_snapshot_take(struct uroce_engine *engine, struct uroce_snapshot *snapshot);
void uroce_snapshot_walk_qps(struct uroce_engine *engine, uroce_qp_report_fn *visit, void *arg);
bool uroce_snapshot_find_qp(struct uroce_engine *engine, uint32_t qpn,
			    struct uroce_qp_report *report);

/* The names of a struct of counters, in the order of its members. */
struct uroce_counter_list {
	size_t count;
	const struct uroce_counter_name {
		const char *name, *help;
	} * names;
};

extern const struct uroce_counter_list uroce_port_counter_list, uroce_lcore_counter_list,
	uroce_qp_counter_list;

static inline uint64_t
uroce_counter_at(const void *counters, size_t index)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)counters + index * sizeof(value), sizeof(value));
	return value;
}

#endif
