/* SPDX-License-Identifier: BSD-3-Clause */

/* A worker's state in aura: the plan that it follows, the locks that it owns, and its guests. */

#ifndef UROCE_TXN_OWNERS_H
#define UROCE_TXN_OWNERS_H

#include "txn/lock_table.h"

#define TXN_WAITING_GUESTS 1024

/* The RPCs between workers. Each request starts with a struct txn_owner_header. */
enum txn_owner_handler {
	/* Then a word for each lock: the record's id, shifted left, and 1 if it is exclusive. */
	TXN_ACQUIRE,
	TXN_RELEASE,
	/* Then a call's data. The reply is a struct txn_call_reply. */
	TXN_RUN,
};

struct txn_owner_header {
	uint64_t plan, holder;
};

struct txn_call_reply {
	uint64_t error;
	char bytes[UROCE_TXN_MAX_DATA]; /* the output, or the error's reason */
};

/* A client of another worker. Once that has left the plan, it lasts until its calls have ended. */
struct txn_peer {
	LIST_ENTRY(txn_peer) link;
	struct txn_server_address at;
	struct uroce_rpc_client *rpc;
	uint32_t routed_calls;
	bool is_in_plan;
};

struct txn_owners {
	struct uroce_rpc_server *server;
	struct fiber follower;
	uint64_t session; /* that `plan` is of */
	struct txn_plan plan;
	int self; /* its index in the plan, or -1 */
	LIST_HEAD(, txn_peer) peers;
	struct txn_peer *peer_of[UROCE_TXN_MAX_OWNERS]; /* by index in the plan; each made when
							   first needed */
	struct txn_lock_table locks;
	uint32_t users; /* the transactions that have started under the plan */
	/* An owner has not answered, so what it holds for this worker is unknown until the next
	 * plan. */
	bool has_lost_locks;
	bool is_leaving;
	struct uroce_failure refusal; /* of the leader, to take this worker */
	struct txn_plan_request next_request;

	/* A guest is another worker's call. */
	struct fiber guests[UROCE_TXN_MAX_INFLIGHT];
	struct uroce_rpc_request *waiting[TXN_WAITING_GUESTS];
	uint32_t arrived, started;
};

/* Whether the plan is of this session, so that locks can be granted under it. */
static inline bool
txn_has_plan(const struct uroce_txn_worker *worker, uint64_t number)
{
	const struct txn_owners *owners = worker->owners;

	return worker->is_in_session && owners->session == worker->session && owners->self >= 0 &&
	       owners->plan.number == number;
}

static inline bool
txn_can_start_under_plan(const struct uroce_txn_worker *worker)
{
	const struct txn_owners *owners = worker->owners;

	return txn_has_plan(worker, owners->plan.number) && !owners->plan.is_draining &&
	       !owners->has_lost_locks;
}

/* owners.c. The first returns 0, or an errno with a reason. */
int uroce_txn_open_owners(struct uroce_txn_worker *worker);
void uroce_txn_poll_owners(struct uroce_txn_worker *worker);
/* Serves until a plan without this worker has started, or for half a lease. */
void uroce_txn_leave_plan(struct uroce_txn_worker *worker);
void uroce_txn_close_owners(struct uroce_txn_worker *worker);
/* Returns NULL on failure, with a reason. */
struct txn_peer *uroce_txn_peer_of(struct uroce_txn_worker *worker, uint32_t owner);

/* routing.c. The first returns as uroce_txn_call() does, or EREMOTE if the call has not been run.
 */
int uroce_txn_route_call(struct uroce_txn_worker *worker, uint32_t owner, void *data, uint32_t len);
uroce_rpc_handler uroce_txn_handle_guests;
void uroce_txn_run_guests(struct uroce_txn_worker *worker);

#endif
