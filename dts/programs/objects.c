/* SPDX-License-Identifier: BSD-3-Clause */

/* Regions, rings and the smaller calls of libibverbs. */
#include <sys/mman.h>

#include "common.h"

#define MAPPINGS 30000
#define MOST_RINGS 32768

static size_t
page_size(void)
{
	return sysconf(_SC_PAGESIZE);
}

static unsigned long
bytes_read(void)
{
	FILE *file = fopen("/proc/self/io", "r");
	unsigned long count;

	REQUIRE(file != NULL && fscanf(file, "rchar: %lu", &count) == 1 && fclose(file) == 0);
	return count;
}

/* The map has a line of some 50 bytes for each mapping, and the buffer's comes after them all. */
static void
among_many_mappings(void)
{
	const size_t others = MAPPINGS * page_size(), largest = 64 * MIB;
	uint8_t *bytes = map_pages(others + largest);
	struct end end = open_looped_end();
	unsigned long before;

	for (size_t at = 0; at < others; at += 2 * page_size())
		REQUIRE(mprotect(bytes + at, page_size(), PROT_READ) == 0);
	before = bytes_read();
	for (size_t size = 64; size <= largest; size *= 4) {
		struct ibv_mr *mr =
			ibv_reg_mr(end.pd, bytes + others, size, IBV_ACCESS_REMOTE_READ);

		REQUIRE(mr != NULL && ibv_dereg_mr(mr) == 0);
		REQUIRE(ibv_dereg_mr(register_memory(end.pd, bytes + others, size)) == 0);
	}
	REQUIRE(bytes_read() - before < MAPPINGS);
}

static bool
is_refused(struct ibv_pd *pd, void *bytes, size_t size, unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr_iova2(pd, bytes, size, (uintptr_t)bytes, access);

	REQUIRE(mr == NULL ? errno == EFAULT : ibv_dereg_mr(mr) == 0);
	return mr == NULL;
}

/* One page of the range is spoiled in each way. */
static void
spoil_page(struct ibv_pd *pd, size_t pages, size_t index)
{
	const size_t size = pages * page_size();
	uint8_t *bytes = map_pages(size), *page = bytes + index * page_size();

	REQUIRE(!is_refused(pd, bytes, size, ALL_RIGHTS));
	REQUIRE(mprotect(page, page_size(), PROT_READ) == 0);
	REQUIRE(is_refused(pd, bytes, size, IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(!is_refused(pd, bytes, size, IBV_ACCESS_REMOTE_READ));
	REQUIRE(mprotect(page, page_size(), PROT_NONE) == 0);
	REQUIRE(is_refused(pd, bytes, size, IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(is_refused(pd, bytes, size, IBV_ACCESS_REMOTE_READ));
	REQUIRE(munmap(page, page_size()) == 0);
	REQUIRE(is_refused(pd, bytes, size, IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(is_refused(pd, bytes, size, IBV_ACCESS_REMOTE_READ));
	REQUIRE(munmap(bytes, size) == 0);
}

static void
unusable_ranges(void)
{
	static const size_t sizes[] = {3, 100, 20000};
	struct end end = open_end();

	for (const size_t *pages = sizes; pages < sizes + DIM(sizes); pages++) {
		spoil_page(end.pd, *pages, 0);
		spoil_page(end.pd, *pages, *pages / 3);
		spoil_page(end.pd, *pages, *pages - 1);
	}
}

struct ring {
	bool is_qp;
	uint32_t depth;
};

/* Makes rings until the quota is reached, destroys them all, and returns how many there were. */
static int
count_rings(const struct end *end, const struct ring *ring)
{
	static void *objects[MOST_RINGS];
	int count;

	for (count = 0; count < MOST_RINGS; count++) {
		struct ibv_qp_init_attr attr = {.send_cq = end->cq,
						.recv_cq = end->cq,
						.qp_type = IBV_QPT_RC,
						.cap = {ring->depth, ring->depth, 2, 2, 0}};

		if (ring->is_qp)
			objects[count] = ibv_create_qp(end->pd, &attr);
		else
			objects[count] = ibv_create_cq(end->context, ring->depth, NULL, NULL, 0);
		if (objects[count] == NULL)
			break;
	}
	REQUIRE(count > 0 && count < MOST_RINGS && errno == ENOMEM);
	for (int i = 0; i < count; i++)
		REQUIRE((ring->is_qp ? ibv_destroy_qp(objects[i]) : ibv_destroy_cq(objects[i])) ==
			0);
	return count;
}

/* A context that has had other rings holds about as many as a new one. */
static void
rings_of_other_sizes(void)
{
	static const struct ring rings[] = {
		{false, 1 << 14}, {true, 1 << 13},  {false, 1 << 19},
		{true, 1 << 12},  {false, 1 << 16},
	};
	struct end used = open_end();

	for (const struct ring *ring = rings; ring < rings + DIM(rings); ring++) {
		struct end fresh = open_end();
		int expected = count_rings(&fresh, ring);

		close_end(&fresh);
		REQUIRE(count_rings(&used, ring) >= expected * 3 / 4);
	}
}

static void
ah_from_bad_wc(void)
{
	struct ibv_context *context = open_device();
	struct ibv_ah_attr attr;
	struct ibv_grh grh = {0};

	REQUIRE(ibv_init_ah_from_wc(context, 1, &(struct ibv_wc){0}, &grh, &attr) == -1);
	REQUIRE(ibv_init_ah_from_wc(context, 1, &(struct ibv_wc){.wc_flags = IBV_WC_GRH}, &grh,
				    &attr) == -1);
}

static void
port_event_names(void)
{
	const char *unknown = ibv_event_type_str((enum ibv_event_type)1000),
		   *active = ibv_event_type_str(IBV_EVENT_PORT_ACTIVE),
		   *down = ibv_event_type_str(IBV_EVENT_PORT_ERR);

	REQUIRE(strcmp(active, unknown) != 0 && strcmp(down, unknown) != 0);
	REQUIRE(strcmp(active, down) != 0);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"among_many_mappings", among_many_mappings},
		{"unusable_ranges", unusable_ranges},
		{"rings_of_other_sizes", rings_of_other_sizes},
		{"ah_from_bad_wc", ah_from_bad_wc},
		{"port_event_names", port_event_names},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
