/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/memory.h"

void
uroce_store_unaligned_end(uint8_t *to, const uint8_t *bytes, uint32_t len)
{
	uint32_t size = uroce_last_word_size((uintptr_t)to, len);
	void *last = to + len - size;
	union {
		uint32_t four;
		uint16_t two;
	} word;

	memcpy(to, bytes, len - size);
	if (size == sizeof(word.four)) {
		memcpy(&word.four, bytes + len - size, sizeof(word.four));
		__atomic_store_n((uint32_t *)last, word.four, __ATOMIC_RELEASE);
	} else if (size == sizeof(word.two)) {
		memcpy(&word.two, bytes + len - size, sizeof(word.two));
		__atomic_store_n((uint16_t *)last, word.two, __ATOMIC_RELEASE);
	} else {
		__atomic_store_n((uint8_t *)last, bytes[len - 1], __ATOMIC_RELEASE);
	}
}

static const struct uroce_span *
find_span(const struct uroce_spans *spans, uint64_t *offset)
{
	const struct uroce_span *span = spans->span;

	while (*offset >= span->len)
		*offset -= span++->len;
	return span;
}

void
uroce_mem_scatter_many(struct uroce_stream *stream, uint32_t seq, const struct uroce_spans *spans,
		       uint64_t offset, const void *bytes, uint32_t len, bool ends_message)
{
	const uint8_t *from = bytes;

	if (len == 0)
		return;
	for (const struct uroce_span *span = find_span(spans, &offset); len > 0; span++) {
		uint32_t part = UROCE_MIN(len, span->len - offset);

		len -= part;
		uroce_mem_write(stream, seq, span->addr + offset, from, part,
				ends_message && len == 0);
		from += part;
		offset = 0;
	}
}

void
uroce_mem_gather(struct uroce_stream *stream, uint32_t seq, uint8_t frame,
		 const struct uroce_spans *spans, uint64_t offset, void *bytes, uint32_t len)
{
	struct uroce_mem *mem = stream->mem;
	uint8_t *to = bytes;

	if (len == 0)
		return;
	for (const struct uroce_span *span = find_span(spans, &offset); len > 0; span++) {
		uint32_t part = UROCE_MIN(len, span->len - offset);
		uint64_t addr = span->addr + offset;

		if (uroce_mem_is_direct(mem) || spans->in_ring) {
			memcpy(to, (const void *)(uintptr_t)addr, part);
		} else {
			mem->queued = true;
			mem->ops->read(mem, &(struct uroce_copy){stream, addr, to, part, seq, false,
								 frame});
		}
		to += part;
		len -= part;
		offset = 0;
	}
}

uint64_t
uroce_atomic_result(const struct uroce_atomic *atomic, uint64_t original)
{
	uint64_t mask = atomic->swap_mask;

	switch (atomic->op) {
	case UROCE_ATOMIC_CMP_SWAP:
		if ((original ^ atomic->compare) & atomic->compare_mask)
			return original;
		return (original & ~mask) | (atomic->swap_add & mask);
	case UROCE_ATOMIC_FETCH_ADD:
		/* With the boundary bits clear no carry passes them; their own sum is an XOR. */
		return ((original & ~mask) + (atomic->swap_add & ~mask)) ^
		       ((original ^ atomic->swap_add) & mask);
	default:
		return atomic->swap_add;
	}
}

uint64_t
uroce_atomic_direct(uint64_t addr, const struct uroce_atomic *atomic)
{
	_Atomic uint64_t *word = (_Atomic uint64_t *)(uintptr_t)addr;
	uint64_t original = atomic_load_explicit(word, memory_order_relaxed);

	while (!atomic_compare_exchange_weak_explicit(word, &original,
						      uroce_atomic_result(atomic, original),
						      memory_order_acq_rel, memory_order_relaxed))
		;
	return original;
}

bool
uroce_mem_atomic(struct uroce_stream *stream, uint32_t seq, uint64_t addr,
		 const struct uroce_atomic *atomic, uint64_t *original)
{
	struct uroce_mem *mem = stream->mem;

	if (uroce_mem_is_direct(mem)) {
		*original = uroce_atomic_direct(addr, atomic);
		return true;
	}
	uroce_mem_flush(mem);
	if (!stream->failed && !mem->ops->atomic(mem, addr, atomic, original))
		uroce_copy_failed(&(struct uroce_copy){.stream = stream, .seq = seq});
	return !stream->failed;
}
