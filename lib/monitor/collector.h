/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Collects counters and QP reports from a device's loops, for a thread that runs none of them. Each
 * loop reports between two bursts, and only a few QPs at a time, so that its traffic is not held
 * up. The parts of a report are therefore from slightly different moments.
 */

#ifndef UROCE_MONITOR_COLLECTOR_H
#define UROCE_MONITOR_COLLECTOR_H

#include <pthread.h>

#include "loop/loop.h"
#include "monitor/snapshot.h"

/* Fills in what a snapshot says of the port: its name, link, MTU, addresses and counters. */
typedef void uroce_describe_port_fn(void *arg, struct uroce_snapshot *snapshot);

/* Returns false to end the walk. */
typedef bool uroce_qp_report_fn(void *arg, const struct uroce_qp_report *report);

/* The lanes that are in other processes. They are reported as a part of the first lcore. */
struct uroce_more_lanes {
	/* `tenant` is 0 for all. */
	void (*add_counters)(struct uroce_more_lanes *more, unsigned int tenant,
			     struct uroce_counters *counters, uint32_t *qp_count);
	void (*visit_qps)(struct uroce_more_lanes *more, uroce_qp_report_fn *visit, void *arg);
};

struct uroce_collector {
	pthread_mutex_t lock; /* held around describe_port(), and for `last` and `tenants` */
	uroce_describe_port_fn *describe_port;
	void *arg;
	unsigned int lane_count;
	struct uroce_collected_lane {
		struct uroce_loop *loop;
		unsigned int lcore;	    /* for reports and messages */
		struct uroce_counters last; /* that the loop has reported */
	} lanes[UROCE_MAX_LANES];
	struct uroce_more_lanes *_Atomic more; /* or NULL */
	_Atomic uint32_t device_count;	       /* of the daemon */
	struct uroce_tenant_info tenants[UROCE_MAX_TENANTS];
};

/* Both come before any other thread has the collector. Loops are added in their lanes' order. */
void uroce_collector_init(struct uroce_collector *collector, uroce_describe_port_fn *describe_port,
			  void *arg);
void uroce_collector_add(struct uroce_collector *collector, struct uroce_loop *loop,
			 unsigned int lcore);

void uroce_collector_set_tenant(struct uroce_collector *collector, unsigned int index,
				const struct uroce_tenant_info *info);

/* Any number of threads may call the rest. */

/* The index of the tenant with that name, or else with that serial; 0 if there is none. */
unsigned int uroce_collector_find_tenant(struct uroce_collector *collector, const char *name,
					 uint64_t serial, struct uroce_tenant_info *info);
/* As the next, but as if the tenant had the device to itself. */
void uroce_collect_tenant(struct uroce_collector *collector, unsigned int tenant,
			  struct uroce_snapshot *snapshot);
/* It leaves `qp_count` 0. */
void uroce_collect_counters(struct uroce_collector *collector, struct uroce_snapshot *snapshot);
void uroce_collect_qps(struct uroce_collector *collector, uroce_qp_report_fn *visit, void *arg);
/* Returns false if there is no such QP. */
bool uroce_collect_qp(struct uroce_collector *collector, uint32_t qpn,
		      struct uroce_qp_report *report);

#endif
