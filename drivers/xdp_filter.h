/* SPDX-License-Identifier: BSD-3-Clause */

/* What the XDP program and its loader agree on. */

#ifndef UROCE_DRIVERS_XDP_FILTER_H
#define UROCE_DRIVERS_XDP_FILTER_H

#include <linux/types.h>

#define UROCE_XDP_ADDRESSES 16
#define UROCE_XDP_QUEUES 256

struct uroce_xdp_address {
	__u8 gid[16];
	__u32 vlan;
};

/* What the map of addresses gives. */
enum uroce_xdp_owner {
	UROCE_XDP_NOBODY,
	UROCE_XDP_KERNEL, /* only RoCE is ours */
	UROCE_XDP_ENGINE, /* so are ARP, neighbour discovery and all else */
};

#endif
