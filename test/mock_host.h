/* SPDX-License-Identifier: BSD-3-Clause */

/* A context's host whose arenas come from the heap, and whose sockets only count. */

#ifndef UROCE_TEST_MOCK_HOST_H
#define UROCE_TEST_MOCK_HOST_H

#include "device/arena.h"

struct mock_host {
	struct uroce_process host;
	struct uroce_arenas arenas;
	uint64_t open_bytes; /* of arenas */
	unsigned int open_sockets;
	unsigned int signals; /* bytes sent on any socket */
};

extern struct mock_host mock;

void mock_host_start(uint64_t max_ring_bytes);
/* Every ring and socket must have been given back. */
void mock_host_stop(void);

#endif
