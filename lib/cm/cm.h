/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager: the exchanges by which two programs learn of each other's QPs. It is
 * given messages and the time, and touches no QP; the program moves its own, as on Linux.
 */

#ifndef UROCE_CM_CM_H
#define UROCE_CM_CM_H

#include "base/quota.h"
#include "base/table.h"
#include "cm/message.h"
#include "core/wheel.h"

#define UROCE_CM_MAX_IDS 65536
#define UROCE_CM_MAX_CONTEXT_IDS (UROCE_CM_MAX_IDS / 4)
#define UROCE_CM_BUCKETS 4093
#define UROCE_CM_REJ_PRIVATE_LEN 148
#define UROCE_CM_PS_UDP 0x0111 /* RDMA_PS_UDP */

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
	UROCE_CM_TIMEWAIT, /* answering stragglers */
	UROCE_CM_CLOSED,
	UROCE_CM_RESOLVING, /* between two spells of IDLE */
};

enum uroce_cm_bind_flags {
	UROCE_CM_AFONLY = 1,	/* :: does not hear IPv4 */
	UROCE_CM_REUSEADDR = 2, /* with others that say so, while none listens */
};

/* What a program learns along with an event. */
struct uroce_cm_info {
	uint32_t listener; /* of a request that it has not yet looked at */
	int32_t status;	   /* a REJ's reason, or a negative errno */
	uint32_t gid_index;
	struct uroce_cm_address local, remote;
	struct uroce_cm_params params;		       /* the peer's */
	uint8_t reject_data[UROCE_CM_REJ_PRIVATE_LEN]; /* a REJ's private data */
};

/* A program, as far as the connection manager knows it. */
struct uroce_cm_owner {
	uint32_t ids;
	struct uroce_quota *quota;
};

/* Where a message goes, and how it is marked. A connection's messages are marked as its data is. */
struct uroce_cm_path {
	union ibv_gid dest;
	uint32_t gid_index;
	uint8_t traffic_class;
	uint8_t service_level;
};

struct uroce_cm_id {
	/* Its id is the communication ID. A listener's users are its unclaimed requests. */
	struct uroce_object object;
	/* NULL once the program has let go, while the exchange runs to its end. */
	struct uroce_cm_owner *owner;
	/* In `by_remote_id` if it is passive; in `by_port` if it holds one. */
	LIST_ENTRY(uroce_cm_id) link;
	struct uroce_quota *quota; /* its user's, until the id is freed */
	void *channel;
	struct uroce_cm_path path;
	enum uroce_cm_state state;
	uint32_t port_space;
	uint32_t backlog;
	uint32_t bind_flags;
	bool holds_port;
	bool mra_received; /* by an MRA, which counts once in an exchange */
	bool passive;
	bool was_connected;
	uint32_t remote_id;
	uint32_t qpn;
	uint64_t transaction;
	struct uroce_cm_info info;

	/* The last message sent, for a timeout or a duplicate. */
	struct uroce_timer timer;
	uint64_t resolve_by_ns;
	uint32_t timeout; /* the exponent of the wait between tries to resolve */
	uint32_t retries_left;
	uint32_t no_listener_rejects; /* for want of a listener */
	uint8_t last_mad[UROCE_MAD_LEN];
};

struct uroce_cm {
	void (*send)(struct uroce_cm *cm, const struct uroce_cm_path *path,
		     const uint8_t mad[UROCE_MAD_LEN]);
	/* 0 if the next hop is known, EINPROGRESS if it has been asked for, or another errno. */
	int (*resolve)(struct uroce_cm *cm, const struct uroce_cm_path *path);
	void (*raise)(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event);
	uint32_t (*random)(void *arg);
	void *random_arg;
	uint8_t traffic_class, service_level; /* the port's, for a connection that asks for none */
	uint64_t guid;
	uint32_t mtu; /* enum ibv_mtu */
	uint64_t now_ns;
	uint32_t last_port;
	struct uroce_table ids;
	LIST_HEAD(, uroce_cm_id) by_port[UROCE_CM_BUCKETS];
	LIST_HEAD(,
		  uroce_cm_id) by_remote_id[UROCE_CM_BUCKETS]; /* by the peer's communication ID */
	struct uroce_wheel wheel;
};

/* The calls that return int give 0, or an errno with a reason and nothing changed. */
struct uroce_cm_id *uroce_cm_create(struct uroce_cm *cm, struct uroce_cm_owner *owner,
				    void *channel, uint32_t port_space);
/* A zero GID is any address, and port 0 asks for a free one. */
int uroce_cm_bind(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_address *local,
		  uint32_t bind_flags);
/* A request that asks for no traffic class gets that of `params`. */
int uroce_cm_listen(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t backlog,
		    const struct uroce_cm_params *params);
/*
 * Looks for the next hop of `route`, and raises ADDR_RESOLVED or ADDR_ERROR. Until then the id's
 * status is -EINPROGRESS.
 */
int uroce_cm_resolve(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_info *route,
		     uint64_t timeout_ns);
/* From `route->local.gid`, which is number `route->gid_index`, to `route->remote`. */
int uroce_cm_connect(struct uroce_cm *cm, struct uroce_cm_id *id,
		     const struct uroce_cm_info *route);
int uroce_cm_accept(struct uroce_cm *cm, struct uroce_cm_id *id,
		    const struct uroce_cm_params *params);
int uroce_cm_reject(struct uroce_cm *cm, struct uroce_cm_id *id,
		    const struct uroce_cm_params *params);
/* The client's QP is ready; or the server's has had data, which stands in for the RTU. */
int uroce_cm_establish(struct uroce_cm *cm, struct uroce_cm_id *id);
int uroce_cm_disconnect(struct uroce_cm *cm, struct uroce_cm_id *id);
/* A request that has been claimed no longer counts against its listener's backlog. */
void uroce_cm_dequeue_request(struct uroce_cm *cm, struct uroce_cm_id *id);
/* Tells the peer whatever it must be told. `id` may be freed at once, or later. */
void uroce_cm_release(struct uroce_cm *cm, struct uroce_cm_id *id);

/* The message's GIDs are those of its packet. */
void uroce_cm_input(struct uroce_cm *cm, const struct uroce_cm_message *message);
unsigned int uroce_cm_expire(struct uroce_cm *cm);
void uroce_cm_fini(struct uroce_cm *cm);

#endif
