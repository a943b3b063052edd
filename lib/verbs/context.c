/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening, configuring and closing a context, and sending it commands. */
#include "verbs/context.h"

#include <stdio.h>

#include "verbs/cancel.h"
#include "verbs/data_path.h"
#include "verbs/ipc.h"
#include "verbs/log.h"
#include "verbs/memcheck.h"
#include "verbs/strict.h"
#include "verbs/verbs.h"

#define NEIGHBOUR_TIMEOUT_US 3000000
#define MAX_RETRY_INTERVAL_US 50000
#define SLEEP_US 500
#define MAX_PASSES_PER_SLEEP 64

#define KEPT_CONTEXTS 256

const struct uroce_context_conf uroce_libibverbs_conf = {
	.thread_safe = true,
	.cleans_cqs = true,
	.watches_device = true,
	.extended_verbs = true,
	.logs_errors = true,
	.keeps_leftovers = true,
	/* Programs want these to be nonzero. The OUI is locally administered, so no vendor's. */
	.vendor_id = 0x020000,
	.vendor_part_id = 1,
};

bool
uroce_device_is_alive(struct ibv_context *context)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;

	return backend->is_alive == NULL || backend->is_alive(backend);
}

bool
uroce_poll_engine(struct ibv_context *context)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;

	return backend->poll_engine != NULL && backend->poll_engine(backend);
}

int
uroce_call(struct ibv_context *context, const struct uroce_command *command,
	   struct uroce_reply *reply)
{
	UROCE_NO_CANCEL;
	struct uroce_backend *backend = uroce_user_context(context)->backend;
	int64_t waited_us = 0;

	/* The device never waits for a neighbour. The program does, and repeats the command. */
	while (backend->call(backend, command, reply),
	       reply->error == EINPROGRESS && !command->nonblocking) {
		int64_t retry_us =
			waited_us + UROCE_MIN(waited_us / 2 + SLEEP_US, MAX_RETRY_INTERVAL_US);

		if (waited_us >= NEIGHBOUR_TIMEOUT_US) {
			reply->error = EHOSTUNREACH;
			break;
		}
		for (; waited_us < retry_us; waited_us += SLEEP_US) {
			for (int i = 0; i < MAX_PASSES_PER_SLEEP && uroce_poll_engine(context);)
				i++;
			usleep(SLEEP_US);
		}
	}
	return reply->error == 0 ? 0 : uroce_fail(reply->error, "%s", reply->reason);
}

struct uroce_port_info
uroce_current_port(struct ibv_context *context)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);
	struct uroce_reply reply;

	/* Not by uroce_call(), whose failure would replace this thread's reason. */
	user->backend->call(user->backend, &(struct uroce_command){.op = UROCE_CMD_QUERY_PORT},
			    &reply);
	return reply.error == 0 ? reply.port : user->port;
}

struct uroce_ring
uroce_map_ring(struct ibv_context *context, const struct uroce_ring_place *place)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;

	if (place->capacity == 0)
		return (struct uroce_ring){0};
	return uroce_ring_view(backend->map(backend, place->arena), place);
}

struct ibv_context *
uroce_open_backend(struct uroce_backend *backend)
{
	struct uroce_user_context *user = calloc(1, sizeof(*user));
	struct ibv_context *context;
	struct uroce_reply reply;

	if (user == NULL || (user->async = uroce_events_create()) == NULL) {
		backend->close(backend);
		free(user);
		return uroce_fail_null(ENOMEM, "no memory for a context");
	}
	context = &user->verbs.context;
	user->backend = backend;
	if (uroce_call(context, &(struct uroce_command){.op = UROCE_CMD_OPEN}, &reply) != 0) {
		backend->close(backend);
		uroce_events_put(user->async);
		free(user);
		errno = reply.error;
		return NULL;
	}
	uroce_lock_init(&user->doorbell_lock);
	user->doorbells = uroce_map_ring(context, &reply.rings[0]);
	user->port = reply.port;
	user->is_unseen_by_memcheck =
		uroce_has_memcheck && reply.port.survives_faults && backend->polled == NULL;
	uroce_device_set_network(&user->device, reply.port.network);
	snprintf(user->device.name, sizeof(user->device.name), UROCE_DEVICE_PREFIX "%u",
		 reply.port.number);
	user->verbs.sz = sizeof(user->verbs);
	context->abi_compat = __VERBS_ABI_IS_EXTENDED;
	context->device = &user->device;
	context->cmd_fd = -1;
	context->async_fd = uroce_events_attach(user->async, context, 0, &reply.rings[1], reply.fd);
	context->num_comp_vectors = 1;
	context->ops.alloc_mw = uroce_alloc_mw;
	context->ops.dealloc_mw = uroce_dealloc_mw;
	uroce_data_path_install(context);
	pthread_mutex_init(&context->mutex, NULL);
	pthread_cond_init(&user->acknowledged, NULL);
	return context;
}

