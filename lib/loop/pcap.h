/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Writing captured frames, as pcap or as pcapng. Either file has one interface, and times in
 * nanoseconds. With `is_infiniband` each frame is in an ERF record, which is how Wireshark reads
 * it. The caller checks the stream for errors.
 */

#ifndef UROCE_LOOP_PCAP_H
#define UROCE_LOOP_PCAP_H

#include <stdio.h>

#include "wire/packet.h"

#define PCAPNG_LEAST_SNAP 64

void uroce_pcap_begin(FILE *out, bool is_infiniband);
/* Writes the first `captured` bytes of the frame, which are all that need be there. */
void uroce_pcap_add(FILE *out, bool is_infiniband, uint64_t time_ns,
		    const struct uroce_frame *frame, uint32_t captured);

/* pcapng also has each frame's direction, and at its end the number of frames left out. */
void uroce_pcapng_begin(FILE *out, bool is_infiniband, uint32_t snap);
void uroce_pcapng_add(FILE *out, bool is_infiniband, uint64_t time_ns,
		      const struct uroce_frame *frame, uint32_t captured, bool outbound);
void uroce_pcapng_end(FILE *out, uint64_t time_ns, uint64_t missed);

#endif
