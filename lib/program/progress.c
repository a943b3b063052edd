/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The progress thread runs the lane when the program does not. It is in one of three states:
 *
 *   standing by  The program is polling. The thread only looks once a millisecond, or when a peer
 *                finds that its frames are not being taken.
 *   running      It makes passes, and spins for a while after the last one that had work.
 *   asleep       Every peer has been asked to signal it. On iWARP, it waits for the sockets.
 */
#include "program/engine.h"

#define STANDBY_NS UROCE_MS
#define SPIN_NS (100 * UROCE_US)
/*
 * A program that spins on memory keeps a shared CPU for a whole time slice, and only a thread that
 * wakes from sleep can take it back. So after a yield as long as the first, the thread does not
 * spin for the second.
 */
#define SLOW_YIELD_NS (300 * UROCE_US)
#define NO_SPINNING_NS (100 * UROCE_MS)
/* A sleep is no longer than the silence before it, so a busy program need not wake the thread. */
#define SHORTEST_SLEEP_NS (2 * UROCE_MS)
#define LONGEST_SLEEP_NS UROCE_SECOND
#define MAX_LOOKS_SKIPPED 3
#define PUBLISH_EVERY_NS (200 * UROCE_US)
#define TIDY_EVERY_NS (100 * UROCE_MS)

struct progress {
	struct uroce_program *engine;
	uint32_t polls; /* the program's, when we last looked */
	bool stands_by;
	unsigned int looks_skipped;
	uint64_t worked_ns, published_ns, tidied_ns, no_spinning_until_ns;
};

static bool
program_has_polled(struct progress *progress)
{
	const struct uroce_program *engine = progress->engine;
	uint32_t before = progress->polls;

	progress->polls = engine->polls;
	return progress->polls != before && engine->polls_left_armed == 0;
}

static void
do_chores(struct progress *progress, bool will_wait)
{
	struct uroce_program *engine = progress->engine;
	uint64_t now_ns = engine->lane->core.now_ns;

	if (will_wait || now_ns - progress->published_ns > PUBLISH_EVERY_NS) {
		uroce_program_publish_counters(engine);
		progress->published_ns = now_ns;
	}
	if (now_ns - progress->tidied_ns > TIDY_EVERY_NS) {
		uroce_guard_renew();
		uroce_shm_trim(&engine->shm.wire);
		progress->tidied_ns = now_ns;
	}
}

/* Gives up the lock, and waits. A wake-up from now on changes the signal's word from `expected`. */
static void
wait_until(struct progress *progress, uint32_t expected, bool sleeps, uint64_t until_ns)
{
	struct uroce_program *engine = progress->engine;

	do_chores(progress, true);
	progress->stands_by = !sleeps;
	engine->thread_sleeps = sleeps;
	engine->thread_wakes_ns = until_ns;
	uroce_program_unlock(engine);
	if (engine->stopping)
		return;
	if (sleeps && engine->tcp != NULL)
		uroce_tcp_wait(engine->tcp, until_ns, uroce_program_now());
	else
		uroce_shm_wait(uroce_program_signal(engine), expected,
			       UROCE_SHM_WAKE_URGENT | (sleeps ? UROCE_SHM_WAKE_SIGNAL : 0),
			       until_ns);
}

/* Gives up the lock. */
static void
sleep_if_idle(struct progress *progress)
{
	struct uroce_program *engine = progress->engine;
	uint32_t expected = uroce_program_signal(engine)->word;
	uint64_t now_ns = engine->lane->core.now_ns, until_ns = uroce_program_deadline(engine);
	uint64_t silence_ns = now_ns - UROCE_MAX(progress->worked_ns, engine->called_ns);

	until_ns = UROCE_MIN(until_ns, now_ns + UROCE_MIN(UROCE_MAX(silence_ns, SHORTEST_SLEEP_NS),
							  LONGEST_SLEEP_NS));
	if (until_ns > now_ns && (engine->tcp != NULL || uroce_shm_listen(&engine->shm.wire)))
		wait_until(progress, expected, true, until_ns);
	else
		uroce_program_unlock(engine);
}

/* Holds the lock on entry, and gives it up. */
static void
run_once(struct progress *progress)
{
	struct uroce_program *engine = progress->engine;
	const struct uroce_core_lane *lane = &engine->lane->core;
	uint64_t writes = lane->counters.rx_write_requests, now_ns;
	uint32_t expected = uroce_program_signal(engine)->word;
	bool worked;

	progress->stands_by = false;
	progress->looks_skipped = 0;
	engine->thread_wakes_ns = 0;
	uroce_program_note_thread(engine);
	worked = uroce_program_pass(engine) != 0;
	now_ns = lane->now_ns;
	if (worked)
		progress->worked_ns = now_ns;
	if (lane->counters.rx_write_requests != writes)
		uroce_program_note_write(engine);

	if (program_has_polled(progress)) {
		wait_until(progress, expected, false, now_ns + STANDBY_NS);
		return;
	}
	atomic_store_explicit(&engine->waits_in_call, false, memory_order_relaxed);
	if (!worked &&
	    (now_ns - progress->worked_ns > SPIN_NS || now_ns < progress->no_spinning_until_ns)) {
		sleep_if_idle(progress);
	} else {
		do_chores(progress, false);
		uroce_program_unlock(engine);
		if (!worked && uroce_program_yield(now_ns) > SLOW_YIELD_NS)
			progress->no_spinning_until_ns = now_ns + NO_SPINNING_NS;
	}
}

void *
uroce_program_run_progress(void *arg)
{
	struct uroce_program *engine = arg;
	struct progress progress = {engine, .worked_ns = uroce_program_now() - SPIN_NS};

	while (!engine->stopping && !engine->is_dead) {
		uint32_t expected = uroce_program_signal(engine)->word;

		if (uroce_program_try_lock(engine)) {
			run_once(&progress);
		} else if (progress.stands_by && progress.looks_skipped++ < MAX_LOOKS_SKIPPED &&
			   program_has_polled(&progress)) {
			/*
			 * The program is in a pass, and waiting for it would only interrupt it
			 * again.
			 */
			uroce_shm_wait(uroce_program_signal(engine), expected,
				       UROCE_SHM_WAKE_URGENT, uroce_program_now() + STANDBY_NS);
		} else {
			uroce_program_lock(engine);
			run_once(&progress);
		}
	}
	return NULL;
}
