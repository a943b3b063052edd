/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One NIC without its port. It is divided into lanes, one for each lcore. A lane owns its contexts
 * and all their objects, and shares nothing writable with another lane. Every call on a lane must
 * come from the one thread that runs it.
 */

#ifndef UROCE_DEVICE_DEVICE_H
#define UROCE_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "base/quota.h"
#include "device/command.h"
#include "device/qp_ops.h"

struct uroce_process;
struct uroce_vf;

/* What a context needs of the operating system. An operation that fails sets a reason. */
struct uroce_process_ops {
	/* Zeroed memory that the program can map by `index`; or NULL. */
	void *(*arena_open)(struct uroce_process *process, uint32_t index, uint64_t size);
	void (*arena_close)(struct uroce_process *process, uint32_t index, void *arena,
			    uint64_t size);
	/* Opens an event queue's socket. Returns the device's end or -1; `*fd` is the program's. */
	int (*socket_open)(struct uroce_process *process, int32_t *fd);
	void (*socket_signal)(struct uroce_process *process, int socket);
	void (*socket_close)(struct uroce_process *process, int socket);
	/* As uroce_route_resolve(), which is called if this is NULL. */
	int (*resolve)(struct uroce_process *process, const struct ibv_ah_attr *attr,
		       struct uroce_path *path);
};

/* The process that has opened a context. There is one of these for each context. */
struct uroce_process {
	struct uroce_mem *mem;
	const struct uroce_process_ops *ops;
	struct uroce_gsi *gsi;	   /* NULL if lane 0 runs the connection manager */
	struct uroce_quota *quota; /* its user's; or NULL */
	uint64_t max_ring_bytes;
	bool will_retry;  /* arena_open() has failed only because the arena is not ready yet */
	uint32_t max_qp;  /* at most UROCE_MAX_QP */
	int32_t pid;	  /* of the program, for reports; 0 if it is not known */
	uint32_t uid;	  /* of the program, if the daemon serves it */
	bool had_traffic; /* one of the QPs that it has destroyed did */
	struct uroce_context *context; /* the device's: set by OPEN, cleared by CLOSE */
	struct uroce_vf *vf;	       /* its tenant's; or NULL */
};

/* The callbacks are called by commands and the connection manager, from any thread. */
struct uroce_device_conf {
	/* If these change, they belong to the thread that resolves paths. Each lane has a copy. */
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t address_count;
	struct uroce_ib_view ib; /* on InfiniBand. It belongs to that thread too */
	uint32_t number;	 /* among the devices that its programs see: 1 for uroce1 */
	uint32_t interface;	 /* as in struct uroce_port_info */
	bool has_all_loopback;	 /* 127.0.0.1 answers for all of 127.0.0.0/8 */
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t mtu;		/* the largest path MTU, in bytes, until the link says otherwise */
	uint8_t dscp, priority; /* for paths that ask for none */
	uint8_t network;	/* enum uroce_network */
	uint32_t lanes;
	uint32_t lab_hosts; /* if it is one host's device in a lab, how many there are; else 0 */
	bool faces_rnics;   /* the port is on a real network, so a peer may be hardware */
	bool restart_resumed_reads;
	struct uroce_tuning tuning;
	struct uroce_qos_conf qos;
	/* Keys and QP numbers come from this, so it should be hard to predict. */
	uint32_t (*random)(void *arg);
	/*
	 * Finds the next hop to another host. Returns 0, or an errno with its reason. It never
	 * waits. EINPROGRESS means that it has sent a query, and the reason then is the one to
	 * report if no reply ever comes.
	 */
	int (*resolve)(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
		       uint8_t mac[UROCE_MAC_LEN]);
	void *arg;
	/* The MAC address of the VF or port that has `dest`; or NULL. It may itself be NULL. */
	const uint8_t *(*find_on_port)(void *port, const struct uroce_address *dest);
	void *port;
};

/* Where a device's lanes are in several processes, each takes its QP numbers in blocks of this. */
#define UROCE_QPN_BLOCK 4096
#define UROCE_QPN_BLOCKS ((UROCE_24_BITS + 1) / UROCE_QPN_BLOCK)

