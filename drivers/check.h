/* SPDX-License-Identifier: BSD-3-Clause */

/* Whether this host is ready for a port, and how to make it so. Nothing here changes anything. */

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

/* Reports on all that KIND[:NAME] needs. The kind is a known one. */
void uroce_check_port(struct uroce_checker *checker, const char *spec);

/* 0; or ENODEV, with the first thing that is broken and its remedy as the reason. */
int uroce_require_port(const char *spec);

/* The rest is for drivers. */

struct uroce_device_name {
	char text[64];
};

/* As sysfs and DPDK spell it: without arguments, and on PCI with its domain. "" if it is none. */
struct uroce_device_name uroce_device_name(const char *bus, const char *name);

/* The INTERFACE of INTERFACE[,zero-copy]. `zero_copy` may be NULL. */
struct uroce_device_name uroce_xdp_interface(const char *name, bool *zero_copy);

void uroce_check_af_packet(struct uroce_checker *checker, const char *name);
void uroce_check_af_xdp(struct uroce_checker *checker, const char *name);
void uroce_check_pci(struct uroce_checker *checker, const char *name);
void uroce_check_auxiliary(struct uroce_checker *checker, const char *name);

/* The text is the finding and then, after a newline, any remedy. */
uroce_printf(4) void uroce_check_report(struct uroce_checker *checker,
					enum uroce_check_result result, const char *subject,
					const char *format, ...);

struct uroce_file_text {
	char text[256];
};

/* Of the file that the format names; "" if there is none. */
uroce_printf(1) struct uroce_file_text uroce_first_line(const char *format, ...);
/* Where the path leads, without its directory. It may hold wildcards, and the first match counts.
 */
uroce_printf(1) struct uroce_file_text uroce_realpath_name(const char *format, ...);

/* The kernel's driver that has DEVICE[,DEVARGS], such as "vfio-pci"; "" if none has. */
struct uroce_file_text uroce_kernel_driver(const char *bus, const char *name);

bool uroce_is_capable(int capability);

/* False if there is no such Ethernet interface. */
bool uroce_check_interface(struct uroce_checker *checker, const char *name);
/* Of the NIC that an interface is; or of those beneath it, if it is a VLAN, a bond or a bridge. */
void uroce_check_own_roce_under(struct uroce_checker *checker, const char *interface);
/* `device` is a directory in sysfs. */
void uroce_check_own_roce(struct uroce_checker *checker, const char *device);

#endif
