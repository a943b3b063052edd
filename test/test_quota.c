/* SPDX-License-Identifier: BSD-3-Clause */

/* How users share a daemon's resources. */
#include <criterion/criterion.h>
#include <errno.h>

#include "base/error.h"
#include "base/quota.h"

TestSuite(quota, .timeout = 120);

static struct uroce_resources all = {.limit = {[UROCE_RES_QPS] = 100, [UROCE_RES_GROUPS] = 2}};
static struct uroce_quota users[] = {{.all = &all}, {.all = &all}, {.all = &all}};
static struct uroce_quota root = {.all = &all, .is_operator = true};

/* Takes QPs one at a time until it is refused, and returns how many. */
static unsigned int
take_all(struct uroce_quota *quota)
{
	unsigned int taken = 0;

	while (taken < 1000 && uroce_quota_take(quota, UROCE_RES_QPS, 1) == 0)
		taken++;
	return taken;
}

Test(quota, a_user_leaves_as_much_as_it_holds_and_an_operator_takes_the_rest)
{
	cr_assert_eq(take_all(&users[0]), 50);
	cr_assert_eq(take_all(&users[1]), 25);
	cr_assert_eq(take_all(&users[2]), 12);
	cr_assert_not_null(strstr(uroce_last_error(), "holds 12 of the daemon's limit of 100 QPs"));
	cr_assert_eq(take_all(&root), 13);
	cr_assert_not_null(strstr(uroce_last_error(), "has its limit of 100 QPs"));
}

Test(quota, a_refusal_takes_nothing)
{
	cr_assert_eq(uroce_quota_take(&users[0], UROCE_RES_QPS, 51), ENOMEM);
	cr_assert_eq(uroce_quota_take(&users[0], UROCE_RES_QPS, 101), ENOMEM);
	cr_assert_eq(uroce_quota_take(&root, UROCE_RES_QPS, 101), ENOMEM);
	cr_assert_eq(take_all(&users[0]), 50);
}

Test(quota, what_is_given_back_can_be_taken_again)
{
	cr_assert_eq(take_all(&users[0]), 50);
	uroce_quota_give(&users[0], UROCE_RES_QPS, 20);
	cr_assert_eq(take_all(&users[0]), 20);
	uroce_quota_give(&users[0], UROCE_RES_QPS, 50);
	cr_assert_eq(take_all(&root), 100);
}

Test(quota, each_resource_has_its_own_limit)
{
	cr_assert_eq(take_all(&root), 100);
	cr_assert_eq(uroce_quota_take(&users[0], UROCE_RES_GROUPS, 1), 0);
	cr_assert_eq(uroce_quota_take(&users[0], UROCE_RES_GROUPS, 1), ENOMEM);
	cr_assert_not_null(strstr(uroce_last_error(), "multicast groups"));
}

Test(quota, no_quota_is_no_limit)
{
	cr_assert_eq(uroce_quota_take(NULL, UROCE_RES_QPS, UINT64_MAX), 0);
	uroce_quota_give(NULL, UROCE_RES_QPS, UINT64_MAX);
}
