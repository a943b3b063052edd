/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Running the lane, from whichever thread: taking it, making passes, and giving it up so that
 * nothing is left undone.
 */
#include <sched.h>

#include "program/engine.h"
#include "verbs/memcheck.h"

/* A post sends at most this many bursts. Polls or the progress thread send the rest. */
#define BURSTS_IN_A_POST 8
#define TURNS_FOR_OTHERS 2
/* The progress thread is woken if it would otherwise be later than this for a timer. */
#define TIMER_SLACK_NS (2 * UROCE_MS)

/*
 * A yield that takes this many times as long as the quickest has run another thread. If not, the
 * next can wait.
 */
#define BUSY_YIELD_TIMES 3
#define SLOWEST_QUICK_YIELD_NS 1500
#define YIELD_EVERY_NS (10 * UROCE_US)

static _Thread_local struct {
	uint64_t quickest_yield_ns;
	uint64_t next_yield_ns; /* 0 if the thread has had work since it last looked */
	bool shares_cpu;
	bool is_admitted;
} self = {SLOWEST_QUICK_YIELD_NS};

uint64_t
uroce_program_yield(uint64_t now_ns)
{
	uint64_t after_ns;

	if (self.next_yield_ns == 0)
		self.next_yield_ns = now_ns + YIELD_EVERY_NS;
	if (!self.shares_cpu && now_ns < self.next_yield_ns)
		return 0;
	now_ns = uroce_program_now();
	sched_yield();
	after_ns = uroce_program_now();
	self.quickest_yield_ns = UROCE_MIN(self.quickest_yield_ns, after_ns - now_ns);
	self.shares_cpu = after_ns - now_ns > BUSY_YIELD_TIMES * self.quickest_yield_ns;
	self.next_yield_ns = after_ns + YIELD_EVERY_NS;
	return after_ns - now_ns;
}

void
uroce_program_expect_wakeup(void)
{
	self.shares_cpu = true;
}

static void
set_running(struct uroce_program *engine, bool is_running)
{
	atomic_store_explicit(&uroce_program_signal(engine)->is_running, is_running,
			      memory_order_relaxed);
}

static void
enter(struct uroce_program *engine)
{
	set_running(engine, true);
	engine->shm.wire.shares_cpu = self.shares_cpu;
	if (uroce_unlikely(!self.is_admitted)) {
		uroce_guard_admit_thread();
		self.is_admitted = true;
	}
	uroce_guard_hide_copies();
	if (uroce_unlikely(uroce_has_memcheck))
		uroce_memcheck_mute();
}

void
uroce_program_lock(struct uroce_program *engine)
{
	engine->lock_waiters++;
	pthread_mutex_lock(&engine->lock);
	engine->lock_waiters--;
	enter(engine);
}

bool
uroce_program_try_lock(struct uroce_program *engine)
{
	if (engine->lock_waiters != 0 || pthread_mutex_trylock(&engine->lock) != 0)
		return false;
	enter(engine);
	return true;
}

/* Returns false if the lane must not run. */
static bool
prepare_pass(struct uroce_program *engine)
{
	if (uroce_unlikely(atomic_load_explicit(&engine->device_page->settings_version,
						memory_order_relaxed) != engine->settings_version))
		uroce_program_apply_settings(engine);
	atomic_store_explicit(&engine->has_deferred, false, memory_order_relaxed);
	return !atomic_load_explicit(&engine->is_dead, memory_order_relaxed);
}

static unsigned int
send_burst(struct uroce_program *engine, uint64_t now_ns)
{
	return engine->tcp != NULL ? uroce_tcp_send(engine->tcp, now_ns)
				   : uroce_shm_loop_send(&engine->shm, now_ns);
}

unsigned int
uroce_program_pass(struct uroce_program *engine)
{
	uint64_t now_ns = uroce_program_now();
	unsigned int work;

	if (!prepare_pass(engine))
		return 0;
	work = engine->tcp != NULL ? uroce_tcp_pass(engine->tcp, now_ns)
				   : uroce_shm_loop_pass(&engine->shm, now_ns);
	if (work == 0)
		return 0;
	self.next_yield_ns = 0;
	/* The program may act on what has arrived by exiting, or by never calling again. */
	if (engine->lane->core.sched.responders != 0)
		work += uroce_shm_loop_send(&engine->shm, now_ns);
	return work;
}

