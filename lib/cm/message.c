/* SPDX-License-Identifier: BSD-3-Clause */

#include "cm/message.h"

#include "base/compiler.h"
#include "wire/gid.h"

#define HEADER_LEN 24
#define CLASS_AND_METHOD UINT32_C(0x01070203) /* base version, class, its version, Send */
#define TRANSACTION_AT 8
#define ATTRIBUTE_AT 16
#define MODIFIER_AT 20 /* in a REQ or a REP, it has the ECE options */
#define IP_VERSION_4 0x40
#define IP_SOURCE_AT 4
#define IP_DEST_AT 20
#define IP_HEADER_LEN 36 /* at the start of a request's private data */
#define REQ_LOCAL_LID_AT 52
#define REQ_REMOTE_LID_AT 54
#define REQ_LOCAL_GID_AT 56
#define REQ_REMOTE_GID_AT 72
#define REQ_HOP_LIMIT_AT 93
#define REQ_SERVICE_LEVEL_AT 94
#define REQ_SUBNET_LOCAL 0x08
#define REJ_INFO_LEN_AT 9

/* A field that is `bits` wide, and starts at bit `bit` (7 is the top) of the body's byte `at`. */
struct field {
	uint8_t at, bit, bits;
	uint16_t member; /* its offset in struct uroce_cm_message; 0 to send `constant` */
	uint16_t constant;
};

/* A REP has the three bytes of the ECE vendor in whatever room was left. */
static const uint8_t rep_vendor_at[] = {23, 19, 15};

/* clang-format off */
#define F(at, bit, bits, name) {at, bit, bits, offsetof(struct uroce_cm_message, name), 0}
#define CONSTANT(at, bits, value) {at, 7, bits, 0, value}
#define IDS F(0, 7, 32, local_id), F(4, 7, 32, remote_id)
#define FIELDS(...) (const struct field[]){__VA_ARGS__, {0}}

static const struct {
	const struct field *fields;
	uint8_t guid_at; /* 0 for none */
	uint8_t private_at;
	bool has_ip_header;
} layouts[] = {
	[UROCE_CM_REQ] = {FIELDS(
		F(0, 7, 32, local_id), F(10, 7, 32, port_space), F(14, 7, 16, dest.port),
		F(5, 7, 24, params.ece_vendor), F(28, 7, 32, params.qkey), F(32, 7, 24, params.qpn),
		F(35, 7, 8, params.responder_resources), F(39, 7, 8, params.initiator_depth),
		F(43, 7, 5, remote_timeout), F(43, 2, 2, params.transport_type),
		F(43, 0, 1, params.flow_control), F(44, 7, 24, params.psn),
		F(47, 7, 5, local_timeout), F(47, 2, 3, params.retry_count),
		CONSTANT(48, 16, UROCE_PKEY_DEFAULT), F(50, 7, 4, params.mtu),
		F(50, 2, 3, params.rnr_retry_count), F(51, 7, 4, max_retries), F(51, 3, 1, params.srq),
		F(51, 2, 3, params.extended_type),
		CONSTANT(52, 16, 0xffff), CONSTANT(54, 16, 0xffff), /* RoCE has no LIDs */
		F(88, 7, 20, params.flow_label), F(92, 7, 8, params.traffic_class),
		CONSTANT(93, 8, 64), F(94, 7, 4, params.service_level),
		F(95, 7, 5, params.ack_timeout), F(142, 7, 16, source.port)),
		16, 140, true},
	[UROCE_CM_MRA] = {FIELDS(IDS, F(8, 7, 2, message_type), F(9, 7, 5, local_timeout)), 0, 10},
	[UROCE_CM_REJ] = {FIELDS(IDS, F(8, 7, 2, message_type), F(10, 7, 16, reason)), 12, 84},
	[UROCE_CM_REP] = {FIELDS(IDS,
		F(8, 7, 32, params.qkey), F(12, 7, 24, params.qpn), F(20, 7, 24, params.psn),
		F(24, 7, 8, params.responder_resources), F(25, 7, 8, params.initiator_depth),
		F(26, 0, 1, params.flow_control), F(27, 7, 3, params.rnr_retry_count),
		F(27, 4, 1, params.srq), F(16, 7, 24, xrc_qpn)),
		28, 36},
	[UROCE_CM_RTU] = {FIELDS(IDS), 0, 8},
	[UROCE_CM_DREQ] = {FIELDS(IDS, F(8, 7, 24, params.qpn)), 0, 12},
	[UROCE_CM_DREP] = {FIELDS(IDS), 0, 8},
	[UROCE_CM_SIDR_REQ] = {FIELDS(
		F(0, 7, 32, local_id), CONSTANT(4, 16, UROCE_PKEY_DEFAULT), F(10, 7, 32, port_space),
		F(14, 7, 16, dest.port), F(18, 7, 16, source.port)),
		0, 16, true},
	[UROCE_CM_SIDR_REP] = {FIELDS(
		F(0, 7, 32, remote_id), F(4, 7, 8, reason), F(8, 7, 24, params.qpn),
		F(14, 7, 32, port_space), F(18, 7, 16, source.port), F(20, 7, 32, params.qkey)),
		0, 96},
};
/* clang-format on */

