/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Segments from a hostile peer, at an iWARP QP that has requests and receives posted. Whatever
 * comes, it must write only where it may, send only sound FPDUs, and complete all that was posted.
 */
#include "../iwarp_pair.h"
#include "input.h"

#define AREA 256
#define MAX_POSTED 32
#define UNTOUCHED 0xee

static struct {
	alignas(sizeof(uint64_t)) uint8_t before[AREA];
	uint8_t open[AREA], between[AREA], local[AREA], after[AREA];
} memory;

struct victim {
	struct iwarp_pair pair;
	struct ibv_mr *open, *local;
	struct uroce_mpa_half tx, rx; /* the peer's */
	uint32_t msns[UROCE_DDP_QUEUES + 1];
	unsigned int sends, receives;
};

static void
post(struct input *in, struct victim *victim)
{
	struct ibv_sge sge = {(uintptr_t)memory.local, take_below(in, 9), victim->local->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = take_below(in, IBV_WR_LOCAL_INV + 1),
				 .send_flags = IBV_SEND_SIGNALED | take_below(in, 2)};
	struct ibv_qp *qp = victim->pair.ends[1].qp;

	if (take_below(in, 2) && victim->sends < MAX_POSTED)
		victim->sends += ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL}) == 0;
	else if (victim->receives < MAX_POSTED)
		victim->receives += ibv_post_recv(qp, &(struct ibv_recv_wr){0, NULL, &sge, 1},
						  &(struct ibv_recv_wr *){NULL}) == 0;
}

/* Adds an FPDU to the peer's stream. It is nearly sound, so that most get past the CRC. */
static void
forge(struct input *in, struct victim *victim)
{
	struct iwarp_end *peer = &victim->pair.ends[0];
	uint8_t *fpdu = peer->stream + peer->sent, *bytes = fpdu + UROCE_MPA_LENGTH_LEN;
	struct uroce_segment segment = {take_below(in, UROCE_RDMAP_OPCODES),
					take_below(in, 4) != 3};
	const struct uroce_rdmap_kind *kind = &uroce_rdmap_kinds[segment.opcode];
	bool writes = segment.opcode == UROCE_RDMAP_WRITE;
	uint32_t len;

	segment.source.stag = take_near(in, victim->open->rkey);
	segment.source.offset = take_near(in, (uintptr_t)memory.open + take_below(in, AREA));
	segment.source.len = take_near(in, 8);
	segment.stag = writes ? segment.source.stag : take_near(in, 1);
	segment.offset = writes ? segment.source.offset : take_near(in, 0);
	segment.msn = take_near(in, victim->msns[kind->queue] + 1);
	segment.request_id = take_near(in, 0);
	victim->msns[kind->queue] += segment.is_last;
	len = uroce_rdmap_build(&segment, bytes);
	memset(bytes + len, 1, AREA);
	len = (uint8_t)take_near(in, len + (kind->has_payload ? take_below(in, 9) : 0));
	take_damage(in, bytes, len);
	len = uroce_mpa_frame(&victim->tx, fpdu, len);
	take_damage(in, fpdu, len);
	peer->sent += len;
}

static void
check_output(struct victim *victim)
{
	struct iwarp_end *end = &victim->pair.ends[1];
	struct uroce_segment segment;
	uint32_t len;

	for (; end->taken != end->sent; end->taken += len) {
		uint8_t *fpdu = end->stream + end->taken;

		REQUIRE(uroce_mpa_deframe(&victim->rx, fpdu, end->sent - end->taken, &len) ==
			UROCE_MPA_OK);
		REQUIRE(uroce_rdmap_parse(fpdu + UROCE_MPA_LENGTH_LEN, fpdu[0] << 8 | fpdu[1],
					  &segment) == UROCE_TERM_NONE);
		REQUIRE(segment.opcode != UROCE_RDMAP_READ_RESPONSE || segment.payload_len <= AREA);
	}
}

static void
check_end(struct victim *victim)
{
	const struct iwarp_end *end = &victim->pair.ends[1];
	struct ibv_wc wcs[IWARP_DEPTH];

	uroce_iwarp_stream_ended(end->core, 0);
	iwarp_pair_send(&victim->pair, 1, 0);
	check_output(victim);
	REQUIRE(ibv_poll_cq(end->send_cq, IWARP_DEPTH, wcs) == (int)victim->sends);
	REQUIRE(ibv_poll_cq(end->recv_cq, IWARP_DEPTH, wcs) == (int)victim->receives);
	for (size_t i = 0; i < AREA; i++)
		REQUIRE(memory.before[i] == UNTOUCHED && memory.between[i] == UNTOUCHED &&
			memory.after[i] == UNTOUCHED && (i < 8 || memory.local[i] == UNTOUCHED));
}

static void
parse_setup(const uint8_t *data, size_t size)
{
	uint8_t bytes[UROCE_MPA_MAX_SETUP] = "MPA ID Req Frame";
	const uint32_t key_len = strlen((char *)bytes);
	uint32_t len = UROCE_MIN(key_len + size, sizeof(bytes)), needed;
	struct uroce_mpa_setup setup;

	memcpy(bytes + key_len, data, len - key_len);
	if (uroce_mpa_parse_setup(bytes, len, false, &setup, &needed) == UROCE_MPA_OK)
		REQUIRE(needed <= len && setup.private_data + setup.private_len == bytes + needed);
	REQUIRE(needed <= sizeof(bytes));
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = {data, size};
	uint8_t how = take(&in, 1);
	struct victim victim = {.tx.has_markers = how & 1, .rx.has_markers = how & 2};

	parse_setup(data, size);
	iwarp_pair_open(
		&victim.pair,
		(struct uroce_mpa_setup){.wants_markers = how & 2, .rtr = how >> 2 & 6, 2, 2},
		(struct uroce_mpa_setup){.wants_markers = how & 1, .ird = 2, 2}, 0);
	memset(&memory, UNTOUCHED, sizeof(memory));
	victim.open = uroce_reg_mr(victim.pair.pd, memory.open, AREA,
				   IBV_ACCESS_LOCAL_WRITE | UROCE_ACCESS_REMOTE);
	victim.local = uroce_reg_mr(victim.pair.pd, memory.local, AREA, IBV_ACCESS_LOCAL_WRITE);
	if (how & 0x80) {
		iwarp_pair_send(&victim.pair, 0, 2 * UROCE_MPA_MAX_FPDU);
		victim.tx.offset = victim.pair.ends[0].sent;
		victim.msns[UROCE_DDP_REQUESTS] = (how >> 2 & 6) == UROCE_MPA_RTR_READ;
	}
	while (in.left != 0) {
		if (take_below(&in, 3) == 0)
			post(&in, &victim);
		else
			forge(&in, &victim);
		iwarp_pair_deliver(&victim.pair, 0, take_near(&in, SIZE_MAX));
		if (take_below(&in, 2) == 0)
			iwarp_pair_send(&victim.pair, 1, 2 * UROCE_MPA_MAX_FPDU);
	}
	check_end(&victim);
	iwarp_pair_close(&victim.pair);
	return 0;
}
