/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What passes between the daemon and an engine in a program. The engine has a connection of its own
 * to the daemon's socket, and its lane lasts as long as that does. After the handshake, the engine
 * sends requests and the daemon sends notices. No frame passes this way.
 */
#ifndef UROCE_PROGRAM_PROTOCOL_H
#define UROCE_PROGRAM_PROTOCOL_H

#include "device/report.h"
#include "loop/capture_ring.h"
#include "loop/impair.h"
#include "shm/wire.h"

#define UROCE_CC_NAME_SIZE 32

/* What may change while programs run. */
struct uroce_lane_settings {
	double loss;
	bool is_capturing;
	struct uroce_capture_filter filter; /* of 'uroce capture' */
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint64_t unplugged; /* in a lab: a bit for each host whose link is down */
	struct uroce_ib_port ib_ports[UROCE_MAX_TENANTS]; /* on InfiniBand, by host */
};

/* One for each port of the daemon, which alone can write it. */
struct uroce_device_page {
	struct uroce_shm_directory directory;
	struct uroce_device_conf conf; /* with no pointers */
	char cc[UROCE_CC_NAME_SIZE];
	struct uroce_impairment_conf impairment;
	/* Changes after `settings` has. */
	alignas(UROCE_CACHE_LINE) _Atomic uint32_t settings_version;
	struct uroce_lane_settings settings;
};

/* A record in a lane's ring of captured frames. */
struct uroce_captured {
	uint64_t time_ns; /* on CLOCK_REALTIME */
	uint32_t missed;  /* frames before this one for which the ring had no room */
	uint32_t passes_filter;
	uint8_t frame[UROCE_MAX_FRAME];
};

/* One for each lane in a program, which writes it for the daemon. The daemon trusts none of it. */
struct uroce_lane_page {
	uint8_t capture_ring[UROCE_SHM_RING_BYTES];
	/* These two are at most a few milliseconds old, while the program runs. */
	struct uroce_counters counters;
	uint32_t qp_count;
	struct uroce_shm_traffic sent_to[UROCE_MAX_TENANTS]; /* on InfiniBand */
	/* The answer to UROCE_NOTICE_REPORT. The lane stores that notice's value last. */
	_Atomic uint32_t reported;
	uint32_t report_count;
	struct uroce_qp_report reports[UROCE_MAX_LANE_QP];
};

enum uroce_request_op {
	UROCE_REQUEST_LINK,	 /* to the lane `value`; brings a LINKED or an UNLINKED notice */
	UROCE_REQUEST_UNLINK,	 /* the link to the lane `value` could not be mapped */
	UROCE_REQUEST_QPNS,	 /* one more block; brings a REPLY with its index */
	UROCE_REQUEST_MULTICAST, /* `value` says whether the lane wants any; brings a REPLY */
	UROCE_REQUEST_LOG,	 /* `failed` has entered the error state; on purpose if `value` */
};

struct uroce_lane_request {
	uint32_t op;
	uint32_t value;
	struct uroce_qp_report failed;
};

enum uroce_notice_op {
	/* These two come first. */
	UROCE_NOTICE_DEVICE, /* passes the device page, and the array of signals */
	UROCE_NOTICE_LANE,   /* `value` is its number; passes its page, and the daemon's eventfd */

	UROCE_NOTICE_LINKED,   /* to the lane `value`; passes the link's memory */
	UROCE_NOTICE_UNLINKED, /* the lane `value` has gone, or cannot be reached */
	UROCE_NOTICE_REPLY,    /* `value` is 0 for a failure */
	UROCE_NOTICE_REPORT,   /* write the reports of all QPs to the lane's page */
};

struct uroce_lane_notice {
	uint32_t op;
	uint32_t value;
	uint32_t is_privileged; /* for LANE and LINKED: that lane's user is an operator */
};

#endif
