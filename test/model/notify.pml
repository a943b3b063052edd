/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A completion ring and its events: lib/queue/ring.h and notify.h. A program that arms, polls and
 * then sleeps is never left asleep beside a completion.
 */

#define TAIL 0
#define ARMED 1
#define PIPE 2
#define ENTRY 3
#define COMPLETIONS 3
#define LOCATIONS 6

#include "memory.pml"

active proctype program() {
	byte index, events, seen;

	do
	::	update(0, ARMED, uroce_notify_arm, seen, 1);
		load(0, TAIL, uroce_ring_count, seen);
		do
		:: index != seen -> use(0, ENTRY + index); index++
		:: else -> break
		od;
		if
		:: index == COMPLETIONS -> break
		:: else ->
			/* The kernel orders a pipe's reader after its writer. */
			NEWEST(PIPE) != events;
			events++;
			view[0].time[PIPE] = events;
			d_step { observe(0, PIPE, acquire, seen); skip }
		fi
	od
}

active proctype engine() {
	byte index, events, seen;

	do
	:: index == COMPLETIONS -> break
	:: else ->
		use(1, ENTRY + index);
		index++;
		store(1, TAIL, uroce_ring_publish, index);
		update(1, ARMED, uroce_notify_take, seen, seen);
		if
		:: seen != 0 ->
			store(1, ARMED, relaxed, 0);
			events++;
			store(1, PIPE, release, events)
		:: else
		fi
	od
}
