/* SPDX-License-Identifier: BSD-3-Clause */

/* For the examples: threads that stand for machines, and reach each other's memory only by RDMA. */

#ifndef UROCE_APPS_EXAMPLES_PEERS_H
#define UROCE_APPS_EXAMPLES_PEERS_H

#include <stddef.h>
#include <stdint.h>

#define PEERS 3
#define PEER_MEMORY 4096

struct peer;

/* Runs `body` once for each peer, with its number and its own zeroed memory, until all return. */
void run_peers(void (*body)(struct peer *self, int number, void *memory));

/*
 * These three wait for their completion. `offset` is in the memory of peer `at`, which may be the
 * caller.
 */
void peer_read(struct peer *self, int at, size_t offset, void *bytes, size_t len);
void peer_write(struct peer *self, int at, size_t offset, const void *bytes, size_t len);
/* Returns the word's old value. */
uint64_t peer_cas(struct peer *self, int at, size_t offset, uint64_t expected, uint64_t desired);

#endif
