/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/impair.h"

#include "loop/loop.h"

/* How long a reordered frame waits for another to overtake it. */
#define REORDER_NS (50 * UROCE_US)

void
uroce_impairment_init(struct uroce_loop *loop, const struct uroce_impairment_conf *conf)
{
	loop->impairment.conf = *conf;
	loop->impairment.rng.state = conf->seed * UROCE_MAX_LANES + loop->lane->index;
	loop->impaired = uroce_impairment_is_active(conf);
}

static struct uroce_buffer *
take_delayed(struct uroce_impairment *link)
{
	return link->delayed[link->head++ % UROCE_DELAYED_FRAMES].buffer;
}

static void
discard(struct uroce_loop *loop, struct uroce_buffer *buffer)
{
	loop->ops->discard(loop->wire, &buffer, 1);
}

void
uroce_impairment_fini(struct uroce_loop *loop)
{
	struct uroce_impairment *link = &loop->impairment;

	if (link->reordered != NULL)
		discard(loop, link->reordered);
	while (uroce_impairment_delayed(link) != 0)
		discard(loop, take_delayed(link));
}

void
uroce_impairment_set_loss(struct uroce_loop *loop, double loss)
{
	struct uroce_transport *transport = &loop->lane->transport;

	/* Retry early from the start: a first loss could take a whole timeout to find. */
	if (loss > 0)
		transport->lossy_until_ns = UROCE_NEVER;
	else if (transport->lossy_until_ns == UROCE_NEVER)
		transport->lossy_until_ns = 0;
	loop->impairment.conf.faults.loss = loss;
	loop->impaired = uroce_impairment_is_active(&loop->impairment.conf);
}

static void
lose(struct uroce_loop *loop, struct uroce_buffer *buffer)
{
	uroce_loop_counters(loop)->drop_on_purpose++;
	discard(loop, buffer);
}

/* Exchanges a burst for the earlier frames whose delay is over. */
static unsigned int
delay(struct uroce_impairment *link, struct uroce_buffer **buffers, unsigned int count,
      uint64_t now_ns)
{
	unsigned int out = 0;

	for (unsigned int i = 0; i < count; i++, link->tail++) {
		link->delayed[link->tail % UROCE_DELAYED_FRAMES].buffer = buffers[i];
		link->delayed[link->tail % UROCE_DELAYED_FRAMES].due_ns =
			now_ns + link->conf.delay_ns;
	}
	while (out < UROCE_BURST && uroce_impairment_delayed(link) != 0 &&
	       link->delayed[link->head % UROCE_DELAYED_FRAMES].due_ns <= now_ns)
		buffers[out++] = take_delayed(link);
	return out;
}

unsigned int
uroce_impair_tx(struct uroce_loop *loop, struct uroce_buffer *buffers[UROCE_IMPAIRED_BURST],
		unsigned int count)
{
	struct uroce_impairment *link = &loop->impairment;
	struct uroce_buffer *built[UROCE_BURST];
	uint64_t now_ns = uroce_loop_now(loop);
	unsigned int out = 0;

	memcpy(built, buffers, count * sizeof(struct uroce_buffer *));
	for (unsigned int i = 0; i < count; i++) {
		struct uroce_buffer *buffer = built[i], *overtaken = link->reordered;
		struct uroce_frame frame = loop->ops->frame(buffer);
		struct uroce_fate fate =
			uroce_faults_apply(&link->conf.faults, &link->rng, frame.data, frame.len);

		if (fate.lost) {
			lose(loop, buffer);
			continue;
		}
		if (fate.duplicated && (buffers[out] = loop->ops->copy(loop->wire, buffer)) != NULL)
			out++;
		link->reordered = fate.late ? buffer : NULL;
		link->reordered_until_ns = now_ns + REORDER_NS;
		if (!fate.late)
			buffers[out++] = buffer;
		if (overtaken != NULL)
			buffers[out++] = overtaken;
	}
	if (link->reordered != NULL && now_ns >= link->reordered_until_ns) {
		buffers[out++] = link->reordered;
		link->reordered = NULL;
	}
	return link->conf.delay_ns != 0 ? delay(link, buffers, out, now_ns) : out;
}

unsigned int
uroce_impair_rx(struct uroce_loop *loop, struct uroce_buffer **buffers, unsigned int count)
{
	struct uroce_impairment *link = &loop->impairment;
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		if (uroce_rng_chance(&link->rng, link->conf.faults.loss))
			lose(loop, buffers[i]);
		else
			buffers[kept++] = buffers[i];
	}
	return kept;
}
