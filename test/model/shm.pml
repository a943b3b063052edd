/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The shared-memory wire's ring: lib/shm/ring.c. No record is read before it is whole, or written
 * again before it has been read. A side that sleeps is always signalled when it can go on.
 */

#define HEADER 0 /* and 1 */
#define RECORD 2 /* and 3 */
#define CONSUMED 4
#define WANTS_FRAMES 5
#define WANTS_ROOM 6
#define SIGNAL 7 /* and 8: one for each thread */
#define LOCATIONS 9

#define SLOTS 2
#define FRAMES 3
#define PRODUCER 0
#define CONSUMER 1

#include "memory.pml"

/* The other side's store has been made. */
inline signal_if_asked(thread, flag, seen) {
	fence(thread, take_flag);
	load(thread, flag, relaxed, seen);
	if
	:: seen != 0 -> update(thread, flag, relaxed, seen, 0)
	:: else
	fi;
	if
	:: seen != 0 -> update(thread, SIGNAL + 1 - thread, acq_rel, seen, seen + 1)
	:: else
	fi;
	seen = 0
}

inline ask_for_signal(thread, flag) {
	store(thread, flag, relaxed, 1);
	fence(thread, set_flag)
}

/* The kernel orders a thread that wakes after the one that has woken it. */
inline sleep(thread, signals) {
	NEWEST(SIGNAL + thread) != signals;
	d_step {
		view[thread].time[SIGNAL + thread] = newest[SIGNAL + thread];
		observe(thread, SIGNAL + thread, acquire, signals);
		skip
	}
}

active proctype producer() {
	byte sent, consumed, signals, seen;

	do
	:: sent == FRAMES -> break
	:: sent != FRAMES && sent - consumed == SLOTS ->
		ask_for_signal(PRODUCER, WANTS_ROOM);
		load(PRODUCER, CONSUMED, uroce_shm_consumed, consumed);
		if
		:: sent - consumed == SLOTS -> sleep(PRODUCER, signals)
		:: else
		fi
	:: else ->
		use(PRODUCER, RECORD + sent % SLOTS);
		store(PRODUCER, HEADER + sent % SLOTS, uroce_shm_publish, sent / SLOTS + 1);
		sent++;
		signal_if_asked(PRODUCER, WANTS_FRAMES, seen)
	od
}

active proctype consumer() {
	byte taken, tag, signals, seen;

	do
	:: taken == FRAMES -> break
	:: else ->
		load(CONSUMER, HEADER + taken % SLOTS, next_len, tag);
		if
		:: tag == taken / SLOTS + 1 ->
			use(CONSUMER, RECORD + taken % SLOTS);
			taken++;
			store(CONSUMER, CONSUMED, uroce_shm_release, taken);
			signal_if_asked(CONSUMER, WANTS_ROOM, seen)
		:: else ->
			ask_for_signal(CONSUMER, WANTS_FRAMES);
			load(CONSUMER, HEADER + taken % SLOTS, relaxed, tag);
			if
			:: tag != taken / SLOTS + 1 -> sleep(CONSUMER, signals)
			:: else
			fi
		fi;
		tag = 0
	od
}
