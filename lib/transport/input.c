/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks that every packet for a QP meets, and the choice of the role that takes it. */
#include "transport/roles.h"

/* ICRCs are checked this far ahead of their packets' use, so that those stay in the L1 cache. */
#define CHECK_AHEAD_BYTES 16384

/* The reasons that keep any received packet from the fast path. */
#define SLOW_INPUT (UROCE_SLOW_NOT_RC | UROCE_SLOW_IN_ERROR | UROCE_SLOW_CONGESTED)

/* An XRC QP has only one of the two roles. */
static bool
has_role_for(const struct uroce_qp *qp, const struct uroce_opcode_info *info)
{
	return info->service == qp->service &&
	       qp->core.type !=
		       (info->flags & UROCE_F_RESPONSE ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND);
}

/* Gives frames to the completer's loop or the responder's, unless there is a reason to go slow. */
static uroce_always_inline uint32_t
try_fast_path(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct uroce_frame *frames,
	      uint32_t count, const bool middles)
{
	if (pkt->congested || uroce_qp_is_slow(qp, SLOW_INPUT | (middles ? UROCE_SLOW_FOREIGN : 0)))
		return 0;
	if (!(pkt->info->flags & UROCE_F_RESPONSE)) {
		if (uroce_qp_is_slow(qp, UROCE_SLOW_RESPONDER_GAP))
			return 0;
		return (middles ? uroce_execute_middles : uroce_execute_messages)(qp, pkt, frames,
										  count);
	}
	if (uroce_qp_is_slow(qp, UROCE_SLOW_REQUESTER_GAP | UROCE_SLOW_CREDITS))
		return 0;
	return (middles ? uroce_completer_input_middles
			: uroce_completer_input_messages)(qp, pkt, frames, count);
}

/* The lane has counted them already, with the rest of their burst. */
static uroce_always_inline void
count_received(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t packets)
{
	uint64_t bytes = (uint64_t)packets * uroce_packet_frame_len(pkt);

	qp->stats->rx_packets += packets;
	qp->stats->rx_bytes += bytes;
	if (uroce_unlikely(qp->core.lane->has_qos)) {
		qp->core.context->share->counters.rx_packets += packets;
		qp->core.context->share->counters.rx_bytes += bytes;
	}
}

/* With its `frame`, a request is offered to the fast path, as a run of one. */
static uroce_always_inline bool
input(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct uroce_frame *frame)
{
	struct uroce_core_qp *core = &qp->core;

	count_received(qp, pkt, 1);
	/* One multicast packet can complete more receives than a burst has packets. */
	if (uroce_unlikely(uroce_qp_transport(qp)->pending_wc_count == UROCE_BURST))
		uroce_transport_commit(uroce_qp_transport(qp));

	if (uroce_unlikely(core->state < IBV_QPS_RTR || core->state == IBV_QPS_ERR)) {
		UROCE_COUNT(qp, drop_qp_state);
	} else if (qp->service != UROCE_UD && uroce_unlikely(!uroce_path_matches(&qp->path, pkt))) {
		UROCE_COUNT(qp, drop_wrong_address);
	} else if (uroce_unlikely(pkt->info->op == UROCE_OP_CNP)) {
		uroce_congestion_on_cnp(qp);
	} else if (uroce_unlikely(!has_role_for(qp, pkt->info))) {
		UROCE_COUNT(qp, drop_wrong_service);
	} else {
		if (uroce_unlikely(pkt->congested | qp->marked | uroce_qp_transport(qp)->marking))
			uroce_congestion_on_packet(qp, pkt);
		uroce_qp_mark_dirty(core);
		if (pkt->info->flags & UROCE_F_RESPONSE)
			uroce_completer_input(qp, pkt);
		else if (frame == NULL || core->state == IBV_QPS_RTR ||
			 uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED) ||
			 try_fast_path(qp, pkt, frame, 1, false) == 0)
			uroce_responder_input(qp, pkt);
		return !uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED);
	}
	return false;
}

