/* SPDX-License-Identifier: BSD-3-Clause */

/* The device, event channels and identifiers. */
#include <search.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "cma.h"

#define USUAL_ACK_TIMEOUT 16 /* 268 ms */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;

/* A child of fork() starts afresh. */
static struct {
	pid_t pid;
	struct ibv_context *device;
	struct ibv_pd *pd;
	void *ids; /* a tree, by handle */
} process;

int
cma_result(int error)
{
	if (error == 0)
		return 0;
	if (uroce_is_debugging())
		fprintf(stderr, "uroce: librdmacm: %s (%s)\n", strerror(error), uroce_last_error());
	errno = error;
	return -1;
}

struct ibv_context *
cma_device(void)
{
	struct ibv_context *device;

	pthread_mutex_lock(&lock);
	if (process.pid != getpid() || process.device == NULL) {
		struct ibv_device **list = ibv_get_device_list(NULL);

		process.pid = getpid();
		process.device = list != NULL && list[0] != NULL ? ibv_open_device(list[0]) : NULL;
		process.pd = process.device != NULL ? ibv_alloc_pd(process.device) : NULL;
		process.ids = NULL;
		ibv_free_device_list(list);
	}
	device = process.device;
	pthread_mutex_unlock(&lock);
	return device != NULL ? device : uroce_fail_null(ENODEV, "there is no device");
}

struct ibv_pd *
cma_default_pd(void)
{
	return process.pd;
}

struct ibv_context **
rdma_get_devices(int *num_devices)
{
	struct ibv_context *device = cma_device();
	struct ibv_context **list = device != NULL ? calloc(2, sizeof(struct ibv_context *)) : NULL;

	if (list != NULL)
		list[0] = device;
	if (num_devices != NULL)
		*num_devices = list != NULL;
	return list;
}

void
rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

struct rdma_event_channel *
rdma_create_event_channel(void)
{
	struct ibv_context *device = cma_device();
	struct cma_channel *channel = device != NULL ? malloc(sizeof(*channel)) : NULL;

	if (channel == NULL || (channel->queue = ibv_create_comp_channel(device)) == NULL) {
		free(channel);
		return NULL;
	}
	channel->cm.fd = channel->queue->fd;
	return &channel->cm;
}

void
rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	ibv_destroy_comp_channel(((struct cma_channel *)channel)->queue);
	free(channel);
}

static int
call_on(struct cma_id *id, const struct rdma_event_channel *channel, enum uroce_cm_action action,
	uint32_t value, struct uroce_reply *reply)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id->handle,
		.cm = {action,
		       channel != NULL
			       ? uroce_user_channel(((const struct cma_channel *)channel)->queue)
					 ->record.handle
			       : 0,
		       value, id->route},
	};
	struct uroce_reply unread;

	return uroce_call(id->device, &command, reply != NULL ? reply : &unread);
}

int
cma_call(struct cma_id *id, enum uroce_cm_action action, uint32_t value, struct uroce_reply *reply)
{
	return call_on(id, NULL, action, value, reply);
}

static int
by_handle(const void *a, const void *b)
{
	return (int)((const struct cma_id *)a)->handle - (int)((const struct cma_id *)b)->handle;
}

/* Takes over the device's id of that handle, even on failure. */
static struct cma_id *
create(struct ibv_context *device, uint32_t handle, const struct rdma_cm_id *like)
{
	struct cma_id *id = calloc(1, sizeof(*id));
	bool listed = false;

	if (id != NULL) {
		id->cm = (struct rdma_cm_id){.channel = like->channel,
					     .context = like->context,
					     .ps = like->ps,
					     .qp_type = like->qp_type};
		id->handle = handle;
		id->device = device;
		id->route.offer.ack_timeout = USUAL_ACK_TIMEOUT;
		pthread_mutex_lock(&lock);
		listed = getrandom(&id->route.offer.psn, 3, 0) == 3 &&
			 tsearch(id, &process.ids, by_handle) != NULL;
		pthread_mutex_unlock(&lock);
	}
	if (listed)
		return id;
	cma_call(&(struct cma_id){.handle = handle, .device = device}, UROCE_CM_DO_DESTROY, 0,
		 NULL);
	free(id);
	return uroce_fail_null(ENOMEM, "no memory for an id");
}

