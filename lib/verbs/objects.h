/* SPDX-License-Identifier: BSD-3-Clause */

/* The program's side of each object. */

#ifndef UROCE_VERBS_OBJECTS_H
#define UROCE_VERBS_OBJECTS_H

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/table.h"
#include "queue/entry.h"
#include "uroce.h"
#include "verbs/backend.h"
#include "verbs/cq_space.h"
#include "verbs/event_queue.h"

/* What the context knows of every object, so that events can name it and closing can free it. */
struct uroce_user_object {
	struct uroce_object entry; /* its id is the cookie */
	enum uroce_kind kind;
	uint32_t handle;
	uint32_t events_taken; /* and not yet acknowledged */
};

struct uroce_user_context {
	struct uroce_ring doorbells;
	struct uroce_backend *backend;
	struct uroce_port_info port; /* as it was at the opening */
	struct uroce_table objects;  /* under the context's mutex, like every `events_taken` */
	pthread_cond_t acknowledged;
	struct uroce_user_events *async;
	struct ibv_comp_channel *connections; /* for the events of uroce_connect(); or NULL */
	/* For the drop-in library. */
	bool threaded; /* doorbells are rung under the mutex */
	bool told_fatal;
	size_t room[UROCE_KINDS]; /* zeroed bytes to add behind each new verbs object */
	struct ibv_device device;
	struct verbs_context verbs;
};

/* Each starts with its record, and ends with the verbs object. */
#define UROCE_USER_OBJECT(name, verbs_type, ...) \
	struct uroce_user_##name { \
		struct uroce_user_object base; \
		__VA_ARGS__ struct verbs_type ibv; \
	}; \
	static inline struct uroce_user_##name *uroce_user_##name(const struct verbs_type *ibv) \
	{ \
		return UROCE_CONTAINER_OF(ibv, struct uroce_user_##name, ibv); \
	}

/* clang-format off */
UROCE_USER_OBJECT(pd, ibv_pd, )
UROCE_USER_OBJECT(xrcd, ibv_xrcd, )
UROCE_USER_OBJECT(mr, ibv_mr, int access;)
UROCE_USER_OBJECT(mw, ibv_mw, )
UROCE_USER_OBJECT(ah, ibv_ah, )
UROCE_USER_OBJECT(channel, ibv_comp_channel, struct uroce_user_events *events;)
UROCE_USER_OBJECT(cq, ibv_cq, struct uroce_ring ring; struct uroce_cq_space space;)
UROCE_USER_OBJECT(srq, ibv_srq, struct uroce_ring ring; uint32_t max_sge;)
UROCE_USER_OBJECT(qp, ibv_qp,
	struct uroce_ring sq;
	struct uroce_ring rq;
	struct ibv_qp_cap cap;
	uint32_t connection; /* the connection manager's id for it, or 0 */
	bool has_signaled; /* so its depth counts in its send CQ's room */
	bool has_received; /* the same for its receive CQ */
	bool signal_all;
	bool masked_atomics;
	bool no_rd_atomic; /* max_rd_atomic is 0 */
)
/* clang-format on */

static inline struct uroce_user_context *
uroce_user_context(const struct ibv_context *context)
{
	return UROCE_CONTAINER_OF(context, struct uroce_user_context, verbs.context);
}

/* Whether a parent process opened the context, whose rings a child must then leave alone. */
static inline bool
uroce_is_inherited(const struct ibv_context *context)
{
	pid_t pid = uroce_user_context(context)->backend->pid;

	return pid != 0 && pid != getpid();
}

/* The handle of an optional object. Another context's gets one that the device will refuse. */
#define UROCE_HANDLE_IN(owner, name, object) \
	((object) == NULL		? 0 \
	 : (object)->context == (owner) ? uroce_user_##name(object)->base.handle \
					: UINT32_MAX)

/* Runs a command. Returns 0, or its errno with the reason taken over. */
int uroce_call(struct ibv_context *context, const struct uroce_command *command,
	       struct uroce_reply *reply);

/* Runs a command that creates an object, and returns `size` bytes with its record first. */
void *uroce_user_object_create(struct ibv_context *context, enum uroce_kind kind, size_t size,
			       struct uroce_command *command, struct uroce_reply *reply);
/* Destroys the object and, if the device agrees, frees the record. */
int uroce_user_object_destroy(struct ibv_context *context, struct uroce_user_object *object);

/* The QP is in RESET or has gone, and those of its requests will never complete. */
void uroce_qp_leave_cqs(struct uroce_user_qp *qp, struct uroce_wr_counts discarded);

/* Gives back the entries before the CQ's index, whose sum is `counts`. */
static inline void
uroce_cq_release(struct uroce_user_cq *cq, struct uroce_wr_counts counts)
{
	uroce_ring_release(&cq->ring);
	uroce_cq_space_polled(&cq->space, counts);
}

/* An empty view if `place` has no ring. */
struct uroce_ring uroce_map_ring(struct ibv_context *context, const struct uroce_ring_place *place);

/* Returns 0, or EFAULT unless the whole range is mapped, readable and, if asked, writable. */
int uroce_check_mapping(void *addr, size_t length, bool writable);

/* Makes an id of the connection manager, and binds it. `*handle` is set even if that fails. */
int uroce_cm_open(struct ibv_comp_channel *channel, uint32_t space, uint16_t port,
		  uint32_t *handle);
/* `info`, which may be NULL, is the command's and then the reply's. */
int uroce_cm_act(struct ibv_comp_channel *channel, uint32_t handle, enum uroce_cm_action action,
		 struct uroce_cm_info *info);
/* Moves an id, with its unread events, from one channel of a context to another. */
int uroce_cm_migrate(struct ibv_comp_channel *from, struct ibv_comp_channel *to, uint32_t handle);
/* Chooses the address to connect from, for UROCE_CM_DO_CONNECT. */
int uroce_cm_route(struct ibv_context *context, const char *address, uint16_t port,
		   struct uroce_cm_info *route);

/* Ends the connection that uroce_connect() or uroce_accept() made, if there is one. */
void uroce_qp_hang_up(struct ibv_qp *qp);

/* The attributes, besides the state, that take a QP of that type into INIT, RTR or RTS. */
int uroce_qp_step_mask(enum ibv_qp_type type, enum ibv_qp_state state);

/* Fails with EINPROGRESS while the next hop is being asked for. */
struct ibv_ah *uroce_try_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int uroce_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, const struct ibv_wc *wc,
			  const struct ibv_grh *grh, struct ibv_ah_attr *attr);

/* Takes back the staged requests from the ring's index `index` on. */
void uroce_unstage_sends(struct ibv_qp *qp, uint32_t index);
/* The two halves of uroce_post_send(), for one request and for all that have been staged. */
int uroce_stage_send(struct ibv_qp *qp, const struct ibv_send_wr *wr);
void uroce_publish_sends(struct ibv_qp *qp);

int uroce_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int uroce_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int uroce_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int uroce_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int uroce_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int uroce_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* Whether the drop-in libraries are to print why each failed call failed. */
static inline bool
uroce_is_debugging(void)
{
	const char *value = getenv("UROCE_DEBUG");

	return value != NULL && *value != '\0' && strcmp(value, "0") != 0;
}

#endif
