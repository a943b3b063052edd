/* SPDX-License-Identifier: BSD-3-Clause */

/* One measurement between two processes, of uroce or of a yardstick. */

#ifndef UROCE_MEASURE_MEASURE_H
#define UROCE_MEASURE_MEASURE_H

#include <stdbool.h>
#include <stdint.h>

#include "sim/faults.h"

#define WORKLOAD_MAX_CHAIN 1024

enum stack {
	STACK_UROCE,
	STACK_BARE,
	STACK_TCP,
};

enum operation {
	OP_SEND,
	OP_WRITE,
	OP_READ,
	OP_CAS,
	OP_FAA,
};

enum transport {
	TRANSPORT_RC,
	TRANSPORT_UC,
	TRANSPORT_UD,
};

/* The yardsticks heed only `latency`, `size`, `mtu` and `seconds`. */
struct workload {
	enum stack stack;
	enum operation op;
	enum transport transport;
	bool latency;
	bool check_all;
	uint32_t size;
	uint32_t mtu;
	uint32_t qps; /* 0 means 1 */
	uint32_t idle_qps;
	uint32_t chain; /* 0 to suit the size */
	uint32_t
		background; /* with `latency`: the size of WRITEs that another QP sends meanwhile */
	double seconds;	    /* or 0, and: */
	uint64_t iters;
	struct uroce_faults faults;
	uint64_t seed;
	const char *pcap;
	const char *tuning;
};

#define WORKLOAD(operation, bytes) .op = (operation), .size = (bytes), .mtu = 4096

/* A figure that was not measured is NaN. */
struct outcome {
	uint64_t messages; /* that arrived */
	double seconds;
	double gbps;
	double mops;
	double p50_us;
	double p99_us;
	uint64_t retransmits;
	uint64_t naks;
	bool verified;
};

enum metric {
	METRIC_GBPS,
	METRIC_MOPS,
	METRIC_P50,
};

extern const char *const metric_units[];

static inline bool
workload_is_atomic(const struct workload *load)
{
	return load->op == OP_CAS || load->op == OP_FAA;
}

/* Whether a workload that another process has sent can be run. */
bool workload_is_sane(const struct workload *load);

/* From the client's outcome and the server's. */
void outcome_combine(const struct workload *load, const struct outcome ends[2],
		     struct outcome *outcome);

struct placement {
	const struct port_options *port;
	const char *peer; /* NULL for the end that listens */
	bool fit_mtu;	  /* lower the workload's to the port's */
};

/* Runs one end in this process, which exits on a failure. The server is sent the client's `load`.
 */
void measure_apart(struct workload *load, const struct placement *place, struct outcome *outcome);

/* Both return 0, or an errno with a reason. The second also fails on data that is wrong. */
int measure(const struct workload *load, struct outcome *outcome);
int measure_metric(const struct workload *load, enum metric metric, double *value);

#endif
