/* SPDX-License-Identifier: BSD-3-Clause */

/* Compiler attributes and small helpers, for the libraries that cannot use DPDK's. */

#ifndef UROCE_BASE_COMPILER_H
#define UROCE_BASE_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#define UROCE_CACHE_LINE 64

#define uroce_likely(x) __builtin_expect(!!(x), 1)
#define uroce_unlikely(x) __builtin_expect(!!(x), 0)
#define uroce_always_inline inline __attribute__((always_inline))
#define uroce_cold __attribute__((cold, noinline))
#define uroce_printf(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define UROCE_DIM(array) (sizeof(array) / sizeof((array)[0]))
#define UROCE_MIN(a, b) ((a) < (b) ? (a) : (b))
#define UROCE_MAX(a, b) ((a) > (b) ? (a) : (b))
#define UROCE_CONTAINER_OF(ptr, type, member) \
	((type *)(void *)((char *)(ptr)-offsetof(type, member)))

/* Times are nanoseconds on a clock that the caller supplies. */
#define UROCE_NEVER UINT64_MAX
#define UROCE_US UINT64_C(1000)
#define UROCE_MS UINT64_C(1000000)
#define UROCE_SECOND UINT64_C(1000000000)

/* Takes a line from the other cores' caches ahead of a store. It never faults. */
static inline void
uroce_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	/* The builtin gives a plain prefetch, unless the whole build is for a newer CPU. */
	__asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
	__builtin_prefetch(line, 1);
#endif
}

static inline uint32_t
uroce_round_up_pow2(uint32_t n)
{
	return n <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(n - 1));
}

/* `align` is a power of two. */
static inline uint64_t
uroce_align_up(uint64_t n, uint64_t align)
{
	return (n + align - 1) & ~(align - 1);
}

#endif
