/* SPDX-License-Identifier: BSD-3-Clause */

#include "switch/lab_switch.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"

/* What all the queues and links may hold together. A long delay with no rate limit could fill any.
 */
#define MAX_BYTES (UINT64_C(512) << 20)

enum step {
	EGRESS,
	UPLINK,
	PAIR,
	DOWNLINK,
	INGRESS,
	ARRIVED,
};

TAILQ_HEAD(frames, uroce_lab_frame);

struct link {
	struct uroce_lab_link conf;
	struct uroce_switch queue;
	struct uroce_switch_port port, *ports[1];
	double free_ns; /* when the latest frame will have left */
	struct frames in_flight;
	bool is_busy;
	LIST_ENTRY(link) busy_link;
};

struct uroce_lab_switch {
	struct uroce_switch_conf conf;
	struct uroce_rng rng;
	struct uroce_counters *counters;
	struct uroce_stage *stage;
	uint64_t bytes;
	uint32_t delayed_count;
	struct frames delayed; /* by the pipeline; the earliest first */
	struct frames arrived;
	LIST_HEAD(, link) busy; /* those that have frames */
	/* NULL until a link is first impaired. */
	struct link *links[UROCE_LAB_ANY + 1][UROCE_LAB_ANY + 1];
};

struct uroce_lab_switch *
uroce_lab_switch_create(const struct uroce_switch_conf *conf, uint64_t seed,
			struct uroce_counters *counters)
{
	struct uroce_lab_switch *lab = calloc(1, sizeof(*lab));

