/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Criterion's runner leaks. A suppression by library would hide every leak in a test too, since
 * tests are called from there; so only the runner's own process is excused.
 */
#include <criterion/criterion.h>
#include <criterion/hooks.h>

static bool is_runner;

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
	is_runner = true;
}

int __lsan_is_turned_off(void); /* NOLINT(bugprone-reserved-identifier) */

int
__lsan_is_turned_off(void)
{
	return is_runner;
}
