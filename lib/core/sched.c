/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/sched.h"

void
uroce_sched_init(struct uroce_sched *sched, uint64_t *backlogged, uint64_t bit)
{
	sched->backlogged = backlogged;
	sched->bit = bit;
	TAILQ_INIT(&sched->acks);
	TAILQ_INIT(&sched->responses);
	TAILQ_INIT(&sched->blocked);
	TAILQ_INIT(&sched->groups);
	sched->class = UROCE_SCHED_ACK;
}

void
uroce_sched_block(struct uroce_sched *sched, struct uroce_sched_entry *entry)
{
	entry->class = UROCE_SCHED_BLOCKED;
	TAILQ_INSERT_TAIL(&sched->blocked, entry, link);
}
