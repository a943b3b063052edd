/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks of a NIC that DPDK is to drive. */
#include <glob.h>
#include <limits.h>
#include <linux/capability.h>
#include <rte_pci.h>
#include <sys/resource.h>
#include <unistd.h>

#include "drivers/check.h"
#include "drivers/pmd.h"
#include "drivers/port.h"

#define NEEDED_MB 128
#define ADVISED_PAGES 256 /* of 2 MiB */
#define NO_IOMMU_MODE "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"

struct uroce_device_name
uroce_device_name(const char *bus, const char *name)
{
	struct uroce_device_name device = {""};
	struct rte_pci_addr address;

	snprintf(device.text, sizeof(device.text), "%.*s", (int)strcspn(name, ",/*?["), name);
	if (strcmp(bus, "pci") != 0)
		return device;
	if (rte_pci_addr_parse(device.text, &address) != 0)
		return (struct uroce_device_name){""};
	rte_pci_device_name(&address, device.text, sizeof(device.text));
	return device;
}

struct uroce_file_text
uroce_kernel_driver(const char *bus, const char *name)
{
	return uroce_realpath_name("/sys/bus/%s/devices/%s/driver", bus,
				   uroce_device_name(bus, name).text);
}

static void
check_hugepages(struct uroce_checker *checker, const char *device)
{
	struct uroce_file_text node = uroce_first_line("%s/numa_node", device);
	char directory[sizeof(node) + 64] = "/sys/kernel/mm", pattern[PATH_MAX];
	unsigned long free_mb = 0;
	glob_t sizes;

	if (*node.text != '\0' && *node.text != '-')
		snprintf(directory, sizeof(directory), "/sys/devices/system/node/node%s",
			 node.text);
	snprintf(pattern, sizeof(pattern), "%s/hugepages/hugepages-*kB", directory);
	if (glob(pattern, 0, NULL, &sizes) == 0)
		for (size_t i = 0; i < sizes.gl_pathc; i++)
			free_mb += strtoul(uroce_first_line("%s/free_hugepages", sizes.gl_pathv[i])
						   .text,
					   NULL, 10) *
				   strtoul(strrchr(sizes.gl_pathv[i], '-') + 1, NULL, 10) / 1024;
	globfree(&sizes);
	if (free_mb >= NEEDED_MB)
		uroce_check_report(checker, UROCE_CHECK_OK, "hugepages",
				   "%lu MiB are free beside the NIC", free_mb);
	else
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "hugepages",
			"%lu MiB of hugepages are free beside the NIC, and %d are needed\necho "
			"%d > %s/hugepages/hugepages-2048kB/nr_hugepages",
			free_mb, NEEDED_MB, ADVISED_PAGES, directory);
}

/* Whether it is that interface, or a VLAN, bond or bridge up to two steps above it. */
static bool
rests_on(const char *upper, const char *interface)
{
	return strcmp(upper, interface) == 0 ||
	       *uroce_realpath_name("/sys/class/net/%s/lower_%s", upper, interface).text != '\0' ||
	       *uroce_realpath_name("/sys/class/net/%s/lower_*/lower_%s", upper, interface).text !=
		       '\0';
}

static bool
has_default_route(const char *table, bool ipv6, const char *interface)
{
	FILE *file = fopen(table, "re");
	char line[256], name[32], prefix[32];
	bool found = false;

	while (file != NULL && !found && fgets(line, sizeof(line), file) != NULL)
		found = (ipv6 ? sscanf(line, "%*s %31s %*s %*s %*s %*s %*s %*s %*s %31s", prefix,
				       name)
			      : sscanf(line, "%31s %*s %*s %*s %*s %*s %*s %31s", name, prefix)) ==
				2 &&
			prefix[strspn(prefix, "0")] == '\0' && rests_on(name, interface);
	if (file != NULL)
		fclose(file);
	return found;
}

static void
advise_binding(struct uroce_checker *checker, const char *device, const char *address,
	       const char *driver)
{
	struct uroce_file_text interface = uroce_realpath_name("%s/net/*", device);
	char warning[sizeof(interface) + 128] = "";

	if (*interface.text == '\0')
		interface = uroce_realpath_name("%s/virtio*/net/*", device);
	if (*interface.text != '\0' &&
	    (has_default_route("/proc/net/route", false, interface.text) ||
	     has_default_route("/proc/net/ipv6_route", true, interface.text)))
		snprintf(warning, sizeof(warning),
			 ". WARNING: %s carries the default route, so unbinding it cuts this host "
			 "off; af_xdp would not",
			 interface.text);
	uroce_check_report(
		checker, UROCE_CHECK_FAILED, "driver",
		"%s is bound to %s, not vfio-pci%s\n%s%s%smodprobe vfio-pci && dpdk-devbind.py "
		"--bind vfio-pci %s",
		address, *driver != '\0' ? driver : "nothing", warning,
		*interface.text != '\0' ? "ip link set " : "", interface.text,
		*interface.text != '\0' ? " down && " : "", address);
}

