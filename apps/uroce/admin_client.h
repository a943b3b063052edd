/* SPDX-License-Identifier: BSD-3-Clause */

/* For the commands that change a running daemon. */

#ifndef UROCE_ADMIN_CLIENT_H
#define UROCE_ADMIN_CLIENT_H

#include "common/cli.h"
#include "daemon/admin.h"

/* Returns the command's exit status. */
static inline int
admin_request(const struct uroce_admin_request *request)
{
	int connection = uroce_admin_connect();

	if (connection < 0 || uroce_admin_call(connection, request) != 0)
		return cli_failure("%s", uroce_last_error());
	return CLI_DONE;
}

#endif
