/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The control path between a program and a device. Commands and replies hold no pointers, so the
 * same ones serve a function call and a socket. The device trusts nothing in a command.
 */

#ifndef UROCE_DEVICE_COMMAND_H
#define UROCE_DEVICE_COMMAND_H

#include <infiniband/verbs.h>

#include "base/error.h"
#include "base/limits.h"
#include "cm/cm.h"
#include "queue/entry.h"
#include "queue/ring.h"
#include "wire/ib_port.h"

#define UROCE_MAX_ARENAS 64

enum uroce_command_op {
	UROCE_CMD_OPEN,	 /* first */
	UROCE_CMD_CLOSE, /* last: destroys whatever is left */
	UROCE_CMD_QUERY_PORT,
	UROCE_CMD_QUERY_COUNTER,
	UROCE_CMD_DESTROY,
	UROCE_CMD_CREATE_PD,
	UROCE_CMD_CREATE_XRCD,
	UROCE_CMD_CREATE_CHANNEL,
	UROCE_CMD_REGISTER,
	UROCE_CMD_REREGISTER,
	UROCE_CMD_CREATE_MW,
	UROCE_CMD_CREATE_AH,
	UROCE_CMD_CREATE_CQ,
	UROCE_CMD_RESIZE_CQ,
	UROCE_CMD_CREATE_SRQ,
	UROCE_CMD_MODIFY_SRQ,
	UROCE_CMD_QUERY_SRQ,
	UROCE_CMD_CREATE_QP,
	UROCE_CMD_MODIFY_QP,
	UROCE_CMD_QUERY_QP,
	UROCE_CMD_EXPLAIN_QP, /* replies with the `reason` for the QP's error state, if any */
	UROCE_CMD_ATTACH,
	UROCE_CMD_DETACH,
	UROCE_CMD_CM,
	UROCE_CMD_SHARE, /* a `region`; replies with a descriptor to map there, if one is needed */
	UROCE_CMD_UNSHARE,
	UROCE_CMD_FETCH_EVENTS, /* of the channel `handle`, or with 0 of the context */
	UROCE_CMD_MODIFY_CQ,
	UROCE_CMD_OPEN_QP,   /* the QP `handle`, of the domain `qp.xrcd` */
	UROCE_CMD_TRANSLATE, /* checks a `region` against the lkey `handle`; replies with its `addr`
			      */
	/*
	 * Around the life of a shared XRC domain. The daemon answers these: see daemon/xrc_files.c.
	 */
	UROCE_CMD_CLAIM_XRC_FILE,
	UROCE_CMD_RELEASE_XRC_FILE,
	UROCE_CMD_OPS
};

/* All but the first two reply with the id's struct uroce_cm_info. */
enum uroce_cm_action {
	UROCE_CM_DO_CREATE, /* on `channel`, in the port space `value` */
	UROCE_CM_DO_DESTROY,
	UROCE_CM_DO_MIGRATE,
	UROCE_CM_DO_QUERY,
	UROCE_CM_DO_BIND,   /* `value` is a set of enum uroce_cm_bind_flags */
	UROCE_CM_DO_LISTEN, /* with the backlog `value` */
	UROCE_CM_DO_CONNECT,
	UROCE_CM_DO_ACCEPT,
	UROCE_CM_DO_REJECT,
	UROCE_CM_DO_ESTABLISH,
	UROCE_CM_DO_DISCONNECT,
	UROCE_CM_DO_RESOLVE, /* finds the next hop within `value` ms, and then raises an event */
	UROCE_CM_DO_RAISE_EVENT, /* the event `value`, for a step that needs no messages */
};

/* In the order in which a context's objects can be destroyed. */
enum uroce_kind {
	UROCE_KIND_QP,
	UROCE_KIND_SRQ,
	UROCE_KIND_CQ,
	UROCE_KIND_CHANNEL,
	UROCE_KIND_AH,
	UROCE_KIND_KEY,
	UROCE_KIND_XRCD,
	UROCE_KIND_PD,
	UROCE_KINDS
};

/* The file through which programs of one user share an XRC domain. All zero for none. */
struct uroce_xrc_file {
	uint64_t device, inode;
};

static inline bool
uroce_xrc_file_equal(const struct uroce_xrc_file *a, const struct uroce_xrc_file *b)
{
	return a->device == b->device && a->inode == b->inode;
}

