/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A thread that was cancelled inside the library would leave locks held and replies unread. So only
 * the waits for events are cancellation points, as with rdma-core.
 */

#ifndef UROCE_VERBS_CANCEL_H
#define UROCE_VERBS_CANCEL_H

#include <pthread.h>

static inline int
uroce_disable_cancel(void)
{
	int before;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	return before;
}

static inline void
uroce_restore_cancel(const int *before)
{
	pthread_setcancelstate(*before, NULL);
}

/* A declaration that disables cancellation until the end of its block. */
#define UROCE_NO_CANCEL \
	const int cancel_state_ __attribute__((cleanup(uroce_restore_cancel), unused)) = \
		uroce_disable_cancel()

#endif
