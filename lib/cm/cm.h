/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager: the exchanges by which two programs learn of each other's QPs. It is
 * given messages and the time, and touches no QP; the program moves its own, as on Linux.
 */

#ifndef UROCE_CM_CM_H
#define UROCE_CM_CM_H

#include "base/table.h"
#include "cm/message.h"
#include "transport/wheel.h"

#define UROCE_CM_MAX_IDS 65536
#define UROCE_CM_MAX_OWN_IDS (UROCE_CM_MAX_IDS / 4)
#define UROCE_CM_BUCKETS 4093
#define UROCE_CM_REJECTION_LEN 148
#define UROCE_CM_SPACE_DATAGRAM 0x0111 /* RDMA_PS_UDP */

/* The values of enum rdma_cm_event_type. */
enum uroce_cm_event {
	UROCE_CM_REQUEST = 4,
	UROCE_CM_RESPONSE = 5,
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
};

enum uroce_cm_binding {
	UROCE_CM_ONE_FAMILY = 1,  /* :: does not hear IPv4 */
	UROCE_CM_SHARED_PORT = 2, /* with others that say so, while none listens */
};

/* What a program learns along with an event. */
struct uroce_cm_info {
	uint32_t listener; /* of a request that it has not yet looked at */
	int32_t status;	   /* a REJ's reason, or a negative errno */
	uint32_t gid_index;
	struct uroce_cm_end local, remote;
	struct uroce_cm_params offer;		   /* the peer's */
	uint8_t rejection[UROCE_CM_REJECTION_LEN]; /* a REJ's private data */
};

/* A program, as far as the connection manager knows it. */
struct uroce_cm_owner {
	uint32_t ids;
};

struct uroce_cm_id {
	/* Its id is the communication ID. A listener's users are its unclaimed requests. */
	struct uroce_object object;
	/* NULL once the program has let go, while the exchange runs to its end. */
	struct uroce_cm_owner *owner;
	/* In `by_sender` if it is passive; in `by_port` if it holds one. */
	LIST_ENTRY(uroce_cm_id) link;
	void *channel;
	enum uroce_cm_state state;
	uint32_t space;
	uint32_t backlog;
	uint32_t binding;
	bool holds_port;
	bool extended; /* by an MRA, which counts once in an exchange */
	bool passive;
	bool was_connected;
	uint32_t remote_id;
	uint32_t qpn;
	uint64_t transaction;
	struct uroce_cm_info info;

	/* The last message sent, for a timeout or a duplicate. */
	struct uroce_timer timer;
	uint32_t timeout;
	uint32_t retries_left;
	uint32_t refusals; /* for want of a listener */
	uint8_t sent[UROCE_MAD_LEN];
};

struct uroce_cm {
	void (*send)(struct uroce_cm *cm, uint32_t gid_index, const union ibv_gid *to,
		     const uint8_t mad[UROCE_MAD_LEN]);
	void (*raise)(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event);
	uint64_t guid;
	uint32_t mtu; /* enum ibv_mtu */
	uint64_t now_ns;
	uint32_t last_port;
	struct uroce_table ids;
	LIST_HEAD(, uroce_cm_id) by_port[UROCE_CM_BUCKETS];
	LIST_HEAD(, uroce_cm_id) by_sender[UROCE_CM_BUCKETS]; /* by the peer's communication ID */
	struct uroce_wheel wheel;
};

/* The calls that return int give 0, or an errno with a reason and nothing changed. */
struct uroce_cm_id *uroce_cm_create(struct uroce_cm *cm, struct uroce_cm_owner *owner,
				    void *channel, uint32_t space);
/* A zero GID is any address, and port 0 asks for a free one. */
int uroce_cm_bind(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_end *local,
		  uint32_t binding);
int uroce_cm_listen(struct uroce_cm *cm, struct uroce_cm_id *id, uint32_t backlog);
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
void uroce_cm_claim(struct uroce_cm *cm, struct uroce_cm_id *id);
/* Tells the peer whatever it must be told. `id` may be freed at once, or later. */
void uroce_cm_release(struct uroce_cm *cm, struct uroce_cm_id *id);

/* The message's GIDs are those of its packet, which came to GID number `gid_index`. */
void uroce_cm_input(struct uroce_cm *cm, const struct uroce_cm_message *message,
		    uint32_t gid_index);
unsigned int uroce_cm_expire(struct uroce_cm *cm);
void uroce_cm_fini(struct uroce_cm *cm);

#endif
