/* SPDX-License-Identifier: BSD-3-Clause */

/* Calls of rdma-core 60 and later, which fail. Programs import them without calling them. */
#include "drop_in.h"

#define FAILS(name) \
	int name(void); \
	int name(void) \
	{ \
		return fail(#name); \
	}

static int
fail(const char *name)
{
	return drop_in_result(uroce_fail(EOPNOTSUPP, "%s is not supported", name));
}

/* clang-format off */
FAILS(rdma_resolve_addrinfo) FAILS(rdma_query_addrinfo) FAILS(rdma_write_cm_event)
FAILS(repoll_create) FAILS(repoll_ctl) FAILS(repoll_wait)
	/* clang-format on */
