/* SPDX-License-Identifier: BSD-3-Clause */

/* Follows the connection manager's messages, and works out how each connection attempt ended. */
#include "analyze/analysis_pvt.h"
#include "cm/message.h"

#define MIN_MAD_LEN 40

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

static struct uroce_cm_connection *
open_connection(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
		const struct uroce_cm_message *request)
{
	struct uroce_cm_connection *connection = uroce_hash_find(analysis, key);

	if (connection != NULL && connection->transaction == request->transaction)
		return connection;
	if (analysis->connection_count == UROCE_MAX_CM_CONNECTIONS ||
	    (connection = uroce_hash_create(analysis, key, sizeof(*connection))) == NULL) {
		uroce_count(analysis, NULL, UROCE_COUNT_UNFOLLOWED);
		return NULL;
	}
	analysis->connection_count++;
	STAILQ_INSERT_TAIL(&analysis->connections, connection, link);
	connection->transaction = request->transaction;
	connection->client_qpn = request->params.qpn;
	connection->port = request->dest.port;
	if (request->params.mtu >= IBV_MTU_256 && request->params.mtu <= IBV_MTU_4096)
		connection->mtu = 128 << request->params.mtu;
	connection->first_frame = analysis->frames;
	return connection;
}

/* Starts two new flows, since earlier packets to these QPs belonged to another connection. */
static void
start_flows(struct uroce_analysis *analysis, const struct uroce_cm_connection *connection)
{
	const struct uroce_hash_key *key = &connection->entry.key;
	struct uroce_hash_key out = {key->source, key->dest, UROCE_KEY_FLOW,
				     connection->server_qpn};
	struct uroce_hash_key reverse =
		uroce_hash_key_reversed(key, UROCE_KEY_FLOW, connection->client_qpn);
	struct uroce_flow *to_server, *to_client;

	/* The client's QP number was beyond the snap length. */
	if (connection->client_qpn == 0)
		return;
	to_server = uroce_flow_create(analysis, &out);
	to_client = uroce_flow_create(analysis, &reverse);

	if (to_server != NULL && to_client != NULL) {
		to_server->mtu = to_client->mtu = connection->mtu;
		to_server->is_paired_by_cm = to_client->is_paired_by_cm = true;
		uroce_flow_pair(to_server, to_client);
	}
}

static void
advance(struct uroce_analysis *analysis, struct uroce_cm_connection *connection,
	const struct uroce_cm_message *message)
{
	enum uroce_cm_attribute attribute = message->attribute;

	if (attribute == UROCE_CM_REQ || attribute == UROCE_CM_SIDR_REQ) {
		connection->requests++;
	} else if (attribute == UROCE_CM_REP && connection->outcome != UROCE_ACCEPTED &&
		   connection->server_qpn == 0) {
		connection->outcome = UROCE_ACCEPTED;
		connection->server_qpn = message->params.qpn;
		/* XRC has its QP in another field. */
		if (connection->server_qpn != 0)
			start_flows(analysis, connection);
	} else if (attribute == UROCE_CM_SIDR_REP) {
		connection->outcome = message->reason == 0 ? UROCE_ESTABLISHED : UROCE_REJECTED;
		connection->server_qpn = message->params.qpn;
		connection->reason = message->reason == UROCE_SIDR_UNSUPPORTED
					     ? UROCE_REJ_INVALID_SERVICE_ID
				     : message->reason != 0 ? UROCE_REJ_CONSUMER_DEFINED
							    : 0;
	} else if (attribute == UROCE_CM_REJ) {
		connection->outcome = UROCE_REJECTED;
		connection->reason = message->reason;
	} else if (attribute == UROCE_CM_RTU && connection->outcome < UROCE_ESTABLISHED) {
		connection->outcome = UROCE_ESTABLISHED;
	} else if (attribute == UROCE_CM_DREQ || attribute == UROCE_CM_DREP) {
		connection->outcome = UROCE_DISCONNECTED;
	}
	connection->last_frame = analysis->frames;
}

/*
 * Decodes a MAD that may be truncated. The communication IDs, the port and a reject reason lie
 * within a snap length of 128. Fields that were not captured read as 0.
 */
static bool
decode(const struct uroce_dissection *dissection, struct uroce_cm_message *message)
{
	size_t mad_at = dissection->pkt.payload - dissection->pkt.network;
	uint8_t mad[UROCE_MAD_LEN] = {0};

	if (dissection->pkt.hdr.payload_len != UROCE_MAD_LEN ||
	    dissection->captured < mad_at + MIN_MAD_LEN)
		return false;
	memcpy(mad, dissection->pkt.payload, UROCE_MIN(dissection->captured - mad_at, sizeof(mad)));
	return uroce_cm_decode(mad, message);
}

void
uroce_cm_connection_input(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
			  const struct uroce_dissection *dissection)
{
	struct uroce_hash_key as_client = {key->source, key->dest, UROCE_KEY_CM_CONNECTION},
			      as_server;
	struct uroce_cm_message message;
	struct uroce_cm_connection *connection;

	uroce_count(analysis, NULL, UROCE_COUNT_CM);
	/* Creating the host pair records that small packets get through in this direction. */
	uroce_host_pair_of(analysis, key);
	if (!decode(dissection, &message))
		return;
	as_client.number = message.local_id;
	as_server = uroce_hash_key_reversed(key, UROCE_KEY_CM_CONNECTION, message.remote_id);
	if (message.attribute == UROCE_CM_REQ || message.attribute == UROCE_CM_SIDR_REQ)
		connection = open_connection(analysis, &as_client, &message);
	else if ((connection = uroce_hash_find(analysis, &as_server)) == NULL)
		connection = uroce_hash_find(analysis, &as_client);
	if (connection != NULL)
		advance(analysis, connection, &message);
}
