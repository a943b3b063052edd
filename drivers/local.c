/* SPDX-License-Identifier: BSD-3-Clause */

/* A port with no link: its QPs reach one another, and nothing else. */
#include "drivers/local.h"

#include "device/device.h"

static int
local_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	if (*name != '\0')
		return uroce_fail(EINVAL, "a local port takes no name, but was given '%s'", name);
	atomic_store(&port->link_epoch, 1);
	return 0;
}

static int
local_resolve(struct uroce_port *port, const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_route_refuse_remote(dest);
}

static uint16_t
local_receive(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	struct uroce_local_link *link = port->state;
	struct uroce_frame frames[UROCE_BURST];
	uint16_t received;

	/* Most passes receive nothing, and should not pay for a burst of mbufs. */
	if (!link->poll(link) || rte_pktmbuf_alloc_bulk(port->pool, mbufs, count) != 0)
		return 0;
	for (uint16_t i = 0; i < count; i++)
		frames[i].data = rte_pktmbuf_mtod(mbufs[i], uint8_t *);
	received = link->receive(link, frames, count);
	for (uint16_t i = 0; i < received; i++)
		mbufs[i]->pkt_len = mbufs[i]->data_len = frames[i].len;
	rte_pktmbuf_free_bulk(mbufs + received, count - received);
	return received;
}

static uint16_t
local_transmit(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	struct uroce_local_link *link = port->state;
	struct uroce_frame frames[UROCE_BURST];

	count = RTE_MIN(count, UROCE_BURST);
	for (uint16_t i = 0; i < count; i++)
		frames[i] = (struct uroce_frame){rte_pktmbuf_mtod(mbufs[i], uint8_t *),
						 mbufs[i]->data_len};
	link->send(link, frames, count);
	rte_pktmbuf_free_bulk(mbufs, count);
	return count;
}

const struct uroce_driver uroce_driver_local = {.kind = "local",
						.open = local_open,
						.resolve = local_resolve,
						.wakes_lcore = true,
						.can_follow_kernel = true,
						.receive = local_receive,
						.transmit = local_transmit};

void
uroce_local_port_attach(struct uroce_port *port, struct uroce_local_link *link)
{
	port->state = link;
	port->queues = 1;
}
