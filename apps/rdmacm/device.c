/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The process's context on each device. The drop-in libibverbs opens them, so that they are of that
 * library's devices. Those whose daemon has gone are replaced but never closed, as the program may
 * still use them.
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
open_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_pd *pd = context != NULL ? ibv_alloc_pd(context) : NULL;

	if (context != NULL && pd == NULL)
		ibv_close_device(context);
	return pd;
}

/* Returns the PD on the first. A listener may get a request on any, so it is all or none. */
static struct ibv_pd *
open_devices(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_pd *pds[UROCE_MAX_DEVICES] = {NULL};
	struct uroce_user_context *first;
	bool has_failed = false;
	uint32_t count = 0;

	while (list != NULL && list[count] != NULL && !rnic_owns(list[count]) && !has_failed) {
		pds[count] = open_device(list[count]);
		has_failed = pds[count] == NULL;
		count += !has_failed;
	}
	ibv_free_device_list(list);
	while (has_failed && count > 0)
		ibv_close_device(pds[--count]->context);
	if (count == 0)
		return NULL;
	first = uroce_user_context(pds[0]->context);
	first->cm_pd_count = count;
	memcpy(first->cm_pds, pds, sizeof(pds));
	return pds[0];
}

struct ibv_pd *
drop_in_default_pd(void)
{
	UROCE_NO_CANCEL;
	struct ibv_pd *pd;

	lock();
	if (default_pd == NULL || !uroce_device_is_alive(default_pd->context))
		default_pd = open_devices();
	pd = default_pd;
	unlock();
	return pd != NULL ? pd : uroce_fail_null(ENODEV, "there is no device");
}

struct ibv_context **
rdma_get_devices(int *num_devices)
{
	struct ibv_pd *pd = drop_in_default_pd();
	struct ibv_context **list =
		pd != NULL ? calloc(UROCE_MAX_DEVICES + 1, sizeof(struct ibv_context *)) : NULL;
	uint32_t count = list != NULL ? uroce_user_context(pd->context)->cm_pd_count : 0;

	for (uint32_t i = 0; i < count; i++)
		list[i] = uroce_user_context(pd->context)->cm_pds[i]->context;
	if (num_devices != NULL)
		*num_devices = (int)count;
	return list;
}

void
rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
