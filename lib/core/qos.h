/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Quality of service: how traffic classes and tenants divide a port. Each pair of a class and a
 * tenant has a scheduler of its own (sched.h), and the arbiter here chooses the one that fills the
 * next burst:
 *
 *   1. A class or tenant that is paused, or is above its rate limit, is passed over.
 *   2. Of the strict classes, the highest goes first. The others divide what is left by weight.
 *   3. Within that class, the tenants divide it by weight.
 *
 * Both divisions are start-time fair queueing, in bytes. A lane with no classes and no tenants has
 * one scheduler, and never calls the arbiter.
 */

#ifndef UROCE_CORE_QOS_H
#define UROCE_CORE_QOS_H

#include <stdatomic.h>

#include "base/counters.h"
#include "core/sched.h"

#define UROCE_MAX_WEIGHT 1000

struct uroce_class_conf {
	bool is_strict;
	uint32_t weight; /* 0 counts as 1 */
	uint32_t mbps;	 /* 0 for no limit */
};

/* Zeroed, all traffic is of class 0. */
struct uroce_qos_conf {
	bool has_classes;
	bool trusts_sl;	    /* the class is the service level, and not the DSCP divided by 8 */
	uint8_t default_sl; /* for paths that ask for none */
	struct uroce_class_conf classes[UROCE_CLASSES];
};

/* All of a device's lanes charge the same limit. Their clocks must agree. */
struct uroce_rate_limit {
	uint32_t mbps;		  /* 0 for none */
	_Atomic uint64_t free_at; /* when what has been sent is paid for, in 16ths of a ns */
};

struct uroce_class_counters {
	uint64_t tx_packets, tx_bytes;
};

/* What one tenant has of one lane. The port's own programs count as the first tenant. */
struct uroce_share {
	struct uroce_sched scheds[UROCE_CLASSES];
	uint32_t weight;
	struct uroce_rate_limit *limit; /* or NULL */
	uint64_t finish[UROCE_CLASSES]; /* the virtual time at which its latest burst ended */
	/* These two are counted only while the lane has QoS. */
	struct uroce_class_counters sent[UROCE_CLASSES];
	struct uroce_counters counters;
};

struct uroce_qos {
	struct uroce_qos_conf conf;
	uint64_t start; /* the virtual time at which the latest burst of a weighted class began */
	struct uroce_qos_class {
		/* A bit for each share that may have entries queued. */
		uint64_t backlogged;
		uint64_t finish; /* among the classes */
		uint64_t start;	 /* among its shares */
		uint64_t paused_until_ns;
		uint64_t pauses;
		struct uroce_rate_limit *limit; /* or NULL */
		struct uroce_class_counters sent;
	} classes[UROCE_CLASSES];
	struct uroce_share *shares[UROCE_MAX_TENANTS];
};

/* The scheduler that fills the next burst. */
struct uroce_qos_turn {
	struct uroce_share *share;
	unsigned int tc;
	unsigned int room; /* in frames */
};

/* `share` is zeroed, except for its weight and limit. */
void uroce_qos_add_share(struct uroce_qos *qos, unsigned int index, struct uroce_share *share);
/* The share has no contexts left. */
void uroce_qos_remove_share(struct uroce_qos *qos, unsigned int index);

static inline unsigned int
uroce_qos_class_of(const struct uroce_qos *qos, uint8_t traffic_class, uint8_t service_level)
{
	if (!qos->conf.has_classes)
		return 0;
	if (!qos->conf.trusts_sl)
		return traffic_class >> 5;
	return (service_level != 0 ? service_level : qos->conf.default_sl) % UROCE_CLASSES;
}

/* Returns false if nothing may be sent now. It changes nothing. */
bool uroce_qos_choose(const struct uroce_qos *qos, uint64_t now_ns, struct uroce_qos_turn *turn);
/* Accounts for what the turn has sent. */
void uroce_qos_charge(struct uroce_qos *qos, uint64_t now_ns, const struct uroce_qos_turn *turn,
		      uint32_t frames, uint32_t bytes);

/* When a limit or pause that holds something back will end; or UROCE_NEVER. */
uint64_t uroce_qos_deadline(const struct uroce_qos *qos, uint64_t now_ns);

#endif
