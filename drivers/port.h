/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A port: what every kind has in common. Each kind has a driver, for its set-up and its quirks. The
 * loop reaches a port through port_wire.h.
 */

#ifndef UROCE_DRIVERS_PORT_H
#define UROCE_DRIVERS_PORT_H

#include <net/if.h>
#include <rte_ethdev.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/limits.h"
#include "loop/port_counters.h"
#include "uroce_engine.h"
#include "wire/gid.h"

/* The entries in each ring of a memif or ring port. */
#define UROCE_PORT_RING 256
#define UROCE_PORT_BUFFER 4352 /* holds UROCE_MAX_FRAME */
#define UROCE_PORT_MAX_SOCKETS 256
#define UROCE_PORT_SOCKET_NAME 100

struct uroce_checker;
struct uroce_port;
struct uroce_vf_addresses;

struct uroce_link {
	bool up;
	uint32_t mtu;	   /* of IP packets */
	uint32_t mbps;	   /* 0 if it is not known */
	bool is_coming_up; /* down, but it has a carrier */
};

typedef uint16_t uroce_burst_fn(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs,
				uint16_t count);

/*
 * The operations of one kind of port. `name` is what follows the colon in KIND:NAME, and may be
 * empty. Errors are errnos, with a reason.
 */
struct uroce_driver {
	const char *kind;
	/* Sets `queues`, and for an ethdev `id`. After a failure, close() is not called. */
	int (*open)(struct uroce_port *port, const char *name,
		    const struct uroce_engine_conf *conf);
	void (*close)(struct uroce_port *port);
	/*
	 * As `resolve` in struct uroce_device_conf. If NULL, the kernel or the slow path is asked.
	 */
	int (*resolve)(struct uroce_port *port, const union ibv_gid *dest,
		       uint8_t mac[UROCE_MAC_LEN]);

	/* These three are for a port on a real network. Such a port gets a slow path. */
	struct uroce_link (*read_link)(struct uroce_port *port);
	void (*check)(struct uroce_checker *checker, const char *name);
	/* How full a receive queue is, from 0 to 1. */
	double (*rx_fill)(struct uroce_port *port, uint16_t queue);
	/* For a lossless port: as has_unconsumed() in struct uroce_wire_ops. */
	bool (*has_unconsumed)(struct uroce_port *port, uint16_t queue, uint32_t *consumed);
	/*
	 * For follow.h: lets an address's frames in, or no longer. NULL if the port has no filter.
	 */
	int (*filter_address)(struct uroce_port *port, const struct uroce_address *address,
			      bool is_ours);
	/* For vf.h, on a real network: likewise for all of a tenant's frames, with its ARP. */
	int (*filter_vf)(struct uroce_port *port, const struct uroce_vf_addresses *vf,
			 bool is_ours);
	bool can_follow_kernel;
	bool wakes_lcore; /* a frame that arrives ends the daemon's sleep */
	bool is_hardware; /* EAL must be told of it, and needs hugepages */

	/*
	 * For a port that has no ethdev. They behave as rte_eth_rx_burst() and rte_eth_tx_burst().
	 */
	uroce_burst_fn *receive, *transmit;
	/* For sockets that take a frame before they can send it. See uroce_port_has_unsent(). */
	bool (*has_unsent)(struct uroce_port *port, uint16_t queue);
	void (*flush)(struct uroce_port *port, uint16_t queue);
	/* For such a port: updates the counters that the kernel keeps for its sockets. */
	void (*count)(struct uroce_port *port, struct uroce_port_counters *counters);
};

