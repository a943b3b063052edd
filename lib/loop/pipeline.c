/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/pipeline.h"

#include "loop/loop.h"

static struct uroce_delayed *
delayed_at(struct uroce_delay_line *line, uint32_t index)
{
	return &line->frames[index % UROCE_PIPELINE_DELAYED];
}

static uint64_t
first_due_ns(struct uroce_delay_line *line)
{
	return line->head != line->tail ? delayed_at(line, line->head)->due_ns : UROCE_NEVER;
}

/* Returns false if the line is full. Frames that are due together keep their order. */
static bool
delay(struct uroce_delay_line *line, struct uroce_buffer *buffer, uint64_t due_ns)
{
	uint32_t at = line->tail;

	if (line->tail - line->head == UROCE_PIPELINE_DELAYED)
		return false;
	for (; at != line->head && delayed_at(line, at - 1)->due_ns > due_ns; at--)
		*delayed_at(line, at) = *delayed_at(line, at - 1);
	*delayed_at(line, at) = (struct uroce_delayed){buffer, due_ns};
	line->tail++;
	return true;
}

unsigned int
uroce_pipeline_filter(struct uroce_loop *loop, struct uroce_buffer **buffers, unsigned int count,
		      bool is_egress)
{
	struct uroce_stage *stage = loop->pipeline->stage;
	uint64_t now_ns = uroce_loop_now(loop);
	unsigned int kept = 0;

	if (stage == NULL)
		return count;
	for (unsigned int i = 0; i < count; i++) {
		struct uroce_frame frame = loop->ops->frame(buffers[i]);
		uint64_t delay_ns = stage->run(stage, &frame, is_egress, now_ns);

		if (delay_ns == 0) {
			buffers[kept++] = buffers[i];
		} else if (delay_ns == UROCE_DROPPED) {
			uroce_loop_counters(loop)->drop_by_pipeline++;
			loop->ops->discard(loop->wire, &buffers[i], 1);
		} else if (!delay(&loop->pipeline->lines[is_egress], buffers[i],
				  now_ns + delay_ns)) {
			uroce_loop_counters(loop)->drop_no_buffer++;
			loop->ops->discard(loop->wire, &buffers[i], 1);
		}
	}
	return kept;
}

unsigned int
uroce_pipeline_release(struct uroce_loop *loop, struct uroce_buffer **buffers, unsigned int room,
		       bool is_egress)
{
	struct uroce_delay_line *line = &loop->pipeline->lines[is_egress];
	unsigned int count = 0;

	while (count < room && first_due_ns(line) <= uroce_loop_now(loop))
		buffers[count++] = delayed_at(line, line->head++)->buffer;
	if (loop->pipeline->stage == NULL && uroce_pipeline_deadline(loop) == UROCE_NEVER)
		loop->pipeline = NULL;
	return count;
}

uint64_t
uroce_pipeline_deadline(const struct uroce_loop *loop)
{
	uint64_t in_ns, out_ns;

	if (loop->pipeline == NULL)
		return UROCE_NEVER;
	in_ns = first_due_ns(&loop->pipeline->lines[false]);
	out_ns = first_due_ns(&loop->pipeline->lines[true]);
	return UROCE_MIN(in_ns, out_ns);
}

void
uroce_pipeline_fini(struct uroce_loop *loop)
{
	for (size_t i = 0; loop->pipeline != NULL && i < UROCE_DIM(loop->pipeline->lines); i++) {
		struct uroce_delay_line *line = &loop->pipeline->lines[i];

		while (line->head != line->tail)
			loop->ops->discard(loop->wire, &delayed_at(line, line->head++)->buffer, 1);
	}
}
