/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/tx.h"

void
uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_path *path,
		     const struct uroce_headers *first, uint64_t from, uint32_t count)
{
	struct uroce_frame *frames = &tx->frames[tx->count];
	struct uroce_header_template tmpl;

	/* All the headers are built first. The ICRC would stall on loads of ones just stored. */
	uroce_template_init(&tmpl, path, first);
	for (uint32_t i = 0; i < count; i++)
		uroce_template_apply(
			&tmpl, &frames[i],
			&(struct uroce_headers){.psn = first->psn + i, .srqn = first->srqn});
	tx->count += count;
	tx->bytes += count * tmpl.frame_len;
	for (uint32_t i = 0; i < count; i++, from += tmpl.payload_len)
		uroce_tx_copy_with_icrc(&tmpl, frames[i].data, from);
}
