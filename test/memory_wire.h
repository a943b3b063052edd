/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A wire in plain memory, for running loops without DPDK. A frame is built in one of the sender's
 * slots, and the receiver reads it there. Everything runs on one thread.
 */

#ifndef UROCE_TEST_MEMORY_WIRE_H
#define UROCE_TEST_MEMORY_WIRE_H

#include "loop/loop.h"

#define MEMORY_WIRE_SLOTS 256
#define MEMORY_WIRE_LANES 2

struct memory_slot {
	bool in_use;
	struct uroce_frame frame;
	uint8_t bytes[UROCE_MAX_FRAME];
};

struct memory_queue {
	uint32_t head, tail;
	struct memory_slot *slots[MEMORY_WIRE_SLOTS];
};

/* One lane's end. The test sets the first members, and may change them between passes. */
struct memory_wire {
	struct memory_wire *peer;  /* to which it transmits */
	struct memory_wire *lanes; /* the array of its own device's wires */
	unsigned int index;	   /* in that array */
	unsigned int slot_count;   /* that it may use */
	unsigned int queue_size;   /* the most frames that may wait for any receiver */
	bool link_up;

	bool reported_up;
	unsigned int copies; /* that the loop has asked for */
	struct memory_queue arrived, from_lane[MEMORY_WIRE_LANES];
	struct memory_slot *lent[UROCE_BURST];
	struct uroce_frame lent_frames[UROCE_BURST];
	struct memory_slot slots[MEMORY_WIRE_SLOTS];
};

extern const struct uroce_wire_ops memory_wire_ops;

/* Makes a frame arrive, as if from the peer. */
void memory_wire_inject(struct memory_wire *wire, const void *bytes, uint32_t len);

/* Discards the frames that wait for this wire's lane. */
void memory_wire_empty(struct memory_wire *wire);

unsigned int memory_wire_slots_in_use(const struct memory_wire *wire);

#endif
