/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeps Valgrind's memcheck quiet about what the device does. It does not see the daemon write the
 * program's memory, so a buffer is declared initialised when the daemon is given it. It does see an
 * engine that is in the program, and so knows exactly which bytes have arrived.
 */

#ifndef UROCE_VERBS_MEMCHECK_H
#define UROCE_VERBS_MEMCHECK_H

#include "queue/ring.h"

/* Whether the program runs under memcheck. It is set before main(). */
extern bool uroce_has_memcheck __attribute__((visibility("hidden")));

/* Declares bytes initialised. Those that the program has freed stay freed. */
void uroce_memcheck_define(const void *bytes, size_t len);

/* The same for the buffers that will be written, of the entries that are not published yet. */
void uroce_memcheck_define_sends(const struct uroce_ring *sq);
void uroce_memcheck_define_receives(const struct uroce_ring *rq);

/* Nothing that this thread does is reported between these. A NIC may send uninitialised bytes. */
void uroce_memcheck_mute(void);
void uroce_memcheck_unmute(void);

#endif
