/* SPDX-License-Identifier: BSD-3-Clause */

/* A lane's data path: doorbells from programs, and frames from the port. */
#include "device/xrc.h"
#include "queue/doorbell.h"
#include "wire/icrc.h"
#include "wire/parse.h"
#include "wire/pause.h"
#include "wire/predict.h"

/* What a context's doorbells may cost in a pass: one for each, and one for each entry flushed. */
#define DOORBELL_BUDGET 256

bool
uroce_lane_is_ready_for(struct uroce_process *process)
{
	struct uroce_context *context = process->context;

	if (context == NULL)
		return true;
	uroce_context_poll_doorbells(context);
	return context->doorbells.index == context->doorbells.limit;
}

static uroce_always_inline unsigned int
take_doorbells(struct uroce_context *context, const struct uroce_qp_ops *ops)
{
	struct uroce_ring *doorbells = &context->doorbells;
	uint32_t waiting = uroce_ring_count(doorbells), count = 0;

	if (waiting == 0 || uroce_unlikely(context->core.suspended))
		return 0;
	for (uint64_t cost = 0; count < waiting && cost < DOORBELL_BUDGET; count++, cost++) {
		struct uroce_core_qp *qp;
		uint32_t doorbell;

		uroce_ring_copy_out(&doorbell, uroce_ring_entry(doorbells, doorbells->index++),
				    sizeof(doorbell));
		/*
		 * The slot must be free before the QP can ring again, or the ring could overflow.
		 */
		uroce_ring_release(doorbells);
		qp = uroce_lane_find_qp(context->lane, doorbell & UROCE_24_BITS);
		if (uroce_unlikely(qp == NULL || qp->context != &context->core))
			continue;
		ops->doorbell(qp, doorbell & UROCE_DOORBELL_RECEIVE);
		if (uroce_unlikely(qp->state >= IBV_QPS_SQE))
			cost += uroce_qp_posted(qp);
	}
	ops->commit(&context->lane->core);
	return count;
}

unsigned int
uroce_context_poll_doorbells(struct uroce_context *context)
{
	return take_doorbells(context, context->lane->qp_ops);
}

/* A lane that passes frames has InfiniBand's transport, so its calls can be direct. */
static __attribute__((noinline)) unsigned int
poll_ib_doorbells(struct uroce_context *context)
{
	static const struct uroce_qp_ops ops = {.doorbell = uroce_qp_doorbell,
						.commit = uroce_ib_commit};

	return take_doorbells(context, &ops);
}

unsigned int
uroce_lane_advance(struct uroce_lane *lane, uint64_t now_ns)
{
	struct uroce_context *context;
	unsigned int work = 0;

	lane->core.now_ns = now_ns;
	if (uroce_unlikely(!STAILQ_EMPTY(&lane->postponed)))
		work = uroce_lane_receive_postponed(lane);
	LIST_FOREACH(context, &lane->contexts, link)
		if (uroce_ring_count(&context->doorbells) != 0)
			work += poll_ib_doorbells(context);
	return work;
}

void
uroce_lane_set_link(struct uroce_lane *lane, bool up, uint32_t mtu)
{
	struct uroce_context *context;

	lane->link_up = up;
	lane->core.port_mtu = mtu;
	LIST_FOREACH(context, &lane->contexts, link)
		uroce_context_follow_link(context);
}

/* Returns false unless the frame is priority flow control, and the lane has classes to pause. */
static uroce_cold bool
take_pause(struct uroce_lane *lane, const struct uroce_frame *frame)
{
	struct uroce_qos *qos = &lane->core.qos;

	if (!qos->conf.has_classes || !uroce_is_pfc(frame->data, frame->len))
		return false;
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
		int quanta = uroce_pause_quanta(frame->data, tc);

		if (quanta < 0)
			continue;
		qos->classes[tc].pauses += quanta != 0;
		qos->classes[tc].paused_until_ns =
			lane->core.now_ns + (uint64_t)quanta * UROCE_PAUSE_QUANTUM_BITS * UROCE_US /
						    lane->transport.tuning.link_mbps;
	}
	return true;
}

