/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Waking a thread takes longer than most commands do. So a program that waits for a reply, and the
 * daemon after it has sent one, look again for a moment before they sleep.
 */
#ifndef UROCE_VERBS_SPIN_H
#define UROCE_VERBS_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* Zeroed at first. One thread at a time uses it. */
struct uroce_spin {
	uint64_t until_ns;
	uint64_t banned_until_ns;
};

void uroce_spin_start(struct uroce_spin *spin);

/* Yields the CPU, which the other side may need. Returns false if it is time to sleep instead. */
bool uroce_spin_again(struct uroce_spin *spin);

#endif
