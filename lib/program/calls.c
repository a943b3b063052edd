/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The passes that a program's own calls make. A post sends its request, and the poll of an empty CQ
 * receives. Neither ever waits for the lane: if another thread has it, that one does the work.
 */
#include "program/engine.h"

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
/* A program may poll several CQs in turn, and must get round them all before it yields its CPU. */
#define POLLS_BEFORE_YIELDING 6

/*
 * A program that spins on its own memory calls nothing, so the WRITE that it waits for must wake
 * the progress thread. If that happens soon after a call, the same kind of call next lingers: it
 * makes passes until a WRITE comes. Each success earns a credit, and each failure spends one.
 */
#define SOON_AFTER_A_CALL_NS (200 * UROCE_US)
#define LINGER_NS (8 * UROCE_US)
#define MAX_LINGER_CREDIT 16
#define FIRST_LINGER_CREDIT 2

/*
 * If a program makes no call after a post, nobody soon notices that its peer has stopped polling
 * too. Once that has happened, each post waits a moment for its frames to be taken, and otherwise
 * wakes the peer itself. That ends after this many posts in a row have not had to.
 */
#define WATCHED_POSTS 16
#define WATCH_NS (3 * UROCE_US)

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
		if (lane->now_ns >= until_ns || engine->is_dead) {
			if (--engine->linger_credit == 0)
				engine->lingers_after = UROCE_CALLED_NOTHING;
			return;
		}
		uroce_program_yield(lane->now_ns);
	}
	engine->linger_credit += engine->linger_credit < MAX_LINGER_CREDIT;
}

static uroce_cold void
see_frames_taken(struct uroce_program *engine)
{
	struct uroce_shm_wire *wire = &engine->shm.wire;
	uint64_t until_ns = uroce_program_now() + WATCH_NS;

	engine->watched_posts = (wire->was_overdue ? WATCHED_POSTS : engine->watched_posts) - 1;
	wire->was_overdue = false;
	while (!uroce_shm_is_all_taken(wire)) {
		if (uroce_program_now() > until_ns) {
			uroce_shm_wake_untaken(wire);
			engine->watched_posts = WATCHED_POSTS;
		}
	}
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
	uroce_program_send(engine, now_ns);
	if (uroce_unlikely(engine->watched_posts != 0 || engine->shm.wire.was_overdue))
		see_frames_taken(engine);
	engine->quick_posts += engine->quick_posts < QUICK_POSTS;
	if (engine->quick_posts > 1)
		engine->posted_ns = uroce_program_now();
}

void
uroce_program_posted(struct uroce_program *engine)
{
	if (!uroce_program_lock_or_ask(engine))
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
	bool worked, yields;
	uint64_t now_ns;

	count_empty_poll(engine);
	if (!uroce_program_try_lock(engine)) {
		uroce_program_yield(uroce_program_now());
		return false;
	}
	worked = uroce_program_pass(engine) != 0;
	engine->called_ns = now_ns = engine->lane->core.now_ns;
	engine->quick_posts = 0;
	engine->vain_polls = worked ? 0 : (engine->vain_polls + 1) % POLLS_BEFORE_YIELDING;
	yields = !worked && engine->vain_polls == 0 && engine->polls_left_armed == 0;
	uroce_program_unlock(engine);
	if (yields)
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
		uroce_program_send(engine, uroce_program_now());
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
	    uroce_program_lock_or_ask(engine))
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
