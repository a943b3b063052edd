/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The engine in a program: one lane of the daemon's device, which all of the process's contexts
 * share. The program's own calls run it, and a progress thread does when they do not. On RoCE its
 * frames pass through shared memory, and on iWARP its bytes pass through TCP.
 *
 *   engine.c    its start and end, with fork() and exit()
 *   context.c   a context on it, and its commands
 *   lane.c      the lock, and passes
 *   calls.c     the passes that posting and polling make
 *   progress.c  the progress thread
 *   control.c   the control thread, which takes the daemon's notices
 *   watch.c     counters, reports and captures, for the daemon
 */
#ifndef UROCE_PROGRAM_ENGINE_H
#define UROCE_PROGRAM_ENGINE_H

#include <pthread.h>
#include <semaphore.h>

#include "loop/clock.h"
#include "program/guard.h"
#include "program/protocol.h"
#include "shm/wire_ops.h"
#include "tcp/tcp.h"
#include "verbs/descriptor.h"
#include "verbs/ipc.h"

#define UROCE_THREAD_PREFIX "uroce-"

/* The calls of a program that may be its last before it spins on its own memory. */
enum uroce_last_call {
	UROCE_CALLED_NOTHING,
	UROCE_CALLED_POST,
	UROCE_CALLED_POLL, /* one that returned completions */
};

struct uroce_program {
	/* Whoever holds this runs the lane, and owns all that is below unless it is atomic. */
	pthread_mutex_t lock;
	_Atomic unsigned int lock_waiters; /* nobody tries for the lock while these wait */
	atomic_bool pass_wanted;	   /* by a thread that found the lock taken */
	atomic_bool is_dead;		   /* the daemon has gone, or this is a child of fork() */
	atomic_bool stopping;

	/* What the program is doing: see calls.c. */
	_Atomic uint32_t polls;
	_Atomic uint32_t polls_left_armed; /* not 0 while it seems to wait for events */
	_Atomic uint8_t last_call;	   /* enum uroce_last_call */
	_Atomic uint8_t lingers_after;	   /* likewise */
	atomic_bool has_deferred;	   /* a post has left its doorbell for the next poll */
	atomic_bool waits_in_call;	   /* for events, in ibv_get_cq_event() */
	uint8_t linger_credit;
	uint8_t vain_polls;    /* since the latest pass that had work, or the latest yield */
	uint8_t watched_posts; /* how many more are to wait until their frames are taken */
	uint8_t quick_posts;   /* in a row, with no poll between */
	uint64_t posted_ns;    /* when the latest post ended */
	uint8_t deferrals;     /* since the latest ban on them */
	uint64_t ban_ns, no_deferring_until_ns;
	uint64_t called_ns;
	uint64_t writes_at_post;

	/* What the progress thread is doing. */
	uint64_t thread_wakes_ns; /* when it will next make a pass by itself; 0 while it runs */
	bool thread_sleeps;	  /* and does not merely stand by */

	struct uroce_lane *lane;
	struct uroce_device *device;
	struct uroce_guard *guard;
	const struct uroce_device_page *device_page;
	struct uroce_shm_signal *signals;
	uint32_t settings_version;
	struct uroce_lane_settings settings;
	struct uroce_shm_loop shm;
	struct uroce_tcp *tcp; /* on iWARP, where `shm` stays idle; else NULL */

	struct uroce_lane_page *page;
	struct uroce_capture capture;
	struct uroce_shm_producer capture_ring;
	uint32_t capture_missed;

	struct uroce_qpn_blocks qpn_blocks;
	struct uroce_resources resources;
	struct uroce_quota quota; /* has no limits, and only says whether the user is an operator */
	bool wants_multicast;
	LIST_HEAD(, uroce_program_socket) event_sockets;

	/* These are not under `lock`. */
	struct uroce_descriptor socket, daemon_wake;
	struct uroce_descriptor spare; /* closed for a moment, so that a notice's descriptor fits */
	pthread_mutex_t request_lock; /* held from a request to its reply. It comes before `lock` */
	sem_t replied;
	uint32_t reply;
	pthread_t progress_thread, control_thread;
	bool has_progress_thread, has_control_thread;

