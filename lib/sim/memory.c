/* SPDX-License-Identifier: BSD-3-Clause */

#include "sim/memory.h"

static bool
is_bad(const struct uroce_sim_mem *mem, uint64_t addr, uint64_t len)
{
	return addr < mem->bad_to && addr + len > mem->bad_from;
}

static void
flush(struct uroce_mem *base)
{
	struct uroce_sim_mem *mem = (struct uroce_sim_mem *)base;

	for (unsigned int i = 0; i < mem->count; i++) {
		const struct uroce_copy *copy = &mem->queue[i].copy;

		if (copy->stream->failed)
			continue;
		if (is_bad(mem, copy->addr, copy->len))
			uroce_copy_failed(copy);
		else if (mem->queue[i].write)
			uroce_store_direct(copy->addr, copy->bytes, copy->len, copy->ends_message);
		else
			memcpy(copy->bytes, (const void *)(uintptr_t)copy->addr, copy->len);
	}
	mem->count = 0;
}

static void
enqueue(struct uroce_mem *base, const struct uroce_copy *copy, bool write)
{
	struct uroce_sim_mem *mem = (struct uroce_sim_mem *)base;

	if (mem->count == UROCE_SIM_COPIES)
		flush(base);
	mem->queue[mem->count].copy = *copy;
	mem->queue[mem->count++].write = write;
	if (base->ops->copies_at_once)
		flush(base);
}

static void
write_later(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	enqueue(mem, copy, true);
}

static void
read_later(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	enqueue(mem, copy, false);
}

static bool
atomic_now(struct uroce_mem *base, uint64_t addr, const struct uroce_atomic *atomic,
	   uint64_t *original)
{
	uint64_t *word = (uint64_t *)(uintptr_t)addr;

	if (is_bad((struct uroce_sim_mem *)base, addr, sizeof(*word)))
		return false;
	*original = *word;
	*word = uroce_atomic_result(atomic, *original);
	return true;
}

static bool
try_direct(struct uroce_stream *stream, uint64_t addr, uint32_t len, uroce_access_fn *access,
	   void *arg)
{
	/* Not by the address, which differs from one run of a seed to the next. */
	if (!stream->mem->ops->copies_at_once && len % 3 == 0)
		return false;
	flush(stream->mem);
	if (stream->failed || is_bad((struct uroce_sim_mem *)stream->mem, addr, len))
		return false;
	access(arg, addr);
	return true;
}

void
uroce_sim_mem_map_some(struct uroce_sim_mem *mem)
{
	mem->mem.is_mapped = true;
}

void
uroce_sim_mem_copy_at_once(struct uroce_sim_mem *mem)
{
	static const struct uroce_mem_ops ops = {write_later, read_later, atomic_now,
						 flush,	      try_direct, .copies_at_once = true};

	mem->mem = (struct uroce_mem){&ops, .is_mapped = true};
}

struct uroce_mem *
uroce_sim_mem_init(struct uroce_sim_mem *mem)
{
	static const struct uroce_mem_ops ops = {write_later, read_later, atomic_now, flush,
						 try_direct};

	mem->mem = (struct uroce_mem){.ops = &ops};
	mem->bad_from = mem->bad_to = 0;
	mem->count = 0;
	return &mem->mem;
}
