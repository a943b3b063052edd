/* SPDX-License-Identifier: BSD-3-Clause */

/* The program's side of each verbs object. The device has a side of its own. */

#ifndef UROCE_VERBS_OBJECTS_H
#define UROCE_VERBS_OBJECTS_H

#include "queue/entry.h"
#include "verbs/context.h"
#include "verbs/cq_space.h"
#include "verbs/descriptor.h"
#include "verbs/lock.h"

/* The kind of the objects that have no side in the device. */
#define UROCE_KIND_LOCAL UROCE_KINDS

/*
 * Every object starts with this. The context keeps them all in a table, so that an event can name
 * its object and closing the context can free what is left.
 */
struct uroce_user_object {
	struct uroce_object entry; /* its id is the cookie by which events name the object */
	enum uroce_kind kind;
	uint32_t handle;	 /* by which commands name the object */
	uint32_t unacked_events; /* under the context's mutex */
	struct uroce_pin *pin;	 /* of an MR in a strict context; otherwise NULL */
};

struct uroce_user_td {
	struct uroce_user_object base;
	_Atomic unsigned int users; /* parent domains */
	struct ibv_td ibv;
};

/* A parent domain is a local object, with the handle of the PD that it stands for. */
struct uroce_user_pd {
	struct uroce_user_object base;
	_Atomic unsigned int users; /* parent domains */
	struct uroce_user_pd *pd;   /* of a parent domain; otherwise NULL */
	struct uroce_user_td *td;
	struct ibv_pd ibv;
};

struct uroce_user_xrcd {
	struct uroce_user_object base;
	struct uroce_xrc_file file;
	struct uroce_descriptor descriptor; /* keeps the file's inode from being used again */
	struct ibv_xrcd ibv;
};

struct uroce_user_dm {
	struct uroce_user_object base;
	_Atomic unsigned int users; /* MRs */
	size_t length;
	uint8_t *bytes; /* in the same allocation */
	struct ibv_dm ibv;
};

struct uroce_user_mr {
	struct uroce_user_object base;
	int access;
	struct uroce_user_dm *dm; /* or NULL */
	struct ibv_mr ibv;
};

struct uroce_user_mw {
	struct uroce_user_object base;
	struct ibv_mw ibv;
};

struct uroce_user_ah {
	struct uroce_user_object base;
	struct ibv_ah ibv;
};

/* As uroce_create_comp_channel(), for the events of the connection manager. */
struct ibv_comp_channel *uroce_create_cm_channel(struct ibv_context *context);

/* A channel carries either completion events or the connection manager's, never both. */
struct uroce_user_channel {
	struct uroce_user_object base;
	struct uroce_user_events *events;
	struct ibv_comp_channel ibv;
};

/* The locks below are for uroce_lock(). */

struct uroce_user_cq {
	struct uroce_user_object base;
	struct uroce_ring ring; /* polled under `lock` */
	pthread_spinlock_t lock;
	struct uroce_cq_space space;
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	/* A lock of its own, since a thread may arm the CQ between ibv_start_poll() and its end. */
	pthread_spinlock_t arm_lock;
	struct uroce_cqe current; /* the completion that ibv_wc_read_*() describe */
	uint64_t choices;	  /* in a strict context, how many have been made for it */
};

struct uroce_user_srq {
	struct uroce_user_object base;
	struct uroce_ring ring; /* under `lock` */
	pthread_spinlock_t lock;
	uint32_t max_sge;
	struct ibv_srq ibv;
};

/* The state of the ibv_wr_*() calls, from ibv_wr_start() to ibv_wr_complete() or ibv_wr_abort(). */
struct uroce_wr_batch {
	uint32_t start_index; /* of the send ring, at ibv_wr_start() */
	int error;	      /* of the first request that was refused */
	bool has_wr;	      /* `wr` has been begun, and is not in the ring yet */
	struct ibv_send_wr wr;
	struct ibv_sge sges[UROCE_MAX_SGE];
	uint8_t inline_data[UROCE_MAX_INLINE];
};

