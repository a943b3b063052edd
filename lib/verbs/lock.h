/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The locks of the data path, which only a thread-safe context takes. They are spin locks, as in
 * rdma-core's providers, since a mutex costs twice as many locked instructions.
 */
#ifndef UROCE_VERBS_LOCK_H
#define UROCE_VERBS_LOCK_H

#include "verbs/context.h"

/* Takes a lock that another thread has. That thread may need this CPU, so it does not just spin. */
void uroce_lock_slowly(pthread_spinlock_t *lock);

static inline void
uroce_lock_init(pthread_spinlock_t *lock)
{
	pthread_spin_init(lock, PTHREAD_PROCESS_PRIVATE);
}

static inline void
uroce_lock(const struct ibv_context *context, pthread_spinlock_t *lock)
{
	if (uroce_context_conf(context)->thread_safe && uroce_unlikely(pthread_spin_trylock(lock)))
		uroce_lock_slowly(lock);
}

static inline void
uroce_unlock(const struct ibv_context *context, pthread_spinlock_t *lock)
{
	if (uroce_context_conf(context)->thread_safe)
		pthread_spin_unlock(lock);
}

#endif
