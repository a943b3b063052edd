/* SPDX-License-Identifier: BSD-3-Clause */

#include "iwarp/rdmap.h"

#include "iwarp/mpa.h"
#include "wire/headers.h"

#define DDP_TAGGED 0x80
#define DDP_LAST 0x40
#define DDP_VERSION_MASK 0x03
#define DDP_VERSION 0x01
#define RDMAP_VERSION_MASK 0xc0
#define RDMAP_VERSION 0x40
#define RDMAP_OPCODE_MASK 0x0f

#define ATOMIC_OPCODE_MASK 0x0f
#define ATOMIC_FETCH_ADD 0
#define ATOMIC_CMP_SWAP 2

/* In a Terminate's control word: what follows it. */
#define TERM_SHIFT 16
#define TERM_HAS_LENGTH 0x8000
#define TERM_HAS_DDP 0x4000
#define TERM_HAS_RDMAP 0x2000

/* clang-format off */
#define TAGGED UROCE_DDP_TAGGED, UROCE_DDP_TAGGED_LEN, true
#define SEND UROCE_DDP_SENDS, UROCE_DDP_UNTAGGED_LEN, true
#define UNTAGGED(queue, len) UROCE_DDP_##queue, UROCE_DDP_UNTAGGED_LEN + (len)

const struct uroce_rdmap_kind uroce_rdmap_kinds[UROCE_RDMAP_OPCODES] = {
	[UROCE_RDMAP_WRITE] =		{"Write", TAGGED},
	[UROCE_RDMAP_READ_REQUEST] =	{"Read Request", UNTAGGED(REQUESTS, UROCE_RDMAP_READ_LEN)},
	[UROCE_RDMAP_READ_RESPONSE] =	{"Read Response", TAGGED},
	[UROCE_RDMAP_SEND] =		{"Send", SEND},
	[UROCE_RDMAP_SEND_INV] =	{"Send with Invalidate", SEND, .invalidates = true},
	[UROCE_RDMAP_SEND_SE] =		{"Send", SEND, .is_solicited = true},
	[UROCE_RDMAP_SEND_SE_INV] =	{"Send with Invalidate", SEND, true, true},
	[UROCE_RDMAP_TERMINATE] =	{"Terminate", UNTAGGED(TERMINATES, 4), true},
	[UROCE_RDMAP_IMMEDIATE] =	{"Immediate Data", UNTAGGED(SENDS, 8)},
	[UROCE_RDMAP_IMMEDIATE_SE] =	{"Immediate Data", UNTAGGED(SENDS, 8), false, true},
	[UROCE_RDMAP_ATOMIC_REQUEST] =	{"Atomic Request", UNTAGGED(REQUESTS, UROCE_RDMAP_ATOMIC_LEN)},
	[UROCE_RDMAP_ATOMIC_RESPONSE] =	{"Atomic Response", UNTAGGED(ATOMIC_RESPONSES, 12)},
};
/* clang-format on */

static void
build_rdmap(const struct uroce_segment *segment, uint8_t *at)
{
	const struct uroce_atomic *atomic = &segment->atomic;

	switch (segment->opcode) {
	case UROCE_RDMAP_READ_REQUEST:
		uroce_put32(at, segment->sink.stag);
		uroce_put64(at + 4, segment->sink.offset);
		uroce_put32(at + 12, segment->source.len);
		uroce_put32(at + 16, segment->source.stag);
		uroce_put64(at + 20, segment->source.offset);
		break;
	case UROCE_RDMAP_ATOMIC_REQUEST:
		uroce_put32(at, atomic->op == UROCE_ATOMIC_CMP_SWAP ? ATOMIC_CMP_SWAP
								    : ATOMIC_FETCH_ADD);
		uroce_put32(at + 4, segment->request_id);
		uroce_put32(at + 8, segment->source.stag);
		uroce_put64(at + 12, segment->source.offset);
		uroce_put64(at + 20, atomic->swap_add);
		uroce_put64(at + 28, atomic->swap_mask);
		uroce_put64(at + 36, atomic->compare);
		uroce_put64(at + 44, atomic->compare_mask);
		break;
	case UROCE_RDMAP_ATOMIC_RESPONSE:
		uroce_put32(at, segment->request_id);
		uroce_put64(at + 4, segment->value);
		break;
	case UROCE_RDMAP_IMMEDIATE:
	case UROCE_RDMAP_IMMEDIATE_SE:
		uroce_put64(at, segment->value);
		break;
	case UROCE_RDMAP_TERMINATE:
		uroce_put32(at, segment->value);
		break;
	default:
		break;
	}
}

