/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Mellor-Crummey and Scott's queue lock, across machines. Each waiter spins on its own memory, so
 * waiting puts nothing on the wire, and the lock goes to the waiters in turn.
 *
 *   cc mcs_lock.c peers.c $(pkg-config --cflags --libs uroce-engine)
 */
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "peers.h"

#define HOME 0
#define TURNS 1000

/*
 * Each peer has one of these. A peer's name is its number + 1, so that 0 means nobody. The flags
 * that a peer polls are single bytes, so a WRITE cannot be seen half done.
 */
struct memory {
	uint64_t tail, counter; /* used only at HOME */
	_Atomic uint8_t next, is_granted;
};

#define AT(field) offsetof(struct memory, field)

static _Atomic uint64_t highest;

static void
lock(struct peer *self, uint8_t name, struct memory *mine)
{
	uint64_t guess = 0, last;

	mine->next = mine->is_granted = 0;
	/* The verbs have no atomic swap, so use a CAS. Each miss returns the value to try next. */
	while ((last = peer_cas(self, HOME, AT(tail), guess, name)) != guess)
		guess = last;
	if (last == 0)
		return;
	peer_write(self, last - 1, AT(next), &name, 1);
	while (!mine->is_granted)
		sched_yield();
}

/*
 * Even HOME changes `tail` through its NIC, because a CPU's atomics and a NIC's do not exclude each
 * other.
 */
static void
unlock(struct peer *self, uint8_t name, struct memory *mine)
{
	if (mine->next == 0 && peer_cas(self, HOME, AT(tail), name, 0) == name)
		return;
	while (mine->next == 0)
		sched_yield();
	peer_write(self, mine->next - 1, AT(is_granted), &(uint8_t){1}, 1);
}

static void
count(struct peer *self, int number, void *memory)
{
	for (int i = 0; i < TURNS; i++) {
		uint64_t counter;

		lock(self, number + 1, memory);
		peer_read(self, HOME, AT(counter), &counter, sizeof(counter));
		highest = ++counter;
		peer_write(self, HOME, AT(counter), &counter, sizeof(counter));
		unlock(self, number + 1, memory);
	}
}

int
main(void)
{
	run_peers(count);
	printf("%d peers took the lock %d times each, and counted to %" PRIu64 "\n", PEERS, TURNS,
	       highest);
	return highest == (uint64_t)PEERS * TURNS ? 0 : 1;
}
