/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Builds defective packets. Each has exactly one thing wrong. If a sink accepted one, it would
 * write poison into the sink's guard area.
 */
#include "pktgen/pktgen.h"
#include "wire/build.h"
#include "wire/icrc.h"

#define NO_OPCODE 0xe0 /* in the range for manufacturers' own opcodes */
#define NO_QPN 2       /* a QP number that is reserved, but has no special use */
#define FOREIGN_PKEY 0x8001
#define MORE_FRAGMENTS 0x2000
#define FAR_AHEAD (1 << 20)
#define MIN_FRAME 60 /* the shortest frame that Ethernet does not pad */

#define WORD(name, word, counter) word,
#define COUNTER(name, word, counter) #counter,
const char *const pktgen_defect_names[] = {PKTGEN_DEFECTS(WORD) NULL};
const char *const pktgen_defect_counters[] = {PKTGEN_DEFECTS(COUNTER) NULL};

const char *
pktgen_defect_requirement(const struct pktgen_conf *conf, enum pktgen_defect defect)
{
	switch (defect) {
	case PKTGEN_CHECKSUM:
	case PKTGEN_FRAGMENT:
		return conf->path.source.framing == UROCE_FRAMING_IPV4 ? NULL : "IPv4";
	case PKTGEN_PSN:
		return conf->service == UROCE_RC ? NULL : "--transport rc";
	case PKTGEN_QKEY:
		return conf->service == UROCE_UD ? NULL : "--transport ud";
	case PKTGEN_RKEY:
	case PKTGEN_RANGE:
		return conf->sends ? "--op write" : NULL;
	default:
		return NULL;
	}
}

static void
corrupt_fields(struct pktgen_stream *stream, enum pktgen_defect defect, struct uroce_headers *hdr)
{
	uint32_t noise = 1 + (uint32_t)uroce_rng_below(&stream->rng, UINT32_MAX);

	hdr->va = stream->conf->va + PKTGEN_DATA_BYTES;
	if (defect == PKTGEN_QP)
		hdr->dest_qpn = NO_QPN;
	else if (defect == PKTGEN_SERVICE)
		hdr->opcode += (stream->conf->service == UROCE_RC ? UROCE_UC : UROCE_RC) -
			       stream->conf->service;
	else if (defect == PKTGEN_PSN)
		hdr->psn += FAR_AHEAD + noise % FAR_AHEAD;
	else if (defect == PKTGEN_QKEY)
		hdr->qkey ^= noise;
	else if (defect == PKTGEN_RKEY)
		hdr->rkey ^= noise;
	else if (defect == PKTGEN_RANGE)
		hdr->va += PKTGEN_GUARD_BYTES - noise % hdr->payload_len;
}

static void
corrupt_bytes(const struct uroce_path *path, enum pktgen_defect defect, struct uroce_frame *frame)
{
	uint8_t *network = frame->data + path->network_at, *bth = frame->data + path->bth_at;
	bool is_ipv4 = path->framing == UROCE_FRAMING_IPV4;
	/* UD accepts any source address, so a datagram gets a wrong destination instead. */
	bool is_datagram = uroce_opcodes[bth[0]].service == UROCE_UD;

	if (defect == PKTGEN_FRAGMENT)
		uroce_put16(network + UROCE_IPV4_FRAGMENT, MORE_FRAGMENTS);
	else if (defect == PKTGEN_LENGTH)
		bth[0] = UROCE_ACK; /* an ACK must have no payload */
	else if (defect == PKTGEN_VERSION)
		bth[UROCE_BTH_FLAGS] |= 1;
	else if (defect == PKTGEN_OPCODE)
		bth[0] = NO_OPCODE;
	else if (defect == PKTGEN_PKEY)
		uroce_put16(bth + UROCE_BTH_PKEY, FOREIGN_PKEY);
	else if (defect == PKTGEN_ADDRESS && is_ipv4)
		network[(is_datagram ? UROCE_IPV4_DEST : UROCE_IPV4_SOURCE) + 3] ^= 0x80;
	else if (defect == PKTGEN_ADDRESS)
		network[(is_datagram ? UROCE_IPV6_DEST : UROCE_IPV6_SOURCE) + 15] ^= 0x80;
	if (is_ipv4) {
		uroce_put16(network + UROCE_IPV4_CHECKSUM, 0);
		uroce_put16(network + UROCE_IPV4_CHECKSUM,
			    ~uroce_ipv4_sum(network) ^ (defect == PKTGEN_CHECKSUM) << 8);
	}
}

void
pktgen_build_defect(struct pktgen_stream *stream, enum pktgen_defect defect,
		    struct uroce_headers *hdr, struct uroce_frame *frame)
{
	const struct uroce_path *path = &stream->path;

	if (defect == PKTGEN_TRUNCATED || defect == PKTGEN_LENGTH)
		hdr->dma_len = hdr->payload_len = UROCE_MAX(hdr->payload_len, 2 * sizeof(uint64_t));
	corrupt_fields(stream, defect, hdr);
	memset(uroce_build(frame, path, hdr), PKTGEN_POISON, hdr->payload_len);
	corrupt_bytes(path, defect, frame);
	uroce_icrc_generate(frame, path->network_at, path->framing);
	if (defect == PKTGEN_ICRC)
		frame->data[frame->len - 1 - uroce_rng_below(&stream->rng, UROCE_ICRC_LEN)] ^= 1;
	else if (defect == PKTGEN_TRUNCATED)
		frame->len -= 1 + uroce_rng_below(&stream->rng,
						  frame->len - UROCE_MAX(path->bth_at, MIN_FRAME));
}
