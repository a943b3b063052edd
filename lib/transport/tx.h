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
	unsigned int room;
	unsigned int bytes;
	/* The frames that are to be finished after the flush. */
	unsigned int note_count;
	struct uroce_tx_note {
		struct uroce_stream *stream; /* NULL if no copy can hold it back */
		uint32_t psn;
		uint8_t index;
		uint8_t network_at;
		uint8_t framing;
		bool has_payload;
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
	       struct uroce_stream *stream)
{
	unsigned int index = tx->count++;
	uint8_t *payload;

	tx->notes[tx->note_count++] = (struct uroce_tx_note){
		stream, hdr->psn, index, path->network_at, path->framing, hdr->payload_len != 0};
	payload = uroce_build(&tx->frames[index], path, hdr);
	tx->bytes += tx->frames[index].len;
	return payload;
}

/* Adds a packet whose payload is in this process. A long one is covered by the ICRC as it is
 * copied. */
static uroce_always_inline void
uroce_tx_add_direct(struct uroce_tx *tx, const struct uroce_path *path,
		    const struct uroce_headers *hdr, struct uroce_stream *stream,
		    const uint8_t *from)
{
	uint8_t *payload = uroce_tx_begin(tx, path, hdr, stream);
	uint32_t len = hdr->payload_len;

	if (len % UROCE_ICRC_STRIDE != 0) {
		memcpy(payload, from, len);
	} else if (len != 0) {
		uint8_t *network = tx->frames[tx->count - 1].data + path->network_at;

		uroce_icrc_store(payload + len, uroce_icrc.append(network, payload - network,
								  path->framing, from, len));
		tx->note_count--;
	}
}

/* Adds a packet whose payload, if it has one, is at `offset` in `source`. */
static uroce_always_inline void
uroce_tx_add(struct uroce_tx *tx, const struct uroce_path *path, const struct uroce_headers *hdr,
	     struct uroce_stream *stream, const struct uroce_spans *source, uint32_t offset)
{
	uint8_t frame = tx->count;

	if (hdr->payload_len != 0 && source->count == 1 && uroce_mem_is_direct(stream->mem))
		uroce_tx_add_direct(tx, path, hdr, stream,
				    (const uint8_t *)(uintptr_t)(source->span[0].addr + offset));
	else
		uroce_mem_gather(stream, hdr->psn, frame, source, offset,
				 uroce_tx_begin(tx, path, hdr, stream), hdr->payload_len);
}

/*
 * After the flush: fills in the ICRCs that are missing, and empties a stream's frames from its
 * failed copy on. Their copies were skipped, so they hold whatever their buffers held before.
 * Returns the number of frames left.
 */
static inline unsigned int
uroce_tx_seal(struct uroce_tx *tx)
{
	unsigned int whole = tx->count;

	for (unsigned int i = 0; i < tx->note_count; i++) {
		const struct uroce_tx_note *note = &tx->notes[i];
		struct uroce_frame *frame = &tx->frames[note->index];
		struct uroce_stream *stream = note->stream;

		if (stream != NULL && uroce_unlikely(stream->failed) &&
		    note->index >= stream->failed_frame) {
			/* The peer must hear of the first packet that it will never get. */
			if (uroce_psn_before(note->psn, stream->failed_psn) && note->has_payload)
				stream->failed_psn = note->psn;
			tx->bytes -= frame->len;
			frame->len = 0;
			whole--;
		} else {
			uroce_icrc_generate(frame, note->network_at, note->framing);
		}
	}
	return whole;
}

#endif
