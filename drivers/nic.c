/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * pci:ADDRESS and auxiliary:NAME, a NIC that DPDK drives. One on vfio-pci is all ours, and gets a
 * tap. mlx5 keeps its kernel interface, and gives us only RoCE.
 */
#include "drivers/nic.h"

#include <rte_dev.h>
#include <sched.h>

#include "drivers/check.h"
#include "drivers/isolate.h"
#include "drivers/netdev.h"
#include "drivers/nic_timers.h"
#include "drivers/tap.h"
#include "drivers/vf.h"

#define RING 1024
#define MAX_LINK_MTU (UROCE_PORT_BUFFER - UROCE_ETH_LEN - 2 * UROCE_VLAN_LEN - RTE_ETHER_CRC_LEN)
/* Each QP has a source port of its own. */
#define RSS_TYPES (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define PAUSE_QUANTA 0x680

/* After each of these the ethdev passes nothing until it has been set up again. */
static const enum rte_eth_event_type fatal_events[] = {
	RTE_ETH_EVENT_INTR_RESET, RTE_ETH_EVENT_INTR_RMV, RTE_ETH_EVENT_RECOVERY_FAILED};

/*
 * On a physical function in switchdev mode, mlx5 by default sends all of the E-Switch's traffic to
 * a table of its own, even when it is isolated. That may bypass what Open vSwitch has offloaded.
 */
int
uroce_nic_devargs(const char *bus, const char *name, struct uroce_devargs *devargs)
{
	const char *given = name + strcspn(name, ",");
	bool spare_eswitch = strstr(given, ",dv_esw_en=") == NULL &&
			     strcmp(uroce_kernel_driver(bus, name).text, "mlx5_core") == 0;

	if ((size_t)snprintf(devargs->text, sizeof(devargs->text), "%s%s",
			     spare_eswitch ? "dv_esw_en=0" : "",
			     given + (!spare_eswitch && *given == ',')) >= sizeof(devargs->text))
		return uroce_fail(EINVAL, "a NIC's arguments come to fewer than %zu bytes",
				  sizeof(devargs->text));
	return 0;
}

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
	struct uroce_devargs devargs;

	if (uroce_nic_devargs(bus, name, &devargs) != 0)
		return EINVAL;
	/* A program that starts EAL itself need not have named the NIC. */
	if (find_port(port, device.text) ||
	    (rte_eal_hotplug_add(bus, device.text, devargs.text) == 0 &&
	     find_port(port, device.text)))
		return 0;
	return uroce_fail(ENODEV,
			  "DPDK has no port for %s: its driver may not be installed (Debian's "
			  "are in librte-meta-net), or another process has the NIC. To see why, "
			  "add: -- --log-level '*:info'",
			  device.text);
}

static void
set_pfc(struct uroce_port *port, const char *driver, uint8_t priority)
{
	struct rte_eth_pfc_conf pfc = {.priority = priority};
	int result = rte_eth_dev_flow_ctrl_get(port->id, &pfc.fc);
	char outcome[128] = "has turned PFC on, but with DCB off no class may be lossless";

	/* The driver's own thresholds suit its buffer. */
	pfc.fc.mode = RTE_ETH_FC_FULL;
	pfc.fc.pause_time = PAUSE_QUANTA;
	if (result == 0)
		result = rte_eth_dev_priority_flow_ctrl_set(port->id, &pfc);
	if (result != 0)
		snprintf(outcome, sizeof(outcome), "cannot set PFC (%s)", strerror(-result));
	/* Even success proves little: a driver maps priorities by DCB's table, which is not set. */
	uroce_port_add_notice(
		port,
		"%s %s. Have the switch offer it by DCBX to the NIC's firmware, or use "
		"af_packet with: dcb pfc set dev INTERFACE prio-pfc %u:on",
		driver, outcome, priority);
}

/* On EAL's interrupt thread, or that of the NIC's timers. */
static int
on_fatal_event(uint16_t id, enum rte_eth_event_type event, void *port, void *unused)
{
	uroce_port_fail(port, "the NIC %s: start uroce again",
			event == RTE_ETH_EVENT_INTR_RMV ? "was removed"
			: event == RTE_ETH_EVENT_INTR_RESET
				? "was reset, or its driver wants it to be"
				: "did not recover from an error");
	return 0;
}

