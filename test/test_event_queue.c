/* SPDX-License-Identifier: BSD-3-Clause */

/* The device's side of a queue of events, with the test as the program that reads it. */
#include <criterion/criterion.h>

#include "base/limits.h"
#include "device/event_queue.h"
#include "mock_host.h"

#define RING UROCE_EVENT_RING

TestSuite(event_queue, .timeout = 120);

static struct uroce_event_queue queue;
static struct uroce_ring reader;
static uint32_t posted, taken; /* each event's cookie is its number */

static void
open_queue(struct uroce_quota *quota)
{
	struct uroce_ring_place place;
	struct uroce_reply reply;

	mock_host_start(UINT64_MAX);
	mock.host.quota = quota;
	cr_assert_eq(uroce_event_queue_open(&queue, &mock.arenas, &place, &reply), 0);
	reader = uroce_ring_view(mock.arenas.bases[place.arena], &place);
}

static void
close_queue(void)
{
	uroce_event_queue_close(&queue, &mock.arenas);
	mock_host_stop();
}

/* Posts up to `count` events, and returns how many were accepted. */
static uint32_t
post(uint32_t count)
{
	uint32_t before = posted;

	while (posted - before < count &&
	       queue.handler.post(&queue.handler, &(struct uroce_event){.cookie = posted}))
		posted++;
	return posted - before;
}

/* Reads the next `count` events, which must be in order. */
static void
take(uint32_t count)
{
	for (; count > 0; count--, taken++) {
		const struct uroce_event *event;

		if (!uroce_ring_has_entry(&reader))
			uroce_event_queue_refill(&queue);
		cr_assert(uroce_ring_has_entry(&reader), "event %u is missing", taken);
		event = uroce_ring_entry(&reader, reader.index++);
		cr_assert_eq(event->cookie, taken, "event %u came for %u", event->cookie, taken);
		uroce_ring_release(&reader);
		uroce_events_count_out(&reader, 1);
	}
}

Test(event_queue, a_list_that_has_wrapped_keeps_its_order_when_it_grows)
{
	struct uroce_event_list list = {0};

	cr_assert(uroce_event_list_reserve(&list, 3) && list.capacity == 4);
	for (uint32_t cookie = 0; cookie < 7; cookie++) {
		if (list.count == list.capacity)
			uroce_event_list_pop(&list);
		*uroce_event_at(&list, list.count++) = (struct uroce_event){.cookie = cookie};
	}
	cr_assert(uroce_event_list_reserve(&list, 5) && list.capacity == 8 && list.count == 4);
	for (uint32_t cookie = 3; cookie < 7; cookie++)
		cr_assert_eq(uroce_event_list_pop(&list).cookie, cookie);
	uroce_event_list_free(&list);
}

Test(event_queue, events_keep_their_order_across_the_overflow_of_the_ring)
{
	open_queue(NULL);
	/* Each round makes room in the ring while older events wait outside it. */
	for (int round = 0; round < 5; round++) {
		cr_assert_eq(post(RING + 50), RING + 50);
		take(30);
		cr_assert_eq(reader.shared->unread, posted - taken);
	}
	take(posted - taken);
	uroce_event_queue_refill(&queue);
	cr_assert_not(uroce_ring_has_entry(&reader));
	close_queue();
}

Test(event_queue, the_socket_is_signalled_only_when_nothing_was_unread)
{
	open_queue(NULL);
	post(2 * RING);
	cr_assert_eq(mock.signals, 1);
	/* The ring is empty now, but the queue is not. */
	take(RING);
	post(1);
	cr_assert_eq(mock.signals, 1);
	take(RING + 1);
	post(1);
	cr_assert_eq(mock.signals, 2);
	close_queue();
}

Test(event_queue, an_event_past_the_limit_is_refused_until_one_is_read)
{
	const uint32_t limit = RING + UROCE_MAX_UNREAD_EVENTS;

	open_queue(NULL);
	cr_assert_eq(post(limit + 1), limit);
	cr_assert_eq(reader.shared->unread, limit);
	take(1);
	cr_assert_eq(post(2), 1);
	take(2 * RING);
	close_queue();
}

Test(event_queue, the_overflow_counts_against_the_quota_until_it_is_read_or_closed)
{
	struct uroce_resources all = {.limit[UROCE_RES_EVENTS] = UINT64_C(4) * RING};
	struct uroce_quota quota = {.all = &all};

	open_queue(&quota);
	post(RING);
	cr_assert_eq(quota.used[UROCE_RES_EVENTS], 0);
	/* A user may have half of the daemon's places. */
	cr_assert_eq(post(4 * RING), 2 * RING);
	take(3 * RING);
	cr_assert_eq(quota.used[UROCE_RES_EVENTS], 0);
	post(RING + 1);
	cr_assert_eq(quota.used[UROCE_RES_EVENTS], RING);
	close_queue();
	cr_assert_eq(quota.used[UROCE_RES_EVENTS], 0);
}
