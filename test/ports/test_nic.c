/* SPDX-License-Identifier: BSD-3-Clause */

/* How a NIC that DPDK drives is set up, and how its link and its failures are followed. */
#include <criterion/criterion.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mock_nic.h"

TestSuite(nic, .timeout = 120);

static struct uroce_port *
try_open(struct uroce_engine_conf conf)
{
	if (rte_lcore_count() == 0)
		cr_assert_eq(uroce_eal_init(NULL), 0, "%s", uroce_last_error());
	if (conf.port == NULL)
		conf.port = MOCK_PORT;
	if (conf.addresses == NULL)
		conf.addresses = "192.0.2.1/24";
	if (mock_nic.kernel_mtu == 0)
		conf.tap = "none";
	*mock_nic.calls = '\0';
	return uroce_port_open(&conf, RTE_MAX(mock_nic.queues, 1), 64);
}

static struct uroce_port *
open_nic(struct uroce_engine_conf conf)
{
	struct uroce_port *port = try_open(conf);

	cr_assert_not_null(port, "%s", uroce_last_error());
	return port;
}

static void
be_mlx5(uint32_t kernel_mtu)
{
	mock_nic.driver = "mlx5_pci";
	mock_nic.kernel_driver = "mlx5_core";
	mock_nic.kernel_mtu = kernel_mtu;
	mock_nic.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
}

static void
expect_text(const char *text, const char *words)
{
	cr_assert(text != NULL && strstr(text, words) != NULL, "'%s' is not in '%s'", words, text);
}

static void
await_link(struct uroce_port *port, bool up)
{
	while (uroce_port_is_up(port) != up)
		usleep(1000);
}

Test(nic, one_that_keeps_its_interface_is_given_that_interfaces_mtu)
{
	static const uint32_t mtus[][2] = {{1500, 1024}, {4192, 4096}, {9000, 4096}, {9978, 4096}};

	for (size_t i = 0; i < RTE_DIM(mtus); i++) {
		struct uroce_port *port;
		char calls[64];

		be_mlx5(mtus[i][0]);
		port = open_nic((struct uroce_engine_conf){0});
		snprintf(calls, sizeof(calls), "isolate 1; configure %u; start;", mtus[i][0]);
		expect_text(mock_nic.calls, calls);
		cr_assert_null(strstr(mock_nic.calls, "set_mtu"));
		cr_assert_eq(mock_nic.conf.rxmode.offloads,
			     i == 0 ? 0 : RTE_ETH_RX_OFFLOAD_SCATTER);
		cr_assert_eq(port->mtu, mtus[i][1]);
		uroce_port_close(port);
	}
}

Test(nic, one_that_keeps_its_interface_takes_only_roce_and_no_vlan_filter)
{
	be_mlx5(1500);
	uroce_port_close(open_nic((struct uroce_engine_conf){
		.addresses = "192.0.2.1/24 192.0.2.2/24 198.51.100.1/24,vlan=7"}));
	cr_assert_str_eq(mock_nic.calls,
			 "isolate 1; configure 1500; start; flow 192.0.2.1/32:4791; "
			 "flow 224.0.0.0/4:4791; flow 192.0.2.2/32:4791; "
			 "flow vlan 7 198.51.100.1/32:4791; flow vlan 7 224.0.0.0/4:4791");
	cr_assert_eq(mock_nic.conf.rxmode.offloads, 0);
}

Test(nic, several_queues_are_chosen_by_qp_number_where_dpdk_and_the_nic_can)
{
	be_mlx5(1500);
	mock_nic.queues = 3;
	uroce_port_close(open_nic((struct uroce_engine_conf){0}));
	expect_text(mock_nic.calls, "start; flow 192.0.2.1/32:4791 rss; flow 224.0.0.0/4:4791");

	mock_nic.matches_bth = true;
	uroce_port_close(open_nic((struct uroce_engine_conf){0}));
#if __has_include(<rte_ib.h>)
	expect_text(mock_nic.calls, "then :4791 qpn 1/3 to 1; then :4791 qpn 2/3 to 2; then :4791 "
				    "qpn 2/3 to 2; then :0 rss; flow 192.0.2.1/32:4791 jump; flow");
#else
	expect_text(mock_nic.calls, "start; flow 192.0.2.1/32:4791 rss;");
#endif
}

