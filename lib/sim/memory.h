/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A memory back end for tests, which fails the copies in a chosen range of addresses. At first it
 * defers every copy for as long as the interface allows.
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

/* Has try_direct() work for some lengths and not others, as if only some ranges were mapped. */
void uroce_sim_mem_map_some(struct uroce_sim_mem *mem);

/* Has it make each copy at once, as the engine in a program does. */
void uroce_sim_mem_copy_at_once(struct uroce_sim_mem *mem);

#endif
