/* SPDX-License-Identifier: BSD-3-Clause */

/* MPA's request and reply, and what they settle. */
#include "base/limits.h"
#include "iwarp/mpa.h"
#include "wire/headers.h"

#define KEY_LEN 16
#define FLAGS_AT 16
#define REVISION_AT 17
#define LENGTH_AT 18

#define FLAG_MARKERS 0x80
#define FLAG_CRC 0x40
#define FLAG_REJECT 0x20
#define FLAG_ENHANCED 0x10

/* An enhanced frame's private data starts with this word: flags and IRD, then flags and ORD. */
#define ENHANCED_LEN 4
#define PEER_TO_PEER UINT32_C(0x80000000)
#define RTR_SEND 0x40000000
#define RTR_WRITE 0x8000
#define RTR_READ 0x4000
#define IRD_SHIFT 16
/* As a depth, the mask means that the programs agree on it by themselves. */
#define DEPTH_MASK 0x3fff

static const char keys[][KEY_LEN + 1] = {"MPA ID Req Frame", "MPA ID Rep Frame"};

uint32_t
uroce_mpa_build_setup(const struct uroce_mpa_setup *setup, uint8_t *bytes)
{
	uint8_t *at = bytes + UROCE_MPA_SETUP_LEN;

	memcpy(bytes, keys[setup->is_reply], KEY_LEN);
	bytes[FLAGS_AT] = FLAG_CRC | (setup->wants_markers ? FLAG_MARKERS : 0) |
			  (setup->rejects ? FLAG_REJECT : 0) |
			  (setup->is_enhanced ? FLAG_ENHANCED : 0);
	bytes[REVISION_AT] = setup->revision;
	if (setup->is_enhanced) {
		uroce_put32(at, (setup->is_peer_to_peer ? PEER_TO_PEER : 0) |
					(setup->rtr & UROCE_MPA_RTR_SEND ? RTR_SEND : 0) |
					(setup->rtr & UROCE_MPA_RTR_WRITE ? RTR_WRITE : 0) |
					(setup->rtr & UROCE_MPA_RTR_READ ? RTR_READ : 0) |
					(uint32_t)setup->ird << IRD_SHIFT | setup->ord);
		at += ENHANCED_LEN;
	}
	if (setup->private_len != 0)
		memcpy(at, setup->private_data, setup->private_len);
	at += setup->private_len;
	uroce_put16(bytes + LENGTH_AT, at - bytes - UROCE_MPA_SETUP_LEN);
	return at - bytes;
}

static void
parse_enhanced(struct uroce_mpa_setup *setup)
{
	uint32_t word = uroce_get32(setup->private_data);

	setup->is_peer_to_peer = word & PEER_TO_PEER;
	if (setup->is_peer_to_peer)
		setup->rtr = (word & RTR_SEND ? UROCE_MPA_RTR_SEND : 0) |
			     (word & RTR_WRITE ? UROCE_MPA_RTR_WRITE : 0) |
			     (word & RTR_READ ? UROCE_MPA_RTR_READ : 0);
	setup->ird = word >> IRD_SHIFT & DEPTH_MASK;
	setup->ord = word & DEPTH_MASK;
	setup->private_data += ENHANCED_LEN;
	setup->private_len -= ENHANCED_LEN;
}

