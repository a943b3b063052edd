/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's switch between real ports, in real time. */

#ifndef UROCE_SWITCH_LIVE_SWITCH_H
#define UROCE_SWITCH_LIVE_SWITCH_H

#include <signal.h>

#include "sim/switch.h"

#define UROCE_SWITCH_MAX_PORTS 16

struct uroce_live_switch_conf {
	const char *ports[UROCE_SWITCH_MAX_PORTS]; /* memif:NAME or af_packet:INTERFACE */
	uint32_t port_count;
	struct uroce_switch_conf fabric; /* a paused port is not read */
	double gbps;			 /* out of each port; 0 for no limit */
	uint64_t delay_ns;
	struct uroce_faults faults;
	uint64_t seed;
	const volatile sig_atomic_t *stop;
	void (*on_ready)(void);
};

struct uroce_live_switch_totals {
	uint64_t forwarded, lost, drops, marks, pauses;
};

/* Starts DPDK, and forwards until `*stop`. Returns 0, or an errno with a reason. */
int uroce_live_switch_run(const struct uroce_live_switch_conf *conf,
			  struct uroce_live_switch_totals *totals);

#endif
