/* SPDX-License-Identifier: BSD-3-Clause */

/* Every ICRC kernel that this CPU can run, against the definition done one bit at a time. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/compiler.h"
#include "loop/faults.h"
#include "wire/icrc.h"

#define LONGEST (UROCE_MAX_FRAME + 64)

TestSuite(icrc, .timeout = 300);

static uint32_t
add_byte(uint32_t crc, uint8_t byte)
{
	crc ^= byte;
	for (int bit = 0; bit < 8; bit++)
		crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	return crc;
}

static uint8_t
variant_bits(enum uroce_framing framing, size_t at)
{
	if (framing == UROCE_FRAMING_LRH)
		return at == 0 ? 0xf0 : at == 12 ? 0xff : 0;
	if (framing == UROCE_FRAMING_IPV4)
		return at == 1 || at == 8 || at == 10 || at == 11 || at == 26 || at == 27 ||
				       at == 32
			       ? 0xff
			       : 0;
	if (at <= 3 || at == 7)
		return at == 0 ? 0x0f : 0xff;
	return (framing == UROCE_FRAMING_IPV6 ? at == 46 || at == 47 || at == 52 : at == 44) ? 0xff
											     : 0;
}

/* `expected[n]` becomes the ICRC of the first n bytes of new random data. */
static void
prepare(enum uroce_framing framing, uint8_t data[LONGEST], uint32_t expected[LONGEST])
{
	struct uroce_rng rng = {framing};
	uint32_t crc = UINT32_MAX;

	for (int i = 0; framing != UROCE_FRAMING_LRH && i < 8; i++)
		crc = add_byte(crc, 0xff);
	for (size_t at = 0; at < LONGEST; at++) {
		expected[at] = ~crc;
		data[at] = uroce_rng_next(&rng);
		crc = add_byte(crc, data[at] | variant_bits(framing, at));
	}
}

static void
for_each_kernel(void (*check)(const struct uroce_icrc_kernel *, enum uroce_framing, const uint8_t *,
			      const uint32_t *))
{
	static uint32_t expected[LONGEST];
	static uint8_t data[LONGEST];

	for (const struct uroce_icrc_kernel *const *kernel = uroce_icrc_kernels; *kernel != NULL;
	     kernel++) {
		if (!(*kernel)->usable()) {
			fprintf(stderr, "not tested: this CPU cannot run %s\n", (*kernel)->name);
			continue;
		}
		for (enum uroce_framing framing = 0; framing < UROCE_FRAMINGS; framing++) {
			prepare(framing, data, expected);
			check(*kernel, framing, data, expected);
		}
	}
}

static void
check_lengths(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing,
	      const uint8_t *data, const uint32_t *expected)
{
	static uint8_t moved[LONGEST + 64];

	for (int skew = 0; skew < 64; skew++) {
		uint32_t len = uroce_network_len(framing) + UROCE_BTH_LEN;

		memcpy(moved + skew, data, LONGEST);
		while (len < LONGEST &&
		       kernel->compute(moved + skew, len, framing) == expected[len])
			len++;
		cr_assert_eq(len, LONGEST, "%s, framing %d, length %u, alignment %d", kernel->name,
			     framing, len, skew);
	}
}

Test(icrc, every_length_and_alignment)
{
	for_each_kernel(check_lengths);
}

static void
check_vcrc(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing, const uint8_t *data,
	   const uint32_t *expected)
{
	uint16_t crc = UINT16_MAX;

	for (uint32_t len = 0; len < LONGEST; len++) {
		if (len >= 16 && len % 4 == 0)
			cr_assert_eq(kernel->vcrc(data, len), (uint16_t)~crc, "%s, length %u",
				     kernel->name, len);
		crc ^= data[len];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xd008 : 0);
	}
}

Test(icrc, the_vcrc_at_every_length)
{
	for_each_kernel(check_vcrc);
}

