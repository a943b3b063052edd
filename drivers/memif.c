/* SPDX-License-Identifier: BSD-3-Clause */

/* memif:NAME[,queues=N], shared-memory rings between two processes. Either may start first. */
#include <rte_dev.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "drivers/memif_relay.h"

struct memif {
	struct uroce_relay relay;
	char device[RTE_ETH_NAME_MAX_LEN];
};

static int
create_device(struct uroce_port *port, struct memif *memif)
{
	char args[256];
	uint64_t unique;
	int result;

	if (getrandom(&unique, sizeof(unique), 0) < 0)
		return uroce_fail(errno, "cannot name the memif device: %s", strerror(errno));
	snprintf(memif->device, sizeof(memif->device), "net_memif%08" PRIx32, (uint32_t)unique);
	snprintf(memif->relay.private_name, sizeof(memif->relay.private_name),
		 "uroce-driver/%016" PRIx64, unique);
	snprintf(args, sizeof(args), "role=%s,socket=%s,bsize=%d,rsize=%d",
		 memif->relay.server ? "server" : "client", memif->relay.private_name,
		 UROCE_PORT_BUFFER, __builtin_ctz(UROCE_PORT_RING));
	result = rte_eal_hotplug_add("vdev", memif->device, args);
	if (result != 0 || rte_eth_dev_get_port_by_name(memif->device, &port->id) != 0)
		return uroce_fail(
			ENODEV,
			"DPDK could not make a memif device: is its net_memif driver installed?");
	return 0;
}

static void
remove_device(struct uroce_port *port, const struct memif *memif)
{
	rte_eth_dev_stop(port->id);
	rte_eal_hotplug_remove("vdev", memif->device);
}

static int
start(struct uroce_port *port, struct memif *memif)
{
	int error = create_device(port, memif);

	if (error != 0)
		return error;
	error = uroce_port_configure(port, &(struct rte_eth_conf){0}, UROCE_PORT_RING);
	if (error == 0)
		error = uroce_relay_start(&memif->relay);
	if (error != 0)
		remove_device(port, memif);
	return error;
}

static int
memif_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	struct memif *memif = calloc(1, sizeof(*memif));
	int error;

	if (memif == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	port->state = memif;
	memif->relay.port = port;
	error = uroce_port_parse_link_name(port, "memif", name, "uroce", memif->relay.public_name);
	if (error == 0)
		error = uroce_relay_open(&memif->relay);
	if (error == 0 && (error = start(port, memif)) != 0)
		uroce_relay_close(&memif->relay);
	if (error != 0)
		free(memif);
	return error;
}

static void
memif_close(struct uroce_port *port)
{
	struct memif *memif = port->state;

	uroce_relay_close(&memif->relay);
	remove_device(port, memif);
	free(memif);
}

static bool
memif_has_unconsumed(struct uroce_port *port, uint16_t queue, uint32_t *consumed)
{
	const struct uroce_relay *relay = &((struct memif *)port->state)->relay;

	return uroce_memif_has_unconsumed(&relay->rings, relay->server, queue, consumed);
}

const struct uroce_driver uroce_driver_memif = {.kind = "memif",
						.has_unconsumed = memif_has_unconsumed,
						.open = memif_open,
						.close = memif_close,
						.resolve = uroce_port_resolve_derived};