struct uroce_port {
	/*
	 * Counts the link's changes between down and up, so it is odd while the link is up. A
	 * change of only the MTU or the speed adds two. Those two fields are stored before the
	 * epoch that announces them.
	 */
	_Atomic uint32_t link_epoch;
	_Atomic uint32_t mtu;	    /* the largest path MTU */
	_Atomic uint32_t link_mbps; /* while the link is up; 0 if it is not known */
	uint16_t id;
	uint16_t queues; /* pairs; 0 when there is no wire */
	uint16_t max_queues;
	uint16_t rx_ring; /* the entries in each of an ethdev's receive queues */
	uint8_t mac[UROCE_MAC_LEN];
	const struct uroce_driver *driver;
	struct rte_mempool *pool;
	void *state; /* the driver's */
	struct uroce_slow_path *slow_path;
	struct rte_ring *slow_frames; /* for queue 0 to send; NULL with no slow path */

	unsigned int buffers; /* how many mbufs the pool needs */
	/* It takes every frame, and has no addresses. */
	bool for_switch;
	bool takes_pfc;	  /* the lane pauses its classes for such frames */
	uint8_t priority; /* for frames that have no tag */
	uint32_t max_mtu;
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	struct uroce_netdev *netdev; /* the kernel's interface on the same wire, or NULL */
	int tap; /* for other traffic, where there is no such interface; or -1 */
	/*
	 * On a port of sockets, a frame for queue N % `queues` signals number N of these. The last
	 * is the slow path's, which signals its own frames and each change of the link.
	 */
	unsigned int wake_count;
	int wake_fds[UROCE_PORT_MAX_SOCKETS + 1];
	char notice[4 * UROCE_REASON_SIZE]; /* what was asked for and could not be done */
	/* The first thread to set `failing` writes `failure`, and then sets `failed`. */
	_Atomic bool failing, failed;
	char failure[UROCE_REASON_SIZE];

	struct uroce_port_counters counters;	 /* as uroce_port_count() last read them */
	_Atomic uint64_t rx_discards, tx_errors; /* of a port of sockets; any lcore adds to them */

	/*
	 * The latest epoch that each queue's lcore has seen. An lcore makes no burst in an even
	 * epoch, so a driver can tell from this when it is safe to tear the link down.
	 */
	struct {
		alignas(RTE_CACHE_LINE_SIZE) _Atomic uint32_t epoch;
	} seen[UROCE_MAX_LANES];
};

extern const struct uroce_driver uroce_driver_local, uroce_driver_ring, uroce_driver_memif,
	uroce_driver_shm, uroce_driver_af_packet, uroce_driver_af_xdp, uroce_driver_pci,
	uroce_driver_auxiliary;

/*
 * The driver of KIND[:NAME]; the kind's case is ignored. Returns NULL, with a reason, if there is
 * none.
 */
const struct uroce_driver *uroce_port_driver(const char *spec);
const char *uroce_port_name(const char *spec);

/*
 * Opens a port with at most `max_queues` queue pairs. Its pool has `buffers` mbufs beyond those
 * that the port itself needs. Returns NULL, with a reason, if it fails.
 */
struct uroce_port *uroce_port_open(const struct uroce_engine_conf *conf, uint16_t max_queues,
				   unsigned int buffers);

/* The same with one queue that takes every frame. Only memif and af_packet can be opened so. */
struct uroce_port *uroce_port_open_for_switch(const char *spec, unsigned int buffers);

/* Call it once no lcore polls the port, and every mbuf has been freed. */
void uroce_port_close(struct uroce_port *port);

