/* SPDX-License-Identifier: BSD-3-Clause */

/* Agents, and their messages that are under way. */

#ifndef UROCE_MAD_AGENTS_PVT_H
#define UROCE_MAD_AGENTS_PVT_H

#include "base/compiler.h"
#include "mad/agents.h"

struct mad_agent {
	LIST_ENTRY(mad_agent) link;
	void *owner;
	uint32_t id;
	uint32_t transaction; /* the upper half of its requests' IDs, by which responses find it */
	struct uroce_agent_conf conf;
};

struct mad_transfer {
	LIST_ENTRY(mad_transfer) link;
	struct mad_agent *agent;
	struct uroce_mad_message message;
	uint8_t *bytes; /* at least a MAD */
	uint64_t due_ns;
	uint32_t retries_left;
	/* RMPP numbers segments from 1. A sender has 0 `segments` unless some are unacknowledged.
	 */
	uint32_t segments, acknowledged, sent, window;
	bool is_complete; /* a receiver then stays a while, to acknowledge duplicates */
};

/* agents.c */

/* It has a copy of the bytes. NULL, with a reason. */
struct mad_transfer *uroce_transfer_create(struct mad_transfers *transfers, struct mad_agent *agent,
					   const struct uroce_mad_message *message,
					   const uint8_t *bytes);
void uroce_transfer_destroy(struct mad_transfers *transfers, struct mad_transfer *transfer);
/* The one with the MAD's class and transaction, that is a response or not, and has that peer. */
struct mad_transfer *uroce_transfer_find(const struct mad_transfers *transfers,
					 const struct uroce_mad *mad, bool is_response);
/* Gives the agent a whole message. A response ends its request, and is dropped if it has none. */
void uroce_agent_receive(struct uroce_agents *agents, struct mad_agent *agent,
			 const struct uroce_mad *last, const uint8_t *bytes, uint32_t len);
/* After the peer has all of the message: waits for its response, or ends it. */
void uroce_transfer_sent(struct uroce_agents *agents, struct mad_transfer *transfer);

/* rmpp.c */

/* Whether the MAD is part of a transfer; and unless `agent` is NULL, one that we do for it. */
bool uroce_rmpp_is_active(const struct mad_agent *agent, const uint8_t *mad);
/* Sends from the first segment that has not been acknowledged. */
void uroce_rmpp_send(struct uroce_agents *agents, struct mad_transfer *transfer);
/* Returns false unless the MAD is an acknowledgement or a refusal of one of our transfers. */
bool uroce_rmpp_take_answer(struct uroce_agents *agents, const struct uroce_mad *mad);
void uroce_rmpp_take_segment(struct uroce_agents *agents, struct mad_agent *agent,
			     const struct uroce_mad *mad);

#endif
