/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A look at the indexes of a memif port's transmit rings, which DPDK's driver keeps to itself. They
 * tell a peer that has lost its CPU from one that has dropped a request.
 */

#ifndef UROCE_DRIVERS_MEMIF_RINGS_H
#define UROCE_DRIVERS_MEMIF_RINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

/* Of memif's control protocol: the size of every message, and values of its first field. */
#define UROCE_MEMIF_MESSAGE_SIZE 128
#define UROCE_MEMIF_ADD_REGION 4
#define UROCE_MEMIF_ADD_RING 5
#define UROCE_MEMIF_CONNECTED 7

/* Zeroed at first. */
struct uroce_memif_rings {
	uint8_t *region; /* the first, which has the rings; or NULL */
	uint64_t size;
	struct {
		const uint8_t *base; /* NULL if it is not known */
		uint16_t entries;
	} transmit[UROCE_MAX_LANES];
};

/* Learns from a message of the handshake, which has come with `fd`. */
void uroce_memif_snoop(struct uroce_memif_rings *rings, bool server, const uint8_t *message,
		       int fd);
void uroce_memif_unmap(struct uroce_memif_rings *rings);

/* As `has_unconsumed` in struct uroce_driver. */
bool uroce_memif_has_unconsumed(const struct uroce_memif_rings *rings, bool server, uint16_t queue,
				uint32_t *consumed);

#endif
