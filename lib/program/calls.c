/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The passes that a program's own calls make. A post sends its request, and the poll of an empty CQ
 * receives. Neither ever waits for the lane: if another thread has it, that one does the work.
 */
#include <sched.h>

#include "program/engine.h"

/* A post sends at most this many bursts. Polls or the progress thread send the rest. */
#define BURSTS_IN_A_POST 8
/*
 * A program that posts request after request will poll when it has finished, and a burst costs much
 * less than its packets one by one. So after this many posts in quick succession, the others are
 * deferred to that poll. If no poll comes, the progress thread sends them, and forbids deferring
 * for a while. That time doubles, unless deferring has often worked since it was last forbidden.
 */
#define QUICK_POSTS 4
#define QUICK_POST_NS UROCE_US
#define OFTEN_WORKED 32
#define SHORTEST_BAN_NS (250 * UROCE_US)
#define LONGEST_BAN_NS (4 * UROCE_SECOND)
#define DEFERRED_TOO_LONG_NS (50 * UROCE_US)
/* ibv_get_cq_event() runs the lane for this long before it sleeps. */
#define AWAIT_NS (50 * UROCE_US)
/* A program that arms a CQ is about to sleep, unless it then polls in vain this often. */
#define POLLS_AFTER_ARMING 64
/* The progress thread is woken if it would otherwise be later than this for a timer. */
#define TIMER_SLACK_NS (2 * UROCE_MS)

/*
 * A yield that takes this many times as long as the quickest has run another thread. If not, the
 * next can wait.
 */
#define BUSY_YIELD_TIMES 3
#define SLOWEST_QUICK_YIELD_NS 1500
#define YIELD_EVERY_NS (10 * UROCE_US)

/*
 * A program that spins on its own memory calls nothing, so the WRITE that it waits for must wake
 * the progress thread. If that happens soon after a call, the same kind of call next lingers: it
 * makes passes until a WRITE comes. Each success earns a credit, and each failure spends one.
 */
#define SOON_AFTER_A_CALL_NS (200 * UROCE_US)
#define LINGER_NS (8 * UROCE_US)
#define MAX_LINGER_CREDIT 16
#define FIRST_LINGER_CREDIT 2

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
enter(void)
{
	if (uroce_unlikely(!self.is_admitted)) {
		uroce_guard_admit_thread();
		self.is_admitted = true;
	}
	uroce_guard_hide_copies();
}

void
uroce_program_lock(struct uroce_program *engine)
{
	engine->lock_waiters++;
	pthread_mutex_lock(&engine->lock);
	engine->lock_waiters--;
	enter();
}

bool
uroce_program_try_lock(struct uroce_program *engine)
{
	if (engine->lock_waiters != 0 || pthread_mutex_trylock(&engine->lock) != 0)
		return false;
	enter();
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

unsigned int
uroce_program_pass(struct uroce_program *engine)
{
	uint64_t now_ns = uroce_program_now();
	unsigned int work = prepare_pass(engine) ? uroce_shm_loop_pass(&engine->shm, now_ns) : 0;

	if (work == 0)
		return 0;
	self.next_yield_ns = 0;
	/* The program may act on what has arrived by exiting, or by never calling again. */
	if (engine->lane->core.sched.responders != 0)
		work += uroce_shm_loop_send(&engine->shm, now_ns);
	return work;
}

static void
send_posted(struct uroce_program *engine, uint64_t now_ns)
{
	unsigned int bursts = 0;

	if (!prepare_pass(engine))
		return;
	do
		uroce_shm_loop_send(&engine->shm, bursts == 0 ? now_ns : uroce_program_now());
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
	    (!uroce_shm_is_listening(&engine->shm.wire) && !uroce_shm_listen(&engine->shm.wire)))
		return true;
	due_ns = uroce_program_deadline(engine);
	return due_ns == 0 || due_ns < engine->thread_wakes_ns - TIMER_SLACK_NS;
}

void
uroce_program_unlock(struct uroce_program *engine)
{
	bool wakes = false;

	do {
		if (uroce_unlikely(
			    atomic_load_explicit(&engine->pass_wanted, memory_order_relaxed)) &&
		    atomic_exchange(&engine->pass_wanted, false))
			send_posted(engine, uroce_program_now());
		if (uroce_unlikely(needs_thread(engine))) {
			engine->thread_wakes_ns = 0;
			wakes = true;
		}
		uroce_guard_show_copies();
		pthread_mutex_unlock(&engine->lock);
		/*
		 * Pairs with the fence in lock_or_ask(): we see its request, or it gets the lock.
		 */
		atomic_thread_fence(memory_order_seq_cst);
	} while (uroce_unlikely(atomic_load_explicit(&engine->pass_wanted, memory_order_relaxed)) &&
		 uroce_program_try_lock(engine));
	if (wakes)
		uroce_shm_wake(uroce_program_signal(engine), UROCE_SHM_WAKE_URGENT);
}

/* If this returns false, the thread that has the lane will take the doorbells before it leaves. */
static bool
lock_or_ask(struct uroce_program *engine)
{
	if (uroce_likely(uroce_program_try_lock(engine)))
		return true;
	engine->pass_wanted = true;
	atomic_thread_fence(memory_order_seq_cst);
	return uroce_program_try_lock(engine);
}

