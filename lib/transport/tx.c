/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/tx.h"

void
uroce_tx_run_fill_last(void *run, uint64_t from)
{
	uroce_tx_run_fill(run, from);
}

struct middles {
	struct uroce_header_template tmpl;
	const struct uroce_frame *frames;
	uint32_t count;
};

static inline void
copy_payloads(void *arg, uint64_t from)
{
	const struct middles *run = arg;

	for (uint32_t i = 0; i < run->count; i++, from += run->tmpl.payload_len)
		uroce_tx_copy_with_icrc(&run->tmpl, run->frames[i].data, from);
}

void
uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_path *path,
		     const struct uroce_headers *first, struct uroce_stream *stream, uint64_t from,
		     uint32_t count)
{
	struct uroce_frame *frames = &tx->frames[tx->count];
	struct middles run;

	run.frames = frames;
	run.count = count;
	/* All the headers are built first. The ICRC would stall on loads of ones just stored. */
	uroce_template_init(&run.tmpl, path, first);
	for (uint32_t i = 0; i < count; i++)
		uroce_template_apply(
			&run.tmpl, &frames[i],
			&(struct uroce_headers){.psn = first->psn + i, .srqn = first->srqn});
	/* After a fault, the copies of single packets find the one to blame. */
	if (!uroce_mem_try_direct(stream, from, count * first->payload_len, copy_payloads, &run))
		for (uint32_t i = 0; i < count; i++, from += first->payload_len)
			uroce_tx_defer(tx, &run.tmpl, &frames[i], stream, first->psn + i, from);
	tx->count += count;
	tx->bytes += count * run.tmpl.frame_len;
}
