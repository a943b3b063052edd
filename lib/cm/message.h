/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager's messages: 256-byte management datagrams between two QPs number 1. */

#ifndef UROCE_CM_MESSAGE_H
#define UROCE_CM_MESSAGE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define UROCE_MAD_LEN 256
#define UROCE_GSI_QPN 1
#define UROCE_GSI_QKEY UINT32_C(0x80010000)
#define UROCE_CM_MAX_PRIVATE 224

enum uroce_cm_attribute {
	UROCE_CM_REQ = 0x10,
	UROCE_CM_MRA,
	UROCE_CM_REJ,
	UROCE_CM_REP,
	UROCE_CM_RTU,
	UROCE_CM_DREQ,
	UROCE_CM_DREP,
	UROCE_CM_SIDR_REQ,
	UROCE_CM_SIDR_REP,
};

enum uroce_cm_reason {
	UROCE_REJ_TIMEOUT = 4,
	UROCE_REJ_INVALID_COMM_ID = 6,
	UROCE_REJ_INVALID_SERVICE_ID = 8,
	UROCE_REJ_INVALID_TRANSPORT_TYPE = 9,
	UROCE_REJ_STALE_CONN = 10,
	UROCE_REJ_INVALID_MTU = 26,
	UROCE_REJ_CONSUMER_DEFINED = 28,
	UROCE_SIDR_UNSUPPORTED = 1,
	UROCE_SIDR_REJECT = 2,
};

enum uroce_cm_transport_type {
	UROCE_CM_RC,
	UROCE_CM_UC,
};

/* What one end offers the other. */
struct uroce_cm_params {
	uint32_t qpn;
	uint32_t psn; /* the first that the sender expects to receive */
	uint32_t qkey;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry_count; /* for the recipient's QP */
	uint32_t srq;
	uint32_t transport_type; /* UC */
	uint32_t mtu;		 /* enum ibv_mtu */
	uint32_t ack_timeout;
	uint32_t traffic_class;
	uint32_t service_level;
	uint32_t flow_label;
	uint32_t private_len; /* when read, all that the message has room for */
	uint8_t private_data[UROCE_CM_MAX_PRIVATE];
};

struct uroce_cm_address {
	union ibv_gid gid;
	uint32_t port;
};

/* Each kind has only some of these. "Local" is the sender. */
struct uroce_cm_message {
	enum uroce_cm_attribute attribute;
	uint64_t transaction;
	uint64_t guid; /* in network order */
	uint32_t local_id;
	uint32_t remote_id;
	uint32_t port_space; /* enum rdma_port_space: with the port, it makes the service ID */
	struct uroce_cm_address source, dest;
	uint32_t gid_index;	 /* of `dest`, in one that has been received */
	uint32_t remote_timeout; /* exponents, like `ack_timeout` */
	uint32_t local_timeout;
	uint32_t max_retries;
	uint32_t message_type; /* of a REJ or MRA: 0 a REQ, 1 a REP, 2 something else */
	uint32_t reason;
	struct uroce_cm_params params;
};

/* The program's bytes that a message of that kind can carry. */
uint32_t uroce_cm_max_private_data(enum uroce_cm_attribute attribute);

void uroce_cm_encode(const struct uroce_cm_message *message, uint8_t mad[UROCE_MAD_LEN]);

/* False if it is none of the messages above. The GIDs are left for the packet to supply. */
bool uroce_cm_decode(const uint8_t mad[UROCE_MAD_LEN], struct uroce_cm_message *message);

#endif