void
uroce_program_send(struct uroce_program *engine, uint64_t now_ns)
{
	unsigned int bursts = 0;

	if (!prepare_pass(engine))
		return;
	do
		send_burst(engine, bursts == 0 ? now_ns : uroce_program_now());
	while (uroce_lane_has_output(engine->lane) && ++bursts < BURSTS_IN_A_POST);
}

uint64_t
uroce_program_deadline(const struct uroce_program *engine)
{
	uint64_t lane_ns, wire_ns = uroce_shm_deadline(&engine->shm.wire);

	if (engine->is_dead)
		return UROCE_NEVER;
	if (engine->has_deferred || uroce_loop_has_unsent(&engine->shm.loop) ||
	    engine->shm.loop.impairment.reordered != NULL)
		return 0;
	if (engine->tcp != NULL)
		return uroce_tcp_deadline(engine->tcp);
	lane_ns = uroce_lane_deadline(engine->lane);
	return UROCE_MIN(lane_ns, wire_ns);
}

/* Whether the progress thread must be woken for what this thread leaves undone. */
static bool
needs_thread(struct uroce_program *engine)
{
	bool is_armed = atomic_load_explicit(&engine->polls_left_armed, memory_order_relaxed) != 0;
	uint64_t due_ns;

	if (engine->thread_wakes_ns == 0 || (!engine->thread_sleeps && !is_armed))
		return false;
	if (!engine->thread_sleeps ||
	    (engine->tcp == NULL && !uroce_shm_is_listening(&engine->shm.wire) &&
	     !uroce_shm_listen(&engine->shm.wire)))
		return true;
	due_ns = uroce_program_deadline(engine);
	return due_ns == 0 || due_ns < engine->thread_wakes_ns - TIMER_SLACK_NS;
}

/* Other threads may have left any number of doorbells, and a pass takes only so many. */
static void
send_for_others(struct uroce_program *engine)
{
	unsigned int bursts = 0;

	if (!atomic_exchange(&engine->pass_wanted, false) || !prepare_pass(engine))
		return;
	while (bursts < BURSTS_IN_A_POST && send_burst(engine, uroce_program_now()) != 0)
		bursts++;
	atomic_store_explicit(&engine->has_deferred, bursts == BURSTS_IN_A_POST,
			      memory_order_relaxed);
}

/* Returns whether the progress thread must be woken. */
static bool
unlock_once(struct uroce_program *engine)
{
	bool wakes;

	if (uroce_unlikely(atomic_load_explicit(&engine->pass_wanted, memory_order_relaxed)))
		send_for_others(engine);
	/* 'uroce run' asks whether there was traffic, even if the program then ends by _exit(). */
	if (uroce_unlikely(engine->page->counters.tx_packets == 0) &&
	    engine->lane->core.counters.tx_packets != 0)
		uroce_program_publish_counters(engine);
	wakes = needs_thread(engine);
	if (uroce_unlikely(wakes))
		engine->thread_wakes_ns = 0;
	engine->shm.loop.asleep_until_ns = engine->thread_wakes_ns;
	if (uroce_unlikely(uroce_has_memcheck))
		uroce_memcheck_unmute();
	uroce_guard_show_copies();
	set_running(engine, false);
	pthread_mutex_unlock(&engine->lock);
	/* Pairs with the fence in uroce_program_lock_or_ask(): we see its request, or it locks. */
	atomic_thread_fence(memory_order_seq_cst);
	return wakes;
}

void
uroce_program_wake(struct uroce_program *engine)
{
	if (!uroce_shm_wake(uroce_program_signal(engine), UROCE_SHM_WAKE_URGENT) &&
	    engine->tcp != NULL)
		uroce_tcp_wake(engine->tcp);
}

void
uroce_program_unlock(struct uroce_program *engine)
{
	bool wakes = unlock_once(engine);

	for (int turns = 0;
	     uroce_unlikely(atomic_load_explicit(&engine->pass_wanted, memory_order_relaxed));
	     turns++) {
		/* This thread has its own work, so it does not serve the others for ever. */
		wakes |= turns == TURNS_FOR_OTHERS;
		if (turns == TURNS_FOR_OTHERS || !uroce_program_try_lock(engine))
			break;
		wakes |= unlock_once(engine);
	}
	if (uroce_unlikely(wakes))
		uroce_program_wake(engine);
}

bool
uroce_program_lock_or_ask(struct uroce_program *engine)
{
	if (uroce_likely(uroce_program_try_lock(engine)))
		return true;
	engine->pass_wanted = true;
	atomic_thread_fence(memory_order_seq_cst);
	return uroce_program_try_lock(engine);
}
