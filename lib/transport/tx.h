/* SPDX-License-Identifier: BSD-3-Clause */

/* A burst of frames in the making. */

#ifndef UROCE_TRANSPORT_TX_H
#define UROCE_TRANSPORT_TX_H

#include "transport/transport.h"
#include "wire/icrc.h"
#include "wire/psn.h"
#include "wire/stencil.h"

struct uroce_tx {
	struct uroce_frame *frames;
	unsigned int count;
	unsigned int room;
	unsigned int bytes;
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
	return tx->room - tx->count;
}

/* Starts the next frame, and returns where its payload goes. */
static uroce_always_inline uint8_t *
uroce_tx_begin(struct uroce_tx *tx, const struct uroce_path *path, const struct uroce_headers *hdr,
	       const struct uroce_stream *stream)
{
	unsigned int index = tx->count++;
	uint8_t *payload;

	tx->notes[index] =
		(struct uroce_tx_note){stream, hdr->psn, path->network_at, path->framing, false};
	payload = uroce_build(&tx->frames[index], path, hdr);
	tx->bytes += tx->frames[index].len;
	return payload;
}

/* Gives the newest frame its payload. A long one is covered by the ICRC as it is copied. */
static uroce_always_inline void
uroce_tx_fill(struct uroce_tx *tx, uint8_t *payload, const uint8_t *from, uint32_t len)
{
	if (len % UROCE_ICRC_STRIDE != 0) {
		memcpy(payload, from, len);
	} else if (len != 0) {
		struct uroce_tx_note *note = &tx->notes[tx->count - 1];
		uint8_t *network = tx->frames[tx->count - 1].data + note->network_at;

		note->sealed = true;
		uroce_icrc_store(payload + len, uroce_icrc.append(network, payload - network,
								  note->framing, from, len));
	}
}

/* Adds a packet whose payload is in this process. */
static uroce_always_inline void
uroce_tx_add_direct(struct uroce_tx *tx, const struct uroce_path *path,
		    const struct uroce_headers *hdr, const struct uroce_stream *stream,
		    const uint8_t *from)
{
	uroce_tx_fill(tx, uroce_tx_begin(tx, path, hdr, stream), from, hdr->payload_len);
}

/* The same, from a stencil. */
static uroce_always_inline void
uroce_tx_stamp(struct uroce_tx *tx, const struct uroce_stencil *stencil,
	       const struct uroce_headers *hdr, const struct uroce_stream *stream,
	       const uint8_t *from)
{
	unsigned int index = tx->count++;

	tx->notes[index] = (struct uroce_tx_note){stream, hdr->psn, stencil->network_at,
						  stencil->framing, false};
	tx->bytes += stencil->frame_len;
	uroce_tx_fill(tx, uroce_stencil_stamp(stencil, &tx->frames[index], hdr), from,
		      stencil->payload_len);
}

/* Adds a packet whose payload, if it has one, is at `offset` in `source`. */
static uroce_always_inline void
uroce_tx_add(struct uroce_tx *tx, const struct uroce_path *path, const struct uroce_headers *hdr,
	     struct uroce_stream *stream, const struct uroce_spans *source, uint32_t offset)
{
	if (hdr->payload_len != 0 && source->count == 1 && uroce_mem_is_direct(stream->mem))
		uroce_tx_add_direct(tx, path, hdr, stream,
				    (const uint8_t *)(uintptr_t)(source->span[0].addr + offset));
	else
		uroce_mem_gather(stream, hdr->psn, source, offset,
				 uroce_tx_begin(tx, path, hdr, stream), hdr->payload_len);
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
			tx->bytes -= tx->frames[i].len;
			tx->frames[i].len = 0;
			whole--;
		} else if (!note->sealed) {
			uroce_icrc_seal(&tx->frames[i], note->network_at, note->framing);
		}
	}
	return whole;
}

#endif
