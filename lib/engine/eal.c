/* SPDX-License-Identifier: BSD-3-Clause */

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "engine/uroce_engine.h"

/* One lcore that may run wherever this thread may. */
static void
describe_this_thread(char *text, size_t size)
{
	size_t len = snprintf(text, size, "0@(");
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && len < size - sizeof("1024,"); cpu++)
		if (CPU_ISSET(cpu, &allowed))
			len += snprintf(text + len, size - len, "%d,", cpu);
	text[len - 1] = ')';
}

int
uroce_eal_init(const char *lcores)
{
	char this_thread[CPU_SETSIZE * sizeof("1024,")];
	char *args[] = {
		"uroce",       "--lcores",    (char *)(lcores != NULL ? lcores : this_thread),
		"--no-huge",   "-m",	      "512",
		"--no-pci",    "--no-shconf", "--no-telemetry",
		"--log-level", "critical",    "--log-level",
		"*:critical"};
	const char *variable = "RUNTIME_DIRECTORY";
	bool own_directory = getenv(variable) != NULL;
	int saved_optind = optind;
	int result;

	if (rte_lcore_count() != 0)
		return uroce_fail(EALREADY, "DPDK has been started already");
	describe_this_thread(this_thread, sizeof(this_thread));
	/* EAL makes a directory even when it has nothing to put there; it can do without. */
	if (!own_directory)
		setenv(variable, "/dev/null", 0);
	result = rte_eal_init(UROCE_DIM(args), args);
	optind = saved_optind;
	if (!own_directory)
		unsetenv(variable);
	if (result < 0)
		return uroce_fail(EINVAL, "DPDK did not start on lcores '%.100s': %s",
				  lcores != NULL ? lcores : this_thread, rte_strerror(rte_errno));
	return 0;
}
