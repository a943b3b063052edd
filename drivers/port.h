/* SPDX-License-Identifier: BSD-3-Clause */

/* A DPDK port as the engine needs it. Each kind has a driver, for its set-up and its quirks. */

#ifndef UROCE_DRIVERS_PORT_H
#define UROCE_DRIVERS_PORT_H

#include <rte_ethdev.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "base/limits.h"
#include "wire/gid.h"

#define UROCE_PORT_RING 256
#define UROCE_PORT_BUFFER 4352 /* holds UROCE_MAX_FRAME */

struct uroce_port;

struct uroce_driver {
	const char *kind;
	/* Sets `id`, `queues` and `mtu`. `name` may be empty. Returns 0, or an errno with a reason.
	 */
	int (*open)(struct uroce_port *port, const char *name);
	void (*close)(struct uroce_port *port);
	/* As `resolve` in struct uroce_device_conf. */
	int (*resolve)(struct uroce_port *port, const union ibv_gid *dest,
		       uint8_t mac[UROCE_MAC_LEN]);
};

struct uroce_port {
	/* Counts changes of the link, and so is odd while it is up. */
	_Atomic uint32_t link_epoch;
	uint16_t id;
	uint16_t queues; /* pairs; 0 when there is no wire */
	uint16_t max_queues;
	uint32_t mtu; /* the largest path MTU */
	uint8_t mac[UROCE_MAC_LEN];
	const struct uroce_driver *driver;
	struct rte_mempool *pool;
	void *state; /* the driver's */
	/* The latest epoch that each queue's lcore has seen. It makes no burst in an even one. */
	struct {
		alignas(RTE_CACHE_LINE_SIZE) _Atomic uint32_t epoch;
	} seen[UROCE_MAX_LANES];
};

extern const struct uroce_driver uroce_driver_local;
extern const struct uroce_driver uroce_driver_memif;

/* The driver of KIND[:NAME], with the kind in any case. NULL, with a reason. */
const struct uroce_driver *uroce_port_driver(const char *spec);

/*
 * Opens KIND[:NAME] with at most `max_queues` queue pairs, and a pool of `buffers` mbufs for it.
 * `gid` is its first address. Returns NULL, with a reason.
 */
struct uroce_port *uroce_port_open(const char *spec, const union ibv_gid *gid, uint16_t max_queues,
				   unsigned int buffers);

/* No lcore polls it any more, and every mbuf has been freed. */
void uroce_port_close(struct uroce_port *port);

/* For drivers: configures the ethdev and its queues. */
int uroce_port_configure(struct uroce_port *port);

/* For drivers: where no ARP is spoken, a MAC address is 02:00 and the end of the IP address. */
void uroce_port_derive_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN]);

static inline bool
uroce_port_is_up(struct uroce_port *port)
{
	return atomic_load_explicit(&port->link_epoch, memory_order_acquire) & 1;
}

/* A queue's lcore calls this before its bursts, and makes them only if it returns true. */
static inline bool
uroce_port_enter(struct uroce_port *port, uint16_t queue)
{
	uint32_t epoch = atomic_load_explicit(&port->link_epoch, memory_order_acquire);

	/* Tells the driver's thread that this lcore's earlier bursts are over. */
	if (unlikely(epoch != atomic_load_explicit(&port->seen[queue].epoch, memory_order_relaxed)))
		atomic_store_explicit(&port->seen[queue].epoch, epoch, memory_order_release);
	return epoch & 1;
}

#endif
