/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The checks of 'uroce doctor': whether this host is ready for a port, and how to make it so. They
 * change nothing.
 */

#ifndef UROCE_DRIVERS_CHECK_H
#define UROCE_DRIVERS_CHECK_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum uroce_check_result {
	UROCE_CHECK_OK,
	UROCE_CHECK_WARNING,
	UROCE_CHECK_FAILED, /* the port would not start, or would get no packets */
};

struct uroce_checker {
	/* `remedy` is "" if there is none. */
	void (*report)(struct uroce_checker *checker, enum uroce_check_result result,
		       const char *subject, const char *finding, const char *remedy);
};

/* Reports on everything that the port KIND[:NAME] needs. The kind must be a known one. */
void uroce_check_port(struct uroce_checker *checker, const char *spec);

/*
 * Returns 0 if no check fails. Otherwise ENODEV, with the first failure and its remedy as the
 * reason.
 */
int uroce_require_port(const char *spec);

/* The rest is for drivers. */

struct uroce_device_name {
	char text[64];
};

/*
 * A device's name as sysfs and DPDK spell it: without arguments, and on PCI with its domain. It is
 * empty if `name` cannot be a device's.
 */
struct uroce_device_name uroce_device_name(const char *bus, const char *name);

/* The INTERFACE of INTERFACE[,zero-copy]. `zero_copy` may be NULL. */
struct uroce_device_name uroce_xdp_interface(const char *name, bool *zero_copy);

void uroce_check_af_packet(struct uroce_checker *checker, const char *name);
void uroce_check_af_xdp(struct uroce_checker *checker, const char *name);
void uroce_check_pci(struct uroce_checker *checker, const char *name);
void uroce_check_auxiliary(struct uroce_checker *checker, const char *name);

/* Reports one result. The text is the finding and then, after a newline, any remedy. */
uroce_printf(4) void uroce_check_report(struct uroce_checker *checker,
					enum uroce_check_result result, const char *subject,
					const char *format, ...);

struct uroce_file_text {
	char text[256];
};

/* The first line of the file whose path the format gives; empty if there is no such file. */
uroce_printf(1) struct uroce_file_text uroce_first_line(const char *format, ...);
/*
 * The last component of the path, once its links are followed. The path may hold wildcards, and the
 * first match is used. Empty if nothing matches.
 */
uroce_printf(1) struct uroce_file_text uroce_realpath_name(const char *format, ...);

/*
 * The kernel driver that DEVICE[,DEVARGS] is bound to, such as "vfio-pci"; empty if there is none.
 */
struct uroce_file_text uroce_kernel_driver(const char *bus, const char *name);

bool uroce_is_capable(int capability);

/* False if there is no such Ethernet interface. */
bool uroce_check_interface(struct uroce_checker *checker, const char *name);
/*
 * Checks that the NIC's own RoCE is off. For a VLAN, a bond or a bridge, it checks the NICs
 * beneath.
 */
void uroce_check_own_roce_under(struct uroce_checker *checker, const char *interface);
/* The same for a NIC that is given by its directory in sysfs. */
void uroce_check_own_roce(struct uroce_checker *checker, const char *device);

#endif