/* A NIC that keeps its kernel interface needs no filter, because the flow rules name the VLANs. */
static bool
needs_vlan_filter(const struct uroce_port *port, const struct rte_eth_dev_info *info)
{
	if (port->netdev != NULL || !(info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER))
		return false;
	for (uint32_t i = 0; i < port->address_count; i++)
		if (port->addresses[i].vlan != 0)
			return true;
	return false;
}

/* virtio-net and some VFs drop the VLANs that they were not told of, even with the filter off. */
static void
add_vlans(struct uroce_port *port, const char *driver)
{
	/* A frame that is tagged only for its priority has the ID 0. Many NICs pass it unasked. */
	rte_eth_dev_vlan_filter(port->id, 0, 1);
	for (uint32_t i = 0; i < port->address_count; i++) {
		uint16_t vlan = port->addresses[i].vlan;
		uint32_t first = 0;
		int result;

		while (port->addresses[first].vlan != vlan)
			first++;
		if (vlan != 0 && first == i &&
		    (result = rte_eth_dev_vlan_filter(port->id, vlan, 1)) != 0)
			uroce_port_add_notice(
				port,
				"%s cannot add VLAN %u to its filter (%s), and may receive "
				"nothing on it; if it is a VF, have the host allow it",
				driver, vlan, strerror(-result));
	}
}

static int
configure(struct uroce_port *port, const struct rte_eth_dev_info *info, uint32_t link_mtu)
{
	struct rte_eth_conf conf = {
		.rxmode.mtu = link_mtu,
		.rx_adv_conf.rss_conf.rss_hf = info->flow_type_rss_offloads & RSS_TYPES,
		.intr_conf.rmv = (*info->dev_flags & RTE_ETH_DEV_INTR_RMV) != 0};

	port->queues = conf.rx_adv_conf.rss_conf.rss_hf == 0
			       ? 1
			       : UROCE_MIN(port->max_queues,
					   UROCE_MIN(info->max_rx_queues, info->max_tx_queues));
	conf.rxmode.mq_mode = port->queues > 1 ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
	/* Some NICs round a buffer's size down to a power of two. The engine joins the pieces. */
	if (link_mtu > UROCE_MAX_MTU / 2)
		conf.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
	if (needs_vlan_filter(port, info))
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	if (link_mtu > info->max_mtu)
		return uroce_fail(EINVAL, "%s takes a link MTU of at most %u", info->driver_name,
				  info->max_mtu);
	return uroce_port_configure(port, &conf, RING);
}

/* Some drivers, such as ENA's, tell the device of the MTU only here. */
static int
set_mtu(struct uroce_port *port, const char *driver, uint32_t link_mtu)
{
	int error = -rte_eth_dev_set_mtu(port->id, link_mtu);

	if (error == 0 || error == ENOTSUP)
		return 0;
	return uroce_fail(
		error,
		"%s refuses a link MTU of %u (%s): give a lower --link-mtu, or if it is a "
		"VF, raise the MTU on the host",
		driver, link_mtu, strerror(error));
}

static int
start(struct uroce_port *port, const char *driver)
{
	struct uroce_nic_timers *timers = NULL;
	int error = 0;

	for (size_t i = 0; error == 0 && i < RTE_DIM(fatal_events); i++)
		error = -rte_eth_dev_callback_register(port->id, fatal_events[i], on_fatal_event,
						       port);
	if (error == 0)
		error = strcmp(driver, "net_ena") == 0 ? -uroce_nic_timers_start(&timers, port->id)
						       : -rte_eth_dev_start(port->id);
	port->state = timers;
	return error == 0 ? 0 : uroce_fail(error, "%s does not start: %s", driver, strerror(error));
}

