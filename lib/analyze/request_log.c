/* SPDX-License-Identifier: BSD-3-Clause */

/* A log of a requester's recent requests, with which a later packet at the same PSN is compared. */
#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "analyze/conformance.h"
#include "base/limits.h"

/*
 * A full log drops its older half. Its first MIN_REQUESTS entries are outside the budget that all
 * flows share.
 */
#define MIN_REQUESTS 2
#define MAX_REQUESTS 2048
#define MAX_TOTAL_REQUESTS (1 << 19)

static void
forget_requests(struct uroce_conformance *conformance, uint32_t lowest_psn)
{
	conformance->count = 0;
	conformance->lowest_psn = lowest_psn;
	conformance->has_response = conformance->has_msn = false;
	conformance->ahead.frame = conformance->behind.frame = 0;
}

void
uroce_request_log_start(struct uroce_flow *flow, uint32_t psn)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance != NULL)
		conformance->mtu = conformance->min_mtu = 0;
	else if ((conformance = flow->conformance = calloc(1, sizeof(*conformance))) != NULL)
		conformance->mtu = uroce_known_mtu(flow);
	else
		return;
	conformance->rewind.count = 0;
	conformance->has_failed = conformance->explains_replays = false;
	forget_requests(conformance, psn);
}

static bool
is_read(const struct uroce_seen_request *request)
{
	return uroce_opcodes[request->opcode].op == UROCE_OP_READ;
}

struct uroce_seen_request
uroce_request_log_summarize(const struct uroce_analysis *analysis,
			    const struct uroce_dissection *dissection, uint32_t psn)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	uint32_t start = uroce_network_len(pkt->framing) + UROCE_BTH_LEN;
	uint32_t header_len = pkt->info->header_len - UROCE_BTH_LEN;
	uint32_t captured =
		UROCE_MIN(dissection->captured - start, header_len + pkt->hdr.payload_len);
	struct uroce_seen_request request = {analysis->frames,
					     .psn = psn,
					     .payload_len = pkt->hdr.payload_len,
					     .captured = captured,
					     .opcode = pkt->hdr.opcode,
					     .is_verified = uroce_dissection_is_whole(dissection)};

	if (is_read(&request)) {
		request.va = pkt->hdr.va;
		request.dma_len = captured >= header_len ? pkt->hdr.dma_len : UROCE_UNKNOWN_LENGTH;
		request.header_hash = pkt->hdr.rkey;
		return request;
	}
	request.header_hash = XXH3_64bits(pkt->network + start, UROCE_MIN(captured, header_len));
	if (captured > header_len)
		request.payload_hash = XXH3_64bits(pkt->payload, captured - header_len);
	return request;
}

