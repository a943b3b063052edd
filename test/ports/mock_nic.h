/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An ethdev that records how it is set up. DPDK installs no headers for writing a driver, so the
 * linker sends our calls of the ethdev API here instead: see test/meson.build.
 */

#ifndef UROCE_TEST_MOCK_NIC_H
#define UROCE_TEST_MOCK_NIC_H

#include "drivers/port.h"

#define MOCK_PORT "pci:0000:03:00.0"

struct mock_nic {
	/* A test sets these before it opens the port. */
	const char *driver; /* DPDK's */
	const char *kernel_driver;
	uint32_t kernel_mtu; /* of the interface that the NIC keeps; 0 on vfio-pci */
	uint64_t rx_offloads;
	uint32_t flags;
	int set_mtu_result, vlan_filter_result, pfc_result;
	uint16_t queues; /* with RSS; or 0 for one without */
	bool matches_bth;
	bool eal_refuses; /* rte_eal_init() only records its arguments */

	/* And these at any time. */
	_Atomic uint32_t mbps; /* 0 while the link is down */
	_Atomic bool dead;     /* which net_ena's watchdog notices */

	char calls[512];   /* in order, such as "configure 1500; set_mtu 1500; start" */
	char devargs[512]; /* for the probe; or all of EAL's arguments */
	struct rte_eth_conf conf;
	unsigned int callbacks; /* that are registered */
};

extern struct mock_nic mock_nic;

void mock_nic_raise(enum rte_eth_event_type event);

#endif
