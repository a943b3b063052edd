/* SPDX-License-Identifier: BSD-3-Clause */

/* The arenas from which a context's rings are carved. */
#include <criterion/criterion.h>
#include <errno.h>

#include "base/error.h"
#include "mock_host.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)

TestSuite(arena, .timeout = 120);

/* A ring that takes `bytes` in all; or NULL. */
static struct uroce_block *
carve(uint64_t bytes)
{
	struct uroce_ring_place place;
	struct uroce_ring ring;

	return uroce_arenas_alloc_ring(&mock.arenas, 1, bytes - sizeof(*ring.shared), &ring,
				       &place);
}

static void
give_back(struct uroce_block *block)
{
	cr_assert_not_null(block);
	uroce_arenas_free_ring(&mock.arenas, block);
}

Test(arena, freed_neighbours_merge_in_any_order)
{
	static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
					{1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

	for (size_t order = 0; order < UROCE_DIM(orders); order++) {
		struct uroce_block *rings[4], *merged;

		mock_host_start(2 * MIB);
		for (int i = 0; i < 4; i++) {
			rings[i] = carve(500 * KIB);
			cr_assert_eq(rings[i]->offset, i * (500 * KIB));
		}
		for (int i = 0; i < 3; i++) {
			cr_assert_null(carve(1500 * KIB));
			give_back(rings[orders[order][i]]);
		}
		merged = carve(1500 * KIB);
		cr_assert(merged != NULL && merged->offset == 0, "order %zu", order);
		give_back(merged);
		give_back(rings[3]);
		mock_host_stop();
	}
}

Test(arena, a_ring_takes_the_smallest_space_that_fits)
{
	static const uint64_t sizes[] = {8 * KIB, KIB, 4 * KIB, KIB, 16 * KIB, KIB};
	struct uroce_block *rings[UROCE_DIM(sizes)], *ring;

	mock_host_start(2 * MIB);
	for (size_t i = 0; i < UROCE_DIM(sizes); i++)
		rings[i] = carve(sizes[i]);
	for (size_t i = 0; i < UROCE_DIM(sizes); i += 2)
		give_back(rings[i]);
	ring = carve(3 * KIB);
	cr_assert_eq(ring->offset, 9 * KIB);
	give_back(ring);
	for (size_t i = 1; i < UROCE_DIM(sizes); i += 2)
		give_back(rings[i]);
	mock_host_stop();
}

Test(arena, a_ring_in_used_space_starts_empty)
{
	struct uroce_ring_place place;
	struct uroce_block *block;
	struct uroce_ring ring;

	mock_host_start(2 * MIB);
	block = carve(KIB);
	memset(mock.arenas.bases[0], 0x01, KIB);
	give_back(block);
	block = uroce_arenas_alloc_ring(&mock.arenas, 5, 16, &ring, &place);
	cr_assert(place.arena == 0 && place.offset == 0 && place.capacity == 8);
	cr_assert(ring.shared->tail == 0 && ring.shared->head == 0 && ring.shared->unread == 0);
	give_back(block);
	mock_host_stop();
}

Test(arena, only_an_arena_with_no_ring_is_given_back)
{
	struct uroce_block *first, *second, *large;

	mock_host_start(64 * MIB);
	first = carve(KIB);
	second = carve(KIB);
	large = carve(3 * MIB);
	cr_assert_eq(mock.open_bytes, 6 * MIB);
	give_back(first);
	give_back(large);
	uroce_arenas_trim(&mock.arenas);
	cr_assert_eq(mock.open_bytes, 2 * MIB);
	give_back(second);
	mock_host_stop();
}

Test(arena, the_limit_refuses_a_ring_until_space_is_given_back)
{
	struct uroce_block *small, *large;

	mock_host_start(6 * MIB);
	small = carve(KIB);
	cr_assert_null(carve(5 * MIB));
	cr_assert(errno == ENOMEM && strstr(uroce_last_error(), "limit") != NULL);
	cr_assert_eq(mock.open_bytes, 2 * MIB);
	give_back(small);
	uroce_arenas_trim(&mock.arenas);
	large = carve(5 * MIB);
	cr_assert_eq(mock.open_bytes, 6 * MIB);
	give_back(large);
	mock_host_stop();
}

Test(arena, new_arenas_double_the_space_but_stop_at_the_limit)
{
	static const uint64_t open_mib[] = {2, 4, 8, 8, 10};
	struct uroce_block *rings[UROCE_DIM(open_mib)];

	mock_host_start(10 * MIB);
	for (size_t i = 0; i < UROCE_DIM(rings); i++) {
		rings[i] = carve(2 * MIB - KIB);
		cr_assert_eq(mock.open_bytes, open_mib[i] * MIB, "ring %zu", i);
	}
	cr_assert_null(carve(2 * MIB - KIB));
	for (size_t i = 0; i < UROCE_DIM(rings); i++)
		give_back(rings[i]);
	mock_host_stop();
}
