/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The transmit scheduler, which chooses the QP that fills the next part of a burst. A QP's
 * requester and responder each have an entry, which is queued while that role has something to
 * send. There are three classes, served round robin for up to one burst each, so that none can
 * starve another:
 *
 *   ACK       Responders that have just had a request. Most have only one ACK to send.
 *   RESPONSE  Responders with more READ responses to send. Their peers' timers are running, so the
 *             more of them wait, the fewer packets each may send at a time.
 *   REQUEST   Requesters, round robin over contexts and then over a context's QPs. No timer runs
 *             for a packet that is not yet sent, so they can wait. A busy context delays
 *             only itself.
 */

#ifndef UROCE_CORE_SCHED_H
#define UROCE_CORE_SCHED_H

#include <stdbool.h>
#include <sys/queue.h>

#include "base/compiler.h"
#include "base/limits.h"

/*
 * Every waiting responder is served within this many packets, or within one packet for each of them
 * if that is more. It takes a few milliseconds on the slowest port, and a usual timeout is 67 ms.
 */
#define UROCE_SCHED_ROUND_PACKETS 2048
/* An entry may send nothing when it is served, so the room in a burst does not bound the work. */
#define UROCE_SCHED_MAX_SERVED (4 * UROCE_BURST)

enum uroce_sched_class {
	UROCE_SCHED_NONE, /* not queued */
	UROCE_SCHED_ACK,
	UROCE_SCHED_RESPONSE,
	UROCE_SCHED_REQUEST,
	UROCE_SCHED_BLOCKED, /* not served until it is removed and added again */
};

struct uroce_sched_entry {
	TAILQ_ENTRY(uroce_sched_entry) link;
	uint8_t class; /* enum uroce_sched_class */
	bool is_responder;
};
TAILQ_HEAD(uroce_sched_queue, uroce_sched_entry);

/* A context has one in each of the schedulers that it may use. */
struct uroce_sched_group {
	struct uroce_sched *sched;
	struct uroce_sched_queue requesters;
	TAILQ_ENTRY(uroce_sched_group) link;
};

struct uroce_sched {
	struct uroce_sched_queue acks, responses, blocked;
	TAILQ_HEAD(, uroce_sched_group) groups; /* those that have requesters queued */
	uint32_t queued;			/* entries in the three classes */
	uint32_t responders;			/* those of them in ACK and RESPONSE */
	uint8_t class;				/* the one that is being served */
	uint8_t served; /* frames that it has sent, counting an entry that sent none as one */
	bool requesters_paused; /* by congestion control: only responders are served */
	/* Queueing an entry sets this bit of that word, for the arbiter of qos.h. */
	uint64_t bit, *backlogged;
};

/* The progress of filling one burst. */
struct uroce_sched_burst {
	unsigned int size; /* in frames */
	unsigned int room; /* frames not yet filled */
	unsigned int served;
	struct uroce_sched_group *group; /* of the entry being served, if that is a requester */
};

void uroce_sched_init(struct uroce_sched *sched, uint64_t *backlogged, uint64_t bit);

/* Sets aside an entry that is not queued, because its QP cannot send for now. */
void uroce_sched_block(struct uroce_sched *sched, struct uroce_sched_entry *entry);

/* How many entries could be served now. */
static inline uint32_t
uroce_sched_runnable(const struct uroce_sched *sched)
{
	return sched->requesters_paused ? sched->responders : sched->queued;
}

static inline struct uroce_sched_queue *
uroce_sched_queue(struct uroce_sched *sched, struct uroce_sched_group *group,
		  enum uroce_sched_class class)
{
	if (class == UROCE_SCHED_REQUEST)
		return &group->requesters;
	if (class == UROCE_SCHED_ACK)
		return &sched->acks;
	return class == UROCE_SCHED_RESPONSE ? &sched->responses : &sched->blocked;
}

/* Queues the entry at the end of `class`, unless it is queued or blocked already. */
static uroce_always_inline void
uroce_sched_add(struct uroce_sched_group *group, struct uroce_sched_entry *entry,
		enum uroce_sched_class class)
{
	struct uroce_sched *sched = group->sched;

	if (entry->class != UROCE_SCHED_NONE)
		return;
	if (class != UROCE_SCHED_REQUEST)
		sched->responders++;
	else if (TAILQ_EMPTY(&group->requesters))
		TAILQ_INSERT_TAIL(&sched->groups, group, link);
	sched->queued++;
	*sched->backlogged |= sched->bit;
	entry->class = class;
	TAILQ_INSERT_TAIL(uroce_sched_queue(sched, group, class), entry, link);
}

