/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A measurement has two sides, a client and a server. Beside the traffic that is measured, they
 * have a control connection, over which they exchange addresses and wait for one another.
 */

#ifndef UROCE_MEASURE_SIDE_H
#define UROCE_MEASURE_SIDE_H

#include <sched.h>
#include <signal.h>
#include <stddef.h>

#include "bench/launcher.h"
#include "bench/measure/measure.h"

/* How long a side waits for the other on the control connection. */
#define SIDE_TIMEOUT_SECONDS 30

/* A control connection that is not a socket. Sides on different hosts use an RC QP. */
struct side_control {
	void (*send)(const void *bytes, size_t len);
	void (*receive)(void *bytes, size_t len);
	bool (*has_message)(void);
};

struct side {
	const struct side_control *control; /* NULL if the control connection is `socket` */
	enum role role;
	const struct workload *load;
	struct result *result; /* only one of the two sides counts `messages` */
	int socket;
	bool shares_cpu;
	const char *port; /* that joins the two sides */
	void *shared;	  /* for the bare ring: `bare_ring_bytes` that both sides have mapped */
};

/* Runs one side from start to finish. It calls launcher_fail() if it cannot go on. */
typedef void side_fn(struct side *side);
side_fn rdma_side, bare_port_side, bare_ring_side, tcp_side, single_core_side, copy_side, kv_side,
	memcached_side, nvme_side;

extern const size_t bare_ring_bytes;

/* Makes `socket` the control connection. Call it in the side's own process. */
void side_use_socket(struct side *side, int socket);

/* Unless `ok`, fails with "cannot DOING" and the latest error's reason. */
static inline void
side_require(bool ok, const char *doing)
{
	if (uroce_unlikely(!ok))
		launcher_fail("cannot %s: %s", doing, uroce_last_error());
}

/* The memory is zeroed and already paged in. It lasts as long as the process. */
void *side_alloc(size_t size);

/* These two block until all `len` bytes have passed over the control connection. */
void side_send(struct side *side, const void *bytes, size_t len);
void side_receive(struct side *side, void *bytes, size_t len);
/* Sends `ours`, and receives what the other side passes to the same call. */
void side_exchange(struct side *side, const void *ours, void *theirs, size_t len);
/* Waits until the other side has called it too. */
void side_barrier(struct side *side);

/* Waits until `is_up` returns true on both sides. */
void side_await_link(struct side *side, bool (*is_up)(void *arg), void *arg);

/* SIGIO sets this, so that a polling loop needs no system call while the socket is quiet. */
extern volatile sig_atomic_t side_socket_signalled;
/* Asks the kernel whether the socket has something to read. */
bool side_check_socket(const struct side *side);

/* Whether side_receive() would find something. It is cheap enough for a polling loop. */
static inline bool
side_has_message(const struct side *side)
{
	if (uroce_unlikely(side->control != NULL))
		return side->control->has_message();
	return uroce_unlikely(side_socket_signalled) && side_check_socket(side);
}

/* A polling loop calls this when it has found nothing to do. */
static inline void
side_idle(const struct side *side)
{
	if (uroce_unlikely(side->shares_cpu))
		sched_yield();
}

#endif
