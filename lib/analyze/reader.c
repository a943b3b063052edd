/* SPDX-License-Identifier: BSD-3-Clause */

#include "analyze/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "wire/pcapng.h"

#define BUFFER (2 * UROCE_MAX_CAPTURED)
#define PCAP_MICRO 0xa1b2c3d4
#define PCAP_NANO 0xa1b23c4d
#define PCAP_FILE_HEADER 24
#define PCAP_RECORD_HEADER 16
#define BLOCK_OVERHEAD 12
#define MICROSECONDS 6
#define NANOSECONDS 9
#define BINARY_RESOLUTION 0x80
#define CUT_OFF "it is cut off in the middle of a packet"
#define BAD_LENGTH "a length in it is impossible, so the rest cannot be read"

struct interface {
	uint16_t link_type;
	uint8_t resolution; /* as pcapng gives it */
	uint64_t drops;
};

struct uroce_reader {
	gzFile file;
	bool is_pcapng, swapped;
	const char *damage;
	uint64_t earlier_drops; /* of the sections before this one */
	uint64_t time_ns;
	uint32_t interface_count;
	struct interface interfaces[UROCE_MAX_INTERFACES];
	uint32_t at, end;
	uint8_t bytes[BUFFER];
};

static uint32_t
word_at(const struct uroce_reader *reader, const uint8_t *at)
{
	uint32_t word;

	memcpy(&word, at, sizeof(word));
	return reader->swapped ? __builtin_bswap32(word) : word;
}

static uint16_t
half_at(const struct uroce_reader *reader, const uint8_t *at)
{
	uint16_t half;

	memcpy(&half, at, sizeof(half));
	return reader->swapped ? __builtin_bswap16(half) : half;
}

static void
note_end(struct uroce_reader *reader)
{
	int error;

	gzerror(reader->file, &error);
	if (error == Z_ERRNO)
		reader->damage = strerror(errno);
	else if (error != Z_OK && error != Z_BUF_ERROR)
		reader->damage = "its gzip compression is damaged";
	else if (error != Z_OK || reader->end != 0)
		reader->damage = CUT_OFF;
}

/*
 * Returns the next `len` bytes, at most BUFFER, without consuming them. NULL if the file ends
 * first.
 */
static const uint8_t *
peek(struct uroce_reader *reader, uint32_t len)
{
	while (reader->end - reader->at < len) {
		int got;

		memmove(reader->bytes, reader->bytes + reader->at, reader->end -= reader->at);
		reader->at = 0;
		got = gzread(reader->file, reader->bytes + reader->end, BUFFER - reader->end);
		if (got <= 0) {
			note_end(reader);
			return NULL;
		}
		reader->end += got;
	}
	return reader->bytes + reader->at;
}

static const uint8_t *
take(struct uroce_reader *reader, uint32_t len)
{
	const uint8_t *bytes = peek(reader, len);

	reader->at += bytes != NULL ? len : 0;
	return bytes;
}

static bool
damaged(struct uroce_reader *reader, const char *why)
{
	reader->damage = why;
	return false;
}

static uint64_t
to_ns(uint64_t ticks, uint8_t resolution)
{
	__extension__ typedef unsigned __int128 wide;

	if (resolution & BINARY_RESOLUTION)
		return (uint64_t)((wide)ticks * UROCE_SECOND >> (resolution & ~BINARY_RESOLUTION));
	for (; resolution < NANOSECONDS; resolution++)
		ticks *= 10;
	for (; resolution > NANOSECONDS; resolution--)
		ticks /= 10;
	return ticks;
}

static bool
next_record(struct uroce_reader *reader, struct uroce_captured *frame)
{
	const uint8_t *header = peek(reader, PCAP_RECORD_HEADER);
	uint32_t captured = header != NULL ? word_at(reader, header + 8) : 0;

	if (captured > UROCE_MAX_CAPTURED)
		return damaged(reader, BAD_LENGTH);
	if (header == NULL || (header = take(reader, PCAP_RECORD_HEADER + captured)) == NULL)
		return false;
	*frame = (struct uroce_captured){
		.data = header + PCAP_RECORD_HEADER,
		.captured = captured,
		.len = word_at(reader, header + 12),
		.time_ns = word_at(reader, header) * UROCE_SECOND +
			   to_ns(word_at(reader, header + 4), reader->interfaces[0].resolution),
		.link_type = reader->interfaces[0].link_type,
	};
	return true;
}

