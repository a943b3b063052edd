/* SPDX-License-Identifier: BSD-3-Clause */

/* A store's calls block, and a node's poll must not. So each call has a thread of its own. */
#include "bench/txn/store.h"

#include <libgen.h>
#include <pthread.h>
#include <stdio.h>

#include "common/cli.h"
#include "verbs/ipc.h"

struct threaded_store {
	struct txn_store store;
	char *where;
	bool is_etcd, is_busy;
	void *state;
	pthread_t thread;
	uint64_t generation;
	struct txn_config asked, answer;
	struct uroce_failure failure;
};

static void *
call_store(void *arg)
{
	struct threaded_store *own = arg;

	uroce_failure_keep(&own->failure,
			   (own->is_etcd ? txn_etcd_swap : txn_sqlite_swap)(
				   own->where, &own->state, own->generation, &own->answer));
	return NULL;
}

static int
swap(struct txn_store *store, uint64_t generation, struct txn_config *config)
{
	struct threaded_store *own = UROCE_CONTAINER_OF(store, struct threaded_store, store);
	int error;

	if (own->is_busy) {
		if (pthread_tryjoin_np(own->thread, NULL) != 0)
			return EINPROGRESS;
		own->is_busy = false;
		if (generation == own->generation &&
		    memcmp(config, &own->asked, sizeof(*config)) == 0) {
			*config = own->answer;
			return uroce_failure_raise(&own->failure);
		}
	}
	own->generation = generation;
	own->asked = own->answer = *config;
	if ((error = pthread_create(&own->thread, NULL, call_store, own)) != 0)
		return uroce_fail(error, "cannot start a thread to call the store: %s",
				  strerror(error));
	own->is_busy = true;
	return EINPROGRESS;
}

void
txn_take_store(struct cli_value value, void *target)
{
	if (*value.text == '\0' ||
	    (strchr(value.text, ':') != NULL && strchr(value.text, '/') == NULL))
		cli_usage_error("--store is a URL such as http://HOST:2379, a file's path, or "
				"none; not '%s'",
				value.text);
	cli_take_text(value, target);
}

struct txn_store *
txn_store_open(struct uroce_txn_node *node, const char *where)
{
	struct threaded_store *own;
	struct sockaddr_un socket;

	if (where != NULL ? strcmp(where, "none") == 0 : uroce_socket_address(&socket) != 0)
		return NULL;
	if ((own = calloc(1, sizeof(*own))) == NULL ||
	    (where != NULL
		     ? asprintf(&own->where, "%s", where)
		     : asprintf(&own->where, "%s/uroce-txn.db", dirname(socket.sun_path))) < 0)
		exit(cli_failure("no memory for a store"));
	own->store = (struct txn_store){swap, where == NULL};
	own->is_etcd = strstr(own->where, "://") != NULL;
	uroce_txn_node_use_store(node, &own->store);
	return &own->store;
}

void
txn_store_close(struct txn_store *store)
{
	struct threaded_store *own;

	if (store == NULL)
		return;
	own = UROCE_CONTAINER_OF(store, struct threaded_store, store);
	if (own->is_busy)
		pthread_join(own->thread, NULL);
	(own->is_etcd ? txn_etcd_close : txn_sqlite_close)(own->state);
	free(own->where);
	free(own);
}
