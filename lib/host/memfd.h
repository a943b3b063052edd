/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared memory that its receiver cannot resize. */

#ifndef UROCE_HOST_MEMFD_H
#define UROCE_HOST_MEMFD_H

#include <stdbool.h>
#include <stdint.h>

/* Returns the descriptor of zeroed memory, for others to map. Returns -1, with errno set. */
int uroce_memfd_open(uint64_t size);

/*
 * Returns a zeroed mapping, and stores its descriptor. Returns NULL, with errno set, if it fails.
 */
void *uroce_memfd_create(uint64_t size, bool writable_by_others, int *fd);

#endif
