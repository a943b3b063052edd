/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * All access to a program's memory. Memory of this process is copied at once. Memory of another
 * process is reached through a back end, which may defer a copy until the next flush and may fail
 * it then. So nothing that depends on a copy may be shown or sent before that flush.
 */

#ifndef UROCE_CORE_MEMORY_H
#define UROCE_CORE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"
#include "base/limits.h"

struct uroce_mem;

/*
 * The copies of one requester or one responder. After one of them fails, the back end skips those
 * that were queued after it. That order can differ from the order of `seq`, because a replayed READ
 * response can go ahead of earlier responses.
 */
struct uroce_stream {
	struct uroce_mem *mem;
	uint32_t failed_seq;
	uint8_t failed_frame;
	bool failed; /* cleared when the QP is committed, so it never outlives a batch */
};

struct uroce_copy {
	struct uroce_stream *stream;
	uint64_t addr;	   /* in the program */
	void *bytes;	   /* in the engine; valid until the flush */
	uint32_t len;	   /* never 0 */
	uint32_t seq;	   /* the transport's number for the packet, which a failure reports back */
	bool ends_message; /* its last word must be stored last and whole, after a release fence */
	uint8_t frame;	   /* of a read: the position in the burst of the frame that it fills */
};

enum uroce_atomic_op {
	UROCE_ATOMIC_CMP_SWAP,
	UROCE_ATOMIC_FETCH_ADD,
	UROCE_ATOMIC_STORE,
};

/* A plain compare-and-swap has all bits set in both masks. A plain fetch-and-add has none. */
struct uroce_atomic {
	enum uroce_atomic_op op;
	uint64_t swap_add;
	uint64_t compare;
	uint64_t swap_mask; /* for fetch-and-add: the bits whose carry is dropped */
	uint64_t compare_mask;
};

typedef void uroce_access_fn(void *arg, uint64_t addr);

struct uroce_mem_ops {
	void (*write)(struct uroce_mem *mem, const struct uroce_copy *copy);
	void (*read)(struct uroce_mem *mem, const struct uroce_copy *copy);
	/* Called with nothing queued. False when the word cannot be reached. */
	bool (*atomic)(struct uroce_mem *mem, uint64_t addr, const struct uroce_atomic *atomic,
		       uint64_t *original);
	/* Does the queued copies in order, and calls uroce_copy_failed() for one that fails. */
	void (*flush)(struct uroce_mem *mem);
	/*
	 * If this process has the range mapped, does the queued copies, and calls `access` with the
	 * address that it has here. Returns false if it has not, if the stream has failed, or if a
	 * fault has ended the call half way. Only if `is_mapped`.
	 */
	bool (*try_direct)(struct uroce_stream *stream, uint64_t addr, uint32_t len,
			   uroce_access_fn *access, void *arg);
	bool copies_at_once;  /* so a failure is known as soon as write() or read() returns */
	bool has_cpu_atomics; /* so they hold against the program's own */
};

struct uroce_mem {
	/* NULL if the memory is this process's own, which is called direct. */
	const struct uroce_mem_ops *ops;
	bool queued;	/* the back end has copies to flush */
	bool is_mapped; /* some of it is, or has been, mapped in this process */
};

/* Buffers whose keys have been checked, as the program's addresses. */
struct uroce_spans {
	uint64_t total;
	uint32_t count;
	bool in_ring; /* inline data, which the engine can always reach directly */
	struct uroce_span {
		uint64_t addr;
		uint32_t len;
	} span[UROCE_MAX_SGE];
};

static inline void
uroce_spans_init_one(struct uroce_spans *spans, uint64_t addr, uint32_t len)
{
	spans->total = len;
	spans->count = 1;
	spans->in_ring = false;
	spans->span[0] = (struct uroce_span){addr, len};
}

static inline void
uroce_copy_failed(const struct uroce_copy *copy)
{
	copy->stream->failed = true;
	copy->stream->failed_seq = copy->seq;
	copy->stream->failed_frame = copy->frame;
}

static inline bool
uroce_mem_is_direct(const struct uroce_mem *mem)
{
	return uroce_likely(mem->ops == NULL);
}

/* Whether try_direct() may work for a stream that is not direct, with no flush in mid-run. */
static inline bool
uroce_mem_is_worth_trying(const struct uroce_stream *stream)
{
	return stream->mem->is_mapped && !stream->mem->queued && !stream->failed;
}

