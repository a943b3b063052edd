/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/port.h"

#include <ctype.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "drivers/netdev.h"
#include "drivers/slow_path.h"

#define MAX_LINK_NAME 64
#define POOL_CACHE 256
#define FLUSH_WAITS 100
#define FLUSH_WAIT_US 1000

static const struct uroce_driver *const drivers[] = {
	&uroce_driver_local, &uroce_driver_ring,      &uroce_driver_memif,
	&uroce_driver_shm,   &uroce_driver_af_packet, &uroce_driver_af_xdp,
	&uroce_driver_pci,   &uroce_driver_auxiliary};

const struct uroce_driver *
uroce_port_driver(const char *spec)
{
	size_t kind_len = strcspn(spec, ":");

	for (size_t i = 0; i < RTE_DIM(drivers); i++)
		if (strlen(drivers[i]->kind) == kind_len &&
		    strncasecmp(drivers[i]->kind, spec, kind_len) == 0)
			return drivers[i];
	return uroce_fail_null(EINVAL,
			       "'%.*s' is not a kind of port: use local, ring[:NAME], "
			       "shm[:NAME], memif[:NAME], af_xdp:INTERFACE, "
			       "af_packet:INTERFACE, pci:ADDRESS or auxiliary:NAME",
			       (int)kind_len, spec);
}

const char *
uroce_port_name(const char *spec)
{
	spec += strcspn(spec, ":");
	return spec + (*spec == ':');
}

int
uroce_port_parse_link_name(struct uroce_port *port, const char *kind, const char *text,
			   const char *prefix, char socket_name[UROCE_PORT_SOCKET_NAME])
{
	int len = (int)strcspn(text, ",");
	unsigned long queues = 1;
	char *end = (char *)text + len;

	if (strncmp(end, ",queues=", strlen(",queues=")) == 0 &&
	    isdigit((unsigned char)end[strlen(",queues=")]))
		queues = strtoul(end + strlen(",queues="), &end, 10);
	if (*end != '\0' || len > MAX_LINK_NAME)
		return uroce_fail(EINVAL,
				  "%s:%s is not %s:NAME[,queues=N], with a name of up to %d bytes",
				  kind, text, kind, MAX_LINK_NAME);
	if (queues < 1 || queues > port->max_queues)
		return uroce_fail(EINVAL, "%s has 1 to %u queues here, one for each lcore, not %lu",
				  kind, port->max_queues, queues);
	port->queues = queues;
	snprintf(socket_name, UROCE_PORT_SOCKET_NAME, "%s/%u/%.*s", prefix, geteuid(), len, text);
	return 0;
}

struct rte_mempool *
uroce_pool_create(unsigned int buffers, int socket)
{
	static _Atomic unsigned int serial;
	/* Every lcore may hold one and a half caches. */
	unsigned int count = buffers + (rte_lcore_count() + 1) * 2 * POOL_CACHE;
	char name[RTE_MEMPOOL_NAMESIZE];
	struct rte_mempool *pool;

	snprintf(name, sizeof(name), "uroce%u", serial++);
	pool = rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0,
				       RTE_PKTMBUF_HEADROOM + UROCE_PORT_BUFFER, socket);
	if (pool == NULL)
		uroce_set_error(ENOMEM,
				"cannot make %u packet buffers (%s): give EAL more memory with -m, "
				"or more hugepages",
				count, rte_strerror(rte_errno));
	return pool;
}

static int
create_pool(struct uroce_port *port, int socket)
{
	return (port->pool = uroce_pool_create(port->buffers, socket)) != NULL ? 0 : ENOMEM;
}

int
uroce_port_resolve_derived(struct uroce_port *port, const union ibv_gid *dest,
			   uint8_t mac[UROCE_MAC_LEN])
{
	uroce_gid_derive_mac(dest, mac);
	return 0;
}

