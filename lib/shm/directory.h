/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How the lanes of a device find and wake one another, when they are in different processes. Lane 0
 * is the daemon's, and each of the others is in a program.
 */
#ifndef UROCE_SHM_DIRECTORY_H
#define UROCE_SHM_DIRECTORY_H

#include <stdalign.h>
#include <stdatomic.h>

#include "device/device.h"

#define UROCE_SHM_LANES 2048
#define UROCE_SHM_DAEMON 0

/* The daemon writes this, and every lane can read it. */
struct uroce_shm_directory {
	/* The lane that has each block of QP numbers. The daemon has all that are not given out. */
	_Atomic uint16_t owners[UROCE_QPN_BLOCKS];
	/* A bit for each lane that has a QP in some multicast group. */
	_Atomic uint64_t multicast[UROCE_SHM_LANES / 64];

	/*
	 * The rest is for a lab, where the daemon is also a switch. It passes on all multicast, and
	 * the frames between hosts whose link is impaired.
	 */
	bool has_switch;
	_Atomic uint8_t hosts[UROCE_SHM_LANES]; /* that each lane is on */
	/* For each host, a bit for each one that it reaches only through the switch. */
	_Atomic uint64_t switched[UROCE_MAX_TENANTS];
	/* On InfiniBand, a packet also goes that way unless it has the LID of its QP's host. */
	_Atomic uint16_t lids[UROCE_MAX_TENANTS];
};

static inline uint16_t
uroce_shm_owner(const struct uroce_shm_directory *directory, uint32_t qpn)
{
	return atomic_load_explicit(&directory->owners[qpn / UROCE_QPN_BLOCK % UROCE_QPN_BLOCKS],
				    memory_order_relaxed) %
	       UROCE_SHM_LANES;
}

/*
 * Each lane has one of these, in an array that every lane can write. A signal changes the word, so
 * that a lane which polls need not look at its idle peers' rings. A lane that sleeps waits on it as
 * a futex. It is only a hint: rubbish in it can delay a frame, but never lose one.
 */
struct uroce_shm_signal {
	alignas(UROCE_CACHE_LINE) _Atomic uint32_t word;
	/* Some thread is running the lane just now, so waking another would only hinder it. */
	_Atomic uint8_t is_running;
};

/* The bits of a futex wait. A thread may wait for either kind of wake-up, or for both. */
enum uroce_shm_wake {
	UROCE_SHM_WAKE_SIGNAL = 1, /* a ring has the frames or the room that the lane asked for */
	UROCE_SHM_WAKE_URGENT = 2, /* the lane has work, and nobody seems to be doing it */
};

/* Returns whether a thread was waiting for it. */
bool uroce_shm_wake(struct uroce_shm_signal *signal, enum uroce_shm_wake why);

/*
 * Sleeps until one of the wake-ups in `which`, or until that time on CLOCK_MONOTONIC. Returns at
 * once if the word is no longer `expected`.
 */
void uroce_shm_wait(struct uroce_shm_signal *signal, uint32_t expected, unsigned int which,
		    uint64_t until_ns);

#endif
