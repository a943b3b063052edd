/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A discrete-event simulator that runs real devices, and the programs on them, in virtual time.
 * Each host has a link to one switch, and there may be more switches. Everything random is drawn
 * from one seed, so a seed replays a run exactly.
 *
 * A program calls uroce.h on a context from uroce_sim_open(), and advances the time between calls
 * with uroce_sim_step() or uroce_sim_run().
 */

#ifndef UROCE_SIM_SIM_H
#define UROCE_SIM_SIM_H

#include "device/device.h"
#include "mad/management.h"
#include "sim/switch.h"

#define UROCE_SIM_POISON 0xd5
#define UROCE_SIM_MAX_LEAVES 16
#define UROCE_SIM_MAX_SPINES 16

struct uroce_sim;
struct uroce_sim_host;

/*
 * A host's link. Zeroed, it is perfect and takes no time. Faults hit the frames that the host
 * sends.
 */
struct uroce_sim_link {
	double gbps;
	uint64_t delay_ns;
	struct uroce_faults faults;
	uint64_t reorder_ns;   /* the most by which a late frame, or a duplicate, is held back */
	double burst;	       /* the chance that a frame starts a run of losses */
	uint32_t burst_frames; /* the longest such run */
	bool cut;	       /* a partition: nothing passes, either way */
};

/*
 * A packet capture on a host's port. It sees the frames that the host sends and receives, and
 * pauses.
 */
struct uroce_sim_capture {
	void (*on_frame)(void *arg, uint64_t time_ns, const struct uroce_frame *frame,
			 bool outbound);
	void *arg;
};

struct uroce_sim_host_conf {
	const char *addresses; /* as in struct uroce_engine_conf */
	const char *tuning;    /* likewise; NULL for the defaults */
	uint32_t mtu;	       /* 0: 4096 */
	uint32_t lanes;	       /* 0: 1 */
	/* The least time between passes; frames gather into bursts meanwhile. */
	uint64_t pass_ns;
	/* Further time for each frame received, to model a host that is slower than its link. */
	double frame_ns;
	uint32_t rx_ring_size; /* how many received frames can wait; 0: any number */
	uint32_t burst;	       /* the most frames that it sends at once; 0: UROCE_BURST */
	bool random_bursts;    /* use bursts of random length, as behind a busy port */
	/* Fill transmit buffers with UROCE_SIM_POISON, so that a frame sent unfilled shows. */
	bool poison_buffers;
	bool restart_resumed_reads;
	struct uroce_sim_link link;
	struct uroce_sim_capture capture; /* zeroed for none */
	/* With traffic classes, a pause stops only its own. Without, it stops all that the host
	 * sends. */
	struct uroce_qos_conf qos;
	uint32_t leaf; /* the switch that it is on */
};

/* Each leaf has a link to each spine, of which only the rate and the delay count. One leaf needs no
 * spine. */
struct uroce_sim_topology {
	uint32_t leaves, spines;
	struct uroce_sim_link link;
};

struct uroce_sim_totals {
	double downlink_ns; /* for how long the link to the host has been busy */
	uint64_t overflows; /* frames dropped because its receive ring was full */
	uint64_t lost;	    /* frames that it sent, and that its link's faults lost */
	uint64_t queued;    /* bytes queued for it in the switch now */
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

/* Before any host is added. Without this there is one switch. Returns 0, or an errno with a reason.
 */
int uroce_sim_set_topology(struct uroce_sim *sim, const struct uroce_sim_topology *topology);

/*
 * Or, once all hosts have been added, each with one lane: makes them InfiniBand's, on a subnet with
 * that many switches and its own manager. Of a host's link only the rate and the delay count, and
 * each trunk is like the first host's link. There is no connection manager. Returns NULL, with a
 * reason.
 */
struct uroce_subnet *uroce_sim_make_subnet(struct uroce_sim *sim, uint32_t switches);

/* The caller must have closed all contexts. */
void uroce_sim_destroy(struct uroce_sim *sim);

struct uroce_sim_totals uroce_sim_totals(struct uroce_sim_host *host);

/* The caller may change the switch's and a link's settings between steps. */
struct uroce_switch *uroce_sim_switch(struct uroce_sim *sim); /* the first of an array */
uint32_t uroce_sim_switch_count(const struct uroce_sim *sim);
struct uroce_sim_link *uroce_sim_link(struct uroce_sim_host *host);
void uroce_sim_set_tap(struct uroce_sim *sim, uroce_sim_tap_fn *tap, void *arg);

/* Delivers a copy of the frame to `host` now, bypassing the network. */
void uroce_sim_inject(struct uroce_sim_host *host, const struct uroce_frame *frame);

uint64_t uroce_sim_now(const struct uroce_sim *sim);

/*
 * Runs all the events of the next instant that has any. If there is none up to `until_ns`, it
 * returns false, and moves the clock to `until_ns` unless that is UROCE_NEVER.
 */
bool uroce_sim_step(struct uroce_sim *sim, uint64_t until_ns);

/* Runs for `duration_ns`. With 0, it runs just the events that take no time. */
void uroce_sim_run(struct uroce_sim *sim, uint64_t duration_ns);

#endif