/* As try_direct(), for any memory. */
static uroce_always_inline bool
uroce_mem_try_direct(struct uroce_stream *stream, uint64_t addr, uint32_t len,
		     uroce_access_fn *access, void *arg)
{
	const struct uroce_mem_ops *ops = stream->mem->ops;

	if (!uroce_mem_is_direct(stream->mem))
		return stream->mem->is_mapped && ops->try_direct(stream, addr, len, access, arg);
	access(arg, addr);
	return true;
}

static inline void
uroce_mem_flush(struct uroce_mem *mem)
{
	if (uroce_unlikely(mem->queued)) {
		mem->ops->flush(mem);
		mem->queued = false;
	}
}

/*
 * Programs poll the end of a message, and then read the rest. Returns the size of the largest
 * aligned word, of at most 8 bytes, that ends the `len` bytes at `addr`.
 */
static inline uint32_t
uroce_last_word_size(uint64_t addr, uint32_t len)
{
	uint32_t size = sizeof(uint64_t);

	while (size > len || (addr + len) % size != 0)
		size /= 2;
	return size;
}

/* memcpy() without the call for 32 to 64 bytes, where the call costs more than the copy. */
static uroce_always_inline void
uroce_copy_payload(uint8_t *to, const uint8_t *from, uint32_t len)
{
	const uint32_t half = UROCE_CACHE_LINE / 2;

	if (len >= half && len <= 2 * half) {
		memcpy(to, from, half);
		memcpy(to + len - half, from + len - half, half);
	} else {
		memcpy(to, from, len);
	}
}

/* The end of uroce_store_direct(), for a message that does not end in an aligned 8 bytes. */
void uroce_store_unaligned_end(uint8_t *to, const uint8_t *bytes, uint32_t len);

static uroce_always_inline void
uroce_store_direct(uint64_t addr, const uint8_t *bytes, uint32_t len, bool ends_message)
{
	uint8_t *to = (uint8_t *)(uintptr_t)addr;
	uint64_t word;

	if (!ends_message) {
		memcpy(to, bytes, len);
	} else if (uroce_likely(len >= sizeof(word) && (addr + len) % sizeof(word) == 0)) {
		len -= sizeof(word);
		uroce_copy_payload(to, bytes, len);
		memcpy(&word, bytes + len, sizeof(word));
		__atomic_store_n((uint64_t *)(void *)(to + len), word, __ATOMIC_RELEASE);
	} else {
		uroce_store_unaligned_end(to, bytes, len);
	}
}

static uroce_always_inline void
uroce_mem_write(struct uroce_stream *stream, uint32_t seq, uint64_t addr, const void *bytes,
		uint32_t len, bool ends_message)
{
	struct uroce_mem *mem = stream->mem;

	if (uroce_mem_is_direct(mem)) {
		uroce_store_direct(addr, bytes, len, ends_message);
	} else {
		mem->queued = true;
		mem->ops->write(mem, &(struct uroce_copy){stream, addr, (void *)bytes, len, seq,
							  ends_message});
	}
}

/* The loop of uroce_mem_scatter(). */
void uroce_mem_scatter_many(struct uroce_stream *stream, uint32_t seq,
			    const struct uroce_spans *spans, uint64_t offset, const void *bytes,
			    uint32_t len, bool ends_message);

/* Writes `len` bytes at `offset` within the spans, which must be long enough. */
static uroce_always_inline void
uroce_mem_scatter(struct uroce_stream *stream, uint32_t seq, const struct uroce_spans *spans,
		  uint64_t offset, const void *bytes, uint32_t len, bool ends_message)
{
	if (spans->count != 1)
		uroce_mem_scatter_many(stream, seq, spans, offset, bytes, len, ends_message);
	else if (len != 0)
		uroce_mem_write(stream, seq, spans->span[0].addr + offset, bytes, len,
				ends_message);
}

/* Reads `len` bytes at `offset` within the spans, for the frame at position `frame` of a burst. */
void uroce_mem_gather(struct uroce_stream *stream, uint32_t seq, uint8_t frame,
		      const struct uroce_spans *spans, uint64_t offset, void *bytes, uint32_t len);

/* Flushes first. False, with the stream failed, if this or an earlier access could not be made. */
bool uroce_mem_atomic(struct uroce_stream *stream, uint32_t seq, uint64_t addr,
		      const struct uroce_atomic *atomic, uint64_t *original);

/* On a word of this process: a CPU atomic, so it holds against other lcores and the program. */
uint64_t uroce_atomic_direct(uint64_t addr, const struct uroce_atomic *atomic);

/* What a word that held `original` holds afterwards. */
uint64_t uroce_atomic_result(const struct uroce_atomic *atomic, uint64_t original);

#endif
