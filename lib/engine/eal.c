/* SPDX-License-Identifier: BSD-3-Clause */

/* Starting DPDK for a program that has no other use for it. */
#include <rte_bus.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "drivers/check.h"
#include "drivers/nic.h"
#include "drivers/pmd.h"
#include "engine/engine.h"

#define MAX_ARGS 128
#define PORTS_IN_512_MB 3

struct args {
	int count;
	char *words[MAX_ARGS + 1];
};

#define ADD(args, ...) add(args, (const char *const[]){__VA_ARGS__, NULL})

static void
add(struct args *args, const char *const *words)
{
	for (; words != NULL && *words != NULL && args->count < MAX_ARGS; words++)
		args->words[args->count++] = (char *)*words;
}

static bool
has_option(char *const *options, const char *start)
{
	for (; options != NULL && *options != NULL; options++)
		if (strncmp(*options, start, strlen(start)) == 0)
			return true;
	return false;
}

/* Writes a value for --lcores: lcores that may each run on any CPU that this thread may. */
static void
describe_this_thread(char *text, size_t size, unsigned int lcores)
{
	size_t len = lcores == 1 ? snprintf(text, size, "0@(")
				 : snprintf(text, size, "(0-%u)@(", lcores - 1);
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && len < size - sizeof("1024,"); cpu++)
		if (CPU_ISSET(cpu, &allowed))
			len += snprintf(text + len, size - len, "%d,", cpu);
	text[len - 1] = ')';
}

/*
 * Whether EAL would open mlx5 sub-functions. It cannot without the auxiliary bus's driver, and
 * would then refuse that bus's name as an argument.
 */
static bool
would_open_sub_functions(void)
{
	return *uroce_realpath_name("/sys/bus/auxiliary/devices/mlx5_core.sf.*").text != '\0' &&
	       (rte_bus_find_by_name("auxiliary") != NULL ||
		uroce_pmd_is_installed("bus_auxiliary"));
}

static int
start(struct args *args, bool telemetry)
{
	const char *variable = "RUNTIME_DIRECTORY";
	bool own_directory = telemetry || getenv(variable) != NULL;
	int saved_optind = optind;
	int result;

	/* EAL makes a runtime directory even if it needs none. Given /dev/null, it does without. */
	if (!own_directory)
		setenv(variable, "/dev/null", 0);
	result = rte_eal_init(args->count, args->words);
	optind = saved_optind;
	if (!own_directory)
		unsetenv(variable);
	return result;
}

struct allowed_device {
	char text[sizeof("auxiliary:,") + sizeof(struct uroce_device_name) +
		  sizeof(struct uroce_devargs)];
};

/* Tells EAL which devices to open, and what memory they need. `allowed` holds their words. */
static int
add_devices(struct args *args, const char *const *ports, unsigned int count,
	    struct allowed_device *allowed)
{
	bool has_pci = false, has_auxiliary = false;

	for (unsigned int i = 0; i < count; i++) {
		const struct uroce_driver *driver = uroce_port_driver(ports[i]);
		const char *name = uroce_port_name(ports[i]);
		struct uroce_devargs devargs;

		if (!driver->is_hardware)
			continue;
		if (uroce_nic_devargs(driver->kind, name, &devargs) != 0)
			return EINVAL;
		snprintf(allowed[i].text, sizeof(allowed[i].text), "%s:%s%s%s", driver->kind,
			 uroce_device_name(driver->kind, name).text,
			 *devargs.text != '\0' ? "," : "", devargs.text);
		ADD(args, "-a", allowed[i].text);
		has_pci |= driver == &uroce_driver_pci;
		has_auxiliary |= driver == &uroce_driver_auxiliary;
	}
	if (has_pci || has_auxiliary)
		ADD(args, "--in-memory");
	else
		ADD(args, "--no-huge", "-m", count <= PORTS_IN_512_MB ? "512" : "1024",
		    "--no-shconf");
	if (!has_pci)
		ADD(args, "--no-pci");
	/* EAL would open every mlx5 sub-function. An empty name allows none. */
	if (!has_auxiliary && would_open_sub_functions())
		ADD(args, "-a", "auxiliary:");
	return 0;
}

int
uroce_eal_init_for_ports(const char *const *ports, unsigned int count, const char *lcores,
			 char *const *options)
{
	char this_thread[CPU_SETSIZE * sizeof("1024,")];
	struct allowed_device allowed[UROCE_MAX_DEVICES];
	bool telemetry = has_option(options, "--telemetry");
	struct args args = {0};

	if (rte_lcore_count() != 0)
		return uroce_fail(EALREADY, "DPDK has been started already");
	for (unsigned int i = 0; i < count; i++)
		if (uroce_require_port(ports[i]) != 0)
			return errno;
	describe_this_thread(this_thread, sizeof(this_thread), count);
	ADD(&args, "uroce");
	if (!telemetry)
		ADD(&args, "--no-telemetry");
	else if (!has_option(options, "--file-prefix"))
		ADD(&args, "--file-prefix", "uroce");
	if (!has_option(options, "--log-level"))
		ADD(&args, "--log-level", "*:critical", "--log-level", "uroce:warning");
	if (lcores != NULL || !(has_option(options, "-l") || has_option(options, "-c") ||
				has_option(options, "--lcores")))
		ADD(&args, "--lcores", lcores != NULL ? lcores : this_thread);
	if (add_devices(&args, ports, count, allowed) != 0)
		return EINVAL;
	add(&args, (const char *const *)options);
	if (args.count == MAX_ARGS)
		return uroce_fail(EINVAL, "EAL takes fewer than %d words", MAX_ARGS);
	if (start(&args, telemetry) < 0)
		return uroce_fail(EINVAL, "DPDK did not start on lcores '%.100s': %s",
				  lcores != NULL ? lcores : this_thread, rte_strerror(rte_errno));
	return 0;
}

int
uroce_eal_init_for(const char *port, const char *lcores, char *const *options)
{
	return uroce_eal_init_for_ports(&port, 1, lcores, options);
}

int
uroce_eal_init(const char *lcores)
{
	return uroce_eal_init_for("local", lcores, NULL);
}
