/* SPDX-License-Identifier: BSD-3-Clause */

/* Makes the stream: a whole message to each QP in turn, with defective packets between messages. */
#include <errno.h>

#include "base/error.h"
#include "pktgen/pktgen.h"
#include "wire/build.h"
#include "wire/icrc.h"

#define ACK_EVERY 16

int
pktgen_check(struct pktgen_conf *conf)
{
	bool all = conf->defects & PKTGEN_ALL_DEFECTS;

	for (unsigned int i = 0; i < conf->size_count; i++)
		if (conf->service == UROCE_UD && conf->sizes[i].bytes > conf->mtu)
			return uroce_fail(EINVAL,
					  "a datagram is at most the MTU, %u bytes, and not %u",
					  conf->mtu, conf->sizes[i].bytes);
	conf->defects &= ~PKTGEN_ALL_DEFECTS;
	for (int defect = 0; defect < PKTGEN_DEFECT_COUNT; defect++) {
		const char *requirement = pktgen_defect_requirement(conf, defect);
		/*
		 * These defects put an RC QP in the error state, after which it would drop
		 * everything.
		 */
		bool is_fatal = conf->service == UROCE_RC && defect >= PKTGEN_RKEY;

		if (requirement != NULL && (conf->defects >> defect & 1))
			return uroce_fail(EINVAL, "the defect '%s' needs %s",
					  pktgen_defect_names[defect], requirement);
		conf->defects |= (all && requirement == NULL && !is_fatal) << defect;
	}
	return 0;
}

void
pktgen_stream_init(struct pktgen_stream *stream, const struct pktgen_conf *conf)
{
	stream->conf = conf;
	stream->rng.state = conf->seed;
	uroce_path_init(&stream->path, &conf->path);
	for (uint32_t i = 0; i < conf->qp_count; i++)
		stream->psns[i] = conf->psn;
	pattern_fill(stream->data, sizeof(stream->data), 0);
}

static uint32_t
draw_size(struct pktgen_stream *stream)
{
	const struct pktgen_conf *conf = stream->conf;
	uint64_t draw =
		conf->size_count > 1
			? uroce_rng_below(&stream->rng,
					  conf->sizes[conf->size_count - 1].cumulative_weight)
			: 0;
	unsigned int i = 0;

	while (draw >= conf->sizes[i].cumulative_weight)
		i++;
	return conf->sizes[i].bytes;
}

static enum pktgen_defect
draw_defect(struct pktgen_stream *stream)
{
	uint32_t defects = stream->conf->defects;

	for (uint64_t skip = uroce_rng_below(&stream->rng, __builtin_popcount(defects)); skip != 0;
	     skip--)
		defects &= defects - 1;
	return __builtin_ctz(defects);
}

static struct uroce_headers
headers_of(const struct pktgen_stream *stream)
{
	static const uint8_t steps[2][2] = {{UROCE_SEND_MIDDLE, UROCE_SEND_LAST},
					    {UROCE_SEND_FIRST, UROCE_SEND_ONLY}};
	const struct pktgen_conf *conf = stream->conf;
	uint32_t left = stream->size - stream->done, psn = stream->psns[stream->qp];

	return (struct uroce_headers){
		.opcode = conf->service + (conf->sends ? UROCE_SEND_FIRST : UROCE_WRITE_FIRST) +
			  steps[stream->done == 0][left <= conf->mtu],
		.ack_req = conf->service == UROCE_RC && psn % ACK_EVERY == 0,
		.dest_qpn = conf->qpns[stream->qp],
		.psn = psn,
		.payload_len = UROCE_MIN(left, conf->mtu),
		.qkey = UROCE_DEFAULT_QKEY,
		.src_qpn = PKTGEN_SOURCE_QPN,
		.rkey = conf->rkey,
		.va = conf->va + stream->at,
		.dma_len = stream->size,
	};
}

static void
begin_message(struct pktgen_stream *stream)
{
	const struct pktgen_conf *conf = stream->conf;

	stream->at = conf->sends ? 0 : uroce_align_up(stream->at + stream->size, sizeof(uint64_t));
	stream->size = draw_size(stream);
	if (stream->at + stream->size > PKTGEN_DATA_BYTES)
		stream->at = 0;
	uroce_path_set_flow(&stream->path, 0, PKTGEN_SOURCE_QPN, conf->qpns[stream->qp]);
}

static void
build_valid(struct pktgen_stream *stream, struct uroce_frame *frame)
{
	struct uroce_headers hdr = headers_of(stream);

	memcpy(uroce_build(frame, &stream->path, &hdr), stream->data + stream->at + stream->done,
	       hdr.payload_len);
	uroce_icrc_generate(frame, stream->path.network_at, stream->path.framing);
	stream->psns[stream->qp]++;
	stream->done += hdr.payload_len;
	if (stream->done == stream->size) {
		stream->done = 0;
		stream->messages++;
	}
}

void
pktgen_stream_next(struct pktgen_stream *stream, struct uroce_frame *frame)
{
	const struct pktgen_conf *conf = stream->conf;

	if (stream->done == 0)
		begin_message(stream);
	if (stream->done == 0 && uroce_rng_chance(&stream->rng, conf->defect_rate)) {
		enum pktgen_defect defect = draw_defect(stream);
		struct uroce_headers hdr;

		/*
		 * A packet with no payload has no key checked and writes nothing, so it gets one
		 * byte.
		 */
		stream->size = UROCE_MAX(UROCE_MIN(stream->size, conf->mtu), 1);
		hdr = headers_of(stream);
		pktgen_build_defect(stream, defect, &hdr, frame);
		stream->defects[defect]++;
	} else {
		build_valid(stream, frame);
	}
	if (stream->done == 0 && ++stream->qp == conf->qp_count)
		stream->qp = 0;
	stream->frames++;
	stream->bytes += frame->len;
}

uint64_t
pktgen_stream_due_ns(const struct pktgen_stream *stream)
{
	const struct pktgen_conf *conf = stream->conf;

	if (conf->pps != 0)
		return (uint64_t)((double)stream->frames * 1e9 / conf->pps);
	return conf->gbps != 0 ? (uint64_t)((double)stream->bytes * 8 / conf->gbps) : 0;
}