/* The index of the first request after `psn`. */
static unsigned int
index_after(const struct uroce_conformance *conformance, uint32_t psn)
{
	unsigned int low = 0, high = conformance->count;

	if (high != 0 && !uroce_psn_before(psn, conformance->requests[high - 1].psn))
		return high;
	while (low < high) {
		unsigned int middle = (low + high) / 2;

		if (uroce_psn_before(psn, conformance->requests[middle].psn))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Whether `psn` is one of the request's. While the MTU is unknown, the largest is assumed. */
static bool
covers(const struct uroce_conformance *conformance, const struct uroce_seen_request *request,
       uint32_t psn)
{
	return psn - request->psn < uroce_read_psns(request->dma_len, conformance->mtu != 0
									      ? conformance->mtu
									      : UROCE_MAX_MTU);
}

const struct uroce_seen_request *
uroce_request_log_find(const struct uroce_conformance *conformance, uint32_t psn)
{
	unsigned int after = index_after(conformance, psn);

	return after != 0 && covers(conformance, &conformance->requests[after - 1], psn)
		       ? &conformance->requests[after - 1]
		       : NULL;
}

uint32_t
uroce_request_log_messages(const struct uroce_conformance *conformance, uint32_t from, uint32_t to)
{
	uint32_t messages = 0;

	for (unsigned int at = index_after(conformance, from - 1),
			  end = index_after(conformance, to - 1);
	     at < end; at++)
		messages +=
			!!(uroce_opcodes[conformance->requests[at].opcode].flags & UROCE_F_LAST);
	return messages;
}

bool
uroce_request_log_has_payload(const struct uroce_conformance *conformance,
			      const struct uroce_seen_request *request)
{
	for (unsigned int at = index_after(conformance, request->psn); at < conformance->count;
	     at++)
		if (conformance->requests[at].payload_hash == request->payload_hash)
			return true;
	return false;
}

static bool
grow(struct uroce_analysis *analysis, struct uroce_conformance *conformance)
{
	uint16_t capacity = UROCE_MAX(2 * conformance->capacity, MIN_REQUESTS);
	struct uroce_seen_request *requests;

	if (capacity > MAX_REQUESTS ||
	    analysis->log_capacity + conformance->capacity > MAX_TOTAL_REQUESTS ||
	    (requests = reallocarray(conformance->requests, capacity, sizeof(*requests))) == NULL)
		return false;
	analysis->log_capacity += conformance->capacity;
	conformance->requests = requests;
	conformance->capacity = capacity;
	return true;
}

static void
keep(struct uroce_analysis *analysis, struct uroce_conformance *conformance,
     const struct uroce_seen_request *request)
{
	const size_t size = sizeof(*request);
	unsigned int at;

	if (conformance->count == conformance->capacity && !grow(analysis, conformance)) {
		if (conformance->count == 0)
			return;
		conformance->count /= 2;
		memmove(conformance->requests, conformance->requests + conformance->count,
			conformance->count * size);
	}
	at = index_after(conformance, request->psn);
	memmove(&conformance->requests[at + 1], &conformance->requests[at],
		(conformance->count++ - at) * size);
	conformance->requests[at] = *request;
}

/* Whether the logged READ may itself be a retry of a part of a READ that the capture missed. */
static bool
may_have_missed_a_read(const struct uroce_flow *flow)
{
	return flow->partner == NULL || !flow->conformance->has_response ||
	       flow->conformance->has_earlier_responses ||
	       flow->counters[UROCE_COUNT_GAP] + flow->partner->counters[UROCE_COUNT_GAP] != 0;
}

/* A retry asks for the rest of a READ, or for some whole packets of it. */
static enum uroce_request_match
compare_reads(const struct uroce_flow *flow, const struct uroce_seen_request *first,
	      const struct uroce_seen_request *again, uint32_t mtu)
{
	uint64_t offset = (uint64_t)(again->psn - first->psn) * mtu, end = offset + again->dma_len;

	if (again->header_hash != first->header_hash)
		return UROCE_OTHER_REQUEST;
	if (again->va != first->va + offset)
		return again->va == first->va && end == first->dma_len ? UROCE_ALTERED_REQUEST
								       : UROCE_OTHER_REQUEST;
	if (end > first->dma_len ? first->dma_len % mtu == 0 && may_have_missed_a_read(flow)
				 : end == first->dma_len || (end != offset && end % mtu == 0))
		return UROCE_SAME_REQUEST;
	return UROCE_OTHER_REQUEST;
}

/*
 * A request counts as altered, and not as another request, in two cases. Either only its payload
 * differs, as when a program changes a buffer that is in flight. Or it asks for the rest of a READ,
 * but has not advanced the address.
 */
static enum uroce_request_match
compare(const struct uroce_flow *flow, const struct uroce_seen_request *first,
	const struct uroce_seen_request *again)
{
	const struct uroce_conformance *conformance = flow->conformance;
	uint32_t header_len = uroce_opcodes[first->opcode].header_len - UROCE_BTH_LEN;
	enum uroce_request_match best = UROCE_OTHER_REQUEST;

	if (first->opcode != again->opcode || first->payload_len != again->payload_len)
		return UROCE_OTHER_REQUEST;
	if (UROCE_MIN(first->captured, header_len) != UROCE_MIN(again->captured, header_len))
		return UROCE_SAME_REQUEST;
	if (!is_read(first) && first->header_hash != again->header_hash)
		return UROCE_OTHER_REQUEST;
	if (!is_read(first))
		return first->captured == again->captured &&
				       first->payload_hash != again->payload_hash
			       ? UROCE_ALTERED_REQUEST
			       : UROCE_SAME_REQUEST;
	if (first->dma_len == UROCE_UNKNOWN_LENGTH)
		return UROCE_SAME_REQUEST;
	if (conformance->mtu != 0)
		return compare_reads(flow, first, again, conformance->mtu);
	for (uint32_t mtu = UROCE_MAX(conformance->min_mtu, UROCE_MIN_MTU); mtu <= UROCE_MAX_MTU;
	     mtu *= 2) {
		enum uroce_request_match match = compare_reads(flow, first, again, mtu);

		best = UROCE_MIN(best, match);
	}
	return best;
}

enum uroce_request_match
uroce_request_log_compare(struct uroce_analysis *analysis, struct uroce_flow *flow,
			  const struct uroce_seen_request *again)
{
	struct uroce_conformance *conformance = flow->conformance;
	const struct uroce_seen_request *first;
	enum uroce_request_match match;

	/* This may be a new connection, which will then run into the PSNs of the old one. */
	if (uroce_psn_before(again->psn, conformance->lowest_psn))
		forget_requests(conformance, again->psn);
	else if (again->psn - conformance->lowest_psn > UROCE_PSN_MASK)
		conformance->lowest_psn = again->psn - UROCE_PSN_MASK;
	if ((first = uroce_request_log_find(conformance, again->psn)) == NULL) {
		keep(analysis, conformance, again);
		return UROCE_UNKNOWN_PSN;
	}
	match = compare(flow, first, again);
	if (match == UROCE_SAME_REQUEST || (first->is_verified && again->is_verified))
		return match;
	/*
	 * One of the two has an unchecked ICRC, so corruption may be the difference. That would
	 * also explain why the first has not been acknowledged.
	 */
	if (uroce_may_be_damaged(analysis, false) ||
	    (!first->is_verified && first->opcode == again->opcode &&
	     first->payload_len == again->payload_len && flow->partner != NULL &&
	     !uroce_psn_before(first->psn, flow->acked_psn)))
		return UROCE_SAME_REQUEST;
	return UROCE_ALTERED_REQUEST;
}

/*
 * Now that the MTU is known, so is the PSN range of each logged READ. Requests that seemed to
 * follow a READ may turn out to lie within its range, and so to reuse its PSNs.
 */
static void
find_overlaps(struct uroce_analysis *analysis, struct uroce_flow *flow)
{
	struct uroce_conformance *conformance = flow->conformance;
	unsigned int count = conformance->count != 0;

	for (unsigned int at = 1; at < conformance->count; at++) {
		const struct uroce_seen_request *read = &conformance->requests[count - 1];
		const struct uroce_seen_request *request = &conformance->requests[at];
		uint32_t end = read->psn + uroce_read_psns(read->dma_len, conformance->mtu);

		if (!covers(conformance, read, request->psn)) {
			conformance->requests[count++] = *request;
			continue;
		}
		if (uroce_psn_before(flow->requests.high, end)) {
			flow->requests.high = end;
			flow->has_open_read = false;
		}
		if (compare(flow, read, request) == UROCE_OTHER_REQUEST &&
		    !uroce_may_be_damaged(analysis, read->is_verified && request->is_verified))
			uroce_count_at(analysis, flow, UROCE_COUNT_REUSED, 1, request->frame);
	}
	conformance->count = count;
}

void
uroce_request_log_learn_mtu(struct uroce_analysis *analysis, struct uroce_flow *flow,
			    const struct uroce_packet *pkt)
{
	struct uroce_conformance *conformance = flow->conformance;
	uint32_t len = pkt->hdr.payload_len;

	if (len > conformance->min_mtu && len <= UROCE_MAX_MTU)
		conformance->min_mtu = uroce_round_up_pow2(len);
	if (conformance->mtu != 0 || !uroce_shows_mtu(pkt))
		return;
	conformance->mtu = len;
	find_overlaps(analysis, flow);
}
