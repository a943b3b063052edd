/* SPDX-License-Identifier: BSD-3-Clause */

/* Writing pcapng: one Ethernet interface, with times in nanoseconds. The caller checks the stream.
 */

#ifndef UROCE_PCAPNG_H
#define UROCE_PCAPNG_H

#include <stdio.h>

#include "engine/mirror.h"

void pcapng_begin(FILE *out, uint32_t snap);
void pcapng_add(FILE *out, const struct uroce_mirror_entry *frame);
/* Records how many frames the capture has left out. */
void pcapng_end(FILE *out, uint64_t time_ns, uint64_t missed);

#endif
