/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Which of DPDK's drivers are installed, before EAL has started. EAL loads them from one directory,
 * and Debian puts each in a package of its own.
 */

#ifndef UROCE_DRIVERS_PMD_H
#define UROCE_DRIVERS_PMD_H

#include <stdbool.h>

struct uroce_pmd_name {
	char text[64];
};

/* False where the drivers are linked into the program instead. The rest then find nothing. */
bool uroce_pmd_directory_exists(void);

/* `name` is as in the library's, such as "bus_auxiliary". */
bool uroce_pmd_is_installed(const char *name);

/* The installed driver that takes a PCI NIC, such as "net_ice"; "" if there is none. */
struct uroce_pmd_name uroce_pmd_for_pci(unsigned long vendor, unsigned long device);

#endif