/* Objects are named by handles, which are never 0. A QP's is its number. */
struct uroce_command {
	bool nonblocking;  /* lib/verbs returns EINPROGRESS, and does not ask again */
	uint8_t spare_fds; /* how many descriptors the program could take with the reply */
	uint32_t op;
	uint32_t handle; /* of the object acted on */
	uint32_t pd;	 /* of the object to create */
	uint32_t cookie; /* the program's number for the object, by which events name it */
	union {
		uint32_t kind; /* DESTROY */
		uint32_t mw_type;
		uint32_t for_connections; /* CREATE_CHANNEL: it will have CM ids, and no CQs */
		uint32_t wants_signal;	  /* FETCH_EVENTS: the program raised `unread` from 0 */
		char counter[32];
		union ibv_gid group;
		struct ibv_ah_attr ah;
		struct {
			uint64_t addr;
			uint64_t length;
			uint64_t iova;
			uint32_t access;
			uint32_t changes; /* REREGISTER: enum ibv_rereg_mr_flags */
		} region;
		struct {
			int32_t entries;
			uint32_t channel;
		} cq;
		struct ibv_moderate_cq moderation;
		struct {
			struct uroce_xrc_file file;
			uint8_t may_create, must_create; /* O_CREAT and O_EXCL */
		} xrcd;
		struct {
			struct ibv_srq_attr attr;
			uint32_t xrcd;
			uint32_t cq;
		} srq;
		struct {
			struct ibv_qp_cap cap;
			uint32_t type;
			uint32_t send_cq;
			uint32_t recv_cq;
			uint32_t srq;
			uint32_t xrcd;
			uint8_t signal_all;
			uint8_t masked_atomics;
		} qp;
		struct {
			struct ibv_qp_attr attr;
			uint32_t mask;
		} modify;
		struct {
			uint32_t action;
			uint32_t channel;
			uint32_t value;
			struct uroce_cm_info info; /* with the program's own parameters */
		} cm;
	};
};

/* Such a command succeeds even if the device has gone. */
static inline bool
uroce_command_frees(const struct uroce_command *command)
{
	return command->op == UROCE_CMD_DESTROY || command->op == UROCE_CMD_CLOSE ||
	       command->op == UROCE_CMD_UNSHARE || command->op == UROCE_CMD_RELEASE_XRC_FILE;
}

enum uroce_network {
	UROCE_NETWORK_ROCE,
	UROCE_NETWORK_IWARP,
	UROCE_NETWORK_INFINIBAND,
	UROCE_NETWORKS
};

#define UROCE_NO_IWARP_FRAMES \
	"on iWARP the packets are the kernel's: capture them with tcpdump, and impair them with " \
	"tc"

struct uroce_port_info {
	uint64_t guid; /* in network order */
	uint32_t mtu;
	uint32_t max_qp;
	uint32_t max_rd_atomic; /* to report; any up to UROCE_MAX_RD_ATOMIC is accepted */
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t interface; /* the kernel's, for the addresses that name none; or 0 */
	uint32_t lane;	    /* the context's */
	uint32_t number;    /* the device's: 1 for uroce1 */
	uint8_t network;    /* enum uroce_network */
	bool link_up;
	bool atomics_global;  /* atomic against the CPU's too */
	bool survives_faults; /* so a region may cover what is not mapped yet */
	bool has_all_loopback;
	struct uroce_ib_view ib; /* on InfiniBand, where `addresses` are only for the CM */
};

struct uroce_reply {
	int32_t error;
	int32_t fd; /* OPEN, CREATE_CHANNEL: the events' socket. It becomes the program's. */
	uint32_t handle;
	uint32_t key;			  /* for EXPLAIN_QP, whether the QP has failed on purpose */
	struct uroce_wr_counts discarded; /* of a QP that was reset or destroyed */
	/* A QP's send and receive rings; a context's doorbells and events; any other's one ring. */
	struct uroce_ring_place rings[2];
	union {
		char reason[UROCE_REASON_SIZE];
		uint64_t counter;
		uint64_t addr;
		struct uroce_port_info port;
		struct ibv_srq_attr srq;
		struct uroce_cm_info cm;
		struct ibv_qp_attr qp;
	};
};

#endif