struct uroce_user_qp {
	struct uroce_user_object base;
	struct uroce_ring sq;
	struct uroce_ring rq;
	pthread_spinlock_t sq_lock, rq_lock;
	struct ibv_qp_cap cap;
	uint32_t cm_handle; /* the id that uroce_connect() or uroce_accept() made for it; or 0 */
	bool has_signaled;  /* so the send queue's depth counts in its CQ's `space` */
	bool has_received;  /* the same for the receive queue */
	bool signal_all;
	bool masked_atomics;
	bool no_rd_atomic; /* max_rd_atomic is 0 */
	bool extended;	   /* `ex` is filled in, and `batch` is allocated */
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		/*
		 * Programs may have a longer struct ibv_qp_ex than the one that we are built with.
		 */
		struct {
			char before[offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(void *)];
			void (*wr_flush)(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
					 size_t len, uint8_t type, uint8_t level);
		} later;
	};
	/* In a strict context: each queue's oldest entry that no polled completion has freed. */
	_Atomic uint32_t sq_held, rq_held;
	struct uroce_wr_batch batch[];
};

/* Defines uroce_user_NAME(), which goes from the verbs object to the structure around it. */
#define UROCE_USER_OBJECT(name, verbs_type) \
	static inline struct uroce_user_##name *uroce_user_##name(const struct verbs_type *ibv) \
	{ \
		return UROCE_CONTAINER_OF(ibv, struct uroce_user_##name, ibv); \
	}

UROCE_USER_OBJECT(pd, ibv_pd)
UROCE_USER_OBJECT(td, ibv_td)
UROCE_USER_OBJECT(dm, ibv_dm)
UROCE_USER_OBJECT(xrcd, ibv_xrcd)
UROCE_USER_OBJECT(mr, ibv_mr)
UROCE_USER_OBJECT(mw, ibv_mw)
UROCE_USER_OBJECT(ah, ibv_ah)
UROCE_USER_OBJECT(channel, ibv_comp_channel)
UROCE_USER_OBJECT(cq, ibv_cq)
UROCE_USER_OBJECT(srq, ibv_srq)
UROCE_USER_OBJECT(qp, ibv_qp)

/* The handle of an object: 0 for NULL, and one that the device refuses for another context's. */
#define UROCE_HANDLE_IN(owner, name, object) \
	((object) == NULL		? 0 \
	 : (object)->context == (owner) ? uroce_user_##name(object)->base.handle \
					: UINT32_MAX)

/*
 * Executes a command that creates an object, unless that is local. Returns `size` bytes that are
 * zero except for the struct uroce_user_object at their start; or NULL, with a reason.
 */
void *uroce_user_object_create(struct ibv_context *context, enum uroce_kind kind, size_t size,
			       struct uroce_command *command, struct uroce_reply *reply);
/* Frees the object if the device destroys its side, once its events have been acknowledged. */
int uroce_user_object_destroy(struct ibv_context *context, struct uroce_user_object *object);

/* For closing a context: closes or reopens the event queue of each of its channels. */
void uroce_user_objects_set_closed(struct uroce_user_context *user, bool closed);
/* The first gives up all that the objects hold, and the second frees their structures. */
void uroce_user_objects_release(struct uroce_user_context *user);
void uroce_user_objects_free(struct uroce_user_context *user);

/* For a QP that was reset or destroyed, and whose `discarded` requests will never complete. */
void uroce_qp_release_cq_space(struct uroce_user_qp *qp, struct uroce_wr_counts discarded);

/* Gives the device back the entries before the CQ's index. `counts` is their sum. */
static inline void
uroce_cq_release(struct uroce_user_cq *cq, struct uroce_wr_counts counts)
{
	uroce_ring_release(&cq->ring);
	uroce_cq_space_polled(&cq->space, counts);
}

/* Removes one QP's unpolled completions, and keeps the others in their order. */
void uroce_cq_clean(struct ibv_cq *cq, uint32_t qp_num);

/* Ends the connection that uroce_connect() or uroce_accept() made, if there is one. */
void uroce_qp_disconnect(struct ibv_qp *qp);

/* Makes the pages of a range present, as far as they can be. Returns whether all of them are. */
bool uroce_populate(uintptr_t addr, size_t length, bool writable);

/* Returns 0, or EFAULT unless the whole range is mapped, readable and, if asked, writable. */
int uroce_check_mapping(void *addr, size_t length, bool writable);

#endif