static void
check_append(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing,
	     const uint8_t *data, const uint32_t *expected)
{
	static uint8_t frame[LONGEST + 64];
	unsigned int wrong = 0;

	for (uint32_t len = uroce_network_len(framing) + UROCE_BTH_LEN; len < 112; len++) {
		for (uint32_t payload_len = UROCE_ICRC_STRIDE; payload_len <= 4096;
		     payload_len += UROCE_ICRC_STRIDE) {
			for (int skew = 0; skew < 64; skew++) {
				uint8_t *at = frame + skew;

				memset(frame, 0, sizeof(frame));
				memcpy(at, data, len);
				wrong +=
					kernel->append(at, len, framing, data + len, payload_len) !=
						expected[len + payload_len] ||
					memcmp(at, data, len + payload_len) != 0 ||
					at[len + payload_len] != 0;
			}
		}
	}
	cr_assert_eq(wrong, 0, "%s, framing %d", kernel->name, framing);
}

Test(icrc, the_fused_copy_copies_and_covers_the_same_bytes)
{
	for_each_kernel(check_append);
}

static void
check_other_copy(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing,
		 const uint8_t *data, const uint32_t *expected)
{
	static uint8_t copy[LONGEST];

	for (uint32_t head = uroce_network_len(framing) + UROCE_BTH_LEN; head < 112; head += 4) {
		for (uint32_t count = UROCE_ICRC_STRIDE; count <= 4096;
		     count += UROCE_ICRC_STRIDE) {
			memset(copy, 0, sizeof(copy));
			cr_assert_eq(kernel->compute_and_copy(data, head + count, framing, copy + 1,
							      data + 3, count),
				     expected[head + count], "%s", kernel->name);
			cr_assert(copy[0] == 0 && memcmp(copy + 1, data + 3, count) == 0 &&
				  copy[count + 1] == 0);
		}
	}
}

Test(icrc, another_payload_is_copied_meanwhile)
{
	for_each_kernel(check_other_copy);
}

static void
check_bounds(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing,
	     const uint8_t *data, const uint32_t *expected)
{
	size_t page = sysconf(_SC_PAGESIZE);
	uint8_t *fenced =
		(uint8_t *)mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
		page;

	cr_assert_eq(mprotect(fenced, page, PROT_READ | PROT_WRITE), 0);
	for (uint32_t len = uroce_network_len(framing) + UROCE_BTH_LEN; len < 700; len++) {
		cr_assert_eq(kernel->compute(memcpy(fenced, data, len), len, framing),
			     expected[len]);
		cr_assert_eq(kernel->compute(memcpy(fenced + page - len, data, len), len, framing),
			     expected[len]);
	}
	munmap(fenced - page, 3 * page);
}

Test(icrc, nothing_outside_the_packet_is_read)
{
	for_each_kernel(check_bounds);
}

static void
check_runs(const struct uroce_icrc_kernel *kernel, enum uroce_framing framing, const uint8_t *data,
	   const uint32_t *expected)
{
	static uint8_t bytes[5][UROCE_ETH_LEN + LONGEST];
	struct uroce_frame frames[UROCE_DIM(bytes)];
	const unsigned int count = UROCE_DIM(bytes);

	for (uint32_t len = uroce_network_len(framing) + UROCE_BTH_LEN; len < 4200; len += 4) {
		for (unsigned int i = 0; i < count; i++) {
			frames[i] = (struct uroce_frame){bytes[i], UROCE_ETH_LEN + len + 4, 0};
			memcpy(bytes[i] + UROCE_ETH_LEN, data, len + UROCE_ICRC_LEN);
		}
		kernel->generate_many(frames, count, UROCE_ETH_LEN, len, framing);
		for (unsigned int i = 0; i < count; i++)
			cr_assert_eq(uroce_icrc_load(bytes[i] + UROCE_ETH_LEN + len), expected[len],
				     "%s, length %u", kernel->name, len);
		cr_assert_eq(kernel->check_many(frames, count, UROCE_ETH_LEN, len, framing), count);
		bytes[len / 4 % count][UROCE_ETH_LEN + len - 1] ^= 1;
		cr_assert_eq(kernel->check_many(frames, count, UROCE_ETH_LEN, len, framing),
			     len / 4 % count, "%s, length %u", kernel->name, len);
	}
}

Test(icrc, a_run_is_generated_and_checked_up_to_its_first_bad_packet)
{
	for_each_kernel(check_runs);
}
