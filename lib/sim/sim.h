/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Whole devices, and the programs on them, in virtual time. Each host has a link to one switch.
 * Everything that varies is drawn from one seed, so a seed replays a run exactly.
 *
 * A program uses uroce.h on a context from uroce_sim_open(), and lets time pass in between.
 */

#ifndef UROCE_SIM_SIM_H
#define UROCE_SIM_SIM_H

#include "device/device.h"
#include "sim/switch.h"

#define UROCE_SIM_POISON 0xd5

struct uroce_sim;
struct uroce_sim_host;

/* A zeroed link is perfect and takes no time. Faults strike the frames that its host sends. */
struct uroce_sim_link {
	double gbps;
	uint64_t delay_ns;
	struct uroce_faults faults;
	uint64_t reorder_ns;   /* the most by which a late frame, or a duplicate, is held back */
	double burst;	       /* the chance that a frame starts a run of losses */
	uint32_t burst_frames; /* the longest such run */
	bool cut;	       /* a partition: nothing passes, either way */
};

/* Sees what a capture on a host's port would: its own frames, those that reach it, and pauses. */
struct uroce_sim_capture {
	void (*on_frame)(void *arg, uint64_t time_ns, const struct uroce_frame *frame,
			 bool outbound);
	void *arg;
};

struct uroce_sim_host_conf {
	const char *addresses; /* as for the engine */
	const char *tuning;    /* the same; NULL for the defaults */
	uint32_t mtu;	       /* 0: 4096 */
	uint32_t lanes;	       /* 0: 1 */
	uint64_t pass_ns;      /* the least time between passes, in which bursts gather */
	double frame_ns; /* and more for each frame received: a host that is slower than its link */
	uint32_t rx_ring_size; /* frames that may wait for it; 0: any number */
	uint32_t burst;	       /* the most frames that it sends at once; 0: UROCE_BURST */
	bool random_bursts;    /* bursts of random length, as behind a busy port */
	bool poison_buffers;   /* its buffers start with UROCE_SIM_POISON, so that an unfilled one
				  shows */
	bool restart_resumed_reads;
	struct uroce_sim_link link;
	struct uroce_sim_capture capture; /* zeroed for none */
};

struct uroce_sim_totals {
	double downlink_ns; /* for which the link to the host has been busy */
	uint64_t overflows; /* of its ring */
	uint64_t lost;	    /* of the frames that it has sent, to its link's faults */
	uint64_t queued;    /* bytes that wait for it in the switch now */
};

/* Sees each frame as a host sends it, before any fault. */
typedef void uroce_sim_tap_fn(void *arg, const struct uroce_sim_host *from,
			      const struct uroce_frame *frame);

/* These three return NULL, with a reason. Running out of memory for a frame aborts. */
struct uroce_sim *uroce_sim_create(uint64_t seed);
struct uroce_sim_host *uroce_sim_add_host(struct uroce_sim *sim,
					  const struct uroce_sim_host_conf *conf);
/* With `mem` NULL, memory is reached directly. */
struct ibv_context *uroce_sim_open(struct uroce_sim_host *host, uint32_t lane,
				   struct uroce_mem *mem);

/* Its contexts have been closed. */
void uroce_sim_destroy(struct uroce_sim *sim);

struct uroce_sim_totals uroce_sim_totals(struct uroce_sim_host *host);

/* Both may be changed between steps. */
struct uroce_switch *uroce_sim_switch(struct uroce_sim *sim);
struct uroce_sim_link *uroce_sim_link(struct uroce_sim_host *host);
void uroce_sim_set_tap(struct uroce_sim *sim, uroce_sim_tap_fn *tap, void *arg);

/* Has a copy of the frame arrive at `host` now. */
void uroce_sim_inject(struct uroce_sim_host *host, const struct uroce_frame *frame);

uint64_t uroce_sim_now(const struct uroce_sim *sim);

/*
 * Runs the next instant at which something happens. If there is none until after `until_ns`, it
 * returns false, having moved the clock there unless that is UROCE_NEVER.
 */
bool uroce_sim_step(struct uroce_sim *sim, uint64_t until_ns);

/* Runs for that long. With 0, it runs whatever takes no time. */
void uroce_sim_run(struct uroce_sim *sim, uint64_t duration_ns);

#endif
