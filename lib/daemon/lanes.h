/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The daemon's side of the engines in programs, each of which is one more lane of the device. The
 * daemon numbers them, hands out their QP numbers and links them to one another. It also gathers
 * what they count and capture. Their frames do not pass through it.
 */
#ifndef UROCE_DAEMON_LANES_H
#define UROCE_DAEMON_LANES_H

#include "daemon/daemon_pvt.h"
#include "drivers/local.h"
#include "program/protocol.h"

#define UROCE_NO_LANES \
	"the engine can be in the program only on a daemon with a local port and one lcore, and " \
	"no " \
	"tenants, classes or pipeline"

/* A notice for which the lane's socket has had no room yet. It owns its descriptors. */
struct uroce_queued_notice {
	STAILQ_ENTRY(uroce_queued_notice) link;
	struct uroce_lane_notice notice;
	struct uroce_fds fds;
};

struct uroce_program_lane {
	struct uroce_client *client;
	uint16_t id;
	_Atomic uint16_t block_count;
	uint64_t links[UROCE_SHM_LANES / 64]; /* a bit for each lane that it has a link to */
	STAILQ_HEAD(, uroce_queued_notice) notices;
	unsigned int notice_count;
	struct uroce_lane_page *page;
	uint32_t report_wanted; /* the monitor's, under `lock` */

	/* The lcore's, while the lane is in `captured`. */
	LIST_ENTRY(uroce_program_lane) captured_link;
	struct uroce_shm_cursor capture_ring;
	int next_len; /* of the frame in `next`; 0 if there is none, and -1 if the ring is broken */
	struct uroce_captured next;
	/* On InfiniBand: how much of what its page counts has been added to the subnet's ports. */
	struct {
		struct uroce_shm_traffic sent_to[UROCE_MAX_TENANTS];
		uint64_t bad_pkeys, bad_qkeys, errors;
	} settled;
};

struct uroce_lanes {
	struct uroce_local_link link;
	struct uroce_daemon_port *port;
	struct uroce_device_page *page;
	struct uroce_shm_signal *signals;
	int page_fd, signals_fd;
	uint16_t last_id, last_block;
	bool block_is_taken[UROCE_QPN_BLOCKS];

	/* Only the control thread changes these. It holds the lock then, for the monitor's sake. */
	pthread_mutex_t lock;
	struct uroce_program_lane *by_id[UROCE_SHM_LANES];
	/* The sum of the lanes that have ended: all of them, and then those of each tenant. */
	struct uroce_counters ended[UROCE_MAX_TENANTS];
	uint32_t report_serial;
	struct uroce_more_lanes for_collector;

	/* These are the lcore's. */
	struct uroce_shm_wire wire;
	struct uroce_qpn_blocks own_blocks;
	LIST_HEAD(, uroce_program_lane) captured;
	const struct uroce_capture *captures[UROCE_CAPTURE_SLOTS]; /* that `settings` describe */
	bool has_groups;
};

/* lanes.c */

/* Before the lcore starts. Does nothing unless the port is local, with one lcore and no classes. */
int uroce_lanes_open(struct uroce_daemon_port *port);
/* After it has stopped. */
void uroce_lanes_close(struct uroce_daemon_port *port);

/* For a connection of an engine in a program. Both return 0, or an errno with a reason. */
int uroce_lane_admit(struct uroce_client *client);
int uroce_lane_welcome(struct uroce_client *client);
/* Serves its socket. Returns false if the client is to be dropped. */
bool uroce_lane_serve(struct uroce_client *client);
void uroce_lane_end(struct uroce_client *client);

/* Sets or clears the lane's bit among those that want multicast. Any thread may call. */
void uroce_lanes_set_multicast(struct uroce_lanes *lanes, uint16_t id, bool wants);

/* subnet.c */

/* On the lcore: adds to the subnet's counters what the lane has sent past it, and dropped. */
void uroce_subnet_settle_lane(struct uroce_daemon_port *port, struct uroce_program_lane *lane);

/* lanes_watch.c */

void uroce_lanes_watch_init(struct uroce_lanes *lanes);
/* Adds what a tenant's lanes have counted, or with 0 what all have. Any thread may call. */
void uroce_lanes_add_counters(struct uroce_lanes *lanes, unsigned int tenant,
			      struct uroce_counters *counters, uint32_t *qp_count);
/* For a new tenant. */
void uroce_lanes_clear_counters(struct uroce_lanes *lanes, unsigned int tenant);
/* Keeps the counts of a lane that is ending. The caller has the lock. */
void uroce_lanes_keep_counters(struct uroce_lanes *lanes, const struct uroce_program_lane *lane);
/* Makes a report from a program safe to show, and says whose it is. */
void uroce_lane_adopt_report(const struct uroce_program_lane *lane, struct uroce_qp_report *report);

/* The rest are for the lcore. */

/* After each pass and call: tells the lanes of new settings. Returns the frames captured. */
unsigned int uroce_lanes_watch(struct uroce_lanes *lanes);
/* Wakes them for new settings, such as addresses, that their programs must hear of at once. */
void uroce_lanes_publish_now(struct uroce_lanes *lanes);
/* Gives the loop's captures the frames that the lanes have sent so far, in order of time. */
void uroce_lanes_capture_all(struct uroce_lanes *lanes);
/* Before it sleeps: asks every lane for a signal. Returns false if there is work already. */
bool uroce_lanes_listen(struct uroce_lanes *lanes);

#endif
