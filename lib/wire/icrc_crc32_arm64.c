/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ICRC by Arm's CRC32 instructions, whose polynomial is Ethernet's. They are optional in
 * Armv8.0. This is for a CPU that has them but lacks PMULL, as a BlueField sold without its
 * cryptography may.
 */
#include <arm_acle.h>
#include <sys/auxv.h>

#include "base/compiler.h"
#include "wire/icrc_pvt.h"

#ifdef __clang__
#define TARGET __attribute__((target("crc")))
#else
#define TARGET __attribute__((target("+crc")))
#endif

static bool
usable(void)
{
	return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

static uroce_always_inline uint64_t
load(const uint8_t *at)
{
	uint64_t word;

	memcpy(&word, at, sizeof(word));
	return word;
}

/* The masks are zero past the BTH. */
static uroce_always_inline TARGET uint32_t
fold_head(const uint8_t *data, uint32_t len, enum uroce_framing framing)
{
	const uint8_t *mask = uroce_icrc_starts[framing].mask;
	uint32_t crc = uroce_icrc_starts[framing].seeds[0], at = 0;

	for (; at + sizeof(uint64_t) <= len; at += sizeof(uint64_t))
		crc = __crc32d(crc, load(data + at) | load(mask + at));
	for (; at < len; at++)
		crc = __crc32b(crc, data[at] | mask[at]);
	return crc;
}

static uroce_always_inline TARGET uint32_t
fold_bulk(uint32_t crc, const uint8_t *data, size_t len, uint8_t *copy, bool copying)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < len; at += 2 * sizeof(uint64_t)) {
		uint64_t first = load(data + at), second = load(data + at + sizeof(first));

		if (copying) {
			/* Keeps the compiler from loading the source a second time. */
			__asm__("" : "+r"(first), "+r"(second));
			memcpy(copy + at, &first, sizeof(first));
			memcpy(copy + at + sizeof(first), &second, sizeof(second));
		}
		crc = __crc32d(__crc32d(crc, first), second);
	}
	return crc;
}

static TARGET uint32_t
compute(const uint8_t *network, uint32_t len, enum uroce_framing framing)
{
	uint32_t masked_len = uroce_network_len(framing) + UROCE_BTH_LEN;
	uint32_t head_len = masked_len + (len - masked_len) % (2 * sizeof(uint64_t));

	return ~fold_bulk(fold_head(network, head_len, framing), network + head_len, len - head_len,
			  NULL, false);
}

static TARGET uint32_t
append(uint8_t *network, uint32_t len, enum uroce_framing framing, const uint8_t *payload,
       uint32_t payload_len)
{
	return ~fold_bulk(fold_head(network, len, framing), payload, payload_len, network + len,
			  true);
}

const struct uroce_icrc_kernel uroce_icrc_crc32 = {"crc32", usable, compute, append,
						   UROCE_ICRC_ONE_BY_ONE};
