/* SPDX-License-Identifier: BSD-3-Clause */

/* The inside of a store's client. */

#ifndef UROCE_KV_CLIENT_H
#define UROCE_KV_CLIENT_H

#include <sys/queue.h>

#include "kv/wire.h"

#define KV_READERS 256

/* An item that has no answer yet has the error EINPROGRESS. */
struct kv_task {
	struct uroce_kv_op op;
	struct uroce_kv_client *client;
	uint32_t readers;    /* at work */
	int error;	     /* of one of them, which asking the server would hide */
	uint32_t timeout_ms; /* that of `op`, or else the client's */
	uint64_t deadline_ns;
	STAILQ_ENTRY(kv_task) link;
};

STAILQ_HEAD(kv_tasks, kv_task);

struct kv_readers;

struct uroce_kv_client {
	struct uroce_fabric *fabric;
	struct uroce_rpc_client *rpc;
	struct uroce_kv_client_stats stats;
	uint32_t timeout_ms;
	bool is_polling, is_ending;
	struct kv_tasks free_tasks;
	struct kv_tasks need_credit, need_readers;
	struct kv_readers *readers; /* made for the first one-sided get */
	/* Sessions at which a restart was seen, and at which the program was told of one. */
	uint64_t restart_seen, restart_reported;
	struct kv_task tasks[];
};

/* With an error, the thread has its reason. */
void uroce_kv_complete(struct kv_task *task, int error);
/* For one that has to wait here. Its time runs from the first call of this. */
bool uroce_kv_is_overdue(struct kv_task *task);
/* Asks the server for the items that have no answer, or concludes if there are none. */
void uroce_kv_call_server(struct kv_task *task);

/* readers.c */
int uroce_kv_readers_open(struct uroce_kv_client *client);
void uroce_kv_readers_close(struct uroce_kv_client *client);
/* Starts the tasks of `need_readers` that can be. */
void uroce_kv_start_readers(struct uroce_kv_client *client);

static inline void
kv_item_fill(struct uroce_kv_item *item, uint64_t version, const uint8_t *value, uint32_t len)
{
	item->version = version;
	item->len = len;
	item->error = version == 0 ? ENOENT : len > item->room ? EMSGSIZE : 0;
	if (item->error == 0 && len != 0)
		memcpy(item->value, value, len);
}

#endif
