/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * pci:ADDRESS and auxiliary:NAME, a NIC that DPDK drives. One on vfio-pci is all ours, and gets a
 * tap. mlx5 keeps its kernel interface, and gives us only RoCE.
 */
#include <rte_dev.h>

#include "drivers/checkup.h"
#include "drivers/isolate.h"
#include "drivers/netdev.h"
#include "drivers/tap.h"

#define RING 1024
#define MAX_LINK_MTU (UROCE_PORT_BUFFER - UROCE_ETH_LEN - 2 * UROCE_VLAN_LEN - RTE_ETHER_CRC_LEN)
/* Each QP has a source port of its own. */
#define RSS_TYPES (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define PAUSE_QUANTA 0x680

static bool
find_port(struct uroce_port *port, const char *device)
{
	RTE_ETH_FOREACH_DEV(port->id) {
		struct rte_eth_dev_info info;

		if (rte_eth_dev_info_get(port->id, &info) == 0 &&
		    strcmp(rte_dev_name(info.device), device) == 0 &&
		    !(*info.dev_flags & RTE_ETH_DEV_REPRESENTOR))
			return true;
	}
	return false;
}

static int
probe(struct uroce_port *port, const char *bus, const char *name)
{
	struct uroce_device_name device = uroce_device_name(bus, name);
	const char *arguments = name + strcspn(name, ",");

	/* A program that starts EAL itself need not have named the NIC. */
	if (find_port(port, device.text) ||
	    (rte_eal_hotplug_add(bus, device.text, arguments + (*arguments == ',')) == 0 &&
	     find_port(port, device.text)))
		return 0;
	return uroce_fail(ENODEV,
			  "DPDK has no port for %s: its driver may not be installed, or another "
			  "process has the NIC. To see why, add: -- --log-level '*:info'",
			  device.text);
}

static int
share_with_kernel(struct uroce_port *port, unsigned int interface,
		  const struct uroce_engine_conf *conf)
{
	char name[IF_NAMESIZE] = "";
	int error;

	if_indextoname(interface, name);
	if (conf->link_mtu != 0 || conf->tap != NULL)
		return uroce_fail(EINVAL,
				  "this NIC keeps its interface %s, so it has no tap, and 'ip "
				  "link' sets its MTU",
				  name);
	error = uroce_netdev_open(port, name);
	for (uint32_t i = 0; error == 0 && i < port->address_count; i++)
		if (uroce_netdev_of(port->netdev, &port->addresses[i]) == 0)
			error = uroce_fail(EADDRNOTAVAIL,
					   "the kernel answers ARP for this NIC, and must have the "
					   "address; run: ip address add %s/LEN dev %s",
					   uroce_gid_text(&port->addresses[i].gid).text, name);
	return error != 0 ? error : uroce_isolate(port);
}

static void
set_pfc(struct uroce_port *port, const char *driver, uint8_t priority)
{
	struct rte_eth_pfc_conf pfc = {.priority = priority};
	int result = rte_eth_dev_flow_ctrl_get(port->id, &pfc.fc);

	/* The driver's own thresholds suit its buffer. */
	pfc.fc.mode = RTE_ETH_FC_FULL;
	pfc.fc.pause_time = PAUSE_QUANTA;
	if (result == 0)
		result = rte_eth_dev_priority_flow_ctrl_set(port->id, &pfc);
	if (result != 0)
		uroce_port_remark(
			port,
			"%s cannot set PFC (%s). Have the switch offer it by DCBX to the NIC's "
			"firmware, or use af_xdp with: dcb pfc set dev INTERFACE prio-pfc %u:on",
			driver, strerror(-result), priority);
}

