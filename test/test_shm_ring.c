/* SPDX-License-Identifier: BSD-3-Clause */

/* The ring of the shared-memory wire, with both of its sides on one thread. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "loop/faults.h"
#include "shm/ring.h"

static struct uroce_shm_producer producer;
static struct uroce_shm_cursor consumer;
static uint8_t *memory, frame[UROCE_SHM_MAX_RECORD], got[UROCE_SHM_MAX_RECORD];
static uint64_t state = 1;

static uint32_t
below(uint32_t bound)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % bound;
}

/* Any access beyond either end faults. */
static void
open_ring(void)
{
	const size_t fence = 1 << 16;

	memory = mmap(NULL, UROCE_SHM_RING_BYTES + 2 * fence, PROT_NONE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memory += fence;
	cr_assert_eq(mprotect(memory, UROCE_SHM_RING_BYTES, PROT_READ | PROT_WRITE), 0);
	uroce_shm_producer_init(&producer, memory);
	uroce_shm_consumer_init(&consumer, memory);
}

TestSuite(shm_ring, .init = open_ring);

/* Every pair of its bytes would be a header of some lap, if the consumer took it for one. */
static uint32_t
make_frame(uint32_t number)
{
	uint32_t hash = number * 2654435761U;
	uint32_t len = 1 + (hash >> 8) % (hash % 3 == 0 ? UROCE_SHM_MAX_RECORD : 200);

	for (uint32_t i = 0; i < len; i++)
		frame[i] = i % 2 == 0 ? 1 + (number + i) % 250 : (1 + hash % UROCE_SHM_TAGS) << 5;
	return len;
}

static void
take_frame(uint32_t number)
{
	int len = uroce_shm_get(&consumer, got, sizeof(got));

	if (len != (int)make_frame(number) || memcmp(got, frame, len) != 0)
		cr_assert_fail("frame %u is wrong, with %d bytes", number, len);
}

Test(shm_ring, frames_come_whole_and_in_order_and_old_bytes_are_never_a_frame)
{
	uint32_t sent = 0, taken = 0, refusals = 0;

	while (sent < 100000) {
		if (below(500) == 0)
			producer.limit = UROCE_SHM_MIN_RING_BYTES << below(5);
		producer.streams = below(2) == 0;
		for (uint32_t i = below(12); i > 0; i--) {
			bool fits = uroce_shm_put(&producer, frame, make_frame(sent));

			sent += fits;
			refusals += !fits;
		}
		uroce_shm_publish(&producer);
		for (uint32_t i = below(13); i > 0 && taken < sent; i--)
			take_frame(taken++);
		if (taken == sent && uroce_shm_get(&consumer, got, sizeof(got)) != 0)
			cr_assert_fail("a frame that was never sent follows frame %u", sent);
		uroce_shm_release(&consumer);
	}
	cr_assert_gt(refusals, 100);
	cr_assert_gt(producer.at.position >> UROCE_SHM_OFFSET_BITS, 10 * UROCE_SHM_TAGS);
}

Test(shm_ring, a_frame_is_not_seen_until_it_is_published)
{
	cr_assert(uroce_shm_put(&producer, frame, make_frame(0)));
	cr_assert(uroce_shm_put(&producer, frame, make_frame(1)));
	cr_assert_not(uroce_shm_has_record(&consumer));
	uroce_shm_publish(&producer);
	take_frame(0);
	take_frame(1);
}

Test(shm_ring, an_ack_takes_one_line)
{
	uint64_t before = producer.at.position;

	cr_assert(uroce_shm_put(&producer, frame, 62));
	cr_assert_eq(producer.at.position - before, UROCE_CACHE_LINE);
}

Test(shm_ring, the_smallest_ring_takes_the_largest_frame_whenever_it_is_empty)
{
	producer.limit = UROCE_SHM_MIN_RING_BYTES;
	for (uint32_t i = 0; i < 5000; i++) {
		uint32_t len = i % 2 == 0 ? UROCE_SHM_MAX_RECORD : 1 + below(UROCE_SHM_MAX_RECORD);

		if (!uroce_shm_put(&producer, frame, len))
			cr_assert_fail("no room at offset %u",
				       uroce_shm_offset(producer.at.position));
		uroce_shm_publish(&producer);
		cr_assert_eq(uroce_shm_get(&consumer, got, sizeof(got)), (int)len);
		uroce_shm_release(&consumer);
	}
	cr_assert_leq(producer.used, UROCE_SHM_MIN_RING_BYTES);
}

Test(shm_ring, each_request_for_a_signal_brings_one)
{
	for (int asked = 0; asked < 2; asked++) {
		cr_assert(!asked || uroce_shm_await_frames(&consumer));
		for (int i = 0; i < 2; i++) {
			uroce_shm_put(&producer, frame, make_frame(i));
			uroce_shm_publish(&producer);
			cr_assert_eq(uroce_shm_consumer_awaits_frames(&producer), asked && i == 0);
		}
		if (asked)
			uroce_shm_await_room(&producer);
		for (int i = 0; i < 2; i++) {
			take_frame(i);
			uroce_shm_release(&consumer);
			cr_assert_eq(uroce_shm_producer_awaits_room(&consumer), asked && i == 0);
		}
	}
	uroce_shm_put(&producer, frame, 1);
	uroce_shm_publish(&producer);
	cr_assert_not(uroce_shm_await_frames(&consumer));
}

Test(shm_ring, rubbish_keeps_neither_side_from_staying_within_the_ring)
{
	unsigned int broken = 0, taken = 0;

	for (uint32_t i = 0; i < 200000; i++) {
		int len;

		producer.at.ring->consumed =
			below(2) ? producer.at.position + below(1 << 21) - (1 << 20) : state;
		uroce_shm_put(&producer, frame, 1 + below(UROCE_SHM_MAX_RECORD));
		uroce_shm_publish(&producer);
		*uroce_shm_header_at(&consumer) = consumer.tag | (below(2000) ? below(5000) : 0);
		len = uroce_shm_get(&consumer, got, sizeof(got));
		broken += len < 0;
		taken += len > 0;
	}
	cr_assert(broken > 100 && taken > 100);
}