bool
uroce_qp_input(struct uroce_core_qp *core, const struct uroce_packet *pkt)
{
	return input(uroce_qp_of(core), pkt, NULL);
}

bool
uroce_qp_input_first(struct uroce_core_qp *core, const struct uroce_packet *pkt,
		     const struct uroce_frame *frame)
{
	return input(uroce_qp_of(core), pkt, frame);
}

/* Each payload is copied while the next packet's ICRC is computed, so after its own was checked. */
static uint32_t
copy_middles(const struct uroce_packet *pkt, const struct uroce_frame *frames, uint32_t count,
	     uint32_t psn, uint64_t addr)
{
	struct uroce_rx_run run = {*pkt, frames, frames + count};
	uint8_t *to = (uint8_t *)(uintptr_t)addr;
	uint32_t len = pkt->hdr.payload_len;

	if (!uroce_rx_run_next_is(&run, psn, 0) || run.pkt.hdr.ack_req || !uroce_icrc_ok(&run.pkt))
		return 0;
	for (;; to += len) {
		const uint8_t *checked = run.pkt.payload;

		run.next++;
		if (!uroce_rx_run_next_is(&run, ++psn, 0) || run.pkt.hdr.ack_req) {
			memcpy(to, checked, len);
			break;
		}
		if (uroce_icrc.compute_and_copy(run.pkt.network, run.pkt.covered_len,
						run.pkt.framing, to, checked,
						len) != uroce_icrc_of(&run.pkt))
			break;
	}
	return run.next - frames;
}

struct middles {
	const struct uroce_packet *pkt;
	const struct uroce_frame *frames;
	uint32_t count, psn;
};

static inline void
try_to_copy_middles(void *arg, uint64_t addr)
{
	struct middles *run = arg;

	run->count = copy_middles(run->pkt, run->frames, run->count, run->psn, addr);
}

uint32_t
uroce_rx_copy_middles(const struct uroce_packet *pkt, const struct uroce_frame *frames,
		      uint32_t count, uint32_t psn, struct uroce_stream *stream, uint64_t addr)
{
	struct middles run = {pkt, frames, count, psn};

	/*
	 * After a fault, the general path copies the same bytes again, and finds the packet to
	 * blame.
	 */
	return uroce_mem_try_direct(stream, addr, count * pkt->hdr.payload_len, try_to_copy_middles,
				    &run)
		       ? run.count
		       : 0;
}

static uroce_always_inline uint32_t
take_run(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct uroce_frame *frames,
	 uint32_t count, const bool middles)
{
	uint32_t taken = try_fast_path(qp, pkt, frames, count, middles);

	count_received(qp, pkt, taken);
	return taken;
}

unsigned int
uroce_qp_input_run(struct uroce_core_qp *core, struct uroce_packet *pkt,
		   const struct uroce_frame *frames, unsigned int count)
{
	unsigned int most = UROCE_MAX(CHECK_AHEAD_BYTES / pkt->covered_len, 1), taken = 0, intact;
	struct uroce_qp *qp = uroce_qp_of(core);

	if (!(pkt->info->flags & (UROCE_F_FIRST | UROCE_F_LAST)))
		taken = take_run(qp, pkt, frames, count, true);
	for (intact = most; taken < count && intact == most; taken += intact) {
		const struct uroce_frame *chunk = frames + taken;

		intact = uroce_icrc.check_many(chunk, UROCE_MIN(count - taken, most),
					       pkt->network_at, pkt->covered_len, pkt->framing);
		/* What no loop takes goes through the general path, and saves only its parsing. */
		for (unsigned int i = take_run(qp, pkt, chunk, intact, false); i < intact; i++) {
			uroce_parse_predicted(pkt, &chunk[i], pkt->info->flags);
			uroce_qp_input(core, pkt);
		}
	}
	return taken;
}
