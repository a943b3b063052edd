/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/log.h"

#include <stdio.h>

#include "verbs/cancel.h"

bool
uroce_is_debugging(void)
{
	const char *value = getenv("UROCE_DEBUG");

	return value != NULL && *value != '\0' && strcmp(value, "0") != 0;
}

void
uroce_print_failure(const char *call)
{
	UROCE_NO_CANCEL;
	int error = errno;

	fprintf(stderr, "uroce: %s: %s\n", call, uroce_last_error());
	errno = error;
}

void
uroce_debug_failure(const char *call)
{
	if (errno == EHOSTUNREACH || errno == ENETUNREACH || uroce_is_debugging())
		uroce_print_failure(call);
}

void
uroce_log_qp_error(struct ibv_context *context, uint32_t qp_num)
{
	UROCE_NO_CANCEL;
	struct uroce_command command = {.op = UROCE_CMD_EXPLAIN_QP, .handle = qp_num};
	struct uroce_backend *backend = uroce_user_context(context)->backend;
	struct uroce_reply reply;
	int error = errno;

	if (!uroce_context_conf(context)->logs_errors ||
	    (uroce_is_iwarp(context) &&
	     atomic_exchange(&uroce_user_context(context)->explained_qpn, qp_num) == qp_num))
		return;
	/* Not by uroce_call(), whose failure would replace this thread's reason. */
	backend->call(backend, &command, &reply);
	if (reply.error == 0 && *reply.reason != '\0' && !(uroce_is_iwarp(context) && reply.key))
		fprintf(stderr, "uroce: QP %#x is in error: %.*s\n", qp_num, UROCE_REASON_SIZE - 1,
			reply.reason);
	errno = error;
}
