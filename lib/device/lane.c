/* SPDX-License-Identifier: BSD-3-Clause */

/* A lane's data path: doorbells from programs, and frames from the port. */
#include "device/context.h"
#include "queue/doorbell.h"
#include "wire/alike.h"
#include "wire/icrc.h"
#include "wire/parse.h"

unsigned int
uroce_context_answer_doorbells(struct uroce_context *context)
{
	struct uroce_ring *doorbells = &context->doorbells;
	uint32_t count = uroce_ring_count(doorbells);

	if (count == 0)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		struct uroce_qp *qp;
		uint32_t doorbell;

		uroce_ring_copy_out(&doorbell, uroce_ring_entry(doorbells, doorbells->index++),
				    sizeof(doorbell));
		/* Before the QP can be rung for again, or the ring could need one more place. */
		uroce_ring_release(doorbells);
		qp = uroce_lane_find_qp(context->lane, doorbell & UROCE_24_BITS);
		if (uroce_likely(qp != NULL && qp->scope == &context->scope))
			uroce_qp_doorbell(qp, doorbell & UROCE_DOORBELL_RECEIVE);
	}
	if (uroce_unlikely(!SLIST_EMPTY(&context->scope.transport->touched)))
		uroce_transport_settle(context->scope.transport);
	return count;
}

unsigned int
uroce_lane_advance(struct uroce_lane *lane, uint64_t now_ns)
{
	struct uroce_context *context;
	unsigned int work = 0;

	lane->transport.now_ns = now_ns;

	LIST_FOREACH(context, &lane->contexts, link)
		work += uroce_context_answer_doorbells(context);
	return work;
}

void
uroce_lane_set_link(struct uroce_lane *lane, bool up, uint32_t mtu)
{
	struct uroce_context *context;

	if (up != lane->link_up)
		LIST_FOREACH(context, &lane->contexts, link)
			uroce_scope_raise(&context->scope, context->scope.async,
					  up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0);
	lane->link_up = up;
	lane->transport.port_mtu = mtu;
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

static unsigned int
give_to_qp(struct uroce_qp *qp, struct uroce_packet *pkt, const struct uroce_frame *later,
	   unsigned int count)
{
	if (!uroce_qp_input(qp, pkt) || count == 0 || !qp->transport->tuning.fast_paths ||
	    (count = uroce_count_alike(pkt, later, count)) == 0)
		return 0;
	return uroce_qp_input_run(qp, pkt, later, count);
}

/* Takes a frame, and any of the `following` that are like it. Returns how many of those. */
static unsigned int
receive_run(struct uroce_lane *lane, const struct uroce_frame *frame, unsigned int following)
{
	struct uroce_counters *counters = &lane->transport.counters;
	struct uroce_packet pkt;
	enum uroce_parse_result result = uroce_parse(frame->data, frame->len, &pkt);
	struct uroce_qp *qp;

	if (uroce_unlikely(result != UROCE_PARSE_OK)) {
		count_malformed(counters, result);
		return 0;
	}
	qp = uroce_lane_find_qp(lane, pkt.hdr.dest_qpn);
	if (uroce_unlikely(!uroce_icrc_ok(&pkt)))
		counters->rx_icrc_encapsulated++;
	/* We are a full member of the default partition, so either kind of member matches. */
	else if (uroce_unlikely((pkt.pkey & UROCE_PKEY_BASE) != UROCE_PKEY_BASE))
		counters->drop_bad_pkey++;
	else if (pkt.info->service == UROCE_UD && !uroce_route_accepts(lane->device, &pkt))
		counters->drop_wrong_address++;
	else if (uroce_likely(qp != NULL))
		return give_to_qp(qp, &pkt, frame + 1, following);
	else if (pkt.hdr.dest_qpn == UROCE_MULTICAST_QPN)
		uroce_groups_input(lane, &pkt);
	else if (pkt.hdr.dest_qpn == UROCE_GSI_QPN)
		uroce_gsi_input(lane, &pkt);
	else
		counters->drop_no_qp++;
	return 0;
}

void
uroce_lane_receive(struct uroce_lane *lane, const struct uroce_frame *frames, unsigned int count)
{
	uint64_t bytes = 0;

	for (unsigned int i = 0; i < count; i++)
		bytes += frames[i].len;
	lane->transport.counters.rx_packets += count;
	lane->transport.counters.rx_bytes += bytes;
	for (unsigned int i = 0; i < count; i++)
		i += receive_run(lane, &frames[i], count - i - 1);
	uroce_transport_settle(&lane->transport);
}
