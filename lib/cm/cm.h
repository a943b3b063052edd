/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager (CM): the handshake by which two programs learn of each other's QPs.
 *
 * A connection starts with a REQ (request), a REP (reply) and an RTU (ready to use), and ends with
 * a DREQ and a DREP. A REJ rejects it, and an MRA asks the peer to wait longer. In the UDP port
 * space, a SIDR_REQ and a SIDR_REP only look up a service's QP.
 *
 * This code is given messages and the time, and touches no QP. The program moves its own, as on
 * Linux: see verbs/cma.h.
 */

#ifndef UROCE_CM_CM_H
#define UROCE_CM_CM_H

#include "base/limits.h"
#include "base/quota.h"
#include "base/table.h"
#include "cm/message.h"
#include "core/wheel.h"

#define UROCE_CM_MAX_IDS 65536
#define UROCE_CM_MAX_CONTEXT_IDS (UROCE_CM_MAX_IDS / 4)
/*
 * Programs such as perftest start to connect and to listen at the same moment. On hardware the
 * listener is ready first, because resolving a route takes time. So a request that finds no
 * listener is soon made again, this many times, before the rejection is reported.
 */
#define UROCE_CM_NO_LISTENER_RETRIES 6
#define UROCE_CM_BUCKETS 4093
#define UROCE_CM_REJ_PRIVATE_LEN 148
#define UROCE_CM_PS_UDP 0x0111 /* RDMA_PS_UDP */
#define UROCE_CM_PS_IB 0x013f  /* RDMA_PS_IB */

/* The values of enum rdma_cm_event_type. */
enum uroce_cm_event {
	UROCE_CM_ADDR_RESOLVED = 0,
	UROCE_CM_ADDR_ERROR = 1,
	UROCE_CM_CONNECT_REQUEST = 4,
	UROCE_CM_CONNECT_RESPONSE = 5,
	UROCE_CM_CONNECT_ERROR = 6,
	UROCE_CM_UNREACHABLE = 7,
	UROCE_CM_REJECTED = 8,
	UROCE_CM_ESTABLISHED = 9,
	UROCE_CM_DISCONNECTED = 10,
	UROCE_CM_TIMEWAIT_EXIT = 15,
};

enum uroce_cm_state {
	UROCE_CM_IDLE,
	UROCE_CM_LISTENING,
	UROCE_CM_REQ_SENT,
	UROCE_CM_REQ_RECEIVED,
	UROCE_CM_REP_SENT,
	UROCE_CM_REP_RECEIVED,
	UROCE_CM_CONNECTED,
	UROCE_CM_DREQ_SENT,
	UROCE_CM_TIMEWAIT, /* ended, but still replying to duplicates */
	UROCE_CM_CLOSED,
	UROCE_CM_RESOLVING, /* looking for the next hop; it then returns to IDLE */
};

enum uroce_cm_bind_flags {
	UROCE_CM_AFONLY = 1,	 /* an id that is bound to :: does not take IPv4 */
	UROCE_CM_REUSEADDR = 2,	 /* ids with this flag share a port, while none listens */
	UROCE_CM_ANY_DEVICE = 4, /* a listener takes requests from every device */
};

/* What a program can query of an id. In a command, it is the program's own route and parameters. */
struct uroce_cm_info {
	uint32_t listener; /* for a request that is still in that listener's backlog */
	int32_t status;	   /* a REJ's reason, or a negative errno */
	uint32_t device, gid_index;
	struct uroce_cm_address local, remote;
	struct uroce_cm_params params;		       /* in a reply, the peer's */
	uint8_t reject_data[UROCE_CM_REJ_PRIVATE_LEN]; /* a REJ's private data */
};

/* A context, as far as the connection manager knows it. */
struct uroce_cm_owner {
	uint32_t ids;
	struct uroce_quota *quota;
};

/*
 * Where a message goes. It has the same traffic class and service level as the connection's data.
 */
struct uroce_cm_path {
	union ibv_gid dest;
	uint32_t device, gid_index;
	uint8_t traffic_class;
	uint8_t service_level;
};

