/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An engine's counters and QPs at one moment. It holds no pointers, so another process can read it.
 */

#ifndef UROCE_MONITOR_SNAPSHOT_H
#define UROCE_MONITOR_SNAPSHOT_H

#include "device/report.h"
#include "loop/pipeline.h"
#include "loop/port_counters.h"

#define UROCE_PORT_NAME_SIZE 128
#define UROCE_TENANT_NAME_SIZE 32

/* What does not change of a tenant on one port. */
struct uroce_tenant_info {
	uint64_t serial; /* tells it from an earlier one with the same index; 0 if there is none */
	char name[UROCE_TENANT_NAME_SIZE];
	uint32_t number, device_count; /* as its own programs see them */
	uint32_t weight, mbps;
	bool may_capture;
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
};

struct uroce_tenant_report {
	struct uroce_tenant_info info;
	uint32_t link_is_cut;
	uint32_t qp_count;
	struct uroce_counters counters;
	struct uroce_class_counters sent[UROCE_CLASSES];
};

struct uroce_class_report {
	struct uroce_class_conf conf;
	struct uroce_class_counters sent;
	uint64_t pauses;
};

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
	uint32_t number, device_count;
	uint32_t network; /* enum uroce_network */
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
	/* The rest lack the part of any lcore that has not answered. */
	uint32_t has_classes;
	struct uroce_class_report classes[UROCE_CLASSES];
	struct uroce_tenant_report tenants[UROCE_MAX_TENANTS]; /* by index, with gaps */
	struct uroce_pipeline_names pipeline;		       /* empty if there is none */
	uint64_t pipeline_counters[UROCE_PIPELINE_COUNTERS];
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
