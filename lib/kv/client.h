/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of a store's client. */

#ifndef UROCE_KV_CLIENT_H
#define UROCE_KV_CLIENT_H

#include <sys/queue.h>

#include "kv/wire.h"

/* The most items that are read one-sided at once. */
#define KV_READERS 256

/*
 * A task is an operation in flight. Its items have the error EINPROGRESS until they have a result.
 */
struct kv_task {
	struct uroce_kv_op op;
	struct uroce_kv_client *client;
	uint32_t readers; /* those still at work on its items */
	/* A reader's error, which falling back to the server would hide. */
	int error;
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
	struct kv_tasks need_credit, need_readers; /* tasks that wait to start */
	struct kv_readers *readers;		   /* made for the first one-sided get */
	/*
	 * The RPC client's count of sessions when a restart was seen, and when one was last
	 * reported.
	 */
	uint64_t restart_seen, restart_reported;
	struct kv_task tasks[];
};

/* Frees the task, and calls its `done`. With an error, the thread must have the reason. */
void uroce_kv_complete(struct kv_task *task, int error);
/*
 * Whether a task that waits in this client has timed out. Its time runs from the first call of
 * this.
 */
bool uroce_kv_is_overdue(struct kv_task *task);
/* Asks the server for the items that have no result yet. If there are none, completes the task. */
void uroce_kv_call_server(struct kv_task *task);

/* one_sided.c */
int uroce_kv_readers_open(struct uroce_kv_client *client);
void uroce_kv_readers_close(struct uroce_kv_client *client);
/* Starts as many of the tasks in `need_readers` as it can. */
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