uint32_t
uroce_rdmap_build(const struct uroce_segment *segment, uint8_t *bytes)
{
	const struct uroce_rdmap_kind *kind = &uroce_rdmap_kinds[segment->opcode];
	bool is_tagged = kind->queue == UROCE_DDP_TAGGED;

	bytes[0] = (is_tagged ? DDP_TAGGED : 0) | (segment->is_last ? DDP_LAST : 0) | DDP_VERSION;
	bytes[1] = RDMAP_VERSION | segment->opcode;
	uroce_put32(bytes + 2, segment->stag);
	if (is_tagged) {
		uroce_put64(bytes + 6, segment->offset);
	} else {
		uroce_put32(bytes + 6, kind->queue);
		uroce_put32(bytes + 10, segment->msn);
		uroce_put32(bytes + 14, segment->offset);
		build_rdmap(segment, bytes + UROCE_DDP_UNTAGGED_LEN);
	}
	return kind->header_len;
}

static enum uroce_terminate
parse_atomic_request(const uint8_t *at, struct uroce_segment *segment)
{
	uint32_t opcode = uroce_get32(at) & ATOMIC_OPCODE_MASK;

	segment->request_id = uroce_get32(at + 4);
	segment->source.stag = uroce_get32(at + 8);
	segment->source.offset = uroce_get64(at + 12);
	segment->source.len = sizeof(uint64_t);
	segment->atomic = (struct uroce_atomic){
		opcode == ATOMIC_CMP_SWAP ? UROCE_ATOMIC_CMP_SWAP : UROCE_ATOMIC_FETCH_ADD,
		.swap_add = uroce_get64(at + 20), .swap_mask = uroce_get64(at + 28),
		.compare = uroce_get64(at + 36), .compare_mask = uroce_get64(at + 44)};
	return opcode == ATOMIC_CMP_SWAP || opcode == ATOMIC_FETCH_ADD ? UROCE_TERM_NONE
								       : UROCE_TERM_OPCODE;
}

static enum uroce_terminate
parse_rdmap(const uint8_t *at, struct uroce_segment *segment)
{
	switch (segment->opcode) {
	case UROCE_RDMAP_READ_REQUEST:
		segment->sink.stag = uroce_get32(at);
		segment->sink.offset = uroce_get64(at + 4);
		segment->source.len = uroce_get32(at + 12);
		segment->source.stag = uroce_get32(at + 16);
		segment->source.offset = uroce_get64(at + 20);
		break;
	case UROCE_RDMAP_ATOMIC_REQUEST:
		return parse_atomic_request(at, segment);
	case UROCE_RDMAP_ATOMIC_RESPONSE:
		segment->request_id = uroce_get32(at);
		segment->value = uroce_get64(at + 4);
		break;
	case UROCE_RDMAP_IMMEDIATE:
	case UROCE_RDMAP_IMMEDIATE_SE:
		segment->value = uroce_get64(at);
		break;
	case UROCE_RDMAP_TERMINATE:
		segment->value = uroce_get32(at) >> TERM_SHIFT;
		break;
	default:
		break;
	}
	return UROCE_TERM_NONE;
}