Test(nic, one_on_vfio_is_told_its_mtu_before_it_starts)
{
	uroce_port_close(open_nic((struct uroce_engine_conf){.link_mtu = 4192}));
	cr_assert_str_eq(mock_nic.calls, "configure 4192; set_mtu 4192; start");

	mock_nic.set_mtu_result = -ENOTSUP;
	uroce_port_close(open_nic((struct uroce_engine_conf){0}));
	cr_assert_str_eq(mock_nic.calls, "configure 1500; set_mtu 1500; start");

	mock_nic.set_mtu_result = -EINVAL;
	cr_assert_null(try_open((struct uroce_engine_conf){.link_mtu = 4192}));
	expect_text(uroce_last_error(), "net_mock refuses a link MTU of 4192");
}

static const struct uroce_engine_conf on_vlans = {
	.addresses = "192.0.2.1/24 198.51.100.1/24,vlan=7 fd07::1/64,vlan=7 fd09::1/64,vlan=9"};

Test(nic, each_vlan_is_added_to_the_filter_once)
{
	struct uroce_port *port;

	mock_nic.rx_offloads = RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	port = open_nic(on_vlans);
	cr_assert_str_eq(mock_nic.calls,
			 "configure 1500; set_mtu 1500; start; vlan 0; vlan 7; vlan 9");
	cr_assert_str_empty(port->notice);
	uroce_port_close(port);

	mock_nic.vlan_filter_result = -EPERM;
	port = open_nic(on_vlans);
	expect_text(port->notice, "cannot add VLAN 7");
	expect_text(port->notice, "cannot add VLAN 9");
	uroce_port_close(port);
}

Test(nic, the_vlan_filter_stays_off_unless_it_is_offered_and_needed)
{
	uroce_port_close(open_nic(on_vlans));
	cr_assert_null(strstr(mock_nic.calls, "vlan"));

	mock_nic.rx_offloads = RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	uroce_port_close(open_nic((struct uroce_engine_conf){0}));
	cr_assert_eq(mock_nic.conf.rxmode.offloads, 0);
}

Test(nic, pfc_gets_a_note_whether_or_not_the_driver_takes_it)
{
	static const char *const notes[] = {"no class may be lossless", "cannot set PFC"};

	for (size_t i = 0; i < RTE_DIM(notes); i++) {
		struct uroce_port *port;

		mock_nic.pfc_result = i == 0 ? 0 : -ENOTSUP;
		port = open_nic((struct uroce_engine_conf){.pfc = true, .priority = 3});
		expect_text(mock_nic.calls, "start; pfc 3");
		expect_text(port->notice, notes[i]);
		expect_text(port->notice, "prio-pfc 3:on");
		uroce_port_close(port);
	}
}

static const struct {
	const char *kernel_driver, *port, *devargs;
} probes[] = {
	{"mlx5_core", MOCK_PORT, "dv_esw_en=0"},
	{"mlx5_core", MOCK_PORT ",mprq_en=1", "dv_esw_en=0,mprq_en=1"},
	{"mlx5_core", MOCK_PORT ",mprq_en=1,dv_esw_en=1", "mprq_en=1,dv_esw_en=1"},
	{"vfio-pci", MOCK_PORT ",enable_llq=0", "enable_llq=0"},
	{"vfio-pci", MOCK_PORT, ""},
};

Test(nic, mlx5_is_kept_off_the_eswitch_when_the_port_probes_it)
{
	be_mlx5(1500);
	for (size_t i = 0; i < RTE_DIM(probes); i++) {
		mock_nic.kernel_driver = probes[i].kernel_driver;
		uroce_port_close(open_nic((struct uroce_engine_conf){.port = probes[i].port}));
		cr_assert_str_eq(mock_nic.devargs, probes[i].devargs);
	}
}

