/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Valid packets that no QP has sent, and that must change nothing: strays ahead of their PSN, and
 * duplicates of parts of READs. The model knows nothing of them.
 *
 * A stray within reach of the real packets is rightly taken for one. So each is either out of reach
 * of all that has been sent before it, or has grown too old when the next is sent.
 */
#include "wire/build.h"
#include "wire/icrc.h"
#include "wire/parse.h"
#include "wire/psn.h"
#include "world.h"

/* Longer than a frame waits for its host's next pass. */
#define WAITING_NS (10 * UROCE_MS)

static uint8_t
service_of(const struct flow *flow)
{
	return flow->qp->qp_type == IBV_QPT_RC ? UROCE_RC : UROCE_XRC;
}

/* It arrives now, and so before any packet that is sent from now on. */
static void
forge(const struct flow *flow, enum mishap mishap, struct uroce_headers hdr)
{
	bool response = mishap == FAR_RESPONSE;
	const struct node *from = response ? flow->to : flow->from;
	const struct node *to = response ? flow->from : flow->to;
	uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_frame frame = {.data = bytes};
	struct uroce_path path;

	uroce_path_init(&path, &(struct uroce_path_conf){.source = from->addresses[flow->gid_index],
							 .dest = to->addresses[flow->gid_index].gid,
							 .hop_limit = 64});
	hdr.dest_qpn = (response ? flow->qp : flow->peer)->qp_num;
	fill_random(uroce_build(&frame, &path, &hdr), hdr.payload_len);
	uroce_icrc_generate(&frame, path.network_at, path.framing);
	uroce_sim_inject(to->host, &frame);
	tally.mishaps[mishap]++;
}

static void
forge_request(const struct flow *flow, enum mishap mishap, uint32_t psn)
{
	static const uint8_t opcodes[] = {UROCE_WRITE_ONLY, UROCE_SEND_ONLY, UROCE_READ_REQUEST,
					  UROCE_FETCH_ADD};
	struct uroce_headers hdr = {
		.opcode = service_of(flow) | opcodes[below(UROCE_DIM(opcodes))],
		.ack_req = true,
		.psn = psn,
		.srqn = flow->to->xrc.srq->handle,
		.rkey = flow->target_mr->rkey,
		.dma_len = sizeof(uint64_t),
		.swap_add = 1,
	};

	hdr.va = flow->target_iova + sizeof(uint64_t) * below(TARGET_LEN / sizeof(uint64_t));
	if (uroce_opcodes[hdr.opcode].flags & UROCE_F_PAYLOAD)
		hdr.payload_len = hdr.dma_len;
	forge(flow, mishap, hdr);
}

void
strays_meddle(struct flow *flow)
{
	uint32_t unsent_psn;

	if (!world.has_strays || !flow->reliable || is_quiet(flow) || flow->done == flow->planned ||
	    !one_in(8))
		return;
	unsent_psn = attributes_of(flow->qp).sq_psn;
	if (flow->done == flow->posted && !flow->has_old_stray && one_in(2)) {
		flow->has_old_stray = true;
		flow->old_stray_psn = unsent_psn + 1 + below(UROCE_OOO_MAX_GAP);
		flow->quiet_until_ns =
			uroce_sim_now(world.sim) + UROCE_OOO_LIFETIME_NS + WAITING_NS;
		forge_request(flow, OLD_REQUEST, flow->old_stray_psn);
		return;
	}
	/* The old one may not have been dropped yet, and reach would count from it. */
	if (flow->has_old_stray &&
	    uroce_psn_before(unsent_psn, uroce_psn_near(unsent_psn, flow->old_stray_psn) + 1))
		unsent_psn = flow->old_stray_psn + 1;
	forge_request(flow, FAR_REQUEST,
		      unsent_psn + UROCE_OOO_MAX_GAP + 1 + (one_in(2) ? 0 : below(64)));
}

/* The flow whose READ request this is. */
static const struct flow *
flow_of(const struct uroce_packet *pkt)
{
	union ibv_gid source, dest;

	uroce_packet_gids(pkt, &source, &dest);
	for (const struct flow *flow = world.flows; flow < world.flows + world.flow_count; flow++)
		if (flow->peer->qp_num == pkt->hdr.dest_qpn &&
		    uroce_gid_equal(&dest, &flow->to->addresses[flow->gid_index].gid))
			return flow;
	fail("a READ is for no QP");
}

/*
 * A response vouches for all the requests before the first READ that is owed one. So a stray one
 * goes only with the READ that the peer expects next, when it has executed those and no more.
 */
void
strays_on_sent(const struct uroce_packet *pkt)
{
	const struct flow *flow;
	struct ibv_qp_attr peer;
	uint32_t awaited;

	if (!world.has_strays || pkt->info->op != UROCE_OP_READ)
		return;
	flow = flow_of(pkt);
	peer = attributes_of(flow->peer);
	awaited = (attributes_of(flow->qp).sq_psn - pkt->hdr.psn) & UROCE_PSN_MASK;
	if (peer.qp_state == IBV_QPS_ERR || peer.rq_psn != pkt->hdr.psn ||
	    awaited <= UROCE_OOO_MAX_GAP + 1)
		return;
	forge(flow, FAR_RESPONSE,
	      (struct uroce_headers){.opcode = service_of(flow) | UROCE_READ_MIDDLE,
				     .psn = pkt->hdr.psn + UROCE_OOO_MAX_GAP + 1 +
					    below(awaited - UROCE_OOO_MAX_GAP - 1),
				     .payload_len = flow->mtu});
}

/* What a requester would ask for if it had lost some of the responses, though not the first. */
static void
replay(const struct flow *flow, struct uroce_headers hdr, uint32_t psns)
{
	uint64_t faulty = (flow->target_iova + TARGET_LEN - hdr.va) / flow->mtu;
	/* It often starts at the packet that cannot be read, if there is one. */
	uint32_t first = faulty != 0 && faulty < psns && one_in(2) ? faulty : 1 + below(psns - 1);
	uint32_t end = first + 1 + below(psns - first);

	hdr.ack_req = false;
	hdr.psn += first;
	hdr.va += (uint64_t)first * flow->mtu;
	hdr.dma_len -= first * flow->mtu;
	/* A peer that goes back N takes the end of a part for a bad response. */
	if (end != psns && flow->from->selective) {
		hdr.dma_len = (end - first) * flow->mtu;
		forge(flow, PARTIAL_REPLAY, hdr);
	} else if (world.storm_now) {
		/* This skips responses that are not yet sent, which is a loss. */
		forge(flow, GO_BACK_REPLAY, hdr);
	}
}

/* Replays ask for no ACK, which tells them from the real request that they follow. */
void
strays_on_read_arrival(const struct uroce_packet *pkt)
{
	const struct flow *flow = flow_of(pkt);
	uint32_t psns = uroce_psn_count(pkt->hdr.dma_len, __builtin_ctz(flow->mtu));

	/* After a reconnection it may be an old request, of another MTU. */
	if (!world.stormy || !pkt->hdr.ack_req || psns == 1 ||
	    ((pkt->hdr.psn - flow->first_psn) & UROCE_PSN_MASK) >=
		    ((attributes_of(flow->qp).sq_psn - flow->first_psn) & UROCE_PSN_MASK))
		return;
	if (flow->doom == DOOM_REMOTE_FAULT || (world.has_strays && one_in(4)))
		for (uint64_t count = 1 + below(2); count > 0; count--)
			replay(flow, pkt->hdr, psns);
}