/* The value of an option that is `len` bytes long; or NULL. */
static const uint8_t *
find_option(const struct uroce_reader *reader, const uint8_t *at, const uint8_t *end,
	    enum pcapng_option code, uint16_t len)
{
	while (end - at >= 4 + len && half_at(reader, at) != PCAPNG_END) {
		uint32_t size = 4 + uroce_align_up(half_at(reader, at + 2), 4);

		if (half_at(reader, at) == code && half_at(reader, at + 2) == len)
			return at + 4;
		at += UROCE_MIN(size, end - at);
	}
	return NULL;
}

static void
add_interface(struct uroce_reader *reader, const uint8_t *body, uint32_t len)
{
	const uint8_t *resolution =
		find_option(reader, body + 8, body + len, PCAPNG_INTERFACE_RESOLUTION, 1);

	if (reader->interface_count == UROCE_MAX_INTERFACES)
		reader->damage = "it has more interfaces than the limit of 4096";
	else
		reader->interfaces[reader->interface_count++] = (struct interface){
			half_at(reader, body), resolution != NULL ? *resolution : MICROSECONDS};
}

/* An interface statistics block gives running totals, so it replaces the one before. */
static void
read_statistics(struct uroce_reader *reader, const uint8_t *body, uint32_t len)
{
	static const enum pcapng_option kinds[] = {PCAPNG_STATISTICS_INTERFACE_DROPS,
						   PCAPNG_STATISTICS_SYSTEM_DROPS};
	uint64_t total = 0, drops;

	for (size_t i = 0; i < UROCE_DIM(kinds); i++) {
		const uint8_t *value =
			find_option(reader, body + 12, body + len, kinds[i], sizeof(drops));

		if (value != NULL) {
			memcpy(&drops, value, sizeof(drops));
			total += reader->swapped ? __builtin_bswap64(drops) : drops;
		}
	}
	if (word_at(reader, body) < reader->interface_count)
		reader->interfaces[word_at(reader, body)].drops = total;
}

static bool
read_packet(struct uroce_reader *reader, uint32_t type, const uint8_t *body, uint32_t len,
	    struct uroce_captured *frame)
{
	bool is_simple = type == PCAPNG_SIMPLE_PACKET;
	uint32_t head = is_simple ? 4 : 20;

	if (len < head || (!is_simple && word_at(reader, body + 12) > len - head))
		return damaged(reader, BAD_LENGTH);
	*frame = (struct uroce_captured){body + head, .len = word_at(reader, body + head - 4)};
	frame->captured =
		is_simple ? UROCE_MIN(frame->len, len - head) : word_at(reader, body + 12);
	if (!is_simple)
		frame->interface =
			type == PCAPNG_PACKET ? word_at(reader, body) : half_at(reader, body);
	if (frame->interface >= reader->interface_count)
		return damaged(reader,
			       "a packet in it is of an interface that it does not describe");
	/* A simple packet block has no timestamp, so it gets that of the packet before it. */
	if (!is_simple)
		reader->time_ns =
			to_ns((uint64_t)word_at(reader, body + 4) << 32 | word_at(reader, body + 8),
			      reader->interfaces[frame->interface].resolution);
	frame->time_ns = reader->time_ns;
	frame->link_type = reader->interfaces[frame->interface].link_type;
	return true;
}

static bool
start_section(struct uroce_reader *reader, const uint8_t *block)
{
	reader->earlier_drops = uroce_reader_drops(reader);
	reader->interface_count = 0;
	if (word_at(reader, block + 8) != PCAPNG_BYTE_ORDER)
		reader->swapped = !reader->swapped;
	return word_at(reader, block + 8) == PCAPNG_BYTE_ORDER ||
	       damaged(reader, "a section of it has no byte order");
}

static bool
skip(struct uroce_reader *reader, uint32_t len)
{
	for (uint32_t step; len != 0; len -= step)
		if (take(reader, step = UROCE_MIN(len, BUFFER)) == NULL)
			return damaged(reader, reader->damage != NULL ? reader->damage : CUT_OFF);
	return true;
}

