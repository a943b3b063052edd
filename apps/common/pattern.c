/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/pattern.h"

#define STEP UINT64_C(0x9e3779b97f4a7c15)

static uint64_t
word_at(uint64_t origin)
{
	return (origin / sizeof(uint64_t) + 1) * STEP;
}

void
pattern_fill(uint8_t *bytes, size_t len, uint64_t origin)
{
	uint64_t word = word_at(origin);

	for (; len >= sizeof(word); len -= sizeof(word), bytes += sizeof(word), word += STEP)
		memcpy(bytes, &word, sizeof(word));
	memcpy(bytes, &word, len);
}

bool
pattern_matches(const uint8_t *bytes, size_t len, uint64_t origin)
{
	uint64_t word = word_at(origin), differing = 0;

	for (; len >= sizeof(word); len -= sizeof(word), bytes += sizeof(word), word += STEP) {
		uint64_t found;

		memcpy(&found, bytes, sizeof(found));
		differing |= found ^ word;
	}
	return differing == 0 && memcmp(bytes, &word, len) == 0;
}