Test(nic, mlx5_is_kept_off_the_eswitch_when_eal_probes_it)
{
	char words[1024];

	mock_nic.eal_refuses = true;
	for (size_t i = 0; i < RTE_DIM(probes); i++) {
		mock_nic.kernel_driver = probes[i].kernel_driver;
		cr_assert_eq(uroce_eal_init_for(probes[i].port, "0", NULL), EINVAL);
		snprintf(words, sizeof(words), "-a %s%s%s ", MOCK_PORT,
			 *probes[i].devargs != '\0' ? "," : "", probes[i].devargs);
		expect_text(mock_nic.devargs, words);
	}
	snprintf(words, sizeof(words), "%s,key=%0600d", MOCK_PORT, 0);
	cr_assert_eq(uroce_eal_init_for(words, "0", NULL), EINVAL);
	expect_text(uroce_last_error(), "arguments come to fewer than");
}

Test(nic, a_reset_or_a_removal_fails_the_port_and_takes_its_link_down)
{
	static const struct {
		enum rte_eth_event_type event;
		const char *reason;
	} cases[] = {{RTE_ETH_EVENT_INTR_RESET, "was reset"},
		     {RTE_ETH_EVENT_INTR_RMV, "was removed"},
		     {RTE_ETH_EVENT_RECOVERY_FAILED, "did not recover"}};

	mock_nic.flags = RTE_ETH_DEV_INTR_RMV;
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		struct uroce_port *port = open_nic((struct uroce_engine_conf){0});
		uint8_t mac[UROCE_MAC_LEN];

		cr_assert(mock_nic.conf.intr_conf.rmv);
		cr_assert(uroce_port_is_up(port) && uroce_port_failure(port) == NULL);
		mock_nic_raise(cases[i].event);
		/* The first reason is kept. */
		mock_nic_raise(cases[(i + 1) % RTE_DIM(cases)].event);
		expect_text(uroce_port_failure(port), cases[i].reason);
		await_link(port, false);
		cr_assert_eq(uroce_port_resolve(port, port->addresses, &port->addresses->gid, mac),
			     ENODEV);
		uroce_port_close(port);
		cr_assert_eq(mock_nic.callbacks, 0);
	}
}

Test(nic, a_failure_wakes_a_sleeper_even_if_the_link_is_down)
{
	struct uroce_port *port = open_nic((struct uroce_engine_conf){0});
	struct pollfd wake = {port->wake_fds[0], POLLIN, 0};
	eventfd_t count;

	eventfd_read(wake.fd, &count);
	mock_nic.mbps = 0;
	cr_assert(poll(&wake, 1, -1) == 1 && !uroce_port_is_up(port));
	eventfd_read(wake.fd, &count);
	mock_nic_raise(RTE_ETH_EVENT_INTR_RESET);
	cr_assert(poll(&wake, 1, -1) == 1 && !uroce_port_is_up(port));
	uroce_port_close(port);
}

Test(nic, enas_watchdog_runs_with_no_lcore_polling)
{
	struct uroce_port *port;

	mock_nic.driver = "net_ena";
	port = open_nic((struct uroce_engine_conf){0});
	cr_assert_null(uroce_port_failure(port));
	mock_nic.dead = true;
	await_link(port, false);
	expect_text(uroce_port_failure(port), "reset");
	uroce_port_close(port);
	cr_assert_eq(rte_lcore_count(), 1);
}

Test(nic, the_speed_is_fresh_in_every_epoch_in_which_the_link_is_up)
{
	struct uroce_port *port = open_nic((struct uroce_engine_conf){0});
	uint32_t epoch;

	cr_assert_eq(port->link_mbps, 10000);
	mock_nic.mbps = 0;
	await_link(port, false);
	mock_nic.mbps = 25000;
	await_link(port, true);
	cr_assert_eq(port->link_mbps, 25000);

	/* As a bond's does when it loses a member. */
	epoch = port->link_epoch;
	mock_nic.mbps = 1000;
	while (port->link_epoch == epoch)
		usleep(1000);
	cr_assert(port->link_epoch == epoch + 2 && port->link_mbps == 1000);
	uroce_port_close(port);
}
