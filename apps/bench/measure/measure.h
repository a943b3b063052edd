/* SPDX-License-Identifier: BSD-3-Clause */

/* One measurement between two processes, of uroce or of a yardstick. */

#ifndef UROCE_MEASURE_MEASURE_H
#define UROCE_MEASURE_MEASURE_H

#include <stdbool.h>
#include <stdint.h>

#include "loop/faults.h"

#define WORKLOAD_MAX_CHAIN 1024

enum stack {
	STACK_UROCE,
	STACK_BARE,
	STACK_TCP,
	STACK_KV,
	STACK_MEMCACHED,
	STACK_SINGLE_CORE, /* both engines on one core */
	STACK_COPY,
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

struct kv_load {
	uint64_t keys;
	uint32_t batch;
	uint32_t inflight;
	uint32_t connections; /* to memcached */
	uint32_t transport;   /* enum uroce_rpc_transport */
	uint32_t receive_size;
	uint32_t timeout_ms;
	double updates; /* their share of the records */
	bool one_sided;
	bool zipf;
};

/* The yardsticks heed only `latency`, `size`, `mtu` and `seconds`. */
struct workload {
	enum stack stack;
	enum operation op;
	enum transport transport;
	bool latency;
	bool full_round_trip; /* with `latency`: never half of one */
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
	struct kv_load kv; /* for the two stores, whose `size` is a value's */
};

#define WORKLOAD(operation, bytes) .op = (operation), .size = (bytes), .mtu = 4096

#define KV_INFLIGHT 16
#define KV_GETS(key_count, keys_in_each, in_flight) \
	.size = 32, .kv.keys = (key_count), .kv.batch = (keys_in_each), .kv.inflight = (in_flight)
#define KV_WORKLOAD(key_count, keys_in_each) \
	.stack = STACK_KV, KV_GETS(key_count, keys_in_each, KV_INFLIGHT)

/* A figure that was not measured is NaN. */
struct result {
	uint64_t messages; /* that arrived */
	double seconds;
	double gbps;
	double mops;
	double p50_us;
	double p99_us;
	uint64_t retransmits;
	uint64_t naks;
	double server_busy; /* of a store: the share of its server's time */
	double bytes_per_key;
	double cycles_per_message[2]; /* of STACK_SINGLE_CORE: the requester's and the responder's
				       */
	double cycles_per_second;
	bool verified;
};

enum metric {
	METRIC_GBPS,
	METRIC_MOPS,
	METRIC_P50,
	METRIC_P99,
	/* Of STACK_SINGLE_CORE, what that end could do with a core to itself; else as METRIC_GBPS.
	 */
	METRIC_REQUESTER_GBPS,
	METRIC_RESPONDER_GBPS,
};

extern const char *const metric_units[];

static inline bool
workload_is_atomic(const struct workload *load)
{
	return load->op == OP_CAS || load->op == OP_FAA;
}

/* Whether a workload that another process has sent can be run. */
bool workload_is_valid(const struct workload *load);

/* From its messages and seconds. */
void result_set_rates(const struct workload *load, struct result *result);
/* From the client's outcome and the server's. */
void result_combine(const struct workload *load, const struct result sides[2],
		    struct result *result);

struct placement {
	const struct port_options *port;
	const char *peer; /* NULL for the end that listens */
	bool fit_mtu;	  /* lower the workload's to the port's */
};

/* Runs one end in this process, which exits on a failure. The server is sent the client's `load`.
 */
void measure_remote(struct workload *load, const struct placement *place, struct result *result);

bool memcached_is_installed(void);

/* Each returns 0, or an errno with a reason. The last two also fail on data that is wrong. */
int measure(const struct workload *load, struct result *result);
int measure_verified(const struct workload *load, struct result *result);
int measure_metric(const struct workload *load, enum metric metric, double *value);

#endif
