/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The data that measurements send and check. No two words of the pattern are equal, so misplaced
 * bytes are noticed. A message is a slice of the pattern. Its first 8 bytes are replaced by a
 * stamp, which is the message's number, and the rest is its body.
 */

#ifndef UROCE_COMMON_PATTERN_H
#define UROCE_COMMON_PATTERN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

/* Measurements cycle through a buffer of at least this size, as a real program's data would. */
#define WORKING_SET_BYTES ((size_t)1 << 20)

/* `origin` is the offset of `bytes` in the pattern. It must be a multiple of 8. */
void pattern_fill(uint8_t *bytes, size_t len, uint64_t origin);
bool pattern_matches(const uint8_t *bytes, size_t len, uint64_t origin);

static inline void
stamp_put(uint8_t *message, size_t len, uint64_t stamp)
{
	if (uroce_likely(len >= sizeof(stamp)))
		memcpy(message, &stamp, sizeof(stamp));
	else
		memcpy(message, &stamp, len);
}

/* A message shorter than a stamp must have as much of the stamp as fits. */
static inline bool
stamp_matches(const uint8_t *message, size_t len, uint64_t stamp)
{
	if (uroce_likely(len >= sizeof(stamp)))
		return memcmp(message, &stamp, sizeof(stamp)) == 0;
	return memcmp(message, &stamp, len) == 0;
}

static inline bool
body_matches(const uint8_t *message, size_t len, uint64_t origin)
{
	const size_t skip = sizeof(uint64_t);

	return len <= skip || pattern_matches(message + skip, len - skip, origin + skip);
}

#endif
