/* SPDX-License-Identifier: BSD-3-Clause */

/* A burst of frames in the making. */

#ifndef UROCE_TRANSPORT_TX_H
#define UROCE_TRANSPORT_TX_H

#include "transport/transport.h"
#include "wire/build.h"
#include "wire/icrc.h"
#include "wire/psn.h"

struct uroce_tx {
	struct uroce_frame *frames;
	unsigned int count;
	unsigned int until;
	/* What is needed to finish each frame after the flush. */
	struct uroce_tx_note {
		const struct uroce_stream *stream;
		uint32_t psn;
		uint8_t network_at;
		uint8_t framing;
		bool sealed;
	} notes[UROCE_BURST];
};

static inline unsigned int
uroce_tx_room(const struct uroce_tx *tx)
{
	return tx->until - tx->count;
}

/* Adds a packet whose payload, if it has one, is at `offset` in `source`. */
static uroce_always_inline void
uroce_tx_add(struct uroce_tx *tx, const struct uroce_path *path, const struct uroce_headers *hdr,
	     struct uroce_stream *stream, const struct uroce_spans *source, uint32_t offset)
{
	struct uroce_tx_note *note = &tx->notes[tx->count];
	struct uroce_frame *frame = &tx->frames[tx->count++];
	uint8_t *payload = uroce_build(frame, path, hdr);
	uint8_t *network = frame->data + path->network_at;
	uint32_t len = hdr->payload_len;
	const uint8_t *from;

	*note = (struct uroce_tx_note){stream, hdr->psn, path->network_at, path->framing, false};
	if (len == 0)
		return;
	if (uroce_unlikely(source->count != 1 || !uroce_mem_is_direct(stream->mem))) {
		uroce_mem_gather(stream, hdr->psn, source, offset, payload, len);
		return;
	}
	from = (const uint8_t *)(uintptr_t)(source->span[0].addr + offset);
	if (len % UROCE_ICRC_STRIDE == 0) {
		uroce_icrc_store(payload + len, uroce_icrc.append(network, payload - network,
								  path->framing, from, len));
		note->sealed = true;
	} else {
		memcpy(payload, from, len);
	}
}

/*
 * After the flush: fills in the ICRCs that are missing, and empties each frame from a failed copy
 * on, since a peer must not see what follows a packet that will never come. Returns those left.
 */
static inline unsigned int
uroce_tx_seal(struct uroce_tx *tx)
{
	unsigned int whole = tx->count;

	for (unsigned int i = 0; i < tx->count; i++) {
		const struct uroce_tx_note *note = &tx->notes[i];

		if (uroce_unlikely(note->stream->failed) &&
		    !uroce_psn_before(note->psn, note->stream->failed_psn)) {
			tx->frames[i].len = 0;
			whole--;
		} else if (!note->sealed) {
			uroce_icrc_seal(&tx->frames[i], note->network_at, note->framing);
		}
	}
	return whole;
}

#endif