static bool
is_virtual_machine(void)
{
	/* Arm has no flag for it, so there the firmware's name for the machine must do. */
	static const char *const vendors[] = {"Amazon EC2", "Google", "Microsoft Corporation",
					      "QEMU"};
	struct uroce_file_text vendor = uroce_first_line("/sys/class/dmi/id/sys_vendor");
	FILE *file = fopen("/proc/cpuinfo", "re");
	bool found = *uroce_first_line("/sys/hypervisor/type").text != '\0';
	char word[64];

	while (file != NULL && !found && fscanf(file, "%63s", word) == 1)
		found = strcmp(word, "hypervisor") == 0;
	if (file != NULL)
		fclose(file);
	for (size_t i = 0; i < RTE_DIM(vendors); i++)
		found = found || strcmp(vendor.text, vendors[i]) == 0;
	return found;
}

/* `group` is "" if the NIC is in none. In no-IOMMU mode, it gets one when it is bound. */
static void
check_iommu(struct uroce_checker *checker, const char *group, bool no_iommu)
{
	if (no_iommu)
		uroce_check_report(
			checker, UROCE_CHECK_WARNING, "IOMMU",
			"vfio is in its no-IOMMU mode, so nothing guards memory from the NIC");
	else if (*group != '\0')
		uroce_check_report(checker, UROCE_CHECK_OK, "IOMMU", "the NIC is in group %s",
				   group);
	else if (is_virtual_machine())
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "IOMMU",
			"the NIC is behind none. If this virtual machine has one, boot with "
			"intel_iommu=on. Most have none; vfio can then do without, but nothing "
			"guards memory from the NIC\nmodprobe vfio && echo 1 > %s",
			NO_IOMMU_MODE);
	else
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "IOMMU",
			"the NIC is behind none. Turn it on in the firmware, add this to the "
			"kernel's command line, and reboot\nintel_iommu=on iommu=pt");
}

static void
check_vfio(struct uroce_checker *checker, const char *device, bool bound)
{
	struct uroce_file_text group = uroce_realpath_name("%s/iommu_group", device);
	bool no_iommu = *group.text == '\0'
				? *uroce_first_line(NO_IOMMU_MODE).text == 'Y'
				: strcmp(uroce_first_line("%s/iommu_group/name", device).text,
					 "vfio-noiommu") == 0;
	struct rlimit locked = {0};
	char path[PATH_MAX];

	check_iommu(checker, group.text, no_iommu);
	if (*group.text == '\0' && !no_iommu)
		return;
	snprintf(path, sizeof(path), "/dev/vfio/%s%s", no_iommu ? "noiommu-" : "", group.text);
	getrlimit(RLIMIT_MEMLOCK, &locked);
	if (bound && access(path, R_OK | W_OK) != 0 && errno == EACCES)
		uroce_check_report(checker, UROCE_CHECK_FAILED, "permissions",
				   "%s is not this user's\nsudo chown $USER %s", path, path);
	else if (no_iommu && !uroce_is_capable(CAP_SYS_RAWIO))
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "permissions",
			"vfio's no-IOMMU mode needs CAP_SYS_RAWIO\nsudo uroce serve ...");
	else if (locked.rlim_cur < (rlim_t)NEEDED_MB << 20 && !uroce_is_capable(CAP_IPC_LOCK))
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "permissions",
			"less than %d MiB may be locked\nsudo prlimit --memlock=unlimited --pid $$",
			NEEDED_MB);
	else if (!uroce_is_capable(CAP_NET_ADMIN))
		uroce_check_report(
			checker, UROCE_CHECK_WARNING, "permissions",
			"a tap needs CAP_NET_ADMIN; --tap none does without\nsudo uroce serve ...");
	else
		uroce_check_report(checker, UROCE_CHECK_OK, "permissions",
				   "this process may use the NIC and make a tap");
}

/* Only a warning, because a program may have the driver linked in, or load it with EAL's -d. */
static void
report_missing_pmd(struct uroce_checker *checker)
{
	if (uroce_pmd_directory_exists())
		uroce_check_report(checker, UROCE_CHECK_WARNING, "DPDK",
				   "none of its installed drivers takes this NIC\napt install "
				   "librte-meta-net");
}

/* DPDK's driver reads the package itself, and without it logs why only at a level that is off. */
static void
check_ice_package(struct uroce_checker *checker, const char *name)
{
	struct uroce_file_text custom =
		uroce_first_line("/sys/module/firmware_class/parameters/path");
	const char *const directories[] = {"/lib/firmware", "/lib/firmware/updates", custom.text};

	if (strstr(name, ",safe-mode-support=1") != NULL || strstr(name, ",ddp_pkg_file=") != NULL)
		return;
	for (size_t i = 0; i < RTE_DIM(directories); i++)
		if (*uroce_realpath_name("%s/intel/ice/ddp/ice*.pkg*", directories[i]).text != '\0')
			return;
	uroce_check_report(
		checker, UROCE_CHECK_FAILED, "firmware",
		"ice needs /lib/firmware/intel/ice/ddp/ice.pkg. Debian 12 has it in "
		"firmware-misc-nonfree, Ubuntu in linux-firmware, and later Debian here\napt "
		"install firmware-intel-misc");
}

