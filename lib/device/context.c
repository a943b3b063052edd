/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing a context, and giving each command to its handler. */
#include "device/context.h"

#include <stdio.h>

#include "queue/doorbell.h"

static int
cmd_close(struct uroce_context *context, const struct uroce_command *command,
	  struct uroce_reply *reply)
{
	struct uroce_host *host = context->arenas.host;

	uroce_objects_destroy_all(context);
	if (context->scope.async != NULL)
		host->sink_close(host, context->scope.async);
	uroce_arenas_return(context->doorbell_block);
	uroce_arenas_close(&context->arenas);
	LIST_REMOVE(context, link);
	free(context);
	host->context = NULL;
	return 0;
}

static int
open_context(struct uroce_lane *lane, struct uroce_host *host, struct uroce_reply *reply)
{
	struct uroce_context *context = calloc(1, sizeof(*context));
	int error;

	if (context == NULL)
		return uroce_fail(ENOMEM, "no memory for a context");
	host->context = context;
	context->lane = lane;
	context->arenas.host = host;
	uroce_scope_init(&context->scope, &lane->transport, host->mem);
	LIST_INSERT_HEAD(&lane->contexts, context, link);

	context->doorbell_block =
		uroce_arenas_carve(&context->arenas, UROCE_DOORBELL_CAPACITY, sizeof(uint32_t),
				   &context->doorbells, &reply->rings[0]);
	if (context->doorbell_block != NULL)
		context->scope.async = host->sink_open(host, &reply->fd);
	if (context->scope.async != NULL)
		return uroce_cmd_query_port(context, NULL, reply);
	error = errno;
	cmd_close(context, NULL, reply);
	return error;
}

static int
cmd_query_counter(struct uroce_context *context, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	const struct uroce_counters *counters = &context->lane->transport.counters;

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

static int
cmd_change_shares(struct uroce_context *context, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	struct uroce_host *host = context->arenas.host;

	return host->change_shares != NULL ? host->change_shares(host, command, &reply->fd) : 0;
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
	[UROCE_CMD_CREATE_WINDOW] = uroce_cmd_create_window,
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
	[UROCE_CMD_CM] = uroce_cmd_cm,
	[UROCE_CMD_SHARE] = cmd_change_shares,
	[UROCE_CMD_UNSHARE] = cmd_change_shares,
};

void
uroce_lane_execute(struct uroce_lane *lane, struct uroce_host *host,
		   const struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_context *context = host->context;

	memset(reply, 0, sizeof(*reply));
	reply->fd = -1;
	if (context == NULL && command->op == UROCE_CMD_OPEN) {
		reply->error = open_context(lane, host, reply);
	} else if (context != NULL && command->op < UROCE_CMD_OPS &&
		   handlers[command->op] != NULL) {
		/* What was posted before the command counts before it. */
		uroce_context_answer_doorbells(context);
		reply->error = handlers[command->op](context, command, reply);
	} else {
		reply->error =
			uroce_fail(EINVAL, "command %u is unknown, or out of order", command->op);
	}
	if (reply->error != 0)
		snprintf(reply->reason, sizeof(reply->reason), "%s", uroce_last_error());
}
