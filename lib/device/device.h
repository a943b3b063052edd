/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One NIC without its port. It is divided into lanes, one for each lcore. A lane owns its contexts
 * with all their objects, and shares nothing that changes with any other; so every call on a lane
 * comes from the one thread that runs it.
 */

#ifndef UROCE_DEVICE_DEVICE_H
#define UROCE_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "device/command.h"
#include "transport/transport.h"

/* What a context needs of the system, and of the process that its program is in. */
struct uroce_host {
	struct uroce_mem *mem;
	/* Zeroed memory that the program can map by `index`; NULL if there is none. */
	void *(*arena_open)(struct uroce_host *host, uint32_t index, uint64_t size);
	void (*arena_close)(struct uroce_host *host, void *arena, uint64_t size);
	/* A queue of events, and the descriptor that they are read from; NULL with errno set. */
	struct uroce_event_sink *(*sink_open)(struct uroce_host *host, int32_t *fd);
	void (*sink_close)(struct uroce_host *host, struct uroce_event_sink *sink);
	/* Answers SHARE and UNSHARE; NULL if the program's memory is reached directly. */
	int (*change_shares)(struct uroce_host *host, const struct uroce_command *command,
			     int32_t *fd);
	/* Lane 0, which has the connection manager, stands still while its commands run. */
	bool holds_first_lane;
	uint32_t max_qp;	       /* at most UROCE_MAX_QP */
	int32_t pid;		       /* of the program, for reports; 0 if it is not known */
	uint32_t uid;		       /* of the program, if the daemon serves it */
	struct uroce_context *context; /* the device's: set by OPEN, cleared by CLOSE */
};

/* The callbacks are called by commands only, and from any lane. */
struct uroce_device_conf {
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t address_count;
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t mtu;		/* the largest path MTU, in bytes, until the link says otherwise */
	uint8_t dscp, priority; /* for paths that ask for none */
	uint32_t lanes;
	bool restart_resumed_reads;
	struct uroce_tuning tuning;
	/* Keys and QP numbers are as hard to guess as this is. */
	uint32_t (*random)(void *arg);
	/*
	 * Finds the next hop to another host. Returns 0, or an errno with its reason. It never
	 * waits: EINPROGRESS means that it has asked, and its reason is the one to give if no
	 * answer comes.
	 */
	int (*resolve)(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
		       uint8_t mac[UROCE_MAC_LEN]);
	void *arg;
};

struct uroce_lane {
	alignas(UROCE_CACHE_LINE) const struct uroce_device *device;
	uint32_t index;
	uint32_t lane_bits;
	bool link_up;
	struct uroce_table qps; /* by number, without the low bits that name the lane */
	LIST_HEAD(, uroce_context) contexts;
	LIST_HEAD(, uroce_group) groups;
	uint32_t group_count;
	struct uroce_cm *cm; /* NULL until it is needed */
	struct uroce_transport transport;
};

struct uroce_device {
	struct uroce_device_conf conf;
	struct uroce_lane lanes[];
};

/* NULL, with a reason. */
struct uroce_device *uroce_device_create(const struct uroce_device_conf *conf);
/* Its contexts have been closed. */
void uroce_device_destroy(struct uroce_device *device);

#define UROCE_STEER_ALL UINT32_MAX	 /* multicast */
#define UROCE_STEER_ANY (UINT32_MAX - 1) /* a frame that no lane will accept */

/* The lane that must receive `frame`. Safe from any thread. */
uint32_t uroce_device_steer(const struct uroce_device *device, const struct uroce_frame *frame);

/*
 * A pass is uroce_lane_advance() and then any of the others. It sets the time and answers
 * doorbells, and returns how many there were.
 */
unsigned int uroce_lane_advance(struct uroce_lane *lane, uint64_t now_ns);

/* Fires timers, and returns how many. Frames that have arrived go first: they may be the ACKs. */
static inline unsigned int
uroce_lane_expire(struct uroce_lane *lane)
{
	if (lane->cm == NULL)
		return uroce_transport_expire(&lane->transport);
	lane->cm->now_ns = lane->transport.now_ns;
	return uroce_transport_expire(&lane->transport) + uroce_cm_expire(lane->cm);
}

/* The frames are not changed, and may be freed on return. */
void uroce_lane_receive(struct uroce_lane *lane, const struct uroce_frame *frames,
			unsigned int count);

/* As uroce_transport_output(). Each buffer holds UROCE_MAX_FRAME bytes. */
static inline unsigned int
uroce_lane_transmit(struct uroce_lane *lane, struct uroce_frame *frames, unsigned int room)
{
	return uroce_transport_output(&lane->transport, frames, room);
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

	return UROCE_MIN(cm_ns, transport_ns);
}

/* Tells the lane's programs, if the link has come up or gone down. */
void uroce_lane_set_link(struct uroce_lane *lane, bool up, uint32_t mtu);

/* No copy is outstanding between calls, so memory that this deregisters is never touched again. */
void uroce_lane_execute(struct uroce_lane *lane, struct uroce_host *host,
			const struct uroce_command *command, struct uroce_reply *reply);

#endif
