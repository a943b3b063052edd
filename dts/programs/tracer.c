/* SPDX-License-Identifier: BSD-3-Clause */

/* A process may name one tracer. This program stands in for prctl(), to see who names one. */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common.h"

static _Atomic int tracers_named;

int
prctl(int option, ...)
{
	unsigned long values[4];
	va_list arguments;

	va_start(arguments, option);
	for (size_t i = 0; i < DIM(values); i++)
		values[i] = va_arg(arguments, unsigned long);
	va_end(arguments);
	tracers_named += option == PR_SET_PTRACER;
	return syscall(SYS_prctl, option, values[0], values[1], values[2], values[3]);
}

static void
names_none(void)
{
	REQUIRE(dlsym(RTLD_DEFAULT, "prctl") == (void *)prctl);
	check_verbs();
	check_cm();
	REQUIRE(tracers_named == 0);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"names_none", names_none}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