static int
open_driver(struct uroce_port *port, const struct uroce_driver *driver, const char *name,
	    const struct uroce_engine_conf *conf)
{
	const char *addresses = conf->addresses != NULL || driver->read_link != NULL
					? conf->addresses
					: "127.0.0.1";
	int error;

	if (addresses != NULL &&
	    uroce_addresses_parse(addresses, port->addresses, &port->address_count) != 0)
		return EINVAL;
	if (!driver->is_hardware && (conf->link_mtu != 0 || conf->tap != NULL))
		return uroce_fail(
			EINVAL,
			"only a NIC on vfio-pci takes a link MTU or a tap, and the port is %s",
			driver->kind);
	uroce_gid_derive_mac(&port->addresses[0].gid, port->mac);
	if (driver->read_link != NULL)
		port->buffers += 2 * UROCE_SLOW_RING;
	error = driver->open(port, name, conf);
	if (error != 0)
		return error;
	port->driver = driver;
	if (port->pool == NULL && create_pool(port, (int)rte_socket_id()) != 0)
		return ENOMEM;
	if (conf->pfc && port->netdev != NULL)
		uroce_port_add_notice(
			port,
			"PFC is the kernel's to set here: dcb pfc set dev %s prio-pfc %u:on%s",
			port->netdev->name, conf->priority,
			driver == &uroce_driver_af_xdp
				? ". AF_XDP sends on fixed queues, which may be outside that "
				  "priority's class; af_packet lets the kernel choose"
				: "");
	else if (conf->pfc && !driver->is_hardware)
		uroce_port_add_notice(port,
				      "a %s port has no PFC, and needs none: it loses nothing",
				      driver->kind);
	return driver->read_link != NULL ? uroce_slow_path_open(port, conf->gateways) : 0;
}

static struct uroce_port *
open_port(const struct uroce_engine_conf *conf, uint16_t max_queues, unsigned int buffers,
	  bool for_switch)
{
	const char *spec = conf->port != NULL ? conf->port : "local";
	const struct uroce_driver *driver = uroce_port_driver(spec);
	struct uroce_port *port;
	int error;

	if (driver == NULL)
		return NULL;
	port = aligned_alloc(alignof(struct uroce_port), sizeof(*port));
	if (port == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a port");
	*port = (struct uroce_port){.mtu = UROCE_MAX_MTU,
				    .max_mtu = UROCE_MAX_MTU,
				    .max_queues = max_queues,
				    .buffers = buffers,
				    .for_switch = for_switch,
				    .priority = conf->priority,
				    .tap = -1};
	error = open_driver(port, driver, uroce_port_name(spec), conf);
	if (error == 0)
		return port;
	uroce_port_close(port);
	errno = error;
	return NULL;
}

struct uroce_port *
uroce_port_open(const struct uroce_engine_conf *conf, uint16_t max_queues, unsigned int buffers)
{
	return open_port(conf, max_queues, buffers, false);
}

struct uroce_port *
uroce_port_open_for_switch(const char *spec, unsigned int buffers)
{
	return open_port(&(struct uroce_engine_conf){.port = spec}, 1, buffers, true);
}

/* Closing a socket discards what it has not sent, such as the last ACKs. */
static void
flush_all(struct uroce_port *port)
{
	int waits = 0;

	for (uint16_t queue = 0; queue < port->queues; queue++)
		while (uroce_port_has_unsent(port, queue) && waits++ < FLUSH_WAITS) {
			usleep(FLUSH_WAIT_US);
			uroce_port_flush(port, queue);
		}
}

void
uroce_port_close(struct uroce_port *port)
{
	if (port->driver != NULL)
		flush_all(port);
	uroce_slow_path_close(port);
	if (port->driver != NULL && port->driver->close != NULL)
		port->driver->close(port);
	uroce_netdev_close(port->netdev);
	if (port->tap >= 0)
		close(port->tap);
	rte_mempool_free(port->pool);
	free(port);
}

int
uroce_port_resolve(struct uroce_port *port, const struct uroce_address *source,
		   const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN])
{
	unsigned int interface = source->interface;

	if (port->driver->resolve != NULL)
		return port->driver->resolve(port, dest, mac);
	if (uroce_port_has_failed(port))
		return uroce_fail(ENODEV, "%s", uroce_port_failure(port));
	if (!uroce_port_is_up(port))
		return uroce_fail(EINPROGRESS, "the link is down: check the cable, or 'ip link'");
	return interface != 0 ? uroce_netdev_resolve(interface, &source->gid, dest, mac)
			      : uroce_slow_path_resolve(port, source, dest, mac);
}

