/* SPDX-License-Identifier: BSD-3-Clause */

/* Writing pcapng: one Ethernet interface, with times in nanoseconds. The caller checks the stream.
 */

#ifndef UROCE_PCAPNG_H
#define UROCE_PCAPNG_H

#include <stdio.h>

#include "wire/packet.h"

#define PCAPNG_LEAST_SNAP 64

void pcapng_begin(FILE *out, uint32_t snap);
/* Writes the first `captured` bytes of the frame. */
void pcapng_add(FILE *out, uint64_t time_ns, const struct uroce_frame *frame, uint32_t captured,
		bool outbound);
/* Records how many frames the capture has left out. */
void pcapng_end(FILE *out, uint64_t time_ns, uint64_t missed);

#endif
