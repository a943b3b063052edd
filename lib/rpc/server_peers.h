/* SPDX-License-Identifier: BSD-3-Clause */

/* What the other services may use of an RPC server, to introduce its clients to one another. */

#ifndef UROCE_RPC_SERVER_PEERS_H
#define UROCE_RPC_SERVER_PEERS_H

#include "uroce_rpc.h"

/* As uroce_rpc_server_create(), but it needs no port. Without one, only a route reaches it. */
struct uroce_rpc_server *uroce_rpc_server_create_unlisted(struct uroce_fabric *fabric,
							  const struct uroce_rpc_server_conf *conf);
/* The address that a session comes from; or all zeros if it has ended. */
union ibv_gid uroce_rpc_server_gid_of(const struct uroce_rpc_server *server, uint64_t client);
/* The `qp_num` of a struct uroce_service_route to this server. */
uint32_t uroce_rpc_server_qp_num(const struct uroce_rpc_server *server);

#endif