/* The blocks that a lane has, and how far it has got through them. */
struct uroce_qpn_blocks {
	uint32_t count;
	uint32_t next; /* counts the numbers that have been tried */
	uint16_t blocks[UROCE_QPN_BLOCKS];
};

/* Copies of frames that had to wait for a suspended context. */
STAILQ_HEAD(uroce_postponed, uroce_postponed_frame);

struct uroce_lane {
	alignas(UROCE_CACHE_LINE) const struct uroce_device *device;
	uint32_t index;
	uint32_t lane_bits;
	bool link_up;
	const struct uroce_qp_ops *qp_ops; /* InfiniBand's, unless tcp/tcp.h has taken it over */
	uint64_t vfs;			   /* a bit for the index of each */
	struct uroce_table qps;		   /* by number, without the low bits that name the lane */
	struct uroce_qpn_blocks *qpn_blocks; /* NULL if it may use any number */
	LIST_HEAD(, uroce_context) contexts;
	LIST_HEAD(, uroce_group) groups;
	uint32_t group_count;
	LIST_HEAD(, uroce_device_xrcd) shared_xrcds;
	uint32_t last_xrc_domain, last_shared_srqn;
	struct uroce_cm *cm; /* a struct uroce_gsi; NULL until it is needed, or with `pass_mad` */
	/* Gives a message to another thread's connection manager. False if it has no room. */
	bool (*pass_mad)(void *arg, const struct uroce_vf *vf,
			 const struct uroce_cm_message *message);
	void *pass_mad_arg;
	const struct uroce_frame *rx_next, *rx_end; /* the rest of the burst being received */
	struct uroce_postponed postponed;	    /* to be received before any others */
	/* The transport starts with the core part, which is all that the device reads. */
	union {
		struct uroce_core_lane core;
		struct uroce_transport transport;
	};
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t address_count;
};

struct uroce_device {
	struct uroce_device_conf conf;
	struct uroce_rate_limit class_limits[UROCE_CLASSES];
	struct uroce_lane lanes[];
};

/* On failure: NULL, with a reason. */
struct uroce_device *uroce_device_create(const struct uroce_device_conf *conf);
/* Its contexts must have been closed. */
void uroce_device_destroy(struct uroce_device *device);

#define UROCE_STEER_ALL UINT32_MAX	 /* multicast */
#define UROCE_STEER_ANY (UINT32_MAX - 1) /* a frame that no lane will accept */

/* The lane that must receive `frame`. Safe from any thread. */
uint32_t uroce_device_steer(const struct uroce_device *device, const struct uroce_frame *frame);

/*
 * Starts a pass: sets the time, and takes doorbells, up to a budget for each context. Returns the
 * work done. The pass goes on with any of transmit, receive and expire.
 */
unsigned int uroce_lane_advance(struct uroce_lane *lane, uint64_t now_ns);

unsigned int uroce_lane_expire_cm(struct uroce_lane *lane);

/* Fires timers, and returns how many. Receive first, because the awaited ACKs may have arrived. */
static inline unsigned int
uroce_lane_expire(struct uroce_lane *lane)
{
	return uroce_transport_expire(&lane->transport) +
	       (lane->cm != NULL && !uroce_wheel_skip(&lane->cm->wheel, lane->core.now_ns)
			? uroce_lane_expire_cm(lane)
			: 0) +
	       (uroce_unlikely(!LIST_EMPTY(&lane->core.moderated))
			? uroce_cq_expire_moderation(&lane->core)
			: 0);
}

/* The frames are not changed, and may be freed on return. */
void uroce_lane_receive(struct uroce_lane *lane, const struct uroce_frame *frames,
			unsigned int count);

/* Likewise for InfiniBand's packets, with their VCRCs. No context of the lane may be suspended. */
void uroce_lane_receive_infiniband(struct uroce_lane *lane, const struct uroce_frame *frames,
				   unsigned int count);

/* As uroce_transport_output(). Each buffer holds UROCE_MAX_FRAME bytes. */
static inline unsigned int
uroce_lane_transmit(struct uroce_lane *lane, struct uroce_frame *frames, unsigned int room)
{
	return uroce_transport_output(&lane->transport, frames, room);
}