	if (lab == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a switch");
	lab->conf = *conf;
	lab->rng.state = seed;
	lab->counters = counters;
	TAILQ_INIT(&lab->delayed);
	TAILQ_INIT(&lab->arrived);
	return lab;
}

static void
drop(struct uroce_lab_switch *lab, struct uroce_lab_frame *frame, uint64_t *counter)
{
	++*counter;
	lab->bytes -= frame->queued.len;
	free(frame);
}

static struct uroce_lab_frame *
take_due(struct frames *frames, double now_ns)
{
	struct uroce_lab_frame *frame = TAILQ_FIRST(frames);

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE() */
	if (frame == NULL || frame->due_ns > now_ns)
		return NULL;
	TAILQ_REMOVE(frames, frame, link);
	return frame;
}

static struct uroce_lab_frame *
dequeue(struct link *link)
{
	return (struct uroce_lab_frame *)uroce_switch_dequeue(&link->queue, 0);
}

static void
drop_all(struct uroce_lab_switch *lab, struct frames *frames)
{
	for (struct uroce_lab_frame *frame;
	     (frame = take_due(frames, (double)UROCE_NEVER)) != NULL;)
		drop(lab, frame, &lab->counters->drop_on_purpose);
}

static void
clear_link(struct uroce_lab_switch *lab, struct link *link)
{
	for (struct uroce_lab_frame *frame; (frame = dequeue(link)) != NULL;)
		drop(lab, frame, &lab->counters->drop_on_purpose);
	drop_all(lab, &link->in_flight);
}

void
uroce_lab_switch_destroy(struct uroce_lab_switch *lab)
{
	struct link *link;

	LIST_FOREACH(link, &lab->busy, busy_link)
		clear_link(lab, link);
	drop_all(lab, &lab->delayed);
	drop_all(lab, &lab->arrived);
	for (unsigned int from = 0; from <= UROCE_LAB_ANY; from++)
		for (unsigned int to = 0; to <= UROCE_LAB_ANY; to++)
			free(lab->links[from][to]);
	free(lab);
}

bool
uroce_lab_switch_set_link(struct uroce_lab_switch *lab, unsigned int from, unsigned int to,
			  const struct uroce_lab_link *conf)
{
	struct link *link = lab->links[from][to];

	if (link == NULL) {
		link = lab->links[from][to] = calloc(1, sizeof(*link));
		if (link == NULL)
			return false;
		uroce_switch_port_init(&link->port);
		link->ports[0] = &link->port;
		link->queue = (struct uroce_switch){lab->conf, &lab->rng, 1, link->ports};
		TAILQ_INIT(&link->in_flight);
	}
	link->conf = *conf;
	if (conf->is_cut)
		clear_link(lab, link);
	return true;
}

void
uroce_lab_switch_set_stage(struct uroce_lab_switch *lab, struct uroce_stage *stage)
{
	lab->stage = stage;
}

static struct link *
link_at(const struct uroce_lab_switch *lab, unsigned int from, unsigned int to, enum step step)
{
	if (from == to)
		return NULL;
	return lab->links[step == DOWNLINK ? UROCE_LAB_ANY : from]
			 [step == UPLINK ? UROCE_LAB_ANY : to];
}

bool
uroce_lab_switch_is_needed(const struct uroce_lab_switch *lab, unsigned int from, unsigned int to)
{
	for (enum step step = UPLINK; step <= DOWNLINK; step++) {
		const struct link *link = link_at(lab, from, to, step);

		if (link != NULL && !uroce_lab_link_is_perfect(&link->conf))
			return true;
	}
	return lab->stage != NULL;
}

bool
uroce_lab_switch_is_unplugged(const struct uroce_lab_switch *lab, unsigned int host)
{
	const struct link *up = lab->links[host][UROCE_LAB_ANY],
			  *down = lab->links[UROCE_LAB_ANY][host];

	return up != NULL && up->conf.is_cut && down != NULL && down->conf.is_cut;
}

/* These two return whether they have taken the frame over. */

static bool
enter_pipeline(struct uroce_lab_switch *lab, struct uroce_lab_frame *frame, bool is_egress)
{
	struct uroce_lab_frame *before;
	uint64_t delay_ns;

	if (lab->stage == NULL)
		return false;
	delay_ns =
		lab->stage->run(lab->stage, &(struct uroce_frame){frame->data, frame->queued.len},
				is_egress, (uint64_t)frame->due_ns);
	if (delay_ns == 0)
		return false;
	if (delay_ns == UROCE_DROPPED || lab->delayed_count == 2 * UROCE_PIPELINE_DELAYED) {
		drop(lab, frame,
		     delay_ns == UROCE_DROPPED ? &lab->counters->drop_by_pipeline
					       : &lab->counters->drop_no_buffer);
		return true;
	}
	frame->due_ns += (double)delay_ns;
	lab->delayed_count++;
	TAILQ_FOREACH_REVERSE(before, &lab->delayed, frames, link)
	if (before->due_ns <= frame->due_ns)
		break;
	if (before != NULL)
		TAILQ_INSERT_AFTER(&lab->delayed, before, frame, link);
	else
		TAILQ_INSERT_HEAD(&lab->delayed, frame, link);
	return true;
}

/* Puts queued frames on the link, as fast as its rate allows. */
static void
serialise(struct link *link, double now_ns)
{
	struct uroce_lab_frame *frame;

	while (link->free_ns <= now_ns && (frame = dequeue(link)) != NULL) {
		link->free_ns = UROCE_MAX(link->free_ns, frame->due_ns) +
				uroce_wire_ns(frame->queued.len, link->conf.gbps);
		frame->due_ns = link->free_ns + (double)link->conf.delay_us * UROCE_US;
		TAILQ_INSERT_TAIL(&link->in_flight, frame, link);
	}
}

static bool
enter_link(struct uroce_lab_switch *lab, struct uroce_lab_frame *frame, struct link *link)
{
	if (link == NULL)
		return false;
	if (link->conf.is_cut || uroce_rng_chance(&lab->rng, link->conf.loss)) {
		drop(lab, frame, &lab->counters->drop_on_purpose);
		return true;
	}
	/* However late we are served, the frame finds the queue as it would have been. */
	serialise(link, frame->due_ns);
	if (!uroce_switch_enqueue(&link->queue, 0, &frame->queued)) {
		drop(lab, frame, &lab->counters->drop_switch_full);
		return true;
	}
	if (!link->is_busy)
		LIST_INSERT_HEAD(&lab->busy, link, busy_link);
	link->is_busy = true;
	return true;
}

static void
move_on(struct uroce_lab_switch *lab, struct uroce_lab_frame *frame)
{
	while (frame->step != ARRIVED) {
		enum step step = frame->step++;

		if (step == EGRESS || step == INGRESS
			    ? enter_pipeline(lab, frame, step == EGRESS)
			    : enter_link(lab, frame, link_at(lab, frame->from, frame->to, step)))
			return;
	}
	TAILQ_INSERT_TAIL(&lab->arrived, frame, link);
}

void
uroce_lab_switch_put(struct uroce_lab_switch *lab, const struct uroce_frame *frame,
		     unsigned int from, unsigned int to, uint64_t now_ns)
{
	struct uroce_lab_frame *copy =
		lab->bytes < MAX_BYTES ? malloc(sizeof(*copy) + frame->len) : NULL;

	if (copy == NULL) {
		lab->counters->drop_switch_full++;
		return;
	}
	*copy = (struct uroce_lab_frame){
		{.data = copy->data, frame->len}, .due_ns = (double)now_ns, from, to, EGRESS};
	memcpy(copy->data, frame->data, frame->len);
	lab->bytes += frame->len;
	move_on(lab, copy);
}

void
uroce_lab_switch_advance(struct uroce_lab_switch *lab, uint64_t now_ns)
{
	struct uroce_lab_frame *frame;
	struct link *link, *next;

	while ((frame = take_due(&lab->delayed, (double)now_ns)) != NULL) {
		lab->delayed_count--;
		move_on(lab, frame);
	}
	for (link = LIST_FIRST(&lab->busy); link != NULL; link = next) {
		serialise(link, (double)now_ns);
		while ((frame = take_due(&link->in_flight, (double)now_ns)) != NULL)
			move_on(lab, frame);
		next = LIST_NEXT(link, busy_link);
		link->is_busy = link->queue.used != 0 || !TAILQ_EMPTY(&link->in_flight);
		if (!link->is_busy)
			LIST_REMOVE(link, busy_link);
	}
}

struct uroce_lab_frame *
uroce_lab_switch_take(struct uroce_lab_switch *lab)
{
	struct uroce_lab_frame *frame = take_due(&lab->arrived, (double)UROCE_NEVER);

	if (frame != NULL)
		lab->bytes -= frame->queued.len;
	return frame;
}

static uint64_t
earlier_of(uint64_t due_ns, const struct frames *frames)
{
	const struct uroce_lab_frame *first = TAILQ_FIRST(frames);

	return first != NULL ? UROCE_MIN(due_ns, (uint64_t)first->due_ns + 1) : due_ns;
}

uint64_t
uroce_lab_switch_deadline(const struct uroce_lab_switch *lab)
{
	uint64_t due_ns = earlier_of(earlier_of(UROCE_NEVER, &lab->delayed), &lab->arrived);
	const struct link *link;

	LIST_FOREACH(link, &lab->busy, busy_link) {
		due_ns = earlier_of(due_ns, &link->in_flight);
		if (link->queue.used != 0)
			due_ns = UROCE_MIN(due_ns, (uint64_t)link->free_ns + 1);
	}
	return due_ns;
}
