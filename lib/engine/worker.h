/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine's inside: a worker is one lcore, with its lane of the device. */

#ifndef UROCE_ENGINE_WORKER_H
#define UROCE_ENGINE_WORKER_H

#include <rte_mbuf.h>
#include <rte_ring.h>

#include "device/device.h"
#include "drivers/port.h"
#include "engine/impair.h"
#include "engine/mirror.h"
#include "engine/pcap_file.h"
#include "uroce_engine.h"

#define UROCE_HANDOVER_RING 128
#define UROCE_SLOW_BURST 16
#define UROCE_PORT_NAME_SIZE 128
/* A burst sent, with its duplicates and a late frame; one for other workers; and the slow path's.
 */
#define UROCE_OUTLET_SIZE (UROCE_IMPAIRED_BURST + UROCE_BURST + UROCE_SLOW_BURST)

/*
 * Frames on their way to the port or to another worker. No more are made while any are left over,
 * so a full ring slows the senders down instead of losing their packets.
 */
struct uroce_outlet {
	struct rte_ring *ring; /* NULL: the worker's own queue of the port */
	unsigned int count;
	uint64_t stuck_since_ns; /* 0 while it moves */
	struct rte_mbuf *mbufs[UROCE_OUTLET_SIZE];
};

struct uroce_worker;

typedef void uroce_errand_fn(struct uroce_worker *worker, void *arg);

/* Work from another thread, on that thread's stack. */
struct uroce_call {
	uroce_errand_fn *run;
	void *arg;
	atomic_bool done;
};

/* What is known of the process at the other end of a lossless wire. */
enum uroce_peer_state {
	UROCE_PEER_UNKNOWN, /* or it has hung, or gone */
	UROCE_PEER_RUNNING,
	UROCE_PEER_STALLED,
};

/* Buffers to build the next burst in. The first `spent` have left, and must be replaced. */
struct uroce_tx_buffers {
	unsigned int spent;
	bool building;
	struct rte_mbuf *mbufs[UROCE_BURST];
	struct uroce_frame frames[UROCE_BURST];
};

struct uroce_worker {
	struct uroce_engine *engine;
	struct uroce_lane *lane;
	unsigned int index;
	unsigned int lcore;
	bool has_queue;		      /* the port's queue pair of the same index */
	bool link_up;		      /* during this pass */
	uint32_t link_epoch;	      /* that the lane has been told of */
	struct rte_ring *slow_frames; /* the port's, for the first worker to send; or NULL */
	bool launched;
	atomic_bool stopped;
	unsigned int full_bursts;	/* received since the timers last ran */
	unsigned int handovers_waiting; /* frames in `to_worker` */

	struct uroce_mirror *mirror; /* or NULL */
	uint64_t logged_ns;	     /* runs ahead of the clock as lines are logged */

	uint64_t stall_check_ns;
	uint64_t asleep_until_ns; /* if the last pass was followed by a sleep, which is no pause */
	uint64_t peer_moved_ns;	  /* when it last took a frame, or had none to take */
	uint32_t peer_taken;

	struct uroce_tx_buffers buffers;

	/* Without a queue, this leads through a ring to worker number index % queues. */
	struct uroce_outlet to_wire;
	struct uroce_impairment impairment;
	struct uroce_outlet to_worker[UROCE_MAX_LANES];

	/* What other threads read on their data path, or write. */
	alignas(RTE_CACHE_LINE_SIZE) struct rte_ring *inbox[UROCE_MAX_LANES]; /* by sender */
	struct rte_ring *outbox; /* the ring of `to_wire` */
	alignas(RTE_CACHE_LINE_SIZE) _Atomic(struct uroce_call *) call;
	_Atomic uint8_t peer; /* enum uroce_peer_state */
	alignas(RTE_CACHE_LINE_SIZE) struct uroce_counters
		reported; /* snapshot.c's, under its lock */
};

struct uroce_engine {
	struct uroce_device *device;
	struct uroce_port *port;
	struct uroce_pcap_file *pcap; /* or NULL */
	uint64_t ns_per_cycle;	      /* with 32 bits of fraction */
	uint64_t first_cycle;
	struct uroce_monitor *monitor; /* or NULL */
	/* Has another thread call uroce_log_line(); or NULL. */
	void (*pass_line)(void *arg, uint32_t level, const char *line);
	void *pass_line_arg;
	unsigned int spare_buffers;
	LIST_ENTRY(uroce_engine) telemetry_link;
	char port_name[UROCE_PORT_NAME_SIZE];
	int wake_fd; /* an eventfd that ends the first worker's sleep, if it has one; or -1 */
	bool started;
	bool impaired;
	bool yield_when_idle;
	atomic_bool stopping;
	_Atomic unsigned int contexts;
	unsigned int worker_count;
	struct uroce_worker *by_lcore[RTE_MAX_LCORE];
	struct uroce_worker workers[];
};

/* The calling thread's, or NULL. */
static inline struct uroce_worker *
uroce_worker_self(const struct uroce_engine *engine)
{
	unsigned int lcore = rte_lcore_id();

	return lcore < RTE_MAX_LCORE ? engine->by_lcore[lcore] : NULL;
}

/* As uroce_engine_create(), with that many more mbufs in its pool. */
struct uroce_engine *uroce_engine_create_with_spare(const struct uroce_engine_conf *conf,
						    unsigned int spare_buffers);

/* A whole pass. Returns the work done. */
unsigned int uroce_worker_poll(struct uroce_worker *worker);

/*
 * Whether there is somewhere for a new burst to go. While the peer is stalled, only frames that
 * stay on this device are built.
 */
static inline bool
uroce_worker_may_build(const struct uroce_worker *worker)
{
	return worker->handovers_waiting == 0 &&
	       (worker->to_wire.count == 0 || worker->lane->transport.wire_stalled);
}

/* At the start of a pass, once `stall_check_ns` has come. */
void uroce_worker_look_for_stalls(struct uroce_worker *worker, uint64_t now_ns);

/* For a suspended batch, which may be building a burst: gives the worker other buffers meanwhile.
 */
void uroce_worker_set_buffers_aside(struct uroce_worker *worker, struct uroce_tx_buffers *aside);
void uroce_worker_restore_buffers(struct uroce_worker *worker,
				  const struct uroce_tx_buffers *aside);
void uroce_worker_free_buffers(struct uroce_worker *worker);

void uroce_log_line(uint32_t level, const char *line);

/* The first half of a pass: doorbells and a burst out. Returns the work done. */
unsigned int uroce_worker_send(struct uroce_worker *worker);

/* Brings the lane up to date with the link. */
static inline void
uroce_worker_follow_link(struct uroce_worker *worker)
{
	struct uroce_port *port = worker->engine->port;
	uint32_t epoch = uroce_port_enter(port, worker->index);

	if (unlikely(epoch != worker->link_epoch)) {
		worker->link_epoch = epoch;
		worker->link_up = worker->has_queue && (epoch & 1);
		if (port->link_mbps != 0)
			worker->lane->transport.tuning.link_mbps = port->link_mbps;
		uroce_lane_set_link(worker->lane, epoch & 1, port->mtu);
	}
}

/*
 * Runs `run` on the worker, for a thread that is none. False if the worker has not got to it in a
 * second, or the engine is stopping; it is then never run.
 */
bool uroce_worker_ask(struct uroce_worker *worker, uroce_errand_fn *run, void *arg);

/* The transport's `on_failure`, whose owner is the worker. */
void uroce_worker_log_failure(void *owner, const struct uroce_qp *qp);

/* Runs what waits in `call`. */
void uroce_worker_serve_call(struct uroce_worker *worker);

#endif
