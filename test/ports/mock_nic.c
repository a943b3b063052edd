/* SPDX-License-Identifier: BSD-3-Clause */

#include "mock_nic.h"

#include <arpa/inet.h>
#include <rte_flow.h>
#include <rte_timer.h>
#include <stdarg.h>

#include "drivers/check.h"
#include "drivers/netdev.h"

struct mock_nic mock_nic = {.driver = "net_mock", .kernel_driver = "vfio-pci", .mbps = 10000};

static struct {
	bool probed, started;
	struct rte_timer watchdog;
	struct {
		rte_eth_dev_cb_fn call;
		void *arg;
	} on[RTE_ETH_EVENT_MAX];
} device;

static uroce_printf(1) void log_call(const char *format, ...)
{
	size_t len = strlen(mock_nic.calls);
	va_list args;

	if (len != 0)
		len += snprintf(mock_nic.calls + len, sizeof(mock_nic.calls) - len, "; ");
	va_start(args, format);
	vsnprintf(mock_nic.calls + len, sizeof(mock_nic.calls) - len, format, args);
	va_end(args);
}

void
mock_nic_raise(enum rte_eth_event_type event)
{
	if (device.on[event].call != NULL)
		device.on[event].call(0, event, device.on[event].arg, NULL);
}

static void
check_health(struct rte_timer *timer, void *arg)
{
	if (mock_nic.dead)
		mock_nic_raise(RTE_ETH_EVENT_INTR_RESET);
}

