/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks that every port needs, and those of a kernel interface. */
#include "drivers/check.h"

#include <glob.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drivers/netdev.h"

#define FORMAT_INTO(buffer) \
	do { \
		va_list args; \
		va_start(args, format); \
		vsnprintf(buffer, sizeof(buffer), format, args); \
		va_end(args); \
	} while (0)

void
uroce_check_report(struct uroce_checker *checker, enum uroce_check_result result,
		   const char *subject, const char *format, ...)
{
	char text[UROCE_REASON_SIZE], *remedy = text;

	FORMAT_INTO(text);
	strsep(&remedy, "\n");
	checker->report(checker, result, subject, text, remedy != NULL ? remedy : "");
}

struct uroce_file_text
uroce_first_line(const char *format, ...)
{
	struct uroce_file_text line = {""};
	char path[PATH_MAX];
	FILE *file;

	FORMAT_INTO(path);
	file = fopen(path, "re");
	if (file == NULL)
		return line;
	if (fgets(line.text, sizeof(line.text), file) != NULL)
		line.text[strcspn(line.text, "\n")] = '\0';
	fclose(file);
	return line;
}

struct uroce_file_text
uroce_realpath_name(const char *format, ...)
{
	struct uroce_file_text name = {""};
	char path[PATH_MAX];
	glob_t found;

	FORMAT_INTO(path);
	if (glob(path, 0, NULL, &found) == 0 && realpath(found.gl_pathv[0], path) != NULL)
		snprintf(name.text, sizeof(name.text), "%s", strrchr(path, '/') + 1);
	globfree(&found);
	return name;
}

bool
uroce_is_capable(int capability)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

bool
uroce_check_interface(struct uroce_checker *checker, const char *name)
{
	struct ifreq request;
	uint32_t mtu;

	if (uroce_netdev_ioctl(name, SIOCGIFHWADDR, &request) != 0 ||
	    request.ifr_hwaddr.sa_family != ARPHRD_ETHER) {
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "interface",
			"there is no Ethernet interface '%.40s'. This lists those that there "
			"are\nip -brief link",
			name);
		return false;
	}
	uroce_netdev_ioctl(name, SIOCGIFFLAGS, &request);
	if ((request.ifr_flags & IFF_RUNNING) || uroce_netdev_has_carrier(name))
		uroce_check_report(checker, UROCE_CHECK_OK, "interface", "%s is up", name);
	else if (request.ifr_flags & IFF_UP)
		uroce_check_report(checker, UROCE_CHECK_WARNING, "interface",
				   "%s has no carrier: check its cable", name);
	else
		uroce_check_report(checker, UROCE_CHECK_WARNING, "interface",
				   "%s is down\nip link set %s up", name, name);

	uroce_netdev_ioctl(name, SIOCGIFMTU, &request);
	mtu = uroce_path_mtu(request.ifr_mtu);
	if (mtu == UROCE_MAX_MTU)
		uroce_check_report(checker, UROCE_CHECK_OK, "MTU",
				   "the path MTU is %u, the most that RoCE takes", mtu);
	else
		uroce_check_report(
			checker,
			mtu + UROCE_LINK_OVERHEAD > (uint32_t)request.ifr_mtu ? UROCE_CHECK_FAILED
									      : UROCE_CHECK_WARNING,
			"MTU",
			"the link's %d allows a path MTU of %u. %u is faster, if the whole "
			"network carries it\nip link set %s mtu %u",
			request.ifr_mtu, mtu, UROCE_MAX_MTU, name,
			UROCE_MAX_MTU + UROCE_LINK_OVERHEAD);
	return true;
}

