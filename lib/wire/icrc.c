/* SPDX-License-Identifier: BSD-3-Clause */

#include <isa-l/crc.h>

#include "base/compiler.h"
#include "wire/icrc_pvt.h"

#define ICRC_POLYNOMIAL UINT32_C(0xedb88320)
/* Read as 32 bits, it is the VCRC's times x^16, and so suits the ICRC's arithmetic. */
#define VCRC_POLYNOMIAL UINT32_C(0xd008)
/* The ICRC's register after the eight leading bytes of ones. */
#define AFTER_ONES UINT32_C(0xdebb20e3)

#define ONES8(at) [at] = 0xff
#define ONES16(at) ONES8(at), ONES8((at) + 1)
#define VIRTUAL_LANE [0] = 0xf0
#define CLASS_FLOW_AND_HOPS [0] = 0x0f, ONES8(1), ONES16(2), ONES8(UROCE_IPV6_HOPS)
/* The BTH's byte of FECN, BECN and reserved bits, which precedes the QP number. */
#define BTH(at) ONES8((at) + UROCE_BTH_QPN)
#define UDP_AND_BTH(at) ONES16((at) + UROCE_UDP_CHECKSUM), BTH((at) + UROCE_UDP_LEN)

struct uroce_crc_start uroce_icrc_starts[UROCE_FRAMINGS] = {
	[UROCE_FRAMING_IPV4] = {{ONES8(UROCE_IPV4_TOS), ONES8(UROCE_IPV4_TTL),
				 ONES16(UROCE_IPV4_CHECKSUM), UDP_AND_BTH(UROCE_IPV4_LEN)},
				{AFTER_ONES}},
	[UROCE_FRAMING_IPV6] = {{CLASS_FLOW_AND_HOPS, UDP_AND_BTH(UROCE_IPV6_LEN)}, {AFTER_ONES}},
	[UROCE_FRAMING_GRH] = {{CLASS_FLOW_AND_HOPS, BTH(UROCE_IPV6_LEN)}, {AFTER_ONES}},
	[UROCE_FRAMING_LRH] = {{VIRTUAL_LANE, BTH(UROCE_LRH_LEN)}, {UINT32_MAX}},
};
struct uroce_crc_start uroce_vcrc_start = {.seeds = {UINT16_MAX}};

static uint16_t vcrc_of_byte[UINT8_MAX + 1];

static bool
portable_usable(void)
{
	return true;
}

static uint32_t
portable_compute(const uint8_t *network, uint32_t len, enum uroce_framing framing)
{
	uint8_t masked[UROCE_IPV6_LEN + UROCE_UDP_LEN + UROCE_BTH_LEN];
	uint32_t masked_len = uroce_network_len(framing) + UROCE_BTH_LEN;
	uint32_t crc;

	for (uint32_t i = 0; i < masked_len; i++)
		masked[i] = network[i] | uroce_icrc_starts[framing].mask[i];
	/* ISA-L inverts the register on the way in and on the way out. */
	crc = crc32_gzip_refl(~uroce_icrc_starts[framing].seeds[0], masked, masked_len);
	return crc32_gzip_refl(crc, network + masked_len, len - masked_len);
}

static uint32_t
portable_append(uint8_t *network, uint32_t len, enum uroce_framing framing, const uint8_t *payload,
		uint32_t payload_len)
{
	memcpy(network + len, payload, payload_len);
	return portable_compute(network, len + payload_len, framing);
}

uint32_t
uroce_icrc_copy_then_compute(const uint8_t *network, uint32_t len, enum uroce_framing framing,
			     uint8_t *to, const uint8_t *from, uint32_t count)
{
	memcpy(to, from, count);
	return uroce_icrc.compute(network, len, framing);
}

void
uroce_icrc_generate_each(const struct uroce_frame *frames, unsigned int count, uint32_t network_at,
			 uint32_t len, enum uroce_framing framing)
{
	for (unsigned int i = 0; i < count; i++)
		uroce_icrc_store(frames[i].data + network_at + len,
				 uroce_icrc.compute(frames[i].data + network_at, len, framing));
}

unsigned int
uroce_icrc_check_each(const struct uroce_frame *frames, unsigned int count, uint32_t network_at,
		      uint32_t len, enum uroce_framing framing)
{
	unsigned int valid = 0;

	while (valid < count &&
	       uroce_icrc_load(frames[valid].data + network_at + len) ==
		       uroce_icrc.compute(frames[valid].data + network_at, len, framing))
		valid++;
	return valid;
}

uint16_t
uroce_vcrc_by_table(const uint8_t *lrh, uint32_t len)
{
	uint16_t crc = UINT16_MAX;

	for (uint32_t i = 0; i < len; i++)
		crc = crc >> 8 ^ vcrc_of_byte[(crc ^ lrh[i]) & UINT8_MAX];
	return ~crc;
}

const struct uroce_icrc_kernel uroce_icrc_portable = {"portable", portable_usable, portable_compute,
						      portable_append, UROCE_ICRC_ONE_BY_ONE};

const struct uroce_icrc_kernel *const uroce_icrc_kernels[] = {
#ifdef __x86_64__
	&uroce_icrc_clmul512, &uroce_icrc_clmul256,
	&uroce_icrc_clmul128,
#elif defined(__aarch64__)
	&uroce_icrc_pmull, &uroce_icrc_crc32,
#endif
	&uroce_icrc_portable, NULL,
};

struct uroce_icrc_kernel uroce_icrc;
struct uroce_crc_weights uroce_icrc_weights, uroce_vcrc_weights;

static uint32_t
times_x_to_the(int power, uint32_t value, uint32_t polynomial)
{
	for (int bit = 0; bit < power; bit++)
		value = value >> 1 ^ (value & 1 ? polynomial : 0);
	return value;
}

/* The weight of eight bytes that start `left` bytes from the end is x^(8 * left - 32). */
static void
fill_weights(struct uroce_crc_weights *weights, uint32_t polynomial)
{
	uint32_t power = UINT32_C(1) << 31;

	for (size_t left = 4; left <= UROCE_ICRC_WEIGHED; left += 4) {
		weights->rows[left / 4 % 2][(UROCE_ICRC_WEIGHED - left) / 8] = (uint64_t)power << 1;
		power = times_x_to_the(32, power, polynomial);
	}
}

static void
fill_seeds(struct uroce_crc_start *start, uint32_t polynomial)
{
	for (size_t i = 1; i < UROCE_DIM(start->seeds); i++)
		start->seeds[i] = times_x_to_the(32, start->seeds[i - 1], polynomial);
}

__attribute__((constructor)) static void
choose_kernel(void)
{
	const struct uroce_icrc_kernel *const *kernel = uroce_icrc_kernels;

	fill_weights(&uroce_icrc_weights, ICRC_POLYNOMIAL);
	fill_weights(&uroce_vcrc_weights, VCRC_POLYNOMIAL);
	for (enum uroce_framing framing = 0; framing < UROCE_FRAMINGS; framing++)
		fill_seeds(&uroce_icrc_starts[framing], ICRC_POLYNOMIAL);
	fill_seeds(&uroce_vcrc_start, VCRC_POLYNOMIAL);
	for (uint32_t byte = 0; byte <= UINT8_MAX; byte++)
		vcrc_of_byte[byte] = times_x_to_the(8, byte, VCRC_POLYNOMIAL);
	while (!(*kernel)->usable())
		kernel++;
	uroce_icrc = **kernel;
}
