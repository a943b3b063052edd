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

void
uroce_pcap_begin(FILE *out)
{
	const struct {
		uint32_t magic;
		uint16_t major, minor;
		uint32_t reserved[2], snap, link_type;
	} header = {PCAP_MAGIC_NANOSECONDS, 2, 4, {0}, UINT16_MAX, PCAPNG_LINK_ETHERNET};

	fwrite(&header, sizeof(header), 1, out);
}

void
uroce_pcap_add(FILE *out, uint64_t time_ns, const struct uroce_frame *frame, uint32_t captured)
{
	const uint32_t header[] = {time_ns / UROCE_SECOND, time_ns % UROCE_SECOND, captured,
				   frame->len};

	fwrite(header, sizeof(header), 1, out);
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
uroce_pcapng_begin(FILE *out, uint32_t snap)
{
	static const char program[] = "uroce " UROCE_VERSION, interface[] = "uroce0";
	struct block block = {0};

	ADD(&block, uint32_t, PCAPNG_BYTE_ORDER);
	ADD(&block, uint16_t, 1, 0); /* the version */
	ADD(&block, int64_t, -1);    /* the section's length is not known */
	add_option(&block, PCAPNG_SECTION_PROGRAM, program, strlen(program));
	put(out, PCAPNG_SECTION, &block);

	block.len = 0;
	ADD(&block, uint16_t, PCAPNG_LINK_ETHERNET, 0);
	ADD(&block, uint32_t, snap);
	add_option(&block, PCAPNG_INTERFACE_NAME, interface, strlen(interface));
	add_option(&block, PCAPNG_INTERFACE_RESOLUTION, &(uint8_t){NANOSECONDS}, 1);
	put(out, PCAPNG_INTERFACE, &block);
}

void
uroce_pcapng_add(FILE *out, uint64_t time_ns, const struct uroce_frame *frame, uint32_t captured,
		 bool outbound)
{
	uint32_t direction = outbound ? PCAPNG_OUTBOUND : PCAPNG_INBOUND;
	struct block block;

	captured = UROCE_MIN(captured, UROCE_MAX_FRAME);
	block.len = 0;
	ADD(&block, uint32_t, 0, time_ns >> 32, time_ns, captured, frame->len);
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
