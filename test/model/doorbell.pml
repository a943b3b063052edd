/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A work ring and its doorbell: lib/queue/ring.h and doorbell.h. No entry is raced for, the
 * doorbell ring never fills though it has only the one place, and no request is left unheard of.
 * dts/test_model.py takes each memory order from the function of that name in those headers.
 */

#define TAIL 0
#define HEAD 1
#define BELL_TAIL 2
#define BELL_HEAD 3
#define BELL 4
#define ENTRY 5
#define CAPACITY 2
#define LOCATIONS 7

#define REQUESTS 4
#define QUIET 128

#include "memory.pml"

active proctype program() {
	byte index, limit, bells, seen;

	do
	:: index == REQUESTS -> break
	:: index < REQUESTS && index == limit ->
		index - NEWEST(HEAD) < CAPACITY;
		load(0, HEAD, uroce_ring_has_room, seen);
		limit = seen + CAPACITY
	:: index < REQUESTS && index != limit ->
		use(0, ENTRY + index % CAPACITY);
		index++;
		update(0, TAIL, uroce_work_publish, seen, index | QUIET);
		if
		:: seen & QUIET
		:: else ->
			load(0, BELL_HEAD, uroce_ring_has_room, seen);
			assert(seen == bells);
			use(0, BELL);
			bells++;
			store(0, BELL_TAIL, uroce_ring_publish, bells)
		fi
	od
}

active proctype engine() {
	byte index, limit, bells, seen;

	do
	:: index == REQUESTS -> break
	:: index != limit ->
		use(1, ENTRY + index % CAPACITY);
		index++;
		store(1, HEAD, uroce_ring_release, index)
	:: NEWEST(BELL_TAIL) != bells ->
		load(1, BELL_TAIL, uroce_ring_count, seen);
		if
		:: seen == bells
		:: else ->
			use(1, BELL);
			bells++;
			store(1, BELL_HEAD, uroce_ring_release, bells);
			update(1, TAIL, uroce_work_listen, seen, seen & (QUIET - 1));
			limit = seen & (QUIET - 1)
		fi
	od
}