/* Likewise, with a VCRC on each. */
static inline unsigned int
uroce_lane_transmit_infiniband(struct uroce_lane *lane, struct uroce_frame *frames,
			       unsigned int room)
{
	unsigned int count = uroce_lane_transmit(lane, frames, room);

	for (unsigned int i = 0; i < count; i++)
		if (uroce_likely(frames[i].len != 0))
			uroce_vcrc_append(&frames[i]);
	return count;
}

static inline bool
uroce_lane_has_output(const struct uroce_lane *lane)
{
	return uroce_transport_has_output(&lane->transport);
}

/* When a pass is next needed, if no packet, doorbell or command comes first. */
static inline uint64_t
uroce_lane_deadline(const struct uroce_lane *lane)
{
	uint64_t cm_ns = lane->cm != NULL ? uroce_wheel_deadline(&lane->cm->wheel) : UROCE_NEVER;
	uint64_t transport_ns = uroce_transport_deadline(&lane->transport);
	uint64_t moderation_ns = uroce_cq_moderation_deadline(&lane->core);

	return UROCE_MIN(UROCE_MIN(cm_ns, transport_ns), moderation_ns);
}

/* Tells the lane's programs, if the link has come up or gone down. */
void uroce_lane_set_link(struct uroce_lane *lane, bool up, uint32_t mtu);

/* Likewise, if the GID table has changed. `addresses` has UROCE_MAX_GIDS entries. */
void uroce_lane_set_addresses(struct uroce_lane *lane, const struct uroce_address *addresses,
			      uint32_t count);

/* Likewise, after the `ib` of the device's configuration has been set. */
void uroce_lane_follow_subnet(struct uroce_lane *lane, const struct uroce_ib_port *before);

/* No copy is outstanding between calls, so memory that this deregisters is never touched again. */
void uroce_lane_execute(struct uroce_lane *lane, struct uroce_process *process,
			const struct uroce_command *command, struct uroce_reply *reply);

/*
 * Takes the doorbells of the process's context, up to a pass's budget. False if some are left. If
 * the lane isolates contexts, the caller of uroce_lane_execute() must first call this until it
 * returns true, and must try uroce_gsi_execute(). On any other lane, uroce_lane_execute() does both
 * itself.
 */
bool uroce_lane_is_ready_for(struct uroce_process *process);

/* For a lane with `qpn_blocks`: whether it should get another before it creates a QP. */
bool uroce_lane_needs_qpns(struct uroce_lane *lane);

/* Whether its commands must wait: it is suspended, or shares an XRC domain with one that is. */
bool uroce_context_is_suspended(const struct uroce_process *process);

/* Whether any of the process's QPs has ever sent or received a packet. */
bool uroce_process_has_had_traffic(const struct uroce_process *process);

/*
 * UROCE_CMD_CLOSE in short steps. The first destroys up to `most` QPs, on the lane's thread, and
 * returns true once the context has left its lane. Any thread can then do the second.
 */
bool uroce_context_leave_lane(struct uroce_process *process, unsigned int most);
void uroce_context_free(struct uroce_process *process);

/*
 * As uroce_transport_suspend() and uroce_transport_resume(). Frames for the context are kept
 * meanwhile, and received when it resumes.
 */
void uroce_lane_suspend(struct uroce_process *process, struct uroce_suspended_batch *batch);
void uroce_lane_resume(struct uroce_process *process, struct uroce_suspended_batch *batch);

/* The path for an address vector. It may call the system, through the device's `resolve`. */
int uroce_route_resolve(const struct uroce_device_conf *conf, const struct ibv_ah_attr *attr,
			struct uroce_path *path);

/* What a device with no link answers for another host's address: an errno, with its reason. */
int uroce_route_refuse_remote(const union ibv_gid *dest);

/* The first clears a reply. The second sets its errno, and on failure this thread's last reason. */
void uroce_reply_begin(struct uroce_reply *reply);
void uroce_reply_end(struct uroce_reply *reply, int error);

#endif
