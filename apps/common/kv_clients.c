/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/kv_clients.h"

#include <math.h>

const char *const kv_transports[] = {"ud", "rc", "write", NULL};
const char *const kv_modes[] = {"rpc", "read", NULL};

void
kv_take_receive_size(struct cli_value value, void *target)
{
	uint32_t *size = target;

	if ((*size = cli_size(value, UROCE_RPC_MAX_MESSAGE)) < UROCE_MAX_MTU)
		cli_usage_error("--receive-size is at least 4k");
}

static void
take_servers(struct cli_value value, void *target)
{
	struct kv_clients *clients = target;

	clients->count = cli_address_list(value, clients->addresses, KV_MAX_SERVERS);
}

static void
take_timeout(struct cli_value value, void *target)
{
	struct kv_clients *clients = target;

	clients->conf.timeout_ms = (uint32_t)ceil(cli_seconds(value) * 1000);
}

#define CLI_STRUCT struct kv_clients
/* clang-format off */
const struct cli_option kv_client_options[] = {
	{"connect", "ADDR,...", "the servers", CLI_CALL(take_servers)},
	{"service", "N", "their port number (11411)", CLI_NUMBER(conf.port, 1, UINT16_MAX)},
	{"transport", NULL, "how requests are sent (ud)",
	 CLI_CHOICE(conf.transport, kv_transports)},
	{"timeout", "S", "how long to wait for each reply (10)", CLI_CALL(take_timeout)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};
/* clang-format on */

void
kv_clients_open(struct kv_clients *clients)
{
	if (clients->count == 0 &&
	    (clients->backend.device != NULL || clients->backend.port.conf.port))
		cli_usage_error("the server is missing: give --connect ADDR");
	if (clients->count == 0)
		clients->addresses[clients->count++] = "127.0.0.1";
	backend_open(&clients->backend, false);
	if ((clients->fabric = backend_open_fabric(&clients->backend, 0)) == NULL)
		exit(cli_failure("%s", uroce_last_error()));
	for (unsigned int i = 0; i < clients->count; i++) {
		clients->conf.address = clients->addresses[i];
		clients->each[i] = uroce_kv_client_create(clients->fabric, &clients->conf);
		if (clients->each[i] == NULL)
			exit(cli_failure("%s", uroce_last_error()));
	}
}

void
kv_clients_close(struct kv_clients *clients)
{
	for (unsigned int i = 0; i < clients->count; i++)
		uroce_kv_client_destroy(clients->each[i]);
	backend_close_fabric(&clients->backend, clients->fabric);
	backend_close(&clients->backend);
}
