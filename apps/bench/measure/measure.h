/* SPDX-License-Identifier: BSD-3-Clause */

/* One measurement between two processes: of uroce, or of a baseline to compare it with. */

#ifndef UROCE_MEASURE_MEASURE_H
#define UROCE_MEASURE_MEASURE_H

#include <stdbool.h>
#include <stdint.h>

#include "bench/result.h"
#include "loop/faults.h"

#define WORKLOAD_MAX_CHAIN 1024

enum stack {
	STACK_UROCE,
	STACK_BARE_PORT,
	STACK_BARE_RING,
	STACK_TCP,
	STACK_KV,
	STACK_MEMCACHED,
	STACK_SINGLE_CORE, /* both engines on one core */
	STACK_COPY,
	STACK_NVME,
	STACK_POLLED_TCP, /* for latency: it spins instead of sleeping in the kernel */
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

enum wire {
	WIRE_MEMIF,
	WIRE_SHM,
	WIRE_TCP, /* iWARP, on the engine in the program */
};

struct kv_load {
	uint64_t keys;
	uint32_t batch;
	uint32_t inflight;
	uint32_t connections; /* to memcached */
	uint32_t transport;   /* enum uroce_rpc_transport */
	uint32_t receive_size;
	uint32_t timeout_ms;
	double updates; /* the share of records that are put, not got */
	bool one_sided;
	bool zipf;
};

struct nvme_load {
	uint32_t depth;
	uint32_t nsid;
	uint64_t span; /* in bytes, from the start of the namespace */
	double writes; /* the share of I/Os */
	bool is_sequential;
	bool overwrites;
	bool polls_engine; /* the host's thread is its engine's too */
	const char *file;  /* of a target that the measurement starts; NULL for memory */
};

/* What to measure. The baselines use only `latency`, `size`, `mtu` and `seconds`. */
struct workload {
	enum stack stack;
	enum operation op;
	enum transport transport;
	enum wire wire;
	bool takes_distance; /* between the two cores, just before and after the run */
	bool latency;
	bool full_round_trip; /* report whole round trips, even for SEND and WRITE */
	bool check_all;
	uint32_t size;
	uint32_t mtu;
	uint32_t qps; /* 0 means 1 */
	uint32_t idle_qps;
	uint32_t chain;	     /* 0 to suit the size */
	uint32_t background; /* with `latency`: the size of WRITEs on a second QP */
	double seconds;	     /* how long to run, unless `iters` is set */
	uint64_t iters;
	struct uroce_faults faults;
	uint64_t seed;
	const char *pcap;
	const char *tuning;
	struct kv_load kv;     /* for a store, whose values have `size` bytes */
	struct nvme_load nvme; /* for a disk, whose I/Os have */
};

#define WORKLOAD(operation, bytes) .op = (operation), .size = (bytes), .mtu = 4096

#define NVME_SPAN (16 << 20)
#define NVME_WORKLOAD(bytes, in_flight, of) \
	.stack = STACK_NVME, .size = (bytes), .mtu = 4096, .nvme.depth = (in_flight), \
	.nvme.nsid = 1, .nvme.span = (of)
#define NVME_READS(bytes, in_flight, of) \
	NVME_WORKLOAD(bytes, in_flight, of), .nvme.overwrites = true, .nvme.polls_engine = true

#define KV_INFLIGHT 16
#define KV_GETS(key_count, keys_in_each, in_flight) \
	.size = 32, .kv.keys = (key_count), .kv.batch = (keys_in_each), .kv.inflight = (in_flight)
#define KV_WORKLOAD(key_count, keys_in_each) \
	.stack = STACK_KV, KV_GETS(key_count, keys_in_each, KV_INFLIGHT)

static inline bool
workload_is_atomic(const struct workload *load)
{
	return load->op == OP_CAS || load->op == OP_FAA;
}

/* Checks a workload that has come from another process. */
bool workload_is_valid(const struct workload *load);

/*
 * Runs the workload between two child processes. Both return 0, or an errno with a reason. Wrong
 * data is only noted in the result by the first, and is an error for the second.
 */
int measure(const struct workload *load, struct result *result);
int measure_verified(const struct workload *load, struct result *result);
/* As measure_verified(), and gives just one metric. */
int measure_metric(const struct workload *load, enum metric metric, double *value);

/* Where one side of 'uroce perf --listen' or '--connect' runs. */
struct placement {
	const struct port_options *port;
	const char *peer; /* NULL for the side that listens */
	bool fit_mtu;	  /* use the port's MTU instead of the workload's */
};

/*
 * Runs one side in this process, against a side that was started by hand. The server's `load` is
 * replaced by the client's. Exits on a failure.
 */
void measure_remote(struct workload *load, const struct placement *place, struct result *result);

/* Makes one result of those of the two sides, which are indexed by enum role. */
struct result measure_combine(const struct workload *load, const struct result *sides);

bool memcached_is_installed(void);

#endif
