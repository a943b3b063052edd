/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A verbs device context, on the program's side.
 *
 * This directory is the one provider. It serves uroce.h and the drop-in libraries alike, and every
 * difference between them is a member of struct uroce_context_conf.
 */

#ifndef UROCE_VERBS_CONTEXT_H
#define UROCE_VERBS_CONTEXT_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/table.h"
#include "uroce.h"
#include "verbs/backend.h"
#include "verbs/event_queue.h"
#include "verbs/pid.h"

/* A software port has no speed of its own, and programs need a valid one. */
#define UROCE_PORT_MBPS 100000

/* A context starts with all of these zero, which is the behaviour that uroce.h describes. */
struct uroce_context_conf {
	/* Each work queue and CQ has a lock, so any thread may post and poll. */
	bool thread_safe;
	/* Resetting or destroying a QP removes its unpolled completions from its CQs. */
	bool cleans_cqs;
	/*
	 * The loss of the daemon raises IBV_EVENT_DEVICE_FATAL, and makes the poll of an empty CQ
	 * fail. Such a poll also yields the CPU if the daemon may need it.
	 */
	bool watches_device;
	/* ibv_wr_*(), ibv_create_cq_ex() and the other extended verbs work on the context. */
	bool extended_verbs;
	/* The reasons for failures go to stderr: see log.h. */
	bool logs_errors;
	/*
	 * Closing the context keeps the structures of the objects that it still has, and destroying
	 * one later does nothing. rdma-core leaks them, so programs get away with that order.
	 */
	bool keeps_leftovers;
	/* It refuses what a ConnectX would, and varies from `seed` what is left open: strict.h. */
	bool is_strict;
	uint64_t seed;
	uint32_t vendor_id, vendor_part_id;
};

/* What programs that were written for rdma-core's libibverbs expect. */
extern const struct uroce_context_conf uroce_libibverbs_conf;

struct uroce_user_context {
	struct uroce_ring doorbells;
	pthread_spinlock_t doorbell_lock; /* for uroce_lock() */
	struct uroce_backend *backend;	  /* NULL once it is closed, if it is not freed then */
	struct uroce_context_conf conf;
	bool is_unseen_by_memcheck;  /* the daemon writes the memory of a program under memcheck */
	struct uroce_port_info port; /* as it was when the context was opened */
	struct uroce_table objects;  /* struct uroce_user_object, under the context's mutex */
	pthread_cond_t acknowledged; /* signalled whenever the program acknowledges an event */
	struct uroce_user_events *async;
	_Atomic uint32_t explained_qpn; /* on iWARP, the latest QP whose failure was looked at */
	atomic_bool fatal_reported;	/* IBV_EVENT_DEVICE_FATAL is given only once */
	struct ibv_comp_channel *cm_channel; /* of uroce_connect() and uroce_accept(); or NULL */
	struct ibv_xrcd *cm_xrcd;	     /* librdmacm's default, under its lock; or NULL */
	/*
	 * In librdmacm's context on the first device: its default PD on each device. The ids of all
	 * devices are made on that one context.
	 */
	uint32_t cm_pd_count;
	struct ibv_pd *cm_pds[UROCE_MAX_DEVICES];
	_Atomic size_t device_memory; /* the bytes that are allocated */
	void *strict_qps;	      /* a tsearch() tree by number, under the context's mutex */
	struct ibv_device device;
	struct verbs_context verbs;
};

static inline struct uroce_user_context *
uroce_user_context(const struct ibv_context *context)
{
	return UROCE_CONTAINER_OF(context, struct uroce_user_context, verbs.context);
}

static inline const struct uroce_context_conf *
uroce_context_conf(const struct ibv_context *context)
{
	return &uroce_user_context(context)->conf;
}

static inline bool
uroce_is_infiniband(const struct ibv_context *context)
{
	return uroce_user_context(context)->port.network == UROCE_NETWORK_INFINIBAND;
}

static inline bool
uroce_is_iwarp(const struct ibv_context *context)
{
	return uroce_user_context(context)->port.network == UROCE_NETWORK_IWARP;
}

static inline void
uroce_device_set_network(struct ibv_device *device, enum uroce_network network)
{
	device->node_type = network == UROCE_NETWORK_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
	device->transport_type =
		network == UROCE_NETWORK_IWARP ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
}

static inline bool
uroce_is_closed(const struct ibv_context *context)
{
	return uroce_user_context(context)->backend == NULL;
}

/* For a context that has no objects yet, and that no other thread knows. */
void uroce_context_configure(struct ibv_context *context, const struct uroce_context_conf *conf);

/* Whether this process is a child of the one that opened the context. It may not use the rings. */
static inline bool
uroce_is_inherited(const struct ibv_context *context)
{
	pid_t pid = uroce_user_context(context)->backend->pid;

	return pid != 0 && pid != uroce_getpid();
}

#define UROCE_REASON_INHERITED "the context was opened before a fork: open another"
#define UROCE_REASON_DAEMON_LOST "the connection to the daemon is lost"

/* False once the device has gone, and for an inherited context. */
bool uroce_device_is_alive(struct ibv_context *context);

/* The port as it is now. If the device cannot be asked, as it was when the context was opened. */
struct uroce_port_info uroce_current_port(struct ibv_context *context);

/* Makes one pass of an embedded engine, if this thread polls it. Returns whether it found work. */
bool uroce_poll_engine(struct ibv_context *context);

/*
 * Has the device execute a command. Returns 0, or the command's errno with its reason. A command
 * that needs an unresolved neighbour is repeated for three seconds, unless it is `nonblocking`.
 */
int uroce_call(struct ibv_context *context, const struct uroce_command *command,
	       struct uroce_reply *reply);

/* The program's view of a ring that a reply has named. It is empty if `place` has no ring. */
struct uroce_ring uroce_map_ring(struct ibv_context *context, const struct uroce_ring_place *place);

#endif
