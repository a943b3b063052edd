/* SPDX-License-Identifier: BSD-3-Clause */

/* The subcommands of 'uroce kv', and what their clients share. */

#ifndef UROCE_COMMON_KV_CLIENTS_H
#define UROCE_COMMON_KV_CLIENTS_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "common/backend.h"
#include "common/cli.h"
#include "uroce_kv.h"

#define KV_MAX_SERVERS 64

/* Below the site's, and above any subcommand's own. */
enum {
	OPT_KV_CONNECT = 200,
	OPT_KV_SERVICE,
	OPT_KV_TRANSPORT,
	OPT_KV_TIMEOUT,
	OPT_KV_JSON,
};

/* clang-format off */
#define KV_CLIENT_OPTIONS \
	{"connect", required_argument, NULL, OPT_KV_CONNECT}, \
	{"service", required_argument, NULL, OPT_KV_SERVICE}, \
	{"transport", required_argument, NULL, OPT_KV_TRANSPORT}, \
	{"timeout", required_argument, NULL, OPT_KV_TIMEOUT}, \
	{"json", no_argument, NULL, OPT_KV_JSON}, \
	{"help", no_argument, NULL, 'h'}, \
	SITE_OPTIONS

#define KV_CLIENT_HELP \
	"  --service N         the server's port number (11411)\n" \
	"  --transport T       ud, rc or write (ud)\n" \
	"  --timeout S         for each request (10)\n" \
	"  --json              print one JSON object\n" \
	"\n" \
	SITE_HELP
/* clang-format on */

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

/* For the options of KV_CLIENT_OPTIONS that port_options_read() passes on. */
void kv_clients_take(struct kv_clients *clients, int option);
/* One for each address, or for 127.0.0.1. Exits on a failure. */
void kv_clients_open(struct kv_clients *clients);
void kv_clients_close(struct kv_clients *clients);

/* Exits if the option's value is bad. */
uint32_t kv_receive_size(void);

#endif
