/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What an operator can change in a running daemon. After an UROCE_HANDSHAKE_ADMIN, each request
 * gets a struct uroce_handshake_reply. A request that fails has changed nothing.
 */

#ifndef UROCE_DAEMON_ADMIN_H
#define UROCE_DAEMON_ADMIN_H

#include "daemon/daemon.h"

#define UROCE_ALL_DEVICES UINT32_MAX

enum uroce_admin_op {
	UROCE_ADMIN_ADD_TENANT,
	UROCE_ADMIN_REMOVE_TENANT, /* by its name. The reply comes once it has gone */
	UROCE_ADMIN_LOAD,	   /* replaces the pipeline's program; with no code, removes it */
	UROCE_ADMIN_SET_LINK,	   /* in a lab */
};

struct uroce_admin_request {
	uint32_t op;
	uint32_t device; /* for the last two */
	union {
		struct uroce_tenant_conf tenant;
		struct uroce_pipeline_code code;
		struct {
			uint32_t from, to;
			struct uroce_lab_link conf;
		} link;
	};
};

/* For the client. Returns the connection, or -1 with a reason. */
int uroce_admin_connect(void);
/* Returns 0, or an errno with a reason. */
int uroce_admin_call(int connection, const struct uroce_admin_request *request);

#endif
