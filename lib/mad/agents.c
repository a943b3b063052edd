/* SPDX-License-Identifier: BSD-3-Clause */

/* Registration, dispatch and retries. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "mad/agents_pvt.h"

static struct mad_agent *
find_by_id(const struct uroce_agents *agents, const void *owner, uint32_t id)
{
	struct mad_agent *agent;

	LIST_FOREACH(agent, &agents->agents, link)
		if (agent->owner == owner && agent->id == id)
			break;
	return agent;
}

/* The agent that takes one of the requests that `conf` names; or NULL. */
static struct mad_agent *
find_by_method(const struct uroce_agents *agents, const struct uroce_agent_conf *conf)
{
	struct mad_agent *agent;

	LIST_FOREACH(agent, &agents->agents, link)
		if (agent->conf.class == conf->class &&
		    agent->conf.class_version == conf->class_version &&
		    (!uroce_class_has_oui(conf->class) || agent->conf.oui == conf->oui) &&
		    ((agent->conf.methods[0] & conf->methods[0]) |
		     (agent->conf.methods[1] & conf->methods[1])) != 0)
			break;
	return agent;
}

bool
uroce_agents_have_sm(const struct uroce_agents *agents)
{
	return find_by_method(agents,
			      &(struct uroce_agent_conf){
				      {1 << UROCE_METHOD_GET}, 0, UROCE_CLASS_SUBNET, 1}) != NULL;
}

int
uroce_agent_register(struct uroce_agents *agents, void *owner, const struct uroce_agent_conf *conf,
		     uint32_t *id)
{
	struct mad_agent *agent;

	if (find_by_method(agents, conf) != NULL)
		return uroce_fail(EINVAL,
				  "another agent on this port takes those methods of class %#x",
				  conf->class);
	for (*id = 0; find_by_id(agents, owner, *id) != NULL;)
		++*id;
	if (*id == UROCE_MAX_AGENTS || (agent = malloc(sizeof(*agent))) == NULL)
		return uroce_fail(ENOMEM, "no room for another agent; the limit is %d",
				  UROCE_MAX_AGENTS);
	*agent = (struct mad_agent){.owner = owner, *id, ++agents->last_transaction, *conf};
	LIST_INSERT_HEAD(&agents->agents, agent, link);
	return 0;
}

struct mad_transfer *
uroce_transfer_create(struct mad_transfers *transfers, struct mad_agent *agent,
		      const struct uroce_mad_message *message, const uint8_t *bytes)
{
	struct mad_transfer *transfer =
		transfers->count < UROCE_MAX_TRANSFERS ? calloc(1, sizeof(*transfer)) : NULL;

	if (transfer == NULL ||
	    (transfer->bytes = calloc(1, UROCE_MAX(message->len, UROCE_MAD_LEN))) == NULL) {
		free(transfer);
		return uroce_fail_null(ENOMEM, "no room for another message; the limit is %d",
				       UROCE_MAX_TRANSFERS);
	}
	transfer->agent = agent;
	transfer->message = *message;
	memcpy(transfer->bytes, bytes, message->len);
	LIST_INSERT_HEAD(&transfers->list, transfer, link);
	transfers->count++;
	return transfer;
}

void
uroce_transfer_destroy(struct mad_transfers *transfers, struct mad_transfer *transfer)
{
	LIST_REMOVE(transfer, link);
	transfers->count--;
	free(transfer->bytes);
	free(transfer);
}

static void
destroy_transfers(struct mad_transfers *transfers, const struct mad_agent *agent)
{
	for (struct mad_transfer *transfer = LIST_FIRST(&transfers->list), *next; transfer != NULL;
	     transfer = next) {
		next = LIST_NEXT(transfer, link);
		if (transfer->agent == agent)
			uroce_transfer_destroy(transfers, transfer);
	}
}

int
uroce_agent_unregister(struct uroce_agents *agents, const void *owner, uint32_t id)
{
	struct mad_agent *agent = find_by_id(agents, owner, id);

	if (agent == NULL)
		return uroce_fail(EINVAL, "there is no agent %u", id);
	destroy_transfers(&agents->sending, agent);
	destroy_transfers(&agents->receiving, agent);
	LIST_REMOVE(agent, link);
	free(agent);
	return 0;
}

struct mad_transfer *
uroce_transfer_find(const struct mad_transfers *transfers, const struct uroce_mad *mad,
		    bool is_response)
{
	struct mad_transfer *transfer;

	LIST_FOREACH(transfer, &transfers->list, link)
		if (transfer->bytes[UROCE_MAD_CLASS] == mad->bytes[UROCE_MAD_CLASS] &&
		    uroce_get64(transfer->bytes + UROCE_MAD_TRANSACTION) ==
			    uroce_get64(mad->bytes + UROCE_MAD_TRANSACTION) &&
		    uroce_mad_is_response(transfer->bytes) == is_response &&
		    /* Our own requests' IDs are unique, and their responses may come from anywhere.
		     */
		    (transfer->message.address.lid == mad->address.lid ||
		     (!is_response && uroce_mad_is_response(mad->bytes))))
			break;
	return transfer;
}

void
uroce_transfer_sent(struct uroce_agents *agents, struct mad_transfer *transfer)
{
	transfer->due_ns = agents->now_ns + transfer->message.timeout_ms * UROCE_MS;
	if (transfer->message.timeout_ms == 0 || uroce_mad_is_response(transfer->bytes))
		uroce_transfer_destroy(&agents->sending, transfer);
}

static void
transmit(struct uroce_agents *agents, struct mad_transfer *transfer)
{
	struct uroce_mad mad = {transfer->message.address};

	if (uroce_rmpp_is_active(transfer->agent, transfer->bytes)) {
		uroce_rmpp_send(agents, transfer);
		return;
	}
	memcpy(mad.bytes, transfer->bytes, UROCE_MAD_LEN);
	uroce_transfer_sent(agents, transfer);
	agents->send(agents, &mad);
}