void
uroce_program_note_thread(struct uroce_program *engine)
{
	uint64_t now_ns = engine->has_deferred ? uroce_program_now() : 0;

	if (now_ns <= engine->called_ns + DEFERRED_TOO_LONG_NS)
		return;
	engine->ban_ns = engine->deferrals >= OFTEN_WORKED ? 0 : 2 * engine->ban_ns;
	engine->ban_ns = UROCE_MIN(UROCE_MAX(engine->ban_ns, SHORTEST_BAN_NS), LONGEST_BAN_NS);
	engine->no_deferring_until_ns = now_ns + engine->ban_ns;
	engine->deferrals = 0;
}

void
uroce_program_note_write(struct uroce_program *engine)
{
	if (engine->lane->core.now_ns - engine->called_ns < SOON_AFTER_A_CALL_NS) {
		engine->lingers_after = engine->last_call;
		engine->linger_credit = UROCE_MAX(engine->linger_credit, FIRST_LINGER_CREDIT);
	}
}

/* These counts are only hints, so threads may lose each other's changes to them. */
static void
count_empty_poll(struct uroce_program *engine)
{
	uint32_t left = atomic_load_explicit(&engine->polls_left_armed, memory_order_relaxed);
	uint32_t polls = atomic_load_explicit(&engine->polls, memory_order_relaxed);

	if (left != 0)
		atomic_store_explicit(&engine->polls_left_armed, left - 1, memory_order_relaxed);
	else
		atomic_store_explicit(&engine->polls, polls + 1, memory_order_relaxed);
}

static void
linger(struct uroce_program *engine)
{
	const struct uroce_core_lane *lane = &engine->lane->core;
	uint64_t until_ns = uroce_program_now() + LINGER_NS;

	/* The WRITE may have come already, together with the completion. */
	if (lane->counters.rx_write_requests != engine->writes_at_post)
		return;
	count_empty_poll(engine);
	while (uroce_program_pass(engine),
	       lane->counters.rx_write_requests == engine->writes_at_post) {
		if (lane->now_ns >= until_ns) {
			if (--engine->linger_credit == 0)
				engine->lingers_after = UROCE_CALLED_NOTHING;
			return;
		}
		uroce_program_yield(lane->now_ns);
	}
	engine->linger_credit += engine->linger_credit < MAX_LINGER_CREDIT;
}

/* Only the first few posts in a row pay for reading the clock twice. */
static void
send_or_defer(struct uroce_program *engine)
{
	uint64_t now_ns = engine->called_ns = uroce_program_now();

	if (engine->quick_posts > 1 && now_ns - engine->posted_ns > QUICK_POST_NS)
		engine->quick_posts = 0;
	if (engine->quick_posts == QUICK_POSTS && !engine->thread_sleeps &&
	    engine->thread_wakes_ns != 0 && engine->polls_left_armed == 0 &&
	    now_ns > engine->no_deferring_until_ns) {
		engine->deferrals += !engine->has_deferred && engine->deferrals < OFTEN_WORKED;
		atomic_store_explicit(&engine->has_deferred, true, memory_order_relaxed);
		engine->posted_ns = now_ns;
		return;
	}
	send_posted(engine, now_ns);
	engine->quick_posts += engine->quick_posts < QUICK_POSTS;
	if (engine->quick_posts > 1)
		engine->posted_ns = uroce_program_now();
}

void
uroce_program_posted(struct uroce_program *engine)
{
	if (!lock_or_ask(engine))
		return;
	send_or_defer(engine);
	atomic_store_explicit(&engine->last_call, UROCE_CALLED_POST, memory_order_relaxed);
	engine->writes_at_post = engine->lane->core.counters.rx_write_requests;
	if (uroce_unlikely(engine->lingers_after == UROCE_CALLED_POST))
		linger(engine);
	uroce_program_unlock(engine);
}

bool
uroce_program_polled_nothing(struct uroce_program *engine)
{
	bool worked;
	uint64_t now_ns;

	count_empty_poll(engine);
	if (!uroce_program_try_lock(engine)) {
		uroce_program_yield(uroce_program_now());
		return false;
	}
	worked = uroce_program_pass(engine) != 0;
	engine->called_ns = now_ns = engine->lane->core.now_ns;
	engine->quick_posts = 0;
	uroce_program_unlock(engine);
	if (!worked && engine->polls_left_armed == 0)
		uroce_program_yield(now_ns);
	return worked;
}

void
uroce_program_polled(struct uroce_program *engine)
{
	atomic_store_explicit(&engine->last_call, UROCE_CALLED_POLL, memory_order_relaxed);
	if (uroce_likely(engine->lingers_after != UROCE_CALLED_POLL && !engine->has_deferred) ||
	    !uroce_program_try_lock(engine))
		return;
	if (engine->has_deferred)
		send_posted(engine, uroce_program_now());
	if (engine->lingers_after == UROCE_CALLED_POLL)
		linger(engine);
	uroce_program_unlock(engine);
}

/*
 * The program may be about to sleep, so a thread that stands by must listen. Unlocking sees to it.
 */
static void
hand_over(struct uroce_program *engine)
{
	if (atomic_exchange(&engine->polls_left_armed, POLLS_AFTER_ARMING) == 0 &&
	    lock_or_ask(engine))
		uroce_program_unlock(engine);
}

void
uroce_program_armed(struct uroce_program *engine)
{
	if (!engine->waits_in_call)
		hand_over(engine);
}

void
uroce_program_await(struct uroce_program *engine, const _Atomic uint32_t *count, uint32_t value)
{
	uint64_t until_ns = uroce_program_now() + AWAIT_NS;

	engine->polls_left_armed = 0;
	while (*count == value && !engine->is_dead && uroce_program_now() < until_ns)
		uroce_program_polled_nothing(engine);
	engine->waits_in_call = *count != value;
	if (!engine->waits_in_call)
		hand_over(engine);
}
