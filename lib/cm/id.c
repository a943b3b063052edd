/* SPDX-License-Identifier: BSD-3-Clause */

/* The ids, their ports and their timers. */
#include <stdlib.h>

#include "cm/cm_pvt.h"

#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define FIRST_FREE_PORT 32768
#define PORTS 65536
#define MAX_BACKLOG 1024
/* A timer may ask the kernel for a route, and programs' commands wait meanwhile. */
#define MAX_TIMERS_PER_CALL 8

struct uroce_cm_id *
uroce_cm_create(struct uroce_cm *cm, struct uroce_cm_owner *owner, void *channel,
		uint32_t port_space)
{
	bool below_limits =
		cm->ids.count < UROCE_CM_MAX_IDS && owner->ids < UROCE_CM_MAX_CONTEXT_IDS;
	struct uroce_cm_id *id;

	if (uroce_quota_take(owner->quota, UROCE_RES_CM_IDS, 1) != 0)
		return NULL;
	id = below_limits ? calloc(1, sizeof(*id)) : NULL;
	/* The ID is random, since any sender that guessed it could end the connection. */
	if (id == NULL || uroce_table_add_after(&cm->ids, &id->object, cm->random(cm->random_arg),
						UROCE_TABLE_ID_MASK) != 0) {
		uroce_quota_give(owner->quota, UROCE_RES_CM_IDS, 1);
		free(id);
		return uroce_fail_null(ENOMEM,
				       "no room for another connection; the limit is %d in a "
				       "context and %d in all",
				       UROCE_CM_MAX_CONTEXT_IDS, UROCE_CM_MAX_IDS);
	}
	owner->ids++;
	id->owner = owner;
	id->quota = owner->quota;
	id->channel = channel;
	id->port_space = port_space;
	return id;
}

static void
destroy(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	if (id->passive)
		LIST_REMOVE(id, link);
	uroce_wheel_remove(&cm->wheel, &id->timer);
	uroce_table_remove(&cm->ids, &id->object);
	uroce_quota_give(id->quota, UROCE_RES_CM_IDS, 1);
	free(id);
}

void
uroce_cm_fini(struct uroce_cm *cm)
{
	struct uroce_cm_id *id;

	UROCE_TABLE_FOREACH(id, &cm->ids)
		destroy(cm, id);
	uroce_table_free(&cm->ids);
}

static bool
port_in_use(const struct uroce_cm *cm, const struct uroce_cm_id *id,
	    const struct uroce_cm_address *address, uint32_t bind_flags)
{
	const struct uroce_cm_id *other;

	LIST_FOREACH(other, &cm->by_port[address->port % UROCE_CM_BUCKETS], link)
		if (other != id && other->port_space == id->port_space &&
		    other->info.local.port == address->port &&
		    !(other->bind_flags & bind_flags & UROCE_CM_REUSEADDR) &&
		    (uroce_cm_address_matches(&address->gid, bind_flags, &other->info.local.gid) ||
		     uroce_cm_address_matches(&other->info.local.gid, other->bind_flags,
					      &address->gid)))
			return true;
	return false;
}

int
uroce_cm_bind(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_address *local,
	      uint32_t bind_flags)
{
	struct uroce_cm_address address = {local->gid, local->port % PORTS};

	if (id->holds_port || id->state != UROCE_CM_IDLE)
		return uroce_fail(EINVAL, "the id has an address already");
	for (uint32_t tries = local->port != 0 ? 1 : PORTS - FIRST_FREE_PORT; tries > 0; tries--) {
		if (local->port == 0)
			address.port =
				FIRST_FREE_PORT + ++cm->last_port % (PORTS - FIRST_FREE_PORT);
		if (!port_in_use(cm, id, &address, local->port != 0 ? bind_flags : 0)) {
			id->bind_flags = bind_flags;
			id->info.local = address;
			id->holds_port = true;
			LIST_INSERT_HEAD(&cm->by_port[address.port % UROCE_CM_BUCKETS], id, link);
			return 0;
		}
	}
	return uroce_fail(EADDRINUSE, "port %u is in use", address.port);
}