static uint32_t
ddp_header_len(const uint8_t *bytes)
{
	return bytes[0] & DDP_TAGGED ? UROCE_DDP_TAGGED_LEN : UROCE_DDP_UNTAGGED_LEN;
}

enum uroce_terminate
uroce_rdmap_parse(const uint8_t *bytes, uint32_t len, struct uroce_segment *segment)
{
	const struct uroce_rdmap_kind *kind;
	uint32_t queue = UROCE_DDP_TAGGED;

	segment->opcode = UROCE_RDMAP_OPCODES;
	if (len == 0 || len < ddp_header_len(bytes))
		return UROCE_TERM_BAD_LENGTH;
	if ((bytes[0] & DDP_VERSION_MASK) != DDP_VERSION)
		return bytes[0] & DDP_TAGGED ? UROCE_TERM_TAGGED_VERSION
					     : UROCE_TERM_UNTAGGED_VERSION;
	if (!(bytes[0] & DDP_TAGGED) && (queue = uroce_get32(bytes + 6)) >= UROCE_DDP_QUEUES)
		return UROCE_TERM_BAD_QUEUE;
	if ((bytes[1] & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return UROCE_TERM_RDMAP_VERSION;
	if ((bytes[1] & RDMAP_OPCODE_MASK) >= UROCE_RDMAP_OPCODES)
		return UROCE_TERM_OPCODE;
	segment->opcode = bytes[1] & RDMAP_OPCODE_MASK;
	kind = &uroce_rdmap_kinds[segment->opcode];
	if (queue != kind->queue)
		return UROCE_TERM_OPCODE;
	segment->is_last = bytes[0] & DDP_LAST;
	if (!kind->has_payload && len > kind->header_len)
		return UROCE_TERM_TOO_LONG;
	if (len < kind->header_len || (!kind->has_payload && !segment->is_last))
		return UROCE_TERM_UNSPECIFIED;
	segment->stag = uroce_get32(bytes + 2);
	segment->payload = bytes + kind->header_len;
	segment->payload_len = len - kind->header_len;
	if (queue == UROCE_DDP_TAGGED) {
		segment->offset = uroce_get64(bytes + 6);
		return UROCE_TERM_NONE;
	}
	segment->msn = uroce_get32(bytes + 10);
	segment->offset = uroce_get32(bytes + 14);
	return parse_rdmap(bytes + UROCE_DDP_UNTAGGED_LEN, segment);
}

uint32_t
uroce_rdmap_build_terminate(enum uroce_terminate error, const uint8_t *fpdu, uint8_t *bytes)
{
	const uint32_t read_request_len = UROCE_DDP_UNTAGGED_LEN + UROCE_RDMAP_READ_LEN;
	struct uroce_segment terminate = {UROCE_RDMAP_TERMINATE, true, .msn = 1,
					  .value = (uint32_t)error << TERM_SHIFT};
	const uint8_t *culprit;
	uint32_t len, quoted;

	/* What MPA has refused cannot be trusted to have headers. */
	if (fpdu == NULL || error >= UROCE_TERM_MPA)
		return uroce_rdmap_build(&terminate, bytes);
	culprit = fpdu + UROCE_MPA_LENGTH_LEN;
	quoted = ddp_header_len(culprit);
	terminate.value |= TERM_HAS_LENGTH | TERM_HAS_DDP;
	if (error < UROCE_TERM_RDMAP_VERSION && uroce_get16(fpdu) == read_request_len &&
	    culprit[1] == (RDMAP_VERSION | UROCE_RDMAP_READ_REQUEST)) {
		quoted = read_request_len;
		terminate.value |= TERM_HAS_RDMAP;
	}
	len = uroce_rdmap_build(&terminate, bytes);
	memcpy(bytes + len, fpdu, UROCE_MPA_LENGTH_LEN + quoted);
	return len + UROCE_MPA_LENGTH_LEN + quoted;
}