struct cma_id *
cma_adopt(struct cma_id *listener, uint32_t handle)
{
	return create(listener->device, handle, &listener->cm);
}

int
rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
	       enum rdma_port_space ps)
{
	struct rdma_cm_id like = {.context = context,
				  .ps = ps,
				  .qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC};
	struct cma_id *made = NULL, blank = {.device = cma_device()};
	struct uroce_reply reply;
	int error;

	if (ps != RDMA_PS_TCP && ps != RDMA_PS_UDP && ps != RDMA_PS_IB)
		return cma_result(uroce_fail(EOPNOTSUPP, "port space %#x is not supported", ps));
	if (blank.device == NULL ||
	    (like.channel = channel != NULL ? channel : rdma_create_event_channel()) == NULL)
		return cma_result(errno);
	if (call_on(&blank, like.channel, UROCE_CM_DO_CREATE, ps, &reply) == 0)
		made = create(blank.device, reply.handle, &like);
	if (made != NULL) {
		made->synchronous = channel == NULL;
		*id = &made->cm;
		return 0;
	}
	error = errno;
	if (channel == NULL)
		rdma_destroy_event_channel(like.channel);
	return cma_result(error);
}

struct cma_id *
cma_hold(uint32_t handle)
{
	struct cma_id **node, *id;

	pthread_mutex_lock(&lock);
	node = tfind(&(struct cma_id){.handle = handle}, &process.ids, by_handle);
	id = node != NULL ? *node : NULL;
	if (id != NULL)
		id->events_taken++;
	pthread_mutex_unlock(&lock);
	return id;
}

void
cma_release(struct cma_id *id)
{
	pthread_mutex_lock(&lock);
	id->events_taken--;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&lock);
}

int
rdma_destroy_id(struct rdma_cm_id *id)
{
	struct cma_id *own = CMA_ID(id);
	struct cma_group *group;

	if (id->event != NULL)
		rdma_ack_cm_event(id->event);
	pthread_mutex_lock(&lock);
	tdelete(own, &process.ids, by_handle);
	while (own->events_taken != 0)
		pthread_cond_wait(&released, &lock);
	pthread_mutex_unlock(&lock);

	cma_call(own, UROCE_CM_DO_DESTROY, 0, NULL);
	while ((group = LIST_FIRST(&own->groups)) != NULL) {
		LIST_REMOVE(group, link);
		free(group);
	}
	if (own->synchronous)
		rdma_destroy_event_channel(id->channel);
	free(own);
	return 0;
}

int
rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	struct rdma_event_channel *to = channel != NULL ? channel : rdma_create_event_channel();
	struct cma_id *own = CMA_ID(id);
	int error = to != NULL ? call_on(own, to, UROCE_CM_DO_MIGRATE, 0, NULL) : errno;

	if (error != 0) {
		if (to != channel)
			rdma_destroy_event_channel(to);
		return cma_result(error);
	}
	if (own->synchronous) {
		if (id->event != NULL)
			rdma_ack_cm_event(id->event);
		id->event = NULL;
		rdma_destroy_event_channel(id->channel);
	}
	id->channel = to;
	own->synchronous = channel == NULL;
	return 0;
}

int
rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	struct uroce_cm_params *offer = &CMA_ID(id)->route.offer;
	bool byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;

	uint32_t binding =
		optname == RDMA_OPTION_ID_AFONLY ? UROCE_CM_ONE_FAMILY : UROCE_CM_SHARED_PORT;

	if (level != RDMA_OPTION_ID ||
	    (!byte && optname != RDMA_OPTION_ID_REUSEADDR && optname != RDMA_OPTION_ID_AFONLY))
		return cma_result(uroce_fail(EOPNOTSUPP, "option %d of level %d is not supported",
					     optname, level));
	if (optlen != (byte ? sizeof(uint8_t) : sizeof(int)))
		return cma_result(
			uroce_fail(EINVAL, "option %d is not %zu bytes long", optname, optlen));
	if (byte)
		*(optname == RDMA_OPTION_ID_TOS ? &offer->traffic_class : &offer->ack_timeout) =
			*(const uint8_t *)optval;
	else if (*(const int *)optval != 0)
		CMA_ID(id)->binding |= binding;
	else
		CMA_ID(id)->binding &= ~binding;
	return 0;
}
