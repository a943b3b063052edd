/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The process's context. The drop-in libibverbs opens it, so that it is a context of that library's
 * device. One whose daemon has gone is replaced but never closed, as the program may still use it.
 */
#include "apps/ibverbs/rnic.h"
#include "drop_in.h"
#include "verbs/cancel.h"

static pthread_mutex_t pd_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_pd *default_pd;

static void
lock(void)
{
	pthread_mutex_lock(&pd_lock);
}

static void
unlock(void)
{
	pthread_mutex_unlock(&pd_lock);
}

/* A child finds its parent's device not alive, and opens its own. */
__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock, unlock, unlock);
}

static struct ibv_pd *
open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list != NULL && list[0] != NULL && !rnic_owns(list[0])
					      ? ibv_open_device(list[0])
					      : NULL;
	struct ibv_pd *pd = context != NULL ? ibv_alloc_pd(context) : NULL;

	if (context != NULL && pd == NULL)
		ibv_close_device(context);
	ibv_free_device_list(list);
	return pd;
}

struct ibv_pd *
drop_in_default_pd(void)
{
	UROCE_NO_CANCEL;
	struct ibv_pd *pd;

	lock();
	if (default_pd == NULL || !uroce_device_is_alive(default_pd->context))
		default_pd = open_device();
	pd = default_pd;
	unlock();
	return pd != NULL ? pd : uroce_fail_null(ENODEV, "there is no device");
}

struct ibv_context **
rdma_get_devices(int *num_devices)
{
	struct ibv_pd *pd = drop_in_default_pd();
	struct ibv_context **list = pd != NULL ? calloc(2, sizeof(struct ibv_context *)) : NULL;

	if (list != NULL)
		list[0] = pd->context;
	if (num_devices != NULL)
		*num_devices = list != NULL;
	return list;
}

void
rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
