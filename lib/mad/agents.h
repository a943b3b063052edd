/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The agents that a host's programs have registered, with the work that Linux's ib_mad does for
 * them. A request goes to the agent for its class and method, and a response to the agent that has
 * asked. Requests are retried, and a message longer than a MAD travels by RMPP.
 */

#ifndef UROCE_MAD_AGENTS_H
#define UROCE_MAD_AGENTS_H

#include <sys/queue.h>

#include "mad/mad.h"

/* It holds the path records of the largest subnet, and fits a socket's default buffer. */
#define UROCE_MAX_MAD_MESSAGE (320 * 1024)
#define UROCE_MAX_AGENTS 32	 /* of one owner */
#define UROCE_MAX_TRANSFERS 4096 /* of one host, in each direction */

struct uroce_agent_conf {
	uint64_t methods[2]; /* a bit for each request that it takes */
	uint32_t oui;
	uint8_t class, class_version;
	uint8_t has_rmpp; /* else it sees each segment as a MAD */
};

/* The bytes follow it. */
struct uroce_mad_message {
	uint32_t agent;
	uint32_t status; /* ETIMEDOUT for a request that has had no response */
	uint32_t timeout_ms, retries;
	uint32_t len;
	struct uroce_mad_address address;
};

struct uroce_agents {
	/* Neither of these two may call any of the functions below. */
	void (*send)(struct uroce_agents *agents, const struct uroce_mad *mad);
	void (*deliver)(void *owner, const struct uroce_mad_message *message, const uint8_t *bytes);
	uint64_t now_ns;
	uint32_t last_transaction;
	LIST_HEAD(, mad_agent) agents;
	struct mad_transfers {
		LIST_HEAD(, mad_transfer) list;
		unsigned int count;
	} sending, receiving;
};

/* Those that return int give 0, or an errno with a reason. */

/* `*id` is the owner's lowest free number. */
int uroce_agent_register(struct uroce_agents *agents, void *owner,
			 const struct uroce_agent_conf *conf, uint32_t *id);
int uroce_agent_unregister(struct uroce_agents *agents, const void *owner, uint32_t id);
/* Whether one of them takes a subnet manager's requests. */
bool uroce_agents_have_sm(const struct uroce_agents *agents);

/* With a timeout, a request is sent again until it has a response, or is delivered back. */
int uroce_agent_send(struct uroce_agents *agents, const void *owner,
		     const struct uroce_mad_message *message, const uint8_t *bytes);
void uroce_agents_input(struct uroce_agents *agents, const struct uroce_mad *mad);
/* Fires the timers that are due at `now_ns`. Returns when the next is; or UROCE_NEVER. */
uint64_t uroce_agents_expire(struct uroce_agents *agents);

#endif
