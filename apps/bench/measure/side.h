/* SPDX-License-Identifier: BSD-3-Clause */

/* The two processes of a measurement, and the socket on which they agree on things. */

#ifndef UROCE_MEASURE_PAIR_H
#define UROCE_MEASURE_PAIR_H

#include <sched.h>
#include <signal.h>
#include <stddef.h>

#include "base/error.h"
#include "bench/measure/measure.h"

enum role {
	END_CLIENT,
	END_SERVER,
};

#define END_PATIENCE_SECONDS 30
#define PAIR_PORT_SIZE 32

/* What stands in for the socket, between ends that were started apart. */
struct end_link {
	void (*send)(const void *bytes, size_t len);
	void (*receive)(void *bytes, size_t len);
	bool (*has_message)(void);
};

struct end {
	const struct end_link *link; /* or NULL */
	enum role role;
	const struct workload *load;
	struct outcome *outcome; /* `verified` starts true; only one end counts `messages` */
	int socket;
	bool shares_cpu;
	char port[PAIR_PORT_SIZE]; /* the memif port that joins the two */
};

/* An end's whole life. It calls end_fail() if it cannot go on. */
typedef void end_fn(struct end *end);
end_fn rdma_end, bare_end, tcp_end, solo_end, copy_end, kv_end, memcached_end;

/*
 * Runs `run` in two children, each on a core of its own if there are two. If either fails or dies,
 * or this process is told to stop, both are killed. Returns 0, or an errno with a reason.
 */
int pair_run(end_fn *run, const struct workload *load, struct outcome outcomes[2]);

/* The first allowed CPU, and the next on another core; failing that a sibling, or the same. */
void pair_choose_cpus(int cpus[2]);
/* A memif port that no other pair has. */
void pair_name_port(char port[PAIR_PORT_SIZE]);

_Noreturn uroce_printf(1) void end_fail(const char *format, ...);

/* Fails with the latest reason, unless `ok`. */
static inline void
end_require(bool ok, const char *doing)
{
	if (uroce_unlikely(!ok))
		end_fail("cannot %s: %s", doing, uroce_last_error());
}

/* Zeroed, and already in memory. It lasts as long as the process. */
void *end_alloc(size_t size);

/* Both block until all of it has passed. */
void end_send(struct end *end, const void *bytes, size_t len);
void end_receive(struct end *end, void *bytes, size_t len);
/* Waits until the other end has called it too. */
void end_meet(struct end *end);

/* Waits until `is_up` says so at both ends. */
void end_await_link(struct end *end, bool (*is_up)(void *arg), void *arg);

/* Set by SIGIO, so that a polling loop needs no system call to watch the socket. */
extern volatile sig_atomic_t end_socket_stirred;
bool end_check_socket(const struct end *end);

static inline bool
end_has_message(const struct end *end)
{
	if (uroce_unlikely(end->link != NULL))
		return end->link->has_message();
	return uroce_unlikely(end_socket_stirred) && end_check_socket(end);
}

/* For a polling loop that found nothing to do. */
static inline void
end_idle(const struct end *end)
{
	if (uroce_unlikely(end->shares_cpu))
		sched_yield();
}

#endif