static uint16_t
no_frames(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
/* The compiler holds each mock to the type of the function that it replaces. */
#define MOCK(type, name, ...) \
	__typeof__(name) __real_##name, __wrap_##name; \
	type __wrap_##name(__VA_ARGS__)
#define SUCCEEDS(name, ...) \
	MOCK(int, name, __VA_ARGS__) \
	{ \
		return 0; \
	}

/* clang-format off */
SUCCEEDS(uroce_require_port, const char *spec)
SUCCEEDS(rte_dev_remove, struct rte_device *dev)
SUCCEEDS(rte_eth_dev_close, uint16_t id)
SUCCEEDS(rte_eth_dev_socket_id, uint16_t id)
SUCCEEDS(rte_eth_dev_adjust_nb_rx_tx_desc, uint16_t id, uint16_t *rx, uint16_t *tx)
SUCCEEDS(rte_eth_rx_queue_setup, uint16_t id, uint16_t queue, uint16_t ring, unsigned int socket,
	 const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
SUCCEEDS(rte_eth_tx_queue_setup, uint16_t id, uint16_t queue, uint16_t ring, unsigned int socket,
	 const struct rte_eth_txconf *conf)
SUCCEEDS(rte_eth_macaddr_get, uint16_t id, struct rte_ether_addr *mac)
SUCCEEDS(rte_eth_allmulticast_enable, uint16_t id)
SUCCEEDS(rte_eth_dev_flow_ctrl_get, uint16_t id, struct rte_eth_fc_conf *conf)
/* clang-format on */

MOCK(struct uroce_file_text, uroce_kernel_driver, const char *bus, const char *name)
{
	struct uroce_file_text driver;

	snprintf(driver.text, sizeof(driver.text), "%s", mock_nic.kernel_driver);
	return driver;
}

/* The kernel has all of the port's addresses. */
MOCK(int, uroce_netdev_open, struct uroce_port *port, const char *name)
{
	if (mock_nic.kernel_mtu == 0)
		return __real_uroce_netdev_open(port, name);
	port->netdev = malloc(sizeof(*port->netdev));
	*port->netdev = (struct uroce_netdev){.name = "eth0", .membership = -1};
	for (uint32_t i = 0; i < port->address_count; i++)
		port->addresses[i].interface = 1;
	return 0;
}

MOCK(struct uroce_link, uroce_netdev_read_link, struct uroce_port *port)
{
	return mock_nic.kernel_mtu == 0 ? __real_uroce_netdev_read_link(port)
					: (struct uroce_link){true, mock_nic.kernel_mtu};
}

MOCK(int, rte_eal_init, int argc, char **argv)
{
	if (!mock_nic.eal_refuses)
		return __real_rte_eal_init(argc, argv);
	*mock_nic.devargs = '\0';
	for (int i = 0, len = 0; i < argc && len < (int)sizeof(mock_nic.devargs); i++)
		len += snprintf(mock_nic.devargs + len, sizeof(mock_nic.devargs) - len, "%s ",
				argv[i]);
	return -1;
}

MOCK(int, rte_eal_hotplug_add, const char *bus, const char *name, const char *devargs)
{
	snprintf(mock_nic.devargs, sizeof(mock_nic.devargs), "%s", devargs);
	rte_eth_fp_ops[0].rx_pkt_burst = rte_eth_fp_ops[0].tx_pkt_burst = no_frames;
	device.probed = true;
	return 0;
}

MOCK(uint64_t, rte_eth_find_next_owned_by, uint16_t id, const uint64_t owner)
{
	return id == 0 && device.probed ? 0 : RTE_MAX_ETHPORTS;
}

MOCK(const char *, rte_dev_name, const struct rte_device *dev)
{
	return uroce_port_name(MOCK_PORT);
}

MOCK(int, rte_eth_dev_info_get, uint16_t id, struct rte_eth_dev_info *info)
{
	*info = (struct rte_eth_dev_info){.driver_name = mock_nic.driver,
					  .if_index = mock_nic.kernel_mtu != 0,
					  .max_mtu = 9978,
					  .dev_flags = &mock_nic.flags,
					  .max_rx_queues = RTE_MAX(mock_nic.queues, 1),
					  .max_tx_queues = RTE_MAX(mock_nic.queues, 1),
					  .flow_type_rss_offloads =
						  mock_nic.queues != 0 ? UINT64_MAX : 0,
					  .rx_offload_capa = mock_nic.rx_offloads};
	return 0;
}

MOCK(int, rte_eth_dev_configure, uint16_t id, uint16_t rx_queues, uint16_t tx_queues,
     const struct rte_eth_conf *conf)
{
	log_call("configure %u", conf->rxmode.mtu);
	mock_nic.conf = *conf;
	return conf->rxmode.offloads & ~mock_nic.rx_offloads ? -EINVAL : 0;
}

MOCK(int, rte_eth_dev_set_mtu, uint16_t id, uint16_t mtu)
{
	log_call("set_mtu %u", mtu);
	return mock_nic.set_mtu_result;
}

MOCK(int, rte_eth_dev_get_mtu, uint16_t id, uint16_t *mtu)
{
	*mtu = mock_nic.conf.rxmode.mtu;
	return 0;
}

MOCK(int, rte_eth_dev_vlan_filter, uint16_t id, uint16_t vlan, int on)
{
	log_call("%s %u", on ? "vlan" : "no vlan", vlan);
	return mock_nic.conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER
		       ? mock_nic.vlan_filter_result
		       : -ENOSYS;
}

MOCK(int, rte_eth_dev_priority_flow_ctrl_set, uint16_t id, struct rte_eth_pfc_conf *conf)
{
	log_call("pfc %u", conf->priority);
	return mock_nic.pfc_result;
}

MOCK(int, rte_eth_dev_start, uint16_t id)
{
	log_call("start");
	device.started = true;
	if (strcmp(mock_nic.driver, "net_ena") != 0)
		return 0;
	rte_timer_subsystem_init();
	rte_timer_init(&device.watchdog);
	return rte_timer_reset(&device.watchdog, rte_get_timer_hz() / 100, PERIODICAL,
			       rte_lcore_id(), check_health, NULL);
}

MOCK(int, rte_eth_dev_stop, uint16_t id)
{
	if (device.started && strcmp(mock_nic.driver, "net_ena") == 0)
		rte_timer_stop_sync(&device.watchdog);
	device.started = device.probed = false;
	return 0;
}

MOCK(int, rte_eth_link_get_nowait, uint16_t id, struct rte_eth_link *link)
{
	uint32_t mbps = mock_nic.mbps;

	*link = (struct rte_eth_link){.link_speed = mbps, .link_status = mbps != 0};
	return 0;
}

MOCK(int, rte_eth_dev_callback_register, uint16_t id, enum rte_eth_event_type event,
     rte_eth_dev_cb_fn call, void *arg)
{
	device.on[event].call = call;
	device.on[event].arg = arg;
	mock_nic.callbacks++;
	return 0;
}

MOCK(int, rte_eth_dev_callback_unregister, uint16_t id, enum rte_eth_event_type event,
     rte_eth_dev_cb_fn call, void *arg)
{
	if (device.on[event].call == call && device.on[event].arg == arg) {
		device.on[event].call = NULL;
		mock_nic.callbacks--;
	}
	return 0;
}

MOCK(int, rte_flow_isolate, uint16_t id, int set, struct rte_flow_error *error)
{
	log_call("isolate %d", set);
	return 0;
}

MOCK(struct rte_flow *, rte_flow_create, uint16_t id, const struct rte_flow_attr *attr,
     const struct rte_flow_item pattern[], const struct rte_flow_action actions[],
     struct rte_flow_error *error)
{
	char vlan[16] = "", dest[64] = "", qpn[16] = "", action[16] = "";
	unsigned int udp = 0;

	for (; pattern->type != RTE_FLOW_ITEM_TYPE_END; pattern++) {
		const struct rte_flow_item_vlan *tag = pattern->spec;
		const struct rte_flow_item_ipv4 *ip = pattern->spec, *mask = pattern->mask;
		const struct rte_flow_item_udp *ports = pattern->spec;

		if (pattern->type == RTE_FLOW_ITEM_TYPE_VLAN)
			snprintf(vlan, sizeof(vlan), " vlan %u",
				 rte_be_to_cpu_16(tag->hdr.vlan_tci));
		else if (pattern->type == RTE_FLOW_ITEM_TYPE_IPV4 && ip != NULL)
			snprintf(dest, sizeof(dest), "%s/%d",
				 inet_ntoa((struct in_addr){ip->hdr.dst_addr}),
				 __builtin_popcount(mask->hdr.dst_addr));
		else if (pattern->type == RTE_FLOW_ITEM_TYPE_UDP)
			udp = rte_be_to_cpu_16(ports->hdr.dst_port);
#if __has_include(<rte_ib.h>)
		else if (pattern->type == RTE_FLOW_ITEM_TYPE_IB_BTH)
			snprintf(qpn, sizeof(qpn), " qpn %u/%u",
				 ((const struct rte_ib_bth *)pattern->spec)->dst_qp[2],
				 ((const struct rte_ib_bth *)pattern->mask)->dst_qp[2]);
#endif
	}
	if (*qpn != '\0' && (attr->group == 0 || !mock_nic.matches_bth))
		return NULL;
	if (actions->type != RTE_FLOW_ACTION_TYPE_QUEUE)
		snprintf(action, sizeof(action), " %s",
			 actions->type == RTE_FLOW_ACTION_TYPE_RSS ? "rss" : "jump");
	else if (*qpn != '\0')
		snprintf(action, sizeof(action), " to %u", *(const uint16_t *)actions->conf);
	log_call("%s%s %s:%u%s%s", attr->group == 0 ? "flow" : "then", vlan, dest, udp, qpn,
		 action);
	return (struct rte_flow *)&device;
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
