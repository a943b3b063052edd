/* SPDX-License-Identifier: BSD-3-Clause */

/* The clients of one or more key-value servers, for 'uroce kv get', 'put', 'del' and 'bench'. */

#ifndef UROCE_COMMON_KV_CLIENTS_H
#define UROCE_COMMON_KV_CLIENTS_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "common/backend.h"
#include "uroce_kv.h"

#define KV_MAX_SERVERS 64

/* The values of --transport, indexed by enum uroce_rpc_transport; and those of --mode. */
extern const char *const kv_transports[], *const kv_modes[];

struct kv_clients {
	struct backend backend;
	struct uroce_rpc_client_conf conf;
	const char *addresses[KV_MAX_SERVERS];
	unsigned int count;
	bool json;

	struct uroce_fabric *fabric;
	struct uroce_kv_client *each[KV_MAX_SERVERS];
};

/* Fills the first group of members of a struct kv_clients. */
extern const struct cli_option kv_client_options[];

/* Makes a client for each address, or one for 127.0.0.1. Exits on a failure. */
void kv_clients_open(struct kv_clients *clients);
void kv_clients_close(struct kv_clients *clients);

/* Takes a server's --receive-size, into a uint32_t. */
cli_take_fn kv_take_receive_size;

#endif
