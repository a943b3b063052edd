/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The embedded engine: an RDMA NIC inside a DPDK program.
 *
 * An engine owns one port and runs on one or more lcores. Each context is opened on one of them,
 * which then does all of its work. An lcore either runs the engine's own loop, or belongs to the
 * program, which calls uroce_engine_poll() from a loop of its own. Errors are as in uroce.h.
 */

#ifndef UROCE_ENGINE_H
#define UROCE_ENGINE_H

#include <stdbool.h>
#include <stddef.h>

#include <uroce.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCE_MAX_DSCP 63
#define UROCE_MAX_PRIORITY 7

struct uroce_engine;

/** Zero is a good value for every field. */
struct uroce_engine_conf {
	/**
	 * KIND[:NAME], as in doc/ports.md: "local" (the default), whose QPs reach only one another;
	 * "ring:NAME", "memif:NAME", "af_xdp:INTERFACE", "af_packet:INTERFACE", "pci:ADDRESS" or
	 * "auxiliary:NAME".
	 */
	const char *port;
	/**
	 * The GID table: ADDRESS[/LEN][,vlan=ID][,v1], several apart by spaces. By default a kernel
	 * interface's own, and on "local" and memif 127.0.0.1.
	 */
	const char *addresses;

	/**
	 * The lcores to run on; by default the calling thread alone. The caller's own is left for
	 * it to poll. On the others, which must be idle, the engine launches its loop.
	 */
	const unsigned int *lcores;
	unsigned int lcore_count;
	/** Launch nothing: the program calls uroce_engine_poll() on every one of the lcores. */
	bool polled_by_program;
	/** A pass that finds no work yields the CPU. For lcores that share one. */
	bool yield_when_idle;

	/** Answer a resumed READ with First or Only, as qib does, instead of Middle or Last. */
	bool restart_resumed_reads;

	/** For tests: the chance, from 0 to 1, of each fault for every frame sent. */
	double loss, reorder, duplicate, corrupt;
	uint64_t fault_seed;
	/** For tests: a pcap file to record frames in, as sent (before faults) and as received. */
	const char *pcap;

	/** Routers for the addresses that the kernel does not have, apart by spaces. */
	const char *gateways;
	/** For a NIC on vfio-pci: the tap that gets its other traffic, or "none"; its MTU (1500).
	 */
	const char *tap;
	uint32_t link_mtu;
	/** For address vectors whose traffic class, or service level, is 0. */
	uint8_t dscp, priority;
	/** Asks the NIC for priority flow control on `priority`. See uroce_engine_notice(). */
	bool pfc;

	/**
	 * Congestion control and loss recovery, as in doc/congestion.md: NAME=VALUE, several apart
	 * by spaces, such as "cc=connectx rpg_ai_rate=10". By default DCQCN, with the paper's
	 * settings.
	 */
	const char *tuning;

	/** For experiments: every frame sent is held back for this long. */
	uint32_t delay_us;

	/** No thread for 'uroce stat' and 'uroce capture', and nothing in DPDK's telemetry. */
	bool unmonitored;
};

/**
 * Starts DPDK for a program that has no other use for it: no hugepages, no PCI devices, no files.
 * `lcores` is the value of EAL's --lcores, such as "0@2,1@3"; NULL makes the calling thread the
 * only lcore, and leaves it free to move. A DPDK program calls rte_eal_init() instead.
 */
int uroce_eal_init(const char *lcores);

/**
 * The same for a given port: it fails with the remedy if the host is not ready for that, and a NIC
 * gets hugepages. `options` are more words for EAL, ending with NULL; or NULL.
 */
int uroce_eal_init_for(const char *port, const char *lcores, char *const *options);

struct uroce_engine *uroce_engine_create_sized(const struct uroce_engine_conf *conf, size_t size);

/** Opens the port and starts the lcores. A memif link comes up later, when its peer is there. */
static inline struct uroce_engine *
uroce_engine_create(const struct uroce_engine_conf *conf)
{
	return uroce_engine_create_sized(conf, sizeof(*conf));
}

/** What was asked of the port and could not be done, a line each, with remedies; or "". */
const char *uroce_engine_notice(const struct uroce_engine *engine);

/**
 * Fails with EBUSY, and does nothing, while contexts are open. The program has stopped polling.
 * Any other error is from writing the pcap file; the engine is then gone all the same.
 */
int uroce_engine_destroy(struct uroce_engine *engine);

/**
 * Opens a context on the engine's lcore number `index`, counted in `lcores` from 0.
 *
 * Control calls on the context run at once on that lcore's own thread. From another thread they
 * wait for its next pass, and fail with ETIMEDOUT if there is none in five seconds.
 */
struct ibv_context *uroce_engine_open(struct uroce_engine *engine, unsigned int index);

/**
 * Makes one pass for the calling lcore: doorbells, a burst out, a burst in and timers. Between
 * calls nothing is received and no timer fires. Returns 0 if there was nothing to do, or if the
 * engine does not run on this lcore.
 */
unsigned int uroce_engine_poll(struct uroce_engine *engine);

#ifdef __cplusplus
}
#endif

#endif
