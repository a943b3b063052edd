/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * No library does this for us: DPDK's writer needs EAL and mbufs, and libpcap writes no pcapng.
 * Both formats are written in this machine's byte order, as they allow.
 */
#include "loop/pcap.h"

#include "base/compiler.h"
#include "wire/headers.h"
#include "wire/pcapng.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define NANOSECONDS 9 /* pcapng's resolution, as a negative power of ten */

static uint16_t
link_type(bool is_infiniband)
{
	return is_infiniband ? PCAPNG_LINK_ERF : PCAPNG_LINK_ETHERNET;
}

/* Writes what comes before a frame, and returns its length. */
static uint32_t
make_prefix(uint8_t erf[ERF_HEADER_LEN], bool is_infiniband, uint64_t time_ns, uint32_t captured,
	    uint32_t len)
{
	uint64_t time = htole64(time_ns / UROCE_SECOND << 32 |
				(time_ns % UROCE_SECOND << 32) / UROCE_SECOND);

	if (!is_infiniband)
		return 0;
	memset(erf, 0, ERF_HEADER_LEN);
	memcpy(erf, &time, sizeof(time));
	erf[ERF_TYPE] = ERF_TYPE_INFINIBAND;
	erf[ERF_FLAGS] = ERF_VARYING_LENGTH;
	uroce_put16(erf + ERF_RECORD_LENGTH, ERF_HEADER_LEN + captured);
	uroce_put16(erf + ERF_WIRE_LENGTH, len);
	return ERF_HEADER_LEN;
}

void
uroce_pcap_begin(FILE *out, bool is_infiniband)
{
	const struct {
		uint32_t magic;
		uint16_t major, minor;
		uint32_t reserved[2], snap, link_type;
	} header = {PCAP_MAGIC_NANOSECONDS, 2, 4, {0}, UINT16_MAX, link_type(is_infiniband)};

	fwrite(&header, sizeof(header), 1, out);
}

void
uroce_pcap_add(FILE *out, bool is_infiniband, uint64_t time_ns, const struct uroce_frame *frame,
	       uint32_t captured)
{
	uint8_t erf[ERF_HEADER_LEN];
	uint32_t prefix = make_prefix(erf, is_infiniband, time_ns, captured, frame->len);
	const uint32_t header[] = {time_ns / UROCE_SECOND, time_ns % UROCE_SECOND,
				   prefix + captured, prefix + frame->len};

	fwrite(header, sizeof(header), 1, out);
	fwrite(erf, 1, prefix, out);
	fwrite(frame->data, captured, 1, out);
}

/* The body of a pcapng block, while it is being put together. */
struct block {
	uint32_t len;
	uint8_t bytes[UROCE_MAX_FRAME + 128];
};

static void
add(struct block *block, const void *bytes, uint32_t len)
{
	memcpy(block->bytes + block->len, bytes, len);
	memset(block->bytes + block->len + len, 0, -len & 3);
	block->len += uroce_align_up(len, 4);
}

#define ADD(block, type, ...) \
	add(block, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}))

static void
add_option(struct block *block, enum pcapng_option code, const void *value, uint16_t len)
{
	ADD(block, uint16_t, code, len);
	add(block, value, len);
}

static void
put(FILE *out, uint32_t type, struct block *block)
{
	uint32_t head[] = {type, block->len + 4 * sizeof(uint32_t)};

	ADD(block, uint32_t, PCAPNG_END, head[1]);
	fwrite(head, sizeof(head), 1, out);
	fwrite(block->bytes, block->len, 1, out);
}

void
uroce_pcapng_begin(FILE *out, bool is_infiniband, uint32_t snap)
{
	static const char program[] = "uroce " UROCE_VERSION, interface[] = "uroce0";
	struct block block = {0};

	ADD(&block, uint32_t, PCAPNG_BYTE_ORDER);
	ADD(&block, uint16_t, 1, 0); /* the version */
	ADD(&block, int64_t, -1);    /* the section's length is not known */
	add_option(&block, PCAPNG_SECTION_PROGRAM, program, strlen(program));
	put(out, PCAPNG_SECTION, &block);

	block.len = 0;
	ADD(&block, uint16_t, link_type(is_infiniband), 0);
	ADD(&block, uint32_t, snap + (is_infiniband ? ERF_HEADER_LEN : 0));
	add_option(&block, PCAPNG_INTERFACE_NAME, interface, strlen(interface));
	add_option(&block, PCAPNG_INTERFACE_RESOLUTION, &(uint8_t){NANOSECONDS}, 1);
	put(out, PCAPNG_INTERFACE, &block);
}

void
uroce_pcapng_add(FILE *out, bool is_infiniband, uint64_t time_ns, const struct uroce_frame *frame,
		 uint32_t captured, bool outbound)
{
	uint32_t direction = outbound ? PCAPNG_OUTBOUND : PCAPNG_INBOUND;
	uint8_t erf[ERF_HEADER_LEN];
	struct block block;
	uint32_t prefix;

	captured = UROCE_MIN(captured, UROCE_MAX_FRAME);
	prefix = make_prefix(erf, is_infiniband, time_ns, captured, frame->len);
	block.len = 0;
	ADD(&block, uint32_t, 0, time_ns >> 32, time_ns, prefix + captured, prefix + frame->len);
	add(&block, erf, prefix);
	add(&block, frame->data, captured);
	add_option(&block, PCAPNG_PACKET_FLAGS, &direction, sizeof(direction));
	put(out, PCAPNG_PACKET, &block);
}

void
uroce_pcapng_end(FILE *out, uint64_t time_ns, uint64_t missed)
{
	struct block block = {0};

	ADD(&block, uint32_t, 0, time_ns >> 32, time_ns);
	add_option(&block, PCAPNG_STATISTICS_SYSTEM_DROPS, &missed, sizeof(missed));
	put(out, PCAPNG_STATISTICS, &block);
}