	/* Under the lock of the list of engines. */
	LIST_ENTRY(uroce_program) link;
	struct uroce_device_offer offer; /* of the device that it is a lane of */
	unsigned int users;
	bool is_inherited;
};

/* An event queue's socket. The program's side of the queue closes it. */
struct uroce_program_socket {
	LIST_ENTRY(uroce_program_socket) link;
	const struct uroce_process *process;
	struct uroce_descriptor descriptor;
};

static inline uint64_t
uroce_program_now(void)
{
	return uroce_system_ns(CLOCK_MONOTONIC);
}

static inline struct uroce_shm_signal *
uroce_program_signal(const struct uroce_program *engine)
{
	return &engine->signals[engine->shm.wire.id];
}

/* engine.c */

/* The process's engine for that device, which is made on first use. NULL, with a reason. */
struct uroce_program *uroce_program_get(const struct uroce_device_offer *offer);
void uroce_program_put(struct uroce_program *engine);

/* lane.c */

/* Waits for the lane. */
void uroce_program_lock(struct uroce_program *engine);
bool uroce_program_try_lock(struct uroce_program *engine);
/* If this returns false, the thread that has the lane will take the doorbells before it leaves. */
bool uroce_program_lock_or_ask(struct uroce_program *engine);
/* Also makes any pass that another thread has asked for, and leaves the rest to the thread. */
void uroce_program_unlock(struct uroce_program *engine);
/* With the lock: one pass, and then the ACKs for what it has received. Returns the work done. */
unsigned int uroce_program_pass(struct uroce_program *engine);
/* With the lock: takes doorbells, and sends a few bursts. */
void uroce_program_send(struct uroce_program *engine, uint64_t now_ns);
/* Has the progress thread make a pass. */
void uroce_program_wake(struct uroce_program *engine);
/* With the lock: when a pass is next needed, if nothing arrives. */
uint64_t uroce_program_deadline(const struct uroce_program *engine);
/* A thread that spins calls this when it has found nothing to do. Returns the time lost by it. */
uint64_t uroce_program_yield(uint64_t now_ns);
/* This thread has woken another, which may need its CPU. It will yield as soon as it is idle. */
void uroce_program_expect_wakeup(void);

/* calls.c */

/* With the lock: the progress thread is about to make a pass. */
void uroce_program_note_thread(struct uroce_program *engine);
/* With the lock: the progress thread has placed a WRITE. */
void uroce_program_note_write(struct uroce_program *engine);

/* What the data path calls. The second returns whether to look at the CQ again. */
void uroce_program_posted(struct uroce_program *engine);
bool uroce_program_polled_nothing(struct uroce_program *engine);
void uroce_program_polled(struct uroce_program *engine);
void uroce_program_armed(struct uroce_program *engine);
/* Makes passes for a short while, or until `*count` is not `value`. */
void uroce_program_await(struct uroce_program *engine, const _Atomic uint32_t *count,
			 uint32_t value);

/* progress.c */

void *uroce_program_run_progress(void *arg);

/* control.c */

extern const struct uroce_shm_hooks uroce_program_hooks;

void *uroce_program_run_control(void *arg);
/* Maps a memfd of the daemon's, which a child of fork() will not have. NULL if it fails. */
void *uroce_program_map(int fd, size_t size, bool writable);
/* Has every wait on the socket end, as if the device had closed an end of its own. */
void uroce_program_end_socket(const struct uroce_program_socket *socket);
void uroce_program_open_spare(struct uroce_program *engine);
/* Sends a request that has no reply. It never waits, and returns whether it was sent. */
bool uroce_program_tell(struct uroce_program *engine, const struct uroce_lane_request *request);
/* With `request_lock` and not `lock`: sends a request, and returns its reply's value, or 0. */
uint32_t uroce_program_ask(struct uroce_program *engine, enum uroce_request_op op, uint32_t value);

/* watch.c */

void uroce_program_watch_init(struct uroce_program *engine);
/* These two need the lock. */
void uroce_program_apply_settings(struct uroce_program *engine);
void uroce_program_publish_counters(struct uroce_program *engine);
/* This takes it. */
void uroce_program_report(struct uroce_program *engine, uint32_t serial);

#endif
