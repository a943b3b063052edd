/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A memory back end for tests. It defers every copy for as long as the interface allows, and fails
 * those in a chosen range of addresses.
 */

#ifndef UROCE_SIM_MEMORY_H
#define UROCE_SIM_MEMORY_H

#include "core/memory.h"

#define UROCE_SIM_COPIES 256

struct uroce_sim_mem {
	struct uroce_mem mem;
	/* Any access that touches [bad_from, bad_to) fails, as if the program had unmapped it. */
	uintptr_t bad_from;
	uintptr_t bad_to;
	unsigned int count;
	struct {
		struct uroce_copy copy;
		bool write;
	} queue[UROCE_SIM_COPIES];
};

/* Returns the back end to give to uroce_sim_open(). */
struct uroce_mem *uroce_sim_mem_init(struct uroce_sim_mem *mem);

#endif