static int
share_with_kernel(struct uroce_port *port, const struct rte_eth_dev_info *info,
		  const struct uroce_engine_conf *conf)
{
	char name[IF_NAMESIZE] = "";
	int error;

	if_indextoname(info->if_index, name);
	if (conf->link_mtu != 0 || conf->tap != NULL)
		return uroce_fail(EINVAL,
				  "this NIC keeps its interface %s, so it has no tap, and 'ip "
				  "link' sets its MTU",
				  name);
	error = uroce_netdev_open(port, name);
	for (uint32_t i = 0; error == 0 && i < port->address_count; i++)
		if (port->addresses[i].interface == 0)
			error = uroce_fail(EADDRNOTAVAIL,
					   "the kernel answers ARP for this NIC, and must have the "
					   "address; run: ip address add %s/LEN dev %s",
					   uroce_gid_text(&port->addresses[i].gid).text, name);
	/*
	 * mlx5 writes the configured MTU to the kernel's interface, and never restores it. So it
	 * gets the kernel's own, however large. The engine drops a frame that no buffer holds.
	 */
	if (error != 0 || (error = uroce_isolate(port)) != 0 ||
	    (error = configure(port, info, uroce_netdev_read_link(port).mtu)) != 0 ||
	    (error = start(port, info->driver_name)) != 0)
		return error;
	return uroce_isolate_take_roce(port, info->flow_type_rss_offloads & RSS_TYPES);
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
	if ((error = configure(port, info, link_mtu)) != 0 ||
	    (error = set_mtu(port, info->driver_name, link_mtu)) != 0 ||
	    (error = start(port, info->driver_name)) != 0)
		return error;
	if (needs_vlan_filter(port, info))
		add_vlans(port, info->driver_name);
	if (rte_eth_allmulticast_enable(port->id) != 0)
		uroce_port_add_notice(
			port,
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
	uroce_nic_timers_stop(port->state);
	for (size_t i = 0; i < RTE_DIM(fatal_events); i++)
		while (rte_eth_dev_callback_unregister(port->id, fatal_events[i], on_fatal_event,
						       port) == -EAGAIN)
			sched_yield();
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
	else
		error = share_with_kernel(port, &info, conf);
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
nic_rx_fill(struct uroce_port *port, uint16_t queue)
{
	int waiting = rte_eth_rx_queue_count(port->id, queue);

	return waiting > 0 ? (double)waiting / port->rx_ring : 0;
}

/* A VLAN stays in the filter when its tenant goes, since others may use it too. */
static int
nic_filter_vf(struct uroce_port *port, const struct uroce_vf_addresses *vf, bool is_ours)
{
	struct rte_ether_addr mac;

	if (port->netdev != NULL)
		return uroce_fail(EOPNOTSUPP,
				  "%s leaves ARP to the kernel, and so can have no tenants: use "
				  "af_xdp:%s, or give each a sub-function",
				  port->netdev->name, port->netdev->name);
	memcpy(mac.addr_bytes, vf->mac, UROCE_MAC_LEN);
	if (!is_ours)
		return -rte_eth_dev_mac_addr_remove(port->id, &mac);
	for (uint32_t i = 0; i < vf->count; i++)
		if (vf->addresses[i].vlan != 0)
			rte_eth_dev_vlan_filter(port->id, vf->addresses[i].vlan, 1);
	if (rte_eth_dev_mac_addr_add(port->id, &mac, 0) == 0 ||
	    rte_eth_promiscuous_enable(port->id) == 0)
		return 0;
	return uroce_fail(ENOSPC, "the NIC takes no other MAC address; if it is a VF, have the "
				  "host trust it");
}

const struct uroce_driver uroce_driver_pci = {
	.kind = "pci",
	.open = nic_open,
	.close = nic_close,
	.read_link = nic_read_link,
	.check = uroce_check_pci,
	.filter_vf = nic_filter_vf,
	.rx_fill = nic_rx_fill,
	.is_hardware = true,
};

const struct uroce_driver uroce_driver_auxiliary = {
	.kind = "auxiliary",
	.open = nic_open,
	.close = nic_close,
	.read_link = nic_read_link,
	.check = uroce_check_auxiliary,
	.filter_vf = nic_filter_vf,
	.rx_fill = nic_rx_fill,
	.is_hardware = true,
};
