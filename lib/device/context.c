/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing a context, and giving each command to its handler. */
#include "device/context.h"

#include <stdio.h>

#include "device/gsi.h"
#include "device/xrc.h"
#include "queue/doorbell.h"

bool
uroce_context_leave_lane(struct uroce_process *process, unsigned int most)
{
	struct uroce_context *context = process->context;

	struct uroce_cq *cq;

	for (; most > 0 && !LIST_EMPTY(&context->xrc_holders); most--)
		uroce_xrc_let_go(LIST_FIRST(&context->xrc_holders));
	for (; most > 0 && !LIST_EMPTY(&context->qps); most--)
		uroce_object_destroy(context, UROCE_KIND_QP, LIST_FIRST(&context->qps)->core);
	if (!LIST_EMPTY(&context->qps) || !LIST_EMPTY(&context->xrc_holders))
		return false;
	uroce_xrc_leave_domains(context);
	if (context->has_moderated)
		UROCE_TABLE_FOREACH(cq, &context->cqs)
			uroce_cq_set_moderation(cq, 0, 0);
	LIST_REMOVE(context, link);
	return true;
}

bool
uroce_process_has_had_traffic(const struct uroce_process *process)
{
	struct uroce_device_qp *qp;

	if (process->context != NULL)
		LIST_FOREACH(qp, &process->context->qps, link)
			if (uroce_ops_of(qp->core)->has_had_traffic(qp->core))
				return true;
	return process->had_traffic;
}

void
uroce_context_free(struct uroce_process *process)
{
	struct uroce_context *context = process->context;

	uroce_objects_destroy_all(context);
	uroce_event_queue_close(&context->async, &context->arenas);
	uroce_arenas_free_ring(&context->arenas, context->doorbell_block);
	uroce_arenas_trim(&context->arenas);
	free(context);
	process->context = NULL;
}

static int
cmd_close(struct uroce_context *context, const struct uroce_command *command,
	  struct uroce_reply *reply)
{
	struct uroce_process *process = context->arenas.process;

	uroce_context_leave_lane(process, UINT32_MAX);
	uroce_context_free(process);
	return 0;
}

static bool
link_is_up(const struct uroce_context *context)
{
	const struct uroce_lane *lane = context->lane;

	return lane->link_up &&
	       (context->vf == NULL || !context->vf->lanes[lane->index].link_is_cut);
}

void
uroce_context_follow_link(struct uroce_context *context)
{
	if (context->link_up == link_is_up(context))
		return;
	context->link_up = !context->link_up;
	uroce_raise_event(&context->core, context->core.async,
			  context->link_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0);
}

static int
open_context(struct uroce_lane *lane, struct uroce_process *process, struct uroce_reply *reply)
{
	struct uroce_context *context = calloc(1, sizeof(*context));
	int error;

	if (context == NULL)
		return uroce_fail(ENOMEM, "no memory for a context");
	process->context = context;
	context->lane = lane;
	context->arenas.process = process;
	context->vf = process->vf;
	context->link_up = link_is_up(context);
	uroce_core_context_init(&context->core, &lane->core,
				process->vf != NULL ? &process->vf->lanes[lane->index].share
						    : &lane->core.own_share,
				process->mem);
	context->core.async = &context->async.handler;
	context->connections.quota = process->quota;
	STAILQ_INIT(&context->postponed);
	LIST_INSERT_HEAD(&lane->contexts, context, link);

	context->doorbell_block =
		uroce_arenas_alloc_ring(&context->arenas, UROCE_DOORBELL_CAPACITY, sizeof(uint32_t),
					&context->doorbells, &reply->rings[0]);
	error = context->doorbell_block != NULL
			? uroce_event_queue_open(&context->async, &context->arenas,
						 &reply->rings[1], reply)
			: ENOMEM;
	if (error == 0)
		return uroce_cmd_query_port(context, NULL, reply);
	cmd_close(context, NULL, reply);
	return error;
}

