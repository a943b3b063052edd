/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/port.h"

#include <rte_errno.h>
#include <rte_mbuf.h>
#include <stdlib.h>

#include "base/error.h"

#define POOL_CACHE 256

static const struct uroce_driver *const drivers[] = {&uroce_driver_memif, &uroce_driver_local};

const struct uroce_driver *
uroce_port_driver(const char *spec)
{
	size_t kind_len = strcspn(spec, ":");
	for (size_t i = 0; i < RTE_DIM(drivers); i++)
		if (strlen(drivers[i]->kind) == kind_len &&
		    strncasecmp(drivers[i]->kind, spec, kind_len) == 0)
			return drivers[i];
	return uroce_fail_null(EINVAL, "'%.*s' is not a kind of port: use memif[:NAME] or local",
			       (int)kind_len, spec);
}

static struct rte_mempool *
create_pool(unsigned int buffers)
{
	static _Atomic unsigned int serial;
	/* Every lcore may hold one and a half caches. */
	unsigned int count = buffers + (rte_lcore_count() + 1) * 2 * POOL_CACHE;
	char name[RTE_MEMPOOL_NAMESIZE];
	struct rte_mempool *pool;

	snprintf(name, sizeof(name), "uroce%u", serial++);
	pool = rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0,
				       RTE_PKTMBUF_HEADROOM + UROCE_PORT_BUFFER,
				       (int)rte_socket_id());
	if (pool == NULL)
		return uroce_fail_null(
			ENOMEM, "cannot make %u packet buffers (%s): give EAL more memory with -m",
			count, rte_strerror(rte_errno));
	return pool;
}

struct uroce_port *
uroce_port_open(const char *spec, const union ibv_gid *gid, uint16_t max_queues,
		unsigned int buffers)
{
	size_t kind_len = strcspn(spec, ":");
	const struct uroce_driver *driver = uroce_port_driver(spec);
	struct uroce_port *port;
	int error;

	if (driver == NULL)
		return NULL;
	port = aligned_alloc(alignof(struct uroce_port), sizeof(*port));
	if (port == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a port");
	*port = (struct uroce_port){
		.driver = driver, .max_queues = max_queues, .pool = create_pool(buffers)};
	uroce_port_derive_mac(gid, port->mac);
	error = port->pool != NULL ? driver->open(port, spec + kind_len + (spec[kind_len] == ':'))
				   : ENOMEM;
	if (error == 0)
		return port;
	rte_mempool_free(port->pool);
	free(port);
	errno = error;
	return NULL;
}

void
uroce_port_close(struct uroce_port *port)
{
	if (port->driver->close != NULL)
		port->driver->close(port);
	rte_mempool_free(port->pool);
	free(port);
}

int
uroce_port_configure(struct uroce_port *port)
{
	unsigned int socket = rte_socket_id();
	int result = rte_eth_dev_configure(port->id, port->queues, port->queues,
					   &(struct rte_eth_conf){0});

	for (uint16_t queue = 0; result == 0 && queue < port->queues; queue++) {
		result = rte_eth_rx_queue_setup(port->id, queue, UROCE_PORT_RING, socket, NULL,
						port->pool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(port->id, queue, UROCE_PORT_RING, socket,
							NULL);
	}
	if (result != 0)
		return uroce_fail(-result, "cannot set up the %s port: %s", port->driver->kind,
				  rte_strerror(-result));
	return 0;
}

void
uroce_port_derive_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN])
{
	uroce_put16(mac, 0x0200);
	memcpy(mac + 2, gid->raw + UROCE_GID_IPV4_AT, 4);
}