enum uroce_mpa_result
uroce_mpa_parse_setup(const uint8_t *bytes, uint32_t len, bool is_reply,
		      struct uroce_mpa_setup *setup, uint32_t *needed)
{
	*needed = UROCE_MPA_SETUP_LEN;
	if (memcmp(bytes, keys[is_reply], UROCE_MIN(len, KEY_LEN)) != 0)
		return UROCE_MPA_BAD_SETUP;
	if (len < *needed)
		return UROCE_MPA_INCOMPLETE;
	*setup = (struct uroce_mpa_setup){
		.is_reply = is_reply,
		.wants_markers = bytes[FLAGS_AT] & FLAG_MARKERS,
		.rejects = is_reply && (bytes[FLAGS_AT] & FLAG_REJECT),
		.revision = bytes[REVISION_AT],
		.is_enhanced = bytes[REVISION_AT] == 2 && (bytes[FLAGS_AT] & FLAG_ENHANCED),
		.ird = DEPTH_MASK,
		.ord = DEPTH_MASK,
		.private_len = uroce_get16(bytes + LENGTH_AT),
		.private_data = bytes + UROCE_MPA_SETUP_LEN,
	};
	/* Linux's siw leaves the word out of some rejections, and keeps the flag. */
	if (setup->rejects && setup->private_len < ENHANCED_LEN)
		setup->is_enhanced = false;
	if (setup->revision < 1 || setup->revision > 2 ||
	    setup->private_len > UROCE_MPA_MAX_PRIVATE ||
	    (setup->is_enhanced && setup->private_len < ENHANCED_LEN))
		return UROCE_MPA_BAD_SETUP;
	*needed += setup->private_len;
	if (len < *needed)
		return UROCE_MPA_INCOMPLETE;
	if (setup->is_enhanced)
		parse_enhanced(setup);
	return UROCE_MPA_OK;
}

void
uroce_mpa_report_depths(const struct uroce_mpa_setup *request, const struct uroce_mpa_terms *terms,
			struct uroce_mpa_setup *reply)
{
	reply->ird = request->ord != DEPTH_MASK ? terms->ird : DEPTH_MASK;
	reply->ord = request->ird != DEPTH_MASK ? terms->ord : DEPTH_MASK;
}

/* A WRITE is best: it needs neither a receive nor a response. */
static uint8_t
choose_rtr(uint8_t offered)
{
	if (offered == 0 || (offered & UROCE_MPA_RTR_WRITE))
		return UROCE_MPA_RTR_WRITE;
	return offered & UROCE_MPA_RTR_READ ? UROCE_MPA_RTR_READ : UROCE_MPA_RTR_SEND;
}

void
uroce_mpa_answer(const struct uroce_mpa_setup *request, struct uroce_mpa_setup *reply)
{
	reply->is_reply = true;
	reply->revision = request->revision;
	reply->is_enhanced = request->is_enhanced;
	reply->is_peer_to_peer = request->is_peer_to_peer;
	reply->rtr = request->is_peer_to_peer ? choose_rtr(request->rtr) : 0;
	reply->ord = UROCE_MIN(reply->ord, request->ird);
	if (reply->rtr == UROCE_MPA_RTR_READ)
		reply->ird = UROCE_MAX(reply->ird, 1);
}

enum uroce_mpa_result
uroce_mpa_settle(const struct uroce_mpa_setup *ours, const struct uroce_mpa_setup *theirs,
		 struct uroce_mpa_terms *terms)
{
	uint16_t wanted_ird = theirs->ord != DEPTH_MASK ? theirs->ord : 0;
	uint8_t common = ours->is_reply ? ours->rtr : ours->rtr & theirs->rtr;

	/* As siw does, we serve more READs than our program has offered if the peer asks. */
	*terms = (struct uroce_mpa_terms){
		.is_initiator = !ours->is_reply,
		.sends_markers = theirs->wants_markers,
		.receives_markers = ours->wants_markers,
		.rtr = common != 0 ? choose_rtr(common) : 0,
		.ird = UROCE_MIN(UROCE_MAX(ours->ird, wanted_ird), UROCE_MAX_RD_ATOMIC),
		.ord = UROCE_MIN(ours->ord, theirs->ird),
	};
	if (ours->is_reply)
		return UROCE_MPA_OK;
	if (theirs->revision > ours->revision)
		return UROCE_MPA_BAD_SETUP;
	if (wanted_ird > UROCE_MAX_RD_ATOMIC)
		return UROCE_MPA_IRD_TOO_SMALL;
	return theirs->is_peer_to_peer && common == 0 ? UROCE_MPA_NO_COMMON_RTR : UROCE_MPA_OK;
}
