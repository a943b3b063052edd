/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Walks the history, keeping every state that it can be in: the key's value, and which of the open
 * operations have taken effect. When one ends, only states in which it has can go on.
 */
#include "history.h"

#include <assert.h>

#define MOST_STATES 65536

struct states {
	size_t count;
	struct state {
		uint32_t value, applied;
	} all[MOST_STATES];
};

static void
add(struct states *states, struct state state)
{
	for (size_t i = 0; i < states->count; i++)
		if (states->all[i].value == state.value && states->all[i].applied == state.applied)
			return;
	assert(states->count < MOST_STATES);
	states->all[states->count++] = state;
}

/* False if the operation's result rules this moment out. */
static bool
apply(const struct event *event, uint32_t *value)
{
	switch (event->kind) {
	case EVENT_GET:
		return *value == event->seen;
	case EVENT_PUT:
		*value = event->written;
		return true;
	case EVENT_DELETE:
		if (event->succeeded != (*value != HISTORY_ABSENT))
			return false;
		*value = HISTORY_ABSENT;
		return true;
	default:
		if (event->succeeded != (*value == event->seen))
			return false;
		*value = event->succeeded ? event->written : *value;
		return true;
	}
}

static void
end_operation(struct states *states, const struct event *const *open, int ending)
{
	static struct states left;
	uint32_t bit = UINT32_C(1) << ending;

	left.count = 0;
	for (size_t at = 0; at < states->count; at++) {
		struct state state = states->all[at];

		if (state.applied & bit) {
			add(&left, (struct state){state.value, state.applied & ~bit});
			continue;
		}
		for (int i = 0; i < HISTORY_MOST_AT_ONCE; i++) {
			struct state next = {state.value, state.applied | UINT32_C(1) << i};

			if (open[i] != NULL && next.applied != state.applied &&
			    apply(open[i], &next.value))
				add(states, next);
		}
	}
	for (states->count = 0; states->count < left.count; states->count++)
		states->all[states->count] = left.all[states->count];
}

bool
history_is_linearizable(const struct event *events, size_t count)
{
	static struct states states;
	const struct event *open[HISTORY_MOST_AT_ONCE] = {0};

	states.count = 0;
	add(&states, (struct state){HISTORY_ABSENT, 0});
	for (size_t started = 0; states.count != 0;) {
		int first = -1, place = -1;

		for (int i = 0; i < HISTORY_MOST_AT_ONCE; i++) {
			if (open[i] == NULL)
				place = i;
			else if (first < 0 || open[i]->end < open[first]->end)
				first = i;
		}
		if (started < count && (first < 0 || events[started].start < open[first]->end)) {
			assert(place >= 0);
			open[place] = &events[started++];
		} else if (first >= 0) {
			end_operation(&states, open, first);
			open[first] = NULL;
		} else {
			return true;
		}
	}
	return false;
}