static uroce_cold void
count_malformed(struct uroce_counters *counters, enum uroce_parse_result result)
{
	uint64_t *const reasons[] = {
		[UROCE_PARSE_NOT_ROCE] = &counters->drop_not_roce,
		[UROCE_PARSE_TRUNCATED] = &counters->drop_truncated,
		[UROCE_PARSE_BAD_IP] = &counters->drop_bad_ip,
		[UROCE_PARSE_BAD_LENGTH] = &counters->drop_bad_length,
		[UROCE_PARSE_BAD_VERSION] = &counters->drop_bad_version,
		[UROCE_PARSE_BAD_OPCODE] = &counters->drop_bad_opcode,
	};

	++*reasons[result];
}

/*
 * Gives the QP the packet, and then the following frames whose headers are predicted from it. The
 * batch may be suspended inside either call. That postpones the frames from `rx_next` on, and sets
 * `rx_end` to NULL.
 */
static uroce_always_inline void
give_to_qp(struct uroce_lane *lane, struct uroce_core_qp *qp, struct uroce_packet *pkt)
{
	const struct uroce_frame *later;
	unsigned int count;

	if (!uroce_qp_input_first(qp, pkt, lane->rx_next - 1) ||
	    (later = lane->rx_next) == lane->rx_end ||
	    (count = uroce_count_predicted(pkt, later, lane->rx_end - later)) == 0)
		return;
	lane->rx_next += count;
	count = uroce_qp_input_run(qp, pkt, later, count);
	if (lane->rx_end != NULL)
		lane->rx_next = later + count;
}

/* For a lane that isolates contexts: whether the frame that was just taken may be handled now. */
static bool
may_join_batch(struct uroce_lane *lane, struct uroce_core_qp *qp)
{
	if (qp != NULL && qp->context->suspended) {
		uroce_context_postpone(uroce_context_of_qp(qp), lane->rx_next - 1);
		return false;
	}
	if (!uroce_batch_excludes(&lane->core, qp != NULL ? qp->context : NULL))
		return true;
	lane->rx_next--;
	uroce_transport_commit(&lane->transport);
	return false;
}

/* Each request goes to the context of the SRQ that it names, so none can be predicted. */
static uroce_cold void
give_to_shared_qp(struct uroce_lane *lane, struct uroce_core_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_core_context *target = pkt->info->flags & UROCE_F_XRCETH
						    ? uroce_xrc_find_srq(lane, qp, pkt->hdr.srqn)
						    : NULL;
	bool stays = target == NULL || target == qp->context;

	if (!stays && !SLIST_EMPTY(&lane->core.dirty)) {
		lane->rx_next--;
		uroce_transport_commit(&lane->transport);
	} else if (stays || uroce_qp_try_to_move(qp, target)) {
		uroce_qp_input(qp, pkt);
	}
}

/* With VFs, QP 1 and each member of a group check the address for themselves. */
static bool
accepts_datagram(const struct uroce_lane *lane, const struct uroce_core_qp *qp,
		 const struct uroce_packet *pkt)
{
	if (uroce_likely(lane->vfs == 0))
		return uroce_route_accepts(lane, NULL, pkt);
	return qp == NULL || uroce_route_accepts(lane, uroce_context_of_qp(qp)->vf, pkt);
}

static void
receive_run(struct uroce_lane *lane)
{
	const struct uroce_frame *frame = lane->rx_next++;
	struct uroce_counters *counters = &lane->core.counters;
	struct uroce_packet pkt;
	enum uroce_parse_result result = uroce_parse(frame->data, frame->len, &pkt);
	struct uroce_core_qp *qp;

	if (uroce_unlikely(result != UROCE_PARSE_OK)) {
		if (!take_pause(lane, frame))
			count_malformed(counters, result);
		return;
	}
	qp = uroce_lane_find_qp(lane, pkt.hdr.dest_qpn);
	if (uroce_unlikely(lane->core.isolates_contexts) && !may_join_batch(lane, qp))
		return;
	if (uroce_unlikely(!uroce_icrc_ok(&pkt)))
		counters->rx_icrc_encapsulated++;
	/* We are a full member of the default partition, so either kind of member matches. */
	else if (uroce_unlikely((pkt.pkey & UROCE_PKEY_BASE) != UROCE_PKEY_BASE))
		counters->drop_bad_pkey++;
	else if (pkt.info->service == UROCE_UD && !accepts_datagram(lane, qp, &pkt))
		counters->drop_wrong_address++;
	else if (uroce_likely(qp != NULL && !qp->is_shared))
		give_to_qp(lane, qp, &pkt);
	else if (qp != NULL)
		give_to_shared_qp(lane, qp, &pkt);
	else if (pkt.hdr.dest_qpn == UROCE_MULTICAST_QPN)
		uroce_groups_input(lane, &pkt);
	else if (pkt.hdr.dest_qpn == UROCE_GSI_QPN)
		uroce_gsi_input(lane, &pkt);
	else
		counters->drop_no_qp++;
}