static int
start(struct uroce_port *port, const struct rte_eth_dev_info *info, uint32_t link_mtu)
{
	struct rte_eth_conf conf = {.rxmode.mtu = link_mtu,
				    .rx_adv_conf.rss_conf.rss_hf =
					    info->flow_type_rss_offloads & RSS_TYPES};
	int result;

	port->queues = conf.rx_adv_conf.rss_conf.rss_hf == 0
			       ? 1
			       : UROCE_MIN(port->max_queues,
					   UROCE_MIN(info->max_rx_queues, info->max_tx_queues));
	conf.rxmode.mq_mode = port->queues > 1 ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
	/* Some NICs round a buffer's size down to a power of two. The engine joins the pieces. */
	if (link_mtu > UROCE_MAX_MTU / 2)
		conf.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
	if (link_mtu > info->max_mtu)
		return uroce_fail(EINVAL, "%s takes a link MTU of at most %u", info->driver_name,
				  info->max_mtu);
	result = uroce_port_configure(port, &conf, RING);
	if (result != 0)
		return result;
	result = -rte_eth_dev_start(port->id);
	if (result != 0)
		return uroce_fail(result, "%s does not start: %s", info->driver_name,
				  strerror(result));
	return port->netdev != NULL
		       ? uroce_isolate_take_roce(port, conf.rx_adv_conf.rss_conf.rss_hf)
		       : 0;
}

static int
take_over(struct uroce_port *port, const struct rte_eth_dev_info *info,
	  const struct uroce_engine_conf *conf)
{
	uint32_t link_mtu =
		conf->link_mtu != 0 ? UROCE_MIN(conf->link_mtu, MAX_LINK_MTU) : RTE_ETHER_MTU;
	int error;

	if (port->address_count == 0)
		return uroce_fail(EINVAL,
				  "a NIC on vfio-pci needs an address: give --ip ADDRESS/LEN");
	rte_eth_macaddr_get(port->id, (struct rte_ether_addr *)port->mac);
	error = start(port, info, link_mtu);
	if (error != 0)
		return error;
	if (rte_eth_allmulticast_enable(port->id) != 0)
		uroce_port_remark(port,
				  "%s passes no multicast, which IPv6 needs; if it is a VF, have "
				  "the host trust it",
				  info->driver_name);
	if (conf->pfc)
		set_pfc(port, info->driver_name, conf->priority);
	if (conf->tap != NULL && strcmp(conf->tap, "none") == 0)
		return 0;
	return uroce_tap_open(port, conf->tap != NULL ? conf->tap : "uroce%d", link_mtu,
			      conf->gateways);
}

static void
nic_close(struct uroce_port *port)
{
	struct rte_eth_dev_info info;

	rte_eth_dev_stop(port->id);
	if (rte_eth_dev_info_get(port->id, &info) == 0 && rte_eth_dev_close(port->id) == 0)
		rte_dev_remove(info.device);
}

static int
nic_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	struct rte_eth_dev_info info;
	int error = probe(port, uroce_port_driver(conf->port)->kind, name);

	if (error != 0)
		return error;
	if (rte_eth_dev_info_get(port->id, &info) != 0)
		error = uroce_fail(EIO, "the NIC's driver does not describe it");
	else if (info.if_index == 0)
		error = take_over(port, &info, conf);
	else if ((error = share_with_kernel(port, info.if_index, conf)) == 0)
		error = start(port, &info,
			      UROCE_MIN(uroce_netdev_read_link(port).mtu, MAX_LINK_MTU));
	if (error != 0)
		nic_close(port);
	return error;
}

static struct uroce_link
nic_read_link(struct uroce_port *port)
{
	struct rte_eth_link link = {0};
	uint16_t mtu = RTE_ETHER_MTU;

	if (port->netdev != NULL)
		return uroce_netdev_read_link(port);
	rte_eth_dev_get_mtu(port->id, &mtu);
	if (rte_eth_link_get_nowait(port->id, &link) != 0 || !link.link_status)
		return (struct uroce_link){.mtu = mtu};
	return (struct uroce_link){
		true, mtu, link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? link.link_speed : 0};
}

static double
nic_backlog(struct uroce_port *port, uint16_t queue)
{
	int waiting = rte_eth_rx_queue_count(port->id, queue);

	return waiting > 0 ? (double)waiting / port->rx_ring : 0;
}

const struct uroce_driver uroce_driver_pci = {
	.kind = "pci",
	.open = nic_open,
	.close = nic_close,
	.read_link = nic_read_link,
	.check = uroce_check_pci,
	.backlog = nic_backlog,
	.is_hardware = true,
};

const struct uroce_driver uroce_driver_auxiliary = {
	.kind = "auxiliary",
	.open = nic_open,
	.close = nic_close,
	.read_link = nic_read_link,
	.check = uroce_check_auxiliary,
	.backlog = nic_backlog,
	.is_hardware = true,
};
