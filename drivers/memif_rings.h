/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A read-only view of the indexes of a memif port's transmit rings, which DPDK's driver does not
 * expose. They show whether a silent peer has lost its CPU, or has taken a request and dropped it.
 */

#ifndef UROCE_DRIVERS_MEMIF_RINGS_H
#define UROCE_DRIVERS_MEMIF_RINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

/* From memif's control protocol: the size of every message, and some types of message. */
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

/* Notes where the rings are, from a message of the handshake that came with the descriptor `fd`. */
void uroce_memif_snoop(struct uroce_memif_rings *rings, bool server, const uint8_t *message,
		       int fd);
void uroce_memif_unmap(struct uroce_memif_rings *rings);

/* As `has_unconsumed` in struct uroce_driver. */
bool uroce_memif_has_unconsumed(const struct uroce_memif_rings *rings, bool server, uint16_t queue,
				uint32_t *consumed);

#endif
