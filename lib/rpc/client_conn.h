/* SPDX-License-Identifier: BSD-3-Clause */

/* What the other services may use of an RPC client, besides uroce_rpc.h. It is not installed. */

#ifndef UROCE_RPC_CLIENT_CONN_H
#define UROCE_RPC_CLIENT_CONN_H

#include "conn/conn.h"
#include "uroce_rpc.h"

/*
 * The connection that carries the client's transfers. It lasts as long as the client. Its
 * operations share the session's RC QP with the calls, and complete in uroce_rpc_client_poll().
 */
struct conn *uroce_rpc_client_conn(struct uroce_rpc_client *client);

#endif
