/* SPDX-License-Identifier: BSD-3-Clause */

/* The two processes of a measurement, and the socket on which they agree on things. */

#ifndef UROCE_MEASURE_SIDE_H
#define UROCE_MEASURE_SIDE_H

#include <sched.h>
#include <signal.h>
#include <stddef.h>

#include "base/error.h"
#include "bench/measure/measure.h"

enum role {
	SIDE_CLIENT,
	SIDE_SERVER,
};

#define SIDE_TIMEOUT_SECONDS 30
#define PAIR_PORT_SIZE 32

/* What stands in for the socket, between ends that were started apart. */
struct side_control {
	void (*send)(const void *bytes, size_t len);
	void (*receive)(void *bytes, size_t len);
	bool (*has_message)(void);
};

struct side {
	const struct side_control *link; /* or NULL */
	enum role role;
	const struct workload *load;
	struct result *result; /* `verified` starts true; only one end counts `messages` */
	int socket;
	bool shares_cpu;
	char port[PAIR_PORT_SIZE]; /* the memif port that joins the two */
};

/* An end's whole life. It calls side_fail() if it cannot go on. */
typedef void side_fn(struct side *side);
side_fn rdma_side, bare_side, tcp_side, single_core_side, copy_side, kv_side, memcached_side;

/*
 * Runs `run` in two children, each on a core of its own if there are two. If either fails or dies,
 * or this process is told to stop, both are killed. Returns 0, or an errno with a reason.
 */
int pair_run(side_fn *run, const struct workload *load, struct result results[2]);

/* The first allowed CPU, and the next on another core; failing that a sibling, or the same. */
void pair_choose_cpus(int cpus[2]);
/* A memif port that no other pair has. */
void pair_name_port(char port[PAIR_PORT_SIZE]);

_Noreturn uroce_printf(1) void side_fail(const char *format, ...);

/* Fails with the latest reason, unless `ok`. */
static inline void
side_require(bool ok, const char *doing)
{
	if (uroce_unlikely(!ok))
		side_fail("cannot %s: %s", doing, uroce_last_error());
}

/* Zeroed, and already in memory. It lasts as long as the process. */
void *side_alloc(size_t size);

/* Both block until all of it has passed. */
void side_send(struct side *side, const void *bytes, size_t len);
void side_receive(struct side *side, void *bytes, size_t len);
/* Waits until the other end has called it too. */
void side_barrier(struct side *side);

/* Waits until `is_up` says so at both ends. */
void side_await_link(struct side *side, bool (*is_up)(void *arg), void *arg);

/* Set by SIGIO, so that a polling loop needs no system call to watch the socket. */
extern volatile sig_atomic_t side_socket_signalled;
bool side_check_socket(const struct side *side);

static inline bool
side_has_message(const struct side *side)
{
	if (uroce_unlikely(side->link != NULL))
		return side->link->has_message();
	return uroce_unlikely(side_socket_signalled) && side_check_socket(side);
}

/* For a polling loop that found nothing to do. */
static inline void
side_idle(const struct side *side)
{
	if (uroce_unlikely(side->shares_cpu))
		sched_yield();
}

#endif
