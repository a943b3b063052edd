/* SPDX-License-Identifier: BSD-3-Clause */

#include "cc/window.h"

/* Half of the smallest receive queue that a port has by default. */
#define SHARED_PACKETS 1024
#define UNLIMITED (INT32_C(1) << 30)
/* With fewer QPs waiting for their peers, their own windows and rates are enough. */
#define MANY_QPS 128
#define REOPEN_NS (10 * UROCE_MS)
#define IN_FORCE_NS UROCE_SECOND

void
uroce_window_shrink(struct uroce_cc_flow *flow, bool repeated)
{
	if (repeated)
		flow->window = UROCE_MIN_WINDOW;
	else if (flow->rate != 0)
		flow->window = UROCE_MAX(flow->window / 2, UROCE_MIN_WINDOW);
}

void
uroce_shared_window_on_loss(struct uroce_shared_window *window, uint32_t waiting_qps,
			    uint64_t now_ns)
{
	if (window->in_force || waiting_qps < MANY_QPS)
		return;
	*window = (struct uroce_shared_window){
		.until_ns = now_ns + IN_FORCE_NS, .room = SHARED_PACKETS, .in_force = true};
}

void
uroce_shared_window_on_sent(struct uroce_shared_window *window, int32_t packets, uint64_t now_ns)
{
	window->room -= packets;
	if (window->room <= 0) {
		window->reopen_ns = now_ns + REOPEN_NS;
		window->until_ns = now_ns + IN_FORCE_NS;
	}
}

void
uroce_shared_window_on_ack(struct uroce_shared_window *window, uint32_t packets, uint64_t now_ns)
{
	window->room = UROCE_MIN(window->room + (int32_t)packets, SHARED_PACKETS);
	window->reopen_ns = window->room <= 0 ? now_ns + REOPEN_NS : 0;
	window->was_acked = true;
}

void
uroce_shared_window_on_time(struct uroce_shared_window *window, uint64_t now_ns)
{
	if (!uroce_shared_window_is_full(window)) {
		window->in_force = now_ns < window->until_ns;
	} else if (now_ns >= window->reopen_ns) {
		/* If no peer answers at all, the window would only delay the QPs' failures. */
		window->room = window->was_acked ? SHARED_PACKETS : UNLIMITED;
		window->reopen_ns = 0;
		window->was_acked = false;
	}
}
