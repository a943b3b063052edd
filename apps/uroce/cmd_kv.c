/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv': picks a subcommand, and opens the clients of those that have them. */
#include <math.h>

#include "kv/kv.h"

static const char help[] = "Usage: uroce kv serve|host|get|put|del|bench [OPTION...]\n"
			   "\n"
			   "A volatile key-value store on the batch server.\n"
			   "\n"
			   "  serve  be the server\n"
			   "  host   lend memory to a server, and sleep\n"
			   "  get    print values\n"
			   "  put    store a value\n"
			   "  del    delete a key\n"
			   "  bench  measure it, with YCSB's workloads\n"
			   "\n"
			   "Each has --help.\n"
			   "\n"
			   "Example:\n"
			   "  uroce kv serve &\n"
			   "  uroce kv put greeting hello\n"
			   "  uroce kv get greeting\n";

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
		clients->site.device = optarg;
		break;
	default:
		clients->json = true;
	}
}

void
kv_clients_open(struct kv_clients *clients)
{
	if (clients->count == 0 && (clients->site.device != NULL || clients->site.port.conf.port))
		cli_usage_error("the server is missing: give --connect ADDR");
	if (clients->count == 0)
		clients->addresses[clients->count++] = "127.0.0.1";
	site_open(&clients->site, false);
	if ((clients->fabric = site_open_lane(&clients->site, 0)) == NULL)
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
	site_close_lane(&clients->site, clients->fabric);
	site_close(&clients->site);
}

int
cmd_kv(int argc, char **argv)
{
	static const char *const names[] = {"serve", "host", "get", "put", "del", "bench", NULL};
	static int (*const commands[])(int, char **) = {kv_serve, kv_host, kv_get,
							kv_put,	  kv_del,  kv_bench};
	static char name[sizeof("kv serve")];
	int index;

	if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
		fputs(help, stdout);
		return CLI_DONE;
	}
	index = cli_choice("the subcommand", argv[1], names);
	snprintf(name, sizeof(name), "kv %s", names[index]);
	cli_command = name;
	return commands[index](argc - 1, argv + 1);
}