static void
check_sockets(struct uroce_checker *checker, const char *name, bool permitted,
	      const char *capabilities)
{
	if (uroce_check_interface(checker, name)) {
		struct uroce_file_text soft = uroce_realpath_name("/sys/module/rdma_rxe");

		uroce_check_own_roce_under(checker, name);
		if (*soft.text != '\0')
			uroce_check_report(
				checker, UROCE_CHECK_WARNING, "Soft-RoCE",
				"its module is loaded, and may hold UDP port 4791\nrdma link; "
				"rdma link delete NAME; rmmod rdma_rxe");
	}
	if (permitted)
		uroce_check_report(checker, UROCE_CHECK_OK, "permissions", "this process has %s",
				   capabilities);
	else
		uroce_check_report(
			checker, UROCE_CHECK_FAILED, "permissions",
			"the port needs %s. Programs do not, if they are in its --group\nsudo "
			"uroce serve ...",
			capabilities);
}

void
uroce_check_af_packet(struct uroce_checker *checker, const char *name)
{
	check_sockets(checker, name, uroce_is_capable(CAP_NET_RAW), "CAP_NET_RAW");
}

struct uroce_device_name
uroce_xdp_interface(const char *name, bool *zero_copy)
{
	const char *comma = strrchr(name, ',');
	bool has_option = comma != NULL && strcmp(comma, ",zero-copy") == 0;
	struct uroce_device_name interface;

	snprintf(interface.text, sizeof(interface.text), "%.*s",
		 (int)(has_option ? (size_t)(comma - name) : strlen(name)), name);
	if (zero_copy != NULL)
		*zero_copy = has_option;
	return interface;
}

void
uroce_check_af_xdp(struct uroce_checker *checker, const char *name)
{
	check_sockets(checker, uroce_xdp_interface(name, NULL).text,
		      uroce_is_capable(CAP_NET_RAW) && uroce_is_capable(CAP_NET_ADMIN) &&
			      (uroce_is_capable(CAP_BPF) || uroce_is_capable(CAP_SYS_ADMIN)),
		      "CAP_NET_RAW, CAP_NET_ADMIN and CAP_BPF");
}

static void
check_ptrace(struct uroce_checker *checker)
{
	long scope = strtol(uroce_first_line("/proc/sys/kernel/yama/ptrace_scope").text, NULL, 10);

	if (access("/proc/self/mem", R_OK | W_OK) != 0)
		uroce_check_report(
			checker, scope < 2 ? UROCE_CHECK_WARNING : UROCE_CHECK_FAILED, "ptrace",
			"/proc/self/mem cannot be opened, so only ptrace's rights reach a "
			"program's memory\nmount -t proc proc /proc");
	else if (scope < 2 || (scope == 2 && uroce_is_capable(CAP_SYS_PTRACE)))
		uroce_check_report(
			checker, UROCE_CHECK_OK, "ptrace",
			"the daemon may copy to and from its user's programs in batches");
	else
		uroce_check_report(
			checker, UROCE_CHECK_WARNING, "ptrace",
			"Yama's scope is %ld, so the daemon copies by a slower way%s\nsysctl "
			"kernel.yama.ptrace_scope=1",
			scope, scope == 3 ? ". Only a reboot leaves that scope" : "");
}

void
uroce_check_port(struct uroce_checker *checker, const char *spec)
{
	const struct uroce_driver *driver = uroce_port_driver(spec);

	if (driver->check != NULL)
		driver->check(checker, uroce_port_name(spec));
	else
		uroce_check_report(checker, UROCE_CHECK_OK, "port",
				   "%s needs no NIC, hugepages or privilege", driver->kind);
	check_ptrace(checker);
}

struct requirement {
	struct uroce_checker checker;
	int error;
};

static void
note_first_fault(struct uroce_checker *checker, enum uroce_check_result result, const char *subject,
		 const char *finding, const char *remedy)
{
	struct requirement *requirement = (struct requirement *)checker;

	if (result == UROCE_CHECK_FAILED && requirement->error == 0)
		requirement->error =
			uroce_fail(ENODEV, "%s%s%s", finding, *remedy != '\0' ? ": " : "", remedy);
}

int
uroce_require_port(const char *spec)
{
	const struct uroce_driver *driver = uroce_port_driver(spec);
	struct requirement requirement = {{note_first_fault}, 0};

	if (driver == NULL)
		return EINVAL;
	if (driver->check != NULL)
		driver->check(&requirement.checker, uroce_port_name(spec));
	return errno = requirement.error;
}