static int
cmd_query_counter(struct uroce_context *context, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	const struct uroce_counters *counters = context->vf != NULL ? &context->core.share->counters
								    : &context->lane->core.counters;

#define MATCH(name, help) \
	if (strncmp(command->counter, #name, sizeof(command->counter)) == 0) { \
		reply->counter = counters->name; \
		return 0; \
	}
	UROCE_COUNTERS(MATCH)
#undef MATCH
	return uroce_fail(ENOENT, "there is no counter named '%.*s'", (int)sizeof(command->counter),
			  command->counter);
}

/* These matter only between processes, and the daemon answers them itself. */
static int
cmd_for_daemon(struct uroce_context *context, const struct uroce_command *command,
	       struct uroce_reply *reply)
{
	return 0;
}

static uroce_command_fn *const handlers[UROCE_CMD_OPS] = {
	[UROCE_CMD_CLOSE] = cmd_close,
	[UROCE_CMD_QUERY_PORT] = uroce_cmd_query_port,
	[UROCE_CMD_QUERY_COUNTER] = cmd_query_counter,
	[UROCE_CMD_DESTROY] = uroce_cmd_destroy,
	[UROCE_CMD_CREATE_PD] = uroce_cmd_create_pd,
	[UROCE_CMD_CREATE_XRCD] = uroce_cmd_create_xrcd,
	[UROCE_CMD_CREATE_CHANNEL] = uroce_cmd_create_channel,
	[UROCE_CMD_REGISTER] = uroce_cmd_register,
	[UROCE_CMD_REREGISTER] = uroce_cmd_reregister,
	[UROCE_CMD_CREATE_MW] = uroce_cmd_create_mw,
	[UROCE_CMD_CREATE_AH] = uroce_cmd_create_ah,
	[UROCE_CMD_CREATE_CQ] = uroce_cmd_create_cq,
	[UROCE_CMD_RESIZE_CQ] = uroce_cmd_resize_cq,
	[UROCE_CMD_CREATE_SRQ] = uroce_cmd_create_srq,
	[UROCE_CMD_MODIFY_SRQ] = uroce_cmd_modify_srq,
	[UROCE_CMD_QUERY_SRQ] = uroce_cmd_query_srq,
	[UROCE_CMD_CREATE_QP] = uroce_cmd_create_qp,
	[UROCE_CMD_MODIFY_QP] = uroce_cmd_modify_qp,
	[UROCE_CMD_QUERY_QP] = uroce_cmd_query_qp,
	[UROCE_CMD_EXPLAIN_QP] = uroce_cmd_explain_qp,
	[UROCE_CMD_ATTACH] = uroce_cmd_attach,
	[UROCE_CMD_DETACH] = uroce_cmd_detach,
	[UROCE_CMD_FETCH_EVENTS] = uroce_cmd_fetch_events,
	[UROCE_CMD_MODIFY_CQ] = uroce_cmd_modify_cq,
	[UROCE_CMD_OPEN_QP] = uroce_cmd_open_qp,
	[UROCE_CMD_TRANSLATE] = uroce_cmd_translate,
	[UROCE_CMD_SHARE] = cmd_for_daemon,
	[UROCE_CMD_UNSHARE] = cmd_for_daemon,
	[UROCE_CMD_CLAIM_XRC_FILE] = cmd_for_daemon,
	[UROCE_CMD_RELEASE_XRC_FILE] = cmd_for_daemon,
};

void
uroce_reply_begin(struct uroce_reply *reply)
{
	memset(reply, 0, sizeof(*reply));
	reply->fd = -1;
}

void
uroce_reply_end(struct uroce_reply *reply, int error)
{
	reply->error = error;
	if (error != 0)
		snprintf(reply->reason, sizeof(reply->reason), "%s", uroce_last_error());
}

void
uroce_lane_execute(struct uroce_lane *lane, struct uroce_process *process,
		   const struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_context *context = process->context;
	int error;

	if (context != NULL && !lane->core.isolates_contexts) {
		/* Requests that were posted before the command must take effect before it. */
		while (!uroce_lane_is_ready_for(process))
			;
		if (uroce_gsi_execute(process, command, reply))
			return;
	}

	uroce_reply_begin(reply);
	if (context == NULL && command->op == UROCE_CMD_OPEN)
		error = open_context(lane, process, reply);
	else if (context != NULL && command->op < UROCE_CMD_OPS && handlers[command->op] != NULL)
		error = handlers[command->op](context, command, reply);
	else
		error = uroce_fail(EINVAL, "command %u is unknown, or out of order", command->op);
	uroce_reply_end(reply, error);
	if (process->context != NULL && !process->will_retry)
		uroce_arenas_trim(&process->context->arenas);
}
