/* SPDX-License-Identifier: BSD-3-Clause */

/* rsockets and ECE, which fail. Programs import some of these names without calling them. */
#include <errno.h>

/* A long is as wide as any of their results. */
#define FAILS(name) \
	long name(void); \
	long name(void) \
	{ \
		errno = EOPNOTSUPP; \
		return -1; \
	}

/* clang-format off */
FAILS(raccept) FAILS(rbind) FAILS(rclose) FAILS(rconnect) FAILS(rfcntl) FAILS(rgetpeername)
FAILS(rgetsockname) FAILS(rgetsockopt) FAILS(riomap) FAILS(riounmap) FAILS(riowrite) FAILS(rlisten)
FAILS(rpoll) FAILS(rread) FAILS(rreadv) FAILS(rrecv) FAILS(rrecvfrom) FAILS(rrecvmsg) FAILS(rselect)
FAILS(rsend) FAILS(rsendmsg) FAILS(rsendto) FAILS(rsetsockopt) FAILS(rshutdown) FAILS(rsocket)
FAILS(rwrite) FAILS(rwritev)
FAILS(rdma_get_remote_ece) FAILS(rdma_set_local_ece) FAILS(rdma_reject_ece)
	/* clang-format on */
