/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The embedded engine: an RDMA NIC inside a DPDK program.
 *
 * An engine owns one port, and runs on one or more lcores. Each context is opened on one of those
 * lcores, which then does all of the context's work. An lcore works in passes: each sends a burst
 * of frames, receives a burst, and fires timers. Either the engine launches its own loop of passes
 * on an lcore, or the program makes them, by calling uroce_engine_poll() from a loop of its own.
 *
 * Errors are as in uroce.h: a call that fails sets errno, and uroce_last_error() gives the reason.
 */

#ifndef UROCE_ENGINE_H
#define UROCE_ENGINE_H

#include <stdbool.h>
#include <stddef.h>

#include <uroce.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The highest value of uroce_engine_conf::dscp. */
#define UROCE_MAX_DSCP 63
/** The highest value of uroce_engine_conf::priority. */
#define UROCE_MAX_PRIORITY 7

/** An engine. Its members are private. */
struct uroce_engine;

/**
 * An engine's settings. Zero, or NULL, chooses the default for every member. The engine keeps no
 * pointer to this structure or its strings.
 */
struct uroce_engine_conf {
	/**
	 * The port, as KIND[:NAME]. The default is "local", whose QPs reach only one another. The
	 * others are "ring:NAME", "shm:NAME", "memif:NAME", "af_xdp:INTERFACE",
	 * "af_packet:INTERFACE", "pci:ADDRESS" and "auxiliary:NAME". doc/ports.md describes them.
	 */
	const char *port;
	/**
	 * The GID table. Each entry is ADDRESS[/LEN][,vlan=ID][,v1], and spaces separate them. The
	 * default is the addresses of the kernel's interface, or 127.0.0.1 on "local", ring, shm
	 * and memif. A NIC on vfio-pci has no default.
	 */
	const char *addresses;

	/**
	 * The ids of the lcores to run on. The default is the calling thread alone. If the caller's
	 * own lcore is among them, the caller must poll it. The engine launches its loop on the
	 * others, which must be idle worker lcores.
	 */
	const unsigned int *lcores;
	/** How many ids `lcores` has; at most 16. */
	unsigned int lcore_count;
	/** Launch nothing: the program calls uroce_engine_poll() on every one of the lcores. */
	bool polled_by_program;
	/** Yield the CPU after a pass that finds no work. Use it if lcores share a CPU. */
	bool yield_when_idle;

	/**
	 * When a requester asks again for the rest of a READ, start the response with First or
	 * Only, as qib does. The default is Middle or Last.
	 */
	bool restart_resumed_reads;

	/**
	 * For tests: the chance, from 0 to 1, that a frame which is sent is lost. On a real
	 * network, frames that are received are lost with the same chance.
	 */
	double loss;
	/** For tests: the chance that a frame which is sent is overtaken by the next. */
	double reorder;
	/** For tests: the chance that a frame is sent twice. */
	double duplicate;
	/** For tests: the chance that a frame is sent with one bit flipped. */
	double corrupt;
	/** The seed of the random numbers that choose those faults. */
	uint64_t fault_seed;
	/**
	 * For tests: the path of a pcap file to write. It gets every RoCE frame that is received,
	 * and every one that is sent, as it was before any fault. The lcores wait for the writes.
	 */
	const char *pcap;

	/** The routers for addresses that the kernel does not have, separated by spaces. */
	const char *gateways;
	/**
	 * For a NIC on vfio-pci: the name of the tap interface that gets the traffic that is not
	 * RoCE, or "none". The default is the first free one of uroce0, uroce1 and so on.
	 */
	const char *tap;
	/** For a NIC on vfio-pci: the link's MTU. The default is 1500. */
	uint32_t link_mtu;
	/** The DSCP for address vectors whose traffic class is 0. */
	uint8_t dscp;
	/** The Ethernet priority for address vectors whose service level is 0. */
	uint8_t priority;
	/** Ask the NIC for priority flow control on `priority`. See uroce_engine_notice(). */
	bool pfc;

	/**
	 * Settings for congestion control and loss recovery. Each is NAME=VALUE, and spaces
	 * separate them, as in "cc=connectx rpg_ai_rate=10". The default is DCQCN, with the values
	 * of its paper. doc/congestion.md describes them.
	 */
	const char *tuning;

	/** For experiments: delay every frame that is sent by this many microseconds. */
	uint32_t delay_us;

	/**
	 * Start no thread for 'uroce stat' and 'uroce capture', and stay out of DPDK's telemetry.
	 */
	bool unmonitored;
};

/**
 * Starts DPDK for a program that has no other use for it. DPDK then uses no hugepages, PCI devices
 * or files. A program that does use DPDK calls rte_eal_init() instead.
 *
 * @param lcores
 *   The value of EAL's `--lcores`, such as `0@2,1@3`. NULL makes the calling thread the only lcore,
 *   and does not pin it to a CPU.
 * @return
 *   0, or an errno:
 *   - EALREADY: DPDK has been started already.
 *   - EINVAL: EAL did not start.
 * @par Threads
 *   Call it once in a process. The calling thread becomes DPDK's main lcore. It changes the
 *   environment for a moment, so no other thread may be using that.
 */