struct uroce_cm_id {
	/* `object.id` is the communication ID. A listener's `users` counts its backlog. */
	struct uroce_object object;
	/* NULL once the program has destroyed the id, which stays until its exchange has ended. */
	struct uroce_cm_owner *owner;
	/* In `by_remote_id` if it is passive, or in `by_port` if it holds a port. */
	LIST_ENTRY(uroce_cm_id) link;
	struct uroce_quota *quota; /* its user's, which is charged until the id is freed */
	void *channel;
	struct uroce_cm_path path;
	enum uroce_cm_state state;
	uint32_t port_space;
	uint32_t backlog;
	uint32_t bind_flags;
	bool holds_port;
	bool mra_received; /* only the first MRA extends the wait */
	bool passive;
	bool was_connected;
	bool is_xrc;
	uint32_t remote_id;
	uint32_t qpn;
	uint64_t transaction;
	struct uroce_cm_info info;

	/* For a resend, the end of time-wait, or the next try to resolve. */
	struct uroce_timer timer;
	uint64_t resolve_by_ns;
	uint32_t timeout; /* the exponent of the wait between tries to resolve */
	uint32_t retries_left;
	uint32_t no_listener_rejects;	 /* REJs that have been ignored: see handle_rej() */
	uint8_t last_mad[UROCE_MAD_LEN]; /* resent after a timeout, or for a duplicate */
};

struct uroce_cm {
	void (*send)(struct uroce_cm *cm, const struct uroce_cm_path *path,
		     const uint8_t mad[UROCE_MAD_LEN]);
	/*
	 * Returns 0 if the next hop is known, EINPROGRESS while it is resolved, or another errno.
	 */
	int (*resolve)(struct uroce_cm *cm, const struct uroce_cm_path *path);
	void (*raise)(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event);
	uint32_t (*random)(void *arg);
	void *random_arg;
	uint8_t traffic_class, service_level; /* the port's, for a connection that asks for none */
	uint64_t guids[UROCE_MAX_DEVICES];
	uint32_t mtus[UROCE_MAX_DEVICES]; /* enum ibv_mtu */
	uint64_t now_ns;
	uint32_t last_port;
	struct uroce_table ids;
	LIST_HEAD(, uroce_cm_id) by_port[UROCE_CM_BUCKETS];
	LIST_HEAD(, uroce_cm_id) by_remote_id[UROCE_CM_BUCKETS];
	struct uroce_wheel wheel;
};

/* The calls that return int give 0, or an errno with a reason and nothing changed. */
struct uroce_cm_id *uroce_cm_create(struct uroce_cm *cm, struct uroce_cm_owner *owner,
				    void *channel, uint32_t port_space);
/* A zero GID is any address, and port 0 asks for a free one. */
int uroce_cm_bind(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_address *local,
		  uint32_t bind_flags);
/* A request that names no traffic class gets that of `params`. */
int uroce_cm_listen(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t backlog,
		    const struct uroce_cm_params *params);
/*
 * Looks for the next hop of `route`, and raises ADDR_RESOLVED or ADDR_ERROR. Until then the id's
 * status is -EINPROGRESS.
 */
int uroce_cm_resolve(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_info *route,
		     uint64_t timeout_ns);
/* Sends a REQ or SIDR_REQ from `route->local.gid`, at `route->gid_index`, to `route->remote`. */
int uroce_cm_connect(struct uroce_cm *cm, struct uroce_cm_id *id,
		     const struct uroce_cm_info *route);
int uroce_cm_accept(struct uroce_cm *cm, struct uroce_cm_id *id,
		    const struct uroce_cm_params *params);
/* `reason` is for a REJ of a REQ or REP that has come. */
int uroce_cm_reject(struct uroce_cm *cm, struct uroce_cm_id *id,
		    const struct uroce_cm_params *params, enum uroce_cm_reason reason);
/* On the active side, sends the RTU. On the passive side, the RTU or the first data has come. */
int uroce_cm_establish(struct uroce_cm *cm, struct uroce_cm_id *id);
int uroce_cm_disconnect(struct uroce_cm *cm, struct uroce_cm_id *id);
/* Takes a request out of its listener's backlog, once the program has looked at it. */
void uroce_cm_dequeue_request(struct uroce_cm *cm, struct uroce_cm_id *id);
/* Destroys the id, with the REJ or DREQ that its state calls for. It is freed now or later. */
void uroce_cm_release(struct uroce_cm *cm, struct uroce_cm_id *id);

/* Handles a message that has come. The caller has filled in its GIDs from the packet. */
void uroce_cm_input(struct uroce_cm *cm, const struct uroce_cm_message *message);
unsigned int uroce_cm_expire(struct uroce_cm *cm);
void uroce_cm_fini(struct uroce_cm *cm);

#endif