static bool
next_block(struct uroce_reader *reader, struct uroce_captured *frame)
{
	const uint8_t *block;

	while (reader->damage == NULL && (block = peek(reader, BLOCK_OVERHEAD)) != NULL) {
		uint32_t type = word_at(reader, block), len;

		if (type == PCAPNG_SECTION && !start_section(reader, block))
			return false;
		len = word_at(reader, block + 4);
		if (len < BLOCK_OVERHEAD || len % 4 != 0 || (type <= PCAPNG_PACKET && len > BUFFER))
			return damaged(reader, BAD_LENGTH);
		if (len > BUFFER) {
			skip(reader, len);
			continue;
		}
		if ((block = take(reader, len)) == NULL)
			return false;
		if (word_at(reader, block + len - 4) != len)
			return damaged(reader, BAD_LENGTH);
		len -= BLOCK_OVERHEAD;
		if (type == PCAPNG_PACKET || type == PCAPNG_SIMPLE_PACKET ||
		    type == PCAPNG_OLD_PACKET)
			return read_packet(reader, type, block + 8, len, frame);
		if (type == PCAPNG_INTERFACE && len >= 8)
			add_interface(reader, block + 8, len);
		else if (type == PCAPNG_STATISTICS && len >= 12)
			read_statistics(reader, block + 8, len);
	}
	return false;
}

bool
uroce_reader_next(struct uroce_reader *reader, struct uroce_captured *frame)
{
	return reader->is_pcapng ? next_block(reader, frame) : next_record(reader, frame);
}

static int
refuse(const uint8_t *start)
{
	static const struct {
		const char *magic, *program;
	} packers[] = {{"\x28\xb5\x2f\xfd", "zstd"},
		       {"\xfd\x37zX", "xz"},
		       {"BZh", "bzip2"},
		       {"\x04\x22\x4d\x18", "lz4"}};

	for (size_t i = 0; i < UROCE_DIM(packers); i++)
		if (memcmp(start, packers[i].magic, strlen(packers[i].magic)) == 0)
			return uroce_fail(EINVAL,
					  "it is packed by %s; run: %s -dc FILE | uroce analyze -",
					  packers[i].program, packers[i].program);
	return uroce_fail(EINVAL, "it is not a capture in pcap or pcapng form");
}

static int
read_start(struct uroce_reader *reader)
{
	const uint8_t *start = peek(reader, PCAP_FILE_HEADER);
	uint32_t magic;

	if (start == NULL && reader->damage == NULL)
		return uroce_fail(EINVAL, "it is empty, and so not a capture");
	if (start == NULL)
		return uroce_fail(EINVAL, "it is not a capture: %s",
				  reader->end != 0 ? "it is too short" : reader->damage);
	reader->is_pcapng = word_at(reader, start) == PCAPNG_SECTION;
	if (reader->is_pcapng)
		return start_section(reader, start) ? 0 : refuse(start);
	magic = word_at(reader, start);
	reader->swapped = magic != PCAP_MICRO && magic != PCAP_NANO;
	magic = word_at(reader, start);
	if (magic != PCAP_MICRO && magic != PCAP_NANO)
		return refuse(start);
	/*
	 * The upper half of the link type says whether frames have an FCS, which does not matter
	 * here.
	 */
	reader->interfaces[0] = (struct interface){(uint16_t)word_at(reader, start + 20),
						   magic == PCAP_NANO ? NANOSECONDS : MICROSECONDS};
	reader->at = PCAP_FILE_HEADER;
	return 0;
}

struct uroce_reader *
uroce_reader_open(int fd)
{
	struct uroce_reader *reader = calloc(1, sizeof(*reader));

	/* zlib also reads a file that is not compressed. */
	if (reader == NULL || (reader->file = gzdopen(fd, "rb")) == NULL) {
		close(fd);
		free(reader);
		return uroce_fail_null(ENOMEM, "there is no memory to read it");
	}
	if (read_start(reader) == 0)
		return reader;
	uroce_reader_close(reader);
	errno = EINVAL;
	return NULL;
}

const char *
uroce_reader_damage(const struct uroce_reader *reader)
{
	return reader->damage;
}

uint64_t
uroce_reader_drops(const struct uroce_reader *reader)
{
	uint64_t drops = reader->earlier_drops;

	for (uint32_t i = 0; i < reader->interface_count; i++)
		drops += reader->interfaces[i].drops;
	return drops;
}

void
uroce_reader_close(struct uroce_reader *reader)
{
	gzclose(reader->file);
	free(reader);
}