struct uroce_port_counters
uroce_port_count(struct uroce_port *port)
{
	struct uroce_port_counters *counters = &port->counters;
	struct rte_eth_stats stats;

	if (port->driver->count != NULL) {
		port->driver->count(port, counters);
		counters->rx_discards = port->rx_discards;
		counters->tx_errors = port->tx_errors;
	} else if (port->driver->is_hardware && rte_eth_stats_get(port->id, &stats) == 0) {
		/* Not rx_nombuf: it counts attempts, and the frames wait in the queue. */
		*counters = (struct uroce_port_counters){stats.imissed, stats.ierrors, 0,
							 stats.oerrors};
	}
	return *counters;
}

int
uroce_port_configure(struct uroce_port *port, const struct rte_eth_conf *conf, uint16_t ring)
{
	/* Buffers and rings go on the NIC's NUMA node. */
	int socket = rte_eth_dev_socket_id(port->id) >= 0 ? rte_eth_dev_socket_id(port->id)
							  : (int)rte_socket_id();
	uint16_t rx_ring = ring, tx_ring = ring;
	int result = rte_eth_dev_configure(port->id, port->queues, port->queues, conf);

	if (result == 0)
		result = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx_ring, &tx_ring);
	port->rx_ring = rx_ring;
	port->buffers += port->queues * (rx_ring + tx_ring);
	if (result == 0 && create_pool(port, socket) != 0)
		return ENOMEM;
	for (uint16_t queue = 0; result == 0 && queue < port->queues; queue++) {
		result = rte_eth_rx_queue_setup(port->id, queue, rx_ring, socket, NULL, port->pool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(port->id, queue, tx_ring, socket, NULL);
	}
	return result == 0 ? 0
			   : uroce_fail(-result, "DPDK cannot set the port up: %s",
					rte_strerror(-result));
}

void
uroce_port_add_notice(struct uroce_port *port, const char *format, ...)
{
	size_t len = strlen(port->notice);
	va_list args;

	if (len != 0 && len < sizeof(port->notice) - 1)
		port->notice[len++] = '\n';
	va_start(args, format);
	vsnprintf(port->notice + len, sizeof(port->notice) - len, format, args);
	va_end(args);
}

void
uroce_port_fail(struct uroce_port *port, const char *format, ...)
{
	va_list args;

	if (atomic_exchange(&port->failing, true))
		return;
	va_start(args, format);
	vsnprintf(port->failure, sizeof(port->failure), format, args);
	va_end(args);
	/* Pairs with the acquire in uroce_port_has_failed(). */
	atomic_store_explicit(&port->failed, true, memory_order_release);
}

struct rte_mbuf *
uroce_port_copy_in(struct uroce_port *port, const void *frame, uint32_t len)
{
	struct rte_mbuf *mbuf = len <= UROCE_PORT_BUFFER ? rte_pktmbuf_alloc(port->pool) : NULL;

	if (mbuf != NULL) {
		mbuf->pkt_len = mbuf->data_len = len;
		memcpy(rte_pktmbuf_mtod(mbuf, void *), frame, len);
	}
	return mbuf;
}

uint32_t
uroce_path_mtu(uint32_t link_mtu)
{
	uint32_t mtu = UROCE_MAX_MTU;

	while (mtu > 256 && mtu + UROCE_LINK_OVERHEAD > link_mtu)
		mtu /= 2;
	return mtu;
}
