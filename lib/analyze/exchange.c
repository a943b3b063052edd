/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager's messages, gathered by connection. */
#include "analyze/analysis_pvt.h"
#include "cm/message.h"

#define LEAST_MAD 40

const char *
uroce_rejection_text(uint32_t reason)
{
	static const char *const texts[] = {
		[1] = "the server has no QP to spare",
		[3] = "the server has no resources to spare",
		[UROCE_REJ_TIMEOUT] = "one end gave up waiting",
		[5] = "the request is not supported",
		[UROCE_REJ_INVALID_COMM_ID] = "the communication ID is unknown",
		[UROCE_REJ_INVALID_SERVICE_ID] = "nothing listens on that port",
		[UROCE_REJ_INVALID_TRANSPORT_TYPE] = "the service type is refused",
		[UROCE_REJ_STALE_CONN] = "an earlier connection of that QP is still remembered",
		[12] = "the GID is not the server's",
		[UROCE_REJ_INVALID_MTU] = "the path MTU is more than the server's link carries",
		[27] = "the server allows too few READs",
		[UROCE_REJ_CONSUMER_DEFINED] = "the program refused",
	};

	return reason < UROCE_DIM(texts) && texts[reason] != NULL ? texts[reason]
								  : "for a reason that is rare";
}

static struct uroce_exchange *
open_exchange(struct uroce_analysis *analysis, const struct uroce_key *key,
	      const struct uroce_cm_message *request)
{
	struct uroce_exchange *exchange = uroce_keyed_find(analysis, key);

	if (exchange != NULL && exchange->transaction == request->transaction)
		return exchange;
	if (analysis->exchange_count == UROCE_MAX_EXCHANGES ||
	    (exchange = uroce_keyed_create(analysis, key, sizeof(*exchange))) == NULL) {
		uroce_tally(analysis, NULL, UROCE_TALLY_UNFOLLOWED);
		return NULL;
	}
	analysis->exchange_count++;
	STAILQ_INSERT_TAIL(&analysis->exchanges, exchange, link);
	exchange->transaction = request->transaction;
	exchange->client_qpn = request->params.qpn;
	exchange->port = request->dest.port;
	if (request->params.mtu >= IBV_MTU_256 && request->params.mtu <= IBV_MTU_4096)
		exchange->mtu = 128 << request->params.mtu;
	exchange->first_frame = analysis->frames;
	return exchange;
}

/* Whatever has gone to those two QPs before was of another connection. */
static void
start_flows(struct uroce_analysis *analysis, const struct uroce_exchange *exchange)
{
	const struct uroce_key *key = &exchange->keyed.key;
	struct uroce_key out = {key->source, key->dest, UROCE_KEY_TRACE, exchange->server_qpn};
	struct uroce_key back = uroce_key_reversed(key, UROCE_KEY_TRACE, exchange->client_qpn);
	struct uroce_trace *to_server, *to_client;

	/* The snap length has cut it off. */
	if (exchange->client_qpn == 0)
		return;
	to_server = uroce_trace_create(analysis, &out);
	to_client = uroce_trace_create(analysis, &back);

	if (to_server != NULL && to_client != NULL) {
		to_server->mtu = to_client->mtu = exchange->mtu;
		to_server->is_paired_by_cm = to_client->is_paired_by_cm = true;
		uroce_traces_pair(to_server, to_client);
	}
}

static void
advance(struct uroce_analysis *analysis, struct uroce_exchange *exchange,
	const struct uroce_cm_message *message)
{
	enum uroce_cm_attribute attribute = message->attribute;

	if (attribute == UROCE_CM_REQ || attribute == UROCE_CM_SIDR_REQ) {
		exchange->requests++;
	} else if (attribute == UROCE_CM_REP && exchange->outcome != UROCE_ACCEPTED &&
		   exchange->server_qpn == 0) {
		exchange->outcome = UROCE_ACCEPTED;
		exchange->server_qpn = message->params.qpn;
		/* XRC has its QP in another field. */
		if (exchange->server_qpn != 0)
			start_flows(analysis, exchange);
	} else if (attribute == UROCE_CM_SIDR_REP) {
		exchange->outcome = message->reason == 0 ? UROCE_ESTABLISHED : UROCE_REJECTED;
		exchange->server_qpn = message->params.qpn;
		exchange->reason = message->reason == UROCE_SIDR_UNSUPPORTED
					   ? UROCE_REJ_INVALID_SERVICE_ID
				   : message->reason != 0 ? UROCE_REJ_CONSUMER_DEFINED
							  : 0;
	} else if (attribute == UROCE_CM_REJ) {
		exchange->outcome = UROCE_REJECTED;
		exchange->reason = message->reason;
	} else if (attribute == UROCE_CM_RTU && exchange->outcome < UROCE_ESTABLISHED) {
		exchange->outcome = UROCE_ESTABLISHED;
	} else if (attribute == UROCE_CM_DREQ || attribute == UROCE_CM_DREP) {
		exchange->outcome = UROCE_DISCONNECTED;
	}
	exchange->last_frame = analysis->frames;
}

/* The IDs, the port and a reason come first, within a snap length of 128. The rest may read as 0.
 */
static bool
decode(const struct uroce_sighting *sighting, struct uroce_cm_message *message)
{
	size_t mad_at = sighting->pkt.payload - sighting->pkt.network;
	uint8_t mad[UROCE_MAD_LEN] = {0};

	if (sighting->pkt.hdr.payload_len != UROCE_MAD_LEN ||
	    sighting->captured < mad_at + LEAST_MAD)
		return false;
	memcpy(mad, sighting->pkt.payload, UROCE_MIN(sighting->captured - mad_at, sizeof(mad)));
	return uroce_cm_decode(mad, message);
}

void
uroce_exchange_input(struct uroce_analysis *analysis, const struct uroce_key *key,
		     const struct uroce_sighting *sighting)
{
	struct uroce_key as_client = {key->source, key->dest, UROCE_KEY_EXCHANGE}, as_server;
	struct uroce_cm_message message;
	struct uroce_exchange *exchange;

	uroce_tally(analysis, NULL, UROCE_TALLY_CM);
	/* It shows that small packets get through that way. */
	uroce_pairing_of(analysis, key);
	if (!decode(sighting, &message))
		return;
	as_client.number = message.local_id;
	as_server = uroce_key_reversed(key, UROCE_KEY_EXCHANGE, message.remote_id);
	if (message.attribute == UROCE_CM_REQ || message.attribute == UROCE_CM_SIDR_REQ)
		exchange = open_exchange(analysis, &as_client, &message);
	else if ((exchange = uroce_keyed_find(analysis, &as_server)) == NULL)
		exchange = uroce_keyed_find(analysis, &as_client);
	if (exchange != NULL)
		advance(analysis, exchange, &message);
}
