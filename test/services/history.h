/* SPDX-License-Identifier: BSD-3-Clause */

/* Whether what clients saw of one key could have happened one operation at a time. */

#ifndef UROCE_TEST_SERVICES_HISTORY_H
#define UROCE_TEST_SERVICES_HISTORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HISTORY_ABSENT 0
#define HISTORY_MOST_AT_ONCE 32

enum event_kind {
	EVENT_GET,
	EVENT_PUT,
	EVENT_DELETE,
	EVENT_SWAP,
};

/* Every value is written once. Times are ticks of one counter, so no two are the same. */
struct event {
	enum event_kind kind;
	uint32_t seen;	  /* the value that a get returned, or that a swap expected */
	uint32_t written; /* by a put or a swap */
	bool succeeded;	  /* a delete or a swap */
	uint64_t start, end;
};

/* `events` are in the order of their starts. */
bool history_is_linearizable(const struct event *events, size_t count);

#endif
