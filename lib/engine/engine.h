/* SPDX-License-Identifier: BSD-3-Clause */

/* The inside of an engine: a port, a device, and for each of the device's lanes an lcore. */

#ifndef UROCE_ENGINE_ENGINE_H
#define UROCE_ENGINE_ENGINE_H

#include <rte_cycles.h>

#include "drivers/port_wire.h"
#include "loop/loop.h"
#include "monitor/collector.h"
#include "uroce_engine.h"

/* One of DPDK's lcores, and the loop that it runs. */
struct uroce_engine_lcore {
	struct uroce_loop loop;
	struct uroce_engine *engine;
	unsigned int id;     /* as rte_lcore_id() gives it */
	bool launched;	     /* it runs the engine's own function, and not the program's */
	atomic_bool stopped; /* that function has returned */
	uint64_t logged_ns;  /* runs ahead of the clock, to limit the log's rate */
};

struct uroce_engine {
	uint64_t ns_per_cycle; /* of the TSC, with 32 bits of fraction */
	uint64_t first_cycle;
	bool yield_when_idle;
	struct uroce_engine_lcore *by_id[RTE_MAX_LCORE];

	struct uroce_port *port;
	struct uroce_port_wire *wires; /* by lane */
	struct uroce_device *device;
	struct uroce_capture *pcap; /* or NULL */
	char port_name[UROCE_PORT_NAME_SIZE];
	_Atomic unsigned int contexts; /* that are open */

	struct uroce_collector collector;
	struct uroce_monitor *monitor; /* or NULL */
	LIST_ENTRY(uroce_engine) telemetry_link;

	unsigned int lcore_count;
	struct uroce_engine_lcore lcores[]; /* by lane */
};

/* The settings that only the daemon has. */
struct uroce_engine_extras {
	unsigned int spare_buffers; /* more mbufs for the port's pool */
	uint32_t number, lab_hosts; /* as in struct uroce_device_conf */
	struct uroce_qos_conf qos;
};

struct uroce_engine *uroce_engine_create_with(const struct uroce_engine_conf *conf,
					      const struct uroce_engine_extras *extras);

/* As uroce_eal_init_for(). With no `lcores`, there is one for each port. */
int uroce_eal_init_for_ports(const char *const *ports, unsigned int count, const char *lcores,
			     char *const *options);

/* The calling thread's lcore, or NULL if the engine does not run on it. */
static inline struct uroce_engine_lcore *
uroce_engine_self(const struct uroce_engine *engine)
{
	unsigned int id = rte_lcore_id();

	return id < RTE_MAX_LCORE ? engine->by_id[id] : NULL;
}

/* The time for a pass. It is never 0, which the transport takes to mean "no time". */
static inline uint64_t
uroce_engine_now(const struct uroce_engine *engine)
{
	__extension__ typedef unsigned __int128 wide;

	return 1 +
	       (uint64_t)((wide)(rte_rdtsc() - engine->first_cycle) * engine->ns_per_cycle >> 32);
}

/* Makes one pass, on the lcore's own thread. Returns the work done. */
static inline unsigned int
uroce_engine_pass(struct uroce_engine_lcore *lcore)
{
	return uroce_port_wire_pass(&lcore->loop, uroce_engine_now(lcore->engine));
}

#endif
