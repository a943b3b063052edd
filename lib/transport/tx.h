/* SPDX-License-Identifier: BSD-3-Clause */

/* A burst of frames that is being built. */

#ifndef UROCE_TRANSPORT_TX_H
#define UROCE_TRANSPORT_TX_H

#include "core/memory.h"
#include "wire/build.h"
#include "wire/icrc.h"
#include "wire/psn.h"
#include "wire/template.h"

struct uroce_tx {
	struct uroce_frame *frames;
	unsigned int count;
	unsigned int room; /* the most that `count` may become */
	unsigned int bytes;
	/* The frames that have no ICRC yet, because their payloads may come only with the flush. */
	unsigned int pending_count;
	struct uroce_tx_pending {
		struct uroce_stream *stream; /* NULL if no failed copy can cancel the frame */
		uint32_t psn;
		uint8_t index;
		uint8_t network_at;
		uint8_t framing;
		bool has_payload;
	} pending[UROCE_BURST];
};

static inline void
uroce_tx_init(struct uroce_tx *tx, struct uroce_frame *frames, unsigned int room)
{
	tx->frames = frames;
	tx->room = room;
	tx->count = tx->bytes = tx->pending_count = 0;
}

/* How many more frames may be added. */
static inline unsigned int
uroce_tx_room(const struct uroce_tx *tx)
{
	return tx->room - tx->count;
}

/* How a run of packets gets its payloads. */
enum uroce_tx_source {
	UROCE_TX_DIRECT,
	UROCE_TX_MAY_FAULT, /* by try_direct() */
	UROCE_TX_DEFERRED,  /* by read(), so the QP must be dirty */
};

/* Builds the headers of the next frame, and returns where its payload goes. */
static uroce_always_inline uint8_t *
uroce_tx_begin(struct uroce_tx *tx, const struct uroce_path *path, const struct uroce_headers *hdr,
	       struct uroce_stream *stream)
{
	unsigned int index = tx->count++;
	uint8_t *payload;

	tx->pending[tx->pending_count++] = (struct uroce_tx_pending){
		stream, hdr->psn, index, path->network_at, path->framing, hdr->payload_len != 0};
	payload = uroce_build(&tx->frames[index], path, hdr);
	tx->bytes += tx->frames[index].len;
	return payload;
}

/* Whether the ICRC can be computed in the loop that copies a payload of this length. */
static inline bool
uroce_tx_icrc_while_copying(uint32_t payload_len)
{
	return payload_len % UROCE_ICRC_STRIDE == 0 && payload_len != 0;
}

