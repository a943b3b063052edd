/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Whether a NIC's own RoCE takes UDP port 4791 before software sees it, and how to turn that off.
 */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "drivers/check.h"

/* A NIC under a bond, under a VLAN, under a bridge. */
#define MAX_DEPTH 3

/* The name of the device's RDMA adapter, if that speaks RoCE; or "". */
static struct uroce_file_text
roce_adapter(const char *device)
{
	struct uroce_file_text adapter = uroce_realpath_name("%s/infiniband/*", device);
	struct uroce_file_text type =
		uroce_first_line("%s/infiniband/%s/node_type", device, adapter.text);
	struct uroce_file_text link =
		uroce_first_line("%s/infiniband/%s/ports/1/link_layer", device, adapter.text);
	struct uroce_file_text gid =
		uroce_first_line("%s/infiniband/%s/ports/1/gids/0", device, adapter.text);

	/*
	 * iWARP ("4: RNIC"), usNIC and InfiniBand have GIDs too, and leave the port alone. With its
	 * RoCE off, mlx5 keeps the adapter, for DPDK, with no GIDs.
	 */
	if (strstr(type.text, "NIC") != NULL || strcmp(link.text, "InfiniBand") == 0 ||
	    gid.text[strspn(gid.text, "0:")] == '\0')
		*adapter.text = '\0';
	return adapter;
}

static void
describe_remedy(char *text, size_t size, const char *device)
{
	static const struct {
		const char *driver, *module;
	} modules[] = {{"bnxt_en", "bnxt_re"},
		       {"idpf", "irdma"},
		       {"iavf", "irdma"},
		       {"mlx4_core", "mlx4_ib"},
		       {"qede", "qedr"}};
	struct uroce_file_text driver = uroce_realpath_name("%s/driver", device),
			       bus = uroce_realpath_name("%s/subsystem", device),
			       name = uroce_realpath_name("%s", device);

	snprintf(text, size, "lsmod | grep ^ib_core; modprobe -r THE_NICS_RDMA_MODULE");
	for (size_t i = 0; i < UROCE_DIM(modules); i++)
		if (strcmp(driver.text, modules[i].driver) == 0)
			snprintf(text, size, "modprobe -r %s", modules[i].module);
	/* ice and mlx5 each accept the parameter in only one configuration mode. */
	if (strcmp(driver.text, "ice") == 0)
		snprintf(text, size,
			 "devlink dev param set %s/%s name enable_roce value false cmode runtime",
			 bus.text, name.text);
	else if (strncmp(driver.text, "mlx5_core", strlen("mlx5_core")) == 0)
		snprintf(
			text, size,
			"devlink dev param set %s/%s name enable_roce value false cmode driverinit "
			"&& devlink dev reload %s/%s",
			bus.text, name.text, bus.text, name.text);
}

/* Reports nothing, and returns false, if the device has no RoCE of its own. */
static bool
report_own_roce(struct uroce_checker *checker, enum uroce_check_result result, const char *device)
{
	struct uroce_file_text adapter = roce_adapter(device);
	char remedy[5 * sizeof(adapter)];

	if (*adapter.text == '\0')
		return false;
	describe_remedy(remedy, sizeof(remedy), device);
	uroce_check_report(
		checker, result, "own RoCE",
		"the NIC's own RoCE, %s, swallows UDP port 4791. Turning it off ends its hardware "
		"RDMA\n%s",
		adapter.text, remedy);
	return true;
}

static void
report_none(struct uroce_checker *checker)
{
	uroce_check_report(checker, UROCE_CHECK_OK, "own RoCE",
			   "the NIC leaves UDP port 4791 to software");
}

void
uroce_check_own_roce(struct uroce_checker *checker, const char *device)
{
	if (!report_own_roce(checker, UROCE_CHECK_FAILED, device))
		report_none(checker);
}

void
uroce_check_own_roce_under(struct uroce_checker *checker, const char *interface)
{
	static const char lowers[] = "/lower_*/lower_*/lower_*";
	/* A bridge has other ports, on which RoCE may well arrive. */
	bool is_bridge = *uroce_realpath_name("/sys/class/net/%s/bridge", interface).text != '\0';
	bool found = false;

	for (size_t depth = 0; depth <= MAX_DEPTH; depth++) {
		char pattern[PATH_MAX];
		glob_t devices;

		snprintf(pattern, sizeof(pattern), "/sys/class/net/%s%.*s/device", interface,
			 (int)(depth * strlen("/lower_*")), lowers);
		if (glob(pattern, 0, NULL, &devices) == 0)
			for (size_t i = 0; i < devices.gl_pathc; i++)
				found |= report_own_roce(checker,
							 is_bridge ? UROCE_CHECK_WARNING
								   : UROCE_CHECK_FAILED,
							 devices.gl_pathv[i]);
		globfree(&devices);
	}
	if (!found)
		report_none(checker);
}
