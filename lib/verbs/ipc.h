/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The protocol of the daemon's socket. A connection starts with a handshake and its reply. A
 * context's connection then carries commands and their replies, and the context lasts as long as
 * the connection does.
 */

#ifndef UROCE_VERBS_IPC_H
#define UROCE_VERBS_IPC_H

#include <stdatomic.h>
#include <sys/types.h>
#include <sys/un.h>

#include "device/command.h"

#define UROCE_MESSAGE_FDS 2

/* Rings and commands are not a stable format, so both ends must be of one release. */
#define UROCE_RELEASE_SIZE 32

enum uroce_handshake_kind {
	UROCE_HANDSHAKE_CONTEXT,
	/* Keeps the daemon up. For a capture, it passes the file and the client's stderr. */
	UROCE_HANDSHAKE_HOLD,
	/* After the reply, the connection speaks the monitor's protocol. */
	UROCE_HANDSHAKE_MONITOR,
	/* After the reply, it speaks that of program/protocol.h. */
	UROCE_HANDSHAKE_LANE,
	/* The reply passes the root of the daemon's view of sysfs, and ends the connection. */
	UROCE_HANDSHAKE_SYSFS,
	/* After the reply, it carries the requests of daemon/admin.h. */
	UROCE_HANDSHAKE_ADMIN,
	/* After the reply, it speaks the protocol of mad/umad.h. */
	UROCE_HANDSHAKE_UMAD,
};

/* A device's name is this and its number. */
#define UROCE_DEVICE_PREFIX "uroce"

/* The directories of that view. Its root is the socket's path with the suffix. */
#define UROCE_SYSFS_SUFFIX ".files"
#define UROCE_SYSFS_CLASS "/sys/class/infiniband"
#define UROCE_SYSFS_VERBS "/sys/class/infiniband_verbs"
#define UROCE_SYSFS_MAD "/sys/class/infiniband_mad"
#define UROCE_SYSFS_DEVICE "/sys/devices/platform/uroce"
#define UROCE_DEV_NODES "/dev/infiniband"

/* What a hold may send after its handshake, as a uint32_t. */
enum uroce_hold_request {
	UROCE_HOLD_JOIN = 1, /* passes a socket, which becomes a new connection */
	UROCE_HOLD_REPORT,   /* brings a struct uroce_run_report */
};

/* What the programs of one 'uroce run' have done. */
struct uroce_run_report {
	bool opened_device;
	bool had_traffic;
};

/* Where a context's transport runs, as UROCE_ENGINE says. */
enum uroce_engine_home {
	UROCE_HOME_DEFAULT, /* in the program if the daemon allows that */
	UROCE_HOME_PROGRAM,
	UROCE_HOME_DAEMON,
};

/* Limits for one context, which apply whatever its user's quota is. */
#define UROCE_DAEMON_QPS 32768
#define UROCE_DAEMON_RING_BYTES (UINT64_C(1) << 30)

#define UROCE_REASON_NO_DESCRIPTOR "the program has no descriptor left: raise 'ulimit -n'"

struct uroce_handshake {
	char release[UROCE_RELEASE_SIZE];
	uint32_t kind;
	/*
	 * For a context: the client can name the daemon as its tracer. If that would help, the
	 * daemon refuses with EACCES, and the client does so and sends the handshake again.
	 */
	uint16_t may_name_tracer;
	uint16_t home; /* for a context: enum uroce_engine_home */
	double loss;
	/*
	 * A context passes its /proc/self/mem. The daemon checks its access by reading the nonce.
	 */
	uint64_t nonce_at;
	uint64_t nonce;		 /* for a hold, it is the number of the new run */
	uint64_t run;		 /* that the client is a part of; or 0 */
	uint16_t wants_counters; /* for sysfs */
	uint16_t network;	 /* that the client asks for; UROCE_NETWORKS for any */
	uint32_t device;	 /* its number */
};

/* What the reply to a context's handshake says of its device. */
struct uroce_device_offer {
	uint64_t instance; /* a random number, by which a program tells devices and daemons apart */
	uint32_t number;
	uint32_t device_count;
	uint32_t uverbs_index;	/* its own is after those of the RNICs */
	uint32_t network;	/* enum uroce_network */
	uint16_t is_in_program; /* the context's engine is to be */
	uint16_t has_external_sm;
};

/* For a context, it passes an eventfd that wakes the daemon, and then the status page. */
struct uroce_handshake_reply {
	int32_t error;
	char reason[UROCE_REASON_SIZE];
	struct uroce_device_offer offer;
};

/* One for each port. It is shared with every client, which can only read it. */
struct uroce_status_page {
	/* For each lane: a doorbell must be followed by a wake-up. */
	atomic_bool asleep[UROCE_MAX_LANES];
	uint32_t shares_cpus; /* a program that finds its CQ empty should yield */
};

/*
 * The reply to a command. It passes a descriptor for each arena that the command has opened, and
 * then that of `reply.fd`. One command can both open and close the same arena.
 */
struct uroce_command_reply_message {
	struct uroce_reply reply;
	uint32_t arena_count;
	uint32_t arena_indexes[UROCE_MESSAGE_FDS];
	uint64_t arena_sizes[UROCE_MESSAGE_FDS];
	uint64_t closed_arenas; /* a bit for each index */
};

struct uroce_fds {
	unsigned int count;
	int fd[UROCE_MESSAGE_FDS];
};

/* Both return whether exactly `len` bytes passed; if not, errno says why. `fds` may be NULL. */
bool uroce_message_send(int socket, const void *bytes, size_t len, const struct uroce_fds *fds);
bool uroce_message_receive(int socket, void *bytes, size_t len, struct uroce_fds *fds);
void uroce_fds_close(struct uroce_fds *fds);

/* Reads a name such as uroce1. Returns 0, or ENXIO with a reason. */
int uroce_device_number(const char *name, uint32_t *number);

/* The values of UROCE_NETWORK and of --network, and then NULL. */
extern const char *const uroce_network_names[UROCE_NETWORKS + 1];

/* Reads UROCE_NETWORK, and gives UROCE_NETWORKS if it is not set. Returns 0, or EINVAL. */
int uroce_network_from_environment(uint32_t *network);

/* The plain socket, and the system's service, are RoCE's. */
static inline bool
uroce_network_has_own_socket(uint32_t network)
{
	return network != UROCE_NETWORK_ROCE && network != UROCE_NETWORKS;
}

/*
 * $UROCE_SOCKET, or this user's default for the network of the environment. Returns 0, or an errno
 * with a reason.
 */
int uroce_socket_address(struct sockaddr_un *address);

#endif