int
uroce_cm_listen(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t backlog,
		const struct uroce_cm_params *params)
{
	if (!id->holds_port || id->state > UROCE_CM_LISTENING)
		return uroce_fail(EINVAL,
				  "only an id that is bound, and not connected, can listen");
	if (port_in_use(cm, id, &id->info.local, id->bind_flags & ~UROCE_CM_REUSEADDR))
		return uroce_fail(EADDRINUSE, "port %u is shared", id->info.local.port);
	id->bind_flags &= ~UROCE_CM_REUSEADDR;
	id->backlog = backlog != 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	id->path.traffic_class = params->traffic_class;
	id->state = UROCE_CM_LISTENING;
	return 0;
}

void
uroce_cm_dequeue_request(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	struct uroce_cm_id *listener = uroce_table_find(&cm->ids, id->info.listener);

	if (listener != NULL)
		listener->object.users--;
	id->info.listener = 0;
}

void
uroce_cm_start_timer(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t exponent)
{
	uroce_timer_start(&cm->wheel, &id->timer, cm->now_ns + (TIMEOUT_UNIT_NS << exponent));
}

void
uroce_cm_enter_state(struct uroce_cm_id *id, enum uroce_cm_state state)
{
	id->state = state;
	uroce_timer_stop(&id->timer);
}

void
uroce_cm_raise_event(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event)
{
	if (id->owner != NULL)
		cm->raise(cm, id, event);
}

void
uroce_cm_enter_timewait(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	id->state = UROCE_CM_TIMEWAIT;
	uroce_cm_start_timer(cm, id, UROCE_CM_TIMEWAIT_TIMEOUT);
}

static void
time_out(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	enum uroce_cm_event event =
		id->state == UROCE_CM_DREQ_SENT ? UROCE_CM_DISCONNECTED : UROCE_CM_UNREACHABLE;

	id->info.status = -ETIMEDOUT;
	uroce_cm_enter_timewait(cm, id);
	uroce_cm_raise_event(cm, id, event);
}

unsigned int
uroce_cm_expire(struct uroce_cm *cm)
{
	struct uroce_timer *timer;
	unsigned int fired = 0;

	for (; fired < MAX_TIMERS_PER_CALL &&
	       (timer = uroce_wheel_expire(&cm->wheel, cm->now_ns)) != NULL;
	     fired++) {
		struct uroce_cm_id *id = UROCE_CONTAINER_OF(timer, struct uroce_cm_id, timer);

		if (id->state == UROCE_CM_TIMEWAIT && id->owner == NULL) {
			destroy(cm, id);
		} else if (id->state == UROCE_CM_TIMEWAIT) {
			id->state = UROCE_CM_CLOSED;
			if (id->was_connected)
				uroce_cm_raise_event(cm, id, UROCE_CM_TIMEWAIT_EXIT);
		} else if (id->state == UROCE_CM_RESOLVING) {
			uroce_cm_try_to_resolve(cm, id);
		} else if (id->retries_left-- == 0) {
			time_out(cm, id);
		} else {
			uroce_cm_resend(cm, id);
			uroce_cm_start_timer(cm, id, UROCE_CM_RESEND_TIMEOUT);
		}
	}
	return fired;
}

static void
release_one(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	id->owner->ids--;
	id->owner = NULL;
	if (id->holds_port)
		LIST_REMOVE(id, link);
	id->holds_port = false;
	uroce_cm_dequeue_request(cm, id);
	if (id->state == UROCE_CM_RESOLVING)
		uroce_cm_enter_state(id, UROCE_CM_IDLE);
	else if (id->state == UROCE_CM_CONNECTED)
		uroce_cm_disconnect(cm, id);
	else if (id->state >= UROCE_CM_REQ_SENT && id->state <= UROCE_CM_REP_RECEIVED)
		uroce_cm_reject(cm, id, &(struct uroce_cm_params){0}, UROCE_REJ_CONSUMER_DEFINED);
	if (!uroce_timer_running(&id->timer))
		destroy(cm, id);
}

void
uroce_cm_release(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	struct uroce_cm_id *request;

	if (id->object.users != 0)
		UROCE_TABLE_FOREACH(request, &cm->ids)
			if (request->info.listener == id->object.id)
				release_one(cm, request);
	release_one(cm, id);
}
