/* SPDX-License-Identifier: BSD-3-Clause */

/* The end of an RPC for which a fiber waits. */

#ifndef UROCE_TXN_WAIT_H
#define UROCE_TXN_WAIT_H

#include "txn/layout.h"

struct txn_wait {
	unsigned int count; /* 1 until the call has ended */
	struct uroce_failure failure;
	void *reply;
	uint32_t len; /* that the reply must have */
};

/* A call's `done`, whose `arg` is a struct txn_wait. */
static inline void
uroce_txn_end_wait(void *arg, int error, const void *reply, uint32_t len)
{
	struct txn_wait *wait = arg;

	if (error == 0 && len != wait->len)
		error = uroce_fail(EPROTO, "the reply has the wrong length");
	if (error == 0 && len != 0)
		memcpy(wait->reply, reply, len);
	uroce_failure_keep(&wait->failure, error);
	wait->count = 0;
}

#endif
