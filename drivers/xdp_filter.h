/* SPDX-License-Identifier: BSD-3-Clause */

/* What the XDP program and its loader agree on. */

#ifndef UROCE_DRIVERS_XDP_FILTER_H
#define UROCE_DRIVERS_XDP_FILTER_H

#include <linux/types.h>

#define UROCE_XDP_ADDRESSES 1024
#define UROCE_XDP_QUEUES 256

struct uroce_xdp_address {
	__u8 gid[16];
	__u32 vlan;
};

/* Whose an address is: the values in the map of addresses. */
enum uroce_xdp_owner {
	UROCE_XDP_NOBODY,
	UROCE_XDP_KERNEL, /* the kernel has it too, so only its RoCE is ours */
	UROCE_XDP_ENGINE, /* all traffic to it is ours, ARP and neighbour discovery included */
};

#endif