/* The extended verbs do not pass through the drop-in library, so they log their own failures. */
#define LOGGED(type, name, owner, failure, parameters, arguments) \
	static type name parameters \
	{ \
		const struct ibv_context *logger = owner; \
		type result = uroce_##name arguments; \
		uroce_debug_result(logger, "ibv_" #name, (failure)); \
		return result; \
	}
#define LOGGED_OBJECT(type, name, owner, parameters, arguments) \
	LOGGED(struct type *, name, owner, result == NULL, parameters, arguments)
#define LOGGED_STATUS(name, owner, parameters, arguments) \
	LOGGED(int, name, owner, result, parameters, arguments)

/* clang-format off */
LOGGED_OBJECT(ibv_qp, create_qp_ex, context,
	      (struct ibv_context *context, struct ibv_qp_init_attr_ex *attr), (context, attr))
LOGGED_OBJECT(ibv_qp, open_qp, context,
	      (struct ibv_context *context, struct ibv_qp_open_attr *attr), (context, attr))
LOGGED_OBJECT(ibv_srq, create_srq_ex, context,
	      (struct ibv_context *context, struct ibv_srq_init_attr_ex *attr), (context, attr))
LOGGED_STATUS(modify_cq, cq->context, (struct ibv_cq *cq, struct ibv_modify_cq_attr *attr),
	      (cq, attr))
LOGGED_OBJECT(ibv_td, alloc_td, context,
	      (struct ibv_context *context, struct ibv_td_init_attr *attr), (context, attr))
LOGGED_STATUS(dealloc_td, td->context, (struct ibv_td *td), (td))
LOGGED_OBJECT(ibv_pd, alloc_parent_domain, context,
	      (struct ibv_context *context, struct ibv_parent_domain_init_attr *attr),
	      (context, attr))
LOGGED_OBJECT(ibv_dm, alloc_dm, context,
	      (struct ibv_context *context, struct ibv_alloc_dm_attr *attr), (context, attr))
LOGGED_STATUS(free_dm, dm->context, (struct ibv_dm *dm), (dm))
LOGGED_OBJECT(ibv_mr, reg_dm_mr, pd->context,
	      (struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
	       unsigned int access),
	      (pd, dm, offset, length, access))
LOGGED_STATUS(advise_mr, pd->context,
	      (struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	       struct ibv_sge *sges, uint32_t count),
	      (pd, advice, flags, sges, count))
/* clang-format on */

/* The inline functions of verbs.h call these, and fail with EOPNOTSUPP while they are NULL. */
static void
install_extended_verbs(struct verbs_context *verbs)
{
	verbs->query_device_ex = uroce_query_device_ex;
	verbs->query_port = uroce_query_port_ex;
	verbs->create_cq_ex = uroce_create_cq_ex;
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = uroce_get_srq_num;
	verbs->open_xrcd = uroce_open_xrcd_of_file;
	verbs->close_xrcd = uroce_close_xrcd;
	verbs->modify_cq = modify_cq;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
	verbs->advise_mr = advise_mr;
}

void
uroce_context_configure(struct ibv_context *context, const struct uroce_context_conf *conf)
{
	uroce_user_context(context)->conf = *conf;
	uroce_data_path_install(context);
	if (conf->is_strict)
		uroce_strict_install(context);
	if (conf->extended_verbs)
		install_extended_verbs(&uroce_user_context(context)->verbs);
}

static void
set_event_queues_closed(struct uroce_user_context *user, bool closed)
{
	uroce_events_set_closed(user->async, closed);
	uroce_user_objects_set_closed(user, closed);
}

/* Keeps the closed context in place of an older one. Returns that, or NULL. */
static struct uroce_user_context *
keep(struct uroce_user_context *user)
{
	static struct uroce_user_context *_Atomic kept[KEPT_CONTEXTS];
	static _Atomic unsigned int count;

	return atomic_exchange(&kept[count++ % KEPT_CONTEXTS], user);
}

int
uroce_close_device(struct ibv_context *context)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);
	struct uroce_reply reply;
	int error;

	set_event_queues_closed(user, true);
	error = uroce_call(context, &(struct uroce_command){.op = UROCE_CMD_CLOSE}, &reply);
	if (error != 0) {
		set_event_queues_closed(user, false);
		return error;
	}
	uroce_user_objects_release(user);
	uroce_events_put(user->async);
	user->backend->close(user->backend);
	pthread_cond_destroy(&user->acknowledged);
	pthread_mutex_destroy(&context->mutex);
	user->backend = NULL;
	if (user->conf.keeps_leftovers && user->objects.count != 0)
		user = keep(user);
	if (user != NULL)
		uroce_user_objects_free(user);
	free(user);
	return 0;
}
