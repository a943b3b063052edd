/* SPDX-License-Identifier: BSD-3-Clause */

/* A fuzzer's bytes, read as a run of choices. Past the end they are all 0. */

#ifndef UROCE_TEST_FUZZ_INPUT_H
#define UROCE_TEST_FUZZ_INPUT_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) \
	((condition) ? (void)0 \
		     : (fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, \
				#condition, uroce_last_error()), \
			abort()))

struct input {
	const uint8_t *at;
	size_t left;
};

/* Returns how many of the `len` bytes were there; the others are left as they were. */
static inline size_t
take_bytes(struct input *in, void *bytes, size_t len)
{
	len = UROCE_MIN(len, in->left);
	if (len != 0)
		memcpy(bytes, in->at, len);
	in->at += len;
	in->left -= len;
	return len;
}

static inline uint64_t
take(struct input *in, size_t bytes)
{
	uint64_t value = 0;

	take_bytes(in, &value, bytes);
	return value;
}

static inline uint32_t
take_below(struct input *in, uint32_t bound)
{
	return take(in, bound <= 256 ? 1 : 2) % bound;
}

/* Mostly `usual`, sometimes beside it, and now and then anything. */
static inline uint64_t
take_near(struct input *in, uint64_t usual)
{
	uint8_t how = take(in, 1);

	if (how < 192)
		return usual;
	return how < 248 ? usual + (int8_t)take(in, 1) : take(in, 8);
}

/* Mostly leaves them alone, and sometimes overwrites a few. */
static inline void
take_damage(struct input *in, void *bytes, uint32_t len)
{
	for (int count = (int)take(in, 1) - 248; count > 0 && len != 0; count--) {
		uint32_t at = take_below(in, len);

		((uint8_t *)bytes)[at] = take(in, 1);
	}
}

#endif