int uroce_eal_init(const char *lcores);

/**
 * Starts DPDK as uroce_eal_init() does, but with what a given port needs. For a NIC, that is
 * hugepages and access to the device.
 *
 * @param port
 *   As uroce_engine_conf::port, but not NULL.
 * @param lcores
 *   As for uroce_eal_init().
 * @param options
 *   More arguments for EAL, ending with NULL; or NULL for none.
 * @return
 *   0, or an errno:
 *   - EALREADY: DPDK has been started already.
 *   - ENODEV: the host is not ready for that port. The reason gives the remedy.
 *   - EINVAL: the kind of port is unknown, the arguments are too many or too long, or EAL did not
 *     start.
 * @par Threads
 *   As for uroce_eal_init().
 */
int uroce_eal_init_for(const char *port, const char *lcores, char *const *options);

/**
 * What uroce_engine_create() calls; use that instead. The size lets a program run with a later
 * library, whose settings have more members.
 *
 * @param conf
 *   The settings.
 * @param size
 *   The size of struct uroce_engine_conf when the program was built.
 * @return
 *   As uroce_engine_create().
 * @par Threads
 *   As for uroce_engine_create().
 */
struct uroce_engine *uroce_engine_create_sized(const struct uroce_engine_conf *conf, size_t size);

/**
 * Creates an engine: opens its port, and launches its lcores. On a real network this waits up to
 * five seconds for the link. A memif link comes up later, when its peer has started too.
 *
 * @param conf
 *   The settings.
 * @return
 *   The engine; or NULL, with errno set:
 *   - EINVAL: a setting is wrong, or the program was built for a later release.
 *   - ENODEV: DPDK has not been started, or it has no such port.
 *   - EBUSY: an lcore to launch is not idle, or the port is in use.
 *   - EADDRINUSE: another host, interface or program has one of the addresses.
 *   - ENOSPC: the caller is not an lcore, and DPDK has no lcore id left for it.
 *   - EPROTO: liburoce and liburoce-engine are from different releases.
 *   - ENOMEM: there is no memory, or none for packet buffers.
 *   - Any other: the errno of the system or DPDK, from opening the port or the pcap file.
 * @par Threads
 *   If lcores are to be launched, call it on DPDK's main lcore. Otherwise any thread may call.
 *   If `lcore_count` is 0, a caller that is not an lcore is registered as one.
 */
static inline struct uroce_engine *
uroce_engine_create(const struct uroce_engine_conf *conf)
{
	return uroce_engine_create_sized(conf, sizeof(*conf));
}

/**
 * Tells what was asked of the port and could not be done, although the port works.
 *
 * @param engine
 *   The engine.
 * @return
 *   A line for each such thing, with its remedy; or "" if there is none. It is valid until the
 *   engine is destroyed.
 * @par Threads
 *   Any thread may call.
 */
const char *uroce_engine_notice(const struct uroce_engine *engine);

/**
 * Destroys an engine. It stops the lcores that the engine launched, sends the frames that are still
 * waiting, and closes the port.
 *
 * @param engine
 *   The engine.
 * @return
 *   0, or an errno:
 *   - EBUSY: a context is still open. Nothing has been done.
 *   - Any other: the pcap file could not be written. The engine has been destroyed all the same.
 * @par Threads
 *   No other thread may be using the engine, so the program must have stopped polling it. If
 *   lcores were launched, call it on DPDK's main lcore.
 */
int uroce_engine_destroy(struct uroce_engine *engine);

/**
 * Opens a context on one of the engine's lcores. uroce_close_device() closes it.
 *
 * @param engine
 *   The engine.
 * @param index
 *   The lcore's place in uroce_engine_conf::lcores, from 0. This is not its id.
 * @return
 *   The context; or NULL, with errno set:
 *   - EINVAL: the engine has no lcore of that index.
 *   - ETIMEDOUT: the lcore has made no pass for five seconds.
 *   - ENOMEM, EMFILE or ENFILE: there is no memory, or no descriptor for the context's events.
 * @par Threads
 *   Any thread may call. On the lcore's own thread, this and every later control call on the
 *   context run at once. On another thread they wait for the lcore's next pass, and fail with
 *   ETIMEDOUT if there is none in five seconds.
 */
struct ibv_context *uroce_engine_open(struct uroce_engine *engine, unsigned int index);

/**
 * Makes one pass on the calling lcore: it takes the requests that have been posted, sends a burst,
 * receives a burst, and fires timers. Between two calls nothing is received, and no timer fires.
 *
 * @param engine
 *   The engine.
 * @return
 *   0 if there was nothing to do, or if the engine does not run on this lcore. Otherwise a rough
 *   count of the work done. It cannot fail.
 * @par Threads
 *   Each of the engine's lcores that it has not launched calls this for itself. They may do so at
 *   the same time.
 */
unsigned int uroce_engine_poll(struct uroce_engine *engine);

#ifdef __cplusplus
}
#endif

#endif
