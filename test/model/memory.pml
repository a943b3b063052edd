/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * C11's relaxed, acquire and release accesses, for two threads. What holds here holds on Arm,
 * whose compilers must give at least these guarantees.
 *
 * Every store to a location is kept. A thread's view says, for each location, the oldest store
 * that it may still read; a load reads any from there on. A release store carries its thread's
 * view, and an acquire load of it takes that view over. An atomic update reads the newest store,
 * and carries on what that one carried. A sequentially consistent fence exchanges its thread's view
 * with the one that all such fences share.
 *
 * A ring's entries are plain memory. Each use of one, a read as much as a write, must have the
 * previous use in its view; anything else is a data race.
 */

#define relaxed 0
#define acquire 1
#define release 2
#define acq_rel 3
#define seq_cst 7

#define HISTORY 12
#define AT(location, time) ((location) * HISTORY + (time))

typedef View { byte time[LOCATIONS] };

View view[2], fenced;
View carried[LOCATIONS * HISTORY];
byte stored[LOCATIONS * HISTORY];
byte newest[LOCATIONS];
hidden byte each;

#define NEWEST(location) stored[AT(location, newest[location])]

inline join(into, from) {
	for (each : 0 .. LOCATIONS - 1) {
		into.time[each] = (into.time[each] < from.time[each] -> from.time[each] : into.time[each])
	}
}

inline observe(thread, location, order, result) {
	result = stored[AT(location, view[thread].time[location])];
	if
	:: order & acquire -> join(view[thread], carried[AT(location, view[thread].time[location])])
	:: else
	fi
}

inline append(thread, location, order, value) {
	newest[location]++;
	assert(newest[location] < HISTORY);
	view[thread].time[location] = newest[location];
	stored[AT(location, newest[location])] = value;
	if
	:: order & release -> join(carried[AT(location, newest[location])], view[thread])
	:: else
	fi
}

inline load(thread, location, order, result) {
	atomic {
		do
		:: view[thread].time[location] < newest[location] -> view[thread].time[location]++
		:: break
		od;
		d_step { observe(thread, location, order, result); skip }
	}
}

inline store(thread, location, order, value) {
	d_step { append(thread, location, order, value); skip }
}

/* `value` may use `old`. */
inline update(thread, location, order, old, value) {
	d_step {
		view[thread].time[location] = newest[location];
		observe(thread, location, order, old);
		append(thread, location, order, value);
		join(carried[AT(location, newest[location])], carried[AT(location, newest[location] - 1)]);
		skip
	}
}

/* A weaker fence does not order a store before a later load, which is all that these are for. */
inline fence(thread, order) {
	d_step {
		if
		:: order == seq_cst -> join(view[thread], fenced); join(fenced, view[thread])
		:: else
		fi;
		skip
	}
}

inline use(thread, location) {
	d_step {
		assert(view[thread].time[location] == newest[location]);
		newest[location]++;
		view[thread].time[location]++
	}
}
