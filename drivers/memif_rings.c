/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/memif_rings.h"

#include <rte_common.h>
#include <string.h>
#include <sys/mman.h>

#define RING_FROM_CLIENT 1
#define HEAD_AT 6
#define TAIL_AT RTE_CACHE_LINE_SIZE

struct add_region {
	uint16_t type, index;
	uint64_t size;
} __attribute__((packed));

struct add_ring {
	uint16_t type, flags, index, region;
	uint32_t offset;
	uint8_t log2_entries;
} __attribute__((packed));

void
uroce_memif_snoop(struct uroce_memif_rings *rings, bool server, const uint8_t *message, int fd)
{
	struct add_region region;
	struct add_ring ring;

	memcpy(&region, message, sizeof(region));
	memcpy(&ring, message, sizeof(ring));
	if (region.type == UROCE_MEMIF_ADD_REGION && region.index == 0 && rings->region == NULL) {
		void *base = mmap(NULL, region.size, PROT_READ, MAP_SHARED, fd, 0);

		if (base != MAP_FAILED)
			*rings = (struct uroce_memif_rings){base, region.size};
	} else if (ring.type == UROCE_MEMIF_ADD_RING && ring.region == 0 &&
		   ring.index < UROCE_MAX_LANES && ring.log2_entries < 16 &&
		   (ring.flags & RING_FROM_CLIENT) == !server &&
		   (uint64_t)ring.offset + TAIL_AT + sizeof(uint16_t) <= rings->size) {
		rings->transmit[ring.index].base = rings->region + ring.offset;
		rings->transmit[ring.index].entries = 1 << ring.log2_entries;
	}
}

void
uroce_memif_unmap(struct uroce_memif_rings *rings)
{
	if (rings->region != NULL)
		munmap(rings->region, rings->size);
	*rings = (struct uroce_memif_rings){0};
}

static uint16_t
index_at(const uint8_t *at)
{
	return __atomic_load_n((const uint16_t *)(const void *)at, __ATOMIC_RELAXED);
}

/*
 * The client moves every head, and the server every tail. So a client's frames lie between tail and
 * head. In a server's ring that span holds the empty buffers that the client has given it.
 */
bool
uroce_memif_has_unconsumed(const struct uroce_memif_rings *rings, bool server, uint16_t queue,
			   uint32_t *consumed)
{
	const uint8_t *base = rings->transmit[queue].base;
	uint16_t head, tail;

	if (base == NULL)
		return false;
	head = index_at(base + HEAD_AT);
	tail = index_at(base + TAIL_AT);
	*consumed = server ? head : tail;
	return (uint16_t)(head - tail) != (server ? rings->transmit[queue].entries : 0);
}