static uroce_always_inline void
uroce_sched_remove(struct uroce_sched_group *group, struct uroce_sched_entry *entry)
{
	struct uroce_sched *sched = group->sched;
	enum uroce_sched_class class = entry->class;

	if (class == UROCE_SCHED_NONE)
		return;
	TAILQ_REMOVE(uroce_sched_queue(sched, group, class), entry, link);
	entry->class = UROCE_SCHED_NONE;
	if (uroce_unlikely(class == UROCE_SCHED_BLOCKED))
		return;
	sched->queued--;
	if (class != UROCE_SCHED_REQUEST)
		sched->responders--;
	else if (TAILQ_EMPTY(&group->requesters))
		TAILQ_REMOVE(&sched->groups, group, link);
}

/* The most frames that a responder may send now, out of `room`. Its entry has been removed. */
static inline unsigned int
uroce_sched_responder_quota(const struct uroce_sched *sched, unsigned int room)
{
	if (uroce_likely(sched->responders <= UROCE_SCHED_ROUND_PACKETS / UROCE_BURST))
		return room;
	return UROCE_MIN(room, UROCE_MAX(UROCE_SCHED_ROUND_PACKETS / sched->responders, 1));
}

/* Moves on to the next class. `group` is the context that was served last, or NULL. */
static inline void
uroce_sched_next_class(struct uroce_sched *sched, struct uroce_sched_group *group)
{
	if (sched->class == UROCE_SCHED_REQUEST && group != NULL &&
	    group == TAILQ_FIRST(&sched->groups)) {
		TAILQ_REMOVE(&sched->groups, group, link);
		TAILQ_INSERT_TAIL(&sched->groups, group, link);
	}
	sched->class = sched->class == UROCE_SCHED_REQUEST ? UROCE_SCHED_ACK : sched->class + 1;
	sched->served = 0;
}

static inline struct uroce_sched_entry *
uroce_sched_first_of_class(const struct uroce_sched *sched)
{
	const struct uroce_sched_group *group = TAILQ_FIRST(&sched->groups);

	if (sched->class == UROCE_SCHED_ACK)
		return TAILQ_FIRST(&sched->acks);
	if (sched->class == UROCE_SCHED_RESPONSE)
		return TAILQ_FIRST(&sched->responses);
	return group != NULL && !sched->requesters_paused ? TAILQ_FIRST(&group->requesters) : NULL;
}

/*
 * The entry to serve next, which is still queued; NULL when the burst is finished. The caller
 * removes the entry, lets it send, adds it again if it has more, and calls uroce_sched_charge().
 */
static uroce_always_inline struct uroce_sched_entry *
uroce_sched_next(struct uroce_sched *sched, struct uroce_sched_burst *burst)
{
	struct uroce_sched_entry *entry;

	if (sched->queued == 0) {
		sched->class = UROCE_SCHED_ACK;
		sched->served = 0;
		return NULL;
	}
	if (uroce_sched_runnable(sched) == 0 || burst->room == 0 ||
	    burst->served >= UROCE_SCHED_MAX_SERVED)
		return NULL;
	while ((entry = uroce_sched_first_of_class(sched)) == NULL)
		uroce_sched_next_class(sched, NULL);
	burst->group = TAILQ_FIRST(&sched->groups);
	return entry;
}

/* Accounts for the frames that `entry` has just sent. */
static uroce_always_inline void
uroce_sched_charge(struct uroce_sched *sched, struct uroce_sched_burst *burst,
		   const struct uroce_sched_entry *entry, unsigned int frames)
{
	bool class_is_done;

	burst->room -= frames;
	burst->served++;
	sched->served += UROCE_MAX(frames, 1);
	/*
	 * A requester that sent nothing and has more has spent its time on binds and invalidations.
	 */
	if (uroce_unlikely(frames == 0) && entry->class == UROCE_SCHED_REQUEST)
		burst->served += UROCE_BURST;

	/* ACKs can leave READ responses almost nothing of each burst. Those then start the next. */
	if (burst->room != 0)
		class_is_done = sched->served >= UROCE_BURST;
	else
		class_is_done =
			sched->class != UROCE_SCHED_RESPONSE || sched->served >= burst->size / 2;
	if (class_is_done)
		uroce_sched_next_class(sched, burst->group);
}

#endif