static unsigned int
shift_of(const struct field *field)
{
	return 64 - (7 - field->bit) - field->bits;
}

static uint64_t
mask_of(const struct field *field)
{
	return (UINT64_C(1) << field->bits) - 1;
}

static uint32_t
private_at(enum uroce_cm_attribute attribute)
{
	return HEADER_LEN + layouts[attribute].private_at +
	       (layouts[attribute].has_ip_header ? IP_HEADER_LEN : 0);
}

uint32_t
uroce_cm_max_private_data(enum uroce_cm_attribute attribute)
{
	return UROCE_MAD_LEN - private_at(attribute);
}

/* Here an IPv4 address follows twelve zero bytes, without the 0xffff that a GID has. */
static void
put_ip_header(uint8_t *header, const struct uroce_cm_message *message)
{
	bool ipv4 = uroce_gid_is_ipv4(&message->dest.gid);
	size_t skip = ipv4 ? UROCE_GID_IPV4_AT : 0;

	header[1] = ipv4 ? IP_VERSION_4 : 0x60;
	memcpy(header + IP_SOURCE_AT + skip, message->source.gid.raw + skip,
	       sizeof(union ibv_gid) - skip);
	memcpy(header + IP_DEST_AT + skip, message->dest.gid.raw + skip,
	       sizeof(union ibv_gid) - skip);
}

static void
get_ip_header(const uint8_t *header, struct uroce_cm_message *message)
{
	if (header[1] == IP_VERSION_4) {
		message->source.gid =
			uroce_gid_from_ipv4(header + IP_SOURCE_AT + UROCE_GID_IPV4_AT);
		message->dest.gid = uroce_gid_from_ipv4(header + IP_DEST_AT + UROCE_GID_IPV4_AT);
	} else {
		memcpy(&message->source.gid, header + IP_SOURCE_AT, sizeof(union ibv_gid));
		memcpy(&message->dest.gid, header + IP_DEST_AT, sizeof(union ibv_gid));
	}
}

static bool
has_ece(enum uroce_cm_attribute attribute)
{
	return attribute == UROCE_CM_REQ || attribute == UROCE_CM_REP;
}