void
uroce_lane_input(struct uroce_lane *lane, const struct uroce_frame *frames, unsigned int count)
{
	lane->rx_next = frames;
	lane->rx_end = frames + count;
	while (lane->rx_next != lane->rx_end)
		receive_run(lane);
	uroce_transport_commit(&lane->transport);
}

void
uroce_lane_receive(struct uroce_lane *lane, const struct uroce_frame *frames, unsigned int count)
{
	uint64_t bytes = 0;

	for (unsigned int i = 0; i < count; i++)
		bytes += frames[i].len;
	lane->core.counters.rx_packets += count;
	lane->core.counters.rx_bytes += bytes;
	if (uroce_likely(STAILQ_EMPTY(&lane->postponed)))
		uroce_lane_input(lane, frames, count);
	else
		uroce_lane_postpone(lane, &lane->postponed, frames, count);
}

bool
uroce_qp_is_in_partition(const struct uroce_core_qp *qp, const struct uroce_packet *pkt)
{
	const struct uroce_lane *lane = uroce_context_of_qp(qp)->lane;

	return uroce_pkeys_match(pkt->pkey,
				 lane->device->conf.ib.port.pkeys[uroce_qp_pkey_index(qp)]);
}

/* QP 0 and QP 1 are not on a lane: see mad/management.h. */
static void
receive_infiniband_run(struct uroce_lane *lane)
{
	const struct uroce_frame *frame = lane->rx_next++;
	struct uroce_counters *counters = &lane->core.counters;
	struct uroce_packet pkt;
	enum uroce_parse_result result = uroce_parse_infiniband(frame->data, frame->len, &pkt);
	struct uroce_core_qp *qp;

	if (uroce_unlikely(result != UROCE_PARSE_OK)) {
		count_malformed(counters, result);
		return;
	}
	qp = uroce_lane_find_qp(lane, pkt.hdr.dest_qpn);
	if (uroce_unlikely(!uroce_icrc_ok(&pkt)))
		counters->rx_icrc_encapsulated++;
	else if (pkt.hdr.dest_qpn == UROCE_MULTICAST_QPN)
		uroce_groups_input(lane, &pkt);
	else if (uroce_unlikely(qp == NULL))
		counters->drop_no_qp++;
	else if (uroce_unlikely(!uroce_qp_is_in_partition(qp, &pkt)))
		counters->drop_bad_pkey++;
	else if (uroce_likely(!qp->is_shared))
		give_to_qp(lane, qp, &pkt);
	else
		give_to_shared_qp(lane, qp, &pkt);
}

static bool
passes_link_layer(struct uroce_lane *lane, const struct uroce_frame *frame)
{
	const struct uroce_ib_port *port = &lane->device->conf.ib.port;
	uint16_t dlid;

	if (uroce_unlikely(!uroce_vcrc_ok(frame))) {
		lane->core.counters.drop_bad_vcrc++;
		return false;
	}
	dlid = uroce_lrh_dlid(frame->data);
	if (uroce_likely(port->state >= IBV_PORT_ARMED) &&
	    (uroce_ib_port_has_lid(port, dlid) || uroce_lid_is_multicast(dlid)))
		return true;
	lane->core.counters.drop_no_route++;
	return false;
}

void
uroce_lane_receive_infiniband(struct uroce_lane *lane, const struct uroce_frame *frames,
			      unsigned int count)
{
	struct uroce_counters *counters = &lane->core.counters;

	counters->rx_packets += count;
	for (unsigned int i = 0; i < count; i++)
		counters->rx_bytes += frames[i].len - UROCE_MIN(frames[i].len, UROCE_VCRC_LEN);
	/* Each turn takes the frames up to one that the link layer drops, and skips that. */
	for (unsigned int end = 0; end < count; end++) {
		lane->rx_next = frames + end;
		while (end < count && passes_link_layer(lane, &frames[end]))
			end++;
		lane->rx_end = frames + end;
		while (lane->rx_next != lane->rx_end)
			receive_infiniband_run(lane);
	}
	uroce_transport_commit(&lane->transport);
}
