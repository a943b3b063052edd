/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The two yardsticks that have no protocol. Each payload is copied from a buffer into a frame and
 * out again, and ISA-L's CRC-32 runs over every frame on both sides. They differ in their wire.
 */
#ifndef UROCE_BENCH_MEASURE_BARE_H
#define UROCE_BENCH_MEASURE_BARE_H

#include "bench/measure/side.h"
#include "common/pattern.h"

#define BARE_BURST 32
#define BARE_HEADER_LEN 54 /* with the CRC, the 58 bytes of a WRITE Middle */

struct bare {
	struct side *side;
	/*
	 * Both take each payload from, or put it at, `fixed`; or if that is NULL, the next place.
	 */
	void (*send)(struct bare *bare, const uint8_t *fixed, uint16_t count);
	uint16_t (*receive)(struct bare *bare, uint8_t *fixed);
	uint32_t payload_len;
	uint8_t *buffer;
	size_t offset;
};

static inline uint8_t *
bare_next_payload(struct bare *bare)
{
	if (bare->offset + bare->payload_len > WORKING_SET_BYTES)
		bare->offset = 0;
	bare->offset += bare->payload_len;
	return bare->buffer + bare->offset - bare->payload_len;
}

/* Runs the side's workload. The caller has set the first three members, and its wire is up. */
void bare_run(struct bare *bare);

#endif