static void
check_pmd(struct uroce_checker *checker, const char *device, const char *name)
{
	struct uroce_pmd_name pmd =
		uroce_pmd_for_pci(strtoul(uroce_first_line("%s/vendor", device).text, NULL, 16),
				  strtoul(uroce_first_line("%s/device", device).text, NULL, 16));

	if (*pmd.text == '\0')
		report_missing_pmd(checker);
	else
		uroce_check_report(checker, UROCE_CHECK_OK, "DPDK", "its driver %s is installed",
				   pmd.text);
	if (strcmp(pmd.text, "net_ice") == 0)
		check_ice_package(checker, name);
}

static void
check_mlx5(struct uroce_checker *checker, const char *device)
{
	const char *preloaded = getenv("LD_PRELOAD");

	uroce_check_report(checker, UROCE_CHECK_OK, "driver", "mlx5 keeps its kernel driver");
	if (!uroce_pmd_is_installed("net_mlx5"))
		report_missing_pmd(checker);
	uroce_check_interface(checker, uroce_realpath_name("%s/net/*", device).text);
	uroce_check_own_roce(checker, device);
	if (preloaded != NULL && strstr(preloaded, "liburoce-preload") != NULL)
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "libraries",
			"DPDK needs the system's libibverbs for mlx5: start the daemon outside "
			"'uroce run'");
	if (uroce_is_capable(CAP_NET_RAW))
		uroce_check_report(checker, UROCE_CHECK_OK, "permissions",
				   "this process has CAP_NET_RAW");
	else
		uroce_check_report(checker, UROCE_CHECK_FAILED, "permissions",
				   "mlx5's flow rules need CAP_NET_RAW\nsudo uroce serve ...");
}

static void
check_nic(struct uroce_checker *checker, const char *bus, const char *name, const char *lister)
{
	struct uroce_device_name address = uroce_device_name(bus, name);
	struct uroce_file_text driver;
	char device[128];

	snprintf(device, sizeof(device), "/sys/bus/%s/devices/%s", bus, address.text);
	if (*address.text == '\0' || access(device, F_OK) != 0) {
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "device",
			"there is no %s device '%.40s'. This lists those that there are\n%s", bus,
			name, lister);
		return;
	}
	driver = uroce_kernel_driver(bus, name);
	if (strncmp(driver.text, "mlx5_core", strlen("mlx5_core")) == 0) {
		check_mlx5(checker, device);
	} else if (strcmp(bus, "pci") != 0) {
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "driver",
			"%s is not an active mlx5 sub-function\ndevlink port function set PORT "
			"state active",
			address.text);
	} else if (strcmp(driver.text, "mlx4_core") == 0 || strcmp(driver.text, "mana") == 0) {
		struct uroce_file_text interface = uroce_realpath_name("%s/net/*", device);

		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "driver",
			"DPDK reaches %s only through its kernel driver, and of such NICs uroce "
			"steers only mlx5. Use its interface\nuroce doctor --port af_xdp:%s",
			driver.text, *interface.text != '\0' ? interface.text : "INTERFACE");
		return;
	} else if (strstr(driver.text, "uio") != NULL) {
		check_pmd(checker, device, name);
		uroce_check_report(
			checker, UROCE_CHECK_WARNING, "driver",
			"on %s no IOMMU guards memory from the NIC\ndpdk-devbind.py --bind "
			"vfio-pci %s",
			driver.text, address.text);
	} else {
		bool bound = strcmp(driver.text, "vfio-pci") == 0;

		if (bound)
			uroce_check_report(checker, UROCE_CHECK_OK, "driver",
					   "%s is bound to vfio-pci", address.text);
		else
			advise_binding(checker, device, address.text, driver.text);
		check_vfio(checker, device, bound);
		check_pmd(checker, device, name);
		uroce_check_report(
			checker, UROCE_CHECK_OK, "MTU",
			"--link-mtu sets it: 1500 gives a path MTU of 1024, and 4192 one of 4096");
	}
	check_hugepages(checker, device);
}

void
uroce_check_pci(struct uroce_checker *checker, const char *name)
{
	check_nic(checker, "pci", name, "lspci -D -d ::0200");
}

void
uroce_check_auxiliary(struct uroce_checker *checker, const char *name)
{
	check_nic(checker, "auxiliary", name, "ls -d /sys/bus/auxiliary/devices/mlx5_core.sf.*");
}