void
uroce_cm_encode(const struct uroce_cm_message *message, uint8_t mad[UROCE_MAD_LEN])
{
	enum uroce_cm_attribute attribute = message->attribute;
	uint8_t *body = mad + HEADER_LEN;

	memset(mad, 0, UROCE_MAD_LEN);
	uroce_put32(mad, CLASS_AND_METHOD);
	uroce_put64(mad + TRANSACTION_AT, message->transaction);
	uroce_put16(mad + ATTRIBUTE_AT, attribute);
	for (const struct field *field = layouts[attribute].fields; field->bits != 0; field++) {
		uint32_t value = field->constant;

		if (field->member != 0)
			memcpy(&value, (const char *)message + field->member, sizeof(value));
		uroce_put64(body + field->at, uroce_get64(body + field->at) |
						      (value & mask_of(field)) << shift_of(field));
	}
	/*
	 * Only a REJ for a timeout has additional information: the sender's GUID, to match it by.
	 */
	if (attribute == UROCE_CM_REJ && message->reason == UROCE_REJ_TIMEOUT)
		body[REJ_INFO_LEN_AT] = sizeof(message->guid) << 1;
	if (layouts[attribute].guid_at != 0 &&
	    (attribute != UROCE_CM_REJ || message->reason == UROCE_REJ_TIMEOUT))
		memcpy(body + layouts[attribute].guid_at, &message->guid, sizeof(message->guid));
	if (has_ece(attribute))
		uroce_put32(mad + MODIFIER_AT, message->params.ece_options);
	for (size_t i = 0; attribute == UROCE_CM_REP && i < sizeof(rep_vendor_at); i++)
		body[rep_vendor_at[i]] = message->params.ece_vendor >> 8 * i;
	if (attribute == UROCE_CM_REQ) {
		memcpy(body + REQ_LOCAL_GID_AT, &message->source.gid, sizeof(union ibv_gid));
		memcpy(body + REQ_REMOTE_GID_AT, &message->dest.gid, sizeof(union ibv_gid));
	}
	if (layouts[attribute].has_ip_header)
		put_ip_header(body + layouts[attribute].private_at, message);
	memcpy(mad + private_at(attribute), message->params.private_data,
	       UROCE_MIN(message->params.private_len, uroce_cm_max_private_data(attribute)));
}

void
uroce_cm_set_primary_path(uint8_t mad[UROCE_MAD_LEN], uint16_t local_lid, uint16_t remote_lid,
			  const union ibv_gid *local, const union ibv_gid *remote)
{
	uint8_t *body = mad + HEADER_LEN;

	if (uroce_get16(mad + ATTRIBUTE_AT) != UROCE_CM_REQ)
		return;
	uroce_put16(body + REQ_LOCAL_LID_AT, local_lid);
	uroce_put16(body + REQ_REMOTE_LID_AT, remote_lid);
	memcpy(body + REQ_LOCAL_GID_AT, local, sizeof(*local));
	memcpy(body + REQ_REMOTE_GID_AT, remote, sizeof(*remote));
	body[REQ_HOP_LIMIT_AT] = 0;
	body[REQ_SERVICE_LEVEL_AT] |= REQ_SUBNET_LOCAL;
}

bool
uroce_cm_decode(const uint8_t mad[UROCE_MAD_LEN], struct uroce_cm_message *message)
{
	uint16_t attribute = uroce_get16(mad + ATTRIBUTE_AT);
	const uint8_t *body = mad + HEADER_LEN;

	if (uroce_get32(mad) != CLASS_AND_METHOD || attribute < UROCE_CM_REQ ||
	    attribute >= UROCE_DIM(layouts))
		return false;
	*message = (struct uroce_cm_message){.attribute = attribute,
					     .transaction = uroce_get64(mad + TRANSACTION_AT)};
	for (const struct field *field = layouts[attribute].fields; field->bits != 0; field++) {
		uint32_t value = uroce_get64(body + field->at) >> shift_of(field) & mask_of(field);

		if (field->member != 0)
			memcpy((char *)message + field->member, &value, sizeof(value));
	}
	if (layouts[attribute].guid_at != 0)
		memcpy(&message->guid, body + layouts[attribute].guid_at, sizeof(message->guid));
	if (has_ece(attribute))
		message->params.ece_options = uroce_get32(mad + MODIFIER_AT);
	for (size_t i = 0; attribute == UROCE_CM_REP && i < sizeof(rep_vendor_at); i++)
		message->params.ece_vendor |= (uint32_t)body[rep_vendor_at[i]] << 8 * i;
	if (layouts[attribute].has_ip_header)
		get_ip_header(body + layouts[attribute].private_at, message);
	message->params.private_len = uroce_cm_max_private_data(attribute);
	memcpy(message->params.private_data, mad + private_at(attribute),
	       message->params.private_len);
	return true;
}
