/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/kv_clients.h"

#include <math.h>

const char *const kv_transports[] = {"ud", "rc", "write", NULL};
const char *const kv_modes[] = {"rpc", "read", NULL};

uint32_t
kv_receive_size(void)
{
	uint32_t size = cli_size(UROCE_RPC_MAX_MESSAGE);

	if (size < UROCE_MAX_MTU)
		cli_usage_error("--receive-size is at least 4k");
	return size;
}

void
kv_clients_take(struct kv_clients *clients, int option)
{
	switch (option) {
	case OPT_KV_CONNECT:
		clients->count = site_addresses(clients->addresses, KV_MAX_SERVERS);
		break;
	case OPT_KV_SERVICE:
		clients->conf.port = cli_number(1, UINT16_MAX);
		break;
	case OPT_KV_TRANSPORT:
		clients->conf.transport = cli_choice("--transport", optarg, kv_transports);
		break;
	case OPT_KV_TIMEOUT:
		clients->conf.timeout_ms = (uint32_t)ceil(cli_seconds() * 1000);
		break;
	case OPT_DEVICE:
		clients->backend.device = optarg;
		break;
	default:
		clients->json = true;
	}
}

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