int
uroce_agent_send(struct uroce_agents *agents, const void *owner,
		 const struct uroce_mad_message *message, const uint8_t *bytes)
{
	struct mad_agent *agent = find_by_id(agents, owner, message->agent);
	struct mad_transfer *transfer;

	if (agent == NULL)
		return uroce_fail(EINVAL, "there is no agent %u", message->agent);
	if (message->len < UROCE_MAD_HEADER_LEN ||
	    (message->len > UROCE_MAD_LEN && !uroce_rmpp_is_active(agent, bytes)))
		return uroce_fail(EINVAL, "without RMPP a MAD has %d to %d bytes, not %u",
				  UROCE_MAD_HEADER_LEN, UROCE_MAD_LEN, message->len);
	if (message->address.pkey_index >= UROCE_PKEYS)
		return uroce_fail(EINVAL, "the P_Keys are numbers 0 to %d", UROCE_PKEYS - 1);
	transfer = uroce_transfer_create(&agents->sending, agent, message, bytes);
	if (transfer == NULL)
		return ENOMEM;
	if (!uroce_mad_is_response(bytes))
		uroce_put32(transfer->bytes + UROCE_MAD_TRANSACTION, agent->transaction);
	transfer->retries_left = message->retries;
	transmit(agents, transfer);
	return 0;
}

void
uroce_agent_receive(struct uroce_agents *agents, struct mad_agent *agent,
		    const struct uroce_mad *last, const uint8_t *bytes, uint32_t len)
{
	struct mad_transfer *request = uroce_mad_is_response(bytes)
					       ? uroce_transfer_find(&agents->sending, last, false)
					       : NULL;
	/* An agent that does RMPP for itself gets many responses to one request. */
	bool wants_all = !agent->conf.has_rmpp && uroce_rmpp_is_active(NULL, bytes);

	if (request != NULL)
		uroce_transfer_destroy(&agents->sending, request);
	if (request != NULL || !uroce_mad_is_response(bytes) || wants_all)
		agents->deliver(agent->owner,
				&(struct uroce_mad_message){agent->id, .len = len, last->address},
				bytes);
}

static struct mad_agent *
find_receiver(const struct uroce_agents *agents, const uint8_t *mad)
{
	struct uroce_agent_conf conf = {.oui = uroce_get32(mad + UROCE_MAD_OUI - 1) & UROCE_24_BITS,
					mad[UROCE_MAD_CLASS],
					mad[UROCE_MAD_CLASS_VERSION]};
	struct mad_agent *agent;

	if (!uroce_mad_is_response(mad)) {
		conf.methods[mad[UROCE_MAD_METHOD] / 64] = UINT64_C(1)
							   << mad[UROCE_MAD_METHOD] % 64;
		return find_by_method(agents, &conf);
	}
	LIST_FOREACH(agent, &agents->agents, link)
		if (agent->transaction == uroce_get32(mad + UROCE_MAD_TRANSACTION))
			break;
	return agent;
}

void
uroce_agents_input(struct uroce_agents *agents, const struct uroce_mad *mad)
{
	bool is_known_version = mad->bytes[UROCE_MAD_BASE_VERSION] == 1;
	struct mad_agent *agent = is_known_version ? find_receiver(agents, mad->bytes) : NULL;
	struct uroce_mad refusal = *mad;

	if (uroce_rmpp_take_answer(agents, mad))
		return;
	if (agent != NULL && uroce_rmpp_is_active(agent, mad->bytes)) {
		uroce_rmpp_take_segment(agents, agent, mad);
	} else if (agent != NULL) {
		uroce_agent_receive(agents, agent, mad, mad->bytes, UROCE_MAD_LEN);
	} else if (uroce_mad_wants_response(mad->bytes)) {
		uroce_mad_respond(refusal.bytes, is_known_version ? UROCE_MAD_BAD_ATTRIBUTE
								  : UROCE_MAD_BAD_VERSION);
		agents->send(agents, &refusal);
	}
}

static void
time_out(struct uroce_agents *agents, struct mad_transfer *transfer)
{
	if (transfer->retries_left > 0) {
		transfer->retries_left--;
		transmit(agents, transfer);
		return;
	}
	transfer->message.status = ETIMEDOUT;
	transfer->message.len = UROCE_MIN(transfer->message.len, UROCE_MAD_LEN);
	agents->deliver(transfer->agent->owner, &transfer->message, transfer->bytes);
	uroce_transfer_destroy(&agents->sending, transfer);
}

static uint64_t
earliest(const struct mad_transfers *transfers, uint64_t due_ns)
{
	const struct mad_transfer *transfer;

	LIST_FOREACH(transfer, &transfers->list, link)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow LIST_REMOVE() */
		due_ns = UROCE_MIN(due_ns, transfer->due_ns);
	return due_ns;
}

uint64_t
uroce_agents_expire(struct uroce_agents *agents)
{
	struct mad_transfer *transfer, *next;

	for (transfer = LIST_FIRST(&agents->sending.list); transfer != NULL; transfer = next) {
		next = LIST_NEXT(transfer, link);
		if (transfer->due_ns <= agents->now_ns)
			time_out(agents, transfer);
	}
	for (transfer = LIST_FIRST(&agents->receiving.list); transfer != NULL; transfer = next) {
		next = LIST_NEXT(transfer, link);
		if (transfer->due_ns <= agents->now_ns)
			uroce_transfer_destroy(&agents->receiving, transfer);
	}
	return earliest(&agents->sending, earliest(&agents->receiving, UROCE_NEVER));
}