/* As `resolve` in struct uroce_device_conf. Any thread may call. */
int uroce_port_resolve(struct uroce_port *port, const struct uroce_address *source,
		       const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

/* The counters since the port was opened. Any thread may call, but only one at a time. */
struct uroce_port_counters uroce_port_count(struct uroce_port *port);

/*
 * For drivers of a link between two processes: reads NAME[,queues=N], sets `queues`, and makes the
 * name of the abstract socket on which the two meet.
 */
int uroce_port_parse_link_name(struct uroce_port *port, const char *kind, const char *text,
			       const char *prefix, char socket_name[UROCE_PORT_SOCKET_NAME]);

/* For drivers: configures the ethdev, its pool, and queues of `ring` entries. */
int uroce_port_configure(struct uroce_port *port, const struct rte_eth_conf *conf, uint16_t ring);

/* For drivers: the `resolve` of a port where no ARP is spoken. See uroce_gid_derive_mac(). */
int uroce_port_resolve_derived(struct uroce_port *port, const union ibv_gid *dest,
			       uint8_t mac[UROCE_MAC_LEN]);

/*
 * For drivers: a pool with `buffers` mbufs beyond its caches. Returns NULL, with a reason, if it
 * fails.
 */
struct rte_mempool *uroce_pool_create(unsigned int buffers, int socket);

/* For drivers: adds a line to `notice`. */
uroce_printf(2) void uroce_port_add_notice(struct uroce_port *port, const char *format, ...);

/*
 * For drivers with a slow path: declares that the port will not work until it is reopened. Any
 * thread may call, and the first reason is kept. The slow path then logs it, takes the link down,
 * and signals one of `wake_fds`.
 */
uroce_printf(2) void uroce_port_fail(struct uroce_port *port, const char *format, ...);

/* For drivers: a copy of a frame in a new mbuf; NULL if there is none, or it does not fit. */
struct rte_mbuf *uroce_port_copy_in(struct uroce_port *port, const void *frame, uint32_t len);

/* The largest path MTU that a link carries. */
uint32_t uroce_path_mtu(uint32_t link_mtu);

/* Whether the port is on a real network, which has other traffic and may lose frames. */
static inline bool
uroce_port_is_network(const struct uroce_port *port)
{
	return port->slow_path != NULL;
}

static inline bool
uroce_port_is_up(struct uroce_port *port)
{
	return atomic_load_explicit(&port->link_epoch, memory_order_acquire) & 1;
}

/* Whether the port has failed for good. Any thread may call. */
static inline bool
uroce_port_has_failed(struct uroce_port *port)
{
	return atomic_load_explicit(&port->failed, memory_order_acquire);
}

/* Why it has, or NULL if it has not. The text lasts until the port is closed. */
static inline const char *
uroce_port_failure(struct uroce_port *port)
{
	return uroce_port_has_failed(port) ? port->failure : NULL;
}

/*
 * Returns the link's epoch. A queue's lcore calls this before its bursts, and makes them only if
 * the epoch is odd.
 */
static inline uint32_t
uroce_port_enter(struct uroce_port *port, uint16_t queue)
{
	uint32_t epoch = atomic_load_explicit(&port->link_epoch, memory_order_acquire);

	/* Tells the driver's thread that this lcore's earlier bursts are over. */
	if (unlikely(epoch != atomic_load_explicit(&port->seen[queue].epoch, memory_order_relaxed)))
		atomic_store_explicit(&port->seen[queue].epoch, epoch, memory_order_release);
	return epoch;
}

static inline uint16_t
uroce_port_receive(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	uroce_burst_fn *receive = port->driver->receive;

	return likely(receive == NULL) ? rte_eth_rx_burst(port->id, queue, mbufs, count)
				       : receive(port, queue, mbufs, count);
}

static inline uint16_t
uroce_port_transmit(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs,
		    uint16_t count)
{
	uroce_burst_fn *transmit = port->driver->transmit;

	return likely(transmit == NULL) ? rte_eth_tx_burst(port->id, queue, mbufs, count)
					: transmit(port, queue, mbufs, count);
}

/*
 * Whether the port has accepted frames that will leave only during further calls on the queue. No
 * descriptor signals when there is room for them, so the lcore must not sleep for long while this
 * is true. Only the queue's lcore may ask.
 */
static inline bool
uroce_port_has_unsent(struct uroce_port *port, uint16_t queue)
{
	return port->driver->has_unsent != NULL && queue < port->queues && uroce_port_is_up(port) &&
	       port->driver->has_unsent(port, queue);
}

/* Sends as many of those frames as the link takes now. Every burst, in or out, does so too. */
static inline void
uroce_port_flush(struct uroce_port *port, uint16_t queue)
{
	if (uroce_port_has_unsent(port, queue))
		port->driver->flush(port, queue);
}

#endif
