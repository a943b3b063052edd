/* SPDX-License-Identifier: BSD-3-Clause */

/* What EAL must be told of a NIC. */

#ifndef UROCE_DRIVERS_NIC_H
#define UROCE_DRIVERS_NIC_H

struct uroce_devargs {
	char text[512];
};

/*
 * Our default arguments, followed by the DEVARGS of DEVICE[,DEVARGS]. Returns 0, or EINVAL with a
 * reason.
 */
int uroce_nic_devargs(const char *bus, const char *name, struct uroce_devargs *devargs);

#endif