/* Adds a packet whose payload is in this process. */
static uroce_always_inline void
uroce_tx_add_direct(struct uroce_tx *tx, const struct uroce_path *path,
		    const struct uroce_headers *hdr, struct uroce_stream *stream,
		    const uint8_t *from)
{
	uint8_t *payload = uroce_tx_begin(tx, path, hdr, stream);
	uint32_t len = hdr->payload_len;

	if (uroce_tx_icrc_while_copying(len)) {
		uint8_t *network = tx->frames[tx->count - 1].data + path->network_at;

		uroce_icrc_store(payload + len, uroce_icrc.append(network, payload - network,
								  path->framing, from, len));
		tx->pending_count--;
	} else if (len != 0) {
		memcpy(payload, from, len);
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

/* Adds `count` full packets, which differ only in PSN and ask for no ACK. The QP must be dirty. */
void uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_path *path,
			  const struct uroce_headers *first, struct uroce_stream *stream,
			  uint64_t from, uint32_t count);

/* Leaves the payload of a frame that has the template's headers, and its ICRC, to the flush. */
static uroce_always_inline void
uroce_tx_defer(struct uroce_tx *tx, const struct uroce_header_template *tmpl,
	       const struct uroce_frame *frame, struct uroce_stream *stream, uint32_t psn,
	       uint64_t from)
{
	uint8_t index = frame - tx->frames;
	struct uroce_mem *mem = stream->mem;

	tx->pending[tx->pending_count++] = (struct uroce_tx_pending){
		stream, psn, index, tmpl->network_at, tmpl->framing, tmpl->payload_len != 0};
	if (tmpl->payload_len == 0)
		return;
	mem->queued = true;
	mem->ops->read(mem, &(struct uroce_copy){stream, from, frame->data + tmpl->payload_at,
						 tmpl->payload_len, psn, false, index});
}

/*
 * After the flush: adds the ICRCs that are missing. It also cancels a stream's frames from its
 * failed copy on, by giving them length 0. Their copies were skipped, so they still hold the bytes
 * of earlier packets, perhaps another program's. Returns the number of frames that are left.
 */
static inline unsigned int
uroce_tx_finish(struct uroce_tx *tx)
{
	unsigned int whole = tx->count;

	for (unsigned int i = 0; i < tx->pending_count; i++) {
		const struct uroce_tx_pending *pending = &tx->pending[i];
		struct uroce_frame *frame = &tx->frames[pending->index];
		struct uroce_stream *stream = pending->stream;

		if (stream != NULL && uroce_unlikely(stream->failed) &&
		    pending->index >= stream->failed_frame) {
			/* The NAK must name the earliest packet that the peer will never get. */
			if (uroce_psn_before(pending->psn, stream->failed_seq) &&
			    pending->has_payload)
				stream->failed_seq = pending->psn;
			tx->bytes -= frame->len;
			frame->len = 0;
			whole--;
		} else {
			uroce_icrc_generate(frame, pending->network_at, pending->framing);
		}
	}
	return whole;
}

/*
 * Builds runs of packets, each run from one header template. The burst does not count a run's
 * frames until the next run starts, or uroce_tx_run_end() is called.
 */
struct uroce_tx_run {
	uint64_t shape; /* what the run's packets have in common: see uroce_tx_shape() */
	enum uroce_tx_source source;
	struct uroce_frame *next;
	struct uroce_header_template tmpl;
};

#define UROCE_TX_NO_SHAPE UINT64_MAX

/* An operation and a length as one number. It is never UROCE_TX_NO_SHAPE. */
static uroce_always_inline uint64_t
uroce_tx_shape(uint8_t operation, uint32_t len)
{
	uint64_t shape = (uint64_t)len << 8 | operation;

	/* This lets the compiler see that the first packet always starts a run. */
	if (shape == UROCE_TX_NO_SHAPE)
		__builtin_unreachable();
	return shape;
}

static uroce_always_inline void
uroce_tx_run_init(struct uroce_tx_run *run, const struct uroce_tx *tx,
		  const enum uroce_tx_source source)
{
	run->source = source;
	run->shape = UROCE_TX_NO_SHAPE;
	run->next = tx->frames + tx->count;
}

static uroce_always_inline void
uroce_tx_run_end(const struct uroce_tx_run *run, struct uroce_tx *tx)
{
	const struct uroce_header_template *tmpl = &run->tmpl;
	unsigned int count = run->next - (tx->frames + tx->count);

	if (count == 0)
		return;
	if (run->source != UROCE_TX_DEFERRED && !uroce_tx_icrc_while_copying(tmpl->payload_len))
		uroce_icrc.generate_many(tx->frames + tx->count, count, tmpl->network_at,
					 tmpl->frame_len - tmpl->network_at - UROCE_ICRC_LEN,
					 tmpl->framing);
	tx->count += count;
	tx->bytes += count * tmpl->frame_len;
}

/* Ends the present run, and starts one of packets that are like `hdr`. */
static uroce_always_inline void
uroce_tx_run_start(struct uroce_tx_run *run, struct uroce_tx *tx, uint64_t shape,
		   const struct uroce_path *path, const struct uroce_headers *hdr)
{
	uroce_tx_run_end(run, tx);
	uroce_template_init(&run->tmpl, path, hdr);
	run->shape = shape;
}

/* Copies the payload into a frame that has the template's headers, and adds its ICRC. */
static uroce_always_inline void
uroce_tx_copy_with_icrc(const struct uroce_header_template *tmpl, uint8_t *frame, uint64_t from)
{
	uroce_icrc_store(frame + tmpl->payload_at + tmpl->payload_len,
			 uroce_icrc.append(frame + tmpl->network_at,
					   tmpl->payload_at - tmpl->network_at, tmpl->framing,
					   (const uint8_t *)(uintptr_t)from, tmpl->payload_len));
}

/* Copies the payload of the run's latest frame. */
static uroce_always_inline void
uroce_tx_run_fill(const struct uroce_tx_run *run, uint64_t from)
{
	uint8_t *frame = run->next[-1].data;

	if (uroce_tx_icrc_while_copying(run->tmpl.payload_len))
		uroce_tx_copy_with_icrc(&run->tmpl, frame, from);
	else if (run->tmpl.payload_len != 0)
		uroce_copy_payload(frame + run->tmpl.payload_at, (const uint8_t *)(uintptr_t)from,
				   run->tmpl.payload_len);
}

uroce_access_fn uroce_tx_run_fill_last;

/*
 * Adds a packet to the run. `source` is the run's, as a constant. Returns false, with none added,
 * if try_direct() fails.
 */
static uroce_always_inline bool
uroce_tx_run_add(struct uroce_tx_run *run, struct uroce_tx *tx, const struct uroce_headers *hdr,
		 struct uroce_stream *stream, uint64_t from, const enum uroce_tx_source source)
{
	uroce_template_apply(&run->tmpl, run->next++, hdr);
	if (source == UROCE_TX_DIRECT) {
		uroce_tx_run_fill(run, from);
	} else if (source == UROCE_TX_DEFERRED) {
		uroce_tx_defer(tx, &run->tmpl, run->next - 1, stream, hdr->psn, from);
	} else if (run->tmpl.payload_len != 0 &&
		   !stream->mem->ops->try_direct(stream, from, run->tmpl.payload_len,
						 uroce_tx_run_fill_last, run)) {
		run->next--;
		return false;
	}
	return true;
}

#endif
